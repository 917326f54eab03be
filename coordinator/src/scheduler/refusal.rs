//! Why a client's request is refused.

use fieldmark_common::{
    Name,
    job::{Job, JobSpec},
};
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
}

impl Refusal {
    pub(super) fn unless_same(name: &Name, known: &Job, new: &JobSpec) -> Result<(), Self> {
        if known.spec == *new {
            return Ok(());
        }
        let differences = match (&known.spec, new) {
            (JobSpec::Train(old), JobSpec::Train(new)) => {
                let dataset = (old.dataset != new.dataset).then(|| {
                    format!(
                        "the dataset's pictures, labels, splits or boxes are others ({:.12} then, \
                         {:.12} now)",
                        old.dataset, new.dataset
                    )
                });
                dataset
                    .into_iter()
                    .chain(changed(json!(old.settings), json!(new.settings)))
                    .collect()
            }
            (JobSpec::Train(_), _) => vec!["it is a training".into()],
            (JobSpec::Evaluate(old), _) => vec![format!(
                "it tests {} on the {} split of the dataset {:.12}",
                old.model, old.test.split, old.test.dataset
            )],
        };
        Err(Self::Differs { job: name.clone(), differences })
    }
}

fn changed(old: Value, new: Value) -> Vec<String> {
    let word = |field: &str, value: &Value| match value {
        Value::Null if field == "precision" => "auto".into(),
        Value::Null => "none".into(),
        Value::String(text) => format!("{text:.12}"),
        number => number.to_string(),
    };
    let fields = old.as_object().into_iter().flatten().filter(|&(field, was)| *was != new[field]);
    let describe = |(field, was): (&String, _)| {
        let flag = field.replace('_', "-");
        format!("--{flag} was {}, now {}", word(field, was), word(field, &new[field]))
    };
    fields.map(describe).collect()
}
