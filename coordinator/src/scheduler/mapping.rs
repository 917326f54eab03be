//! A stage of independent parts. Each finished part is logged, so none is done twice after a
//! restart; a lost worker's part goes to the next free one.

use std::collections::{BTreeMap, BTreeSet};

use fieldmark_common::{
    job::{Job, MapStage, PartOutput},
    ledger::Change,
    task::{FailureKind, Output, TaskId},
};

use super::{
    WorkerId,
    cluster::Turn,
    plan,
    stage::{Piece, Setback, Stage},
};

pub struct Mapping {
    stage: MapStage,
    parts: u64,
    undealt: BTreeSet<u64>,
    leases: BTreeMap<TaskId, (WorkerId, u64)>,
    /// Workers between two parts. They stay ours, to keep what they have loaded.
    between: Vec<WorkerId>,
}

impl Mapping {
    pub fn new(job: &Job, stage: MapStage, parts: u64) -> Self {
        let is_done =
            |part: &u64| job.parts.get(&stage).is_some_and(|done| done.contains_key(part));
        let undealt = (0..parts).filter(|part| !is_done(part)).collect();
        Self { stage, parts, undealt, leases: BTreeMap::new(), between: Vec::new() }
    }
}

impl Stage for Mapping {
    fn advance(&mut self, turn: &mut Turn) {
        while let Some(&part) = self.undealt.first().filter(|_| !turn.cluster.stopping)
            && let Some(worker) = self.between.pop().or_else(|| turn.take_worker())
        {
            self.undealt.remove(&part);
            let task = turn.assign(worker, plan::work(turn.job(), self.stage, part));
            self.leases.insert(task, (worker, part));
        }
        self.between.drain(..).for_each(|worker| turn.release(worker));
    }

    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool {
        self.leases.get(&task).is_some_and(|&(holder, _)| holder == worker)
    }

    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> Result<(), Setback> {
        let output = match (self.stage, output) {
            (MapStage::Predict, Output::Written(blob)) => PartOutput::Blob(blob),
            (MapStage::Score, Output::Scores(scores)) => PartOutput::Scores(scores),
            _ => return Err(self.misfit(turn, task)),
        };
        let (worker, part) = self.leases.remove(&task).expect("the task is leased");
        turn.record(Change::PartDone { stage: self.stage, part, output });
        self.between.push(worker);
        Ok(())
    }

    fn failed(&mut self, turn: &mut Turn, task: TaskId, _: FailureKind) -> Vec<Piece> {
        let (worker, _) = self.leases[&task];
        turn.release(worker);
        self.lose(turn, worker)
    }

    fn lose(&mut self, _: &mut Turn, worker: WorkerId) -> Vec<Piece> {
        self.between.retain(|&other| other != worker);
        let lost = self.leases.extract_if(.., |_, (holder, _)| *holder == worker);
        let parts = Vec::from_iter(lost.map(|(_, (_, part))| part));
        self.undealt.extend(&parts);
        parts.into_iter().map(Piece::Part).collect()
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
}
