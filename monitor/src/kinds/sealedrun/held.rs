//! The runs and records that the store holds.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sealedrun::report::SeenRun;
use onlooker_evidence::sealedrun::{Delegation, Kind, SignedRecord};
use rusqlite::params;
use serde::ser::{SerializeMap, Serializer};

use crate::poll::Transaction;

/// The statement names every run, and has to stay readable.
pub(super) const MAX_RUNS: usize = 200_000;

#[derive(Debug, Clone)]
pub(super) struct HeldRun {
    pub id: i64,
    pub first_seq: u64,
    pub last_seq: u64,
    pub last_hash: String,
    pub complete: bool,
    pub whole_ms: Option<i64>,
}

impl HeldRun {
    pub fn find(tx: &Transaction<'_>, run_id: &str) -> Result<Option<Self>> {
        let sql = "SELECT id, first_seq, last_seq, last_hash, complete, whole_ms FROM runs WHERE run_id = ?";
        tx.db.row(sql, [run_id], |row| {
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

    pub fn count(tx: &Transaction<'_>) -> Result<usize> {
        Ok(tx
            .db
            .row("SELECT id FROM runs ORDER BY 1 DESC", [], |row| row.get(0))?
            .unwrap_or(0))
    }

    /// Keeps `record`, which fits the run as `held` has it.
    pub fn keep(tx: &Transaction<'_>, held: Option<Self>, record: &SignedRecord) -> Result<Self> {
        let sql =
            "INSERT INTO runs (run_id, first_seq, last_seq, last_hash, complete, last_ms, seen_at)
                   VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                   SET last_seq = ?2, last_hash = ?3, complete = ?4, last_ms = ?5, seen_at = ?6";
        if held.is_some_and(|held| record.seq < held.last_seq) {
            let sql = "UPDATE runs SET first_seq = min(first_seq, ?) WHERE run_id = ?";
            tx.db.execute(sql, params![record.seq, record.run_id])?;
        } else {
            let (complete, occurred_ms) = (
                record.kind == Kind::RunEnd,
                record.occurred_at.as_millisecond(),
            );
            tx.db.execute(
                sql,
                params![
                    record.run_id,
                    record.seq,
                    record.hash(),
                    complete,
                    occurred_ms,
                    tx.now
                ],
            )?;
        }
        let held = Self::find(tx, &record.run_id)?.context("the store lost a run")?;
        ensure!(
            held.id <= MAX_RUNS as i64,
            "there are more runs than the limit of {MAX_RUNS}"
        );
        let row = params![
            held.id,
            record.seq,
            record.hash(),
            record.delegation().hash,
            record.text
        ];
        tx.db
            .execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)?;
        Ok(held)
    }

    pub fn hash_at(&self, tx: &Transaction<'_>, seq: u64) -> Result<Option<String>> {
        tx.db.row(
            "SELECT hash FROM records WHERE run = ? AND seq = ?",
            params![self.id, seq],
            |row| row.get(0),
        )
    }

    /// Verified anew, so that a damaged store accuses nobody.
    pub fn record_at(&self, tx: &Transaction<'_>, seq: u64) -> Result<Option<SignedRecord>> {
        let sql = "SELECT records.text, delegations.text FROM records JOIN delegations ON delegation = delegations.hash
                   WHERE run = ? AND seq = ?";
        let texts = tx.db.row(sql, params![self.id, seq], |row| {
            <(String, String)>::try_from(row)
        })?;
        let verify = |(record, delegation): (String, String)| {
            SignedRecord::verify(
                record.as_bytes(),
                &Arc::new(Delegation::verify(delegation.as_bytes())?),
            )
        };
        texts
            .map(verify)
            .transpose()
            .context("a record in the store is damaged")
    }
}

/// As a JSON object, by run ID.
pub(super) fn write_seen_runs(tx: &Transaction<'_>, text: &mut Vec<u8>) -> Result<()> {
    let mut serializer = serde_json::Serializer::new(text);
    let mut runs = serializer.serialize_map(None)?;
    let sql =
        "SELECT run_id, last_seq, last_hash, complete, last_ms, seen_at FROM runs ORDER BY run_id";
    tx.db.for_each(sql, [], |row| {
        let (run_id, seq, hash, complete, occurred_ms, seen_at) = row.try_into()?;
        Ok(runs.serialize_entry::<String, _>(
            &run_id,
            &SeenRun {
                seq,
                hash,
                complete,
                occurred_ms,
                seen_at,
            },
        )?)
    })?;
    Ok(runs.end()?)
}

/// How a run of the recorder's list, or a file of the folder, looked when it was last read.
#[derive(Debug, Clone)]
pub(super) struct Reading {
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
    pub fn for_each(tx: &Transaction<'_>, mut take: impl FnMut(String, Self)) -> Result<()> {
        tx.db
            .for_each("SELECT * FROM readings ORDER BY poll", [], |row| {
                let (name, hint, checked, poll, whole_at) = row.try_into()?;
                take(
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

    pub fn save(&self, tx: &Transaction<'_>, name: &str) -> Result<()> {
        let row = params![name, self.hint, self.checked, self.poll, self.whole_at];
        tx.db
            .execute("REPLACE INTO readings VALUES (?, ?, ?, ?, ?)", row)
            .map(drop)
    }

    pub fn forget(tx: &Transaction<'_>, name: &str) -> Result<()> {
        tx.db
            .execute("DELETE FROM readings WHERE name = ?", [name])
            .map(drop)
    }
}
