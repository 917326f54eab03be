//! The updates that some replica has yet to apply.

use std::collections::VecDeque;

use fieldmark_common::task::{Update, Upload};

use crate::scheduler::{Effect, cluster::Turn};

/// The updates of the rounds just before the current one.
pub struct History {
    first: u64,
    updates: VecDeque<Update>,
}

impl History {
    pub fn starting_at(round: u64) -> Self {
        Self { first: round, updates: VecDeque::new() }
    }

    /// The round whose update is not known yet.
    pub fn round(&self) -> u64 {
        self.first + self.updates.len() as u64
    }

    /// Whether a replica at the start of `round` can catch up.
    pub fn reaches(&self, round: u64) -> bool {
        round >= self.first
    }

    pub fn since(&self, round: u64) -> Vec<Update> {
        self.updates.range((round - self.first) as usize..).cloned().collect()
    }

    pub fn push(&mut self, update: Update) {
        self.updates.push_back(update);
    }

    /// Deletes the updates before `round`.
    pub fn trim(&mut self, turn: &mut Turn, round: u64) {
        while self.first < round
            && let Some(update) = self.updates.pop_front()
        {
            self.first += 1;
            delete(turn, &update);
        }
    }

    /// Deletes every update, and goes on from `round`.
    pub fn restart(&mut self, turn: &mut Turn, round: u64) {
        self.trim(turn, self.round());
        self.first = round;
    }
}

pub fn delete(turn: &mut Turn, uploads: &[Upload]) {
    let pieces = uploads.iter().flat_map(|upload| &upload.pieces);
    turn.cluster.effects.extend(pieces.map(|piece| Effect::Delete(piece.key())));
}
