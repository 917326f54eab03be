//! One round of training: its lanes are dealt, computed and collected.

use std::ops::Range;

use fieldmark_common::task::{Computed, Update};

use super::WorkerId;

pub struct Round {
    /// One worker has all lanes and nobody else needs the update, so nothing is uploaded.
    pub alone: bool,
    /// Whether replicas report their digests.
    pub compares: bool,
    /// Lanes that nobody holds.
    pub undealt: Vec<Range<u64>>,
    lanes: u64,
    results: Vec<Share>,
}

/// What one worker computed.
pub struct Share {
    pub worker: WorkerId,
    pub lanes: Range<u64>,
    pub computed: Computed,
}

impl Round {
    pub fn new(lanes: u64, alone: bool, compares: bool) -> Self {
        let undealt = Vec::from([Range {
            start: 0,
            end: lanes,
        }]);
        Self {
            alone,
            compares,
            undealt,
            lanes,
            results: Vec::new(),
        }
    }

    /// Whether `computed` has the uploads that a task for `lanes` must make.
    pub fn fits(&self, lanes: &Range<u64>, computed: &Computed) -> bool {
        let mut uploads = computed.uploads.iter().map(|upload| &upload.lanes);
        let covered = uploads.try_fold(lanes.start, |at, next| {
            (next.start == at).then_some(next.end)
        });
        covered == Some(if self.alone { lanes.start } else { lanes.end })
    }

    pub fn collect(&mut self, share: Share) {
        self.results.push(share);
        self.results.sort_by_key(|share| share.lanes.start);
    }

    pub fn is_complete(&self) -> bool {
        let collected = self
            .results
            .iter()
            .map(|share| share.lanes.end - share.lanes.start);
        collected.sum::<u64>() == self.lanes
    }

    /// Takes back the lanes that were computed on other weights than the first lane was. The first
    /// lane's replica is the one that writes the checkpoint.
    pub fn reject_dissenters(&mut self) -> Vec<Share> {
        let agreed = self.results[0].computed.digest;
        let dissent = self
            .results
            .extract_if(.., |share| share.computed.digest != agreed);
        let dissent = Vec::from_iter(dissent);
        self.undealt
            .extend(dissent.iter().map(|share| share.lanes.clone()));
        dissent
    }

    pub fn loss(&self) -> f64 {
        self.results.iter().map(|share| share.computed.loss).sum()
    }

    pub fn into_update(self) -> Update {
        self.results
            .into_iter()
            .flat_map(|share| share.computed.uploads)
            .collect()
    }
}
