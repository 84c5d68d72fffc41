//! Only so many of a node's monitors poll at once, since each poll under way holds a thread and its store's caches.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;

static SLOTS: Semaphore = Semaphore::const_new(32);
/// A poll that takes longer goes on without its slot, so a slow or hostile log keeps nobody waiting.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

pub(super) async fn in_a_slot<T>(poll: impl Future<Output = T>) -> T {
    let slot = SLOTS.acquire().await;
    let mut poll = pin!(poll);
    if let Ok(outcome) = tokio::time::timeout(LONGEST_HOLD, poll.as_mut()).await {
        return outcome;
    }
    drop(slot);
    poll.await
}
