//! A value that follows its files, for certificates and tokens that are renewed while we run.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

const FRESH_FOR: Duration = Duration::from_secs(1);

pub(crate) struct Reloading<T> {
    load: Box<dyn Fn() -> Result<T> + Send + Sync>,
    latest: Mutex<Latest<T>>,
}

struct Latest<T> {
    value: T,
    tried: Instant,
    failing: bool,
}

impl<T: Clone> Reloading<T> {
    pub fn new(load: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        let latest = Latest {
            value: load()?,
            tried: Instant::now(),
            failing: false,
        };
        Ok(Self {
            load: Box::new(load),
            latest: Mutex::new(latest),
        })
    }

    /// The last value that loaded: a renewal that is half written changes nothing.
    pub fn get(&self) -> T {
        let mut latest = self.latest.lock();
        if latest.tried.elapsed() >= FRESH_FOR {
            let loaded = (self.load)();
            latest.tried = Instant::now();
            let was_failing = std::mem::replace(&mut latest.failing, loaded.is_err());
            match loaded {
                Ok(value) => latest.value = value,
                Err(error) if !was_failing => {
                    tracing::warn!("{error:#}; keeping what was loaded before")
                }
                Err(_) => {}
            }
        }
        latest.value.clone()
    }
}

impl<T> fmt::Debug for Reloading<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Reloading(..)")
    }
}
