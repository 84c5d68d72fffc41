//! What one poll hands to a source, and what the source tells it in return.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;

use crate::clock::Clock;
use crate::ledger::Ledger;
use crate::progress::Progress;
use crate::store::Store;
use crate::tree::Unreadable;

const MAX_PROBLEMS: usize = 10;

pub struct Poll<'a> {
    store: &'a Store,
    clock: Clock,
    pub progress: &'a Progress,
    answered: AtomicBool,
    advanced: AtomicBool,
    problems: Mutex<Vec<String>>,
    retry_after: Mutex<Duration>,
}

impl<'a> Poll<'a> {
    pub(crate) fn new(store: &'a Store, clock: Clock, progress: &'a Progress) -> Self {
        Self {
            store,
            clock,
            progress,
            answered: false.into(),
            advanced: false.into(),
            problems: Mutex::default(),
            retry_after: Mutex::default(),
        }
    }

    /// Runs one transaction. It is cheap: the monitor syncs before anything is published or alerted.
    pub fn write<T>(&self, work: impl FnOnce(&Ledger<'_>) -> Result<T>) -> Result<T> {
        self.store.write(self.clock, work)
    }

    /// The log is up, so the time until the next poll counts toward windows.
    pub fn log_answered(&self) {
        self.answered.store(true, Ordering::Relaxed);
    }

    /// The poll got further, by something that the log cannot just make up or repeat. One that does not is given up.
    pub fn advanced(&self) {
        self.advanced.store(true, Ordering::Relaxed);
    }

    pub(crate) fn take_advance(&self) -> bool {
        self.advanced.swap(false, Ordering::Relaxed)
    }

    /// Something could not be checked, so this poll gives no fresh clean report. `problem` is shown to the operator.
    pub fn unfinished(&self, problem: impl ToString) {
        let mut problems = self.problems.lock();
        if problems.len() < MAX_PROBLEMS {
            problems.push(problem.to_string());
        }
    }

    /// Holds the next poll back if the server asked for that.
    pub(crate) fn heed(&self, problem: &Unreadable) {
        if let Unreadable::Fetch { error, .. } = problem {
            let mut retry_after = self.retry_after.lock();
            *retry_after = error.retry_after().unwrap_or_default().max(*retry_after);
        }
    }

    /// Leaves the poll unfinished for want of something that the log did not serve.
    pub(crate) fn lacks(&self, problem: &Unreadable) {
        self.heed(problem);
        self.unfinished(problem);
    }

    pub fn has_read_everything(&self) -> bool {
        self.problems.lock().is_empty()
    }

    pub(crate) fn clock(&self) -> Clock {
        let mut clock = self.clock;
        clock.answered = self.answered.load(Ordering::Relaxed);
        clock
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        self.problems.lock().clone()
    }

    pub(crate) fn retry_after(&self) -> Duration {
        *self.retry_after.lock()
    }
}
