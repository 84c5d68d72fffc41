//! An SQLite store that is refused, by name, whenever it may have forgotten something.
//!
//! SQLite drops every commit after a damaged WAL frame and still reports `ok`. So the store counts its commits, and
//! the count is copied to `<store>.mark` after each. The mark needs no fsync: it is written after the commit is
//! durable, so it can lag but never lead, and a store that is behind it has lost commits.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use crate::files;

/// How long a commit waits for another process, such as an admin command.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// A kind of store, at the format version that this build reads and writes.
#[derive(Debug, Clone, Copy)]
pub struct Schema {
    pub application_id: i32,
    /// The SQL that takes a store from version N to N + 1 is at index N, so the first creates the tables.
    /// A released migration is never edited. The table name `progress` is taken.
    pub migrations: &'static [&'static str],
}

impl Schema {
    pub fn version(&self) -> usize {
        self.migrations.len()
    }

    /// Applies the migration that the store needs next, if it needs one.
    fn migrate_once(&self, connection: &Connection) -> Result<()> {
        let version = format_version(connection)?;
        if let Some(migration) = self.migrations.get(version) {
            connection.execute_batch(migration)?;
            connection.pragma_update(None, "user_version", version + 1)?;
        }
        Ok(())
    }
}

/// The number of migrations that a store has had.
pub fn format_version(connection: &Connection) -> Result<usize> {
    Ok(connection.pragma_query_value(None, "user_version", |row| row.get(0))?)
}

/// A connection to a store. Several may be open on one store, in any processes.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
    mark: File,
    path: PathBuf,
}

impl Database {
    /// Creates a store with mode 0600, whole or not at all. It refuses to replace a store or what is left of one.
    pub fn create(path: &Path, schema: &Schema) -> Result<Self> {
        build(path, schema)
            .with_context(|| format!("cannot create the store {}", path.display()))?;
        Self::open(path, schema)
    }

    /// Opens a store, and migrates it if it is older than this build.
    /// It refuses one that is missing, empty, cut short, foreign, newer, or behind its mark.
    pub fn open(path: &Path, schema: &Schema) -> Result<Self> {
        Self::open_marked(path, schema)
            .and_then(|database| database.migrated(schema))
            .with_context(|| format!("cannot use the store {}", path.display()))
    }

    /// Each migration is one transaction, so a kill leaves the store whole at one version or the next.
    fn migrated(mut self, schema: &Schema) -> Result<Self> {
        while format_version(&self.connection)? < schema.version() {
            // The version is read again inside, since another process may have migrated meanwhile.
            self.commit(|transaction| schema.migrate_once(transaction))
                .context("cannot migrate it")?;
        }
        Ok(self)
    }

    /// Opens a store for reading only, even if it is behind its mark or has none, as a backup may be.
    /// It is not migrated, so it may be of any version up to this build's.
    pub fn inspect(path: &Path, schema: &Schema) -> Result<Connection> {
        connect(path, schema, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .with_context(|| format!("cannot read the store {}", path.display()))
    }

    fn open_marked(path: &Path, schema: &Schema) -> Result<Self> {
        // Read first, or a commit by another process could put the mark ahead of what we see of the store.
        let marked = read_mark(path);
        let connection = connect(path, schema, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // `fullfsync` matters on macOS, whose plain fsync stops at the drive's cache.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON",
        )?;
        let commits: u64 =
            connection.query_row("SELECT commits FROM progress", [], |row| row.get(0))?;
        let marked = marked?;
        ensure!(
            commits >= marked,
            "it holds {commits} commits, but {} shows that {marked} were made: it was damaged, or put back from an \
             older copy",
            mark_path(path).display()
        );
        // `VACUUM INTO` leaves a store with a rollback journal, whose commits a power cut can undo even under FULL.
        let journal: String =
            connection.pragma_update_and_check(None, "journal_mode", "WAL", |row| row.get(0))?;
        ensure!(
            journal == "wal",
            "its file system cannot hold a write-ahead log"
        );
        // A process killed between its write and its fsync leaves a commit that we can read but a power cut would lose.
        if let Ok(wal) = File::open(sibling(&path.canonicalize()?, "-wal")) {
            wal.sync_all()?;
        }
        let mark = File::options()
            .write(true)
            .open(mark_path(path))
            .context("cannot open its mark for writing")?;
        Ok(Self {
            connection,
            mark,
            path: path.to_owned(),
        })
    }

    /// For reads. Writes go through [`Self::commit`].
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Runs `change` in one transaction, which is on disk when this returns `Ok`. An `Err` from `change` undoes it.
    pub fn commit<T>(&mut self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let failed = || format!("cannot commit to the store {}", self.path.display());
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .with_context(failed)?;
        let outcome = change(&transaction)?;
        let finish = || -> Result<()> {
            transaction
                .prepare_cached("UPDATE progress SET commits = commits + 1")?
                .execute([])?;
            let commits = transaction
                .prepare_cached("SELECT commits FROM progress")?
                .query_row([], |row| row.get(0))?;
            transaction.commit()?;
            Ok(self.mark.write_all_at(mark_text(commits).as_bytes(), 0)?)
        };
        finish().with_context(failed)?;
        Ok(outcome)
    }

    /// Checks the structure of every page, which takes time in proportion to the store's size.
    pub fn check(&self) -> Result<()> {
        let damaged = || format!("the store {} is damaged", self.path.display());
        let verdict: String = self
            .connection
            .query_row("PRAGMA quick_check(1)", [], |row| row.get(0))
            .with_context(damaged)?;
        ensure!(verdict == "ok", "{}: {verdict}", damaged());
        Ok(())
    }
}

fn build(path: &Path, schema: &Schema) -> Result<()> {
    ensure!(!path.exists(), "it exists already");
    ensure!(
        !sibling(path, "-wal").exists() && read_mark(path).unwrap_or(0) == 0,
        "its -wal or .mark file shows that a store was there before, and has gone missing"
    );
    let staged = tempfile::NamedTempFile::new_in(files::parent(path))?;
    let connection = Connection::open(staged.path())?;
    let application_id = schema.application_id;
    connection.execute_batch(&format!(
        "PRAGMA synchronous = OFF;
         BEGIN;
         PRAGMA application_id = {application_id};
         CREATE TABLE progress (commits INTEGER NOT NULL) STRICT;
         INSERT INTO progress VALUES (0);"
    ))?;
    for _ in schema.migrations {
        schema.migrate_once(&connection)?;
    }
    connection.execute_batch("COMMIT")?;
    connection.pragma_update(None, "journal_mode", "WAL")?;
    connection.close().map_err(|(_, error)| error)?;
    staged.as_file().sync_all()?;
    files::write_atomic(&mark_path(path), mark_text(0).as_bytes())?;
    staged.persist_noclobber(path)?;
    files::sync_dir(files::parent(path))
}

fn connect(path: &Path, schema: &Schema, access: OpenFlags) -> Result<Connection> {
    ensure!(path.try_exists()?, "it is missing");
    let length = fs::metadata(path)?.len();
    ensure!(length > 0, "it is empty");
    // SQLite would read a relative path that begins with `file:` as a URI.
    let connection = Connection::open_with_flags(
        path.canonicalize()?,
        access | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(64);
    let pragma = |name| connection.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    ensure!(
        pragma("application_id")? == schema.application_id,
        "it belongs to another program or role"
    );
    let found = format_version(&connection)?;
    let known = schema.version();
    ensure!(
        found <= known,
        "its format version is {found}, newer than the {known} that this onlooker reads: upgrade"
    );
    // SQLite notices a missing page, but pads a partial one with zeros.
    ensure!(
        length.is_multiple_of(pragma("page_size")?.unsigned_abs().into()),
        "it is cut short"
    );
    Ok(connection)
}

fn read_mark(store: &Path) -> Result<u64> {
    let path = mark_path(store);
    let text =
        files::read_text(&path).context("without its mark, nothing shows that it is up to date")?;
    let commits = text
        .trim_end()
        .parse()
        .ok()
        .filter(|&commits| mark_text(commits) == text);
    commits.with_context(|| format!("its mark {} is damaged", path.display()))
}

/// Of fixed width, so that one small write replaces it.
fn mark_text(commits: u64) -> String {
    format!("{commits:020}\n")
}

fn mark_path(store: &Path) -> PathBuf {
    sibling(store, ".mark")
}

fn sibling(store: &Path, suffix: &str) -> PathBuf {
    let mut name = store.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCHEMA: Schema = Schema {
        application_id: 7,
        migrations: &[
            "CREATE TABLE notes (text TEXT);",
            "CREATE INDEX notes_by_text ON notes (text);",
        ],
    };

    fn filled() -> (tempfile::TempDir, Database) {
        let dir = tempfile::tempdir().unwrap();
        let mut database = Database::create(&dir.path().join("store.db"), &SCHEMA).unwrap();
        for _ in 0..3 {
            database
                .commit(
                    |transaction| Ok(transaction.execute("INSERT INTO notes VALUES ('a')", [])?),
                )
                .unwrap();
        }
        (dir, database)
    }

    fn refusal(path: &Path, schema: &Schema) -> String {
        let message = format!("{:#}", Database::open(path, schema).unwrap_err());
        assert!(message.contains(path.to_str().unwrap()), "{message}");
        message
    }

    #[test]
    fn keeps_commits_and_undoes_failed_changes() {
        let (_dir, mut database) = filled();
        let failed = database.commit(|transaction| -> Result<()> {
            transaction.execute("DELETE FROM notes", [])?;
            anyhow::bail!("no")
        });
        assert!(failed.is_err());
        let second = Database::open(database.path(), &SCHEMA).unwrap();
        second.check().unwrap();
        let query = "SELECT count(*), (SELECT * FROM pragma_journal_mode) FROM notes";
        let found: (u64, String) = second
            .connection()
            .query_row(query, [], |row| row.try_into())
            .unwrap();
        assert_eq!(found, (3, "wal".into()));
    }

    #[test]
    fn a_compacted_copy_gets_its_wal_back() {
        let (dir, database) = filled();
        let copy = dir.path().join("copy.db");
        database
            .connection()
            .execute("VACUUM INTO ?", [copy.to_str().unwrap()])
            .unwrap();
        fs::copy(mark_path(database.path()), mark_path(&copy)).unwrap();
        let journal = |db: &Connection| {
            db.pragma_query_value(None, "journal_mode", |row| row.get::<_, String>(0))
        };
        assert_eq!(
            journal(&Database::inspect(&copy, &SCHEMA).unwrap()).unwrap(),
            "delete"
        );
        assert_eq!(
            journal(Database::open(&copy, &SCHEMA).unwrap().connection()).unwrap(),
            "wal"
        );
    }

    #[test]
    fn refuses_a_store_whose_wal_lost_commits() {
        let (dir, database) = filled();
        let copy = dir.path().join("copy.db");
        for suffix in ["", "-wal", ".mark"] {
            fs::copy(sibling(database.path(), suffix), sibling(&copy, suffix)).unwrap();
        }
        let mut wal = fs::read(sibling(&copy, "-wal")).unwrap();
        let middle = wal.len() / 2;
        wal[middle] ^= 1;
        fs::write(sibling(&copy, "-wal"), wal).unwrap();
        assert!(refusal(&copy, &SCHEMA).contains("shows that 3 were made"));
        Database::inspect(&copy, &SCHEMA).unwrap();
    }

    #[test]
    fn refuses_foreign_newer_short_empty_and_missing_stores() {
        let (_dir, database) = filled();
        let path = database.path().to_owned();
        drop(database);
        assert!(
            refusal(
                &path,
                &Schema {
                    application_id: 8,
                    ..SCHEMA
                }
            )
            .contains("another program")
        );
        assert!(
            refusal(
                &path,
                &Schema {
                    migrations: &SCHEMA.migrations[..1],
                    ..SCHEMA
                }
            )
            .contains("newer")
        );
        let whole = fs::read(&path).unwrap();
        for (length, cause) in [
            (whole.len() - 1, "cut short"),
            (whole.len() - 4096, "malformed"),
            (0, "empty"),
        ] {
            fs::write(&path, &whole[..length]).unwrap();
            assert!(refusal(&path, &SCHEMA).contains(cause), "{length}");
        }
        fs::remove_file(&path).unwrap();
        assert!(refusal(&path, &SCHEMA).contains("missing"));
        assert!(
            format!("{:#}", Database::create(&path, &SCHEMA).unwrap_err())
                .contains("was there before")
        );
        fs::write(&path, whole).unwrap();
        fs::remove_file(mark_path(&path)).unwrap();
        assert!(refusal(&path, &SCHEMA).contains("without its mark"));
    }
}
