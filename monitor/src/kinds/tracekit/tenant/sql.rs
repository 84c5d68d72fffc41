//! The tables of `--expect-runs`, and every statement on them. None of this is published.

use anyhow::Result;
use onlooker_evidence::tracekit::LeafType;
use onlooker_tlog::Hash;
use rusqlite::params;
use serde::Serialize;

use crate::findings::WatchTime;
use crate::store::Db;

/// One of this kind's migrations.
pub const MIGRATION: &str = "
-- Every run that the list has ever named.
CREATE TABLE listed_runs (run_hash BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Those that have no leaf yet. `since` is null until a poll that read everything has missed the leaf.
CREATE TABLE missing_runs (
    run_hash BLOB PRIMARY KEY,
    run_id TEXT NOT NULL,
    listed_at INTEGER NOT NULL,
    since INTEGER,
    is_reported INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX missing_runs_by_clock ON missing_runs (since);

-- The leaves of runs that the list may yet name.
CREATE TABLE unlisted_runs (seq INTEGER PRIMARY KEY, run_hash BLOB NOT NULL, since INTEGER NOT NULL) STRICT;
";

const REGISTERED: u8 = LeafType::RunRegistered as u8;

/// A run on the tenant's list that has no leaf.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct MissingRun {
    pub run_id: String,
    /// When the monitor first saw its line, in Unix seconds.
    pub listed_at: u64,
    /// Whether it has been missing for longer than the leaf window, so that a conflict stands for it.
    pub overdue: bool,
}

pub fn forget_list(db: Db<'_>) -> Result<()> {
    db.execute_batch("DELETE FROM listed_runs; DELETE FROM missing_runs")
}

/// Gives whether it is new.
fn list(db: Db<'_>, run_hash: &Hash) -> Result<bool> {
    Ok(db.execute("INSERT OR IGNORE INTO listed_runs VALUES (?)", [run_hash.0])? > 0)
}

/// A run that was listed before stays as it is.
pub fn expect(db: Db<'_>, run_hash: &Hash, run_id: &str, now: u64) -> Result<()> {
    if !list(db, run_hash)? {
        return Ok(());
    }
    db.change(
        "INSERT INTO missing_runs VALUES (?, ?, ?, NULL, 0)",
        params![run_hash.0, run_id, now],
    )
}

/// The run may have a leaf, and need not.
pub fn withdraw(db: Db<'_>, run_hash: &Hash) -> Result<()> {
    list(db, run_hash)?;
    db.change("DELETE FROM missing_runs WHERE run_hash = ?", [run_hash.0])
}

/// Gives whether the run has a leaf.
pub fn list_if_registered(db: Db<'_>, run_hash: &Hash) -> Result<bool> {
    let is_registered =
        crate::kinds::tracekit::sql::has_run_leaf(db, run_hash, LeafType::RunRegistered)?;
    if is_registered {
        list(db, run_hash)?;
    }
    Ok(is_registered)
}

/// Starts the clock of each run that is registered from `seq` on and not listed. Gives the seq to go on from.
pub fn await_listing_of_leaves(db: Db<'_>, seq: u64, now: WatchTime) -> Result<u64> {
    db.change(
        "INSERT OR IGNORE INTO unlisted_runs SELECT seq, run_hash, ? FROM run_leaves
         WHERE seq >= ? AND leaf_type = ? AND run_hash NOT IN listed_runs",
        params![now, seq, REGISTERED],
    )?;
    let next = db.row(
        "SELECT seq + 1 FROM run_leaves WHERE seq >= ? ORDER BY seq DESC LIMIT 1",
        [seq],
        |row| row.get(0),
    )?;
    Ok(next.unwrap_or(seq))
}

/// Forgets the runs that now have both a line and a leaf, and starts the clocks of the other missing ones. No clock can
/// have started in the future.
pub fn settle(db: Db<'_>, now: WatchTime) -> Result<()> {
    db.change(
        "DELETE FROM missing_runs WHERE EXISTS (
            SELECT 1 FROM run_leaves WHERE run_hash = missing_runs.run_hash AND leaf_type = ?)",
        [REGISTERED],
    )?;
    db.change(
        "DELETE FROM unlisted_runs WHERE run_hash IN listed_runs",
        [],
    )?;
    db.change(
        "UPDATE missing_runs SET since = ?1 WHERE since IS NULL OR since > ?1",
        [now],
    )?;
    db.change(
        "UPDATE unlisted_runs SET since = ?1 WHERE since > ?1",
        [now],
    )
}

/// Of the missing runs that no conflict stands for: each time at which some clocks started, and how many did.
pub fn unreported_by_clock(db: Db<'_>) -> Result<Vec<(WatchTime, u64)>> {
    db.rows(
        "SELECT since, count(*) FROM missing_runs WHERE NOT is_reported GROUP BY since ORDER BY since",
        [],
        |row| row.try_into(),
    )
}

pub fn mark_reported(db: Db<'_>, since: WatchTime) -> Result<()> {
    db.change(
        "UPDATE missing_runs SET is_reported = 1 WHERE since = ?",
        [since],
    )
}

pub fn mark_all_unreported(db: Db<'_>) -> Result<()> {
    db.change(
        "UPDATE missing_runs SET is_reported = 0 WHERE is_reported",
        [],
    )
}

pub fn is_any_reported(db: Db<'_>) -> Result<bool> {
    db.exists("SELECT 1 FROM missing_runs WHERE is_reported", [])
}

pub fn missing_runs(db: Db<'_>) -> Result<Vec<MissingRun>> {
    let sql = "SELECT run_id, listed_at, is_reported FROM missing_runs WHERE since IS NOT NULL ORDER BY since, run_id";
    db.rows(sql, [], |row| {
        let (run_id, listed_at, overdue) = row.try_into()?;
        Ok(MissingRun {
            run_id,
            listed_at,
            overdue,
        })
    })
}

/// Its seq, and when its leaf was first seen.
pub fn first_unlisted(db: Db<'_>) -> Result<Option<(u64, WatchTime)>> {
    db.row(
        "SELECT seq, since FROM unlisted_runs ORDER BY seq LIMIT 1",
        [],
        |row| row.try_into(),
    )
}

pub fn forget_unlisted(db: Db<'_>, seq: u64) -> Result<()> {
    db.change("DELETE FROM unlisted_runs WHERE seq = ?", [seq])
}
