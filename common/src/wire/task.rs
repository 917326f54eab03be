//! Orders and reports to and from the wire.

use std::ops::Range;

use fieldmark_proto as pb;
use pb::{report::Outcome, task::Work as WireWork, train_work, work_response};

use super::{Invalid, parse, required, unknown};
use crate::{
    Blob,
    dataset::Split,
    job::{Scores, Test},
    task::{
        Action, Compute, Computed, Failure, FailureKind, Order, Origin, Output, Report, Task,
        TaskId, TrainWork, Upload, Work,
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
wire_struct! { TaskId { term, number } }
wire_struct! {
    Scores { images, top1, top5, mean_class_accuracy, true_boxes, unknown_class_images }
}

fn span(range: Range<u64>) -> Option<pb::Span> {
    Some(pb::Span { start: range.start, end: range.end })
}

fn range(field: &str, span: Option<pb::Span>) -> Result<Range<u64>, Invalid> {
    required(field, span.map(|span| span.start..span.end).filter(|range| !range.is_empty()))
}

fn uploads_to_wire(uploads: Vec<Upload>) -> Vec<pb::Upload> {
    let convert =
        |Upload { lanes, blob }| pb::Upload { lanes: span(lanes), blob: Some(blob.into()) };
    uploads.into_iter().map(convert).collect()
}

fn uploads_from_wire(uploads: Vec<pb::Upload>) -> Result<Vec<Upload>, Invalid> {
    let convert = |pb::Upload { lanes, blob }| {
        Ok(Upload { lanes: range("lanes", lanes)?, blob: required("blob", blob)?.into() })
    };
    uploads.into_iter().map(convert).collect()
}

impl From<Test> for pb::Test {
    fn from(test: Test) -> Self {
        Self {
            model: Some(test.model.into()),
            dataset: test.dataset.to_string(),
            split: test.split.into(),
            images: test.images,
        }
    }
}

impl TryFrom<pb::Test> for Test {
    type Error = Invalid;

    fn try_from(test: pb::Test) -> Result<Self, Invalid> {
        Ok(Self {
            model: required("model", test.model)?.into(),
            dataset: parse("dataset", &test.dataset)?,
            split: required("split", Split::from_wire(test.split)?)?,
            images: test.images,
        })
    }
}

impl From<TrainWork> for pb::TrainWork {
    fn from(work: TrainWork) -> Self {
        let origin = work.origin.map(|origin| pb::Origin {
            dataset: origin.dataset.to_string(),
            settings: Some(origin.settings.into()),
            checkpoint: origin.checkpoint.map(Into::into),
        });
        let update = |uploads| pb::Update { uploads: uploads_to_wire(uploads) };
        let action = match work.action {
            Action::CatchUp => None,
            Action::Compute(Compute { lanes, alone, digest }) => {
                Some(train_work::Action::Compute(pb::Compute { lanes: span(lanes), alone, digest }))
            }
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
        let origin = |origin: pb::Origin| {
            Ok(Origin {
                dataset: parse("dataset", &origin.dataset)?,
                settings: required("settings", origin.settings)?.try_into()?,
                checkpoint: origin.checkpoint.map(Into::into),
            })
        };
        let updates = work.updates.into_iter().map(|update| uploads_from_wire(update.uploads));
        let action = match work.action {
            None => Action::CatchUp,
            Some(train_work::Action::Compute(pb::Compute { lanes, alone, digest })) => {
                Action::Compute(Compute { lanes: range("lanes", lanes)?, alone, digest })
            }
            Some(train_work::Action::Save(save)) => match save.try_into() {
                Ok(pb::Save::Checkpoint) => Action::SaveCheckpoint,
                Ok(pb::Save::Model) => Action::SaveModel,
                _ => return Err(unknown("Save", save)),
            },
        };
        Ok(Self {
            origin: work.origin.map(origin).transpose()?,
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
            Work::Predict { test, images } => {
                WireWork::Predict(pb::PredictWork { test: Some(test.into()), images: span(images) })
            }
            Work::Score { test, predictions } => WireWork::Score(pb::ScoreWork {
                test: Some(test.into()),
                predictions: predictions.into_iter().map(Into::into).collect(),
            }),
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
            WireWork::Predict(work) => Work::Predict {
                test: required("test", work.test)?.try_into()?,
                images: range("images", work.images)?,
            },
            WireWork::Score(work) => Work::Score {
                test: required("test", work.test)?.try_into()?,
                predictions: work.predictions.into_iter().map(Into::into).collect(),
            },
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
            }),
            Ok(Output::Written(blob)) => Outcome::Written(blob.into()),
            Ok(Output::Model { card, weights_sha256 }) => Outcome::Model(pb::SavedModel {
                card: Some(card.into()),
                weights_sha256: weights_sha256.to_string(),
            }),
            Ok(Output::Scores(scores)) => Outcome::Scores(scores.into()),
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
                // JSON has no NaN, so one that reached the log would make it unreadable.
                loss: required("a finite loss", Some(computed.loss).filter(|x| x.is_finite()))?,
                digest: computed.digest.map(|digest| parse("digest", &digest)).transpose()?,
            })),
            Outcome::Written(blob) => Ok(Output::Written(blob.into())),
            Outcome::Model(model) => Ok(Output::Model {
                card: required("card", model.card)?.into(),
                weights_sha256: parse("weights_sha256", &model.weights_sha256)?,
            }),
            Outcome::Scores(scores) => Ok(Output::Scores(scores.into())),
            Outcome::Failure(failure) => Err(Failure {
                kind: required("kind", FailureKind::from_wire(failure.kind)?)?,
                message: failure.message,
            }),
        };
        Ok(Self { id: required("id", report.id)?.into(), job: parse("job", &report.job)?, outcome })
    }
}
