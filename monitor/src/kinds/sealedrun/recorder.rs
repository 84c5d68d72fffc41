//! A poll of a recorder: who it is, which runs it lists, and which of them have to be read.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::{StreamExt, stream};
use onlooker_evidence::json;
use onlooker_evidence::sealedrun::{Delegation, Delegations};
use onlooker_tlog::Hash;

use super::api::{Api, Summary};
use super::held::{HeldRun, Reading};
use super::run::RunReader;
use super::{SealedRun, history, identity};
use crate::poll::Poll;
use crate::poll::Transaction;

/// A summary can lie, so each poll also asks for the last record of this many runs that seem unchanged, in turn.
const SPOT_CHECKS: usize = 16;
const MAX_FAILED_RUNS: usize = 8;
const MAX_READERS: usize = 4;
/// The hint of a run that the recorder says it does not have.
const GONE: &str = "gone";

/// A run to read.
#[derive(Clone)]
struct Task {
    run_id: String,
    /// `None` if the run is no longer listed.
    summary: Option<Summary>,
    /// When it was last read whole, unless that is due now.
    whole_at: Option<u64>,
}

impl Task {
    fn size(&self) -> u64 {
        self.summary
            .as_ref()
            .map_or(0, |summary| summary.record_count)
    }
}

impl SealedRun {
    pub(super) async fn poll_recorder(&self, poll: &Poll<'_>, api: &Api) -> Result<()> {
        let identity = match api.identity().await {
            Ok(identity) => identity,
            Err(problem) => {
                poll.lacks(&problem);
                return Ok(());
            }
        };
        poll.log_answered();
        self.take_identity(poll, &identity)?;
        // Nothing signs the list, so it gets time only for as many runs as we hold.
        let held = poll.write(HeldRun::count)?;
        let listed = match api
            .runs(|listed| _ = (listed <= held).then(|| poll.advanced()))
            .await
        {
            Ok(listed) => listed,
            Err(problem) => return self.withheld(poll, "the list of runs", &problem),
        };
        let total = listed
            .values()
            .map(|summary| summary.record_count)
            .fold(0, u64::saturating_add);
        let (tasks, delegations) = poll.write(|tx| {
            // A run that was taken only in part must be missed too.
            tx.db.execute(
                "INSERT OR IGNORE INTO readings SELECT run_id, '', 1, 0, 0 FROM runs",
                [],
            )?;
            Ok((
                plan(tx, listed, self.reread_every)?,
                identity::delegations(tx)?,
            ))
        })?;

        let (mut left, mut failed) = (tasks.iter().map(Task::size).fold(0, u64::saturating_add), 0);
        let delegations = &Arc::new(delegations);
        let reads = stream::iter(tasks)
            .map(|task| async move { (self.read(poll, api, delegations, &task).await, task) });
        let mut reads = reads.buffer_unordered(api.0.width().min(MAX_READERS));
        while failed < MAX_FAILED_RUNS
            && let Some((outcome, task)) = reads.next().await
        {
            left = left.saturating_sub(task.size());
            poll.progress.set(total.saturating_sub(left), total);
            if let Err(error) = outcome {
                failed += 1;
                self.withheld(poll, &format!("run {}", task.run_id), &error.downcast()?)?;
            }
        }
        Ok(())
    }

    fn take_identity(&self, poll: &Poll<'_>, body: &[u8]) -> Result<()> {
        let identity = json::view(body)
            .ok()
            .filter(|identity| identity.get("delegation").is_object());
        let identity =
            identity.ok_or_else(|| anyhow!("api/identity is not that of a SealedRun recorder"))?;
        poll.write(|tx| {
            if let Some(pem) = identity.get("anchor_public_key").as_str() {
                identity::note_anchoring_key(tx, &pem)?;
            }
            match Delegation::verify(identity.get("delegation").as_bytes()) {
                Ok(delegation) if delegation.principal_id() == self.principal => {
                    identity::take_shown(tx, &delegation)
                }
                Ok(delegation) => {
                    identity::report_principal(tx, "the recorder", delegation.principal_id())
                }
                Err(violation) if violation.check.is_fault() => tx
                    .findings
                    .conflict(history::fault(identity::IDENTITY, &violation)),
                Err(violation) => Err(anyhow!(
                    "the recorder's delegation cannot be checked: {violation}"
                )),
            }
        })
    }

    async fn read(
        &self,
        poll: &Poll<'_>,
        api: &Api,
        delegations: &Arc<Delegations>,
        task: &Task,
    ) -> Result<()> {
        let Task {
            run_id,
            summary,
            whole_at,
        } = task.clone();
        let held = poll.write(|tx| HeldRun::find(tx, &run_id))?;
        if held.is_some() {
            poll.advanced();
        }
        let summary = match summary {
            Some(summary) => Some(summary),
            None if held.is_none() => return poll.write(|tx| Reading::forget(tx, &run_id)),
            None => api.summary(&run_id).await?,
        };
        let clock = poll.clock();
        let mut reading = Reading {
            hint: GONE.into(),
            checked: true,
            poll: clock.poll,
            whole_at: whole_at.unwrap_or(clock.started()),
        };
        if let Some(summary) = summary {
            let reader = RunReader {
                source: self,
                poll,
                api,
                delegations,
                run_id: &run_id,
                summary: &summary,
            };
            reading.checked = reader.read(held, whole_at.is_none()).await?;
            reading.hint = summary.hint;
        } else if let Some(HeldRun {
            last_seq,
            last_hash,
            ..
        }) = held
        {
            poll.write(|tx| history::report_vanished(tx, &run_id, last_seq, &last_hash))?;
        }
        poll.write(|tx| reading.save(tx, &run_id))
    }
}

/// Runs that are gone or changed come first, so that a long catch-up does not hold their findings back.
fn plan(
    tx: &Transaction<'_>,
    mut listed: HashMap<String, Summary>,
    period: Duration,
) -> Result<Vec<Task>> {
    let (mut tasks, mut spot_checks, now) = (Vec::new(), Vec::new(), tx.clock.started());
    Reading::for_each(tx, |run_id, reading| {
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
        let (day, ids) = (Duration::from_secs(86_400), || {
            (0..240).map(|number| format!("run {number}"))
        });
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
