//! `timely witnessing`. It reports lateness, not guilt, so it gives conflicts only under a window that the operator set.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_tlog::{Policy, SignedCheckpoint, VerifierKey};
use serde::{Deserialize, Serialize};

use super::sql::{self, Cosigning};
use crate::findings::{Fault, Topic, WITNESSING};
use crate::poll::Transaction;
use crate::store::Db;

const WARN_AFTER: Duration = Duration::from_secs(15 * 60);
const LATE: Topic = Topic("late");
const STATE: &str = "witnessing";

type TimeQuery = fn(Db<'_>, &VerifierKey, u64) -> Result<Option<u64>>;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WitnessStatus {
    pub vkey: VerifierKey,
    /// The latest that it was seen to cosign.
    pub last: Option<Cosigned>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cosigned {
    pub size: u64,
    pub time: u64,
    /// From the last entry's time to the cosignature's. Where entries have no time, from when we first saw that size.
    pub delay_s: u64,
}

#[derive(Clone)]
pub struct Witnessing {
    /// Asks for at least one witness.
    policy: Policy,
    window: Option<Duration>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The first size that was served without a quorum, since the last one that got it.
    waiting_size: Option<u64>,
    witnesses: Vec<WitnessStatus>,
}

/// Takes the cosignatures on a note of our history. Those that the log did not serve count only in its favour.
pub fn remember(tx: &Transaction<'_>, checkpoint: &SignedCheckpoint, served: bool) -> Result<()> {
    for cosignature in checkpoint.cosignatures() {
        // Time 0 says nothing of when, and `sign-subtree` gives such a line for any old tree. It was made by now.
        let earliest = if cosignature.time == 0 {
            tx.now
        } else {
            cosignature.time
        };
        let latest = if served {
            cosignature.time.min(tx.now)
        } else {
            0
        };
        let note = checkpoint.log_note() + &cosignature.line;
        sql::put_cosigning(
            tx.db,
            &Cosigning {
                witness: &cosignature.key,
                size: checkpoint.size,
                earliest,
                latest,
                note,
            },
        )?;
    }
    Ok(())
}

pub use sql::prune_cosignings as prune;

pub fn statuses(tx: &Transaction<'_>) -> Result<Vec<WitnessStatus>> {
    Ok(tx.db.fact::<State>(STATE)?.unwrap_or_default().witnesses)
}

impl Witnessing {
    /// `None` if no witness is pinned.
    pub fn new(policy: &Policy, window: Option<Duration>) -> Option<Self> {
        (!policy.witnesses().is_empty()).then(|| Self {
            policy: policy.clone().at_least_one(),
            window,
        })
    }

    /// For each pinned witness that has one, the time that `query` finds for `size`.
    fn times(
        &self,
        tx: &Transaction<'_>,
        query: TimeQuery,
        size: u64,
    ) -> Result<Vec<(&VerifierKey, u64)>> {
        let mut times = Vec::new();
        for key in self.policy.witness_keys() {
            times.extend(query(tx.db, key, size)?.map(|time| (key, time)));
        }
        Ok(times)
    }

    fn first_covering(&self, tx: &Transaction<'_>, size: u64) -> Result<Vec<(&VerifierKey, u64)>> {
        self.times(tx, sql::first_covering, size)
    }

    fn is_quorum_by(&self, times: &[(&VerifierKey, u64)], deadline: u64) -> bool {
        self.policy.is_quorum(|key| {
            times
                .iter()
                .any(|&(cosigner, time)| cosigner == key && time <= deadline)
        })
    }

    /// A record from `seq` on that is dated before this is backdated: so many witnesses cosigned a tree without it,
    /// more than the window later, that the rest cannot make a quorum.
    pub fn backdated_before(&self, tx: &Transaction<'_>, seq: u64) -> Result<u64> {
        let Some(window) = self.window.filter(|_| self.policy.is_quorum(|_| true)) else {
            return Ok(0);
        };
        let times = self.times(tx, sql::last_lacking, seq)?;
        let rest_fall_short = |&cut: &u64| {
            !self
                .policy
                .is_quorum(|key| !times.iter().any(|&(late, time)| late == key && time >= cut))
        };
        let horizon = times
            .iter()
            .map(|&(_, time)| time)
            .filter(rest_fall_short)
            .max();
        Ok(horizon
            .unwrap_or(0)
            .saturating_sub(window.as_secs_f64().ceil() as u64))
    }

    /// Judges the served note. Its last entry was written at `written`.
    pub fn judge(&self, tx: &Transaction<'_>, size: u64, written: u64) -> Result<()> {
        let mut state: State = tx.db.fact(STATE)?.unwrap_or_default();
        let times = self.first_covering(tx, size)?;
        let cosigned = size == 0 || self.is_quorum_by(&times, u64::MAX);
        let deadline = self
            .window
            .map(|window| written.saturating_add(window.as_secs_f64().ceil() as u64));
        let late = |by: u64| {
            let detail = format!(
                "the checkpoint of size {size}, last written at {}, had no quorum of cosignatures by {}",
                utc(written),
                utc(by)
            );
            Fault::new(WITNESSING, LATE.key(format!("size/{size}")), detail)
        };
        let polled = tx.clock.started();
        let warn_at = written.saturating_add(WARN_AFTER.as_secs());
        match deadline.filter(|&deadline| {
            size > 0 && polled > deadline && !self.is_quorum_by(&times, deadline)
        }) {
            Some(deadline) => tx.findings.conflict(late(deadline))?,
            None if !cosigned && polled > warn_at => {
                tx.findings.warning(late(warn_at), deadline)?
            }
            None => {}
        }

        if let Some(waiting) = state.waiting_size
            && self.is_quorum_by(&self.first_covering(tx, waiting)?, u64::MAX)
        {
            state.waiting_size = None;
        }
        if !cosigned {
            let waiting = *state.waiting_size.get_or_insert(size);
            let key = LATE.key(format!("growth/{waiting}"));
            if tx.clock.has_outlasted(tx.findings.since(&key)?, WARN_AFTER) && size > waiting {
                let detail = format!(
                    "the log has grown past size {waiting}, and for 15 minutes no cosigned note was seen"
                );
                tx.findings
                    .warning(Fault::new(WITNESSING, key, detail), None)?;
            }
        }
        tx.findings.end_unseen(LATE)?;

        let status = |key: &VerifierKey| {
            let earlier = state.witnesses.iter().find(|status| status.vkey == *key);
            let now = times.iter().find(|(cosigner, _)| *cosigner == key);
            let now = now.map(|&(_, time)| Cosigned {
                size,
                time,
                delay_s: time.saturating_sub(written),
            });
            WitnessStatus {
                vkey: key.clone(),
                last: now.or(earlier.and_then(|status| status.last)),
            }
        };
        state.witnesses = self.policy.witness_keys().map(status).collect();
        tx.db.set_fact(STATE, &state)
    }
}
