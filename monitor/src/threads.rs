//! Where work that blocks is done. On a runtime with one thread it is done in place, so that a simulation is repeatable.

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::oneshot;

fn has_other_threads() -> bool {
    Handle::try_current()
        .is_ok_and(|runtime| runtime.runtime_flavor() == RuntimeFlavor::MultiThread)
}

/// Runs `work`, which waits for the disk, while other tasks move to another thread.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    if has_other_threads() {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// Runs `work` on the cores that all logs share, in the order of arrival.
pub async fn on_shared_cores<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    if !has_other_threads() {
        return Some(work());
    }
    let (done, result) = oneshot::channel();
    // The poll may have ended in the meantime, and then nobody wants the result.
    rayon::spawn_fifo(move || _ = done.send(work()));
    result.await.ok()
}
