//! The whole cluster at a glance.

use std::collections::HashMap;

use fieldmark_common::{job::Ending, ledger::Ledger};
use fieldmark_proto::{self as pb, JobState};

use super::{Scheduler, recorded_status};

/// Even with 10,000 epochs each, so many stay under gRPC's usual 4 MiB.
pub const SHOWN_JOBS: usize = 12;
const STATES: [JobState; 5] =
    [JobState::Running, JobState::Queued, JobState::Done, JobState::Failed, JobState::Cancelled];

/// That of a store with no coordinator.
pub fn recorded_overview(ledger: &Ledger) -> pb::GetClusterResponse {
    overview(ledger, SHOWN_JOBS, |_| false)
}

fn overview(
    ledger: &Ledger,
    most_jobs: usize,
    is_running: impl Fn(u64) -> bool,
) -> pb::GetClusterResponse {
    let mut job_counts = HashMap::from(STATES.map(|state| (state.word(), 0)));
    let mut jobs = Vec::from_iter(ledger.jobs.iter().map(|(name, job)| {
        let (state, rank) = match job.ending {
            None if is_running(job.order) => (JobState::Running, (0, job.order)),
            None => (JobState::Queued, (1, job.order)),
            Some(Ending::Done { .. }) => (JobState::Done, (2, !job.order)),
            Some(Ending::Failed(_)) => (JobState::Failed, (2, !job.order)),
            Some(Ending::Cancelled) => (JobState::Cancelled, (2, !job.order)),
        };
        *job_counts.entry(state.word()).or_default() += 1;
        (rank, name, job)
    }));
    jobs.sort_by_key(|&(rank, ..)| rank);
    let shown = jobs.into_iter().take(most_jobs);
    pb::GetClusterResponse {
        jobs: shown.map(|(_, name, job)| recorded_status(ledger, name, job)).collect(),
        job_counts,
        term: ledger.term.as_ref().map_or(0, |term| term.number),
        ..Default::default()
    }
}

impl Scheduler {
    pub fn overview(&self, most_jobs: usize) -> pb::GetClusterResponse {
        let is_running = |order| self.active.get(&order).is_some_and(|active| active.workers() > 0);
        let recorded = overview(self.ledger(), most_jobs, is_running);
        let live = |job: pb::JobStatus| self.status(&job.name.parse().ok()?).ok();
        let name = |order| Some(self.active.get(&order)?.name.to_string());
        pb::GetClusterResponse {
            jobs: recorded.jobs.into_iter().filter_map(live).collect(),
            workers: self.cluster.describe_workers(name),
            incidents: self.cluster.incidents.describe(self.cluster.now),
            incident_count: self.cluster.incidents.count,
            ..recorded
        }
    }
}
