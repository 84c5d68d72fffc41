//! An SQLite store that is refused, by name, whenever it may have forgotten something.
//!
//! SQLite drops every commit after a damaged WAL frame and still reports `ok`. So the store counts its commits, and
//! the count is copied to `<store>.mark` after each. The mark needs no fsync: it is written after the commit is
//! durable, so it can lag but never lead, and a store that is behind it has lost commits.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior};

use crate::file_system::FileSystem;
use crate::files;
use crate::mark::{Mark, MarkFile};

/// How long a commit waits for another process, such as an admin command.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// Stops a process of the first release that still has the store open. That release does not look at the version
/// again, but it counts each commit with an UPDATE, where later ones use REPLACE.
const STOP_FIRST_RELEASE: &str = "
    CREATE TRIGGER IF NOT EXISTS stop_first_release BEFORE UPDATE ON progress
    BEGIN SELECT RAISE(ABORT, 'a newer onlooker has migrated this store: upgrade'); END";

/// A refusal that trying again will not change.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error(
        "its format version is {found}, newer than the {known} that this onlooker reads: upgrade"
    )]
    Newer { found: usize, known: usize },
    #[error(
        "it holds {held} commits, but {} shows that {made} were made: it was damaged, or put back from an older copy",
        mark.display()
    )]
    LostCommits { held: u64, made: u64, mark: PathBuf },
}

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
            connection.execute_batch(STOP_FIRST_RELEASE)?;
            connection.pragma_update(None, "user_version", version + 1)?;
        }
        Ok(())
    }

    fn ensure_not_newer(&self, connection: &Connection) -> Result<()> {
        let found = format_version(connection)?;
        let known = self.version();
        ensure!(found <= known, Unusable::Newer { found, known });
        Ok(())
    }
}

/// The number of migrations that a store has had.
pub fn format_version(connection: &Connection) -> Result<usize> {
    let mut query = connection.prepare_cached("PRAGMA user_version")?;
    Ok(query.query_row([], |row| row.get(0))?)
}

/// The number of commits that a store holds.
pub fn commits(connection: &Connection) -> Result<u64> {
    let mut query = connection.prepare_cached("SELECT commits FROM progress")?;
    Ok(query.query_row([], |row| row.get(0))?)
}

/// The same, which must be at least the number that was `made`.
fn commits_at_least(made: u64, connection: &Connection, store: &Path) -> Result<u64> {
    let held = commits(connection)?;
    if held < made {
        let mark = mark_path(store);
        bail!(Unusable::LostCommits { held, made, mark });
    }
    Ok(held)
}

/// A connection to a store. Several may be open on one store, in any processes.
#[derive(Debug)]
pub struct Database {
    connection: Connection,
    schema: Schema,
    mark: MarkFile<Commits>,
    /// As of this connection's last commit.
    commits: u64,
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
    /// It refuses one that is missing, empty, cut short, foreign, newer, behind its mark, or on a shared file system.
    pub fn open(path: &Path, schema: &Schema) -> Result<Self> {
        Self::open_marked(path, schema)
            .and_then(Self::migrated)
            .with_context(|| format!("cannot use the store {}", path.display()))
    }

    /// Each migration is one transaction, so a kill leaves the store whole at one version or the next.
    fn migrated(mut self) -> Result<Self> {
        let schema = self.schema;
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
        ensure!(path.try_exists()?, "it is missing");
        ensure_local(path)?;
        // Read first, or a commit by another process could put the mark ahead of what we see of the store.
        let marked = read_mark(path);
        let connection = connect(path, schema, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // `fullfsync` matters on macOS, whose plain fsync stops at the drive's cache.
        connection.execute_batch(
            "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON",
        )?;
        let commits = commits_at_least(marked?, &connection, path)?;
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
        Ok(Self {
            connection,
            schema: *schema,
            mark: MarkFile::open(&mark_path(path))?,
            commits,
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

    /// The number of commits that the store held when this connection last opened or changed it.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Runs `change` in one transaction, which is on disk when this returns `Ok`. An `Err` from `change` undoes it.
    /// It refuses a store that a newer release has migrated, or that was overwritten, since it was opened.
    pub fn commit<T>(&mut self, change: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
        let failed = || format!("cannot commit to the store {}", self.path.display());
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .with_context(failed)?;
        self.schema
            .ensure_not_newer(&transaction)
            .with_context(failed)?;
        let before =
            commits_at_least(self.commits, &transaction, &self.path).with_context(failed)?;
        let outcome = change(&transaction)?;
        let after = before.saturating_add(1);
        let finish = || -> Result<()> {
            transaction
                .prepare_cached("REPLACE INTO progress (rowid, commits) VALUES (1, ?)")?
                .execute([after])?;
            transaction.commit()?;
            self.mark.write(&Commits(after))
        };
        finish().with_context(failed)?;
        self.commits = after;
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
    ensure_local(files::parent(path))?;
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
    MarkFile::create(&mark_path(path), &Commits(0))?;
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
    schema.ensure_not_newer(&connection)?;
    // SQLite notices a missing page, but pads a partial one with zeros.
    ensure!(
        length.is_multiple_of(pragma("page_size")?.unsigned_abs().into()),
        "it is cut short"
    );
    Ok(connection)
}

fn ensure_local(path: &Path) -> Result<()> {
    match FileSystem::under(path)?.shared_as() {
        Some(name) => bail!(
            "it is on {name}, where neither its lock nor its write-ahead log holds across hosts: use a local disk or a \
             block volume"
        ),
        None => Ok(()),
    }
}

/// What `<store>.mark` holds.
#[derive(Debug)]
struct Commits(u64);

impl Mark for Commits {
    const IF_DAMAGED: &str = "it must hold a count of commits";

    fn text(&self) -> String {
        format!("{:020}\n", self.0)
    }

    fn from_text(text: &str) -> Option<Self> {
        text.trim_end().parse().ok().map(Self)
    }
}

fn read_mark(store: &Path) -> Result<u64> {
    let Commits(commits) = MarkFile::read_at(&mark_path(store))
        .context("without its mark, nothing shows that it is up to date")?;
    Ok(commits)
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

    const NEXT: Schema = Schema {
        migrations: &[
            SCHEMA.migrations[0],
            SCHEMA.migrations[1],
            "ALTER TABLE notes ADD COLUMN length INTEGER; UPDATE notes SET length = length(text);",
            "CREATE TABLE tags (name TEXT); CREATE UNIQUE INDEX one_of_each ON notes (text);",
        ],
        ..SCHEMA
    };

    #[test]
    fn a_migration_that_fails_leaves_the_version_before_it_whole() {
        let (_dir, database) = filled();
        // The last migration makes its table, and then meets three equal notes.
        assert!(refusal(database.path(), &NEXT).contains("cannot migrate it"));
        let store = Database::inspect(database.path(), &NEXT).unwrap();
        assert_eq!(format_version(&store).unwrap(), 3);
        assert!(!store.table_exists(None, "tags").unwrap());
        let lengths = store.query_row("SELECT sum(length) FROM notes", [], |row| row.get(0));
        assert_eq!(lengths, Ok(3));
    }

    #[test]
    fn older_releases_cannot_commit_once_the_store_is_migrated() {
        let dir = tempfile::tempdir().unwrap();
        let mut older = Database::create(&dir.path().join("store.db"), &SCHEMA).unwrap();
        let newer = Database::open(older.path(), &NEXT).unwrap();
        assert_eq!(format_version(newer.connection()).unwrap(), 4);
        let refusal = older.commit(|_| Ok(())).unwrap_err();
        assert!(matches!(
            refusal.downcast_ref(),
            Some(Unusable::Newer { found: 4, known: 2 })
        ));
        let as_first_release = "UPDATE progress SET commits = commits + 1";
        let refusal = older.connection().execute(as_first_release, []);
        assert!(refusal.unwrap_err().to_string().contains("upgrade"));
    }

    #[test]
    fn a_store_that_goes_back_while_it_is_open_takes_no_commit() {
        let (_dir, mut database) = filled();
        let rewind = "DELETE FROM progress; INSERT INTO progress VALUES (2)";
        database.connection().execute_batch(rewind).unwrap();
        let refusal = database.commit(|_| Ok(())).unwrap_err();
        assert!(format!("{refusal:#}").contains("shows that 3 were made"));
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
