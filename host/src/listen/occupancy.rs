//! What a listener's connections hold, and who gives way when there is no room.
//!
//! Turning newcomers away would let anyone shut honest clients out by stalling. So the connection that has gone longest
//! without an answer makes way for a new one, and the one that holds the most bytes makes way for new bytes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::task::AbortHandle;

const MAX_CONNECTIONS: usize = 2048;
/// For the requests being read or handled, and the replies being sent.
const MAX_HELD_BYTES: usize = 32 << 20;
/// How much of its largest exchange a connection's buffers keep room for, since they never shrink.
const MAX_KEPT_BYTES: usize = 32 << 10;
/// Longer than the minute for which load balancers keep an idle connection.
const MAX_SECONDS_UNANSWERED: u64 = 75;

pub(super) struct Occupancy {
    max_connections: usize,
    connections: Mutex<HashMap<u64, Connection>>,
    admitted: AtomicU64,
    /// Counts sweeps, which are a second apart.
    seconds: AtomicU64,
    held: AtomicUsize,
}

struct Connection {
    usage: Arc<Usage>,
    task: AbortHandle,
}

struct Usage {
    answered_at: AtomicU64,
    held: AtomicUsize,
}

impl Occupancy {
    pub fn new() -> Arc<Self> {
        // The store and the other listeners need descriptors too.
        let descriptors = getrlimit(Resource::Nofile)
            .current
            .and_then(|limit| usize::try_from(limit / 3).ok());
        Arc::new(Self {
            max_connections: descriptors.unwrap_or(usize::MAX).clamp(1, MAX_CONNECTIONS),
            connections: Mutex::default(),
            admitted: AtomicU64::new(0),
            seconds: AtomicU64::new(0),
            held: AtomicUsize::new(0),
        })
    }

    /// A seat that is counted but never closed.
    pub fn seat(self: &Arc<Self>) -> Arc<Seat> {
        let usage = Usage {
            answered_at: self.seconds.load(Relaxed).into(),
            held: 0.into(),
        };
        Arc::new(Seat {
            occupancy: self.clone(),
            number: self.admitted.fetch_add(1, Relaxed),
            usage: Arc::new(usage),
            unanswered: 0.into(),
            kept: 0.into(),
        })
    }

    /// Seats the connection whose task `spawn` starts.
    pub fn admit(self: &Arc<Self>, spawn: impl FnOnce(Arc<Seat>) -> AbortHandle) {
        if self.connections.lock().len() >= self.max_connections {
            self.close_stalest();
        }
        let seat = self.seat();
        let connection = Connection {
            usage: seat.usage.clone(),
            task: spawn(seat.clone()),
        };
        self.connections.lock().insert(seat.number, connection);
    }

    /// Closes the connections that have gone too long without an answer.
    pub fn sweep(&self) {
        let oldest = self
            .seconds
            .fetch_add(1, Relaxed)
            .saturating_sub(MAX_SECONDS_UNANSWERED);
        self.close_where(|usage| usage.answered_at.load(Relaxed) < oldest);
    }

    pub fn close_all(&self) {
        self.close_where(|_| true);
    }

    pub fn close_stalest(&self) {
        let age = |(&number, connection): (&u64, &Connection)| {
            (connection.usage.answered_at.load(Relaxed), number)
        };
        let stalest = self.connections.lock().iter().map(age).min();
        if let Some((_, number)) = stalest {
            self.close(number);
        }
    }

    /// Closes the connections that hold the most until the rest fit, and says whether `seat` is still open.
    fn make_room(&self, seat: u64) -> bool {
        let weight =
            |(&number, open): (&u64, &Connection)| (open.usage.held.load(Relaxed), Reverse(number));
        loop {
            let connections = self.connections.lock();
            // What closed connections still hold is about to be freed, so it is left out.
            let held: usize = connections.iter().map(|entry| weight(entry).0).sum();
            match connections.iter().map(weight).max() {
                Some((_, Reverse(heaviest))) if held > MAX_HELD_BYTES => {
                    drop(connections);
                    self.close(heaviest);
                }
                _ => return connections.contains_key(&seat),
            }
        }
    }

    fn close(&self, number: u64) {
        let connection = self.connections.lock().remove(&number);
        if let Some(connection) = connection {
            connection.task.abort();
        }
    }

    fn close_where(&self, condition: impl Fn(&Usage) -> bool) {
        let closed: Vec<_> = self
            .connections
            .lock()
            .extract_if(|_, connection| condition(&connection.usage))
            .collect();
        closed
            .into_iter()
            .for_each(|(_, connection)| connection.task.abort());
    }
}

/// One connection's place, given up when dropped.
pub(super) struct Seat {
    occupancy: Arc<Occupancy>,
    number: u64,
    usage: Arc<Usage>,
    /// Bytes read since the last answer, which TLS or HTTP may be holding for a message that never ends.
    unanswered: AtomicUsize,
    kept: AtomicUsize,
}

impl Seat {
    pub fn received(&self, bytes: usize) {
        self.hold(bytes);
        self.unanswered.fetch_add(bytes, Relaxed);
    }

    /// `reply` is the length of the answer.
    pub fn answered(&self, reply: usize) {
        self.received(reply.min(MAX_KEPT_BYTES));
        self.usage
            .answered_at
            .store(self.occupancy.seconds.load(Relaxed), Relaxed);
        let read = self.unanswered.swap(0, Relaxed);
        let kept = read.min(MAX_KEPT_BYTES);
        self.release(read - kept.saturating_sub(self.kept.fetch_max(kept, Relaxed)));
    }

    /// Says whether there is room.
    fn hold(&self, bytes: usize) -> bool {
        self.usage.held.fetch_add(bytes, Relaxed);
        self.occupancy.held.fetch_add(bytes, Relaxed) + bytes <= MAX_HELD_BYTES
            || self.occupancy.make_room(self.number)
    }

    fn release(&self, bytes: usize) {
        self.usage.held.fetch_sub(bytes, Relaxed);
        self.occupancy.held.fetch_sub(bytes, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.release(self.unanswered.load(Relaxed) + self.kept.load(Relaxed));
        self.occupancy.connections.lock().remove(&self.number);
    }
}

/// Bytes held for one request or reply, until this is dropped.
pub(super) struct Charge {
    seat: Arc<Seat>,
    bytes: usize,
}

impl Charge {
    pub fn new(seat: Arc<Seat>) -> Self {
        Self { seat, bytes: 0 }
    }

    /// Counts `bytes` more, and says whether there is room for them. One charge counts for at most half the budget, so
    /// that a reply of any size can be sent.
    pub fn add(&mut self, bytes: usize) -> bool {
        let bytes = bytes.min((MAX_HELD_BYTES / 2).saturating_sub(self.bytes));
        self.bytes += bytes;
        self.seat.hold(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.seat.release(self.bytes);
    }
}
