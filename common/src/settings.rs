//! The settings that decide a training job's result.

use fieldmark_imaging::{CropSpec, Sampling};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Digest, Name};

/// Declares an enum whose words are the same on the command line, in the store and in messages.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[derive(Display, EnumString, VariantNames)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case")]
        pub enum $name { $($variant),* }
    };
}

choice! { Architecture { Alexnet, Resnet18, Resnet34, Resnet50 } }
choice! { Method { Regionlet, Cnn } }
choice! { Optimizer { Adamw, Sgd } }
choice! { Precision { F32, Bf16 } }
choice! {
    /// Where the samplers get their boxes.
    Boxes { Annotations, None, Detected }
}
choice! {
    /// The course of the learning rate.
    Schedule { OneCycle, Steps }
}

impl Architecture {
    pub const DEFAULT: Self = Self::Resnet18;
}

/// Made by [`TryFrom`] from the protocol's message, which fills in defaults and checks ranges.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainSettings {
    pub model: Architecture,
    /// The pretrained weights, if any.
    pub weights: Option<Digest>,
    pub sampling: Sampling,
    pub boxes: Boxes,
    /// Set exactly when the boxes are detected.
    pub label_job: Option<Name>,
    pub size: u32,
    pub epochs: u32,
    pub batch: u32,
    pub lanes: u32,
    pub sync_every: u32,
    pub optimizer: Optimizer,
    pub lr: f64,
    pub schedule: Schedule,
    pub weight_decay: f64,
    pub label_smoothing: f64,
    pub seed: u64,
    /// `None` until the job's first workers decide it.
    pub precision: Option<Precision>,
}

impl TrainSettings {
    /// The boxes that place the test views.
    pub fn view_boxes(&self) -> Boxes {
        if self.sampling == Sampling::Uniform { Boxes::None } else { self.boxes }
    }

    pub fn crop(&self) -> CropSpec {
        let colour_noise = self.model == Architecture::Alexnet;
        CropSpec { sampling: self.sampling, side: self.size, colour_noise }
    }
}
