//! Jobs, as the log records them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Digest,
    batches::Batches,
    dataset::Split,
    settings::{Precision, TrainSettings},
};

/// Everything that decides a job's result. Inputs are pinned by digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobSpec {
    Train(TrainSpec),
    Evaluate(EvaluateSpec),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainSpec {
    pub dataset: Digest,
    /// Labelled images in the training split.
    pub train_images: u64,
    /// Labelled images in the test split.
    pub test_images: u64,
    pub settings: TrainSettings,
}

impl TrainSpec {
    pub fn batches(&self) -> Batches {
        Batches::new(self.train_images, &self.settings)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvaluateSpec {
    /// The job that trained the model.
    pub model: crate::Name,
    pub test: Test,
}

/// A model, and the labelled images of one split to test it on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    /// The model's [card](crate::model::ModelCard).
    pub model: Blob,
    pub dataset: Digest,
    pub split: Split,
    pub images: u64,
}

/// How a job is run. None of this changes its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunOptions {
    pub min_workers: u32,
    pub checkpoint_seconds: u32,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self { min_workers: 1, checkpoint_seconds: 60 }
    }
}

/// What training has measured so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub seconds: f64,
    /// The most workers that shared one step.
    pub workers: u32,
    pub epochs: Vec<EpochProgress>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EpochProgress {
    pub images: u64,
    /// Summed over the images.
    pub loss: f64,
}

/// The state at the start of `round`. It is recorded only once that round's loss proved finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub round: u64,
    pub blob: Blob,
    pub progress: Progress,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainedModel {
    pub card: Blob,
    pub weights_sha256: Digest,
    pub progress: Progress,
}

/// The fields are those of the protocol's `Scores`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    pub images: u64,
    pub top1: f64,
    pub top5: f64,
    pub mean_class_accuracy: f64,
    pub true_boxes: u64,
    pub unknown_class_images: u64,
}

/// A stage whose parts any worker can do in any order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum MapStage {
    Predict,
    Score,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartOutput {
    Blob(Blob),
    Scores(Scores),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done { scores: Option<Scores>, workers: u32 },
    Failed(String),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// How many jobs were accepted before it.
    pub order: u64,
    pub spec: JobSpec,
    pub options: RunOptions,
    /// Set when the job first runs.
    pub precision: Option<Precision>,
    /// The last two at most, oldest first.
    pub checkpoints: Vec<Checkpoint>,
    pub model: Option<TrainedModel>,
    /// The finished parts of each stage, until the job is done.
    pub parts: BTreeMap<MapStage, BTreeMap<u64, PartOutput>>,
    pub ending: Option<Ending>,
}

impl Job {
    pub fn has_started(&self) -> bool {
        self.precision.is_some()
    }

    pub fn is_done(&self) -> bool {
        matches!(self.ending, Some(Ending::Done { .. }))
    }
}
