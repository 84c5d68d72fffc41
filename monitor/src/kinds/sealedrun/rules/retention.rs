//! The rule that a run keeps every record that it once had.

use anyhow::Result;
use jiff::Timestamp;
use onlooker_evidence::sealedrun::{RunEntry, SignedRecord};
use serde_json::json;

use crate::findings::{Fault, Topic};
use crate::kinds::sealedrun::sql::StoredRun;
use crate::poll::Transaction;

pub const RETENTION: &str = "run retention";
const TRUNCATED: Topic = Topic("truncated");
const VANISHED: Topic = Topic("vanished");

fn report_loss(
    tx: &Transaction<'_>,
    topic: Topic,
    run_id: &str,
    seq: u64,
    hash: &str,
    detail: String,
) -> Result<()> {
    let fault = Fault::new(RETENTION, topic.key(format!("{run_id}/{seq}")), detail);
    let evidence = json!({ "kind": topic.0, "run_id": run_id, "seq": seq, "hash": hash });
    tx.findings.loss(fault.with_evidence(evidence))
}

/// `how` says who lacks the record at `seq`.
pub fn report_truncated(
    tx: &Transaction<'_>,
    run_id: &str,
    seq: u64,
    hash: &str,
    how: &str,
) -> Result<()> {
    let detail = format!("run {run_id} is cut short: {how} seq {seq} ({hash}), which we hold");
    report_loss(tx, TRUNCATED, run_id, seq, hash, detail)
}

pub fn report_vanished(tx: &Transaction<'_>, run_id: &str, run: &StoredRun) -> Result<()> {
    let StoredRun {
        last_seq,
        last_hash,
        ..
    } = run;
    let detail = format!(
        "run {run_id} is gone from the recorder; we hold it to seq {last_seq} ({last_hash})"
    );
    report_loss(tx, VANISHED, run_id, *last_seq, last_hash, detail)
}

/// The run is served again, and `is_whole` if with all that we hold. A later loss is then a new finding.
pub fn note_served(tx: &Transaction<'_>, run_id: &str, is_whole: bool) -> Result<()> {
    let of_run = format!("{run_id}/");
    tx.findings.recovered(VANISHED, &of_run)?;
    if is_whole {
        tx.findings.recovered(TRUNCATED, &of_run)?;
    }
    Ok(())
}

/// Judges a run of a bundle that was whole at `whole_at`. One that is shorter than ours may just be older.
pub fn judge_bundled_run(
    tx: &Transaction<'_>,
    entry: &RunEntry,
    whole_at: Timestamp,
) -> Result<()> {
    let Some(run) = StoredRun::find(tx.db, &entry.run_id)? else {
        return Ok(());
    };
    if run.last_seq == entry.last_seq {
        return run.set_whole_ms(tx.db, run.whole_ms.max(Some(whole_at.as_millisecond())));
    }
    match run.record_at(tx.db, entry.last_seq + 1)? {
        Some(next) if next.occurred_at < whole_at => report_cut_bundle(tx, &next),
        _ => Ok(()),
    }
}

/// Judges a record that is new to `run`: the bundle that lacks it may have come first.
pub fn judge_new_record(
    tx: &Transaction<'_>,
    run: &StoredRun,
    record: &SignedRecord,
) -> Result<()> {
    if record.seq > run.last_seq && Some(record.occurred_at.as_millisecond()) < run.whole_ms {
        report_cut_bundle(tx, record)?;
        run.set_whole_ms(tx.db, None)?;
    }
    Ok(())
}

fn report_cut_bundle(tx: &Transaction<'_>, missing: &SignedRecord) -> Result<()> {
    let how = "a bundle that was exported later lacks";
    report_truncated(tx, &missing.run_id, missing.seq, missing.hash(), how)
}
