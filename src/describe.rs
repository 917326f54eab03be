//! A job's status, for people and as JSON.

use std::fmt::Write;

use fieldmark_common::{
    job::{BoxCounts, DetectorScores, Scores, Validation},
    settings::Precision,
};
use fieldmark_proto as pb;
use serde_json::{Value, json};

use crate::output::plural;

fn precision(training: &pb::TrainingSummary) -> Option<Precision> {
    Precision::from_wire(training.precision).ok().flatten()
}

pub fn job_json(job: &pb::JobStatus) -> Value {
    let general = json!({
        "job": job.name,
        "kind": job.kind,
        "state": job.state().word(),
        "step": job.step,
        "steps": job.steps,
        "workers": job.workers,
        "waiting_for": job.waiting_for,
        "checkpoint_step": job.checkpoint_step,
        "advice": job.advice,
    });
    let training = job.training.as_ref().map(|training| {
        json!({
            "weights_sha256": training.weights_sha256,
            "train_seconds": training.seconds,
            "images_per_second": training.images_per_second(),
            "epoch_losses": training.epoch_losses,
            "precision": precision(training),
            "lanes": training.lanes,
            "batch": training.batch,
            "sync_every": training.sync_every,
            "lr": training.lr,
            "step_seconds": training.step_seconds.map(|step| Value::from_iter(step.parts())),
            "validations": Vec::from_iter(training.validations.iter().copied().map(Validation::from)),
            "best": training.best.map(Validation::from),
        })
    });
    let scores = job.scores.map(|scores| json!(Scores::from(scores)));
    let detector = job.detector_scores.clone().map(|scores| {
        let scores = json!(DetectorScores::from(scores));
        if is_of_detector(job) { scores } else { json!({ "detector": scores }) }
    });
    let labels = job.labels.map(|labels| json!({ "images": labels.images, "failed": labels.failed, "images_per_second": label_rate(labels) }));
    let boxes = job.boxes.map(|boxes| json!({ "boxes": BoxCounts::from(boxes) }));
    let error = job.error.as_ref().map(|error| json!({ "error": error }));
    let parts =
        [Some(general), training, scores, detector, labels, boxes, error].into_iter().flatten();
    Value::Object(parts.filter_map(|part| part.as_object().cloned()).flatten().collect())
}

pub fn box_counts(pb::BoxCounts { given, detected, missing }: pb::BoxCounts) -> String {
    match given + detected {
        0 => format!(
            "0 given, 0 detected, {missing} missing, so it trains on whole pictures, without boxes"
        ),
        _ => format!("{given} given, {detected} detected, {missing} missing"),
    }
}

fn label_rate(labels: pb::LabelSummary) -> Option<f64> {
    (labels.seconds > 0.0).then(|| labels.images as f64 / labels.seconds)
}

/// Whether the job's own model is a detector.
fn is_of_detector(job: &pb::JobStatus) -> bool {
    job.kind == "train-detector" || job.kind == "evaluate" && job.scores.is_none()
}

/// The one figure that a list of jobs shows.
pub fn headline(job: &pb::JobStatus) -> Option<String> {
    let precision = job
        .detector_scores
        .as_ref()
        .filter(|_| is_of_detector(job))
        .map(|scores| format!("AP {:.1}%", 100.0 * scores.ap80));
    let accuracy = job.scores.map(|scores| format!("top-1 {:.1}%", 100.0 * scores.top1));
    accuracy.or(precision).or(job.labels.map(|labels| plural(labels.images, "image")))
}

/// Such as `epoch 2, loss 1.204, 85.0 images/s`, while a network trains.
pub fn pace(job: &pb::JobStatus) -> Option<String> {
    let training = job.training.as_ref().filter(|training| training.weights_sha256.is_none())?;
    let (epoch, loss) = (training.epoch_losses.len(), training.epoch_losses.last()?);
    let validated = training.validations.last();
    let validated = validated.map(|last| format!("validation {:.1}%, ", 100.0 * last.top1));
    let (validated, rate) = (validated.unwrap_or_default(), training.images_per_second()?);
    Some(format!("epoch {epoch}, loss {loss:.3}, {validated}{rate:.1} images/s"))
}

/// `[epoch, top-1]`
pub fn accuracies(training: &pb::TrainingSummary) -> Vec<[f64; 2]> {
    training.validations.iter().map(|each| [each.epoch.into(), each.top1]).collect()
}

/// What is most likely wanted after a look at the job.
pub fn next_command(job: &pb::JobStatus) -> String {
    let name = &job.name;
    match (job.state(), &job.kind[..]) {
        (pb::JobState::Done, "label") => format!("export-labels {name} --out boxes.csv"),
        (pb::JobState::Done, "train-detector") => {
            format!("label DATASET --detector {name} --name NAME")
        }
        (pb::JobState::Done, _) => format!("report {name}"),
        (pb::JobState::Failed | pb::JobState::Cancelled, _) => format!("resume {name}"),
        _ => format!("wait {name}  # or: fieldmark watch"),
    }
}

pub fn job_text(job: &pb::JobStatus) -> String {
    let mut text = format!("{}: {}", job.name, job.state().word());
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
    if let Some(advice) = &job.advice {
        line("advice", advice.clone());
    }
    if let Some(pb::TrainingSummary {
        batch,
        lanes: lanes @ 1..,
        sync_every,
        lr,
        step_seconds,
        ..
    }) = job.training
    {
        line(
            "settings",
            format!("--batch {batch} --lanes {lanes} --sync-every {sync_every} --lr {}", lr as f32),
        );
        if let Some(parts) = step_seconds.map(pb::StepSeconds::parts) {
            line(
                "a step",
                parts
                    .map(|(part, seconds)| format!("{:.0} ms {part}", 1000.0 * seconds))
                    .join(", "),
            );
        }
    }
    if let Some(step) = job.checkpoint_step {
        line("checkpoint", format!("step {step}"));
    }
    if let Some(training) = &job.training
        && let (Some(rate), Some(precision)) = (training.images_per_second(), precision(training))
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
    }
    if let Some(pb::Validation { epoch, top1 }) = job.training.as_ref().and_then(|of| of.best) {
        line(
            "validation",
            format!("top-1 {:.1}% after epoch {epoch}, which is kept", 100.0 * top1),
        );
    }
    if let Some(training) = &job.training
        && let Some(weights) = &training.weights_sha256
    {
        if training.epoch_losses.is_empty() {
            line("training", format!("{:.1} s", training.seconds));
        }
        line("weights", weights.clone());
    }
    if let Some(boxes) = job.boxes {
        line("boxes", box_counts(boxes));
    }
    if let Some(labels) = job.labels {
        let rate = label_rate(labels).unwrap_or_default();
        line(
            "labelled",
            format!(
                "{} at {rate:.1} images/s; {} could not be read",
                plural(labels.images, "image"),
                labels.failed
            ),
        );
    }
    if let Some(scores) = &job.detector_scores {
        let [ap80, ap50, hits] = [scores.ap80, scores.ap50, scores.hit_rate].map(|x| 100.0 * x);
        let tested =
            plural(scores.images, if scores.held_out { "held-out image" } else { "image" });
        line(
            "detector",
            format!(
                "AP {ap80:.1}% at IoU 0.8 and {ap50:.1}% at 0.5, with {hits:.1}% hits at 0.8, on {tested}"
            ),
        );
        if is_of_detector(job) {
            let means =
                Vec::from_iter(scores.score_by_area.iter().map(|mean| format!("{mean:.2}")));
            line("score", format!("{} from the smallest objects to the largest", means.join(" ")));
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
        if scores.detected_boxes > 0 {
            tested += ", cropped around detected boxes";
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
