//! The runs and records that the store holds.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sealedrun::report::SeenRun;
use onlooker_evidence::sealedrun::{Delegation, Kind, SignedRecord};
use onlooker_host::time::now;
use rusqlite::params;
use serde::ser::{SerializeMap, Serializer};

use crate::ledger::Ledger;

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
    pub fn find(ledger: &Ledger<'_>, run_id: &str) -> Result<Option<Self>> {
        let sql = "SELECT id, first_seq, last_seq, last_hash, complete, whole_ms FROM runs WHERE run_id = ?";
        ledger.row(sql, [run_id], |row| {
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

    pub fn count(ledger: &Ledger<'_>) -> Result<usize> {
        Ok(ledger
            .row("SELECT id FROM runs ORDER BY 1 DESC", [], |row| row.get(0))?
            .unwrap_or(0))
    }

    /// Keeps `record`, which fits the run as `held` has it.
    pub fn keep(ledger: &Ledger<'_>, held: Option<Self>, record: &SignedRecord) -> Result<Self> {
        let sql =
            "INSERT INTO runs (run_id, first_seq, last_seq, last_hash, complete, last_ms, seen_at)
                   VALUES (?1, ?2, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                   SET last_seq = ?2, last_hash = ?3, complete = ?4, last_ms = ?5, seen_at = ?6";
        if held.is_some_and(|held| record.seq < held.last_seq) {
            let sql = "UPDATE runs SET first_seq = min(first_seq, ?) WHERE run_id = ?";
            ledger.execute(sql, params![record.seq, record.run_id])?;
        } else {
            let (complete, occurred_ms) = (
                record.kind == Kind::RunEnd,
                record.occurred_at.as_millisecond(),
            );
            ledger.execute(
                sql,
                params![
                    record.run_id,
                    record.seq,
                    record.hash(),
                    complete,
                    occurred_ms,
                    now()
                ],
            )?;
        }
        let held = Self::find(ledger, &record.run_id)?.context("the store lost a run")?;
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
        ledger.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)?;
        Ok(held)
    }

    pub fn hash_at(&self, ledger: &Ledger<'_>, seq: u64) -> Result<Option<String>> {
        ledger.row(
            "SELECT hash FROM records WHERE run = ? AND seq = ?",
            params![self.id, seq],
            |row| row.get(0),
        )
    }

    /// Verified anew, so that a damaged store accuses nobody.
    pub fn record_at(&self, ledger: &Ledger<'_>, seq: u64) -> Result<Option<SignedRecord>> {
        let sql = "SELECT records.text, delegations.text FROM records JOIN delegations ON delegation = delegations.hash
                   WHERE run = ? AND seq = ?";
        let texts = ledger.row(sql, params![self.id, seq], |row| {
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
pub(super) fn write_seen_runs(ledger: &Ledger<'_>, text: &mut Vec<u8>) -> Result<()> {
    let mut serializer = serde_json::Serializer::new(text);
    let mut runs = serializer.serialize_map(None)?;
    let sql =
        "SELECT run_id, last_seq, last_hash, complete, last_ms, seen_at FROM runs ORDER BY run_id";
    ledger.for_each(sql, [], |row| {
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
    pub fn for_each(ledger: &Ledger<'_>, mut take: impl FnMut(String, Self)) -> Result<()> {
        ledger.for_each("SELECT * FROM readings ORDER BY poll", [], |row| {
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

    pub fn save(&self, ledger: &Ledger<'_>, name: &str) -> Result<()> {
        let row = params![name, self.hint, self.checked, self.poll, self.whole_at];
        ledger
            .execute("REPLACE INTO readings VALUES (?, ?, ?, ?, ?)", row)
            .map(drop)
    }

    pub fn forget(ledger: &Ledger<'_>, name: &str) -> Result<()> {
        ledger
            .execute("DELETE FROM readings WHERE name = ?", [name])
            .map(drop)
    }
}
