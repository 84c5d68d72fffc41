//! A monitor's watches and matches, read from its folder whether or not it is running.

use std::path::Path;

use anyhow::Result;
use rusqlite::Connection;

use super::sql::{self, Match};
use crate::store::{Db, Store, files};

pub struct Matches(Connection);

impl Matches {
    /// `None` if the folder has neither a watch nor a match.
    pub fn open(folder: &Path) -> Result<Option<Self>> {
        let connection = Store::inspect(&folder.join(files::STORE))?;
        let db = Db(&connection);
        let has_watched =
            sql::has_tables(db)? && (!sql::watches(db)?.is_empty() || sql::count_matches(db)? > 0);
        Ok(has_watched.then_some(Self(connection)))
    }

    /// Each watch, and the entry from which it counts, unless the log has yet to answer.
    pub fn watches(&self) -> Result<Vec<(String, Option<u64>)>> {
        sql::watches(Db(&self.0))
    }

    pub fn count(&self) -> Result<u64> {
        sql::count_matches(Db(&self.0))
    }

    /// In the order of their entries.
    pub fn for_each(&self, visit: impl FnMut(Match) -> Result<()>) -> Result<()> {
        sql::for_each_match(Db(&self.0), visit)
    }
}
