//! Jobs, as the log records them.

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};

use crate::{Blob, Digest, batches::Batches, settings::Precision, spec::JobSpec};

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
    /// By each round's slowest worker.
    pub spent: Spent,
}

impl Progress {
    /// Counts one round. Its summed loss is spread evenly over its images.
    pub fn add_round(&mut self, batches: &Batches, round: u64, loss: f64, spent: Spent) {
        let images: u64 = batches.steps_of(round).map(|step| batches.images_in(step)).sum();
        for step in batches.steps_of(round) {
            let (epoch, in_step) = (batches.epoch(step) as usize, batches.images_in(step));
            self.epochs.resize(epoch + 1, Default::default());
            self.epochs[epoch].images += in_step;
            self.epochs[epoch].loss += loss * (in_step as f64 / images as f64);
        }
        self.spent += spent;
    }
}

/// Seconds that a worker was busy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    pub loading: f64,
    pub computing: f64,
    pub updating: f64,
}

impl Spent {
    pub fn total(self) -> f64 {
        self.loading + self.computing + self.updating
    }
}

impl AddAssign for Spent {
    fn add_assign(&mut self, other: Self) {
        self.loading += other.loading;
        self.computing += other.computing;
        self.updating += other.updating;
    }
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

/// The accuracy on the validation split after `epoch` epochs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    pub epoch: u32,
    pub top1: f64,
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
    pub detected_boxes: u64,
}

/// The fields are those of the protocol's `DetectorScores`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DetectorScores {
    pub images: u64,
    pub ap80: f64,
    pub ap50: f64,
    pub ap80_11_point: f64,
    pub hit_rate: f64,
    pub score_by_area: Vec<f64>,
    pub score_area_correlation: Option<f64>,
    pub held_out: bool,
}

/// What a label job makes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Labelled {
    /// A [`LabelIndex`](crate::labels::LabelIndex).
    pub index: Blob,
    pub images: u64,
    pub failed: u64,
}

/// Where a classifier's training pictures get their boxes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoxCounts {
    pub given: u64,
    pub detected: u64,
    pub missing: u64,
}

/// What a job's last stage gives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Scores(Scores),
    DetectorScores(DetectorScores),
    Labelled(Labelled),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PartOutput {
    /// For the next two stages, and deleted after them.
    Blobs(Vec<Blob>),
    Model(TrainedModel),
    Outcome(Outcome),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done { workers: u32 },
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
    #[serde(default)]
    pub validations: Vec<Validation>,
    /// The epoch that the model is to be of, unless a later one does as well.
    #[serde(default)]
    pub best: Option<Validation>,
    /// Its weights, until the job is done. The last epoch's need no copy.
    #[serde(default)]
    pub best_checkpoint: Option<Checkpoint>,
    pub model: Option<TrainedModel>,
    /// The finished parts of the last three mapping stages, by number, until the job is done.
    pub parts: BTreeMap<usize, BTreeMap<u64, Vec<Blob>>>,
    /// The wall time of its mapping stages, while they had workers.
    pub mapping_seconds: f64,
    pub outcome: Option<Outcome>,
    pub ending: Option<Ending>,
}

impl Job {
    pub fn has_started(&self) -> bool {
        self.precision.is_some()
    }

    pub fn labelled(&self) -> Option<&Labelled> {
        match &self.outcome {
            Some(Outcome::Labelled(labelled)) => Some(labelled),
            _ => None,
        }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.ending, Some(Ending::Done { .. }))
    }
}
