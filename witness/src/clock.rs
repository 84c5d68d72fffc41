//! Cosignature times, which for any one log never go back.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;

use crate::decide::REPLAY_STORE_SECONDS;
use crate::store::LogId;

/// Replicas' clocks may differ by this much without either having stepped back.
const SKEW_SECONDS: u64 = 10;
const REMEMBERED_SECONDS: u64 = 86_400;

/// The times that the stored heads do not account for: those of replays, and those ahead of the system clock.
#[derive(Default)]
pub struct Clock(Mutex<HashMap<LogId, u64>>);

impl Clock {
    /// The time for a log whose stored cosignature has the time `stored`.
    pub fn time(&self, log: &LogId, stored: u64, now: Duration) -> u64 {
        let now = now.as_secs().max(1);
        // A replay with a later time than this would have been stored.
        let latest = stored.saturating_add(REPLAY_STORE_SECONDS - 1);
        let floor = match self.0.lock().get(log) {
            Some(&given) if given <= latest => given.max(stored),
            // Replays that were signed before a restart left no trace.
            None if now.saturating_add(SKEW_SECONDS) < stored => latest,
            // Also when the operator has reset the stored time.
            _ => stored,
        };
        now.max(floor)
    }

    pub fn remember(&self, log: LogId, time: u64) {
        self.0.lock().insert(log, time);
    }

    pub fn prune(&self, now: Duration) {
        self.0.lock().retain(|_, given| given.saturating_add(REMEMBERED_SECONDS) > now.as_secs());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: LogId = [1; 32];

    #[test]
    fn time_follows_the_system_clock_but_never_goes_back() {
        let clock = Clock::default();
        let time = |stored, now| clock.time(&LOG, stored, Duration::from_secs(now));
        assert_eq!([time(0, 0), time(5000, 5030), time(5000, 4995), time(5000, 1000)], [1, 5030, 5000, 5059]);
        clock.remember(LOG, 5030);
        assert_eq!([time(5000, 5010), time(5000, 1000), time(5040, 1000)], [5030, 5030, 5040]);
    }
}
