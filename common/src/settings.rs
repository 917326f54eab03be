//! The settings that decide a training job's result.

use std::{fmt, str::FromStr};

use fieldmark_imaging::{CropSpec, Sampling};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Digest, InvalidName, Name};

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
choice! {
    /// A way to describe a picture by one vector.
    #[derive(PartialOrd, Ord)]
    Feature { Hsv, Hog, Sift, Cnn, Llc }
}
choice! {
    /// A published network whose features are used as they are.
    Pretrained { Resnet18, Resnet50, Dinov2Small }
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

/// The network that gives [`Feature::Cnn`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Backbone {
    Pretrained(Pretrained),
    /// The job that trained it.
    Trained(Name),
}

impl Backbone {
    pub const DEFAULT: Self = Self::Pretrained(Pretrained::Dinov2Small);
}

impl FromStr for Backbone {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        text.parse().map(Self::Pretrained).or_else(|_| text.parse().map(Self::Trained))
    }
}

impl fmt::Display for Backbone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pretrained(network) => network.fmt(f),
            Self::Trained(job) => job.fmt(f),
        }
    }
}

/// Made by [`TryFrom`] from the protocol's message, which describes each field. What the features
/// have no use for is unset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SvmSettings {
    /// Sorted, each once, and at least one.
    pub features: Vec<Feature>,
    pub backbone: Option<Backbone>,
    pub weights: Option<Digest>,
    pub segment_cnn: bool,
    pub augment: bool,
    pub uniform_weights: bool,
    pub c: Option<f64>,
    pub words: Option<u32>,
    pub validate: bool,
    pub seed: u64,
    /// `None` until the job's first workers decide it.
    pub precision: Option<Precision>,
}

impl SvmSettings {
    /// Those of the features that need a vocabulary.
    pub fn hand_made(&self) -> impl Iterator<Item = Feature> {
        self.features.iter().copied().filter(|&feature| feature != Feature::Cnn)
    }

    /// The job whose model is the backbone.
    pub fn backbone_job(&self) -> Option<&Name> {
        match &self.backbone {
            Some(Backbone::Trained(job)) => Some(job),
            _ => None,
        }
    }
}
