//! What all jobs share: the ledger, the workers and their leases.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fieldmark_common::{
    Name,
    job::{Ending, Job},
    layout,
    ledger::{Change, Ledger, Record},
    settings::Precision,
    task::{Order, Task, TaskId, Work},
};

use super::{Effect, Timestamp, WorkerId};

/// A worker whose task failed is given no job for this long, and twice as long each further time,
/// so that one sick machine does not keep interrupting the others.
const FIRST_REST: Duration = Duration::from_millis(500);
const LONGEST_REST: Duration = Duration::from_secs(30);

struct Worker {
    fastest: Precision,
    heard: Timestamp,
    /// The order of the job that has it.
    job: Option<u64>,
    next_rest: Duration,
    rests_until: Timestamp,
}

pub struct Cluster {
    pub ledger: Ledger,
    pub now: Timestamp,
    pub stopping: bool,
    pub effects: Vec<Effect>,
    workers: BTreeMap<WorkerId, Worker>,
    free: BTreeSet<WorkerId>,
    last_task: TaskId,
}

impl Cluster {
    pub fn new(term: u64, ledger: Ledger) -> Self {
        Self {
            ledger,
            now: Timestamp::ZERO,
            stopping: false,
            effects: Vec::new(),
            workers: BTreeMap::new(),
            free: BTreeSet::new(),
            last_task: TaskId { term, number: 0 },
        }
    }

    pub fn join(&mut self, worker: WorkerId, fastest: Precision) {
        self.workers.insert(
            worker,
            Worker {
                fastest,
                heard: self.now,
                job: None,
                next_rest: FIRST_REST,
                rests_until: self.now,
            },
        );
        self.free.insert(worker);
    }

    pub fn renew(&mut self, worker: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&worker) {
            worker.heard = self.now;
        }
    }

    pub fn rest(&mut self, worker: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&worker) {
            worker.rests_until = self.now + worker.next_rest;
            worker.next_rest = LONGEST_REST.min(2 * worker.next_rest);
        }
    }

    pub fn free_the_rested(&mut self) {
        let rested = self
            .workers
            .iter()
            .filter(|(_, worker)| worker.job.is_none() && worker.rests_until <= self.now);
        self.free.extend(rested.map(|(&id, _)| id));
    }

    /// Forgets a worker, and returns the order of the job that had it.
    pub fn leave(&mut self, worker: WorkerId) -> Option<u64> {
        self.free.remove(&worker);
        self.workers.remove(&worker)?.job
    }

    pub fn silent_for(&self, lease: Duration) -> Vec<WorkerId> {
        let silent = self.workers.iter().filter(|(_, worker)| worker.heard + lease < self.now);
        silent.map(|(&id, _)| id).collect()
    }

    /// The workers that are not resting, each with whether a job has it.
    pub fn healthy_workers(&self) -> impl Iterator<Item = (WorkerId, bool)> {
        let healthy = self.workers.iter().filter(|(_, worker)| worker.rests_until <= self.now);
        healthy.map(|(&id, worker)| (id, worker.job.is_some()))
    }

    /// How many workers a job could take now.
    pub fn free_workers(&self) -> usize {
        if self.stopping { 0 } else { self.free.len() }
    }

    /// Mixed precision, if it is the fastest on every free worker.
    pub fn fastest_precision(&self) -> Precision {
        let all_bf16 = self.free.iter().all(|id| self.workers[id].fastest == Precision::Bf16);
        if all_bf16 { Precision::Bf16 } else { Precision::F32 }
    }

    pub fn record(&mut self, record: Record) {
        let retired = self.ledger.apply(record.clone());
        self.effects.push(Effect::Record(record));
        self.effects.extend(retired.iter().map(|blob| Effect::Delete(blob.key())));
    }

    pub fn turn<'a>(&'a mut self, name: &'a Name) -> Turn<'a> {
        Turn { cluster: self, name }
    }
}

/// The cluster, as one job acts on it.
pub struct Turn<'a> {
    pub cluster: &'a mut Cluster,
    pub name: &'a Name,
}

impl Turn<'_> {
    pub fn job(&self) -> &Job {
        &self.cluster.ledger.jobs[self.name]
    }

    pub fn record(&mut self, change: Change) {
        self.cluster.record(Record::Changed { job: self.name.clone(), change });
    }

    pub fn take_worker(&mut self) -> Option<WorkerId> {
        if self.cluster.free_workers() == 0 {
            return None;
        }
        let worker = self.cluster.free.pop_first()?;
        self.cluster.workers.get_mut(&worker)?.job = Some(self.job().order);
        Some(worker)
    }

    /// Frees a worker for any job, if it is still there.
    pub fn release(&mut self, id: WorkerId) {
        if let Some(worker) = self.cluster.workers.get_mut(&id) {
            worker.job = None;
            if worker.rests_until <= self.cluster.now {
                self.cluster.free.insert(id);
            }
            self.cluster.effects.push(Effect::Send(id, Order::Release));
        }
    }

    pub fn release_all(&mut self) {
        let order = Some(self.job().order);
        let ours = self.cluster.workers.iter().filter(|(_, worker)| worker.job == order);
        for worker in Vec::from_iter(ours.map(|(&id, _)| id)) {
            self.release(worker);
        }
    }

    pub fn assign(&mut self, worker: WorkerId, work: Work) -> TaskId {
        self.cluster.last_task.number += 1;
        let id = self.cluster.last_task;
        let task = Box::new(Task { id, job: self.name.clone(), work });
        self.cluster.effects.push(Effect::Send(worker, Order::Task(task)));
        id
    }

    pub fn end(&mut self, ending: Ending) {
        self.record(Change::Ended(ending));
        self.sweep();
    }

    /// Deletes what a job no longer needs once it is done. Until then its keys may yet be written.
    pub fn sweep(&mut self) {
        if self.job().is_done() {
            let exchange = layout::job_exchange(self.cluster.last_task.term, self.name);
            self.cluster
                .effects
                .extend([exchange, layout::scratch(self.name)].map(Effect::DeleteUnder));
        }
    }
}
