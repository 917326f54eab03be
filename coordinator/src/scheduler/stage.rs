//! What the kinds of stage have in common.

use std::time::Duration;

use fieldmark_common::{
    job::Job,
    task::{FailureKind, Output, TaskId},
};
use fieldmark_proto as pb;

use super::{
    Timestamp, WorkerId,
    cluster::{Cluster, Turn},
};

/// A piece of work whose attempts are counted, in whatever task it is dealt.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Piece {
    Lane {
        round: u64,
        lane: u64,
    },
    Sum {
        round: u64,
        piece: u64,
    },
    Validate {
        round: u64,
        start: u64,
    },
    Save {
        round: u64,
    },
    /// Training on from the checkpoint of `round` with replicas that stay equal.
    Agreement {
        round: u64,
    },
    Part(u64),
}

/// Work that has to be done again, and why.
pub struct Setback {
    pub pieces: Vec<Piece>,
    pub cause: String,
}

/// Says when a task is overdue, since a worker that hangs still sends heartbeats.
#[derive(Default)]
pub struct Patience {
    longest: Option<Duration>,
    /// Each task given up on doubles it until another ends, so that one that is only slow is done in the end.
    doublings: u32,
}

impl Patience {
    const LEAST: Duration = Duration::from_secs(20);
    /// Until a task of the stage has finished.
    pub const FIRST: Duration = Duration::from_secs(600);

    pub fn observe(&mut self, dealt: Timestamp, now: Timestamp) {
        self.longest = self.longest.max(Some(now.saturating_sub(dealt)));
        self.doublings = 0;
    }

    pub fn is_spent(&self, dealt: Timestamp, now: Timestamp) -> bool {
        let usual = self.longest.map_or(Self::FIRST, |longest| Self::LEAST.max(5 * longest));
        now.saturating_sub(dealt) > usual * (1 << self.doublings.min(8))
    }

    pub fn double(&mut self) {
        self.doublings += 1;
    }
}

/// A part of a job that leases tasks to workers.
pub trait Stage: Send {
    /// Takes and releases workers, and deals whatever can be dealt now.
    fn advance(&mut self, turn: &mut Turn);
    /// Whether `worker` holds `task`. Reports on other tasks are late or doubled.
    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool;
    /// Takes the output of a leased task.
    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> Result<(), Setback>;
    /// Takes back a leased task that failed.
    fn failed(&mut self, turn: &mut Turn, task: TaskId, kind: FailureKind) -> Vec<Piece>;
    /// Takes back all that a lost worker held.
    fn lose(&mut self, turn: &mut Turn, worker: WorkerId) -> Vec<Piece>;
    /// Gives up on a worker whose task is overdue, if another could do it.
    fn give_up(&mut self, turn: &mut Turn) -> Option<Vec<Piece>>;
    /// Deletes what only this stage could have used.
    fn close(&mut self, _turn: &mut Turn) {}
    fn is_over(&self, job: &Job) -> bool;
    /// Steps or parts done.
    fn position(&self) -> u64;
    fn workers(&self) -> u32;
    /// How many it could use, if it leaves some out.
    fn most_workers(&self, _cluster: &Cluster) -> Option<usize> {
        None
    }
    fn has_unsaved_work(&self) -> bool {
        false
    }
    /// Adds what the log does not know to the job's recorded status.
    fn describe(&self, _status: &mut pb::JobStatus) {}

    /// Takes back a task whose output is not of the kind that it asked for.
    fn misfit(&mut self, turn: &mut Turn, task: TaskId) -> Setback {
        let pieces = self.failed(turn, task, FailureKind::Worker);
        Setback { pieces, cause: "a worker's output did not fit its task".into() }
    }
}
