//! What fitting a range of classes leaves for the merge.

use serde::{Deserialize, Serialize};

use crate::{Error, stored::Stored};

/// The SVMs of a range of classes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The fingerprint of the problem that it belongs to.
    pub(crate) problem: u64,
    /// μ of each channel, with the kernel method.
    pub(crate) mean_distances: Vec<f32>,
    pub(crate) machines: Vec<Machine>,
}

/// One class against the rest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Machine {
    pub class: usize,
    /// Of each channel. They sum to 1.
    pub weights: Vec<f32>,
    /// β for each training row, or with the linear method the weight of each mapped value.
    pub coefficients: Vec<f32>,
    pub bias: f32,
    /// The decision values of the training set's probes, from before it was trained on them.
    pub probed: Vec<f32>,
}

impl Stored for Part {
    const MAGIC: &[u8; 4] = b"FMSP";
    const NAME: &str = "part of an SVM";
}

impl Part {
    pub fn to_bytes(&self) -> Vec<u8> {
        self.write()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(bytes)
    }
}
