//! What is stored beside a model's weights.

use serde::{Deserialize, Serialize};

use crate::{
    Blob,
    document::Document,
    settings::{Boxes, SvmSettings, TrainSettings},
};

/// All that it takes to use a trained classifier network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModelCard {
    /// A safetensors file under timm's names.
    pub weights: Blob,
    /// In the order of the logits.
    pub classes: Vec<String>,
    /// What it was trained with, which also decides its test views.
    pub settings: TrainSettings,
    /// The card of the detector that places those views.
    pub detector: Option<Blob>,
}

/// All that it takes to use SVMs on frozen features.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SvmCard {
    pub svm: Blob,
    /// In the order of the margins.
    pub classes: Vec<String>,
    pub settings: SvmSettings,
    /// One for each hand-made feature.
    pub vocabularies: Vec<Blob>,
    /// The card of a backbone that a job trained.
    pub backbone: Option<Blob>,
    /// The version of what the backbone was shown of a picture.
    pub views: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ClassifierCard {
    Network(ModelCard),
    Svm(SvmCard),
}

impl ClassifierCard {
    /// Sorted.
    pub fn classes(&self) -> &[String] {
        match self {
            Self::Network(ModelCard { classes, .. }) | Self::Svm(SvmCard { classes, .. }) => {
                classes
            }
        }
    }

    /// The boxes that place the test views.
    pub fn view_boxes(&self) -> Boxes {
        match self {
            Self::Network(card) => card.settings.view_boxes(),
            Self::Svm(_) => Boxes::None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DetectorCard {
    pub weights: Blob,
    /// What a CNN was trained with; `None` for Regionlets.
    pub network: Option<TrainSettings>,
}

impl Document for DetectorCard {
    const FORMAT: u32 = 1;
}

impl Document for ModelCard {
    const FORMAT: u32 = 1;
}

impl Document for ClassifierCard {
    const FORMAT: u32 = ModelCard::FORMAT;
}
