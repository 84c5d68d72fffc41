//! Whether a write-ahead log belongs with the file under it.
//!
//! After a crash the log stays. If an older `witness.db` is then copied in, SQLite lays the log over it without a word,
//! and the store shows its latest count of commits with some of its heads gone back.
//! The log's format is at sqlite.org/fileformat.html.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use onlooker_host::sqlite;
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::Connection;

const HEADER_BYTES: usize = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// Whether each of the `held` commits is in the file or in its log.
pub(super) fn continues_its_store(store: &Path, held: u64) -> Result<bool> {
    let store = store.canonicalize()?;
    if commits_in_file(&store).is_ok_and(|in_file| in_file >= held) {
        return Ok(true);
    }
    let mut log = store.clone();
    log.as_mut_os_string().push("-wal");
    // The file is read again after the log, since another process may move commits from the log to it.
    let in_log = commits_in_log(&log).with_context(|| format!("cannot read {}", log.display()))?;
    // An older copy is whole by itself. A file that is not was being written from the log.
    let Ok(in_file) = commits_in_file(&store) else {
        return Ok(true);
    };
    Ok(in_file.saturating_add(in_log) >= held)
}

/// Whether the file can be read without its log.
pub(super) fn is_whole(store: &Path) -> bool {
    store
        .canonicalize()
        .is_ok_and(|store| commits_in_file(&store).is_ok())
}

fn commits_in_file(store: &Path) -> Result<u64> {
    // SQLite ignores the log of a file that is said to be immutable.
    let path = percent_encode(store.as_os_str().as_bytes(), NON_ALPHANUMERIC);
    let flags = rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY | rusqlite::OpenFlags::SQLITE_OPEN_URI;
    sqlite::commits(&Connection::open_with_flags(
        format!("file:{path}?immutable=1"),
        flags,
    )?)
}

fn commits_in_log(path: &Path) -> io::Result<u64> {
    let mut commits = 0;
    let mut count = || -> io::Result<()> {
        let log = File::open(path)?;
        let mut header = [0; HEADER_BYTES];
        log.read_exact_at(&mut header, 0)?;
        let page_bytes = u32::from_be_bytes([header[8], header[9], header[10], header[11]]);
        let mut frame = [0; FRAME_HEADER_BYTES];
        let mut offset = HEADER_BYTES as u64;
        loop {
            log.read_exact_at(&mut frame, offset)?;
            // A frame with other salts than the header's is left over from an earlier use of the file.
            if frame[8..16] != header[16..24] {
                return Ok(());
            }
            // Only a commit's last frame gives the size of the database.
            commits += u64::from(frame[4..8] != [0; 4]);
            offset += FRAME_HEADER_BYTES as u64 + u64::from(page_bytes);
        }
    };
    match count() {
        Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
            Err(error)
        }
        _ => Ok(commits),
    }
}
