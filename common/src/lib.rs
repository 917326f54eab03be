//! What fieldmark's clients, coordinator and workers share.

pub mod batches;
mod blob;
pub mod client;
pub mod dataset;
mod digest;
pub mod document;
pub mod job;
pub mod layout;
pub mod ledger;
pub mod log;
pub mod model;
mod name;
pub mod settings;
pub mod store;
pub mod task;
pub mod wire;

pub use blob::Blob;
pub use digest::Digest;
pub use name::{InvalidName, Name};
pub use store::Store;
