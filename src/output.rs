//! What a command prints, for people or as JSON, and its exit status.

use std::{fmt::Write as _, io::Write as _};

use fieldmark_common::{settings::Precision, wire::Invalid};
use fieldmark_proto as pb;
use serde_json::{Value, json};

pub struct Answer {
    pub json: Value,
    pub text: String,
    /// Why the command did not do all that it was asked.
    pub failure: Option<String>,
}

impl Answer {
    pub fn new(json: Value, text: String) -> Self {
        Self { json, text, failure: None }
    }

    pub fn of_job(job: &pb::JobStatus) -> Self {
        Self::new(job_json(job), job_text(job))
    }

    pub fn failing(self, failure: String) -> Self {
        Self { text: String::new(), failure: Some(failure), ..self }
    }
}

pub fn exit_with(result: anyhow::Result<Answer>, as_json: bool) -> ! {
    let failure_status =
        if result.as_ref().is_err_and(anyhow::Error::is::<Invalid>) { 2 } else { 1 };
    let mut answer = result
        .unwrap_or_else(|error| Answer::new(json!({}), String::new()).failing(error.to_string()));
    if let Some(failure) = &answer.failure {
        eprintln!("error: {failure}");
        answer.json["error"] = json!(failure);
    }
    print(&if as_json { format!("{:#}", answer.json) } else { answer.text });
    std::process::exit(if answer.failure.is_some() { failure_status } else { 0 })
}

pub fn exit_with_usage(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
        print(&json!({ "error": error.to_string() }).to_string());
    }
    error.exit()
}

/// A reader that has gone, as `head` does, is no failure of ours.
fn print(text: &str) {
    if !text.is_empty() {
        let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
    }
}

pub fn state(job: &pb::JobStatus) -> String {
    job.state().as_str_name().trim_start_matches("JOB_STATE_").to_lowercase()
}

pub fn images_per_second(training: &pb::TrainingSummary) -> Option<f64> {
    (training.seconds > 0.0).then(|| training.images as f64 / training.seconds)
}

fn precision(training: &pb::TrainingSummary) -> Option<Precision> {
    Precision::from_wire(training.precision).ok().flatten()
}

pub fn job_json(job: &pb::JobStatus) -> Value {
    let general = json!({
        "job": job.name,
        "kind": job.kind,
        "state": state(job),
        "step": job.step,
        "steps": job.steps,
        "workers": job.workers,
        "waiting_for": job.waiting_for,
        "checkpoint_step": job.checkpoint_step,
    });
    let training = job.training.as_ref().map(|training| {
        json!({
            "weights_sha256": training.weights_sha256,
            "train_seconds": training.seconds,
            "images_per_second": images_per_second(training),
            "epoch_losses": training.epoch_losses,
            "precision": precision(training),
            "lanes": training.lanes,
        })
    });
    let scores = job.scores.map(|scores| json!(fieldmark_common::job::Scores::from(scores)));
    let error = job.error.as_ref().map(|error| json!({ "error": error }));
    let parts = [Some(general), training, scores, error].into_iter().flatten();
    Value::Object(parts.filter_map(|part| part.as_object().cloned()).flatten().collect())
}

pub fn plural(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

fn job_text(job: &pb::JobStatus) -> String {
    let mut text = format!("{}: {}", job.name, state(job));
    if job.state() != pb::JobState::Done {
        let _ = write!(text, ", step {} of {}", job.step, job.steps);
    }
    if job.workers > 0 {
        let _ = write!(text, ", on {}", plural(job.workers, "worker"));
    }
    let mut line = |label: &str, value: String| text += &format!("\n  {label:<12}{value}");
    if let Some(waiting_for) = &job.waiting_for {
        line("waiting for", waiting_for.clone());
    }
    if let Some(error) = &job.error {
        line("because", error.clone());
    }
    if let Some(step) = job.checkpoint_step {
        line("checkpoint", format!("step {step}"));
    }
    if let Some(training) = &job.training
        && let (Some(rate), Some(precision)) = (images_per_second(training), precision(training))
        && let (Some(first), Some(last)) =
            (training.epoch_losses.first(), training.epoch_losses.last())
    {
        line("training", format!("{:.1} s at {rate:.1} images/s in {precision}", training.seconds));
        line(
            "loss",
            match training.epoch_losses.len() {
                1 => format!("{first:.3} in epoch 1"),
                epochs => format!("{first:.3} in epoch 1, {last:.3} in epoch {epochs}"),
            },
        );
        if let Some(weights) = &training.weights_sha256 {
            line("weights", weights.clone());
        }
    }
    if let Some(scores) = job.scores {
        let [top1, top5, mean] =
            [scores.top1, scores.top5, scores.mean_class_accuracy].map(|x| 100.0 * x);
        line("accuracy", format!("top-1 {top1:.1}%, top-5 {top5:.1}%, mean per class {mean:.1}%"));
        let mut tested = plural(scores.images, "image");
        if scores.true_boxes > 0 {
            let _ = write!(tested, ", {} of them cropped around their true box", scores.true_boxes);
        }
        if scores.unknown_class_images > 0 {
            let _ = write!(
                tested,
                "; {} are of classes that the model does not know",
                scores.unknown_class_images
            );
        }
        line("tested on", tested);
    }
    text
}
