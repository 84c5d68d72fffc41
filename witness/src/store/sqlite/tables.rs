//! The schema, and the SQL for each operation.

use anyhow::Result;
use onlooker_host::sqlite::Schema;
use rusqlite::{Connection, OptionalExtension, params};

use crate::store::{Damaged, Digest, Fact, IncidentRow, Incidents, LogId, Logs, PAGE, Row};

pub const SCHEMA: Schema = Schema {
    application_id: i32::from_be_bytes(*b"OnlW"),
    migrations: &[
        include_str!("migrations/1.sql"),
        include_str!("migrations/2.sql"),
    ],
};

const SELECT_LOGS: &str = "SELECT id, sponsor, expires, record, digest FROM logs";

fn log_row(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    let (id, sponsor, expires, record, digest) = row.try_into()?;
    Ok(Row {
        id,
        sponsor,
        expires,
        record,
        digest,
    })
}

/// A condition, and the value of its `?1`.
fn log_filter(which: Logs) -> (&'static str, Option<LogId>) {
    match which {
        Logs::All => ("?1 IS NULL", None),
        Logs::Registered => ("?1 IS NULL AND sponsor IS NOT NULL", None),
        Logs::SponsoredBy(id) => ("sponsor = ?1", Some(id)),
    }
}

/// The empty blob sorts before every id.
fn cursor(after: &Option<Digest>) -> &[u8] {
    after.as_ref().map_or(&[], |id| id)
}

pub fn get(db: &Connection, id: LogId) -> Result<Option<Row>> {
    Ok(db
        .prepare_cached(&format!("{SELECT_LOGS} WHERE id = ?"))?
        .query_row([id], log_row)
        .optional()?)
}

/// A row that grows by half, as at a log's first checkpoint, moves to the end of the table. So it splits no page, and
/// the logs in use share pages however many idle ones there are.
pub fn swap<'a>(
    db: &Connection,
    swaps: impl Iterator<Item = (&'a Digest, &'a Row)>,
) -> Result<Vec<bool>> {
    let set = "UPDATE logs SET expires = ?1, record = ?2, digest = ?3";
    let was = "WHERE id = ?4 AND digest = ?5";
    let mut stay = db.prepare_cached(&format!(
        "{set} {was} AND octet_length(?2) < octet_length(record) * 3 / 2"
    ))?;
    let mut go = db.prepare_cached(&format!(
        "{set}, rowid = (SELECT max(rowid) + 1 FROM logs) {was}"
    ))?;
    let swap = |(was, row): (&Digest, &Row)| {
        let values = (row.expires, &row.record, row.digest, row.id, was);
        Ok(stay.execute(values)? == 1 || go.execute(values)? == 1)
    };
    swaps.map(swap).collect()
}

pub fn insert(db: &Connection, rows: &[Row]) -> Result<Vec<Row>> {
    let sql =
        "INSERT OR IGNORE INTO logs (id, sponsor, expires, record, digest) VALUES (?, ?, ?, ?, ?)";
    let mut insert = db.prepare_cached(sql)?;
    let mut present = Vec::new();
    for row in rows {
        if insert.execute((row.id, row.sponsor, row.expires, &row.record, row.digest))? == 0 {
            present.extend(get(db, row.id)?);
        }
    }
    Ok(present)
}

pub fn logs(db: &Connection, which: Logs, after: Option<LogId>) -> Result<Vec<Row>> {
    let (filter, value) = log_filter(which);
    let mut query = db.prepare_cached(&format!(
        "{SELECT_LOGS} WHERE {filter} AND id > ?2 ORDER BY id LIMIT {PAGE}"
    ))?;
    Ok(query
        .query_map((value, cursor(&after)), log_row)?
        .collect::<Result<_, _>>()?)
}

pub fn count(db: &Connection, which: Logs) -> Result<u64> {
    Ok(match (which, log_filter(which)) {
        // With no condition SQLite counts page by page, not row by row.
        (Logs::All, _) => db.query_row("SELECT count(*) FROM logs", [], |row| row.get(0))?,
        (_, (filter, value)) => db.query_row(
            &format!("SELECT count(*) FROM logs WHERE {filter}"),
            [value],
            |row| row.get(0),
        )?,
    })
}

pub fn drop_expired(db: &Connection, now: i64) -> Result<u64> {
    Ok(db
        .execute(
            "DELETE FROM logs WHERE sponsor IS NOT NULL AND expires < ?",
            [now],
        )?
        .try_into()?)
}

pub fn facts(db: &Connection, kind: Fact) -> Result<Vec<String>> {
    let mut query = db.prepare_cached("SELECT value FROM facts WHERE kind = ? ORDER BY rowid")?;
    Ok(query
        .query_map([kind.name()], |row| row.get(0))?
        .collect::<Result<_, _>>()?)
}

pub fn add_facts(db: &Connection, kind: Fact, values: &[String]) -> Result<()> {
    for value in values {
        db.execute(
            "INSERT OR IGNORE INTO facts VALUES (?, ?)",
            (kind.name(), value),
        )?;
    }
    Ok(())
}

/// A store of version 1 has no such table.
pub fn place(db: &Connection) -> Result<Option<String>> {
    if !db.table_exists(None, "place")? {
        return Ok(None);
    }
    Ok(db
        .query_row("SELECT record FROM place", [], |row| row.get(0))
        .optional()?)
}

pub fn set_place(db: &Connection, record: &str) -> Result<()> {
    db.execute("DELETE FROM place", [])?;
    db.execute("INSERT INTO place VALUES (?)", [record])?;
    Ok(())
}

pub fn has_room(db: &Connection, incident: &IncidentRow, most: u64) -> Result<bool> {
    let sql = "SELECT count(*), count(*) FILTER (WHERE id = ?) FROM incidents WHERE log = ?";
    let (kept, same): (u64, u64) =
        db.query_row(sql, (incident.id, incident.log), |row| row.try_into())?;
    Ok(kept < most && same == 0)
}

pub fn keep(db: &Connection, incident: &IncidentRow) -> Result<bool> {
    let IncidentRow {
        id,
        log,
        delivered,
        record,
    } = incident;
    Ok(db.execute(
        "INSERT OR IGNORE INTO incidents VALUES (?, ?, ?, ?)",
        (id, log, delivered, record),
    )? == 1)
}

pub fn incidents(
    db: &Connection,
    which: Incidents,
    after: Option<Digest>,
) -> Result<Vec<IncidentRow>> {
    let (filter, value): (_, &dyn rusqlite::ToSql) = match &which {
        Incidents::All => ("?1", &true),
        Incidents::Of(log) => ("log = ?1", log),
        Incidents::Undelivered(bit) => ("delivered & ?1 = 0", bit),
    };
    let sql = format!(
        "SELECT id, log, record, delivered FROM incidents WHERE {filter} AND id > ?2 ORDER BY id LIMIT {PAGE}"
    );
    let incident = |row: &rusqlite::Row<'_>| {
        row.try_into()
            .map(|(id, log, record, delivered)| IncidentRow {
                id,
                log,
                record,
                delivered,
            })
    };
    Ok(db
        .prepare_cached(&sql)?
        .query_map(params![value, cursor(&after)], incident)?
        .collect::<Result<_, _>>()?)
}

pub fn count_incidents(db: &Connection) -> Result<u64> {
    Ok(db.query_row("SELECT count(*) FROM incidents", [], |row| row.get(0))?)
}

pub fn mark_delivered(db: &Connection, id: Digest, bit: u8) -> Result<()> {
    db.execute(
        "UPDATE incidents SET delivered = delivered | ? WHERE id = ?",
        (bit, id),
    )?;
    Ok(())
}

/// Shows that no log's row has changed, by its checksum, and that none has gone missing, since the table and its
/// index vouch for each other.
pub fn audit(db: &Connection) -> Result<()> {
    let verdict: String = db.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(Damaged(verdict).into());
    }
    for row in db.prepare(SELECT_LOGS)?.query_map([], log_row)? {
        row?.check()?;
    }
    Ok(())
}
