//! Stopping on request, and not on SIGHUP, which `systemctl reload` and log rotation send.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process at once. SIGHUP is only logged.
pub fn shutdown() -> CancellationToken {
    if let Ok(mut hangups) = signal(SignalKind::hangup()) {
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                tracing::info!("SIGHUP changes nothing here: only `onlooker run` reloads");
            }
        });
    }
    cancelled_by_signals()
}

/// As [`shutdown`], for a caller that acts on SIGHUP.
pub fn shutdown_and_hangups() -> io::Result<(CancellationToken, Signal)> {
    Ok((cancelled_by_signals(), signal(SignalKind::hangup())?))
}

fn cancelled_by_signals() -> CancellationToken {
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
