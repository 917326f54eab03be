//! What a user may choose about training.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub weighting: Weighting,
    /// The price C of a margin's violation. By default, 10 with kernels and 1 without.
    pub cost: Option<f32>,
    /// By default, kernels if they fit in [`KERNEL_MEMORY`](crate::KERNEL_MEMORY).
    pub method: Option<Method>,
    /// Orders the rows for the linear method. The kernel method has no use for chance.
    pub seed: u64,
}

/// How much each channel counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Weighting {
    #[default]
    Learnt,
    Uniform,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// Holds a kernel matrix for each channel.
    Kernel,
    /// Holds one page of rows at a time.
    Linear,
}

impl Method {
    pub(crate) fn default_cost(self) -> f32 {
        match self {
            Self::Kernel => 10.0,
            Self::Linear => 1.0,
        }
    }
}
