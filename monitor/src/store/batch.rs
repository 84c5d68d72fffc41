//! Gathering a poll's many small transactions into few commits. A commit writes each page that it touched, and in a table
//! keyed by a hash nearly every row touches another page.

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::Db;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Batch {
    /// Each transaction is committed when it ends.
    #[default]
    Off,
    On,
    /// SQLite has undone transactions that had succeeded, as it does on a full disk. The poll that made them must not go
    /// on, since it takes them for stored.
    Lost,
}

impl Batch {
    /// Runs `work` as one transaction. An error undoes it, and no earlier one.
    pub fn run<T>(
        &mut self,
        connection: &Connection,
        work: impl FnOnce(Db<'_>) -> Result<T>,
    ) -> Result<T> {
        ensure!(*self != Self::Lost, "the store failed earlier in this poll");
        let db = Db(connection);
        if *self == Self::On && connection.is_autocommit() {
            db.change("BEGIN", [])?;
        }
        let outcome = Savepoint::new(db).and_then(|savepoint| {
            let outcome = work(db)?;
            savepoint.release()?;
            Ok(outcome)
        });
        if *self == Self::On && connection.is_autocommit() {
            *self = Self::Lost;
        }
        outcome
    }

    pub fn commit(&mut self, connection: &Connection) -> Result<()> {
        ensure!(*self != Self::Lost, "the store failed earlier in this poll");
        if connection.is_autocommit() {
            return Ok(());
        }
        let committed = Db(connection).change("COMMIT", []);
        if committed.is_err() {
            *self = Self::Lost;
            let _ = connection.execute_batch("ROLLBACK");
        }
        committed.context("cannot commit to the store")
    }
}

/// Undoes what was done since it was made, unless it is released.
struct Savepoint<'a> {
    db: Db<'a>,
    is_outermost: bool,
    is_released: bool,
}

impl<'a> Savepoint<'a> {
    fn new(db: Db<'a>) -> Result<Self> {
        let is_outermost = db.0.is_autocommit();
        db.change("SAVEPOINT work", [])?;
        Ok(Self {
            db,
            is_outermost,
            is_released: false,
        })
    }

    fn release(mut self) -> Result<()> {
        self.db
            .change("RELEASE work", [])
            .context("cannot commit to the store")?;
        self.is_released = true;
        Ok(())
    }
}

impl Drop for Savepoint<'_> {
    fn drop(&mut self) {
        if self.is_released {
            return;
        }
        let is_undone = !self.is_outermost
            && self
                .db
                .execute_batch("ROLLBACK TO work; RELEASE work")
                .is_ok();
        if !is_undone {
            let _ = self.db.execute_batch("ROLLBACK");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_a_table() -> Connection {
        let connection = Connection::open_in_memory().unwrap();
        connection
            .execute_batch("CREATE TABLE notes (text BLOB)")
            .unwrap();
        connection
    }

    fn add(db: Db<'_>) -> Result<()> {
        db.change("INSERT INTO notes VALUES ('a')", [])
    }

    fn count(connection: &Connection) -> u64 {
        let query = "SELECT count(*) FROM notes";
        connection.query_row(query, [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn a_transaction_that_fails_takes_no_other_with_it() {
        for mut batch in [Batch::Off, Batch::On] {
            let connection = with_a_table();
            batch.run(&connection, add).unwrap();
            let failing = |db: Db<'_>| add(db).and_then(|()| db.change("not SQL", []));
            batch.run(&connection, failing).unwrap_err();
            batch.run(&connection, add).unwrap();
            batch.commit(&connection).unwrap();
            assert!(connection.is_autocommit());
            assert_eq!(count(&connection), 2);
        }
    }

    #[test]
    fn nothing_more_is_written_once_a_full_disk_has_undone_the_batch() {
        let connection = with_a_table();
        connection
            .execute_batch("PRAGMA max_page_count = 4")
            .unwrap();
        let mut batch = Batch::On;
        batch.run(&connection, add).unwrap();
        let too_large = |db: Db<'_>| db.change("INSERT INTO notes VALUES (zeroblob(100000))", []);
        batch.run(&connection, too_large).unwrap_err();
        assert_eq!(count(&connection), 0);
        batch.run(&connection, add).unwrap_err();
        batch.commit(&connection).unwrap_err();
    }
}
