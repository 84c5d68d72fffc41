//! The rules on anchors: each receipt is genuine, and a listed witness sees each step in time.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::anchor::Error;
use onlooker_evidence::sealedrun::{SignedRecord, Witnesses};
use serde_json::json;

use super::coverage;
use crate::findings::{Fault, Topic, WITNESSING};
use crate::kinds::sealedrun::sql;
use crate::poll::Transaction;

pub const RECEIPTS: &str = "anchor receipts";
pub const RULES: [&str; 2] = [RECEIPTS, WITNESSING];
const BAD: Topic = Topic("bad_anchor");
const LATE: Topic = Topic("late_anchor");
const MISSING: Topic = Topic("missing_anchor");
const UNCHECKED: Topic = Topic("unchecked anchors");

/// When a listed witness saw what an anchor names, or why its receipt does not show that.
pub type Witnessed = Result<Timestamp, Error>;

pub struct Anchors {
    pub witnesses: Witnesses,
    pub window: Duration,
    /// Earlier steps need no anchor.
    pub since: Timestamp,
}

fn fault(rule: &'static str, topic: Topic, run_id: &str, seq: u64, detail: String) -> Fault {
    Fault::new(
        rule,
        topic.key(format!("{run_id}/{seq}")),
        format!("run {run_id}: seq {seq}: {detail}"),
    )
    .with_evidence(json!({ "kind": topic.0, "run_id": run_id, "seq": seq }))
}

impl Anchors {
    fn window_ms(&self) -> i64 {
        self.window.as_millis().try_into().unwrap_or(i64::MAX)
    }

    /// The slow part, which needs no store. `None` unless the record is an anchor by a listed witness.
    pub fn verify_receipt(&self, record: &SignedRecord) -> Option<Witnessed> {
        self.witnesses.verify(record.anchor.as_ref()?)
    }

    /// Judges a record of the stored run `run`. It may be one that was judged before.
    pub fn judge(
        &self,
        tx: &Transaction<'_>,
        run: i64,
        record: &SignedRecord,
        witnessed: Option<&Witnessed>,
    ) -> Result<()> {
        if record.needs_anchor() && record.occurred_at >= self.since {
            // Dating a step ahead buys no time.
            let now_ms = (tx.now * 1000).cast_signed();
            sql::add_unanchored(
                tx.db,
                run,
                record.seq,
                record.occurred_at.as_millisecond().min(now_ms),
            )?;
        }
        let (Some(anchor), Some(witnessed)) = (&record.anchor, witnessed) else {
            return Ok(());
        };
        match witnessed {
            Ok(time) => self.cover(tx, run, &record.run_id, anchor.seq, *time),
            Err(Error::Unchecked(_)) => sql::claim_up_to(tx.db, run, anchor.seq),
            Err(error) => tx.findings.conflict(fault(
                RECEIPTS,
                BAD,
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
        if let Some((oldest, occurred_ms)) = sql::oldest_unanchored(tx.db, run, seq)? {
            let delay_ms = time.as_millisecond() - occurred_ms;
            if delay_ms > self.window_ms() {
                let detail = format!(
                    "a witness first saw the step after {} s, and the window is {} s",
                    delay_ms / 1000,
                    self.window.as_secs()
                );
                tx.findings
                    .conflict(fault(WITNESSING, LATE, run_id, oldest, detail))?;
            }
        }
        sql::settle_up_to(tx.db, run, seq)
    }

    /// Reports the steps that no checked receipt covers. Call it only when every run has been read.
    pub fn report_uncovered(&self, tx: &Transaction<'_>) -> Result<()> {
        // A run that was read early in a long poll may have been anchored since.
        for steps in sql::overdue(tx.db, tx.clock.started() * 1000, self.window_ms())? {
            let detail = format!(
                "no listed witness saw the step within {} s",
                self.window.as_secs()
            );
            let fault = fault(WITNESSING, MISSING, &steps.run_id, steps.first_seq, detail);
            let since = tx.findings.since(&fault.key)?;
            tx.findings.lapse_since(fault, since, self.window)?;
            if tx.clock.has_outlasted(since, self.window) {
                sql::settle_up_to(tx.db, steps.run, steps.last_seq)?;
            }
        }
        tx.findings.end_unseen(MISSING)?;
        let problem = "have steps whose only anchor is not checked: its receipt has an algorithm, an extension \
                       or a size that we cannot evaluate";
        coverage::report_unchecked(
            tx,
            RECEIPTS,
            UNCHECKED,
            &sql::runs_with_claimed_steps(tx.db)?,
            problem,
        )
    }
}
