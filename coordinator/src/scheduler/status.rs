//! What the log says of a job.

use fieldmark_common::{
    Name,
    job::{Ending, Job, JobSpec, MapStage, Progress},
    ledger::Ledger,
};
use fieldmark_proto as pb;

use super::plan::{self, Next};

/// The status of a job that no coordinator is running.
pub fn recorded_status(ledger: &Ledger, name: &Name, job: &Job) -> pb::JobStatus {
    let checkpoint_step = job.checkpoints.last().map(|checkpoint| checkpoint.round);
    let (kind, step, steps, trainer) = match &job.spec {
        JobSpec::Train(spec) => {
            let steps = spec.batches().steps();
            let step = if job.model.is_some() { steps } else { checkpoint_step.unwrap_or(0) };
            ("train", step, steps, job)
        }
        JobSpec::Evaluate(spec) => {
            let parts = plan::predict_parts(spec.test.images);
            let done = if job.is_done() { parts } else { plan::parts_done(job, MapStage::Predict) };
            ("evaluate", done, parts, &ledger.jobs[&spec.model])
        }
    };
    let stage = match plan::next(job) {
        Next::Train(_) => Some(("train".into(), step, steps)),
        Next::Map { stage, parts } => {
            Some((stage.to_string(), plan::parts_done(job, stage), parts))
        }
        Next::Done(_) => None,
    };
    let mut status = pb::JobStatus {
        name: name.to_string(),
        kind: kind.into(),
        step,
        steps,
        stage: stage.map(|(name, done, total)| pb::StageProgress { name, done, total }),
        checkpoint_step,
        training: training(trainer),
        min_workers: job.options.min_workers,
        ..Default::default()
    };
    match &job.ending {
        None => {
            status.set_state(pb::JobState::Queued);
            status.waiting_for = Some(if ledger.has_cluster {
                "the store's coordinator".into()
            } else {
                format!("`fieldmark resume {name}`, or a coordinator and workers")
            });
        }
        Some(Ending::Done { scores, workers }) => {
            status.set_state(pb::JobState::Done);
            (status.scores, status.workers, status.stage) =
                (scores.map(Into::into), *workers, None);
        }
        Some(Ending::Failed(error)) => {
            status.set_state(pb::JobState::Failed);
            status.error = Some(error.clone());
        }
        Some(Ending::Cancelled) => status.set_state(pb::JobState::Cancelled),
    }
    status
}

fn training(job: &Job) -> Option<pb::TrainingSummary> {
    let JobSpec::Train(spec) = &job.spec else {
        return None;
    };
    let mut summary = pb::TrainingSummary {
        weights_sha256: job.model.as_ref().map(|model| model.weights_sha256.to_string()),
        precision: job.precision.map_or(0, Into::into),
        lanes: spec.batches().lanes_in(0) as u32,
        ..Default::default()
    };
    let saved = job.checkpoints.last().map(|checkpoint| &checkpoint.progress);
    if let Some(progress) = job.model.as_ref().map(|model| &model.progress).or(saved) {
        summarise(progress, &mut summary);
    }
    Some(summary)
}

pub fn summarise(progress: &Progress, summary: &mut pb::TrainingSummary) {
    let epochs = progress.epochs.iter();
    summary.seconds = progress.seconds;
    summary.images = epochs.clone().map(|epoch| epoch.images).sum();
    summary.epoch_losses = epochs.map(|epoch| epoch.loss / epoch.images as f64).collect();
}
