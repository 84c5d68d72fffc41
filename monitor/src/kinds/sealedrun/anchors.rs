//! The rules on anchors: each receipt is genuine, and a listed witness sees each step in time.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::anchor::Error;
use onlooker_evidence::sealedrun::{SignedRecord, Witnesses};
use rusqlite::params;
use serde_json::json;

use super::held::HeldRun;
use crate::findings::{Fault, Topic, WITNESSING};
use crate::poll::Transaction;

pub(super) const RECEIPTS: &str = "anchor receipts";
const MISSING: &str = "missing_anchor";

pub(super) struct Anchors {
    pub witnesses: Witnesses,
    pub window: Duration,
    /// Earlier steps need no anchor.
    pub since: Timestamp,
}

fn fault(rule: &'static str, kind: &'static str, run_id: &str, seq: u64, detail: String) -> Fault {
    Fault::new(
        rule,
        Topic(kind).key(format!("{run_id}/{seq}")),
        format!("run {run_id}: seq {seq}: {detail}"),
    )
    .with_evidence(json!({ "kind": kind, "run_id": run_id, "seq": seq }))
}

impl Anchors {
    fn window_ms(&self) -> i64 {
        self.window.as_millis().try_into().unwrap_or(i64::MAX)
    }

    /// Takes a held record. It may be one that was taken before.
    pub fn take(
        &self,
        tx: &Transaction<'_>,
        run: &HeldRun,
        record: &SignedRecord,
        witnessed: Option<&Result<Timestamp, Error>>,
    ) -> Result<()> {
        if record.needs_anchor() && record.occurred_at >= self.since {
            // Dating a step ahead buys no time.
            let occurred_ms = record
                .occurred_at
                .min(Timestamp::from_second(tx.now.try_into()?)?)
                .as_millisecond();
            let sql = "INSERT OR IGNORE INTO unanchored SELECT id, ?2, ?3 FROM runs WHERE id = ?1 AND anchored_seq < ?2";
            tx.db
                .execute(sql, params![run.id, record.seq, occurred_ms])?;
        }
        match (&record.anchor, witnessed) {
            (Some(anchor), Some(Ok(time))) => {
                self.cover(tx, run.id, &record.run_id, anchor.seq, *time)
            }
            (_, None | Some(Ok(_) | Err(Error::Unchecked(_)))) => Ok(()),
            (_, Some(Err(error))) => tx.findings.conflict(fault(
                RECEIPTS,
                "bad_anchor",
                &record.run_id,
                record.seq,
                error.to_string(),
            )),
        }
    }

    /// A listed witness saw the run up to `seq` at `time`.
    fn cover(
        &self,
        tx: &Transaction<'_>,
        run: i64,
        run_id: &str,
        seq: u64,
        time: Timestamp,
    ) -> Result<()> {
        let sql = "SELECT seq, occurred_ms FROM unanchored WHERE run = ? AND seq <= ? ORDER BY occurred_ms LIMIT 1";
        if let Some((oldest, occurred_ms)) = tx
            .db
            .row(sql, params![run, seq], |row| <(u64, i64)>::try_from(row))?
        {
            let delay_ms = time.as_millisecond() - occurred_ms;
            if delay_ms > self.window_ms() {
                let (delay, window) = (delay_ms / 1000, self.window.as_secs());
                let detail = format!(
                    "a witness first saw the step after {delay} s, and the window is {window} s"
                );
                tx.findings
                    .conflict(fault(WITNESSING, "late_anchor", run_id, oldest, detail))?;
            }
        }
        settle(tx, run, seq)
    }

    /// Call it only when every run has been read. An open run of a bundle is judged as of its export.
    pub fn report_missing(&self, tx: &Transaction<'_>) -> Result<()> {
        let sql = "SELECT id, run_id, min(seq), max(seq) FROM unanchored JOIN runs ON id = run
                   WHERE occurred_ms < iif(complete OR whole_ms IS NULL, ?1, whole_ms) - ?2 GROUP BY run";
        // A run that was read early in a long poll may have been anchored since.
        let times = (tx.clock.started() * 1000, self.window_ms());
        for (run, run_id, first, last) in tx
            .db
            .rows(sql, times, |row| <(i64, String, u64, u64)>::try_from(row))?
        {
            let detail = format!(
                "no listed witness saw the step within {} s",
                self.window.as_secs()
            );
            let fault = fault(WITNESSING, MISSING, &run_id, first, detail);
            let since = tx.findings.since(&fault.key)?;
            tx.findings.lapse_since(fault, since, self.window)?;
            if tx.clock.has_outlasted(since, self.window) {
                settle(tx, run, last)?;
            }
        }
        tx.findings.end_unseen(Topic(MISSING))
    }
}

/// Nothing more is owed for the steps up to `seq`.
fn settle(tx: &Transaction<'_>, run: i64, seq: u64) -> Result<()> {
    tx.db.execute(
        "DELETE FROM unanchored WHERE run = ? AND seq <= ?",
        params![run, seq],
    )?;
    tx.db
        .execute(
            "UPDATE runs SET anchored_seq = ?2 WHERE id = ?1 AND anchored_seq < ?2",
            params![run, seq],
        )
        .map(drop)
}
