//! The monitor's SQLite store, and its numbered migrations.
//!
//! Progress is committed without an fsync: a power cut takes back whole transactions only, and those entries are read
//! again. Whatever others get to see, a finding or a report, is synced first.

mod db;
pub mod files;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use onlooker_host::alert::{Alert, Channel, Outbox, outbox};
use onlooker_host::sqlite::{Database, Schema};
use parking_lot::Mutex;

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

pub struct Store(Mutex<Database>);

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
        database
            .connection()
            .pragma_update(None, "synchronous", "NORMAL")?;
        outbox::create(database.connection())?;
        Ok(Self(Mutex::new(database)))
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
            let database = self.0.lock();
            let transaction = database.connection().unchecked_transaction()?;
            let outcome = work(Db(&transaction))?;
            transaction
                .commit()
                .with_context(|| format!("cannot commit to {}", database.path().display()))?;
            Ok(outcome)
        })
    }

    /// Makes every transaction so far durable, and moves the mark that shows if one is ever lost.
    pub fn sync(&self) -> Result<()> {
        blocking(|| {
            let mut database = self.0.lock();
            database
                .connection()
                .pragma_update(None, "synchronous", "FULL")?;
            database.commit(|_| Ok(()))?;
            Ok(database
                .connection()
                .pragma_update(None, "synchronous", "NORMAL")?)
        })
    }

    /// Gives back the cached pages and statements and the WAL's 4 MiB of disk, which a thousand idle logs should not hold.
    pub fn rest(&self) -> Result<()> {
        blocking(|| {
            let database = self.0.lock();
            database.connection().flush_prepared_statement_cache();
            Ok(database
                .connection()
                .execute_batch("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory")?)
        })
    }
}

impl Outbox for Store {
    async fn pending(&self, channel: Channel, after: Option<&str>) -> Result<Vec<Alert>> {
        self.write(|db| outbox::pending(db.0, channel, after))
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> Result<()> {
        self.write(|db| outbox::mark_delivered(db.0, channel, id))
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
