//! The pause after each epoch in which the members share out the validation pictures.
//!
//! No round opens until the score is logged, with a copy of the weights if it is the best so far.
//! So every epoch is scored once, whatever fails, and the model is of the same epoch on any workers.
//! If all members must leave meanwhile, they write a checkpoint, and the next ones go on from it.

use std::ops::Range;

use fieldmark_common::{
    Blob,
    dataset::Pictures,
    job::{Checkpoint, Validation},
    ledger::Change,
    task::Action,
};

use super::{Duty, Training, saved_round};
use crate::scheduler::{WorkerId, cluster::Turn};

pub struct Validating {
    round: u64,
    epoch: u32,
    pictures: u64,
    pub undealt: Vec<Range<u64>>,
    unscored: u64,
    right: u64,
}

impl Validating {
    fn new(round: u64, epoch: u32, pictures: Pictures) -> Self {
        let mut undealt = Vec::from_iter(pictures.parts());
        undealt.reverse();
        Self { round, epoch, pictures: pictures.count, undealt, unscored: pictures.count, right: 0 }
    }

    pub fn collect(&mut self, part: Range<u64>, right: u64) {
        self.unscored -= part.end - part.start;
        self.right += right;
    }

    /// Whether the weights of `round` have given finite outputs.
    pub fn has_proved(&self, round: u64) -> bool {
        self.round == round && self.unscored < self.pictures
    }

    fn score(&self) -> Validation {
        Validation { epoch: self.epoch, top1: self.right as f64 / self.pictures as f64 }
    }
}

impl Training {
    /// Deals what there is to do between two rounds, and says whether the next must wait.
    pub(super) fn validate(&mut self, turn: &mut Turn) -> bool {
        let round = self.history.round();
        let epoch = self.batches.epochs_before(round);
        let is_due = epoch > turn.job().validations.last().map_or(0, |last| last.epoch);
        let Some(pictures) = self.validation.filter(|_| is_due) else { return false };
        if !self.has_members(turn) {
            return true;
        }
        self.validating.take_if(|begun| begun.round != round);
        let validating =
            self.validating.get_or_insert_with(|| Validating::new(round, epoch, pictures));
        if validating.unscored > 0 {
            self.share_pictures(turn);
            return true;
        }
        let score = validating.score();
        if turn.job().best.is_some_and(|best| best.top1 > score.top1) {
            self.end_validation(turn, Change::Validated(score));
        } else if round == self.batches.rounds() {
            self.end_validation(turn, Change::Improved(score, None));
        } else if !self.leases.values().any(|lease| lease.duty == Duty::SaveBest) {
            let writer = self.ready_members()[0];
            self.assign_as(turn, writer, Action::SaveCheckpoint, Duty::SaveBest);
        }
        self.validating.is_some()
    }

    /// Among the members that stay. The others leave as soon as that loses nothing.
    fn share_pictures(&mut self, turn: &mut Turn) {
        let (round, mut staying, leaving) =
            (self.history.round(), self.ready_members(), self.leaving(turn));
        staying.retain(|worker| !leaving.contains(worker));
        if staying.is_empty() && saved_round(turn.job()) < round {
            if self.pending.is_none() {
                self.save_checkpoint(turn);
            }
            if !self.validating().has_proved(round) {
                let members = self.ready_members();
                self.deal_pictures(turn, &members[..1]);
            }
            return;
        }
        for worker in leaving {
            if self.leases.values().all(|lease| lease.worker != worker) {
                self.evict(turn, worker);
            }
        }
        self.deal_pictures(turn, &staying);
    }

    /// One part at a time to each, so that faster ones take more.
    fn deal_pictures(&mut self, turn: &mut Turn, workers: &[WorkerId]) {
        for &worker in workers {
            let mut theirs = self.leases.values().filter(|lease| lease.worker == worker);
            if !theirs.any(|lease| matches!(lease.duty, Duty::Act(Action::Validate(_))))
                && let Some(part) = self.validating().undealt.pop()
            {
                self.assign(turn, worker, Action::Validate(part));
            }
        }
    }

    pub(super) fn validating(&mut self) -> &mut Validating {
        self.validating.as_mut().expect("pictures and the best weights are leased only meanwhile")
    }

    pub(super) fn keep_best(&mut self, turn: &mut Turn, blob: Blob) {
        let best =
            Checkpoint { round: self.history.round(), blob, progress: self.progress.clone() };
        let change = Change::Improved(self.validating().score(), Some(best));
        self.end_validation(turn, change);
    }

    /// Its time is not the training's.
    fn end_validation(&mut self, turn: &mut Turn, change: Change) {
        turn.record(change);
        (self.validating, self.timed_until) = (None, turn.cluster.now);
    }
}
