//! The clock that windows run on. It never goes back, whatever the machine's clock does, and it forgives each problem
//! the longest outage of the log during its life. Only one, or a log could stretch a window by answering now and then.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds on the window clock.
pub type WatchTime = u64;

/// The machine's clock has jumped if it gains or loses this much on the time that the process has measured.
const JUMP_MS: u64 = 60_000;
/// Longer than any pause between two polls.
const CENTURY_MS: u64 = 100 * 365 * 86_400_000;
const MAX_OUTAGES: usize = 64;

/// The clock as of the start of one poll.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WindowClock {
    /// Counts polls, so that a problem that a poll did not see again can be told from one that it did.
    pub poll: u64,
    /// Whether the log answered in that poll.
    pub answered: bool,
    /// What the machine's clock read at the start of this poll.
    started_ms: u64,
    /// If that reading is in doubt, the time that was expected. A jump counts only once the next reading confirms it.
    expected_ms: Option<u64>,
    /// A new process has read a time before the last one, so it cannot tell how long no monitor ran.
    is_adrift: bool,
    watch_ms: WatchTime,

    /// Oldest first. Each is longer than all that follow it.
    outages: Vec<Outage>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Outage {
    start: WatchTime,
    end: WatchTime,
}

impl Outage {
    fn length(self) -> u64 {
        self.end - self.start
    }
}

fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

impl WindowClock {
    /// The clock of a poll that starts `now`. If this process ran the last poll too, it has `measured` the time since.
    pub fn next(&self, now: Duration, measured: Option<Duration>) -> Self {
        let now_ms = millis(now);
        if self.poll == 0 {
            return Self {
                poll: 1,
                started_ms: now_ms,
                watch_ms: now_ms,
                ..Self::default()
            };
        }
        let measured_ms = measured.map_or(0, millis);
        let last_ms = self.expected_ms.unwrap_or(self.started_ms);
        // A new process cannot know how long no monitor ran, so it doubts only a reading that goes back.
        let follows = |earlier_ms: u64| {
            let expected_ms = earlier_ms + measured_ms;
            now_ms + JUMP_MS >= expected_ms
                && (measured.is_none() || now_ms <= expected_ms + JUMP_MS)
        };
        let (passed_ms, expected_ms) = if follows(last_ms) {
            (now_ms.saturating_sub(last_ms), None)
        } else if follows(self.started_ms) {
            (
                self.jump_ms() + now_ms.saturating_sub(self.started_ms),
                None,
            )
        } else {
            (measured_ms, Some(last_ms + measured_ms))
        };
        let watch_ms = self.watch_ms + passed_ms;
        Self {
            poll: self.poll + 1,
            answered: false,
            started_ms: now_ms,
            expected_ms,
            is_adrift: measured.is_none() && expected_ms.is_some(),
            watch_ms,
            outages: self.outages_until(watch_ms),
        }
    }

    /// How far this poll's reading is ahead of the expected time.
    fn jump_ms(&self) -> u64 {
        self.expected_ms
            .map_or(0, |expected_ms| self.started_ms.saturating_sub(expected_ms))
    }

    /// How far the true time may be past the expected one. A problem's clock starts that late, and the next poll that
    /// sees the problem sets it back.
    fn lead_ms(&self) -> u64 {
        if self.is_adrift {
            CENTURY_MS
        } else {
            self.jump_ms()
        }
    }

    fn outages_until(&self, end: WatchTime) -> Vec<Outage> {
        let mut outages = self.outages.clone();
        if !self.answered {
            let going_on = outages.pop_if(|outage| outage.end == self.watch_ms);
            let outage = Outage {
                start: going_on.map_or(self.watch_ms, |outage| outage.start),
                end,
            };
            outages.retain(|earlier| earlier.length() > outage.length());
            outages.push(outage);
        }
        outages.split_off(outages.len().saturating_sub(MAX_OUTAGES))
    }

    /// When the poll began, in Unix seconds.
    pub fn started(&self) -> u64 {
        self.started_ms / 1000
    }

    /// The watch time when the machine's clock reads `now`, during this poll.
    pub fn at(&self, now: Duration) -> WatchTime {
        self.watch_ms + self.lead_ms() + millis(now).saturating_sub(self.started_ms)
    }

    fn end_of(&self, since: WatchTime, window: Duration) -> WatchTime {
        let longest = self.outages.iter().find(|outage| outage.end > since);
        let forgiven = longest.map_or(0, |outage| outage.end - outage.start.max(since));
        since
            .saturating_add(millis(window))
            .saturating_add(forgiven)
    }

    /// Whether the poll began more than `window` after `since`. Never so in the poll that saw `since`.
    pub fn has_outlasted(&self, since: WatchTime, window: Duration) -> bool {
        self.watch_ms > self.end_of(since, window)
    }

    /// A time up to which every `since` [has outlasted](Self::has_outlasted) `window`.
    pub fn cutoff(&self, window: Duration) -> WatchTime {
        let longest = self.outages.first().map_or(0, |outage| outage.length());
        self.watch_ms
            .saturating_sub(millis(window))
            .saturating_sub(longest + 1)
    }

    /// The Unix second at which `window` ends, if the log keeps answering.
    pub fn deadline(&self, since: WatchTime, window: Duration) -> u64 {
        let end_ms = self.end_of(since, window).saturating_add(self.started_ms);
        end_ms
            .saturating_sub(self.watch_ms + self.lead_ms())
            .div_ceil(1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);
    const START: i64 = 1_800_000_000;
    const YEAR: i64 = 365 * 24 * 60;
    const DOWN: bool = false;
    const UP: bool = true;

    /// Whether a problem from the poll at index `seen_in` has outlasted an hour in each poll after it.
    /// A poll is the minute that the machine's clock reads, and whether the log answers.
    fn outlasted(polls: &[(i64, bool)], seen_in: usize, measured: Option<Duration>) -> Vec<bool> {
        let mut clock = WindowClock::default();
        let mut since = None;
        let mut outcomes = Vec::new();
        for (index, &(minute, answered)) in polls.iter().enumerate() {
            let now = Duration::from_secs((START + minute * 60).unsigned_abs());
            clock = WindowClock {
                answered,
                ..clock.next(now, measured)
            };
            if index >= seen_in && answered {
                let since = since.insert(since.unwrap_or(u64::MAX).min(clock.at(now)));
                outcomes.push(clock.has_outlasted(*since, HOUR));
            }
        }
        outcomes.split_off(1)
    }

    #[test]
    fn one_outage_is_forgiven_however_long() {
        let polls = [
            (0, UP),
            (1, DOWN),
            (900, DOWN),
            (5000, UP),
            (5058, UP),
            (5060, UP),
        ];
        assert_eq!(outlasted(&polls, 0, None), [false, false, true]);
    }

    #[test]
    fn a_log_that_answers_now_and_then_gains_one_outage_only() {
        let polls = [
            (0, UP),
            (1, DOWN),
            (59, UP),
            (60, DOWN),
            (118, UP),
            (119, DOWN),
            (177, UP),
        ];
        assert_eq!(outlasted(&polls, 0, None), [false, false, true]);
    }

    #[test]
    fn one_wrong_reading_neither_stops_a_window_nor_ends_a_later_one() {
        assert_eq!(
            outlasted(&[(0, UP), (YEAR, UP), (2, UP), (30, UP), (63, UP)], 1, None),
            [false, false, true]
        );
        assert_eq!(
            outlasted(&[(0, UP), (-YEAR, UP), (2, UP), (61, UP)], 0, None),
            [false, false, true]
        );
    }

    #[test]
    fn a_reading_that_goes_back_counts_no_earlier_pause_twice() {
        let polls = [(0, UP), (YEAR, UP), (YEAR - 180, UP), (YEAR + 2, UP)];
        assert_eq!(outlasted(&polls, 1, None), [false, false]);
    }

    #[test]
    fn a_problem_that_is_first_seen_under_a_clock_that_is_behind_is_not_charged_the_pause_before() {
        let polls = [(0, UP), (-YEAR, UP), (YEAR, UP), (YEAR + 61, UP)];
        assert_eq!(outlasted(&polls, 1, None), [false, true]);
    }

    #[test]
    fn a_reading_that_was_ahead_takes_nothing_from_a_later_pause() {
        let minute = Duration::from_secs(60);
        let start = Duration::from_secs(START.unsigned_abs());
        let answered = |clock| WindowClock {
            answered: true,
            ..clock
        };
        let first = answered(WindowClock::default().next(start, None));
        let wrong = answered(first.next(start + 3 * HOUR, Some(minute)));
        let right = answered(wrong.next(start + 2 * minute, Some(minute)));
        let later = right.next(start + 2 * minute + 24 * HOUR, Some(24 * HOUR));
        assert!(later.has_outlasted(first.at(start), 24 * HOUR));
    }

    #[test]
    fn a_running_monitor_believes_a_jump_ahead_only_when_it_lasts() {
        let minute = Some(Duration::from_secs(60));
        assert_eq!(
            outlasted(&[(0, UP), (YEAR, UP), (2, UP), (3, UP)], 0, minute),
            [false; 3]
        );
        assert_eq!(
            outlasted(&[(0, UP), (YEAR, UP), (YEAR + 1, UP)], 0, minute),
            [false, true]
        );
        assert_eq!(
            outlasted(&[(0, UP), (YEAR, UP), (YEAR + 1, UP)], 1, minute),
            [false]
        );
    }
}
