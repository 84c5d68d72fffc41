//! Binds the store to its files, so that a backup which is put back is refused.
//!
//! A tool that makes new files gives them another inode number or birth time than the store recorded. A tool that
//! overwrites files cannot undo a name, so an empty progress file, `witness.db.at-<commits>`, is renamed after each
//! commit. The store records that file's identity too, in case the tool deletes it and brings back an older one.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use onlooker_host::file_system::FileSystem;
use onlooker_host::files;
use onlooker_host::sqlite::{self, Database};
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use serde::{Deserialize, Serialize};

use super::tables::{self, SCHEMA};
use super::wal;
use crate::store::{Access, Fact, Untrusted};

const PROGRESS_PREFIX: &str = "witness.db.at-";

/// What tells a file from its copies, as far as the file system says. Reboots change device numbers, so they are no
/// part of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FileIdentity {
    inode: Option<u64>,
    born: Option<Duration>,
}

impl FileIdentity {
    pub(super) fn of(path: &Path) -> Result<Self> {
        let metadata =
            fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?;
        let lasts = FileSystem::under(path)?.keeps_inode_numbers();
        let born = metadata.created().ok();
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Self {
            inode: lasts.then_some(metadata.ino()),
            born: born.filter(|born| lasts && !born.is_zero()),
        })
    }

    /// A part that either side lacks says nothing: a container may hide what its host shows.
    fn differs_from(self, other: Self) -> bool {
        self.inode.zip(other.inode).is_some_and(|(a, b)| a != b)
            || self.born.zip(other.born).is_some_and(|(a, b)| a != b)
    }
}

/// What the table `place` holds.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    store: FileIdentity,
    progress: FileIdentity,
}

impl Place {
    /// `None` until a release that binds stores has opened it.
    pub(super) fn recorded(db: &Connection) -> Result<Option<Self>> {
        let parse = |record: String| serde_json::from_str(&record).context("its place is damaged");
        tables::place(db)?.map(parse).transpose()
    }
}

/// A store that is in its place.
pub(super) struct Bound {
    database: Database,
    /// The count in the progress file's name. Only the holder of the folder cosigns, so only it renames that file.
    progress: Option<u64>,
    /// When the file had last been written, as of its last check against the write-ahead log.
    checked: Option<SystemTime>,
    /// Its length at that check.
    length: u64,
}

impl Bound {
    /// Checks the store before it migrates it, so that one which is refused stays as it was found.
    pub(super) fn open(path: &Path, access: Access) -> Result<Self> {
        // Listed first, or a running witness could put a name ahead of what we see of the store.
        let progress = progress_counts(path)?;
        let db = Database::inspect(path, &SCHEMA).map_err(with_way_out)?;
        let check = || -> Result<Option<Place>> {
            ensure_latest(&db, path, &progress)?;
            let place = Place::recorded(&db)?;
            if let Some(place) = &place {
                ensure_same_file(path, place.store)?;
                if access != Access::Visit {
                    ensure_progress_file(path, &progress, place.progress)?;
                }
            }
            Ok(place)
        };
        let place = check().with_context(|| format!("cannot use the store {}", path.display()))?;
        drop(db);

        let database = open_database(path)?;
        let here = FileIdentity::of(path)?;
        let progress = match place {
            _ if access == Access::Visit => None,
            None => return Self::bind(database),
            // The file system has begun to give birth times, as after an upgrade of the kernel.
            Some(place) if place.store.born.is_none() && here.born.is_some() => {
                return Self::record(database, progress[0]);
            }
            Some(_) => progress.first().copied(),
        };
        Ok(Self {
            database,
            progress,
            checked: None,
            length: 0,
        })
    }

    /// Makes the store's present files its place.
    pub(super) fn bind(database: Database) -> Result<Self> {
        let store = database.path();
        for stale in progress_counts(store)? {
            let path = progress_path(store, stale);
            fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
        }
        let commits = database.commits();
        let path = progress_path(store, commits);
        File::create_new(&path)
            .and_then(|file| file.sync_all())
            .with_context(|| format!("cannot create {}", path.display()))?;
        files::sync_dir(files::parent(store))?;
        Self::record(database, commits)
    }

    fn record(database: Database, progress: u64) -> Result<Self> {
        let place = serde_json::to_string(&Place {
            store: FileIdentity::of(database.path())?,
            progress: FileIdentity::of(&progress_path(database.path(), progress))?,
        })?;
        let mut bound = Self {
            database,
            progress: Some(progress),
            checked: None,
            length: 0,
        };
        bound.commit(|db| tables::set_place(db, &place))?;
        Ok(bound)
    }

    pub(super) fn connection(&self) -> &Connection {
        self.database.connection()
    }

    /// The name changes after the commit is durable, so a crash can leave it behind the store but never ahead.
    pub(super) fn commit<T>(&mut self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let last_check = self.checked;
        self.ensure_not_overwritten()?;
        let outcome = self.database.commit(|db| change(db));
        let outcome = outcome.map_err(with_way_out)?;
        if let Some(progress) = &mut self.progress {
            let store = self.database.path();
            let old_name = progress_path(store, *progress);
            fs::rename(&old_name, progress_path(store, self.database.commits()))
                .with_context(|| format!("cannot rename {}", old_name.display()))?;
            *progress = self.database.commits();
        }
        if self.checked != last_check {
            // A commit starts the write-ahead log afresh if it has all been copied to the file, which may not be this one.
            self.checked = None;
            self.ensure_not_overwritten()?;
        }
        Ok(outcome)
    }

    /// Copies the write-ahead log into the file.
    pub(super) fn checkpoint(&mut self) -> Result<()> {
        self.ensure_not_overwritten()?;
        Ok(self
            .connection()
            .execute_batch("PRAGMA wal_checkpoint(PASSIVE)")?)
    }

    /// Notices an older copy that was written over the open file. The next checkpoint would hide that, so it is recorded.
    fn ensure_not_overwritten(&mut self) -> Result<()> {
        let path = self.database.path();
        let file = fs::metadata(path)?;
        let modified = Some(file.modified()?);
        // `cp` empties the file first. A checkpoint in mid-copy would leave the latest count of commits beside old heads.
        let is_being_copied = file.len() < self.length && !wal::is_whole(path);
        if is_being_copied
            || modified != self.checked && !wal::continues_its_store(path, self.database.commits())?
        {
            let proof = format!(
                "{} was overwritten with an older copy while it was in use",
                path.display()
            );
            let fact = [proof.clone()];
            // If the record fails, the write-ahead log that is kept shows the same at the next start.
            self.connection()
                .set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            let _ = self
                .database
                .commit(|db| tables::add_facts(db, Fact::GoneBack, &fact));
            bail!(Untrusted::GoneBack(proof));
        }
        self.checked = modified;
        self.length = file.len();
        Ok(())
    }
}

impl Drop for Bound {
    fn drop(&mut self) {
        // Closing the connection is a checkpoint too.
        let _ = self.ensure_not_overwritten();
    }
}

pub(super) fn open_database(path: &Path) -> Result<Database> {
    Database::open(path, &SCHEMA).map_err(with_way_out)
}

/// Says what a witness's operator can do about a refusal that both roles share.
fn with_way_out(error: anyhow::Error) -> anyhow::Error {
    let cause = format!("{error:#}");
    match error.downcast_ref() {
        Some(sqlite::Unusable::LostCommits { .. }) => Untrusted::GoneBack(cause).into(),
        Some(sqlite::Unusable::Newer { .. }) => Untrusted::Other(cause).into(),
        None => error,
    }
}

pub(super) fn warn_if_copies_pass(path: &Path) -> Result<()> {
    if FileIdentity::of(path)?.born.is_none() {
        tracing::warn!(
            "the file system of {} gives its files no lasting identity (an inode number and a birth time), so a store \
             that is restored from a backup may go unnoticed. ext4, XFS and Btrfs give one",
            path.display()
        );
    }
    Ok(())
}

/// Refuses a store that is known not to be its key's latest, wherever it lies.
pub(super) fn ensure_latest(db: &Connection, path: &Path, progress: &[u64]) -> Result<()> {
    if let Some(place) = tables::facts(db, Fact::MovedToFolder)?.first() {
        bail!(Untrusted::Other(format!(
            "it is sealed, as the witness has moved to {place}"
        )));
    }
    if let Some(proof) = tables::facts(db, Fact::GoneBack)?.pop() {
        bail!(Untrusted::GoneBack(proof));
    }
    let held = sqlite::commits(db)?;
    if let Some(&made) = progress.iter().find(|&&made| made > held) {
        bail!(Untrusted::GoneBack(format!(
            "it holds {held} commits, but {} shows that {made} were made: it was damaged, or put back from an older copy",
            progress_path(path, made).display()
        )));
    }
    ensure!(
        wal::continues_its_store(path, held)?,
        Untrusted::GoneBack("an older copy of it lies under a newer -wal file".into())
    );
    Ok(())
}

fn ensure_same_file(path: &Path, recorded: FileIdentity) -> Result<()> {
    ensure!(
        !FileIdentity::of(path)?.differs_from(recorded),
        Untrusted::Copied(format!(
            "{} is not the file that the witness wrote",
            path.display()
        ))
    );
    Ok(())
}

fn ensure_progress_file(store: &Path, counts: &[u64], recorded: FileIdentity) -> Result<()> {
    match counts {
        [count] => ensure_same_file(&progress_path(store, *count), recorded),
        _ => bail!(Untrusted::Copied(format!(
            "{} files named {PROGRESS_PREFIX}* lie beside it, where the witness left one",
            counts.len()
        ))),
    }
}

fn progress_path(store: &Path, commits: u64) -> PathBuf {
    store.with_file_name(format!("{PROGRESS_PREFIX}{commits}"))
}

/// The count in the name of each progress file beside `store`.
pub(super) fn progress_counts(store: &Path) -> Result<Vec<u64>> {
    let dir = files::parent(store);
    let list = || -> std::io::Result<Vec<u64>> {
        let mut counts = Vec::new();
        for entry in fs::read_dir(dir)? {
            let name = entry?.file_name();
            let count = name
                .to_str()
                .and_then(|name| name.strip_prefix(PROGRESS_PREFIX));
            counts.extend(count.and_then(onlooker_tlog::encoding::decimal));
        }
        Ok(counts)
    };
    list().with_context(|| format!("cannot list {}", dir.display()))
}
