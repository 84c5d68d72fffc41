//! A leaky bucket, for a log's checkpoints and a network's registrations.

use std::time::Duration;

use serde::{Deserialize, Serialize};

const DAY_MICROS: u64 = 86_400_000_000;
const MIN_BURST: u32 = 20;
const BURSTS_PER_DAY: u32 = 144;

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub per_day: u32,
    pub burst: u32,
}

impl Rate {
    /// A log may use ten minutes' worth at once.
    pub fn of_log(per_day: u32) -> Self {
        Self {
            per_day,
            burst: (per_day / BURSTS_PER_DAY).max(MIN_BURST),
        }
    }

    /// The microseconds that one request takes to drain. It is never 0.
    fn cost(self) -> u64 {
        DAY_MICROS / u64::from(self.per_day.max(1))
    }

    fn capacity(self) -> u64 {
        self.cost().saturating_mul(self.burst.into())
    }
}

/// How long the bucket needed to drain, and when that was, both in microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bucket(u64, u64);

impl Bucket {
    pub fn is_unused(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_drained(self, now: Duration) -> bool {
        self.level(now) == 0
    }

    /// The bucket with one more request in it, or how long to wait for room.
    pub fn charged(self, rate: Rate, now: Duration) -> Result<Self, Duration> {
        let capacity = rate.capacity();
        let level = self.level_at(rate, now).saturating_add(rate.cost());
        match level.saturating_sub(capacity) {
            0 => Ok(Self(level, micros(now))),
            excess => Err(Duration::from_micros(excess)),
        }
    }

    /// How many requests there is room for at once.
    pub fn left(self, rate: Rate, now: Duration) -> u64 {
        (rate.capacity() - self.level_at(rate, now)) / rate.cost()
    }

    /// Above its capacity, a bucket was filled at a lower rate, which the operator has raised since.
    fn level_at(self, rate: Rate, now: Duration) -> u64 {
        Some(self.level(now))
            .filter(|&level| level <= rate.capacity())
            .unwrap_or(0)
    }

    /// A clock that steps back drains the bucket too. Otherwise it would lock the log out until it caught up.
    fn level(self, now: Duration) -> u64 {
        let Self(level, at) = self;
        level.saturating_sub(micros(now).abs_diff(at))
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros().try_into().unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Duration = Duration::from_secs(1_800_000_000);
    const HOUR: Duration = Duration::from_secs(3600);

    fn filled(rate: Rate) -> Bucket {
        (0..rate.burst).fold(Bucket::default(), |bucket, _| {
            bucket.charged(rate, START).unwrap()
        })
    }

    #[test]
    fn a_burst_is_allowed_and_then_the_daily_rate() {
        let rate = Rate::of_log(24);
        let bucket = filled(rate);
        assert_eq!(bucket.charged(rate, START), Err(HOUR));
        assert_eq!(
            [0, 3, 100].map(|hours| bucket.left(rate, START + HOUR * hours)),
            [0, 3, 20]
        );
        assert_eq!(
            bucket
                .charged(rate, START + HOUR)
                .unwrap()
                .charged(rate, START + HOUR),
            Err(HOUR)
        );
    }

    #[test]
    fn a_clock_that_steps_back_locks_nobody_out() {
        let rate = Rate::of_log(86_400);
        assert!(filled(rate).charged(rate, START - HOUR).is_ok());
    }
}
