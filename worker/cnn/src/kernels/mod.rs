//! The tuned CPU kernels, on plain slices in channels-last order. Nothing here knows burn.
//!
//! Each kernel is written once over [`simd::Simd`] and [`Element`], and runs on the current rayon
//! pool. The order of every sum is fixed by the shapes alone, so no result depends on the number
//! of threads.

mod buffer;
mod element;
mod geometry;
pub mod response;
pub mod simd;

pub use buffer::{Buffer, Pool};
pub use element::Element;
pub use geometry::{Geometry, slide};
pub use simd::Isa;
