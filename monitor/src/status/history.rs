//! The last day of a watch, in half hours. It is a few kilobytes, and one row of the store.

use std::collections::BTreeMap;

use anyhow::Result;
use onlooker_tlog::VerifierKey;
use serde::{Deserialize, Serialize};

use super::Status;
use crate::poll::Transaction;

const FACT: &str = "history";
pub(super) const PERIOD_S: u64 = 1800;
pub(super) const PERIODS: usize = 48;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    /// Those in which a poll ended, oldest first.
    pub periods: Vec<Period>,
    /// When a quorum last cosigned any checkpoint. The latest may have none yet.
    pub quorum_signed_at: Option<u64>,
    /// How many polls of the whole watch have been entered.
    polls_entered: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Period {
    /// In Unix seconds.
    pub start: u64,
    pub finished: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub unfinished: u32,
    /// The log's size at the period's last poll, and how much it grew in the period.
    pub size: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub added: u64,
    /// The size that each pinned witness had cosigned by then, by the id of its key.
    #[serde(skip_serializing_if = "is_default")]
    pub cosigned: BTreeMap<String, u64>,
}

/// Every poll writes the history twice, so it is kept small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(super) fn key_id(vkey: &VerifierKey) -> String {
    hex::encode(vkey.id())
}

impl History {
    /// The stored history, with the poll that `status` tells of if that is new.
    pub(crate) fn updated(tx: &Transaction<'_>, status: &Status) -> Result<Self> {
        let mut history: Self = tx.db.fact(FACT)?.unwrap_or_default();
        history.enter(status);
        tx.db.set_fact(FACT, &history)?;
        Ok(history)
    }

    pub(super) fn enter(&mut self, status: &Status) {
        let signed_at = status.quorum.and_then(|quorum| quorum.signed_at);
        self.quorum_signed_at = signed_at.or(self.quorum_signed_at);
        let polls = &status.polls;
        let count = polls.finished + polls.unfinished;
        let Some(time) = polls.polled_at.filter(|_| count != self.polls_entered) else {
            return;
        };
        self.polls_entered = count;
        let start = time - time % PERIOD_S;
        // Periods that lie ahead are from a wrong clock.
        self.periods.retain(|period| period.start <= start);
        // What the log held when it first answered is no growth.
        let last = self
            .periods
            .last()
            .filter(|last| last.finished > 0 || last.size > 0);
        let added = last.map_or(0, |last| status.log_size.saturating_sub(last.size));
        let mut period = self
            .periods
            .pop_if(|period| period.start == start)
            .unwrap_or_default();
        period.start = start;
        if polls.unfinished_in_a_row == 0 {
            period.finished += 1;
        } else {
            period.unfinished += 1;
        }
        period.size = status.log_size;
        period.added = period.added.saturating_add(added);
        let witnesses = status.witnesses.iter();
        period.cosigned = witnesses
            .map(|witness| {
                (
                    key_id(&witness.vkey),
                    witness.last.map_or(0, |last| last.size),
                )
            })
            .collect();
        self.periods.push(period);
        self.periods
            .drain(..self.periods.len().saturating_sub(PERIODS));
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::status::verdict::tests::clean_status;

    /// Enters one more poll, which ended at `time`.
    pub fn poll(status: &mut Status, time: u64, is_finished: bool) {
        status.polls.polled_at = Some(time);
        status.polls.finished += u64::from(is_finished);
        status.polls.unfinished += u64::from(!is_finished);
        status.polls.unfinished_in_a_row = u32::from(!is_finished);
        let mut history = (*status.history).clone();
        history.enter(status);
        // A poll is published several times.
        history.enter(status);
        status.history = history.into();
    }

    #[test]
    fn each_poll_counts_once_and_only_a_day_is_kept() {
        let mut status = clean_status();
        (0..3 * 1440).for_each(|minute| poll(&mut status, minute * 60, minute % 30 != 7));
        let periods = &status.history.periods;
        assert_eq!((periods.len(), periods[0].start), (48, 2 * 86_400));
        assert!(
            periods
                .iter()
                .all(|period| (period.finished, period.unfinished) == (29, 1))
        );
        assert!(serde_json::to_vec(&status.history).unwrap().len() < 4000);
    }

    #[test]
    fn one_wrong_clock_reading_does_not_wipe_the_day() {
        let mut status = clean_status();
        for time in [0, 1800, 1 << 40, 3600] {
            poll(&mut status, time, true);
        }
        let starts = status.history.periods.iter().map(|period| period.start);
        assert_eq!(starts.collect::<Vec<_>>(), [0, 1800, 3600]);
    }
}
