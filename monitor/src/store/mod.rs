//! The monitor's SQLite store, and its numbered migrations.
//!
//! Progress is committed without an fsync: a power cut takes back whole transactions only, and those entries are read
//! again. Whatever others get to see, a finding or a report, is synced first.

mod batch;
mod db;
pub mod files;

use std::path::Path;

use anyhow::{Result, ensure};
use onlooker_host::alert::{Alert, Channel, Outbox, outbox};
use onlooker_host::sqlite::{Database, Schema};
use parking_lot::Mutex;

use self::batch::Batch;
pub use self::db::Db;
use crate::threads::blocking;

/// The tables that every kind of log has. A released migration is never edited: add the next one.
const SCHEMA: Schema = Schema {
    application_id: i32::from_be_bytes(*b"OLKM"),
    migrations: &[
        include_str!("migrations/1.sql"),
        include_str!("migrations/2.sql"),
    ],
};
/// The fact that counts the migrations that the kind's own tables have had.
const KIND_VERSION: &str = "kind version";

/// A catch-up needs its tables in memory to commit seldom. The second limit is for all stores of a node together.
const SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16384; PRAGMA soft_heap_limit = 50331648";
/// Idle polls may fill the write-ahead log this far before it is moved into the store, which takes three fsyncs.
const MAX_IDLE_WAL_PAGES: i64 = 64;

pub struct Store(Mutex<Open>);

struct Open {
    database: Database,
    batch: Batch,
    /// The connection's count of changed rows at the last sync.
    synced_changes: u64,
    has_synced_since_rest: bool,
}

/// While this lives, transactions are committed only by [`Store::commit`] and [`Store::sync`].
pub struct Batching<'a>(&'a Store);

impl Drop for Batching<'_> {
    fn drop(&mut self) {
        // An error loses only what a kill would have.
        let _ = self.0.commit();
        self.0.0.lock().batch = Batch::Off;
    }
}

impl Store {
    pub fn create(path: &Path) -> Result<Self> {
        Self::new(Database::create(path, &SCHEMA)?)
    }

    pub fn open(path: &Path) -> Result<Self> {
        Self::new(Database::open(path, &SCHEMA)?)
    }

    /// For reading alone, while its monitor may be running.
    pub fn inspect(path: &Path) -> Result<rusqlite::Connection> {
        Database::inspect(path, &SCHEMA)
    }

    fn new(database: Database) -> Result<Self> {
        database.connection().execute_batch(SETTINGS)?;
        outbox::create(database.connection())?;
        Ok(Self(Mutex::new(Open {
            database,
            batch: Batch::Off,
            synced_changes: 0,
            has_synced_since_rest: false,
        })))
    }

    /// Brings the kind's own tables up to date, with one transaction for each of its `migrations`.
    pub fn migrate_kind(&self, migrations: &[&str]) -> Result<()> {
        let found: usize = self.write(|db| db.fact(KIND_VERSION))?.unwrap_or(0);
        let known = migrations.len();
        ensure!(
            found <= known,
            "the tables of its kind are at version {found}, newer than the {known} that this onlooker reads: upgrade"
        );
        for (version, migration) in (1..).zip(migrations).skip(found) {
            self.write(|db| {
                db.execute_batch(migration)?;
                db.set_fact(KIND_VERSION, &version)
            })?;
        }
        Ok(())
    }

    /// Empties the store of a folder that has read nothing, and drops its kind's tables. The facts in `kept` stay.
    pub fn start_over(db: Db<'_>, kept: &[&str]) -> Result<()> {
        const EMPTIED: [&str; 7] = [
            "findings",
            "clocks",
            "trees",
            "tiles",
            "pending_notes",
            "cosigned",
            "late_notes",
        ];
        const UNTOUCHED: [&str; 3] = ["facts", "alerts", "progress"];
        let tables =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
        for table in db.rows(tables, [], |row| row.get::<_, String>(0))? {
            if EMPTIED.contains(&table.as_str()) {
                db.execute_batch(&format!("DELETE FROM {table}"))?;
            } else if !UNTOUCHED.contains(&table.as_str()) {
                db.execute_batch(&format!("DROP TABLE {table}"))?;
            }
        }
        db.change(
            "DELETE FROM facts WHERE name NOT IN (SELECT value FROM json_each(?))",
            [serde_json::to_string(kept)?],
        )
    }

    /// Runs `work` in one transaction. An error undoes it.
    pub fn write<T>(&self, work: impl FnOnce(Db<'_>) -> Result<T>) -> Result<T> {
        blocking(|| {
            let Open {
                database, batch, ..
            } = &mut *self.0.lock();
            batch.run(database.connection(), work)
        })
    }

    pub fn batch(&self) -> Batching<'_> {
        self.0.lock().batch = Batch::On;
        Batching(self)
    }

    /// Has every transaction so far outlast the process, if not a power cut.
    pub fn commit(&self) -> Result<()> {
        blocking(|| {
            let Open {
                database, batch, ..
            } = &mut *self.0.lock();
            batch.commit(database.connection())
        })
    }

    /// Makes every transaction so far durable, and moves the mark that shows if one is ever lost.
    pub fn sync(&self) -> Result<()> {
        blocking(|| {
            let Open {
                database,
                batch,
                synced_changes,
                has_synced_since_rest,
            } = &mut *self.0.lock();
            batch.commit(database.connection())?;
            if database.connection().total_changes() == *synced_changes {
                return Ok(());
            }
            database
                .connection()
                .pragma_update(None, "synchronous", "FULL")?;
            database.commit(|_| Ok(()))?;
            *synced_changes = database.connection().total_changes();
            *has_synced_since_rest = true;
            Ok(database
                .connection()
                .pragma_update(None, "synchronous", "NORMAL")?)
        })
    }

    /// Gives back the cached pages and statements and the WAL's disk, which a thousand idle logs should not hold. After
    /// this, `monitor.db` by itself has all that was ever synced.
    pub fn rest(&self) -> Result<()> {
        blocking(|| {
            let mut open = self.0.lock();
            let has_synced = std::mem::take(&mut open.has_synced_since_rest);
            let connection = open.database.connection();
            let wal_pages: i64 =
                connection.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
            if has_synced || wal_pages > MAX_IDLE_WAL_PAGES {
                connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
            }
            connection.flush_prepared_statement_cache();
            Ok(connection.execute_batch("PRAGMA shrink_memory")?)
        })
    }
}

impl Outbox for Store {
    async fn pending(&self, channel: Channel, after: Option<&str>) -> Result<Vec<Alert>> {
        self.write(|db| outbox::pending(db.0, channel, after))
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> Result<()> {
        self.write(|db| outbox::mark_delivered(db.0, channel, id))?;
        self.commit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIGRATIONS: [&str; 2] = [
        "CREATE TABLE notes (text TEXT)",
        "ALTER TABLE notes ADD COLUMN author TEXT",
    ];

    #[test]
    fn a_kinds_migration_is_applied_whole_or_not_at_all_and_a_newer_store_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::create(&folder.path().join(files::STORE)).unwrap();
        let half_good = format!("{}; not SQL", MIGRATIONS[1]);
        store
            .migrate_kind(&[MIGRATIONS[0], &half_good])
            .unwrap_err();
        assert_eq!(store.write(|db| db.fact(KIND_VERSION)).unwrap(), Some(1));

        store.migrate_kind(&MIGRATIONS).unwrap();
        store
            .write(|db| db.change("INSERT INTO notes VALUES ('a', 'b')", []))
            .unwrap();
        assert!(
            store
                .migrate_kind(&MIGRATIONS[..1])
                .unwrap_err()
                .to_string()
                .contains("newer")
        );
    }
}
