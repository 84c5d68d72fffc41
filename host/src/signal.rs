//! Stopping on request.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process at once.
pub fn shutdown() -> CancellationToken {
    let token = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        // Where no handler can be set, the signal keeps its default action, and every store survives that.
        let Ok(mut signals) = signal(kind) else {
            continue;
        };
        let token = token.clone();
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
            if signals.recv().await.is_some() {
                std::process::exit(128 + kind.as_raw_value());
            }
        });
    }
    token
}
