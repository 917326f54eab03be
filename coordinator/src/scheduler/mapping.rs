//! A stage of independent parts. Each finished part is logged, so none is done twice after a
//! restart; a lost worker's part goes to the next free one.

use std::collections::{BTreeMap, BTreeSet};

use fieldmark_common::{
    job::{Job, MapStage, PartOutput},
    ledger::Change,
    task::{FailureKind, Output, TaskId},
};
use fieldmark_proto as pb;

use super::{WorkerId, active::Stage, cluster::Turn, plan};

pub struct Mapping {
    stage: MapStage,
    parts: u64,
    undealt: BTreeSet<u64>,
    leases: BTreeMap<TaskId, (WorkerId, u64)>,
    /// Workers between two parts. They stay ours, to keep what they have loaded.
    resting: Vec<WorkerId>,
}

impl Mapping {
    pub fn new(job: &Job, stage: MapStage, parts: u64) -> Self {
        let is_done = |part: &u64| {
            job.parts
                .get(&stage)
                .is_some_and(|done| done.contains_key(part))
        };
        let undealt = (0..parts).filter(|part| !is_done(part)).collect();
        Self {
            stage,
            parts,
            undealt,
            leases: BTreeMap::new(),
            resting: Vec::new(),
        }
    }
}

impl Stage for Mapping {
    fn advance(&mut self, turn: &mut Turn) {
        while let Some(&part) = self.undealt.first().filter(|_| !turn.cluster.stopping)
            && let Some(worker) = self.resting.pop().or_else(|| turn.take_worker())
        {
            self.undealt.remove(&part);
            let task = turn.assign(worker, plan::work(turn.job(), self.stage, part));
            self.leases.insert(task, (worker, part));
        }
        self.resting
            .drain(..)
            .for_each(|worker| turn.release(worker));
    }

    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool {
        self.leases
            .get(&task)
            .is_some_and(|&(holder, _)| holder == worker)
    }

    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> bool {
        let output = match (self.stage, output) {
            (MapStage::Predict, Output::Written(blob)) => PartOutput::Blob(blob),
            (MapStage::Score, Output::Scores(scores)) => PartOutput::Scores(scores),
            _ => return false,
        };
        let (worker, part) = self.leases.remove(&task).expect("the task is leased");
        turn.record(Change::PartDone {
            stage: self.stage,
            part,
            output,
        });
        self.resting.push(worker);
        true
    }

    fn failed(&mut self, turn: &mut Turn, task: TaskId, _: FailureKind) {
        let (worker, _) = self.leases[&task];
        self.lose(turn, worker);
        turn.release(worker);
    }

    fn lose(&mut self, _: &mut Turn, worker: WorkerId) -> bool {
        self.resting.retain(|&resting| resting != worker);
        let before = self.undealt.len();
        let lost = self
            .leases
            .extract_if(.., |_, (holder, _)| *holder == worker);
        self.undealt.extend(lost.map(|(_, (_, part))| part));
        self.undealt.len() > before
    }

    fn is_over(&self, _: &Job) -> bool {
        self.position() == self.parts
    }

    fn position(&self) -> u64 {
        self.parts - (self.undealt.len() + self.leases.len()) as u64
    }

    fn workers(&self) -> u32 {
        self.leases.len() as u32
    }

    fn has_unsaved_work(&self) -> bool {
        false
    }

    fn describe(&self, _: &mut pb::JobStatus) {}
}
