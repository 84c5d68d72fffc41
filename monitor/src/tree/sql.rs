//! The tables of pending notes, cosignatures and late notes. Those of trees and tiles are in `stored`.

use anyhow::Result;
use onlooker_tlog::VerifierKey;
use rusqlite::params;

use crate::store::Db;

pub struct PendingRow {
    pub note: String,
    /// Who brought it, in words.
    pub source: String,
}

/// The pending note of this tree that has this signed text.
pub fn pending_note(db: Db<'_>, origin: &str, text: &str) -> Result<Option<String>> {
    db.row(
        "SELECT note FROM pending_notes WHERE origin = ? AND text = ?",
        [origin, text],
        |row| row.get(0),
    )
}

pub fn put_pending(db: Db<'_>, origin: &str, text: &str, row: &PendingRow) -> Result<()> {
    let sql =
        "INSERT INTO pending_notes VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET note = ?2";
    db.change(sql, [origin, &row.note, text, &row.source])
}

/// Oldest first.
pub fn pending_ids(db: Db<'_>, origin: &str) -> Result<Vec<i64>> {
    db.rows(
        "SELECT rowid FROM pending_notes WHERE origin = ? ORDER BY rowid",
        [origin],
        |row| row.get(0),
    )
}

pub fn pending(db: Db<'_>, id: i64) -> Result<Option<PendingRow>> {
    let sql = "SELECT note, source FROM pending_notes WHERE rowid = ?";
    db.row(sql, [id], |row| {
        Ok(PendingRow {
            note: row.get(0)?,
            source: row.get(1)?,
        })
    })
}

pub fn forget_pending(db: Db<'_>, id: i64) -> Result<()> {
    db.change("DELETE FROM pending_notes WHERE rowid = ?", [id])
}

pub fn origins_with_pending_notes(db: Db<'_>) -> Result<Vec<String>> {
    db.rows("SELECT DISTINCT origin FROM pending_notes", [], |row| {
        row.get(0)
    })
}

/// One witness's cosignatures on one size of our history.
pub struct Cosigning<'a> {
    pub witness: &'a VerifierKey,
    pub size: u64,
    pub earliest: u64,
    /// Counts only those that the log itself served.
    pub latest: u64,
    pub note: String,
}

pub fn put_cosigning(db: Db<'_>, new: &Cosigning<'_>) -> Result<()> {
    db.change(
        "INSERT INTO cosigned VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
         SET earliest = min(earliest, ?3), latest = max(latest, ?4) WHERE ?3 < earliest OR ?4 > latest",
        params![new.witness.to_string(), new.size, new.earliest, new.latest, new.note],
    )
}

/// Of the sizes up to `read`, each witness's largest is all that the backdating check needs.
pub fn prune_cosignings(db: Db<'_>, read: u64) -> Result<()> {
    let sql = "DELETE FROM cosigned WHERE size < (SELECT max(size) FROM cosigned AS later
               WHERE later.witness = cosigned.witness AND later.size <= ? AND later.latest >= cosigned.latest)";
    db.change(sql, [read])
}

/// The size and note of the largest tree of our history that `witness` was seen to cosign.
pub fn largest_cosigned(db: Db<'_>, witness: &VerifierKey) -> Result<Option<(u64, String)>> {
    let sql = "SELECT size, note FROM cosigned WHERE witness = ? ORDER BY size DESC LIMIT 1";
    db.row(sql, [witness.to_string()], |row| row.try_into())
}

/// When `witness` first cosigned a tree of `size` or more.
pub fn first_covering(db: Db<'_>, witness: &VerifierKey, size: u64) -> Result<Option<u64>> {
    let sql = "SELECT min(earliest) FROM cosigned WHERE witness = ? AND size >= ?";
    Ok(db
        .row(sql, params![witness.to_string(), size], |row| row.get(0))?
        .flatten())
}

/// When `witness` last cosigned a tree that lacks entry `index`.
pub fn last_lacking(db: Db<'_>, witness: &VerifierKey, index: u64) -> Result<Option<u64>> {
    let sql = "SELECT max(latest) FROM cosigned WHERE witness = ? AND size <= ?";
    Ok(db
        .row(sql, params![witness.to_string(), index], |row| row.get(0))?
        .flatten())
}

/// The first note of a spell of lateness that was a conflict.
pub struct LateNote {
    /// The first size of the spell.
    pub late_from: u64,
    pub size: u64,
    pub written: u64,
    pub note: String,
}

/// False if the spell has its note already.
pub fn add_late_note(db: Db<'_>, late: &LateNote) -> Result<bool> {
    let sql = "INSERT OR IGNORE INTO late_notes VALUES (?, ?, ?, ?)";
    Ok(db.execute(
        sql,
        params![late.late_from, late.size, late.written, late.note],
    )? > 0)
}

pub fn late_notes(db: Db<'_>) -> Result<Vec<LateNote>> {
    db.rows(
        "SELECT late_from, size, written, note FROM late_notes",
        [],
        |row| {
            let (late_from, size, written, note) = row.try_into()?;
            Ok(LateNote {
                late_from,
                size,
                written,
                note,
            })
        },
    )
}

pub fn forget_late_note(db: Db<'_>, late_from: u64) -> Result<()> {
    db.change("DELETE FROM late_notes WHERE late_from = ?", [late_from])
}
