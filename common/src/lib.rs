//! What fieldmark's clients, coordinator and workers share.

pub mod access;
pub mod batches;
mod blob;
pub mod client;
mod content;
pub mod dataset;
mod digest;
pub mod document;
pub mod job;
pub mod labels;
pub mod layout;
pub mod ledger;
pub mod log;
pub mod model;
mod name;
pub mod settings;
pub mod spec;
pub mod store;
pub mod task;
pub mod wire;

pub use blob::Blob;
pub use digest::Digest;
pub use name::{InvalidName, Name};
pub use store::Store;

/// Starts `work` at once, off the async threads.
pub fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let task = tokio::task::spawn_blocking(work);
    async {
        match task.await.map_err(|ended| ended.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop this task too.
            Err(Err(_)) => std::future::pending().await,
        }
    }
}
