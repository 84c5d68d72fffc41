//! Each log's last refusal. Anyone can cause one, so they are kept in memory and cost no write.

pub(crate) mod handover;
pub(crate) mod lines;

use std::collections::HashMap;

use onlooker_host::http::StatusCode;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::decide::REPLAY_STORE_SECONDS;
use crate::log::{Log, Source};
use crate::refusal::Refusal;
use crate::store::LogId;

const MAX_LOGS: usize = 100_000;
const ALERT_AFTER_SECONDS: u64 = 15 * 60;
const REMIND_AFTER_SECONDS: u64 = 86_400;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LastRefusal {
    pub time: u64,
    pub status: u16,
    pub reason: String,
    pub cause: String,
    /// If the log's signature did not verify, anyone could have made the request up.
    pub signed_by_log: bool,
}

/// A run of refusals with no cosignature between them. The log's head shows when it has ended, so a cosignature need not
/// touch it, and one by another replica counts too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Streak {
    pub last: LastRefusal,
    pub since: u64,
    /// The size and time of the log's head when the run began.
    head: (u64, u64),
    /// The log has a larger tree that only its quota kept from being cosigned.
    is_over_quota: bool,
    alerted: Option<u64>,
    /// It was found to have ended, so the store need not be asked again.
    is_settled: bool,
}

fn size_and_time(log: &Log) -> (u64, u64) {
    log.head
        .as_ref()
        .map_or((0, 0), |head| (head.size, head.time))
}

impl Streak {
    pub(crate) fn is_over(&self, log: &Log) -> bool {
        let (size, time) = size_and_time(log);
        if self.is_over_quota {
            // Anyone can have the old tree cosigned again, which does the log no good.
            return size != self.head.0;
        }
        // A 409 is how a client learns the size. The replay that follows it is not stored if the head is this recent.
        let may_have_replayed = self.last.status == StatusCode::CONFLICT
            && self.last.time < time.saturating_add(REPLAY_STORE_SECONDS);
        (size, time) != self.head || may_have_replayed
    }

    /// One stray request is no reason to alert. But a log that is over its quota may keep quiet for long, as it was told to.
    fn needs_alert(&self, now: u64) -> bool {
        let until = if self.is_over_quota {
            now
        } else {
            self.last.time
        };
        let is_news = |alerted: u64| self.last.time >= alerted.saturating_add(REMIND_AFTER_SECONDS);
        !self.is_settled
            && until.saturating_sub(self.since) >= ALERT_AFTER_SECONDS
            && self.alerted.is_none_or(is_news)
    }
}

#[derive(Default)]
pub struct Refusals(Mutex<HashMap<LogId, Streak>>);

impl Refusals {
    pub(crate) fn of(&self, id: &LogId) -> Option<Streak> {
        self.0.lock().get(id).cloned()
    }

    pub(crate) fn record(&self, log: &Log, refusal: &Refusal, now: u64) {
        let mut streak = Streak {
            last: LastRefusal {
                time: now,
                status: refusal.status().as_u16(),
                reason: refusal.reason().into(),
                cause: refusal.cause(),
                signed_by_log: refusal.follows_verification(),
            },
            since: now,
            head: size_and_time(log),
            is_over_quota: matches!(refusal, Refusal::OverQuota(_)),
            alerted: None,
            is_settled: false,
        };
        let id = log.id();
        let mut streaks = self.0.lock();
        match streaks.get(&id) {
            Some(earlier) if !earlier.is_over(log) => {
                streak.since = earlier.since.min(now);
                streak.is_over_quota |= earlier.is_over_quota;
                streak.alerted = earlier.alerted;
            }
            // A log that outgrows its quota is refused between any two cosignatures. That is one trouble, not many.
            Some(earlier) if earlier.is_over_quota && streak.is_over_quota => {
                streak.alerted = earlier.alerted
            }
            Some(_) => {}
            None if streaks.len() >= MAX_LOGS => forget_older_half(&mut streaks),
            None => {}
        }
        streaks.insert(id, streak);
    }

    /// The logs that may have been refused for long. Those whose signature verified come first.
    pub(crate) fn overdue(&self, now: u64) -> Vec<LogId> {
        let streaks = self.0.lock();
        let mut due: Vec<_> = streaks
            .iter()
            .filter(|(_, streak)| streak.needs_alert(now))
            .collect();
        due.sort_by_key(|(_, streak)| !streak.last.signed_by_log);
        due.into_iter().map(|(id, _)| *id).collect()
    }

    /// Judges an overdue log by its row, and gives its streak if the operator must now be told.
    pub(crate) fn take_alert(&self, id: &LogId, log: Option<&Log>, now: u64) -> Option<Streak> {
        let mut streaks = self.0.lock();
        let streak = streaks
            .get_mut(id)
            .filter(|streak| streak.needs_alert(now))?;
        if log.is_none_or(|log| log.source == Source::Registration || streak.is_over(log)) {
            streak.is_settled = true;
            return None;
        }
        streak.alerted = Some(now);
        Some(streak.clone())
    }
}

fn forget_older_half(streaks: &mut HashMap<LogId, Streak>) {
    let mut times: Vec<_> = streaks.values().map(|streak| streak.last.time).collect();
    let (_, &mut median, _) = times.select_nth_unstable(streaks.len() / 2);
    streaks.retain(|_, streak| streak.last.time > median);
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use onlooker_tlog::NoteError;

    use super::*;
    use crate::log::Head;

    const START: u64 = 1_800_000_000;
    const UNSIGNED: Refusal = Refusal::Signature(NoteError::Unsigned);
    const OVER_QUOTA: Refusal = Refusal::OverQuota(Duration::ZERO);

    /// A listed log whose tree of `size` was cosigned at `minute`.
    fn log(size: u64, minute: u64) -> Log {
        let head = Head::bare(size, Default::default()).map(|head| Head {
            time: at(minute),
            ..head
        });
        Log {
            head,
            ..Log::new("log".into(), Vec::new(), Source::List)
        }
    }

    fn at(minute: u64) -> u64 {
        START + minute * 60
    }

    fn alerts(refusals: &Refusals, log: &Log, minute: u64) -> bool {
        let due = refusals.overdue(at(minute));
        due.iter()
            .any(|id| refusals.take_alert(id, Some(log), at(minute)).is_some())
    }

    #[test]
    fn refusals_for_15_minutes_give_one_alert_a_day() {
        let refusals = Refusals::default();
        let log = log(1, 0);
        let alerted = (0..2000).filter(|&minute| {
            refusals.record(&log, &UNSIGNED, at(minute));
            alerts(&refusals, &log, minute)
        });
        assert_eq!(alerted.collect::<Vec<_>>(), [15, 15 + 1440]);
    }

    #[test]
    fn a_stray_request_a_healthy_log_and_a_stranger_give_none() {
        let refusals = Refusals::default();
        refusals.record(&log(1, 0), &UNSIGNED, at(1));
        assert!(!alerts(&refusals, &log(1, 0), 500));
        for minute in 1..100 {
            let renewed = log(1, minute / 10 * 10);
            refusals.record(&renewed, &Refusal::Conflict(1), at(minute));
            refusals.record(&renewed, &UNSIGNED, at(minute));
            assert!(!alerts(&refusals, &renewed, minute));
        }
        let stranger = Log {
            source: Source::Registration,
            ..log(2, 100)
        };
        refusals.record(&stranger, &OVER_QUOTA, at(100));
        assert!(!alerts(&refusals, &stranger, 200));
    }

    #[test]
    fn a_cosignature_by_another_replica_ends_the_streak() {
        let refusals = Refusals::default();
        refusals.record(&log(1, 0), &OVER_QUOTA, at(1));
        assert!(!alerts(&refusals, &log(2, 10), 20));
        assert!(refusals.overdue(at(21)).is_empty());
    }

    #[test]
    fn a_log_over_its_quota_is_alerted_once_though_it_is_replayed_and_waits() {
        let refusals = Refusals::default();
        refusals.record(&log(1, 0), &OVER_QUOTA, at(1));
        assert!(alerts(&refusals, &log(1, 10), 16));
        refusals.record(&log(2, 60), &OVER_QUOTA, at(61));
        assert!(!alerts(&refusals, &log(2, 60), 100));
    }
}
