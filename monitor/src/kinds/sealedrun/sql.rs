//! This kind's tables, and every statement on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sealedrun::report::SeenRun;
use onlooker_evidence::sealedrun::{Delegation, Delegations, Fork, Kind, SignedRecord};
use rusqlite::{Row, params};

use crate::store::Db;

pub const MIGRATIONS: &[&str] = &[VERSION_1, VERSION_2];

const VERSION_1: &str = "
CREATE TABLE delegations (hash TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- Times that end in _ms are the recorder's. `whole_ms` is the latest at which a bundle showed no more than `last_seq`.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    last_hash TEXT NOT NULL,
    complete INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    whole_ms INTEGER,
    anchored_seq INTEGER NOT NULL DEFAULT -1
) STRICT;

-- Each is kept whole, so that a fork anywhere has two signed records as its proof.
CREATE TABLE records (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    hash TEXT NOT NULL,
    delegation TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (run, seq)
) STRICT;

-- Steps that no listed witness has seen.
CREATE TABLE unanchored (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    occurred_ms INTEGER NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

-- A run of the recorder's list, or a file of the folder: how it looked when it was last read, and when that was.
CREATE TABLE readings (
    name TEXT PRIMARY KEY,
    hint TEXT NOT NULL,
    checked INTEGER NOT NULL,
    poll INTEGER NOT NULL,
    whole_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE forks (finding TEXT PRIMARY KEY, proof TEXT NOT NULL) STRICT;

-- Changes of identity, each a warning for a while.
CREATE TABLE changes (key TEXT PRIMARY KEY, detail TEXT NOT NULL, seen_at INTEGER NOT NULL) STRICT;
";

const VERSION_2: &str = "
-- Set once a listed witness's receipt, which we cannot evaluate, claims to cover the step.
ALTER TABLE unanchored ADD COLUMN is_claimed INTEGER NOT NULL DEFAULT 0;
";

/// The statement names every run, and has to stay readable.
pub const MAX_RUNS: usize = 200_000;
const DAMAGED_RECORD: &str = "a record in the store is damaged";

// Delegations.

pub fn delegations(db: Db<'_>) -> Result<Delegations> {
    let mut delegations = Delegations::default();
    db.for_each("SELECT text FROM delegations", [], |row| {
        let delegation = Delegation::verify(row.get::<_, String>(0)?.as_bytes());
        delegations.insert(Arc::new(
            delegation.context("a delegation in the store is damaged")?,
        ));
        Ok(())
    })?;
    Ok(delegations)
}

/// Gives whether it is new. If so, whatever was not checked is read again.
pub fn add_delegation(db: Db<'_>, delegation: &Delegation) -> Result<bool> {
    let sql = "INSERT OR IGNORE INTO delegations VALUES (?, ?)";
    let is_new = db.execute(sql, [&delegation.hash, &delegation.text])? > 0;
    if is_new {
        forget_unchecked_readings(db)?;
    }
    Ok(is_new)
}

// Runs and their records.

#[derive(Debug, Clone)]
pub struct StoredRun {
    pub id: i64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub last_hash: String,
    pub complete: bool,
    /// The latest time at which a bundle showed no more than `last_seq`.
    pub whole_ms: Option<i64>,
}

impl StoredRun {
    pub fn find(db: Db<'_>, run_id: &str) -> Result<Option<Self>> {
        let sql = "SELECT id, first_seq, last_seq, last_hash, complete, whole_ms FROM runs WHERE run_id = ?";
        db.row(sql, [run_id], |row| {
            let (id, first_seq, last_seq, last_hash, complete, whole_ms) = row.try_into()?;
            Ok(Self {
                id,
                first_seq,
                last_seq,
                last_hash,
                complete,
                whole_ms,
            })
        })
    }

    /// Stores `record`, which fits its run as `before` has it, and gives the run with it.
    pub fn add_record(
        db: Db<'_>,
        before: Option<Self>,
        record: &SignedRecord,
        now: u64,
    ) -> Result<Self> {
        if before.is_some_and(|run| record.seq < run.last_seq) {
            let sql = "UPDATE runs SET first_seq = min(first_seq, ?) WHERE run_id = ?";
            db.change(sql, params![record.seq, record.run_id])?;
        } else {
            let complete = record.kind == Kind::RunEnd;
            let occurred_ms = record.occurred_at.as_millisecond();
            db.change(
                "INSERT INTO runs (run_id, first_seq, last_seq, last_hash, complete, last_ms, seen_at)
                 VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                 SET last_seq = ?2, last_hash = ?3, complete = ?4, last_ms = ?5, seen_at = ?6",
                params![record.run_id, record.seq, record.hash(), complete, occurred_ms, now],
            )?;
        }
        let run = Self::find(db, &record.run_id)?.context("the store lost a run")?;
        ensure!(
            run.id <= MAX_RUNS as i64,
            "there are more runs than the limit of {MAX_RUNS}"
        );
        let row = params![
            run.id,
            record.seq,
            record.hash(),
            record.delegation().hash,
            record.text
        ];
        db.change("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)?;
        Ok(run)
    }

    pub fn set_whole_ms(&self, db: Db<'_>, whole_ms: Option<i64>) -> Result<()> {
        db.change(
            "UPDATE runs SET whole_ms = ? WHERE id = ?",
            (whole_ms, self.id),
        )
    }

    pub fn hash_at(&self, db: Db<'_>, seq: u64) -> Result<Option<String>> {
        let sql = "SELECT hash FROM records WHERE run = ? AND seq = ?";
        db.row(sql, (self.id, seq), |row| row.get(0))
    }

    /// The hash of the delegation that its last record is under.
    pub fn delegation_hash(&self, db: Db<'_>) -> Result<Option<String>> {
        let sql = "SELECT delegation FROM records WHERE run = ? AND seq = ?";
        db.row(sql, (self.id, self.last_seq), |row| row.get(0))
    }

    pub fn record_at(&self, db: Db<'_>, seq: u64) -> Result<Option<SignedRecord>> {
        let sql = "SELECT run, seq, delegation, text FROM records WHERE run = ? AND seq = ?";
        let stored = db.row(sql, (self.id, seq), StoredRecord::from_row)?;
        stored
            .map(|record| record.verify(&delegations(db)?))
            .transpose()
    }
}

pub struct StoredRecord {
    /// The id of its run, and its seq.
    pub place: (i64, i64),
    delegation: String,
    text: String,
}

impl StoredRecord {
    fn from_row(row: &Row<'_>) -> rusqlite::Result<Self> {
        let (run, seq, delegation, text) = row.try_into()?;
        Ok(Self {
            place: (run, seq),
            delegation,
            text,
        })
    }

    /// The next records after `place`, run by run.
    pub fn after(db: Db<'_>, place: (i64, i64), limit: usize) -> Result<Vec<Self>> {
        let sql = "SELECT run, seq, delegation, text FROM records WHERE (run, seq) > (?, ?) ORDER BY run, seq LIMIT ?";
        db.rows(sql, (place.0, place.1, limit), Self::from_row)
    }

    /// A record is verified anew whenever it is loaded, so that a damaged store accuses nobody.
    pub fn verify(&self, delegations: &Delegations) -> Result<SignedRecord> {
        let delegation = delegations.get(&self.delegation).context(DAMAGED_RECORD)?;
        SignedRecord::verify(self.text.as_bytes(), delegation).context(DAMAGED_RECORD)
    }
}

pub fn run_count(db: Db<'_>) -> Result<usize> {
    Ok(db
        .row("SELECT id FROM runs ORDER BY 1 DESC", [], |row| row.get(0))?
        .unwrap_or(0))
}

pub fn record_count(db: Db<'_>) -> Result<u64> {
    Ok(db
        .row("SELECT rowid FROM records ORDER BY 1 DESC", [], |row| {
            row.get(0)
        })?
        .unwrap_or(0))
}

/// In the order of their IDs.
pub fn for_each_run(
    db: Db<'_>,
    mut visit: impl FnMut(String, SeenRun) -> Result<()>,
) -> Result<()> {
    let sql =
        "SELECT run_id, last_seq, last_hash, complete, last_ms, seen_at FROM runs ORDER BY run_id";
    db.for_each(sql, [], |row| {
        let (run_id, seq, hash, complete, occurred_ms, seen_at) = row.try_into()?;
        visit(
            run_id,
            SeenRun {
                seq,
                hash,
                complete,
                occurred_ms,
                seen_at,
            },
        )
    })
}

// Steps that wait for an anchor.

/// The steps of one run whose anchor is overdue.
pub struct Overdue {
    pub run: i64,
    pub run_id: String,
    pub first_seq: u64,
    pub last_seq: u64,
}

pub fn add_unanchored(db: Db<'_>, run: i64, seq: u64, occurred_ms: i64) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO unanchored SELECT id, ?2, ?3, 0 FROM runs WHERE id = ?1 AND anchored_seq < ?2";
    db.change(sql, (run, seq, occurred_ms))
}

/// The seq and the time of the oldest step up to `seq` that no receipt claims to cover.
pub fn oldest_unanchored(db: Db<'_>, run: i64, seq: u64) -> Result<Option<(u64, i64)>> {
    let sql =
        "SELECT seq, occurred_ms FROM unanchored WHERE run = ? AND seq <= ? AND NOT is_claimed
               ORDER BY occurred_ms LIMIT 1";
    db.row(sql, (run, seq), |row| row.try_into())
}

/// An open run of a bundle is judged as of its export, and any other as of `now_ms`.
pub fn overdue(db: Db<'_>, now_ms: u64, window_ms: i64) -> Result<Vec<Overdue>> {
    let sql = "SELECT id, run_id, min(seq), max(seq) FROM unanchored JOIN runs ON id = run
               WHERE NOT is_claimed AND occurred_ms < iif(complete OR whole_ms IS NULL, ?1, whole_ms) - ?2 GROUP BY run";
    db.rows(sql, (now_ms, window_ms), |row| {
        let (run, run_id, first_seq, last_seq) = row.try_into()?;
        Ok(Overdue {
            run,
            run_id,
            first_seq,
            last_seq,
        })
    })
}

pub fn claim_up_to(db: Db<'_>, run: i64, seq: u64) -> Result<()> {
    db.change(
        "UPDATE unanchored SET is_claimed = 1 WHERE run = ? AND seq <= ?",
        (run, seq),
    )
}

/// The IDs of the runs with a step that only a receipt that we cannot evaluate covers.
pub fn runs_with_claimed_steps(db: Db<'_>) -> Result<Vec<String>> {
    let sql = "SELECT run_id FROM runs WHERE id IN (SELECT run FROM unanchored WHERE is_claimed)";
    db.rows(sql, [], |row| row.get(0))
}

/// No anchor is awaited any more for the steps up to `seq`.
pub fn settle_up_to(db: Db<'_>, run: i64, seq: u64) -> Result<()> {
    db.change(
        "DELETE FROM unanchored WHERE run = ? AND seq <= ?",
        (run, seq),
    )?;
    db.change(
        "UPDATE runs SET anchored_seq = ?2 WHERE id = ?1 AND anchored_seq < ?2",
        (run, seq),
    )
}

pub fn forget_anchors(db: Db<'_>) -> Result<()> {
    db.execute_batch("DELETE FROM unanchored; UPDATE runs SET anchored_seq = -1")
}

// What has been read.

/// How a run of the recorder's list, or a file of the folder, looked when it was last read.
#[derive(Debug, Clone, Default)]
pub struct Reading {
    /// If this has not changed, most likely nothing has.
    pub hint: String,
    /// False if we lack what it takes to check it.
    pub checked: bool,
    pub poll: u64,
    /// When it was last read from its start.
    pub whole_at: u64,
}

impl Reading {
    /// With its name, the longest unread first.
    pub fn for_each(db: Db<'_>, mut visit: impl FnMut(String, Self)) -> Result<()> {
        db.for_each("SELECT * FROM readings ORDER BY poll", [], |row| {
            let (name, hint, checked, poll, whole_at) = row.try_into()?;
            visit(
                name,
                Self {
                    hint,
                    checked,
                    poll,
                    whole_at,
                },
            );
            Ok(())
        })
    }

    pub fn save(&self, db: Db<'_>, name: &str) -> Result<()> {
        let row = params![name, self.hint, self.checked, self.poll, self.whole_at];
        db.change("REPLACE INTO readings VALUES (?, ?, ?, ?, ?)", row)
    }

    pub fn forget(db: Db<'_>, name: &str) -> Result<()> {
        db.change("DELETE FROM readings WHERE name = ?", [name])
    }
}

/// Gives a reading to each run that was stored only in part, so that it is missed if it vanishes.
pub fn expect_every_run(db: Db<'_>) -> Result<()> {
    db.change(
        "INSERT OR IGNORE INTO readings SELECT run_id, '', 1, 0, 0 FROM runs",
        [],
    )
}

pub fn unchecked_readings(db: Db<'_>) -> Result<Vec<String>> {
    db.rows("SELECT name FROM readings WHERE NOT checked", [], |row| {
        row.get(0)
    })
}

pub fn forget_unchecked_readings(db: Db<'_>) -> Result<()> {
    db.change("DELETE FROM readings WHERE NOT checked", [])
}

// Forks, and changes of identity.

/// Gives whether the finding had no proof yet.
pub fn add_fork(db: Db<'_>, finding: &str, proof: &str) -> Result<bool> {
    Ok(db.execute(
        "INSERT OR IGNORE INTO forks VALUES (?, ?)",
        [finding, proof],
    )? > 0)
}

/// The oldest proofs that fit in `max_bytes`, by their findings' ids.
pub fn oldest_forks(db: Db<'_>, max_bytes: usize) -> Result<BTreeMap<String, Fork>> {
    let sql = "SELECT finding, proof FROM forks WHERE rowid IN (
                   SELECT id FROM (SELECT rowid AS id, sum(octet_length(proof)) OVER (ORDER BY rowid) AS bytes FROM forks)
                   WHERE bytes <= ?)";
    let proofs = db.rows(sql, [max_bytes], |row| <(String, String)>::try_from(row))?;
    proofs
        .into_iter()
        .map(|(finding, proof)| Ok((finding, serde_json::from_str(&proof)?)))
        .collect()
}

pub fn add_change(db: Db<'_>, key: &str, detail: &str, now: u64) -> Result<()> {
    db.change("REPLACE INTO changes VALUES (?, ?, ?)", (key, detail, now))
}

/// The key and the detail of each change that was seen at `time` or later.
pub fn changes_since(db: Db<'_>, time: u64) -> Result<Vec<(String, String)>> {
    db.rows(
        "SELECT key, detail FROM changes WHERE seen_at >= ?",
        [time],
        |row| row.try_into(),
    )
}
