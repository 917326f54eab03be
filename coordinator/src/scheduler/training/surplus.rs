//! Workers that a job leaves out because they would slow it, and what it advises about them.

use std::time::Duration;

use fieldmark_common::settings::TrainSettings;

use super::Training;
use crate::scheduler::{WorkerId, cluster::Turn, stage::Piece};

/// A worker that has helped for this many rounds has probably met a passing trouble.
const PROVEN: u64 = 10;
const RETRY_PROVEN: Duration = Duration::from_secs(60);
/// A trial slows the job for as long as the worker takes to join.
const RETRY_OTHERS: Duration = Duration::from_secs(1800);

impl Training {
    /// Frees the members that slow the job, and lets those that it freed earlier try again in time.
    pub(super) fn leave_out(&mut self, turn: &mut Turn) {
        let (now, least) = (turn.cluster.now, turn.job().options.min_workers as usize);
        // What was true beside the members of that time may not be true without them.
        let still_holds = self.members.len() >= self.left_out_beside.max(least);
        self.left_out
            .retain(|&worker, until| still_holds && now < *until && turn.cluster.has(worker));
        if self.pending.is_some() || self.members.values().any(|member| !member.ready) {
            return;
        }
        for worker in self.pace.surplus(
            self.members.keys().copied().collect(),
            self.batches.lanes_in(0),
            least,
        ) {
            let is_fast = self.pace.is_among_the_fastest(worker);
            self.set_aside(turn, worker);
            if is_fast {
                self.full_until = self.left_out[&worker];
            }
        }
        // More of the same kind would do no better, and need no trial.
        if let Some(&member) = self
            .members
            .keys()
            .next()
            .filter(|_| now < self.full_until && !self.left_out.is_empty())
        {
            self.left_out
                .extend(turn.cluster.free_like(member).map(|worker| (worker, self.full_until)));
        }
    }

    pub(super) fn set_aside(&mut self, turn: &mut Turn, worker: WorkerId) -> Vec<Piece> {
        let pause = if self.pace.forget(worker) > PROVEN { RETRY_PROVEN } else { RETRY_OTHERS };
        let pieces = self.evict(turn, worker);
        if !self.members.is_empty() {
            self.left_out.insert(worker, turn.cluster.now + pause);
            self.left_out_beside = self.members.len();
        }
        pieces
    }

    pub(super) fn advice(&self) -> Option<String> {
        let (idle, now) = (self.left_out.len(), self.origin.settings.sync_every);
        let steps = self.pace.stretch(self.members.len() + idle).map(|times| {
            ((times * f64::from(now)).min(TrainSettings::MOST_LOCAL_STEPS.into()).ceil() as u32)
                .next_power_of_two()
        });
        let remedy = steps.map(|steps| match steps > now {
            true => format!("a job with --sync-every {steps} or a larger --batch would hide it"),
            false => "a job with a larger --batch would hide it".into(),
        });
        let all = self.members.len() + idle;
        match (idle, remedy) {
            (0, remedy) => remedy.map(|remedy| format!("workers wait for the exchange; {remedy}")),
            (_, Some(remedy)) => Some(format!(
                "it leaves out {idle} of {all} workers, since the exchange would cost more than they save; {remedy}"
            )),
            (_, None) => Some(format!(
                "it leaves out {idle} of {all} workers, which are too slow for a whole lane; a job with more --lanes could use them"
            )),
        }
    }
}
