//! One transaction on a monitor's store. A rule's state, the cursor, findings and their alerts all go through it, so a
//! crash loses none of them without the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use crate::clock::WallClock;
use crate::findings::{Alerts, Findings, WindowClock};
use crate::store::{Db, Store};

pub struct Transaction<'a> {
    pub db: Db<'a>,
    pub findings: Findings<'a>,
    pub clock: &'a WindowClock,
    /// When the transaction began, in Unix seconds.
    pub now: u64,
}

/// Begins transactions, and sees to it that a new finding is on disk before anyone hears of it.
pub struct Writer {
    pub store: Store,
    pub alerts: Alerts,
    pub wall_clock: Arc<dyn WallClock>,
    has_news: AtomicBool,
}

impl Writer {
    pub fn new(store: Store, alerts: Alerts, wall_clock: Arc<dyn WallClock>) -> Self {
        Self {
            store,
            alerts,
            wall_clock,
            has_news: AtomicBool::new(false),
        }
    }

    /// A transaction that is part of no poll.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.write_in_poll(&WindowClock::default(), work)
    }

    pub(super) fn write_in_poll<T>(
        &self,
        clock: &WindowClock,
        work: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let (outcome, has_news) = self.store.write(|db| {
            let now = self.wall_clock.since_epoch();
            let findings = Findings::new(db, &self.alerts, clock, now);
            let tx = Transaction {
                db,
                findings,
                clock,
                now: now.as_secs(),
            };
            Ok((work(&tx)?, tx.findings.have_changed()))
        })?;
        if has_news {
            self.store.sync()?;
            self.has_news.store(true, Ordering::Relaxed);
            self.alerts.wake.notify_one();
        }
        Ok(outcome)
    }

    /// Whether findings have changed since this was last asked.
    pub fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Relaxed)
    }
}
