//! The messages that wait for a slow key.

use std::collections::VecDeque;

use parking_lot::{Condvar, Mutex};

/// Of each priority, so that replays cannot take the room of growth.
pub(super) const MAX_WAITING: usize = 4096;

/// Only a log can grow its tree, whereas anyone can replay a public checkpoint. So growth is signed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Growth,
    Replay,
}

pub(super) struct Queue<T> {
    waiting: Mutex<Waiting<T>>,
    changed: Condvar,
}

struct Waiting<T> {
    growth: VecDeque<T>,
    replays: VecDeque<T>,
    is_closed: bool,
}

impl<T> Queue<T> {
    pub(super) fn new() -> Self {
        Self {
            waiting: Mutex::new(Waiting {
                growth: VecDeque::new(),
                replays: VecDeque::new(),
                is_closed: false,
            }),
            changed: Condvar::new(),
        }
    }

    /// Says whether there was room.
    pub(super) fn push(&self, job: T, priority: Priority) -> bool {
        let mut waiting = self.waiting.lock();
        let jobs = match priority {
            Priority::Growth => &mut waiting.growth,
            Priority::Replay => &mut waiting.replays,
        };
        let has_room = jobs.len() < MAX_WAITING;
        if has_room {
            jobs.push_back(job);
            self.changed.notify_one();
        }
        has_room
    }

    /// Blocks until there is a job, or the queue is closed.
    pub(super) fn pop(&self) -> Option<T> {
        let mut waiting = self.waiting.lock();
        while !waiting.is_closed {
            if let Some(job) = waiting
                .growth
                .pop_front()
                .or_else(|| waiting.replays.pop_front())
            {
                return Some(job);
            }
            self.changed.wait(&mut waiting);
        }
        None
    }

    pub(super) fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_passes_a_full_queue_of_replays() {
        let queue = Queue::new();
        assert!((0..MAX_WAITING).all(|_| queue.push("replay", Priority::Replay)));
        assert!(!queue.push("replay", Priority::Replay));
        assert!(queue.push("growth", Priority::Growth));
        assert_eq!([queue.pop(), queue.pop()], [Some("growth"), Some("replay")]);
        queue.close();
        assert_eq!(queue.pop(), None);
    }
}
