//! The tuned CPU kernels, on plain slices in channels-last order. Nothing here knows burn.
//!
//! Each kernel is written once over [`simd::Simd`] and [`Element`], and runs on the current rayon
//! pool. The order of every sum is fixed by the shapes alone, so no result depends on the number
//! of threads.

mod buffer;
mod convolve;
mod disjoint;
mod element;
mod geometry;
mod norm;
mod pack;
mod plan;
mod pooling;
pub mod response;
pub mod simd;
#[cfg(test)]
mod tests;
mod tile;
mod weight_gradient;

pub use buffer::{ALIGNMENT, Buffer, Pool};
pub use convolve::Finish;
pub use element::Element;
pub use geometry::{Geometry, Shape, slide};
pub use norm::{Affine, Mask, Moments};
pub use pack::Packed;
pub use pooling::Pooling;
pub use simd::Isa;

/// What the kernels run with. They are its methods.
pub struct Cpu {
    isa: Isa,
    pub pool: Pool,
    /// Apart from `pool`, since packed weights outlive activations.
    packing_pool: Pool,
    plans: plan::Plans,
}

impl Cpu {
    pub fn new(isa: Isa) -> Self {
        Self {
            isa,
            pool: Pool::default(),
            packing_pool: Pool::default(),
            plans: plan::Plans::default(),
        }
    }
}
