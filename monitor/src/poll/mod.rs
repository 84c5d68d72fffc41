//! What one poll hands to a kind of log, and what that tells it in return.

mod progress;
#[cfg(test)]
pub mod testing;
mod transaction;

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use parking_lot::Mutex;

pub use self::progress::Progress;
pub use self::transaction::{Transaction, Writer};
use crate::fetch::Unreadable;
use crate::findings::WindowClock;

const MAX_PROBLEMS: usize = 10;

pub struct Poll<'a> {
    writer: &'a Writer,
    clock: WindowClock,
    pub progress: &'a Progress,
    answered: AtomicBool,
    advanced: AtomicBool,
    problems: Mutex<Vec<String>>,
}

impl<'a> Poll<'a> {
    pub fn new(writer: &'a Writer, clock: WindowClock, progress: &'a Progress) -> Self {
        Self {
            writer,
            clock,
            progress,
            answered: false.into(),
            advanced: false.into(),
            problems: Mutex::default(),
        }
    }

    /// Runs one transaction. It is cheap: the monitor syncs before anything is published or alerted.
    pub fn write<T>(&self, work: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.writer.write_in_poll(&self.clock, work)
    }

    /// The log is up, so the time until the next poll counts toward windows.
    pub fn log_answered(&self) {
        self.answered.store(true, Ordering::Relaxed);
    }

    /// The poll got further, by something that the log cannot just make up or repeat. One that does not is given up.
    pub fn advanced(&self) {
        self.advanced.store(true, Ordering::Relaxed);
    }

    pub fn take_advance(&self) -> bool {
        self.advanced.swap(false, Ordering::Relaxed)
    }

    /// Something could not be checked, so this poll gives no fresh clean report. `problem` is shown to the operator.
    pub fn unfinished(&self, problem: impl ToString) {
        let mut problems = self.problems.lock();
        if problems.len() < MAX_PROBLEMS {
            problems.push(problem.to_string());
        }
    }

    /// Leaves the poll unfinished for want of something that the log did not serve.
    pub fn lacks(&self, problem: &Unreadable) {
        self.unfinished(problem);
    }

    pub fn has_read_everything(&self) -> bool {
        self.problems.lock().is_empty()
    }

    pub fn clock(&self) -> WindowClock {
        let mut clock = self.clock.clone();
        clock.answered = self.answered.load(Ordering::Relaxed);
        clock
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().clone()
    }
}
