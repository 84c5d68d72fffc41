//! Swaps on their way to the store's thread.
//!
//! A commit costs more CPU than a checkpoint does. So a swap waits for the requests that can run right now, and for
//! nothing else: on an idle witness it goes at once.

use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::worker::{Job, Swap};

/// Waiting for more would leave the processors idle during the fsync.
const ENOUGH: usize = 16;

pub struct Gathering {
    swaps: Mutex<Vec<Swap>>,
    queue: mpsc::WeakSender<Job>,
}

impl Gathering {
    pub fn new(queue: &mpsc::Sender<Job>) -> Arc<Self> {
        Arc::new(Self {
            swaps: Mutex::default(),
            queue: queue.downgrade(),
        })
    }

    pub fn add(self: &Arc<Self>, swap: Swap) {
        let mut swaps = self.swaps.lock();
        swaps.push(swap);
        if swaps.len() == 1 {
            // Its own task, since a request is dropped when its client hangs up.
            tokio::spawn(self.clone().send_when_settled());
        } else if swaps.len() >= ENOUGH
            && let Some(queue) = self.queue.upgrade()
            && let Ok(room) = queue.try_reserve()
        {
            let full = mem::take(&mut *swaps);
            drop(swaps);
            room.send(Job::Swaps(full));
        }
    }

    async fn send_when_settled(self: Arc<Self>) {
        let mut seen = 1;
        let swaps = loop {
            tokio::task::yield_now().await;
            let mut swaps = self.swaps.lock();
            if swaps.len() <= mem::replace(&mut seen, swaps.len()) {
                break mem::take(&mut *swaps);
            }
        };
        if let Some(queue) = self.queue.upgrade().filter(|_| !swaps.is_empty()) {
            let _ = queue.send(Job::Swaps(swaps)).await;
        }
    }
}
