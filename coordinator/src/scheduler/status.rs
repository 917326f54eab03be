//! What the log says of a job.

use fieldmark_common::{
    Name,
    job::{Ending, Job, Outcome, Progress, Spent},
    ledger::Ledger,
    settings::TrainSettings,
    spec::JobSpec,
};
use fieldmark_proto as pb;

use super::plan::{self, Next};

/// The status of a job that no coordinator is running.
pub fn recorded_status(ledger: &Ledger, name: &Name, job: &Job) -> pb::JobStatus {
    let checkpoint_step = checkpoint_step(job);
    let next = if job.is_done() { Next::Done } else { plan::next(job) };
    let (step, steps) = match (&job.spec, &next) {
        (JobSpec::Train(spec), Next::Train(_)) => {
            (checkpoint_step.unwrap_or(0), spec.batches().steps())
        }
        (JobSpec::Train(spec), _) => (spec.batches().steps(), spec.batches().steps()),
        (spec, next) => {
            let stages = plan::stages(spec);
            let parts = |before| stages.iter().take(before).map(|stage| stage.parts).sum::<u64>();
            let all = parts(stages.len());
            (
                if let Next::Map(stage) = next {
                    parts(stage.number) + stage.parts_done(job)
                } else {
                    all
                },
                all,
            )
        }
    };
    let stage = match next {
        Next::Train(_) => Some(("train".into(), step, steps)),
        Next::Map(stage) => Some((stage.to_string(), stage.parts_done(job), stage.parts)),
        Next::Done => None,
    };
    let lineage = [job].into_iter().chain(ledger.needed_by(job).map(|(_, needed)| needed));
    // An SVM has no use for its backbone's detector.
    let mut lineage = lineage.take_while(|job| !matches!(job.spec, JobSpec::Svm(_)));
    let mut status = pb::JobStatus {
        name: name.to_string(),
        kind: job.spec.kind().into(),
        step,
        steps,
        stage: stage.map(|(name, done, total)| pb::StageProgress { name, done, total }),
        checkpoint_step,
        min_workers: job.options.min_workers,
        detector_scores: lineage.find_map(|job| match &job.outcome {
            Some(Outcome::DetectorScores(scores)) => Some(scores.clone().into()),
            _ => None,
        }),
        ..Default::default()
    };
    if !matches!(job.spec, JobSpec::Label { .. }) {
        status.training = Some(training(plan::trainer(ledger, job)));
    }
    if let JobSpec::Train(spec) = &job.spec {
        status.boxes = spec.boxes.map(Into::into);
    }
    match &job.outcome {
        Some(Outcome::Scores(scores)) => status.scores = Some((*scores).into()),
        Some(Outcome::Labelled(labelled)) => {
            let (images, failed, seconds) = (labelled.images, labelled.failed, job.mapping_seconds);
            status.labels = Some(pb::LabelSummary { images, failed, seconds });
        }
        Some(Outcome::DetectorScores(_)) | None => {}
    }
    match &job.ending {
        None => {
            status.set_state(pb::JobState::Queued);
            status.waiting_for = Some(if ledger.has_cluster {
                "the store's coordinator".into()
            } else {
                format!("`fieldmark resume {name}`, or a coordinator and workers")
            });
        }
        Some(Ending::Done { workers }) => {
            status.set_state(pb::JobState::Done);
            status.workers = *workers;
        }
        Some(Ending::Failed(error)) => {
            status.set_state(pb::JobState::Failed);
            status.error = Some(error.clone());
        }
        Some(Ending::Cancelled) => status.set_state(pb::JobState::Cancelled),
    }
    status
}

fn checkpoint_step(job: &Job) -> Option<u64> {
    let JobSpec::Train(spec) = &job.spec else { return None };
    Some(spec.batches().steps_of(job.checkpoints.last()?.round).start)
}

fn training(job: &Job) -> pb::TrainingSummary {
    let weights_sha256 = job.model.as_ref().map(|model| model.weights_sha256.to_string());
    let mut summary = pb::TrainingSummary {
        weights_sha256,
        validations: job.validations.iter().map(|&each| each.into()).collect(),
        best: job.best.map(Into::into),
        ..Default::default()
    };
    let mut steps = 0;
    if let JobSpec::Train(spec) = &job.spec {
        let TrainSettings { batch, sync_every, lr, .. } = spec.settings;
        (summary.batch, summary.sync_every, summary.lr) = (batch, sync_every, lr);
        steps =
            checkpoint_step(job).filter(|_| job.model.is_none()).unwrap_or(spec.batches().steps());
        summary.precision = job.precision.map_or(0, Into::into);
        summary.lanes = spec.batches().lanes_in(0) as u32;
    }
    let saved = job.checkpoints.last().map(|checkpoint| &checkpoint.progress);
    if let Some(progress) = job.model.as_ref().map(|model| &model.progress).or(saved) {
        summarise(progress, steps, &mut summary);
    }
    summary
}

pub fn summarise(progress: &Progress, steps: u64, summary: &mut pb::TrainingSummary) {
    let Spent { loading, computing, updating } = progress.spent;
    let waiting = (progress.seconds - progress.spent.total()).max(0.0);
    let [loading, computing, updating, waiting] =
        [loading, computing, updating, waiting].map(|all| all / steps as f64);
    summary.step_seconds =
        (steps > 0).then_some(pb::StepSeconds { loading, computing, updating, waiting });
    let epochs = progress.epochs.iter();
    summary.seconds = progress.seconds;
    summary.images = epochs.clone().map(|epoch| epoch.images).sum();
    summary.epoch_losses = epochs.map(|epoch| epoch.loss / epoch.images as f64).collect();
}
