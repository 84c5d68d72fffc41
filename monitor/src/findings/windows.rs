//! The clock that windows run on. It stands still while the log does not answer at all.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Unix time in milliseconds, less every pause so far.
pub type WatchTime = u64;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct WindowClock {
    /// Counts polls, so that a problem that a poll did not see again can be told from one that it did.
    pub poll: u64,
    started_ms: u64,
    paused_ms: u64,
    /// Whether the log answered in that poll.
    pub answered: bool,
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl WindowClock {
    /// The clock of a poll that starts now.
    pub fn next(&self, now: Duration) -> Self {
        self.next_at(millis(now))
    }

    fn next_at(&self, now_ms: u64) -> Self {
        let pause = if self.answered || self.poll == 0 {
            0
        } else {
            now_ms.saturating_sub(self.started_ms)
        };
        Self {
            poll: self.poll + 1,
            started_ms: now_ms,
            paused_ms: self.paused_ms + pause,
            answered: false,
        }
    }

    /// When the poll began, in Unix seconds.
    pub fn started(&self) -> u64 {
        self.started_ms / 1000
    }

    pub fn at(&self, now: Duration) -> WatchTime {
        millis(now).saturating_sub(self.paused_ms)
    }

    /// Whether the poll began more than `window` after `since`. Never so in the poll that saw `since`.
    pub fn has_outlasted(&self, since: WatchTime, window: Duration) -> bool {
        since <= self.cutoff(window)
    }

    /// The latest time that the poll [has outlasted](Self::has_outlasted) by `window`.
    pub fn cutoff(&self, window: Duration) -> WatchTime {
        self.started_ms
            .saturating_sub(self.paused_ms)
            .saturating_sub(millis(window))
            .saturating_sub(1)
    }

    /// The Unix second at which `window` ends, if the log keeps answering.
    pub fn deadline(&self, since: WatchTime, window: Duration) -> u64 {
        since
            .saturating_add(self.paused_ms)
            .saturating_add(millis(window))
            .div_ceil(1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_after_an_unanswered_poll_does_not_count() {
        let (first, window) = (
            WindowClock {
                answered: true,
                ..WindowClock::default().next_at(1000)
            },
            Duration::from_secs(5),
        );
        assert!(first.next_at(7000).has_outlasted(1000, window));

        let after_outage = first.next_at(2000).next_at(50_000).next_at(90_000);
        assert!(!after_outage.has_outlasted(1000, window));
        assert_eq!(after_outage.deadline(1000, window), 94);
        assert!(
            WindowClock {
                answered: true,
                ..after_outage
            }
            .next_at(94_001)
            .has_outlasted(1000, window)
        );
    }
}
