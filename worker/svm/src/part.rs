//! What fitting a range of classes leaves for the merge.

use fieldmark_envelope::Format;
use serde::{Deserialize, Serialize};

use crate::{Error, model};

const FORMAT: Format = Format { magic: b"FMSP", name: "part of an SVM", ..model::FORMAT };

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

impl Part {
    pub fn to_bytes(&self) -> Vec<u8> {
        FORMAT.write(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Ok(FORMAT.read(bytes)?)
    }
}
