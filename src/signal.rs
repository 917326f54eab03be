//! Requests to stop.

use tokio::signal::unix::{SignalKind, signal};

/// Resolves at the next Ctrl-C or SIGTERM after this call. From the first call on, neither ends the
/// process by itself.
pub fn stop_requested() -> impl Future<Output = ()> {
    let [mut interrupt, mut terminate] = [SignalKind::interrupt(), SignalKind::terminate()]
        .map(|kind| signal(kind).expect("these signals can be caught"));
    async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
