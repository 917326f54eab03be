//! What the log alone says of a job: its scores, settings and losses.

use fieldmark_common::{
    Name,
    dataset::{Pictures, Selection, Split},
    job::{DetectorScores, Job, Outcome},
    ledger::Ledger,
    settings::{Boxes, SvmSettings, TrainSettings},
    spec::JobSpec,
};
use fieldmark_coordinator::recorded_status;
use fieldmark_proto as pb;
use fieldmark_report::{self as page, Fact, Validated, grouped, percent};

use super::reader::trainer;
use crate::describe::{accuracies, box_counts};

fn fact(label: &'static str, value: impl ToString) -> Fact {
    Fact { label, value: value.to_string() }
}

pub fn outline(ledger: &Ledger, name: &Name, job: &Job) -> page::Job {
    let (status, (model, trainer)) =
        (recorded_status(ledger, name, job), trainer(ledger, (name, job)));
    let (what, mut facts) = match &trainer.spec {
        JobSpec::Train(spec) if trainer.spec.makes_detector() => {
            (format!("{} detector", spec.settings.model), network(&spec.settings, false))
        }
        JobSpec::Train(spec) => {
            (format!("{} classifier", spec.settings.model), network(&spec.settings, true))
        }
        JobSpec::Svm(spec) => ("SVMs on frozen features".into(), svm(&spec.settings)),
        JobSpec::Regionlets(spec) => ("Regionlet detector".into(), vec![fact("Seed", spec.seed)]),
        JobSpec::Evaluate { .. } | JobSpec::Label { .. } => unreachable!("they train nothing"),
    };
    facts.insert(0, fact("Model", &what));
    facts.extend(trainer.spec.trains_on().map(|set| fact("Trained on", pictures(set))));
    facts.extend(status.boxes.map(|boxes| fact("Training boxes", box_counts(boxes))));
    let training = status.training.clone().unwrap_or_default();
    if training.seconds > 0.0 {
        let rate = training.images_per_second().map(|rate| format!(" at {rate:.1} images/s"));
        let time = format!("{:.1} s{}", training.seconds, rate.unwrap_or_default());
        facts.push(fact("Training took", time));
    }
    let test = job.spec.tests_on();
    facts.extend(test.map(|set| fact("Tested on", pictures(set))));
    facts.extend(status.scores.map(|scores| match (scores.true_boxes, scores.detected_boxes) {
        (0, 0) => fact("Test boxes", "none"),
        (0, _) => fact("Test boxes", "detected"),
        _ => fact("Test boxes", "given"),
    }));
    facts.extend(
        trainer.model.as_ref().map(|m| fact("Weights", format!("{:.12}", m.weights_sha256))),
    );
    facts.extend(trainer.best.map(|best| fact("Epoch kept", best.epoch)));
    let mut figures = job.outcome.as_ref().map(figures).unwrap_or_default();
    figures.splice(..0, job.best.map(|best| fact("Validation top-1", percent(best.top1))));
    page::Job {
        name: name.to_string(),
        summary: match &job.spec {
            JobSpec::Evaluate { .. } => format!("A test of {model}: {what}"),
            JobSpec::Label { .. } => format!("The boxes of {model}: {what}"),
            _ => what,
        },
        figures,
        facts,
        notes: notes(job, &status),
        test_set: test.map(|test| format!("{test:?}")),
        validated: validated(job),
        accuracies: accuracies(&training),
        losses: training.epoch_losses,
        ..Default::default()
    }
}

/// By its best epoch, or by a test that was on a validation split.
fn validated(job: &Job) -> Option<Validated> {
    let (pictures, top1) = match (&job.spec, &job.outcome) {
        (JobSpec::Train(spec), _) => (spec.validation?, job.best?.top1),
        (spec, Some(Outcome::Scores(scores))) => (spec.tests_on()?, scores.top1),
        _ => return None,
    };
    (pictures.selection == Selection::Labelled(Split::Validation))
        .then(|| Validated { set: format!("{pictures:?}"), top1 })
}

fn figures(outcome: &Outcome) -> Vec<Fact> {
    match outcome {
        Outcome::Scores(scores) => vec![
            fact("Top-1", percent(scores.top1)),
            fact("Top-5", percent(scores.top5)),
            fact("Mean per class", percent(scores.mean_class_accuracy)),
            fact("Pictures tested", grouped(scores.images)),
        ],
        Outcome::DetectorScores(scores) => detector_figures(scores),
        Outcome::Labelled(done) => vec![
            fact("Pictures boxed", grouped(done.images - done.failed)),
            fact("Unreadable", grouped(done.failed)),
        ],
    }
}

pub fn detector_figures(scores: &DetectorScores) -> Vec<Fact> {
    vec![
        fact("AP at IoU 0.8", percent(scores.ap80)),
        fact("AP at IoU 0.5", percent(scores.ap50)),
        fact("Hits at IoU 0.8", percent(scores.hit_rate)),
        fact("Pictures tested", grouped(scores.images)),
    ]
}

fn notes(job: &Job, status: &pb::JobStatus) -> Vec<String> {
    let pb::JobStatus { name, step, steps, .. } = status;
    let state = match status.state() {
        pb::JobState::Done if job.outcome.is_some() => None,
        pb::JobState::Done => Some(format!(
            "It has no scores, since its dataset had no test split. `fieldmark evaluate {name} \
             --dataset DATASET` tests it on another."
        )),
        pb::JobState::Failed => Some(format!("It failed: {}.", status.error())),
        pb::JobState::Cancelled => Some(format!("It was cancelled at step {step} of {steps}.")),
        _ => Some(format!("It is not done: this is as of step {step} of {steps}.")),
    };
    let scores = status.scores.unwrap_or_default();
    let counted = |count: u64, what| (count > 0).then(|| format!("{what}: {}.", grouped(count)));
    let notes = [
        state,
        counted(scores.unknown_class_images, "Test pictures of classes that it does not know"),
        counted(
            scores.true_boxes,
            "Test pictures cropped around a given box, which new photos lack",
        ),
    ];
    notes.into_iter().flatten().collect()
}

fn pictures(Pictures { dataset, selection, count }: Pictures) -> String {
    let part = match selection {
        Selection::All => "all".into(),
        Selection::Labelled(split) => split.to_string(),
        Selection::TrainAndValidation => "train and validation".into(),
        Selection::Boxed(split) => format!("boxed, {split}"),
        Selection::HeldOut => "boxed, held out".into(),
        Selection::NotHeldOut => "boxed, not held out".into(),
    };
    format!("{} ({part}) of dataset {dataset:.8}", grouped(count))
}

fn network(settings: &TrainSettings, is_classifier: bool) -> Vec<Fact> {
    let TrainSettings { sampling, size, batch, lanes, sync_every, .. } = settings;
    let TrainSettings { optimizer, lr, schedule, weight_decay, label_smoothing, .. } = settings;
    let start = settings.weights.map(|weights| format!("the weights {weights:.12}"));
    let mut facts = vec![
        fact("Started from", start.as_deref().unwrap_or("scratch")),
        fact("Epochs", settings.epochs),
        fact("Batch", format!("{batch}, lanes {lanes}, sync every {sync_every}")),
        fact(
            "Optimiser",
            format!("{optimizer}, {schedule}, lr {}, decay {weight_decay}", *lr as f32),
        ),
        fact("Seed", settings.seed),
    ];
    if is_classifier {
        let boxes = match (&settings.label_job, settings.view_boxes()) {
            (_, Boxes::None) => "no boxes".into(),
            (Some(job), _) => format!("boxes from {job}"),
            (None, _) => "given boxes".into(),
        };
        facts.push(fact("Label smoothing", label_smoothing));
        facts.push(fact("Crops", format!("{size} px, {sampling}, {boxes}")));
    } else {
        facts.push(fact("Crops", format!("{size} px")));
    }
    facts
}

fn svm(settings: &SvmSettings) -> Vec<Fact> {
    let features = Vec::from_iter(settings.features.iter().map(ToString::to_string));
    let flag = |is_set: bool, label| is_set.then(|| fact(label, "yes"));
    let facts = [
        Some(fact("Features", features.join(", "))),
        settings.backbone.as_ref().map(|backbone| fact("Backbone", backbone)),
        flag(settings.segment_cnn, "Foreground only"),
        flag(settings.augment, "Augmented"),
        flag(settings.uniform_weights, "Uniform weights"),
        settings.c.map(|c| fact("C", c)),
        settings.words.map(|words| fact("Words", words)),
        Some(fact("Seed", settings.seed)),
    ];
    facts.into_iter().flatten().collect()
}
