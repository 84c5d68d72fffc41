//! `timely witnessing`. It reports lateness, not guilt, so it gives conflicts only under a window that the operator set.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_evidence::tracekit::Record;
use onlooker_host::time::now;
use onlooker_tlog::{Policy, SignedCheckpoint, VerifierKey};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::record_fault;
use crate::finding::{Fault, WITNESSING};
use crate::ledger::Ledger;
use crate::status::{Cosigned, WitnessStatus};

const WARN_AFTER: Duration = Duration::from_secs(15 * 60);
const LATE: &str = "late/";
const STATE: &str = "witnessing";

pub(crate) struct Witnessing {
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
pub(crate) fn remember(
    ledger: &Ledger<'_>,
    checkpoint: &SignedCheckpoint,
    served: bool,
) -> Result<()> {
    for cosignature in checkpoint.cosignatures() {
        // Time 0 says nothing of when, and `sign-subtree` gives such a line for any old tree. It was made by now.
        let earliest = if cosignature.time == 0 {
            now()
        } else {
            cosignature.time
        };
        let latest = if served {
            cosignature.time.min(now())
        } else {
            0
        };
        ledger.execute(
            "INSERT INTO cosigned VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
             SET earliest = min(earliest, ?3), latest = max(latest, ?4) WHERE ?3 < earliest OR ?4 > latest",
            params![
                cosignature.key.to_string(),
                checkpoint.size,
                earliest,
                latest,
                checkpoint.log_note() + &cosignature.line
            ],
        )?;
    }
    Ok(())
}

/// Of the sizes up to `read`, each witness's largest is all that the backdating check needs.
pub(crate) fn prune(ledger: &Ledger<'_>, read: u64) -> Result<()> {
    let sql = "DELETE FROM cosigned WHERE size < (SELECT max(size) FROM cosigned AS later
               WHERE later.witness = cosigned.witness AND later.size <= ? AND later.latest >= cosigned.latest)";
    ledger.execute(sql, [read]).map(drop)
}

/// The size and note of the largest tree of our history that `witness` was seen to cosign.
pub(crate) fn largest_note(
    ledger: &Ledger<'_>,
    witness: &VerifierKey,
) -> Result<Option<(u64, String)>> {
    let sql = "SELECT size, note FROM cosigned WHERE witness = ? ORDER BY size DESC LIMIT 1";
    ledger.row(sql, [witness.to_string()], |row| row.try_into())
}

pub(crate) fn statuses(ledger: &Ledger<'_>) -> Result<Vec<WitnessStatus>> {
    Ok(ledger.fact::<State>(STATE)?.unwrap_or_default().witnesses)
}

impl Witnessing {
    /// `None` if no witness is pinned.
    pub fn new(policy: &Policy, window: Option<Duration>) -> Option<Self> {
        (!policy.witnesses().is_empty()).then(|| Self {
            policy: policy.clone().at_least_one(),
            window,
        })
    }

    /// For each pinned witness that has one, the time that `sql` selects from its cosignatures.
    fn times(&self, ledger: &Ledger<'_>, sql: &str, size: u64) -> Result<Vec<(&VerifierKey, u64)>> {
        let mut times = Vec::new();
        for key in self.policy.witness_keys() {
            let time: Option<Option<u64>> =
                ledger.row(sql, params![key.to_string(), size], |row| row.get(0))?;
            times.extend(time.flatten().map(|time| (key, time)));
        }
        Ok(times)
    }

    fn first_covering(&self, ledger: &Ledger<'_>, size: u64) -> Result<Vec<(&VerifierKey, u64)>> {
        self.times(
            ledger,
            "SELECT min(earliest) FROM cosigned WHERE witness = ? AND size >= ?",
            size,
        )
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
    pub fn backdated_before(&self, ledger: &Ledger<'_>, seq: u64) -> Result<u64> {
        let Some(window) = self.window.filter(|_| self.policy.is_quorum(|_| true)) else {
            return Ok(0);
        };
        let times = self.times(
            ledger,
            "SELECT max(latest) FROM cosigned WHERE witness = ? AND size <= ?",
            seq,
        )?;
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

    /// One conflict stands for all the records behind one `horizon`.
    pub fn backdated(ledger: &Ledger<'_>, seq: u64, record: &Record, horizon: u64) -> Result<()> {
        let problem =
            "it is dated more than the window before cosignatures on a tree that lacks it";
        ledger.conflict(Fault {
            key: format!("backdated/{horizon}"),
            ..record_fault(WITNESSING, seq, record, problem)
        })
    }

    /// Judges the served note. Its last entry was written at `written`.
    pub fn judge(&self, ledger: &Ledger<'_>, size: u64, written: u64) -> Result<()> {
        let mut state: State = ledger.fact(STATE)?.unwrap_or_default();
        let times = self.first_covering(ledger, size)?;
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
            Fault::new(WITNESSING, format!("{LATE}size/{size}"), detail)
        };
        let (polled, warn_at) = (
            ledger.clock.started(),
            written.saturating_add(WARN_AFTER.as_secs()),
        );
        match deadline.filter(|&deadline| {
            size > 0 && polled > deadline && !self.is_quorum_by(&times, deadline)
        }) {
            Some(deadline) => ledger.conflict(late(deadline))?,
            None if !cosigned && polled > warn_at => ledger.warn(late(warn_at), deadline)?,
            None => {}
        }

        if let Some(waiting) = state.waiting_size
            && self.is_quorum_by(&self.first_covering(ledger, waiting)?, u64::MAX)
        {
            state.waiting_size = None;
        }
        if !cosigned {
            let waiting = *state.waiting_size.get_or_insert(size);
            let key = format!("{LATE}growth/{waiting}");
            if ledger.clock.has_outlasted(ledger.since(&key)?, WARN_AFTER) && size > waiting {
                let detail = format!(
                    "the log has grown past size {waiting}, and for 15 minutes no cosigned note was seen"
                );
                ledger.warn(Fault::new(WITNESSING, key, detail), None)?;
            }
        }
        ledger.sweep(LATE)?;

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
        ledger.set_fact(STATE, &state)
    }
}
