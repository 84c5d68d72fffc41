//! Files that survive a crash whole or not at all. Every error names its path.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use tempfile::NamedTempFile;

/// Room for a list of a million logs.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// Replaces `path` durably. A reader sees the old content or the new, never a mix.
pub fn write_atomic(path: &Path, content: &[u8]) -> Result<()> {
    let write = || -> std::io::Result<File> { Ok(staged(path, content, 0o644)?.persist(path)?) };
    write().with_context(|| format!("cannot write {}", path.display()))?;
    sync_dir(parent(path))
}

/// Creates `path` durably with mode 0600. It never replaces a file.
pub fn create_secret(path: &Path, content: &[u8]) -> Result<()> {
    let create =
        || -> std::io::Result<File> { Ok(staged(path, content, 0o600)?.persist_noclobber(path)?) };
    create().with_context(|| format!("cannot create {}", path.display()))?;
    sync_dir(parent(path))
}

fn staged(path: &Path, content: &[u8], mode: u32) -> std::io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(parent(path))?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    Ok(file)
}

/// Reads a file of at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit.saturating_add(1)).read_to_end(&mut content))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        content.len() as u64 <= limit,
        "{} is larger than the limit of {limit} bytes",
        path.display()
    );
    Ok(content)
}

/// Reads a UTF-8 file that a person may have saved, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, MAX_TEXT_BYTES)
}

pub fn read_text_up_to(path: &Path, limit: u64) -> Result<String> {
    let text = String::from_utf8(read(path, limit)?)
        .with_context(|| format!("{} is not UTF-8 text", path.display()))?;
    Ok(text
        .strip_prefix('\u{feff}')
        .map(str::to_owned)
        .unwrap_or(text))
}

/// Parses a flag's value or, if that is the name of a file, the file's content. The error quotes
/// neither, and fits clap's `value_parser`.
pub fn value_or_file<T, E: ToString>(
    value: &str,
    parse: impl FnOnce(&[u8]) -> Result<T, E>,
) -> Result<T, String> {
    const MAX_BYTES: u64 = 64 << 10;
    let path = Path::new(value.trim());
    let content = if path.exists() {
        read(path, MAX_BYTES).map_err(|error| format!("{error:#}"))?
    } else {
        value.into()
    };
    parse(&content).map_err(|error| error.to_string())
}

/// Makes the creation, renaming and removal of the files in `dir` durable.
pub fn sync_dir(dir: &Path) -> Result<()> {
    File::open(dir)
        .and_then(|dir| dir.sync_all())
        .with_context(|| format!("cannot sync {}", dir.display()))
}

/// Creates `dir` and its missing ancestors durably.
pub fn create_dir(dir: &Path) -> Result<()> {
    let missing: Vec<_> = dir
        .ancestors()
        .take_while(|dir| !dir.as_os_str().is_empty() && !dir.exists())
        .collect();
    fs::create_dir_all(dir)
        .with_context(|| format!("cannot create the folder {}", dir.display()))?;
    missing
        .into_iter()
        .try_for_each(|created| sync_dir(parent(created)))
}

/// The folder that holds `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Sole use of a folder on this host, until this is dropped or the process ends. It puts no file in the folder.
#[derive(Debug)]
pub struct DirLock(File);

impl DirLock {
    /// Creates `dir` if it is missing, and fails at once if it is held.
    pub fn acquire(dir: &Path) -> Result<Self> {
        create_dir(dir)?;
        let file = File::open(dir).with_context(|| format!("cannot open {}", dir.display()))?;
        Self::through(file, dir)
    }

    /// Holds `dir` by a lock on `file`.
    pub(crate) fn through(file: File, dir: &Path) -> Result<Self> {
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => {
                bail!("{} is in use by another process", dir.display())
            }
            Err(TryLockError::Error(error)) => {
                Err(error).with_context(|| format!("cannot lock {}", dir.display()))
            }
        }
    }
}

impl Drop for DirLock {
    fn drop(&mut self) {
        // Closing is not enough: a child between fork and exec shares the descriptor.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_private_and_never_replaced() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("key");
        create_secret(&path, b"first").unwrap();
        assert!(
            create_secret(&path, b"second")
                .unwrap_err()
                .to_string()
                .contains("key")
        );
        assert_eq!(fs::read(&path).unwrap(), b"first");
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            0o600
        );
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn text_loses_its_byte_order_mark_and_size_is_limited() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("list");
        write_atomic(&path, "\u{feff}logs/v0".as_bytes()).unwrap();
        assert_eq!(read_text(&path).unwrap(), "logs/v0");
        assert!(
            read(&path, 9)
                .unwrap_err()
                .to_string()
                .contains("limit of 9 bytes")
        );
        write_atomic(&path, b"\xff\xfel\0").unwrap();
        assert!(
            read_text(&path)
                .unwrap_err()
                .to_string()
                .contains("not UTF-8")
        );
    }

    #[test]
    fn a_folder_has_one_holder() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("new/state");
        let lock = DirLock::acquire(&dir).unwrap();
        assert!(
            DirLock::acquire(&dir)
                .unwrap_err()
                .to_string()
                .contains("in use")
        );
        drop(lock);
        DirLock::acquire(&dir).unwrap();
    }
}
