//! Convolution by its definition, for any shape.

mod sweep;
mod weights;

pub use sweep::{Job, values_read};
pub use weights::WeightSum;
