//! Why a client's request is refused.

use fieldmark_common::{Name, job::Job, spec::JobSpec};
use serde_json::{Value, json};

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no job is named {0}; `fieldmark jobs` lists them")]
    UnknownJob(Name),
    #[error(
        "a job named {job} exists, and differs: {}. Choose another --name",
        differences.join("; ")
    )]
    Differs { job: Name, differences: Vec<String> },
    #[error(
        "{MAX_UNFINISHED} jobs are unfinished, which is the limit; wait for some, or cancel them"
    )]
    TooManyJobs,
    #[error("the job {0} is unfinished; `fieldmark cancel {0}` stops it")]
    Unfinished(Name),
    #[error("the job {by} needs {job}; remove that first")]
    Needed { job: Name, by: Name },
}

pub const MAX_UNFINISHED: usize = 2000;

impl Refusal {
    pub(super) fn unless_same(name: &Name, known: &Job, new: &JobSpec) -> Result<(), Self> {
        // Validation follows from the dataset, but jobs from before there was any have none.
        let mut alike = new.clone();
        if let (JobSpec::Train(old), JobSpec::Train(new)) = (&known.spec, &mut alike) {
            new.validation = old.validation;
        }
        if known.spec == alike {
            return Ok(());
        }
        Err(Self::Differs { job: name.clone(), differences: differences(&known.spec, new) })
    }
}

fn differences(old: &JobSpec, new: &JobSpec) -> Vec<String> {
    if old.kind() != new.kind() {
        return vec![format!("it was made by `{}`", old.kind())];
    }
    let mut found = match (old.datasets().next(), new.datasets().next()) {
        (Some(then), Some(now)) if then != now => vec![format!(
            "the dataset's pictures, labels, splits or boxes are others ({then:.12} then, {now:.12} now)"
        )],
        _ => Vec::new(),
    };
    let flags = |spec: &JobSpec| match spec {
        JobSpec::Train(spec) => json!(spec.settings),
        JobSpec::Regionlets(spec) => json!({ "seed": spec.seed }),
        JobSpec::Svm(spec) => json!(spec.settings),
        JobSpec::Evaluate { model, without_boxes, .. } => {
            json!({ "model": model, "no_boxes": without_boxes })
        }
        JobSpec::Label { detector, .. } => json!({ "detector": detector }),
    };
    match (old.network(), new.network()) {
        (None, Some(_)) => found.push("--method was regionlet, now cnn".into()),
        (Some(_), None) => found.push("--method was cnn, now regionlet".into()),
        _ => found.extend(changed(flags(old), flags(new))),
    }
    if found.is_empty() {
        found.push("it is on other pictures".into());
    }
    found
}

fn changed(old: Value, new: Value) -> Vec<String> {
    let word = |field: &str, value: &Value| match value {
        Value::Null if field == "precision" => "auto".into(),
        Value::Null if matches!(field, "words" | "c") => "the default".into(),
        Value::Null => "none".into(),
        Value::String(digest) if field == "weights" => format!("{digest:.12}"),
        Value::String(text) => text.clone(),
        Value::Array(words) => Vec::from_iter(words.iter().filter_map(Value::as_str)).join(","),
        number => number.to_string(),
    };
    let fields = old.as_object().into_iter().flatten().filter(|&(field, was)| *was != new[field]);
    let describe = |(field, was): (&String, _)| {
        let flag = field.replace("label_job", "boxes").replace('_', "-");
        format!("--{flag} was {}, now {}", word(field, was), word(field, &new[field]))
    };
    fields.map(describe).collect()
}
