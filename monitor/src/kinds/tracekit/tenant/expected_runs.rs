//! `expected runs`: each run that the tenant's agents started has a leaf, and each leaf is of such a run.
//!
//! Only the tenant's list says that a missing run was started, so that is a lapse and never proof. A run that is not on
//! the list is no fault of the log, so that is a private match. Nothing here is published or logged with a run's id.

use std::time::Duration;

use anyhow::Result;
use onlooker_host::alert::Severity;
use onlooker_tlog::Hash;

use super::run_list::Reading;
use super::sql;
use crate::findings::{Fault, Topic};
use crate::kinds::tracekit::rules::leaves::is_in_grace;
use crate::kinds::watching::{self, MatchRecorder};
use crate::poll::Transaction;

pub const EXPECTED_RUNS: &str = "expected runs";
/// As `onlooker monitor matches` shows it.
pub const WATCH: &str = "a run that is not in --expect-runs";
const MISSING: Topic = Topic("missing runs");
const UNENDED: Topic = Topic("unended run list");
/// The fact that holds the first seq whose leaf has not been held against the list.
const NEXT_SEQ: &str = "next seq for expected runs";

/// For a poll that has read the list, and then all of the log.
pub fn judge(tx: &Transaction<'_>, registry: &str, list: &Reading, window: Duration) -> Result<()> {
    let now = tx.findings.watch_time();
    let next_seq = tx.db.fact(NEXT_SEQ)?.unwrap_or(0);
    let next_seq = sql::await_listing_of_leaves(tx.db, next_seq, now)?;
    tx.db.set_fact(NEXT_SEQ, &next_seq)?;
    if let Some(unended) = &list.unended {
        judge_unended(tx, unended, window)?;
    }
    tx.findings.end_unseen(UNENDED)?;
    sql::settle(tx.db, now)?;
    report_missing(tx, registry, window)?;
    // What could not be read may name these runs.
    if list.problem.is_none() {
        match_unlisted(tx, window)?;
    }
    Ok(())
}

/// A line that names a run with a leaf is whole. Any other may be half written, so it never makes a conflict.
fn judge_unended(tx: &Transaction<'_>, run_hash: &Hash, window: Duration) -> Result<()> {
    if sql::list_if_registered(tx.db, run_hash)? {
        return Ok(());
    }
    // Each line has a clock of its own, since a busy writer leaves another one unended at every poll.
    let since = tx.findings.since(&UNENDED.key(run_hash.to_hex()))?;
    if !tx.clock.has_outlasted(since, window) {
        return Ok(());
    }
    let detail = "the last line of the list of expected runs has no line end and names no run that has a leaf, so it \
                  is either half written or a missing run";
    let fault = Fault::new(EXPECTED_RUNS, UNENDED.only(), detail);
    tx.findings.warning(fault, None)
}

/// One finding stands for all missing runs.
fn report_missing(tx: &Transaction<'_>, registry: &str, window: Duration) -> Result<()> {
    let mut clocks = sql::unreported_by_clock(tx.db)?;
    clocks.retain(|&(since, _)| !is_in_grace(tx, since, window));
    if let Some(&(oldest, _)) = clocks.first() {
        let had_conflict = tx.findings.has_conflict(EXPECTED_RUNS, MISSING)?;
        let detail = format!("a run that the tenant's agents started has no leaf in {registry}");
        let fault = Fault::new(EXPECTED_RUNS, MISSING.only(), detail);
        if tx.findings.lapse_of_many(fault, oldest, window)? {
            let mut overdue = 0;
            for (since, count) in clocks {
                if tx.clock.has_outlasted(since, window) {
                    sql::mark_reported(tx.db, since)?;
                    overdue += count;
                }
            }
            if had_conflict {
                // They join a finding that has been alerted already.
                tx.findings.alert(
                    format!("missing-runs-{}-{}", tx.clock.poll, tx.now),
                    Severity::Critical,
                    EXPECTED_RUNS,
                    format!("{overdue} more run(s) have no leaf; `onlooker monitor missing-runs` lists them"),
                )?;
            }
        }
    }
    if sql::is_any_reported(tx.db)? {
        tx.findings.still_seen(MISSING)?;
    }
    tx.findings.end_unseen(MISSING)
}

/// An agent learns its run's id from the signer, so the leaf can come before the line. The line has the window to come.
fn match_unlisted(tx: &Transaction<'_>, window: Duration) -> Result<()> {
    let mut recorder = MatchRecorder::default();
    while let Some((seq, since)) = sql::first_unlisted(tx.db)?
        && tx.clock.has_outlasted(since, window)
    {
        let description = format!("the record at seq {seq} registers a run of this tenant");
        recorder.record(tx, seq, Some(WATCH.into()), description)?;
        sql::forget_unlisted(tx.db, seq)?;
    }
    watching::alert_the_rest(tx)
}
