//! The cluster's status, in the words of the live page.

use std::time::Duration;

use fieldmark_common::Store;
use fieldmark_proto as pb;
use fieldmark_report::{Fact, grouped, live};
use indicatif::HumanDuration;

use crate::{
    describe::{accuracies, headline, pace},
    output::plural,
};

pub fn of(
    store: &Store,
    cluster: &pb::GetClusterResponse,
    trouble: Option<String>,
) -> live::Cluster {
    let count = |state: pb::JobState| cluster.job_counts.get(&state.word()).copied().unwrap_or(0);
    let training = cluster.jobs.iter().filter(|job| job.workers > 0 && pace(job).is_some());
    let rate: f64 = training.filter_map(|job| job.training.as_ref()?.images_per_second()).sum();
    let figures = [
        ("Jobs running", count(pb::JobState::Running)),
        ("Jobs queued", count(pb::JobState::Queued)),
        ("Workers", cluster.workers.len() as u64),
        ("Training images/s", rate.round() as u64),
    ];
    live::Cluster {
        store: store.to_string(),
        trouble,
        figures: figures.map(|(label, count)| Fact { label, value: grouped(count) }).into(),
        jobs: cluster.jobs.iter().map(job).collect(),
        workers: cluster.workers.iter().map(worker).collect(),
        incidents: cluster.incidents.iter().map(incident).collect(),
    }
}

fn job(job: &pb::JobStatus) -> live::Job {
    let stage = job.stage.as_ref();
    let summary = [
        Some(stage.map_or(job.kind.clone(), |at| format!("{} {}/{}", at.name, at.done, at.total))),
        pace(job).or_else(|| headline(job)),
        (job.workers > 0).then(|| plural(job.workers, "worker")),
    ];
    let notes = [
        job.waiting_for.as_ref().map(|cause| format!("It is waiting for {cause}.")),
        job.advice.as_ref().map(|advice| format!("Advice: {advice}.")),
        job.error.as_ref().map(|error| format!("It failed: {error}.")),
    ];
    // An evaluation's training is its model's.
    let training = job.training.clone().filter(|_| job.kind != "evaluate").unwrap_or_default();
    live::Job {
        name: job.name.clone(),
        state: job.state().word(),
        done: stage.map_or(1.0, |at| at.done as f64 / at.total.max(1) as f64),
        summary: Vec::from_iter(summary.into_iter().flatten()).join(" · "),
        notes: notes.into_iter().flatten().collect(),
        accuracies: accuracies(&training),
        step: training.step_seconds.into_iter().flat_map(pb::StepSeconds::parts).collect(),
        losses: training.epoch_losses,
    }
}

fn worker(worker: &pb::WorkerStatus) -> [String; 3] {
    let occupation =
        if worker.draining { "stopping" } else { worker.job.as_deref().unwrap_or("idle") };
    [format!("Worker {}", worker.id), worker.device.clone(), occupation.into()]
}

fn incident(incident: &pb::Incident) -> [String; 4] {
    let age = HumanDuration(Duration::from_secs(incident.seconds_ago as u64));
    let recovery = match incident.recovery_seconds {
        Some(seconds) => format!("The job moved again after {seconds:.1} s."),
        None => "The job has not moved since.".into(),
    };
    [format!("{age} ago"), incident.job.clone(), incident.cause.clone(), recovery]
}
