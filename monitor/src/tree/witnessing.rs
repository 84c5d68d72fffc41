//! `timely witnessing`. It reports lateness, not guilt, so it gives conflicts only under a window that the operator set.

use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::documents::report::utc;
use onlooker_tlog::{Hash, Policy, SignedCheckpoint, VerifierKey};
use serde::{Deserialize, Serialize};

use super::sql::{self, Cosigning, LateNote};
use super::stored::StoredTree;
use super::{Contacts, Role, Tree, third_parties};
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

/// How fresh the witnesses' word on the log's latest note is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    /// The latest time by which a quorum has cosigned that note. `None` if none has.
    pub signed_at: Option<u64>,
    /// Whether the monitor feeds witnesses, and so should keep that time recent even while the log is quiet.
    pub is_renewed: bool,
    /// How many witnesses the smallest quorum has, and whether those on that note make one.
    #[serde(default)]
    pub required: usize,
    #[serde(default)]
    pub is_met: bool,
}

#[derive(Clone)]
pub struct Witnessing {
    /// Asks for at least one witness.
    policy: Policy,
    window: Option<Duration>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The first size that was served without a quorum, since the last one that got it in time.
    #[serde(rename = "waiting_size")]
    late_from: Option<u64>,
    witnesses: Vec<WitnessStatus>,
}

/// Takes the cosignatures on a note of our history. Those that the log did not serve count only in its favour.
pub fn remember(tx: &Transaction<'_>, checkpoint: &SignedCheckpoint, served: bool) -> Result<()> {
    for cosignature in checkpoint.cosignatures() {
        // Some witnesses put no time in a cosignature. It was made by now.
        let earliest = cosignature.signed_at().unwrap_or(tx.now);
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

    /// The time now, or that of a pinned cosignature on the tree of `size` if our clock is behind that.
    pub fn now_at_least(&self, tx: &Transaction<'_>, size: u64) -> Result<u64> {
        let cosigned = self.first_covering(tx, size)?.into_iter();
        Ok(cosigned.map(|(_, time)| time).fold(tx.now, u64::max))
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

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn window(&self) -> Option<Duration> {
        self.window
    }

    /// Changes when the witnesses or their quorum do, but not with their names or URLs.
    pub fn quorums(&self) -> Hash {
        const ALL_SETS_UP_TO: usize = 12;
        let mut keys: Vec<_> = self.policy.witness_keys().collect();
        keys.sort_by_key(ToString::to_string);
        if keys.len() > ALL_SETS_UP_TO {
            return Hash::of(format!("{:?}", self.policy));
        }
        let is_quorum = |set: u32| {
            self.policy.is_quorum(|key| {
                (0..)
                    .zip(&keys)
                    .any(|(bit, own)| *own == key && set >> bit & 1 == 1)
            })
        };
        let quorums: Vec<u8> = (0..1 << keys.len())
            .map(|set| is_quorum(set).into())
            .collect();
        let keys: String = keys.iter().map(|key| format!("{key}\n")).collect();
        Hash::of_parts(&[keys.as_bytes(), &quorums])
    }

    fn deadline(&self, written: u64) -> Option<u64> {
        self.window
            .map(|window| written.saturating_add(window.as_secs_f64().ceil() as u64))
    }

    /// Judges the head, which the log has just served. Its last entry was written at `written`.
    pub fn judge(
        &self,
        tx: &Transaction<'_>,
        head: &StoredTree,
        written: u64,
        contacts: &Contacts,
    ) -> Result<()> {
        let size = head.head.size;
        let mut state: State = tx.db.fact(STATE)?.unwrap_or_default();
        let times = self.first_covering(tx, size)?;
        // When a witness that we feed cosigns is not the log's doing. Nor can we know what one has cosigned that has not
        // answered us, so that one is enough for a warning but not for a conflict.
        let fed = contacts
            .all
            .iter()
            .filter(|contact| contact.role == Role::FedWitness);
        let shown: Vec<_> = fed
            .map(|fed| (&fed.key, 0))
            .chain(times.iter().copied())
            .collect();
        let mut possible = shown.clone();
        for contact in &contacts.all {
            if third_parties::standing(tx, &contact.id)?.last_silent_at >= Some(written) {
                possible.push((&contact.key, 0));
            }
        }
        let is_cosigned = size == 0 || self.is_quorum_by(&shown, u64::MAX);
        let deadline = self.deadline(written);
        let missed = deadline
            .filter(|&by| size > 0 && tx.clock.started() > by && !self.is_quorum_by(&possible, by));

        if let Some(late_from) = state.late_from {
            let has_quorum_since =
                self.is_quorum_by(&self.first_covering(tx, late_from)?, u64::MAX);
            if missed.is_none() && (is_cosigned || has_quorum_since) {
                state.late_from = None;
            }
        }
        if (missed.is_some() || !is_cosigned) && !tx.findings.has_proved_fork()? {
            let late_from = *state.late_from.get_or_insert(size);
            let note = LateNote {
                late_from,
                size,
                written,
                note: head.note.clone(),
            };
            match missed {
                Some(deadline) => report_missed(tx, &note, deadline, is_cosigned)?,
                None => warn_of_waiting(tx, &note, deadline)?,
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

    /// The latest time by which a quorum has cosigned `head`.
    pub fn quorum_signed_at(&self, head: &SignedCheckpoint) -> Option<u64> {
        let times = || {
            head.cosignatures()
                .iter()
                .filter_map(|cosignature| Some((&cosignature.key, cosignature.signed_at()?)))
        };
        let is_quorum_since = |&since: &u64| {
            self.policy
                .is_quorum(|key| times().any(|(by, time)| by == key && time >= since))
        };
        times().map(|(_, time)| time).filter(is_quorum_since).max()
    }
}

/// Withdraws each conflict about a note that is not late under today's witnesses and window, if there are any.
pub fn judge_again(
    tx: &Transaction<'_>,
    tree: &Tree,
    witnessing: Option<&Witnessing>,
) -> Result<()> {
    let mut state: State = tx.db.fact(STATE)?.unwrap_or_default();
    state.witnesses.retain(|witness| {
        tree.policy
            .witness_keys()
            .any(|pinned| *pinned == witness.vkey)
    });
    for late in sql::late_notes(tx.db)? {
        if let Ok(checkpoint) = tree.open(late.note.as_bytes()) {
            remember(tx, &checkpoint, false)?;
        }
        if let Some(witnessing) = witnessing
            && let Some(deadline) = witnessing
                .deadline(late.written)
                .filter(|&deadline| deadline < tx.now)
            && !witnessing.is_quorum_by(&witnessing.first_covering(tx, late.size)?, deadline)
        {
            continue;
        }
        tx.findings.withdraw(&late_fault(&late, 0))?;
        sql::forget_late_note(tx.db, late.late_from)?;
    }
    tx.db.set_fact(STATE, &state)
}

/// One finding stands for all the notes of a spell of lateness.
fn late_fault(
    LateNote {
        late_from,
        size,
        written,
        ..
    }: &LateNote,
    by: u64,
) -> Fault {
    let detail = format!(
        "the checkpoint of size {size}, last written at {}, had no quorum of cosignatures by {}",
        utc(*written),
        utc(by)
    );
    Fault::new(WITNESSING, LATE.key(format!("size/{late_from}")), detail)
}

fn report_missed(
    tx: &Transaction<'_>,
    note: &LateNote,
    deadline: u64,
    is_cosigned: bool,
) -> Result<()> {
    let is_first_of_spell = sql::add_late_note(tx.db, note)?;
    match is_cosigned {
        false => tx.findings.conflict_while_seen(late_fault(note, deadline)),
        true if is_first_of_spell => tx.findings.conflict(late_fault(note, deadline)),
        true => Ok(()),
    }
}

fn warn_of_waiting(tx: &Transaction<'_>, note: &LateNote, deadline: Option<u64>) -> Result<()> {
    let warn_at = note.written.saturating_add(WARN_AFTER.as_secs());
    let fault = late_fault(note, warn_at);
    let since = tx.findings.since(&fault.key)?;
    tx.findings.still_seen(LATE)?;
    if tx.clock.started() > warn_at {
        tx.findings
            .warning(fault, deadline.filter(|&deadline| deadline >= tx.now))
    } else if note.size > note.late_from && tx.clock.has_outlasted(since, WARN_AFTER) {
        let detail = format!(
            "the log has grown past size {}, and for 15 minutes no cosigned note was seen",
            note.late_from
        );
        tx.findings.warning(Fault { detail, ..fault }, None)
    } else {
        Ok(())
    }
}
