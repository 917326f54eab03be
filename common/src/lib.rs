//! What fieldmark's clients, coordinator and workers share.

pub mod dataset;
mod digest;
mod name;
pub mod store;

pub use digest::Digest;
pub use name::{InvalidName, Name};
pub use store::Store;
