//! Where jobs and the cluster keep things in the store. Datasets have [their own](crate::dataset)
//! keys.

use crate::{Blob, Digest, Name, dataset::Pictures, store::Key, task::TaskId};

pub const SNAPSHOTS: &str = "cluster/snapshots";
pub const TOKENS: &str = "cluster/tokens";
pub const EXCHANGE: &str = "exchange";
pub const SCRATCH: &str = "scratch";

pub fn log_entry(number: u64) -> Key {
    format!("cluster/log/{number:020}.json").into()
}

/// The ledger as it stands before log entry `number`.
pub fn snapshot(number: u64) -> Key {
    format!("{SNAPSHOTS}/{number:020}.json").into()
}

/// Admits the bearer of the token with this digest.
pub fn token(digest: &Digest) -> Key {
    format!("{TOKENS}/{digest}").into()
}

pub fn pretrained(weights: &Digest) -> Key {
    format!("pretrained/{weights}.safetensors").into()
}

/// Says which pretrained weights a hub's model had when it was first fetched.
pub fn hub_model(id: &str) -> Key {
    Key::from("pretrained/hub").join(format!("{id}.json"))
}

/// All that was computed from one version of a dataset, and can be computed again.
pub fn features(dataset: &Digest) -> Key {
    format!("features/{dataset}").into()
}

/// Gradients under way in one coordinator's term.
pub fn term_exchange(term: u64) -> Key {
    format!("{EXCHANGE}/{term}").into()
}

pub fn job_exchange(term: u64, job: &Name) -> Key {
    term_exchange(term).join(job.as_str())
}

/// One piece of an upload.
pub fn piece(job: &Name, task: TaskId, round: u64, first_lane: u64, piece: u64) -> Key {
    job_exchange(task.term, job).join(format!("{round}-{}-{first_lane}-{piece}", task.number))
}

/// What a job keeps.
pub fn job(job: &Name) -> Key {
    format!("jobs/{job}").into()
}

/// What a job needs only until it is done.
pub fn scratch(job: &Name) -> Key {
    format!("{SCRATCH}/{job}").into()
}

pub fn checkpoint(job: &Name, task: TaskId, round: u64) -> Key {
    scratch(job).join(format!("{task}-checkpoint-{round}.safetensors"))
}

/// The output of a task, for a later stage.
pub fn part(job: &Name, task: TaskId, file: &str) -> Key {
    scratch(job).join(format!("{task}-{file}"))
}

/// Something that a job keeps.
pub fn product(job: &Name, task: TaskId, file: &str) -> Key {
    format!("jobs/{job}/{task}-{file}").into()
}

/// What the model with this card said of each picture that a job tested it on.
pub fn answers(job: &Name, card: &Blob, test: &Pictures) -> Key {
    let inputs = serde_json::to_vec(&(card, test)).expect("they are plain data");
    format!("jobs/{job}/answers-{}.json", Digest::of(&inputs)).into()
}

pub fn uploaded(job: &Name, batch: &Digest) -> Key {
    format!("jobs/{job}/uploads/{batch}.bin").into()
}

/// Pictures that a client streams, or their labels, until it has its answer.
pub fn errand(term: u64, file: &str) -> Key {
    term_exchange(term).join("_errands").join(file)
}
