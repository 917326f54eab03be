//! One round of training: its lanes are dealt, computed and collected, and perhaps reduced.

use std::{collections::BTreeMap, ops::Range};

use fieldmark_common::{
    Blob,
    job::Spent,
    task::{Computed, Update, Upload},
};

use crate::scheduler::Timestamp;

/// Up to this many workers each read all uploads. More of them sum a few pieces each, and all read
/// those sums: two more trips to the store, but a small part of the bytes.
pub const READ_ALL: usize = 4;

pub struct Round {
    /// One worker has all lanes and nobody else needs the update, so nothing is uploaded.
    pub alone: bool,
    /// Whether replicas report their digests.
    pub compares: bool,
    pub opened: Timestamp,
    /// Whether some of its work had to be dealt again.
    pub is_disturbed: bool,
    /// Lanes that nobody holds.
    pub undealt: Vec<Range<u64>>,
    /// Pieces that are to be summed, and that nobody holds.
    pub unreduced: Vec<Range<u64>>,
    lanes: u64,
    results: Vec<(Range<u64>, Computed)>,
    /// The summed pieces so far, by number.
    reduced: BTreeMap<u64, Blob>,
}

impl Round {
    pub fn new(lanes: u64, alone: bool, compares: bool, opened: Timestamp) -> Self {
        Self {
            alone,
            compares,
            opened,
            is_disturbed: false,
            undealt: Vec::from([Range { start: 0, end: lanes }]),
            unreduced: Vec::new(),
            lanes,
            results: Vec::new(),
            reduced: BTreeMap::new(),
        }
    }

    fn uploads(&self) -> impl Iterator<Item = &Upload> {
        self.results.iter().flat_map(|(_, computed)| &computed.uploads)
    }

    fn pieces(&self) -> Option<usize> {
        self.uploads().next().map(|upload| upload.pieces.len())
    }

    /// Whether `computed` has the uploads that a task for `lanes` must make.
    pub fn fits(&self, lanes: &Range<u64>, computed: &Computed) -> bool {
        let mut pieces = self.pieces();
        let covered = computed.uploads.iter().try_fold(lanes.start, |at, next| {
            let is_whole = *pieces.get_or_insert(next.pieces.len().max(1)) == next.pieces.len();
            (next.lanes.start == at && is_whole).then_some(next.lanes.end)
        });
        covered == Some(if self.alone { lanes.start } else { lanes.end })
    }

    pub fn collect(&mut self, lanes: Range<u64>, computed: Computed) {
        self.results.push((lanes, computed));
        self.results.sort_by_key(|(lanes, _)| lanes.start);
        if self.is_computed() && self.shares() > READ_ALL {
            self.unreduced.extend(self.pieces().map(|pieces| 0..pieces as u64));
        }
    }

    /// Those pieces of each upload.
    pub fn slice(&self, pieces: &Range<u64>) -> Update {
        let slice = |upload: &Upload| Upload {
            lanes: upload.lanes.clone(),
            pieces: upload.pieces[pieces.start as usize..pieces.end as usize].to_vec(),
        };
        self.uploads().map(slice).collect()
    }

    pub fn collect_sums(&mut self, pieces: Range<u64>, sums: Vec<Blob>) {
        self.reduced.extend(pieces.zip(sums));
    }

    /// The tasks that have computed its lanes.
    pub fn shares(&self) -> usize {
        self.results.len()
    }

    fn is_computed(&self) -> bool {
        self.results.iter().map(|(lanes, _)| lanes.end - lanes.start).sum::<u64>() == self.lanes
    }

    pub fn is_complete(&self) -> bool {
        self.is_computed()
            && (self.shares() <= READ_ALL || self.pieces() == Some(self.reduced.len()))
    }

    /// Whether all lanes were computed on the same weights, as far as digests were asked for.
    pub fn is_unanimous(&self) -> bool {
        self.results.iter().all(|(_, computed)| computed.digest == self.results[0].1.digest)
    }

    pub fn loss(&self) -> f64 {
        self.results.iter().map(|(_, computed)| computed.loss).sum()
    }

    /// By its slowest worker.
    pub fn spent(&self) -> Spent {
        let spent = self.results.iter().map(|(_, computed)| computed.spent);
        spent.max_by(|a, b| a.total().total_cmp(&b.total())).unwrap_or_default()
    }

    /// What replicas read, and the uploads that nobody will read any more.
    pub fn into_update(self) -> (Update, Vec<Upload>) {
        let uploads = self.results.into_iter().flat_map(|(_, computed)| computed.uploads).collect();
        if self.reduced.is_empty() {
            return (uploads, Vec::new());
        }
        (
            vec![Upload { lanes: 0..self.lanes, pieces: self.reduced.into_values().collect() }],
            uploads,
        )
    }
}
