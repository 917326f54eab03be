//! The cluster's durable decisions, and the state that they add up to.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{
    Blob, Name,
    job::{Checkpoint, Ending, Job, PartOutput, RunOptions, TrainedModel, Validation},
    layout,
    settings::Precision,
    spec::JobSpec,
    store::Key,
};

/// Two, so that a damaged one has another behind it.
const KEPT_CHECKPOINTS: usize = 2;

/// One coordinator's time in charge of the store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Term {
    pub number: u64,
    /// `host:port`.
    pub address: String,
    /// The only authority that workers and clients trust at that address, as PEM.
    pub certificate: String,
    /// Whether the coordinator lives inside a client's command.
    pub embedded: bool,
    /// Tells apart two standbys that claim a term with the same address and certificate.
    pub nonce: u64,
}

impl Term {
    /// The name that the coordinator's certificate must have.
    pub fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or("", |(host, _)| host.trim_matches(['[', ']']))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Record {
    Term(Term),
    Accepted { job: Name, spec: Box<JobSpec>, options: RunOptions },
    Changed { job: Name, change: Change },
    Removed(Vec<Name>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Resumed(RunOptions),
    Started(Precision),
    Checkpointed(Checkpoint),
    CheckpointRejected {
        round: u64,
    },
    /// An epoch that did worse than the best.
    Validated(Validation),
    /// One that did not.
    Improved(Validation, Option<Checkpoint>),
    /// The best epoch's weights were damaged, so the last epoch's are kept.
    BestRejected,
    /// Those of later epochs were of weights that cannot be trusted.
    ValidationsRejected {
        after: u32,
    },
    Trained(TrainedModel),
    PartDone {
        stage: usize,
        part: u64,
        output: PartOutput,
        seconds: f64,
    },
    /// One of them was damaged.
    PartsRejected,
    Ended(Ending),
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resumed(_) => write!(f, "resumed"),
            Self::Started(precision) => write!(f, "started in {precision}"),
            Self::Checkpointed(checkpoint) => {
                write!(f, "checkpointed after {} rounds", checkpoint.round)
            }
            Self::CheckpointRejected { round } => {
                write!(f, "dropped the damaged checkpoint of round {round}")
            }
            Self::Validated(Validation { epoch, top1 })
            | Self::Improved(Validation { epoch, top1 }, _) => {
                write!(f, "validated epoch {epoch} at {:.1}%", 100.0 * top1)
            }
            Self::BestRejected => write!(f, "dropped the damaged weights of its best epoch"),
            Self::ValidationsRejected { after } => {
                write!(f, "dropped its validations after epoch {after}")
            }
            Self::Trained(model) => write!(f, "trained to weights {:.12}", model.weights_sha256),
            Self::PartDone { stage, part, .. } => {
                write!(f, "finished part {part} of stage {stage}")
            }
            Self::PartsRejected => write!(f, "dropped its finished parts"),
            Self::Ended(Ending::Done { .. }) => write!(f, "done"),
            Self::Ended(Ending::Failed(error)) => write!(f, "failed: {error}"),
            Self::Ended(Ending::Cancelled) => write!(f, "cancelled"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub term: Option<Term>,
    /// Whether a standalone coordinator has ever used the store.
    pub has_cluster: bool,
    pub jobs: BTreeMap<Name, Job>,
    /// Those since removed included.
    pub accepted: u64,
}

impl Ledger {
    /// Applies the next record, and returns the objects that it retires.
    pub fn apply(&mut self, record: Record) -> Vec<Blob> {
        match record {
            Record::Term(term) => {
                self.has_cluster |= !term.embedded;
                self.term = Some(term);
            }
            Record::Accepted { job: name, spec, options } => {
                let job = Job {
                    order: self.accepted,
                    spec: *spec,
                    options,
                    precision: None,
                    checkpoints: Vec::new(),
                    validations: Vec::new(),
                    best: None,
                    best_checkpoint: None,
                    model: None,
                    parts: BTreeMap::new(),
                    mapping_seconds: 0.0,
                    outcome: None,
                    ending: None,
                };
                self.jobs.insert(name, job);
                self.accepted += 1;
            }
            Record::Removed(names) => self.jobs.retain(|name, _| !names.contains(name)),
            Record::Changed { job, change } => {
                let job = self.jobs.get_mut(&job).expect("a job is accepted before it changes");
                return job.apply(change);
            }
        }
        Vec::new()
    }

    /// The job that `job` builds on, the one that that builds on, and so on.
    pub fn needed_by<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = (&'a Name, &'a Job)> {
        let needed = |job: &Job| self.jobs.get_key_value(job.spec.needs()?);
        std::iter::successors(needed(job), move |(_, job)| needed(job))
    }

    /// Whether a key under [`layout::SCRATCH`] is of a job that is done or gone. A coordinator that
    /// dies just after it has ended a job leaves such keys.
    pub fn has_outlived(&self, key: &Key) -> bool {
        let name = key.parts().nth(1).and_then(|name| name.as_ref().parse::<Name>().ok());
        key.prefix_matches(&layout::SCRATCH.into())
            && name.is_some_and(|name| self.jobs.get(&name).is_none_or(Job::is_done))
    }

    /// All jobs, oldest first.
    pub fn jobs_in_order(&self) -> Vec<(&Name, &Job)> {
        let mut jobs = Vec::from_iter(&self.jobs);
        jobs.sort_by_key(|(_, job)| job.order);
        jobs
    }
}

impl Job {
    fn retire_stages(&mut self, before: usize) -> Vec<Blob> {
        let stages = self.parts.extract_if(..before, |_, _| true);
        stages.flat_map(|(_, parts)| parts.into_values().flatten()).collect()
    }

    fn apply(&mut self, change: Change) -> Vec<Blob> {
        let blob = |checkpoint: Checkpoint| checkpoint.blob;
        match change {
            Change::Resumed(options) => (self.options, self.ending) = (options, None),
            Change::Started(precision) => self.precision = Some(precision),
            Change::Checkpointed(checkpoint) => {
                self.checkpoints.push(checkpoint);
                let surplus = self.checkpoints.len().saturating_sub(KEPT_CHECKPOINTS);
                return self.checkpoints.drain(..surplus).map(blob).collect();
            }
            Change::CheckpointRejected { round } => {
                return self
                    .checkpoints
                    .extract_if(.., |kept| kept.round == round)
                    .map(blob)
                    .collect();
            }
            Change::Validated(validation) => self.validations.push(validation),
            Change::Improved(validation, checkpoint) => {
                self.validations.push(validation);
                self.best = Some(validation);
                let beaten = std::mem::replace(&mut self.best_checkpoint, checkpoint);
                return Vec::from_iter(beaten.map(blob));
            }
            Change::BestRejected => {
                self.best = self.validations.last().copied();
                return Vec::from_iter(self.best_checkpoint.take().map(blob));
            }
            Change::ValidationsRejected { after } => {
                self.validations.retain(|validation| validation.epoch <= after);
                if self.best.take_if(|best| best.epoch > after).is_some() {
                    return Vec::from_iter(self.best_checkpoint.take().map(blob));
                }
            }
            Change::Trained(model) => self.model = Some(model),
            Change::PartDone { stage, part, output, seconds } => {
                self.mapping_seconds += seconds;
                let kept = self.parts.entry(stage).or_default().entry(part).or_default();
                match output {
                    PartOutput::Blobs(blobs) => *kept = blobs,
                    PartOutput::Model(model) => self.model = Some(model),
                    PartOutput::Outcome(outcome) => self.outcome = Some(outcome),
                }
                return self.retire_stages(stage.saturating_sub(2));
            }
            Change::PartsRejected => return self.retire_stages(usize::MAX),
            Change::Ended(ending) => {
                self.ending = Some(ending);
                if self.is_done() {
                    self.parts.clear();
                    let best = self.best_checkpoint.take();
                    return self.checkpoints.drain(..).chain(best).map(blob).collect();
                }
            }
        }
        Vec::new()
    }
}
