//! Cosignature times, which for any one log never go back.

use std::collections::HashMap;
use std::mem;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use onlooker_host::mark::{Mark, MarkFile};
use onlooker_host::time::since_epoch;
use parking_lot::Mutex;

use crate::decide::REPLAY_STORE_SECONDS;
use crate::log::Head;
use crate::store::LogId;

/// Replicas' clocks may differ by this much without either having stepped back.
const SKEW_SECONDS: u64 = 10;
const SMALLEST_STEP: Duration = Duration::from_millis(500);
const REMEMBERED_SECONDS: u64 = 86_400;

/// The times that the stored heads do not account for: those of the replays that were not stored.
pub struct Clock {
    memory: Mutex<Memory>,
    mark: MarkFile<LatestReplay>,
}

struct Memory {
    given: HashMap<LogId, u64>,
    /// No replay that `given` lacks had a later time: one of an earlier process, or of a replica before a step back.
    unseen: u64,
    last_reading: (Duration, Instant),
    marked_for: u64,
}

impl Clock {
    pub fn open(dir: &Path) -> Result<Self> {
        let mark = open_mark(dir)?;
        Ok(Self {
            memory: Mutex::new(Memory {
                given: HashMap::new(),
                unseen: mark.read()?.0,
                last_reading: (since_epoch(), Instant::now()),
                marked_for: 0,
            }),
            mark,
        })
    }

    /// The time for the next cosignature of a log with this `head`.
    pub fn time(&self, log: &LogId, head: Option<&Head>, now: Duration) -> u64 {
        let (stored, is_exact) = head.map_or((0, true), |head| (head.time, head.ahead));
        let mut memory = self.memory.lock();
        memory.notice_step(now);
        let now = now.as_secs().max(1);
        // A replay with a later time than this would have been stored.
        let latest = stored.saturating_add(REPLAY_STORE_SECONDS - 1);
        let floor = match memory.given.get(log) {
            _ if is_exact => stored,
            Some(&given) if given <= latest => given,
            // The operator has reset the stored time.
            Some(_) => stored,
            // The clock may have stepped back in a power cut, or before this replica started.
            None if now.saturating_add(SKEW_SECONDS) < stored => latest,
            None => memory.unseen.min(latest),
        };
        now.max(stored).max(floor)
    }

    /// Call it before a cosignature with this `time` leaves.
    pub fn record(&self, log: LogId, time: u64, is_replay: bool, now: Duration) -> Result<()> {
        let mut memory = self.memory.lock();
        if is_replay || memory.unseen > now.as_secs() {
            memory.given.insert(log, time);
        }
        if is_replay && memory.marked_for != time {
            if self.mark.read()?.0 < time {
                self.mark.write(&LatestReplay(time))?;
            }
            memory.marked_for = time;
        }
        Ok(())
    }

    pub fn prune(&self, now: Duration) {
        self.memory
            .lock()
            .given
            .retain(|_, given| given.saturating_add(REMEMBERED_SECONDS) > now.as_secs());
    }
}

impl Memory {
    /// Until a step back, another replica may have given any log the time that the clock would show without it.
    fn notice_step(&mut self, now: Duration) {
        let (then, at) = mem::replace(&mut self.last_reading, (now, Instant::now()));
        let expected = then.saturating_add(at.elapsed());
        if expected.saturating_sub(now) > SMALLEST_STEP {
            self.unseen = self.unseen.max(expected.as_secs());
            self.given.retain(|_, given| *given > expected.as_secs());
        }
    }
}

/// Forgets the replays that were dated after `now`.
pub fn reset(dir: &Path, now: u64) -> Result<()> {
    let mark = open_mark(dir)?;
    mark.write(&LatestReplay(mark.read()?.0.min(now)))
}

/// The latest time of any replay. It is written at most once a second and never synced, so that replays stay cheap.
struct LatestReplay(u64);

impl Mark for LatestReplay {
    const IF_DAMAGED: &str = "check the clock, and delete it";

    fn text(&self) -> String {
        format!("{:020}", self.0)
    }

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

fn open_mark(dir: &Path) -> Result<MarkFile<LatestReplay>> {
    let path = dir.join("clock.mark");
    if path.try_exists()? {
        MarkFile::open(&path)
    } else {
        MarkFile::create(&path, &LatestReplay(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: LogId = [1; 32];

    /// As if the process had started when the system clock showed `now`.
    fn started(dir: &Path, now: u64) -> Clock {
        let clock = Clock::open(dir).unwrap();
        clock.memory.lock().last_reading = (Duration::from_secs(now), Instant::now());
        clock
    }

    fn time(clock: &Clock, stored: u64, now: u64) -> u64 {
        let head = Head::bare(1, Default::default()).map(|head| Head {
            time: stored,
            ..head
        });
        clock.time(&LOG, head.as_ref(), Duration::from_secs(now))
    }

    #[test]
    fn time_follows_the_system_clock_but_never_goes_back() {
        let dir = tempfile::tempdir().unwrap();
        let first = |stored, now| time(&started(dir.path(), now), stored, now);
        assert_eq!(
            [
                first(0, 0),
                first(5000, 5030),
                first(5000, 4995),
                first(5000, 1000)
            ],
            [1, 5030, 5000, 5059]
        );

        let clock = started(dir.path(), 5030);
        assert!(
            (5030..=5059).contains(&time(&clock, 5000, 5010)),
            "another replica may have given 5030"
        );

        let clock = started(dir.path(), 1000);
        clock
            .record(LOG, 5030, true, Duration::from_secs(5030))
            .unwrap();
        assert_eq!(
            [
                time(&clock, 5000, 1000),
                time(&clock, 5040, 1000),
                time(&clock, 5000, 5010)
            ],
            [5030, 5040, 5030]
        );
    }

    #[test]
    fn a_replays_time_outlasts_the_process_until_it_is_reset() {
        let dir = tempfile::tempdir().unwrap();
        let first = |stored, now| time(&started(dir.path(), now), stored, now);
        started(dir.path(), 5030)
            .record(LOG, 5030, true, Duration::from_secs(5030))
            .unwrap();
        started(dir.path(), 5005)
            .record([2; 32], 5005, true, Duration::from_secs(5005))
            .unwrap();
        assert_eq!(
            [first(5000, 5010), first(5000, 5040), first(100, 120)],
            [5030, 5040, 159]
        );

        // A head that this process stored has had no replay that it does not know of.
        let clock = started(dir.path(), 120);
        clock
            .record(LOG, 120, false, Duration::from_secs(120))
            .unwrap();
        assert_eq!(time(&clock, 120, 150), 150);

        reset(dir.path(), 120).unwrap();
        assert_eq!(first(100, 121), 121);
    }
}
