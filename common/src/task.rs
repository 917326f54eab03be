//! The tasks that a coordinator gives its workers, and their reports. `worker.proto` describes
//! each field.

use std::{fmt, ops::Range};

use bytes::Bytes;
use fieldmark_proto as pb;

use crate::{
    Blob, Digest, Name,
    dataset::Pictures,
    job::{DetectorScores, Labelled, Progress, Scores, Spent},
    settings::{Precision, SvmSettings, TrainSettings},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub term: u64,
    pub number: u64,
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.term, self.number)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Task(Box<Task>),
    Release,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub job: Name,
    pub work: Work,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Work {
    Train(TrainWork),
    Map(MapWork),
    Reduce(ReduceWork),
    Serve(ServeWork),
}

/// Predicts for clients that are waiting.
#[derive(Clone, Debug, PartialEq)]
pub struct ServeWork {
    pub model: Blob,
    pub is_detector: bool,
    pub photos: Vec<Bytes>,
}

/// Sums some pieces of a round's uploads.
#[derive(Clone, Debug, PartialEq)]
pub struct ReduceWork {
    pub round: u64,
    pub precision: Precision,
    pub first_piece: u64,
    pub uploads: Update,
}

/// One part of a stage whose parts are independent.
#[derive(Clone, Debug, PartialEq)]
pub struct MapWork {
    pub operation: Operation,
    pub pictures: Option<Pictures>,
    pub part: Range<u64>,
    pub model: Option<Blob>,
    pub inputs: Vec<Blob>,
    pub round: u32,
    pub seed: u64,
    pub svm: Option<SvmSettings>,
    pub without_boxes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Predict,
    Score,
    Detect,
    Grade,
    Collect,
    Gather,
    Fit,
    Answer,
    Sample,
    Cluster,
    Encode,
    Solve,
    Merge,
}

/// Brings the worker's replica to the start of `round`, then acts on it.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainWork {
    pub origin: Option<Origin>,
    pub updates: Vec<Update>,
    pub round: u64,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Origin {
    pub pictures: Pictures,
    pub settings: TrainSettings,
    pub checkpoint: Option<Blob>,
    pub detections: Option<Detections>,
    pub progress: Progress,
}

/// A replica that has outlived its worker's connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Survivor {
    pub job: Name,
    pub origin: Origin,
    pub round: u64,
}

/// A label job's result, and the detector that made it.
#[derive(Clone, Debug, PartialEq)]
pub struct Detections {
    pub labels: Blob,
    pub detector: Blob,
}

/// The uploads that cover each lane of one round once.
pub type Update = Vec<Upload>;

#[derive(Clone, Debug, PartialEq)]
pub struct Upload {
    pub lanes: Range<u64>,
    pub pieces: Vec<Blob>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    CatchUp,
    Compute(Compute),
    Validate(Range<u64>),
    SaveCheckpoint,
    SaveModel,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Compute {
    pub lanes: Range<u64>,
    pub alone: bool,
    pub digest: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    pub id: TaskId,
    pub job: Name,
    pub outcome: Result<Output, Failure>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    CaughtUp,
    Computed(Computed),
    /// How many pictures were right.
    Validated(u64),
    Written(Vec<Blob>),
    Model {
        card: Blob,
        weights_sha256: Digest,
    },
    Scores(Scores),
    DetectorScores(DetectorScores),
    Labelled(Labelled),
    /// For each photo, what its client is sent, or why it could not be read.
    Served(Vec<Result<pb::PredictResponse, String>>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Computed {
    pub uploads: Vec<Upload>,
    pub loss: f64,
    pub digest: Option<Digest>,
    pub spent: Spent,
    pub width: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    Store,
    Worker,
    Checkpoint,
    Diverged,
    Input,
}
