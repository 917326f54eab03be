//! One round of training: its lanes are dealt, computed and collected.

use std::ops::Range;

use fieldmark_common::task::{Computed, Update};

pub struct Round {
    /// One worker has all lanes and nobody else needs the update, so nothing is uploaded.
    pub alone: bool,
    /// Whether replicas report their digests.
    pub compares: bool,
    /// Lanes that nobody holds.
    pub undealt: Vec<Range<u64>>,
    lanes: u64,
    results: Vec<(Range<u64>, Computed)>,
}

impl Round {
    pub fn new(lanes: u64, alone: bool, compares: bool) -> Self {
        let undealt = Vec::from([Range { start: 0, end: lanes }]);
        Self { alone, compares, undealt, lanes, results: Vec::new() }
    }

    /// Whether `computed` has the uploads that a task for `lanes` must make.
    pub fn fits(&self, lanes: &Range<u64>, computed: &Computed) -> bool {
        let mut uploads = computed.uploads.iter().map(|upload| &upload.lanes);
        let covered =
            uploads.try_fold(lanes.start, |at, next| (next.start == at).then_some(next.end));
        covered == Some(if self.alone { lanes.start } else { lanes.end })
    }

    pub fn collect(&mut self, lanes: Range<u64>, computed: Computed) {
        self.results.push((lanes, computed));
        self.results.sort_by_key(|(lanes, _)| lanes.start);
    }

    pub fn is_complete(&self) -> bool {
        let collected = self.results.iter().map(|(lanes, _)| lanes.end - lanes.start);
        collected.sum::<u64>() == self.lanes
    }

    /// Whether all lanes were computed on the same weights, as far as digests were asked for.
    pub fn is_unanimous(&self) -> bool {
        self.results.iter().all(|(_, computed)| computed.digest == self.results[0].1.digest)
    }

    pub fn loss(&self) -> f64 {
        self.results.iter().map(|(_, computed)| computed.loss).sum()
    }

    pub fn into_update(self) -> Update {
        self.results.into_iter().flat_map(|(_, computed)| computed.uploads).collect()
    }
}
