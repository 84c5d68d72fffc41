//! This kind's tables, and every statement on them.

use anyhow::{Context, Result};
use jiff::Timestamp;
use onlooker_evidence::behavry::{Head, Link, Outcome, Statement};
use onlooker_tlog::Hash;
use rusqlite::{Params, params};
use serde_json::{Map, Value, json};

use crate::store::Db;

pub const MIGRATIONS: &[&str] = &[VERSION_1];

const VERSION_1: &str = "
-- A head that once verified. Times that end in _us are Unix microseconds.
CREATE TABLE heads (
    digest TEXT NOT NULL UNIQUE,
    anchor_id TEXT NOT NULL,
    period_start TEXT NOT NULL,
    start_us INTEGER NOT NULL,
    end_us INTEGER NOT NULL,
    previous TEXT,
    chained INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    -- Cleared when its key turns out to be retired or compromised.
    verified INTEGER NOT NULL,
    -- The outcomes of its token and its receipt, as the statement gives them.
    timestamp TEXT NOT NULL,
    receipt TEXT NOT NULL,
    -- The hash of the text that was last served for it, and whether its loss has been reported.
    served TEXT NOT NULL,
    gone INTEGER NOT NULL DEFAULT 0,
    filed INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX heads_by_start ON heads (start_us);
CREATE INDEX heads_by_served ON heads (served);

CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- The key statements that verified, in the order in which they were taken. The server cannot take one back.
CREATE TABLE statements (text TEXT NOT NULL) STRICT;
";

const LISTED_HEADS: u64 = 1000;
const LOST_HEAD: &str = "the store lost a head";

/// What findings call a head.
#[derive(Debug, Clone)]
pub struct HeadName {
    pub anchor_id: String,
    pub digest: Hash,
}

impl HeadName {
    pub fn of(head: &Head) -> Self {
        Self {
            anchor_id: head.anchor_id.clone(),
            digest: head.link.digest,
        }
    }
}

/// The outcomes of a head's token and of its receipt, as the statement gives them.
#[derive(Debug, Clone)]
pub struct Labels([String; 2]);

impl Labels {
    pub fn new(timestamp: &Outcome, receipt: &Outcome) -> Self {
        Self([timestamp, receipt].map(|outcome| match outcome {
            Outcome::Absent => "absent".into(),
            Outcome::Skipped(why) => format!("skipped: {why}"),
            Outcome::Failed(_) => "failed".into(),
            Outcome::Late(_) => "late".into(),
            Outcome::Passed(_) => "passed".into(),
        }))
    }

    /// Whether the token or the receipt shows more than in `other`, and neither shows less.
    pub fn is_better_than(&self, other: &Self) -> bool {
        let worth = |label: &String| match label.as_str() {
            "absent" => 0,
            "failed" => 1,
            "late" => 3,
            "passed" => 4,
            _skipped => 2,
        };
        let [ours, theirs] = [self, other].map(|labels| labels.0.each_ref().map(worth));
        ours != theirs
            && ours
                .into_iter()
                .zip(theirs)
                .all(|(ours, theirs)| ours >= theirs)
    }
}

fn hash(hex: &str) -> Result<Hash> {
    Hash::from_hex(hex).context("a digest in the store is damaged")
}

// Storing heads.

/// Notes that `head` was served as `text`. Gives the labels of the stored copy, if that is verified.
pub fn note_served(db: Db<'_>, head: &Head, text: &[u8], now: u64) -> Result<Option<Labels>> {
    let Link {
        digest,
        start,
        end,
        previous,
        chained,
    } = head.link;
    let sql = "INSERT INTO heads VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, '', '', ?9, 0, 0)
               ON CONFLICT DO UPDATE SET served = ?9, gone = 0 RETURNING timestamp, receipt, verified";
    let row = params![
        digest.to_hex(),
        head.anchor_id,
        head.period_start,
        start.as_microsecond(),
        end.as_microsecond(),
        previous.map(|previous| previous.to_hex()),
        chained,
        now,
        Hash::of(text).to_hex()
    ];
    let (timestamp, receipt, verified) = db
        .row(sql, row, |row| <(_, _, bool)>::try_from(row))?
        .context(LOST_HEAD)?;
    Ok(verified.then_some(Labels([timestamp, receipt])))
}

pub fn set_text(db: Db<'_>, digest: &Hash, text: &str) -> Result<()> {
    db.change("REPLACE INTO texts VALUES (?, ?)", [&digest.to_hex(), text])
}

/// `labels` is `None` for a head that no longer verifies.
pub fn set_judgement(db: Db<'_>, digest: &Hash, labels: Option<Labels>) -> Result<()> {
    let verified = labels.is_some();
    let skipped = Outcome::Skipped("the head is not verified");
    let Labels([timestamp, receipt]) = labels.unwrap_or_else(|| Labels::new(&skipped, &skipped));
    let sql = "UPDATE heads SET verified = ?, timestamp = ?, receipt = ? WHERE digest = ?";
    db.change(sql, (verified, timestamp, receipt, digest.to_hex()))
}

pub fn set_gone(db: Db<'_>, digest: &Hash) -> Result<()> {
    db.change(
        "UPDATE heads SET gone = 1 WHERE digest = ?",
        [digest.to_hex()],
    )
}

pub fn set_exported(db: Db<'_>, digest: &Hash) -> Result<()> {
    db.change(
        "UPDATE heads SET filed = 1 WHERE digest = ?",
        [digest.to_hex()],
    )
}

pub fn forget_exports(db: Db<'_>) -> Result<()> {
    db.change("UPDATE heads SET filed = 0", [])
}

// Finding heads.

/// The digest of the verified head that was last served as `text`, and has been served ever since.
pub fn served_before(db: Db<'_>, text: &[u8]) -> Result<Option<Hash>> {
    let sql = "SELECT digest FROM heads WHERE served = ? AND verified AND NOT gone";
    let digest: Option<String> = db.row(sql, [Hash::of(text).to_hex()], |row| row.get(0))?;
    digest.as_deref().map(hash).transpose()
}

pub fn count(db: Db<'_>) -> Result<u64> {
    Ok(db
        .row("SELECT rowid FROM heads ORDER BY 1 DESC", [], |row| {
            row.get(0)
        })?
        .unwrap_or(0))
}

pub fn text(db: Db<'_>, digest: &Hash) -> Result<String> {
    db.row(
        "SELECT text FROM texts WHERE digest = ?",
        [digest.to_hex()],
        |row| row.get(0),
    )?
    .context(LOST_HEAD)
}

/// The heads that meet `condition`, oldest first.
fn names(db: Db<'_>, condition: &str, params: impl Params) -> Result<Vec<HeadName>> {
    let sql = format!("SELECT anchor_id, digest FROM heads WHERE {condition} ORDER BY start_us");
    let rows = db.rows(&sql, params, |row| <(String, String)>::try_from(row))?;
    rows.into_iter()
        .map(|(anchor_id, digest)| {
            Ok(HeadName {
                anchor_id,
                digest: hash(&digest)?,
            })
        })
        .collect()
}

pub fn name(db: Db<'_>, digest: &Hash) -> Result<HeadName> {
    names(db, "digest = ?", [digest.to_hex()])?
        .pop()
        .context(LOST_HEAD)
}

pub fn all(db: Db<'_>) -> Result<Vec<HeadName>> {
    names(db, "true", [])
}

/// The verified heads that start after `time`, but for those that are known to be gone.
pub fn expected_after(db: Db<'_>, time: Timestamp) -> Result<Vec<HeadName>> {
    names(
        db,
        "start_us > ? AND verified AND NOT gone",
        [time.as_microsecond()],
    )
}

/// The heads that have no file yet, but for those that Behavry's collector would refuse.
pub fn unexported(db: Db<'_>) -> Result<Vec<HeadName>> {
    names(db, "NOT filed AND verified AND timestamp != 'failed'", [])
}

pub fn without_receipt(db: Db<'_>, from_us: i64, ended_by: Timestamp) -> Result<Vec<HeadName>> {
    names(
        db,
        "start_us >= ? AND end_us < ? AND receipt = 'absent'",
        [from_us, ended_by.as_microsecond()],
    )
}

/// The heads after the last one whose token chains to a root, but for those whose token is reported as bad.
pub fn not_stamped(db: Db<'_>, ended_by: Timestamp) -> Result<Vec<HeadName>> {
    let condition = "verified AND timestamp != 'failed' AND end_us < ? AND start_us > coalesce(
        (SELECT start_us FROM heads WHERE timestamp IN ('passed', 'late') ORDER BY 1 DESC LIMIT 1), ?)";
    names(db, condition, [ended_by.as_microsecond(), i64::MIN])
}

pub fn first_receipt_us(db: Db<'_>) -> Result<Option<i64>> {
    let sql = "SELECT start_us FROM heads WHERE receipt IN ('passed', 'late') ORDER BY 1";
    db.row(sql, [], |row| row.get(0))
}

/// When the newest head was first seen.
pub fn last_arrival(db: Db<'_>) -> Result<Option<u64>> {
    db.row(
        "SELECT first_seen FROM heads ORDER BY rowid DESC",
        [],
        |row| row.get(0),
    )
}

/// The start, as it was spelt, of the head that comes before the newest `count`.
pub fn start_before_newest(db: Db<'_>, count: u64) -> Result<Option<String>> {
    let sql = "SELECT period_start FROM heads ORDER BY start_us DESC LIMIT 1 OFFSET ?";
    db.row(sql, [count], |row| row.get(0))
}

/// The verified heads, by their starts.
pub fn links(db: Db<'_>) -> Result<Vec<Link>> {
    let sql = "SELECT digest, start_us, end_us, previous, chained FROM heads WHERE verified ORDER BY start_us, rowid";
    let mut links = Vec::new();
    db.for_each(sql, [], |row| {
        let (digest, start_us, end_us, previous, chained) =
            <(String, _, _, Option<String>, _)>::try_from(row)?;
        links.push(Link {
            digest: hash(&digest)?,
            start: Timestamp::from_microsecond(start_us)?,
            end: Timestamp::from_microsecond(end_us)?,
            previous: previous.as_deref().map(hash).transpose()?,
            chained,
        });
        Ok(())
    })?;
    Ok(links)
}

/// The newest heads, and how many of all had each outcome.
pub fn describe(db: Db<'_>) -> Result<Value> {
    let sql = "SELECT anchor_id, digest, start_us, end_us, first_seen, verified, timestamp, receipt
               FROM heads ORDER BY start_us DESC LIMIT ?";
    let mut heads = db.rows(sql, [LISTED_HEADS], |row| {
        let (id, digest, start_us, end_us, first_seen, verified, timestamp, receipt) =
            <(String, String, i64, i64, u64, bool, String, String)>::try_from(row)?;
        let time = |us| Timestamp::from_microsecond(us).unwrap_or_default().to_string();
        Ok(json!({
            "anchor_id": id, "digest": digest, "period_start": time(start_us), "period_end": time(end_us),
            "first_seen": first_seen, "signature": if verified { "passed" } else { "failed" },
            "timestamp": timestamp, "receipt": receipt,
        }))
    })?;
    heads.reverse();
    let tally = |column: &str| -> Result<Map<String, Value>> {
        let sql = format!("SELECT {column}, count(*) FROM heads GROUP BY 1");
        let counts = db.rows(&sql, [], |row| {
            Ok((row.get(0)?, row.get::<_, u64>(1)?.into()))
        })?;
        Ok(counts.into_iter().collect())
    };
    Ok(json!({
        "head_count": count(db)?, "timestamps": tally("timestamp")?, "receipts": tally("receipt")?, "heads": heads,
    }))
}

// Key statements.

pub fn statements(db: Db<'_>) -> Result<Vec<Statement>> {
    let texts: Vec<String> = db.rows("SELECT text FROM statements ORDER BY rowid", [], |row| {
        row.get(0)
    })?;
    texts
        .iter()
        .map(|text| Ok(Statement::new(serde_json::from_str(text)?)))
        .collect()
}

/// Gives how many there are now.
pub fn add_statement(db: Db<'_>, statement: &Statement) -> Result<u64> {
    let sql = "INSERT INTO statements VALUES (?) RETURNING rowid";
    Ok(db
        .row(sql, [statement.members.to_string()], |row| row.get(0))?
        .unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_better_only_if_nothing_in_it_is_worse() {
        let passed = Outcome::Passed(Timestamp::UNIX_EPOCH);
        let stamped = Labels::new(&passed, &Outcome::Absent);
        assert!(Labels::new(&passed, &passed).is_better_than(&stamped));
        assert!(!Labels::new(&Outcome::Absent, &passed).is_better_than(&stamped));
        assert!(!stamped.is_better_than(&stamped));
    }
}
