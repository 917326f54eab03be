//! What is stored beside a model's weights.

use serde::{Deserialize, Serialize};

use crate::{Blob, document::Document, settings::TrainSettings};

/// All that it takes to use a trained classifier.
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
