//! Another witness's SQLite file, which is only read.

use std::collections::HashSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use onlooker_tlog::VerifierKey;
use rusqlite::{Connection, OpenFlags};
use rustix::process::{FlockType, fcntl_getlk};

use super::{litewitness, omniwitness, tracekit};
use crate::log::Log;

pub(super) struct Foreign {
    pub logs: Vec<Log>,
    /// The store shows whose it is, and that is none of our keys.
    pub is_of_another_key: bool,
}

impl Foreign {
    pub(super) fn read(path: &Path, our_keys: &[VerifierKey]) -> Result<Self> {
        let path = if path.is_dir() {
            path.join(tracekit::STORE_FILE)
        } else {
            path.into()
        };
        ensure_unused(&path)?;
        let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
        ensure!(verdict == "ok", "it is damaged: {verdict}");
        if db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))? != "wal" {
            tracing::warn!(
                "nothing in {} shows whether the old witness still runs: stop it for good",
                path.display()
            );
        }
        let has = |table| db.table_exists(None, table);
        let old = if has("log")? && has("key")? {
            litewitness::read(&db)?
        } else if has("chkpts")? {
            omniwitness::read(&db, our_keys)?
        } else if has("origins")? {
            tracekit::read(&db, &path, our_keys)?
        } else if has("facts")? {
            bail!(
                "it is onlooker's own store, which `onlooker witness carry-over` and `migrate` take"
            );
        } else {
            bail!("it is not the store of litewitness, omniwitness or Tracekit's public witness");
        };
        ensure!(
            !old.logs.is_empty(),
            "it holds no log. If the key has never cosigned, run `onlooker witness init`"
        );
        let mut origins = HashSet::new();
        if let Some(twice) = old.logs.iter().find(|log| !origins.insert(&log.origin)) {
            bail!("it holds the log {:?} twice", twice.origin);
        }
        Ok(old)
    }
}

/// Whatever the old witness cosigns after an import would be forgotten. While a process has an SQLite file open in WAL
/// mode, it holds a lock on it.
fn ensure_unused(path: &Path) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    let Some(lock) = fcntl_getlk(&file, &FlockType::WriteLock.into())? else {
        return Ok(());
    };
    let process = lock
        .pid
        .map_or_else(|| "another process".into(), |id| format!("process {id}"));
    bail!("{process} has it open: stop the old witness for good first")
}
