//! How fast each member computes and the store exchanges, and the dealing that follows from it.
//!
//! A round takes as long as its slowest worker's lanes, plus the part of the exchange that the next
//! round's early steps do not hide. No result depends on any of this.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, VecDeque},
    ops::Range,
    time::Duration,
};

use fieldmark_common::{batches::deal, task::Computed};

use super::round::READ_ALL;
use crate::scheduler::WorkerId;

/// Each measure is the least of this many, since loads, checkpoints and noise only ever add time.
const SAMPLES: usize = 3;
/// A change of plan must make a round this many times as fast.
const WORTH: f64 = 1.05;

#[derive(Default)]
struct Recent(VecDeque<Duration>);

impl Recent {
    fn push(&mut self, seconds: f64) {
        self.0.push_front(Duration::from_secs_f64(seconds.clamp(0.0, 1e6)));
        self.0.truncate(SAMPLES);
    }

    fn least(&self) -> Option<Duration> {
        self.0.iter().min().copied()
    }
}

#[derive(Default)]
struct Speed {
    /// For a round of as many lanes as it computes at once.
    pass: Recent,
    width: u64,
    rounds: u64,
}

pub struct Pace {
    /// The share of a round's steps that can overlap an exchange.
    early: f64,
    speeds: BTreeMap<WorkerId, Speed>,
    /// A write or a read of a gradient.
    trip: Recent,
}

fn trips(workers: usize) -> u32 {
    match workers {
        ..=1 => 0,
        2..=READ_ALL => 2,
        _ => 4,
    }
}

impl Pace {
    pub fn new(early: f64) -> Self {
        Self { early, speeds: BTreeMap::new(), trip: Recent::default() }
    }

    pub fn observe_lanes(&mut self, worker: WorkerId, lanes: &Range<u64>, computed: &Computed) {
        let (speed, passes) = (
            self.speeds.entry(worker).or_default(),
            (lanes.end - lanes.start).div_ceil(computed.width),
        );
        speed.pass.push((computed.spent.loading + computed.spent.computing) / passes as f64);
        (speed.width, speed.rounds) = (computed.width, speed.rounds + 1);
    }

    /// Of a round that several workers shared, and in which even the slowest was idle this long.
    pub fn observe_round(&mut self, workers: usize, idle: f64) {
        let hidden = self.hidden(&Vec::from_iter(self.speeds.keys().copied()));
        self.trip.push((idle.max(0.0) + hidden.as_secs_f64()) / f64::from(trips(workers)));
    }

    /// Returns the rounds that it had a share in.
    pub fn forget(&mut self, worker: WorkerId) -> u64 {
        self.speeds.remove(&worker).map_or(0, |speed| speed.rounds)
    }

    /// A worker that has not been timed counts as the slowest of those that have.
    fn time(&self, worker: WorkerId, lanes: u64) -> Duration {
        let time = |speed: &Speed| {
            speed.pass.least().unwrap_or_default() * lanes.div_ceil(speed.width) as u32
        };
        let slowest = || self.speeds.values().map(time).max().unwrap_or_default();
        self.speeds.get(&worker).map_or_else(slowest, time)
    }

    pub fn is_among_the_fastest(&self, worker: WorkerId) -> bool {
        self.speeds.keys().all(|&other| self.time(worker, 1) <= self.time(other, 1).mul_f64(1.5))
    }

    fn hidden(&self, workers: &[WorkerId]) -> Duration {
        workers
            .iter()
            .map(|&worker| self.time(worker, 1))
            .max()
            .unwrap_or_default()
            .mul_f64(self.early)
    }

    fn longest(&self, workers: &[WorkerId], counts: &[u64]) -> Duration {
        workers
            .iter()
            .zip(counts)
            .map(|(&worker, &lanes)| self.time(worker, lanes))
            .max()
            .unwrap_or_default()
    }

    /// Gives each worker `least` lanes, and then each further one to whoever would end it first.
    fn fill(&self, workers: &[WorkerId], lanes: u64, least: u64) -> Vec<u64> {
        let mut counts = vec![least; workers.len()];
        let bid = |at: usize, lanes: u64| Reverse((self.time(workers[at], lanes + 1), lanes, at));
        let mut bids = BinaryHeap::from_iter((0..workers.len()).map(|at| bid(at, least)));
        for _ in least * workers.len() as u64..lanes {
            let Some(Reverse((_, _, at))) = bids.pop() else { break };
            counts[at] += 1;
            bids.push(bid(at, counts[at]));
        }
        counts
    }

    /// Gives each of the workers, who are no more than the lanes, a run of them. Equal runs are
    /// kept while they are about as fast, so that lanes stay with their shards.
    pub fn deal(&self, lanes: Range<u64>, workers: &[WorkerId]) -> Vec<Range<u64>> {
        let even = Vec::from_iter(
            deal(lanes.clone(), workers.len() as u64).map(|run| run.end - run.start),
        );
        let fitted = self.fill(workers, lanes.end - lanes.start, 1);
        let is_worth = self.longest(workers, &fitted).mul_f64(WORTH) < self.longest(workers, &even);
        let mut next = lanes.start;
        let counts = if is_worth { fitted } else { even };
        counts
            .into_iter()
            .map(|count| {
                next += count;
                next - count..next
            })
            .collect()
    }

    fn round(&self, workers: &[WorkerId], lanes: u64) -> Duration {
        let exchange = self.trip.least().unwrap_or_default() * trips(workers.len());
        self.longest(workers, &self.fill(workers, lanes, 1))
            + exchange.saturating_sub(self.hidden(workers))
    }

    /// Those of the workers without whom a round would be faster, once all have been timed. At
    /// least `least` stay.
    pub fn surplus(&self, mut workers: Vec<WorkerId>, lanes: u64, least: usize) -> Vec<WorkerId> {
        let is_timed =
            |worker| self.speeds.get(worker).is_some_and(|speed| speed.pass.0.len() == SAMPLES);
        if self.trip.0.len() < SAMPLES || !workers.iter().all(is_timed) {
            return Vec::new();
        }
        workers.sort_by_key(|&worker| self.time(worker, lanes));
        let useful = self
            .fill(&workers, lanes, 0)
            .iter()
            .rposition(|&count| count > 0)
            .map_or(1, |last| last + 1);
        let time = |&count: &usize| self.round(&workers[..count], lanes);
        let counts = [useful, READ_ALL, 2, 1].map(|count| count.max(least).min(workers.len()));
        let best = counts
            .into_iter()
            .min_by_key(time)
            .filter(|best| time(best).mul_f64(WORTH) < time(&workers.len()));
        workers.split_off(best.unwrap_or(workers.len()))
    }

    /// How many times as long as now a round would have to be to hide the exchange of this many
    /// workers, if that exchange takes over a tenth of a lane's time.
    pub fn stretch(&self, workers: usize) -> Option<f64> {
        let pass = self.speeds.values().filter_map(|speed| speed.pass.least()).min()?;
        let exchange = (self.trip.least()? * trips(workers)).div_duration_f64(pass);
        (exchange - self.early > 0.1).then_some(2.0 * exchange)
    }
}

#[cfg(test)]
mod tests {
    use fieldmark_common::job::Spent;

    use super::*;

    /// Workers that take these seconds for a lane, and idle for `idle` in each round.
    fn pace(seconds: &[f64], idle: f64, early: f64) -> (Pace, Vec<WorkerId>) {
        let (mut pace, workers) =
            (Pace::new(early), Vec::from_iter((0..seconds.len() as u64).map(WorkerId)));
        for _ in 0..SAMPLES {
            for (&worker, &computing) in workers.iter().zip(seconds) {
                let spent = Spent { computing, ..Spent::default() };
                pace.observe_lanes(
                    worker,
                    &(0..1),
                    &Computed { uploads: Vec::new(), loss: 0.0, digest: None, spent, width: 1 },
                );
            }
            pace.observe_round(workers.len(), idle);
        }
        (pace, workers)
    }

    #[test]
    fn a_faster_worker_gets_more_lanes_and_noise_moves_none() {
        let dealt = |seconds, lanes| {
            let (pace, workers) = pace(seconds, 0.0, 0.0);
            pace.deal(0..lanes, &workers)
        };
        assert_eq!(dealt(&[1.0, 3.0], 8), [0..6, 6..8]);
        assert_eq!(dealt(&[1.0, 1.04], 64), [0..32, 32..64]);
    }

    #[test]
    fn workers_are_left_out_only_where_that_is_faster() {
        let kept = |seconds: &[f64], idle, early, least| {
            let (pace, workers) = pace(seconds, idle, early);
            seconds.len() - pace.surplus(workers, 8, least).len()
        };
        assert_eq!(kept(&[1.0; 8], 0.5, 0.0, 1), 8);
        assert_eq!(kept(&[0.03; 8], 0.5, 0.0, 1), 1);
        assert_eq!(kept(&[0.03; 8], 0.5, 0.0, 8), 8);
        assert_eq!(kept(&[0.15; 8], 0.5, 0.0, 1), READ_ALL);
        assert_eq!(kept(&[2.0; 8], 0.0, 0.5, 1), 8);
        assert_eq!(kept(&[1.0, 50.0, 1.0], 0.1, 0.0, 1), 2);
    }
}
