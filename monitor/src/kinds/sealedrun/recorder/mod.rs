//! A poll of a recorder: who it is, which runs it lists, and which of them have to be read.

mod api;
mod run;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, stream};
use onlooker_evidence::json;
use onlooker_evidence::sealedrun::{Delegation, Delegations};
use onlooker_tlog::Hash;
use serde_json::Value;

use self::api::Summary;
use self::run::RunReader;
use super::rules::history::{self, History};
use super::rules::{coverage, identity, retention};
use super::sql::{self, Reading, StoredRun};
use crate::fetch::{Remote, Unreadable};
use crate::poll::{Poll, Transaction};

/// A summary can lie, so each poll also asks for the last record of this many runs that seem unchanged, in turn.
const SPOT_CHECKS: usize = 16;
const MAX_FAILED_RUNS: usize = 8;
const MAX_READERS: usize = 4;
/// The hint of a run that the recorder says it does not have.
const GONE: &str = "gone";

pub struct Recorder {
    pub server: Remote,
    pub principal: String,
    pub history: Arc<History>,
    pub availability_window: Duration,
    pub reread_every: Duration,
}

/// A run to read.
struct Task {
    run_id: String,
    /// `None` if the run is no longer listed.
    summary: Option<Summary>,
    /// When it was last read whole, unless that is due now.
    whole_at: Option<u64>,
}

impl Recorder {
    pub async fn read(&self, poll: &Poll<'_>) -> Result<()> {
        let identity = match api::identity(&self.server).await {
            Ok(identity) => identity,
            Err(problem) => {
                poll.lacks(&problem);
                return Ok(());
            }
        };
        poll.log_answered();
        poll.write(|tx| self.judge_identity(tx, &identity))?;
        // Nothing signs the list, so it gets time only for as many runs as we hold.
        let stored_runs = poll.write(|tx| sql::run_count(tx.db))?;
        let on_page = |listed| {
            if listed <= stored_runs {
                poll.advanced();
            }
        };
        let listed = match api::runs(&self.server, on_page).await {
            Ok(listed) => listed,
            Err(problem) => return self.withheld(poll, "the list of runs", &problem),
        };
        let tasks = poll.write(|tx| {
            sql::expect_every_run(tx.db)?;
            plan(tx, listed, self.reread_every)
        })?;
        let delegations = &Arc::new(poll.write(|tx| sql::delegations(tx.db))?);

        let mut reads = stream::iter(tasks)
            .map(|task| async move { (self.read_run(poll, delegations, &task).await, task) })
            .buffer_unordered(self.server.width().min(MAX_READERS));
        let mut failed = 0;
        while failed < MAX_FAILED_RUNS
            && let Some((outcome, task)) = reads.next().await
        {
            // Nothing signs the recorder's own counts, so only what we hold is shown.
            let stored = poll.write(|tx| sql::record_count(tx.db))?;
            poll.progress.set(stored, stored);
            if let Err(error) = outcome {
                failed += 1;
                self.withheld(poll, &format!("run {}", task.run_id), &error.downcast()?)?;
            }
        }
        Ok(())
    }

    /// The recorder is up, but does not serve `what`.
    fn withheld(&self, poll: &Poll<'_>, what: &str, problem: &Unreadable) -> Result<()> {
        poll.lacks(problem);
        let detail = format!("{what}: {}", problem.public());
        poll.write(|tx| {
            coverage::report_withheld(tx, what, detail, Value::Null, self.availability_window)
        })
    }

    fn judge_identity(&self, tx: &Transaction<'_>, body: &[u8]) -> Result<()> {
        let shown = json::view(body)
            .ok()
            .filter(|shown| shown.get("delegation").is_object());
        let shown = shown.context("api/identity is not that of a SealedRun recorder")?;
        if let Some(pem) = shown.get("anchor_public_key").as_str() {
            identity::note_anchoring_key(tx, &pem)?;
        }
        match Delegation::verify(shown.get("delegation").as_bytes()) {
            Ok(delegation) if delegation.principal_id() == self.principal => {
                identity::note_delegation(tx, &delegation)
            }
            Ok(delegation) => {
                identity::report_principal(tx, "the recorder", delegation.principal_id())
            }
            Err(violation) if violation.check.is_fault() => tx
                .findings
                .conflict(history::fault(identity::IDENTITY, &violation)),
            Err(violation) => bail!("the recorder's delegation cannot be checked: {violation}"),
        }
    }

    async fn read_run(
        &self,
        poll: &Poll<'_>,
        delegations: &Arc<Delegations>,
        task: &Task,
    ) -> Result<()> {
        let run_id = &task.run_id;
        let stored = poll.write(|tx| StoredRun::find(tx.db, run_id))?;
        if stored.is_some() {
            poll.advanced();
        }
        let summary = match task.summary.clone() {
            Some(summary) => Some(summary),
            None if stored.is_none() => return poll.write(|tx| Reading::forget(tx.db, run_id)),
            None => api::summary(&self.server, run_id).await?,
        };
        let clock = poll.clock();
        let mut reading = Reading {
            hint: GONE.into(),
            checked: true,
            poll: clock.poll,
            whole_at: task.whole_at.unwrap_or(clock.started()),
        };
        if let Some(summary) = summary {
            let reader = RunReader {
                poll,
                server: &self.server,
                principal: &self.principal,
                history: &self.history,
                delegations,
                run_id,
                summary: &summary,
            };
            reading.checked = reader.read(stored, task.whole_at.is_none()).await?;
            reading.hint = summary.hint;
        } else if let Some(run) = stored {
            poll.write(|tx| retention::report_vanished(tx, run_id, &run))?;
        }
        poll.write(|tx| reading.save(tx.db, run_id))
    }
}

/// Runs that are gone or changed come first, so that a long catch-up does not hold their findings back.
fn plan(
    tx: &Transaction<'_>,
    mut listed: HashMap<String, Summary>,
    period: Duration,
) -> Result<Vec<Task>> {
    let mut tasks = Vec::new();
    let mut spot_checks = Vec::new();
    let now = tx.clock.started();
    Reading::for_each(tx.db, |run_id, reading| {
        let summary = listed.remove(&run_id);
        let is_due = is_due(&run_id, reading.whole_at, now, period);
        let has_changed = summary.as_ref().map_or(GONE, |summary| &summary.hint) != reading.hint;
        let is_spot_checked =
            summary.is_some() && reading.checked && spot_checks.len() < SPOT_CHECKS;
        let task = Task {
            run_id,
            summary,
            whole_at: (!is_due).then_some(reading.whole_at),
        };
        if has_changed || is_due {
            tasks.push(task);
        } else if is_spot_checked {
            spot_checks.push(task);
        }
    })?;
    tasks.sort_by_key(|task| task.whole_at.is_none());
    tasks.extend(spot_checks);
    tasks.extend(listed.into_iter().map(|(run_id, summary)| Task {
        run_id,
        summary: Some(summary),
        whole_at: None,
    }));
    Ok(tasks)
}

/// Each run has its own moment in the period, so that the re-reading is spread over it.
fn is_due(run_id: &str, whole_at: u64, now: u64, period: Duration) -> bool {
    let Hash([a, b, c, d, ..]) = Hash::of(run_id);
    let round = |time: u64| {
        (time + u64::from(u32::from_be_bytes([a, b, c, d]))).checked_div(period.as_secs())
    };
    round(now).is_none() || round(now) != round(whole_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_run_is_due_once_a_period_and_not_all_at_once() {
        let day = Duration::from_secs(86_400);
        let ids = || (0..240).map(|number| format!("run {number}"));
        let due_in = |hour: u64| {
            ids()
                .filter(|id| is_due(id, hour * 3600, (hour + 1) * 3600, day))
                .count()
        };
        assert_eq!((0..24).map(due_in).sum::<usize>(), 240);
        assert!((0..24).all(|hour| due_in(hour) < 30));
        assert!(is_due("run", 5, 5, Duration::ZERO));
    }
}
