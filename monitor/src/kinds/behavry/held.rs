//! The heads that the store holds.

use std::collections::HashSet;

use anyhow::{Context, Result};
use jiff::Timestamp;
use onlooker_evidence::behavry::{Link, Outcome};
use onlooker_tlog::Hash;
use rusqlite::{Params, params};
use serde_json::{Map, Value, json};

use super::feed::Cursor;
use super::judge::Checked;
use crate::poll::Transaction;

/// The fact that the verified heads are not those whose chain was last judged.
pub(super) const CHANGED: &str = "heads changed";
const LISTED_HEADS: u64 = 1000;
const ABSENT: &str = "absent";

fn label(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Absent => ABSENT.into(),
        Outcome::Skipped(why) => format!("skipped: {why}"),
        Outcome::Failed(_) => "failed".into(),
        Outcome::Late(_) => "late".into(),
        Outcome::Passed(_) => "passed".into(),
    }
}

/// How much the outcome with this label shows.
fn worth(label: &str) -> u8 {
    match label {
        ABSENT => 0,
        "failed" => 1,
        "late" => 3,
        "passed" => 4,
        _skipped => 2,
    }
}

fn hash(hex: &str) -> Result<Hash> {
    Hash::from_hex(hex).context("a digest in the store is damaged")
}

/// A later copy replaces the one held only if its token or its receipt is better, and neither is worse.
pub(super) fn keep(tx: &Transaction<'_>, checked: &Checked, text: &[u8]) -> Result<()> {
    let Checked {
        head,
        timestamp,
        receipt,
    } = checked;
    let (digest, served, labels) = (
        head.link.digest.to_hex(),
        Hash::of(text).to_hex(),
        [timestamp, receipt].map(label),
    );
    let sql = "UPDATE heads SET served = ?, gone = 0 WHERE digest = ? RETURNING timestamp, receipt, verified";
    let held = tx.db.row(sql, [&served, &digest], |row| {
        <(String, String, bool)>::try_from(row)
    })?;
    if let Some((held_timestamp, held_receipt, verified)) = held {
        let [had, has] = [[held_timestamp, held_receipt], labels]
            .map(|labels| labels.map(|label| worth(&label)));
        if verified && (had == has || had.into_iter().zip(has).any(|(had, has)| has < had)) {
            return Ok(());
        }
    } else {
        let Link {
            start,
            end,
            previous,
            chained,
            ..
        } = head.link;
        let (start_us, end_us, previous) = (
            start.as_microsecond(),
            end.as_microsecond(),
            previous.map(|own| own.to_hex()),
        );
        tx.db.execute(
            "INSERT INTO heads VALUES (?, ?, ?, ?, ?, ?, ?, ?, 1, '', '', ?, 0, 0)",
            params![
                digest,
                head.anchor_id,
                head.period_start,
                start_us,
                end_us,
                previous,
                chained,
                tx.now,
                served
            ],
        )?;
    }
    tx.db.execute(
        "REPLACE INTO texts VALUES (?, ?)",
        [&digest, str::from_utf8(text)?],
    )?;
    revise(tx, &head.link.digest, Some(checked))
}

/// Records a new judgement of a held head: `None` if it no longer verifies.
pub(super) fn revise(tx: &Transaction<'_>, digest: &Hash, checked: Option<&Checked>) -> Result<()> {
    let skipped = Outcome::Skipped("the head is not verified");
    let [timestamp, receipt] = checked
        .map_or([&skipped; 2], |own| [&own.timestamp, &own.receipt])
        .map(label);
    let sql = "UPDATE heads SET verified = ?, timestamp = ?, receipt = ? WHERE digest = ?";
    tx.db.execute(
        sql,
        params![checked.is_some(), timestamp, receipt, digest.to_hex()],
    )?;
    tx.db.set_fact(CHANGED, &true)
}

/// The digest of the verified head that was last served as `text`, and has been served ever since.
pub(super) fn served_before(tx: &Transaction<'_>, text: &[u8]) -> Result<Option<Hash>> {
    let sql = "SELECT digest FROM heads WHERE served = ? AND verified AND NOT gone";
    tx.db
        .row(sql, [Hash::of(text).to_hex()], |row| {
            row.get::<_, String>(0)
        })?
        .as_deref()
        .map(hash)
        .transpose()
}

pub(super) fn count(tx: &Transaction<'_>) -> Result<u64> {
    Ok(tx
        .db
        .row("SELECT rowid FROM heads ORDER BY 1 DESC", [], |row| {
            row.get(0)
        })?
        .unwrap_or(0))
}

pub(super) fn text(tx: &Transaction<'_>, digest: &Hash) -> Result<String> {
    tx.db
        .row(
            "SELECT text FROM texts WHERE digest = ?",
            [digest.to_hex()],
            |row| row.get(0),
        )?
        .context("the store lost a head")
}

pub(super) fn anchor_id(tx: &Transaction<'_>, digest: &Hash) -> Result<String> {
    Ok(named(tx, "digest = ?", [digest.to_hex()])?
        .pop()
        .context("the store lost a head")?
        .0)
}

/// The anchor IDs and digests of the heads that meet `condition`, oldest first.
pub(super) fn named(
    tx: &Transaction<'_>,
    condition: &str,
    params: impl Params,
) -> Result<Vec<(String, Hash)>> {
    let sql = format!("SELECT anchor_id, digest FROM heads WHERE {condition} ORDER BY start_us");
    let rows = tx
        .db
        .rows(&sql, params, |row| <(String, String)>::try_from(row))?;
    rows.into_iter()
        .map(|(id, digest)| Ok((id, hash(&digest)?)))
        .collect()
}

pub(super) fn digests(tx: &Transaction<'_>) -> Result<Vec<Hash>> {
    Ok(named(tx, "true", [])?
        .into_iter()
        .map(|(_, digest)| digest)
        .collect())
}

pub(super) fn not_served(
    tx: &Transaction<'_>,
    after: Option<&Cursor>,
    served: &HashSet<Hash>,
) -> Result<Vec<(String, Hash)>> {
    let after_us = after.map_or(i64::MIN, |after| after.time.as_microsecond());
    let held = named(tx, "start_us > ? AND verified AND NOT gone", [after_us])?;
    Ok(held
        .into_iter()
        .filter(|(_, digest)| !served.contains(digest))
        .collect())
}

pub(super) fn without_receipt(
    tx: &Transaction<'_>,
    from_us: i64,
    ended_by_us: i64,
) -> Result<Vec<(String, Hash)>> {
    named(
        tx,
        "start_us >= ? AND end_us < ? AND receipt = ?",
        params![from_us, ended_by_us, ABSENT],
    )
}

/// The heads after the last one whose token chains to a root, but for those whose token is reported as bad.
pub(super) fn not_stamped(tx: &Transaction<'_>, ended_by_us: i64) -> Result<Vec<(String, Hash)>> {
    let condition = "verified AND timestamp != 'failed' AND end_us < ? AND start_us > coalesce(
        (SELECT start_us FROM heads WHERE timestamp IN ('passed', 'late') ORDER BY 1 DESC LIMIT 1), ?)";
    named(tx, condition, [ended_by_us, i64::MIN])
}

pub(super) fn first_receipt_us(tx: &Transaction<'_>) -> Result<Option<i64>> {
    tx.db.row(
        "SELECT start_us FROM heads WHERE receipt IN ('passed', 'late') ORDER BY 1",
        [],
        |row| row.get(0),
    )
}

/// The cursor after which the newest `count` heads lie, unless those are all.
pub(super) fn cursor_before(tx: &Transaction<'_>, count: u64) -> Result<Option<Cursor>> {
    let sql = "SELECT period_start, start_us FROM heads ORDER BY start_us DESC LIMIT 1 OFFSET ?";
    let found = tx
        .db
        .row(sql, [count], |row| <(String, i64)>::try_from(row))?;
    found
        .map(|(text, start_us)| {
            Ok(Cursor {
                text,
                time: Timestamp::from_microsecond(start_us)?,
            })
        })
        .transpose()
}

/// The verified heads, by their starts.
pub(super) fn links(tx: &Transaction<'_>) -> Result<Vec<Link>> {
    let sql = "SELECT digest, start_us, end_us, previous, chained FROM heads WHERE verified ORDER BY start_us, rowid";
    let rows = tx.db.rows(sql, [], |row| {
        <(String, i64, i64, Option<String>, bool)>::try_from(row)
    })?;
    let link =
        |(digest, start_us, end_us, previous, chained): (String, _, _, Option<String>, _)| {
            let (start, end) = (
                Timestamp::from_microsecond(start_us)?,
                Timestamp::from_microsecond(end_us)?,
            );
            Ok(Link {
                digest: hash(&digest)?,
                start,
                end,
                previous: previous.as_deref().map(hash).transpose()?,
                chained,
            })
        };
    rows.into_iter().map(link).collect()
}

/// The newest heads, and how many of all had each outcome.
pub(super) fn describe(tx: &Transaction<'_>) -> Result<Value> {
    let sql = "SELECT anchor_id, digest, start_us, end_us, first_seen, verified, timestamp, receipt
               FROM heads ORDER BY start_us DESC LIMIT ?";
    let mut heads = tx.db.rows(sql, [LISTED_HEADS], |row| {
        let (id, digest, start_us, end_us, first_seen, verified, timestamp, receipt) =
            <(String, String, i64, i64, u64, bool, String, String)>::try_from(row)?;
        let [start, end] = [start_us, end_us].map(|us| Timestamp::from_microsecond(us).unwrap_or_default().to_string());
        Ok(json!({
            "anchor_id": id, "digest": digest, "period_start": start, "period_end": end, "first_seen": first_seen,
            "signature": if verified { "passed" } else { "failed" }, "timestamp": timestamp, "receipt": receipt,
        }))
    })?;
    heads.reverse();
    let tally = |column: &str| -> Result<Map<String, Value>> {
        let sql = format!("SELECT {column}, count(*) FROM heads GROUP BY 1");
        Ok(tx
            .db
            .rows(&sql, [], |row| {
                Ok((row.get(0)?, row.get::<_, u64>(1)?.into()))
            })?
            .into_iter()
            .collect())
    };
    Ok(json!({
        "head_count": count(tx)?, "timestamps": tally("timestamp")?, "receipts": tally("receipt")?, "heads": heads,
    }))
}
