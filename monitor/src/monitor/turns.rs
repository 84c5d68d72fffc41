//! A node's monitors take turns to poll, since each poll under way holds a thread and its store's caches.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::Semaphore;

static TURNS: Semaphore = Semaphore::const_new(32);
/// A poll that takes longer goes on without its turn, so a slow or hostile log keeps nobody waiting.
const LONGEST_TURN: Duration = Duration::from_secs(1);

pub(super) async fn in_turn<T>(poll: impl Future<Output = T>) -> T {
    let (turn, mut poll) = (TURNS.acquire().await, pin!(poll));
    if let Ok(outcome) = tokio::time::timeout(LONGEST_TURN, poll.as_mut()).await {
        return outcome;
    }
    drop(turn);
    poll.await
}
