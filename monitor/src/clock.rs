//! Where the monitor gets the date from. Pauses and time-outs use tokio's clock, which a test can stop as well.

use std::time::Duration;

pub trait WallClock: Send + Sync {
    /// The time since 1970.
    fn since_epoch(&self) -> Duration;

    /// The same in whole seconds.
    fn now(&self) -> u64 {
        self.since_epoch().as_secs()
    }
}

pub(crate) struct SystemClock;

impl WallClock for SystemClock {
    fn since_epoch(&self) -> Duration {
        onlooker_host::time::since_epoch()
    }
}
