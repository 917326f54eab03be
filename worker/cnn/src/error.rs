//! What can go wrong, and what to do about it.

use crate::{Architecture, Device};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the loss or its gradient is not finite; lower the learning rate")]
    NotFinite,

    #[error("{architecture} takes crops of {least} to {most} pixels a side, not {side}")]
    Side { architecture: Architecture, side: u32, least: u32, most: u32 },
    #[error("{name} must be {allowed}, not {value}")]
    Setting { name: &'static str, allowed: &'static str, value: f64 },

    #[error("cannot use {device}: {reason}")]
    Unavailable { device: Device, reason: String },
    #[error(
        "the GPU is out of memory; put fewer images in a lane with more --lanes or a smaller \
         --batch, lower --size, or stop other programs on it"
    )]
    DeviceMemory,
    #[error("the device failed: {0}")]
    Execution(#[source] Box<dyn std::error::Error + Send + Sync>),
    #[error(
        "FIELDMARK_ISA is `{asked}`, but this processor offers {offered}; name one or unset it"
    )]
    InstructionSet { asked: String, offered: String },

    #[error("not a whole safetensors file: {0}")]
    Safetensors(#[from] safetensors::SafeTensorError),
    #[error("not a whole ONNX file: {0}")]
    Onnx(#[from] prost::DecodeError),
    #[error(
        "the file's format is `{found}`, but this build reads `{expected}`; \
         use the version of fieldmark that wrote it"
    )]
    Format { found: String, expected: &'static str },
    #[error("the weights have no tensor `{name}`; check that they were made for this model")]
    MissingTensor { name: String },
    #[error(
        "the weights have a tensor `{name}` that this model lacks; \
         check that they were made for this model"
    )]
    UnexpectedTensor { name: String },
    #[error(
        "tensor `{name}` has shape {found:?}, not {expected:?}; \
         check that the weights were made for this model"
    )]
    TensorShape { name: String, found: Vec<usize>, expected: Vec<usize> },
    #[error("tensor `{name}` holds {found} values; save the weights as F32")]
    TensorType { name: String, found: String },
    #[error("tensor `{name}` holds values that are not finite; use other weights")]
    TensorNotFinite { name: String },

    #[error("{bytes} bytes are not a whole number of {side}x{side} RGB images")]
    Pixels { bytes: usize, side: usize },
    #[error("a lane has {images} images, {labels} labels and {seeds} dropout seeds")]
    Lane { images: usize, labels: usize, seeds: usize },
    #[error("label {label} is not among the model's {classes} classes")]
    Label { label: u32, classes: usize },
    #[error("a gradient of {found} bytes does not fit this model, whose gradients take {expected}")]
    GradientLength { found: usize, expected: usize },
    #[error("the gradient covers no samples")]
    NoSamples,
}

impl Error {
    /// Fails with [`Error::Setting`] unless `valid`.
    pub(crate) fn require(
        valid: bool,
        name: &'static str,
        allowed: &'static str,
        value: f64,
    ) -> Result<(), Self> {
        valid.then_some(()).ok_or(Self::Setting { name, allowed, value })
    }
}
