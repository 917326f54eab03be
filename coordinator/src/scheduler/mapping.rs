//! A stage of independent parts. Each finished part is logged, so none is done twice after a
//! restart; a lost worker's part goes to the next free one.
//!
//! A worker goes on with the part after its last, so that it reads its own run of shards.

use std::collections::{BTreeMap, BTreeSet};

use fieldmark_common::{
    job::{Ending, Job, Outcome, PartOutput, Progress, TrainedModel},
    ledger::Change,
    spec::JobSpec,
    task::{FailureKind, Operation, Output, TaskId, Work},
};

use super::{
    Timestamp, WorkerId,
    cluster::{Turn, Unwanted},
    plan::{self, MapStage},
    stage::{Patience, Piece, Setback, Stage},
};

#[derive(Clone, Copy)]
struct Lease {
    worker: WorkerId,
    part: u64,
    dealt: Timestamp,
}

pub struct Mapping {
    stage: MapStage,
    undealt: BTreeSet<u64>,
    leases: BTreeMap<TaskId, Lease>,
    /// Leases whose part has been put up again. The first result wins.
    overdue: BTreeMap<TaskId, Lease>,
    patience: Patience,
    /// Workers between two parts, each with its last. They stay ours, to keep what they have loaded.
    between: BTreeMap<WorkerId, u64>,
    /// Up to when the job's mapping time counts.
    timed_until: Timestamp,
}

impl Mapping {
    pub fn new(job: &Job, stage: MapStage) -> Self {
        let is_done =
            |part: &u64| job.parts.get(&stage.number).is_some_and(|done| done.contains_key(part));
        let undealt = (0..stage.parts).filter(|part| !is_done(part)).collect();
        Self {
            stage,
            undealt,
            leases: BTreeMap::new(),
            overdue: BTreeMap::new(),
            patience: Patience::default(),
            between: BTreeMap::new(),
            timed_until: Timestamp::ZERO,
        }
    }

    /// Where a worker can go on for longest: the start of a run of undealt parts, or its middle if
    /// another worker is at its start.
    fn opening(&self) -> Option<u64> {
        let held = BTreeSet::from_iter(self.leases.values().map(|lease| lease.part + 1));
        let parts = Vec::from_iter(self.undealt.iter().copied());
        let runs = parts.chunk_by(|a, b| a + 1 == *b).rev();
        let open = runs.map(|run| if held.contains(&run[0]) { &run[run.len() / 2..] } else { run });
        open.max_by_key(|run| run.len()).map(|run| run[0])
    }

    fn lease(&mut self, turn: &mut Turn, worker: WorkerId, part: u64) {
        self.undealt.remove(&part);
        let task =
            turn.assign(worker, Work::Map(self.stage.work(&turn.cluster.ledger, turn.job(), part)));
        self.leases.insert(task, Lease { worker, part, dealt: turn.cluster.now });
    }
}

impl Stage for Mapping {
    fn advance(&mut self, turn: &mut Turn) {
        if self.leases.is_empty() && self.between.is_empty() {
            self.timed_until = turn.cluster.now;
        }
        for worker in turn.leaving(self.between.keys().copied()) {
            self.between.remove(&worker);
            turn.release(worker);
        }
        for (worker, last) in std::mem::take(&mut self.between) {
            match self.undealt.get(&(last + 1)).copied().or_else(|| self.opening()) {
                Some(part) => self.lease(turn, worker, part),
                None => turn.release(worker),
            }
        }
        while !self.undealt.is_empty()
            && let Some(worker) = turn.take_worker(&Unwanted::new())
        {
            self.lease(turn, worker, self.opening().expect("some part is undealt"));
        }
    }

    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool {
        self.leases
            .get(&task)
            .or(self.overdue.get(&task))
            .is_some_and(|lease| lease.worker == worker)
    }

    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> Result<(), Setback> {
        let seconds = turn.cluster.now.saturating_sub(self.timed_until).as_secs_f64();
        use Operation::*;
        let output = match (self.stage.operation, output) {
            (
                Predict | Detect | Gather | Fit | Sample | Cluster | Encode | Solve,
                Output::Written(blobs),
            ) => PartOutput::Blobs(blobs),
            (Fit | Merge, Output::Model { card, weights_sha256 }) => {
                let progress = Progress {
                    seconds: turn.job().mapping_seconds + seconds,
                    ..Default::default()
                };
                PartOutput::Model(TrainedModel { card, weights_sha256, progress })
            }
            (Score, Output::Scores(scores)) => PartOutput::Outcome(Outcome::Scores(scores)),
            (Grade, Output::DetectorScores(scores)) => {
                PartOutput::Outcome(Outcome::DetectorScores(scores))
            }
            (Collect, Output::Labelled(labelled)) => {
                PartOutput::Outcome(Outcome::Labelled(labelled))
            }
            _ => return Err(self.misfit(turn, task)),
        };
        let on_time = self
            .leases
            .remove(&task)
            .inspect(|lease| _ = self.between.insert(lease.worker, lease.part));
        let Lease { part, dealt, .. } =
            on_time.or_else(|| self.overdue.remove(&task)).expect("the task is leased");
        self.undealt.remove(&part);
        self.overdue.retain(|_, lease| lease.part != part);
        self.leases
            .extract_if(.., |_, lease| lease.part == part)
            .for_each(|(_, lease)| turn.release(lease.worker));
        // A part whose features were in the store says nothing of how long the others take.
        if !matches!(plan::trainer(&turn.cluster.ledger, turn.job()).spec, JobSpec::Svm(_)) {
            self.patience.observe(dealt, turn.cluster.now);
        }
        turn.record(Change::PartDone { stage: self.stage.number, part, output, seconds });
        self.timed_until = turn.cluster.now;
        Ok(())
    }

    fn failed(&mut self, turn: &mut Turn, task: TaskId, kind: FailureKind) -> Vec<Piece> {
        if self.overdue.remove(&task).is_some() {
            return Vec::new();
        }
        if kind == FailureKind::Checkpoint {
            turn.record(Change::PartsRejected);
            turn.end(Ending::Failed(format!("the output of one of its parts is missing or damaged in the store. `fieldmark resume {}` does them again", turn.name)));
        }
        let worker = self.leases[&task].worker;
        turn.release(worker);
        self.lose(turn, worker)
    }

    fn lose(&mut self, _: &mut Turn, worker: WorkerId) -> Vec<Piece> {
        self.between.remove(&worker);
        let lost = self.leases.extract_if(.., |_, lease| lease.worker == worker);
        let parts = Vec::from_iter(lost.map(|(_, lease)| lease.part));
        self.undealt.extend(&parts);
        parts.into_iter().map(Piece::Part).collect()
    }

    fn give_up(&mut self, turn: &mut Turn) -> Option<Vec<Piece>> {
        let (&task, &lease) = self
            .leases
            .iter()
            .find(|(_, lease)| self.patience.is_spent(lease.dealt, turn.cluster.now))?;
        (turn.cluster.usable().count() > 1).then(|| {
            self.patience.double();
            let pieces = self.failed(turn, task, FailureKind::Worker);
            self.overdue.insert(task, lease);
            pieces
        })
    }

    fn is_over(&self, _: &Job) -> bool {
        self.position() == self.stage.parts
    }

    fn position(&self) -> u64 {
        self.stage.parts - (self.undealt.len() + self.leases.len()) as u64
    }

    fn workers(&self) -> u32 {
        self.leases.len() as u32
    }
}
