//! The cluster's figures for Prometheus.

use axum::{extract::State, http::StatusCode};
use fieldmark_proto as pb;
use prometheus::{GaugeVec, IntCounter, Opts, Registry, TextEncoder};

use crate::shell::Handle;

pub const PATH: &str = "/metrics";
/// Those that get series of their own.
const MOST_JOBS: usize = 256;

pub async fn scrape(State(shell): State<Handle>) -> Result<String, StatusCode> {
    let cluster = shell.read(|scheduler| Ok(scheduler.overview(MOST_JOBS))).await;
    let text = text(&cluster.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?);
    Ok(text.expect("the names are valid, and each is registered once"))
}

/// The label `job` is Prometheus's own, so a job's is `name`.
fn text(cluster: &pb::GetClusterResponse) -> prometheus::Result<String> {
    let registry = Registry::new_custom(Some("fieldmark".into()), None)?;
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let incidents = IntCounter::new("incidents_total", "Failures that set a job back.")?;
    incidents.inc_by(cluster.incident_count);
    registry.register(Box::new(incidents))?;
    let term = gauge("term", "Coordinators that the store has had.", &[])?;
    term.with_label_values::<&str>(&[]).set(cluster.term as f64);

    let jobs = gauge("jobs", "Jobs in the store.", &["state"])?;
    for (state, &count) in &cluster.job_counts {
        jobs.with_label_values(&[state]).set(count as f64);
    }
    let workers = gauge("workers", "Connected workers.", &["state"])?;
    let busy = cluster.workers.iter().filter(|worker| worker.job.is_some()).count();
    workers.with_label_values(&["busy"]).set(busy as f64);
    workers.with_label_values(&["idle"]).set((cluster.workers.len() - busy) as f64);

    let of_jobs = |name, help, value: fn(&pb::JobStatus) -> Option<f64>| {
        gauge(name, help, &["name"]).map(|gauge| {
            for (job, value) in cluster.jobs.iter().filter_map(|job| Some((job, value(job)?))) {
                gauge.with_label_values(&[&job.name]).set(value);
            }
        })
    };
    of_jobs("job_steps_done", "Steps or parts done.", |job| Some(job.step as f64))?;
    of_jobs("job_steps", "Steps or parts in all.", |job| Some(job.steps as f64))?;
    of_jobs("job_workers", "Workers that have the job.", |job| {
        Some(if job.has_ended() { 0.0 } else { job.workers.into() })
    })?;
    of_jobs("job_images_per_second", "Training speed so far.", |job| {
        job.training.as_ref()?.images_per_second()
    })?;
    of_jobs("job_loss", "Mean training loss of the latest epoch.", |job| {
        job.training.as_ref()?.epoch_losses.last().copied()
    })?;
    of_jobs("job_validation_top1_ratio", "Validation accuracy of the latest epoch.", |job| {
        Some(job.training.as_ref()?.validations.last()?.top1)
    })?;
    let step = gauge("job_step_seconds", "Where the mean step's time goes.", &["name", "part"])?;
    for job in &cluster.jobs {
        let seconds = job.training.as_ref().and_then(|training| training.step_seconds);
        for (part, seconds) in seconds.into_iter().flat_map(pb::StepSeconds::parts) {
            step.with_label_values(&[&job.name, part]).set(seconds);
        }
    }
    TextEncoder::new().encode_to_string(&registry.gather())
}
