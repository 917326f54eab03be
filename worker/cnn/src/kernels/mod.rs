//! The tuned CPU kernels, on plain slices in channels-last order. Nothing here knows burn.
//!
//! Each kernel is written once over [`simd::Simd`] and [`Element`], and runs on the current rayon
//! pool. The order of every sum is fixed by the shapes alone, so no result depends on the number
//! of threads.

mod buffer;
mod convolve;
mod direct;
mod disjoint;
mod element;
mod geometry;
mod norm;
mod pack;
mod patches;
mod plan;
mod pooling;
pub mod response;
pub mod simd;
mod target;
#[cfg(test)]
mod tests;
mod tile;
mod tokens;
mod winograd;

pub use buffer::{ALIGNMENT, Buffer, Pool};
pub use element::Element;
pub use geometry::{Geometry, Shape, slide};
pub use norm::{Affine, Mask, Moments};
pub use pack::Packed;
pub use pooling::Pooling;
pub use simd::Isa;
pub use target::Finish;
pub use tokens::{HEAD_WIDTH, Output};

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

fn count_images<T>(values: &[T], per_image: usize) -> usize {
    assert!(!values.is_empty() && values.len().is_multiple_of(per_image));
    values.len() / per_image
}
