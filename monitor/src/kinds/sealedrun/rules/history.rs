//! The rules on a run's history: its records are signed, they chain, and they are the ones that we hold.

use std::path::PathBuf;

use anyhow::Result;
use onlooker_evidence::sealedrun::{Check, Fork, Kind, SignedRecord, Tip, Violation};
use onlooker_host::files;
use serde_json::json;

use super::anchors::{Anchors, Witnessed};
use super::{coverage, retention};
use crate::findings::{Fault, Topic};
use crate::kinds::sealedrun::sql::{self, StoredRun};
use crate::poll::Transaction;

pub const SIGNATURES: &str = "record signatures";
pub const CHAIN: &str = "run chain";
pub const CONSISTENCY: &str = "run consistency";

pub struct History {
    pub anchors: Option<Anchors>,
    /// Where proofs go. It is not published.
    pub evidence_dir: PathBuf,
}

/// A signed record and, for an anchor, what the listed witnesses make of it.
pub struct Prepared {
    pub record: SignedRecord,
    witnessed: Option<Witnessed>,
}

/// How many of some records were stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stored {
    All,
    /// A finding says why the rest was not.
    Faulty,
    /// None: they start past the end of what we hold, so nothing ties them to it.
    Detached,
}

impl History {
    /// The slow part of the rules, which needs no store.
    pub fn prepare(&self, record: SignedRecord) -> Prepared {
        let witnessed = self
            .anchors
            .as_ref()
            .and_then(|anchors| anchors.verify_receipt(&record));
        Prepared { record, witnessed }
    }

    /// Judges and stores the records that are served after `tip`.
    pub fn append(
        &self,
        tx: &Transaction<'_>,
        tip: &mut Tip,
        records: &[Prepared],
    ) -> Result<Stored> {
        let mut stored = StoredRun::find(tx.db, &tip.run_id)?;
        for prepared in records {
            let record = &prepared.record;
            let mut is_new = true;
            if let Some(run) = stored.as_ref().filter(|_| record.run_id == tip.run_id) {
                let our_hash = run.hash_at(tx.db, record.seq)?;
                if our_hash.as_deref() != Some(record.hash())
                    && self.report_any_fork(tx, run, record)?
                {
                    return Ok(Stored::Faulty);
                }
                is_new = our_hash.is_none();
            }
            if let Err(violation) = tip.advance(record) {
                report_violation(tx, &violation.in_run(&tip.run_id))?;
                return Ok(Stored::Faulty);
            }
            let run = match stored {
                Some(run) if !is_new => run,
                Some(run) if record.seq > run.last_seq + 1 => return Ok(Stored::Detached),
                before => {
                    before
                        .iter()
                        .try_for_each(|run| retention::judge_new_record(tx, run, record))?;
                    StoredRun::add_record(tx.db, before, record, tx.now)?
                }
            };
            self.judge_anchoring(tx, &run, prepared)?;
            stored = Some(run);
        }
        Ok(Stored::All)
    }

    /// Applies the rules on anchors to a record of `run` that is stored.
    pub fn judge_anchoring(
        &self,
        tx: &Transaction<'_>,
        run: &StoredRun,
        prepared: &Prepared,
    ) -> Result<()> {
        let record = &prepared.record;
        if let Some(anchor) = &record.anchor {
            let anchored = run.hash_at(tx.db, anchor.seq)?;
            if anchored.is_none() && anchor.seq < record.seq {
                // The anchor is of a record from before those that we hold.
                return Ok(());
            }
            if let Err(violation) = record.check_anchor(anchored.as_deref()) {
                return tx
                    .findings
                    .proof(fault(CHAIN, &violation.in_run(&record.run_id)));
            }
        }
        match &self.anchors {
            Some(anchors) => anchors.judge(tx, run.id, record, prepared.witnessed.as_ref()),
            None => Ok(()),
        }
    }

    /// Gives whether a record that we do not hold contradicts one that we do.
    fn report_any_fork(
        &self,
        tx: &Transaction<'_>,
        run: &StoredRun,
        record: &SignedRecord,
    ) -> Result<bool> {
        let seq = record.seq;
        if seq == run.last_seq + 1 && record.prev_hash == run.last_hash && !run.complete {
            return Ok(false);
        }
        let one_has_ended = run.complete && seq > run.last_seq || record.kind == Kind::RunEnd;
        let rivals = [
            Some(seq),
            seq.checked_sub(1),
            Some(seq + 1),
            one_has_ended.then_some(run.last_seq),
        ];
        for rival in rivals.into_iter().flatten() {
            if let Some(rival) = run.record_at(tx.db, rival)?
                && let Some(fork) = Fork::between(&rival, record)
            {
                self.report_fork(tx, &rival, record, &fork)?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn report_fork(
        &self,
        tx: &Transaction<'_>,
        ours: &SignedRecord,
        served: &SignedRecord,
        fork: &Fork,
    ) -> Result<()> {
        let run_id = &ours.run_id;
        let seq = served.seq;
        let [first, second] =
            [ours, served].map(|record| format!("{} (seq {})", record.hash(), record.seq));
        let detail = format!(
            "run {run_id} forks at seq {seq}: its principal's agents signed both {first} and {second}"
        );
        let records =
            [ours, served].map(|record| json!({ "seq": record.seq, "hash": record.hash() }));
        let evidence = json!({ "kind": "fork", "run_id": run_id, "seq": seq, "records": records });
        let fault =
            Fault::new(CONSISTENCY, Topic("fork").key(run_id), detail).with_evidence(evidence);

        let id = fault.id();
        let proof = serde_json::to_string_pretty(fork)?;
        if sql::add_fork(tx.db, &id, &proof)? {
            files::create_dir(&self.evidence_dir)?;
            files::write_atomic(
                &self.evidence_dir.join(format!("{id}.json")),
                proof.as_bytes(),
            )?;
        }
        tx.findings.proof(fault)
    }
}

pub fn fault(rule: &'static str, violation: &Violation) -> Fault {
    let Violation {
        check, run_id, seq, ..
    } = violation;
    let place = format!(
        "{}/{}",
        run_id.as_deref().unwrap_or_default(),
        seq.unwrap_or_default()
    );
    Fault::new(rule, Topic(check.name()).key(place), violation.to_string())
        .with_evidence(json!({ "kind": check.name(), "run_id": run_id, "seq": seq }))
}

/// What is served is not a signed chain. That proves nothing against the holder of the keys.
pub fn report_violation(tx: &Transaction<'_>, violation: &Violation) -> Result<()> {
    let rule = match violation.check {
        Check::Schema | Check::Hash | Check::Delegation | Check::Signature => SIGNATURES,
        _ => CHAIN,
    };
    tx.findings.conflict(fault(rule, violation))
}

/// Call it only when every run has been read.
pub fn report_unchecked(tx: &Transaction<'_>) -> Result<()> {
    let problem = "are not checked: we lack the delegation (see --delegation), or they are another principal's \
                   imports, or have a record of a later format or past our limits";
    coverage::report_unchecked(
        tx,
        SIGNATURES,
        Topic("unchecked"),
        &sql::unchecked_readings(tx.db)?,
        problem,
    )
}
