//! The rules on a run's history: its records chain, and they are the ones that we hold.

use std::path::PathBuf;

use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::anchor;
use onlooker_evidence::sealedrun::{Check, Fork, Kind, SignedRecord, Tip, Violation};
use onlooker_host::files;
use serde_json::json;

use super::anchors::Anchors;
use super::held::HeldRun;
use crate::findings::{Fault, Topic};
use crate::poll::Transaction;

pub(super) const SIGNATURES: &str = "record signatures";
pub(super) const CHAIN: &str = "run chain";
pub(super) const CONSISTENCY: &str = "run consistency";
pub(super) const RETENTION: &str = "run retention";
const TRUNCATED: Topic = Topic("truncated");
const VANISHED: Topic = Topic("vanished");

pub(super) struct History {
    pub anchors: Option<Anchors>,
    /// Where proofs go. It is not published.
    pub evidence_dir: PathBuf,
}

/// A signed record and, for an anchor, what the listed witnesses make of it.
pub(super) struct Offered {
    pub record: SignedRecord,
    witnessed: Option<Result<Timestamp, anchor::Error>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Taken {
    All,
    /// A finding says why the rest was not taken.
    Faulty,
    /// The records start past the end of what we hold, so nothing ties them to it.
    Detached,
}

impl History {
    /// The slow part of the rules, which needs no store.
    pub fn prepare(&self, records: Vec<SignedRecord>) -> Vec<Offered> {
        let witness = |record: &SignedRecord| {
            Some(
                self.anchors
                    .as_ref()?
                    .witnesses
                    .verify(record.anchor.as_ref()?),
            )
        };
        records
            .into_iter()
            .map(|record| Offered {
                witnessed: witness(&record),
                record,
            })
            .collect()
    }

    /// Takes the records that are served after `tip`.
    pub fn take(&self, tx: &Transaction<'_>, tip: &mut Tip, offered: &[Offered]) -> Result<Taken> {
        let mut run = HeldRun::find(tx, &tip.run_id)?;
        for Offered { record, witnessed } in offered {
            let is_new = match &run {
                Some(held) if record.run_id == tip.run_id => {
                    let held_hash = held.hash_at(tx, record.seq)?;
                    if held_hash.as_deref() != Some(record.hash())
                        && self.forks(tx, held, record)?
                    {
                        return Ok(Taken::Faulty);
                    }
                    held_hash.is_none()
                }
                _ => true,
            };
            if let Err(violation) = tip.advance(record) {
                return report(tx, violation.in_run(&tip.run_id)).map(|()| Taken::Faulty);
            }
            let held = match run {
                Some(held) if !is_new => held,
                Some(held) if record.seq > held.last_seq + 1 => return Ok(Taken::Detached),
                run => keep(tx, run, record)?,
            };
            if check_anchor(tx, &held, record)?
                && let Some(anchors) = &self.anchors
            {
                anchors.take(tx, &held, record, witnessed.as_ref())?;
            }
            run = Some(held);
        }
        Ok(Taken::All)
    }

    /// Whether a record that we do not hold contradicts one that we do.
    fn forks(&self, tx: &Transaction<'_>, held: &HeldRun, record: &SignedRecord) -> Result<bool> {
        let seq = record.seq;
        if seq == held.last_seq + 1 && record.prev_hash == held.last_hash && !held.complete {
            return Ok(false);
        }
        let last = (held.complete && seq > held.last_seq || record.kind == Kind::RunEnd)
            .then_some(held.last_seq);
        for rival in [Some(seq), seq.checked_sub(1), Some(seq + 1), last]
            .into_iter()
            .flatten()
        {
            if let Some(rival) = held.record_at(tx, rival)?
                && let Some(fork) = Fork::between(&rival, record)
            {
                return self.report_fork(tx, &rival, record, &fork).map(|()| true);
            }
        }
        Ok(false)
    }

    fn report_fork(
        &self,
        tx: &Transaction<'_>,
        held: &SignedRecord,
        served: &SignedRecord,
        fork: &Fork,
    ) -> Result<()> {
        let (run_id, seq) = (&held.run_id, served.seq);
        let [first, second] =
            [held, served].map(|record| format!("{} (seq {})", record.hash(), record.seq));
        let detail = format!(
            "run {run_id} forks at seq {seq}: its principal's agents signed both {first} and {second}"
        );
        let records =
            [held, served].map(|record| json!({ "seq": record.seq, "hash": record.hash() }));
        let fault = Fault::new(CONSISTENCY, Topic("fork").key(run_id), detail).with_evidence(
            json!({ "kind": "fork", "run_id": run_id, "seq": seq, "records": records }),
        );

        let (id, proof) = (fault.id(), serde_json::to_string_pretty(fork)?);
        if tx
            .db
            .execute("INSERT OR IGNORE INTO forks VALUES (?, ?)", [&id, &proof])?
            > 0
        {
            files::create_dir(&self.evidence_dir)?;
            files::write_atomic(
                &self.evidence_dir.join(format!("{id}.json")),
                proof.as_bytes(),
            )?;
        }
        tx.findings.proof(fault)
    }
}

fn keep(tx: &Transaction<'_>, run: Option<HeldRun>, record: &SignedRecord) -> Result<HeldRun> {
    // The bundle that lacks this record may have come first.
    if let Some(held) = &run
        && record.seq > held.last_seq
        && held
            .whole_ms
            .is_some_and(|whole_ms| record.occurred_at.as_millisecond() < whole_ms)
    {
        report_cut_bundle(tx, record)?;
        tx.db
            .execute("UPDATE runs SET whole_ms = NULL WHERE id = ?", [held.id])?;
    }
    HeldRun::keep(tx, run, record)
}

/// Whether the record is no anchor, or the anchor of a record that we hold.
fn check_anchor(tx: &Transaction<'_>, held: &HeldRun, record: &SignedRecord) -> Result<bool> {
    let Some(anchor) = &record.anchor else {
        return Ok(true);
    };
    let anchored = held.hash_at(tx, anchor.seq)?;
    if anchored.is_none() && anchor.seq < record.seq {
        return Ok(false);
    }
    let Err(violation) = record.check_anchor(anchored.as_deref()) else {
        return Ok(true);
    };
    tx.findings
        .proof(fault(CHAIN, &violation.in_run(&record.run_id)))
        .map(|()| false)
}

pub(super) fn fault(rule: &'static str, violation: &Violation) -> Fault {
    let Violation {
        check, run_id, seq, ..
    } = violation;
    let key = Topic(check.name()).key(format!(
        "{}/{}",
        run_id.as_deref().unwrap_or_default(),
        seq.unwrap_or_default()
    ));
    Fault::new(rule, key, violation.to_string())
        .with_evidence(json!({ "kind": check.name(), "run_id": run_id, "seq": seq }))
}

/// What is served is not a signed chain. That proves nothing against the holder of the keys.
pub(super) fn report(tx: &Transaction<'_>, violation: Violation) -> Result<()> {
    let is_unsigned = matches!(
        violation.check,
        Check::Schema | Check::Hash | Check::Delegation | Check::Signature
    );
    tx.findings.conflict(fault(
        if is_unsigned { SIGNATURES } else { CHAIN },
        &violation,
    ))
}

pub(super) fn report_truncated(
    tx: &Transaction<'_>,
    run_id: &str,
    seq: u64,
    hash: &str,
    how: &str,
) -> Result<()> {
    let detail = format!("run {run_id} is cut short: {how} seq {seq} ({hash}), which we hold");
    let evidence = json!({ "kind": "truncated", "run_id": run_id, "seq": seq, "hash": hash });
    tx.findings.loss(
        Fault::new(RETENTION, TRUNCATED.key(format!("{run_id}/{seq}")), detail)
            .with_evidence(evidence),
    )
}

pub(super) fn report_vanished(
    tx: &Transaction<'_>,
    run_id: &str,
    seq: u64,
    hash: &str,
) -> Result<()> {
    let detail =
        format!("run {run_id} is gone from the recorder; we hold it to seq {seq} ({hash})");
    let evidence = json!({ "kind": "vanished", "run_id": run_id, "seq": seq, "hash": hash });
    tx.findings.loss(
        Fault::new(RETENTION, VANISHED.key(format!("{run_id}/{seq}")), detail)
            .with_evidence(evidence),
    )
}

/// The run is served again, and `is_whole` if with all that we hold. A later loss is then a new finding.
pub(super) fn note_served(tx: &Transaction<'_>, run_id: &str, is_whole: bool) -> Result<()> {
    tx.findings.recovered(VANISHED, &format!("{run_id}/"))?;
    if is_whole {
        tx.findings.recovered(TRUNCATED, &format!("{run_id}/"))
    } else {
        Ok(())
    }
}

pub(super) fn report_cut_bundle(tx: &Transaction<'_>, missing: &SignedRecord) -> Result<()> {
    report_truncated(
        tx,
        &missing.run_id,
        missing.seq,
        missing.hash(),
        "a bundle that was exported later lacks",
    )
}
