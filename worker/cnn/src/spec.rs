//! What to build and how to train it.

use std::fmt;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Architecture {
    AlexNet,
    ResNet18,
    ResNet34,
    ResNet50,
}

impl Architecture {
    /// Checks that the network can take square images of this side.
    pub fn check_side(self, side: u32) -> Result<(), Error> {
        // Below the least, the last feature map would have less than one pixel to itself.
        let least = if self == Self::AlexNet { 63 } else { 32 };
        let most = 1024;
        if (least..=most).contains(&side) {
            return Ok(());
        }
        Err(Error::Side { architecture: self, side, least, most })
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AlexNet => "alexnet",
            Self::ResNet18 => "resnet18",
            Self::ResNet34 => "resnet34",
            Self::ResNet50 => "resnet50",
        })
    }
}

/// The type of activations and gradients. Every device can run either.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Precision {
    F32,
    /// Mixed precision: sums, master weights, optimiser state and the head stay f32.
    Bf16,
}

/// Evaluates an expression with `$element` naming the type of a [`Precision`].
macro_rules! with_element {
    ($precision:expr, $element:ident => $body:expr) => {
        match $precision {
            $crate::Precision::F32 => {
                type $element = f32;
                $body
            }
            $crate::Precision::Bf16 => {
                type $element = half::bf16;
                $body
            }
        }
    };
}
pub(crate) use with_element;

impl Precision {
    /// Of one value.
    pub(crate) fn bytes(self) -> usize {
        with_element!(self, T => size_of::<T>())
    }
}

/// Neither optimiser decays norms or biases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Optimizer {
    /// As in PyTorch: β₁ = 0.9, β₂ = 0.999, ε = 10⁻⁸, decoupled decay.
    AdamW,
    /// Momentum 0.9, no dampening, L2 decay.
    Sgd,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkSpec {
    pub architecture: Architecture,
    pub classes: usize,
    /// The side of the square input, in pixels.
    pub side: u32,
    pub precision: Precision,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainSpec {
    pub network: NetworkSpec,
    pub optimizer: Optimizer,
    pub weight_decay: f32,
    pub label_smoothing: f32,
    /// Decides the initial weights.
    pub seed: u64,
    /// The steps that are summed into each gradient that is applied.
    pub sync_every: u32,
}
