//! Short tasks for a client that is waiting. They belong to no job and are not logged: any worker
//! does one between its other tasks, and whoever asked asks again if it fails.

use std::collections::BTreeMap;

use fieldmark_common::{
    Name,
    task::{Output, Report, TaskId, Work},
};

use super::{Effect, WorkerId, cluster::Cluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ErrandId(pub u64);

/// What the errand gave, or why it failed.
pub type Answer = Result<Output, String>;

#[derive(Default)]
pub struct Errands(BTreeMap<TaskId, (WorkerId, ErrandId)>);

impl Errands {
    pub fn start(&mut self, cluster: &mut Cluster, errand: ErrandId, model: &Name, work: Work) {
        let errands = |worker| self.0.values().filter(|(holder, _)| *holder == worker).count();
        let load = |&(worker, has_job): &(WorkerId, bool)| {
            (errands(worker) + 2 * usize::from(has_job), has_job)
        };
        match cluster.usable().min_by_key(load) {
            Some((worker, _)) => {
                let task = cluster.send(worker, model, work);
                self.0.insert(task, (worker, errand));
            }
            None => cluster
                .effects
                .push(Effect::Answer(errand, Err("the cluster has no worker".into()))),
        }
    }

    /// Gives the report back unless it is on an errand.
    pub fn reported(&mut self, cluster: &mut Cluster, report: Report) -> Option<Report> {
        let Some((_, errand)) = self.0.remove(&report.id) else {
            return Some(report);
        };
        let answer = report.outcome.map_err(|failure| failure.message);
        cluster.effects.push(Effect::Answer(errand, answer));
        None
    }

    pub fn occupy(&self, worker: WorkerId) -> bool {
        self.0.values().any(|(holder, _)| *holder == worker)
    }

    pub fn lose(&mut self, cluster: &mut Cluster, worker: WorkerId) {
        let lost = self.0.extract_if(.., |_, (holder, _)| *holder == worker);
        let answer = |(_, (_, errand))| Effect::Answer(errand, Err("a worker was lost".into()));
        cluster.effects.extend(lost.map(answer));
    }
}
