//! Orders and reports to and from the wire.

use std::ops::Range;

use fieldmark_proto as pb;
use pb::{report::Outcome, task::Work as WireWork, train_work, work_response};

use super::{Invalid, parse, required, unknown};
use crate::{
    Blob,
    dataset::{Pictures, Selection, Split},
    job::{
        BoxCounts, DetectorScores, EpochProgress, Labelled, Progress, Scores, Spent, Validation,
    },
    settings::Precision,
    task::{
        Action, Compute, Computed, Detections, Failure, FailureKind, MapWork, Operation, Order,
        Origin, Output, ReduceWork, Report, ServeWork, Survivor, Task, TaskId, TrainWork, Upload,
        Work,
    },
};

/// Pairs one of our structs with the message of the same name and fields.
macro_rules! wire_struct {
    ($name:ident { $($field:ident),* }) => {
        impl From<$name> for pb::$name {
            fn from(value: $name) -> Self {
                Self { $($field: value.$field),* }
            }
        }

        impl From<pb::$name> for $name {
            fn from(value: pb::$name) -> Self {
                Self { $($field: value.$field),* }
            }
        }
    };
}

wire_struct! { Blob { key, checksum } }
wire_struct! { EpochProgress { images, loss } }
wire_struct! { Spent { loading, computing, updating } }
wire_struct! { Validation { epoch, top1 } }
wire_struct! { TaskId { term, number } }
wire_struct! {
    Scores { images, top1, top5, mean_class_accuracy, true_boxes, unknown_class_images, detected_boxes }
}
wire_struct! {
    DetectorScores { images, ap80, ap50, ap80_11_point, hit_rate, score_by_area, score_area_correlation, held_out }
}
wire_struct! { BoxCounts { given, detected, missing } }

/// JSON has no NaN, so one that reached the log would make it unreadable.
fn finite(value: f64) -> Result<f64, Invalid> {
    required("a finite number", Some(value).filter(|value| value.is_finite()))
}

fn spent(spent: Option<pb::Spent>) -> Result<Spent, Invalid> {
    let spent = Spent::from(spent.unwrap_or_default());
    finite(spent.total()).map(|_| spent)
}

fn span(range: Range<u64>) -> Option<pb::Span> {
    Some(pb::Span { start: range.start, end: range.end })
}

fn range(field: &str, span: Option<pb::Span>) -> Result<Range<u64>, Invalid> {
    required(field, span.map(|span| span.start..span.end).filter(|range| !range.is_empty()))
}

fn uploads_to_wire(uploads: Vec<Upload>) -> Vec<pb::Upload> {
    let convert =
        |Upload { lanes, pieces }| pb::Upload { lanes: span(lanes), pieces: each(pieces) };
    uploads.into_iter().map(convert).collect()
}

fn uploads_from_wire(uploads: Vec<pb::Upload>) -> Result<Vec<Upload>, Invalid> {
    let convert = |pb::Upload { lanes, pieces }| {
        Ok(Upload { lanes: range("lanes", lanes)?, pieces: each(pieces) })
    };
    uploads.into_iter().map(convert).collect()
}

fn each<A: Into<B>, B>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(Into::into).collect()
}

impl From<Pictures> for pb::Pictures {
    fn from(pictures: Pictures) -> Self {
        let (selection, split) = match pictures.selection {
            Selection::All => (pb::Selection::All, 0),
            Selection::Labelled(split) => (pb::Selection::Labelled, split.into()),
            Selection::Boxed(split) => (pb::Selection::Boxed, split.into()),
            Selection::TrainAndValidation => (pb::Selection::TrainAndValidation, 0),
            Selection::HeldOut => (pb::Selection::HeldOut, 0),
            Selection::NotHeldOut => (pb::Selection::NotHeldOut, 0),
        };
        Self {
            dataset: pictures.dataset.to_string(),
            selection: selection.into(),
            split,
            count: pictures.count,
        }
    }
}

impl TryFrom<pb::Pictures> for Pictures {
    type Error = Invalid;

    fn try_from(pictures: pb::Pictures) -> Result<Self, Invalid> {
        let split = || required("split", Split::from_wire(pictures.split)?);
        let selection = match pictures.selection() {
            pb::Selection::All => Selection::All,
            pb::Selection::Labelled => Selection::Labelled(split()?),
            pb::Selection::Boxed => Selection::Boxed(split()?),
            pb::Selection::TrainAndValidation => Selection::TrainAndValidation,
            pb::Selection::HeldOut => Selection::HeldOut,
            pb::Selection::NotHeldOut => Selection::NotHeldOut,
            pb::Selection::Unspecified => return Err(unknown("Selection", pictures.selection)),
        };
        Ok(Self { dataset: parse("dataset", &pictures.dataset)?, selection, count: pictures.count })
    }
}

impl From<MapWork> for pb::MapWork {
    fn from(work: MapWork) -> Self {
        Self {
            operation: work.operation.into(),
            pictures: work.pictures.map(Into::into),
            part: span(work.part),
            model: work.model.map(Into::into),
            inputs: each(work.inputs),
            round: work.round,
            seed: work.seed,
            svm: work.svm.map(Into::into),
            without_boxes: work.without_boxes,
        }
    }
}

impl TryFrom<pb::MapWork> for MapWork {
    type Error = Invalid;

    fn try_from(work: pb::MapWork) -> Result<Self, Invalid> {
        Ok(Self {
            operation: required("operation", Operation::from_wire(work.operation)?)?,
            pictures: work.pictures.map(TryInto::try_into).transpose()?,
            part: work.part.map_or(0..0, |part| part.start..part.end),
            model: work.model.map(Into::into),
            inputs: each(work.inputs),
            round: work.round,
            seed: work.seed,
            svm: work.svm.map(TryInto::try_into).transpose()?,
            without_boxes: work.without_boxes,
        })
    }
}

impl From<Origin> for pb::Origin {
    fn from(origin: Origin) -> Self {
        let (labels, detector) =
            origin.detections.map(|found| (found.labels.into(), found.detector.into())).unzip();
        Self {
            pictures: Some(origin.pictures.into()),
            settings: Some(origin.settings.into()),
            checkpoint: origin.checkpoint.map(Into::into),
            labels,
            detector,
            seconds: origin.progress.seconds,
            epochs: each(origin.progress.epochs),
            spent: Some(origin.progress.spent.into()),
        }
    }
}

impl TryFrom<pb::Origin> for Origin {
    type Error = Invalid;

    fn try_from(origin: pb::Origin) -> Result<Self, Invalid> {
        let detections = |(labels, detector): (pb::Blob, pb::Blob)| Detections {
            labels: labels.into(),
            detector: detector.into(),
        };
        let seconds = finite(origin.seconds)?;
        finite(origin.epochs.iter().map(|epoch| epoch.loss).sum())?;
        Ok(Self {
            pictures: required("pictures", origin.pictures)?.try_into()?,
            settings: required("settings", origin.settings)?.try_into()?,
            checkpoint: origin.checkpoint.map(Into::into),
            detections: origin.labels.zip(origin.detector).map(detections),
            progress: Progress {
                seconds,
                workers: 0,
                epochs: each(origin.epochs),
                spent: spent(origin.spent)?,
            },
        })
    }
}

impl From<Survivor> for pb::Replica {
    fn from(Survivor { job, origin, round }: Survivor) -> Self {
        Self { job: job.to_string(), origin: Some(origin.into()), round }
    }
}

impl TryFrom<pb::Replica> for Survivor {
    type Error = Invalid;

    fn try_from(pb::Replica { job, origin, round }: pb::Replica) -> Result<Self, Invalid> {
        Ok(Self {
            job: parse("job", &job)?,
            origin: required("origin", origin)?.try_into()?,
            round,
        })
    }
}

impl From<TrainWork> for pb::TrainWork {
    fn from(work: TrainWork) -> Self {
        let origin = work.origin.map(Into::into);
        let update = |uploads| pb::Update { uploads: uploads_to_wire(uploads) };
        let action = match work.action {
            Action::CatchUp => None,
            Action::Compute(Compute { lanes, alone, digest }) => {
                Some(train_work::Action::Compute(pb::Compute { lanes: span(lanes), alone, digest }))
            }
            Action::Validate(part) => span(part).map(train_work::Action::Validate),
            Action::SaveCheckpoint => Some(train_work::Action::Save(pb::Save::Checkpoint.into())),
            Action::SaveModel => Some(train_work::Action::Save(pb::Save::Model.into())),
        };
        let updates = work.updates.into_iter().map(update).collect();
        Self { origin, updates, round: work.round, action }
    }
}

impl TryFrom<pb::TrainWork> for TrainWork {
    type Error = Invalid;

    fn try_from(work: pb::TrainWork) -> Result<Self, Invalid> {
        let updates = work.updates.into_iter().map(|update| uploads_from_wire(update.uploads));
        let action = match work.action {
            None => Action::CatchUp,
            Some(train_work::Action::Compute(pb::Compute { lanes, alone, digest })) => {
                Action::Compute(Compute { lanes: range("lanes", lanes)?, alone, digest })
            }
            Some(train_work::Action::Validate(part)) => {
                Action::Validate(range("validate", Some(part))?)
            }
            Some(train_work::Action::Save(save)) => match save.try_into() {
                Ok(pb::Save::Checkpoint) => Action::SaveCheckpoint,
                Ok(pb::Save::Model) => Action::SaveModel,
                _ => return Err(unknown("Save", save)),
            },
        };
        Ok(Self {
            origin: work.origin.map(TryInto::try_into).transpose()?,
            updates: updates.collect::<Result<_, _>>()?,
            round: work.round,
            action,
        })
    }
}

impl From<Order> for pb::WorkResponse {
    fn from(order: Order) -> Self {
        let Order::Task(task) = order else {
            return Self { order: Some(work_response::Order::Release(pb::Release {})) };
        };
        let work = match task.work {
            Work::Train(work) => WireWork::Train(work.into()),
            Work::Map(work) => WireWork::Map(work.into()),
            Work::Serve(ServeWork { model, is_detector, photos }) => {
                WireWork::Serve(pb::ServeWork { model: Some(model.into()), is_detector, photos })
            }
            Work::Reduce(ReduceWork { round, precision, first_piece, uploads }) => {
                WireWork::Reduce(pb::ReduceWork {
                    round,
                    precision: precision.into(),
                    first_piece,
                    uploads: uploads_to_wire(uploads),
                })
            }
        };
        let task =
            pb::Task { id: Some(task.id.into()), job: task.job.to_string(), work: Some(work) };
        Self { order: Some(work_response::Order::Task(task)) }
    }
}

impl TryFrom<pb::WorkResponse> for Order {
    type Error = Invalid;

    fn try_from(response: pb::WorkResponse) -> Result<Self, Invalid> {
        let work_response::Order::Task(task) = required("order", response.order)? else {
            return Ok(Self::Release);
        };
        let work = match required("work", task.work)? {
            WireWork::Train(work) => Work::Train(work.try_into()?),
            WireWork::Map(work) => Work::Map(work.try_into()?),
            WireWork::Serve(pb::ServeWork { model, is_detector, photos }) => {
                Work::Serve(ServeWork {
                    model: required("model", model)?.into(),
                    is_detector,
                    photos,
                })
            }
            WireWork::Reduce(work) => Work::Reduce(ReduceWork {
                round: work.round,
                precision: required("precision", Precision::from_wire(work.precision)?)?,
                first_piece: work.first_piece,
                uploads: uploads_from_wire(work.uploads)?,
            }),
        };
        let id = required("id", task.id)?.into();
        Ok(Self::Task(Box::new(Task { id, job: parse("job", &task.job)?, work })))
    }
}

impl From<Report> for pb::Report {
    fn from(report: Report) -> Self {
        let outcome = match report.outcome {
            Ok(Output::CaughtUp) => Outcome::CaughtUp(pb::CaughtUp {}),
            Ok(Output::Computed(computed)) => Outcome::Computed(pb::Computed {
                uploads: uploads_to_wire(computed.uploads),
                loss: computed.loss,
                digest: computed.digest.map(|digest| digest.to_string()),
                spent: Some(computed.spent.into()),
                width: computed.width,
            }),
            Ok(Output::Validated(right)) => Outcome::Validated(right),
            Ok(Output::Written(written)) => Outcome::Written(pb::Written { blobs: each(written) }),
            Ok(Output::DetectorScores(scores)) => Outcome::DetectorScores(scores.into()),
            Ok(Output::Labelled(Labelled { index, images, failed })) => {
                Outcome::Collected(pb::Collected { index: Some(index.into()), images, failed })
            }
            Ok(Output::Model { card, weights_sha256 }) => Outcome::Model(pb::SavedModel {
                card: Some(card.into()),
                weights_sha256: weights_sha256.to_string(),
            }),
            Ok(Output::Scores(scores)) => Outcome::Scores(scores.into()),
            Ok(Output::Served(answers)) => {
                let photo = |answer| match answer {
                    Ok(response) => {
                        pb::ServedPhoto { response: Some(response), error: String::new() }
                    }
                    Err(error) => pb::ServedPhoto { response: None, error },
                };
                Outcome::Served(pb::Served { photos: answers.into_iter().map(photo).collect() })
            }
            Err(Failure { kind, message }) => {
                Outcome::Failure(pb::Failure { kind: kind.into(), message })
            }
        };
        Self { id: Some(report.id.into()), job: report.job.to_string(), outcome: Some(outcome) }
    }
}

impl TryFrom<pb::Report> for Report {
    type Error = Invalid;

    fn try_from(report: pb::Report) -> Result<Self, Invalid> {
        let outcome = match required("outcome", report.outcome)? {
            Outcome::CaughtUp(_) => Ok(Output::CaughtUp),
            Outcome::Computed(computed) => Ok(Output::Computed(Computed {
                uploads: uploads_from_wire(computed.uploads)?,
                loss: finite(computed.loss)?,
                digest: computed.digest.map(|digest| parse("digest", &digest)).transpose()?,
                spent: spent(computed.spent)?,
                width: computed.width.max(1),
            })),
            Outcome::Validated(right) => Ok(Output::Validated(right)),
            Outcome::Written(written) => Ok(Output::Written(each(written.blobs))),
            Outcome::DetectorScores(scores) => Ok(Output::DetectorScores(scores.into())),
            Outcome::Collected(pb::Collected { index, images, failed }) => {
                Ok(Output::Labelled(Labelled {
                    index: required("index", index)?.into(),
                    images,
                    failed,
                }))
            }
            Outcome::Model(model) => Ok(Output::Model {
                card: required("card", model.card)?.into(),
                weights_sha256: parse("weights_sha256", &model.weights_sha256)?,
            }),
            Outcome::Scores(scores) => Ok(Output::Scores(scores.into())),
            Outcome::Served(pb::Served { photos }) => {
                let answers = photos.into_iter().map(|photo| photo.response.ok_or(photo.error));
                Ok(Output::Served(answers.collect()))
            }
            Outcome::Failure(failure) => Err(Failure {
                kind: required("kind", FailureKind::from_wire(failure.kind)?)?,
                message: failure.message,
            }),
        };
        Ok(Self { id: required("id", report.id)?.into(), job: parse("job", &report.job)?, outcome })
    }
}
