//! The tables of watches and matches, and every statement on them. None of this is published.

use anyhow::Result;
use serde::Serialize;

use crate::store::Db;

pub const MIGRATIONS: &[&str] = &[VERSION_1];

/// It is one of the Tracekit kind's migrations too, so a later one must be added there as well.
pub const VERSION_1: &str = "
-- Every entry from `since` on has been held against the watch. It is null until the log has answered.
CREATE TABLE watches (watch TEXT PRIMARY KEY, since INTEGER) STRICT, WITHOUT ROWID;

-- An entry that cannot be parsed has the empty watch.
CREATE TABLE matches (
    entry INTEGER NOT NULL,
    watch TEXT NOT NULL,
    description TEXT NOT NULL,
    found_at INTEGER NOT NULL,
    is_alerted INTEGER NOT NULL,
    PRIMARY KEY (entry, watch)
) STRICT, WITHOUT ROWID;
CREATE INDEX unalerted_matches ON matches (entry) WHERE NOT is_alerted;
";

/// An entry that a watch found, or that could not be parsed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Match {
    pub index: u64,
    /// `None` for an entry that could not be parsed, and so could be anyone's.
    pub watch: Option<String>,
    /// It quotes the entry, so it must be escaped before it is shown.
    pub description: String,
    /// In Unix seconds.
    pub found_at: u64,
}

/// Makes `watches` the only ones. Gives whether any is new.
pub fn set_watches(db: Db<'_>, watches: &[String]) -> Result<bool> {
    let list = serde_json::to_string(watches)?;
    let ended = db.execute(
        "DELETE FROM watches WHERE watch NOT IN (SELECT value FROM json_each(?))",
        [&list],
    )?;
    if ended > 0 {
        tracing::warn!("{ended} watch(es) of the last start are no longer given, and end here");
    }
    Ok(db.execute(
        "INSERT OR IGNORE INTO watches SELECT value, NULL FROM json_each(?)",
        [&list],
    )? > 0)
}

/// For a kind with at most one watch, which counts from the first entry.
pub fn set_only_watch(db: Db<'_>, watch: Option<&str>) -> Result<()> {
    set_watches(db, watch.map(String::from).as_slice())?;
    begin_new_watches(db, 0).map(drop)
}

/// Has the new watches count from `entry`, and gives how many they are.
pub fn begin_new_watches(db: Db<'_>, entry: u64) -> Result<usize> {
    db.execute("UPDATE watches SET since = ? WHERE since IS NULL", [entry])
}

pub fn extend_watches_back(db: Db<'_>, entry: u64) -> Result<()> {
    db.change("UPDATE watches SET since = ?1 WHERE since > ?1", [entry])
}

/// Each watch, and the entry from which it counts.
pub fn watches(db: Db<'_>) -> Result<Vec<(String, Option<u64>)>> {
    db.rows(
        "SELECT watch, since FROM watches ORDER BY watch",
        [],
        |row| row.try_into(),
    )
}

/// Gives whether it is new.
pub fn add_match(db: Db<'_>, found: &Match, is_alerted: bool) -> Result<bool> {
    let row = (
        found.index,
        found.watch.as_deref().unwrap_or_default(),
        &found.description,
        found.found_at,
        is_alerted,
    );
    Ok(db.execute("INSERT OR IGNORE INTO matches VALUES (?, ?, ?, ?, ?)", row)? > 0)
}

/// Marks the matches that had no alert as alerted. Gives their count, and their first and last entry.
pub fn take_unalerted(db: Db<'_>) -> Result<Option<(u64, u64, u64)>> {
    let sql = "SELECT count(*), min(entry), max(entry) FROM matches WHERE NOT is_alerted HAVING count(*) > 0";
    let unalerted = db.row(sql, [], |row| row.try_into())?;
    db.change("UPDATE matches SET is_alerted = 1 WHERE NOT is_alerted", [])?;
    Ok(unalerted)
}

pub fn has_tables(db: Db<'_>) -> Result<bool> {
    db.exists("SELECT 1 FROM sqlite_schema WHERE name = 'matches'", [])
}

pub fn count_matches(db: Db<'_>) -> Result<u64> {
    Ok(db
        .row("SELECT count(*) FROM matches", [], |row| row.get(0))?
        .unwrap_or(0))
}

pub fn for_each_match(db: Db<'_>, mut visit: impl FnMut(Match) -> Result<()>) -> Result<()> {
    let sql = "SELECT entry, nullif(watch, ''), description, found_at FROM matches ORDER BY entry, matches.watch";
    db.for_each(sql, [], |row| {
        let (index, watch, description, found_at) = row.try_into()?;
        visit(Match {
            index,
            watch,
            description,
            found_at,
        })
    })
}
