//! How a training set is cut into steps, a step into lanes, and the steps into rounds.

use std::ops::Range;

use crate::settings::TrainSettings;

/// Every step takes `batch` images, but an epoch's last takes what is left.
#[derive(Clone, Copy, Debug)]
pub struct Batches {
    images: u64,
    batch: u64,
    lanes: u64,
    epochs: u64,
    sync_every: u64,
}

impl Batches {
    pub fn new(images: u64, settings: &TrainSettings) -> Self {
        Self {
            images,
            batch: settings.batch.into(),
            lanes: settings.lanes.into(),
            epochs: settings.epochs.into(),
            sync_every: settings.sync_every.into(),
        }
    }

    pub fn steps_per_epoch(&self) -> u64 {
        self.images.div_ceil(self.batch)
    }

    pub fn steps(&self) -> u64 {
        self.steps_per_epoch() * self.epochs
    }

    pub fn rounds(&self) -> u64 {
        self.steps().div_ceil(self.sync_every)
    }

    /// A round may span epochs, and the last takes what is left.
    pub fn steps_of(&self, round: u64) -> Range<u64> {
        let start = |round: u64| self.steps().min(round * self.sync_every);
        start(round)..start(round + 1)
    }

    /// The lanes that any step of a round uses.
    pub fn lanes_of(&self, round: u64) -> u64 {
        self.steps_of(round).take(2).map(|step| self.lanes_in(step)).max().unwrap_or(0)
    }

    /// How many of a round's steps start from the weights of the round before. They need not wait
    /// for its exchange.
    pub fn early_steps(&self) -> u64 {
        self.sync_every / 2
    }

    pub fn epoch(&self, step: u64) -> u64 {
        step / self.steps_per_epoch()
    }

    /// Those that are done when `round` starts.
    pub fn epochs_before(&self, round: u64) -> u32 {
        self.epoch(self.steps_of(round).start) as u32
    }

    pub fn images_in(&self, step: u64) -> u64 {
        self.batch.min(self.images - step % self.steps_per_epoch() * self.batch)
    }

    /// A short batch uses fewer lanes, not thinner ones, whose statistics would be noisy.
    pub fn lanes_in(&self, step: u64) -> u64 {
        (self.images_in(step) * self.lanes).div_ceil(self.batch)
    }

    /// The part of an epoch's order that `lane` reads, front to back, during the epoch.
    pub fn run(&self, lane: u64) -> Range<u64> {
        let last = self.steps_per_epoch() - 1;
        let start = |lane| last * self.images_before(0, lane) + self.images_before(last, lane);
        start(lane)..start(lane + 1)
    }

    /// The part of its [run](Self::run) that `lane` reads at `step`.
    pub fn positions(&self, step: u64, lane: u64) -> Range<u64> {
        let width = |step| self.images_before(step, lane + 1) - self.images_before(step, lane);
        let start = self.run(lane).start + step % self.steps_per_epoch() * width(0);
        start..start + width(step)
    }

    fn images_before(&self, step: u64, lane: u64) -> u64 {
        let lanes = self.lanes_in(step);
        self.images_in(step) * lane.min(lanes) / lanes
    }
}

/// Cuts `whole` into `parts` consecutive ranges whose lengths differ by one at most.
pub fn deal(whole: Range<u64>, parts: u64) -> impl Iterator<Item = Range<u64>> {
    let edge = move |part| whole.start + (whole.end - whole.start) * part / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_epoch_reads_each_position_once_and_no_lane_is_empty() {
        for (images, batch) in (1..40).flat_map(|images| (1..14).map(move |b| (images, b))) {
            for lanes in 1..=batch {
                let batches = Batches { images, batch, lanes, epochs: 2, sync_every: 1 };
                let mut read = Vec::new();
                for step in batches.steps_per_epoch()..batches.steps() {
                    for lane in 0..batches.lanes_in(step) {
                        let (positions, run) = (batches.positions(step, lane), batches.run(lane));
                        assert!(!positions.is_empty(), "{batches:?}");
                        assert!(run.start <= positions.start && positions.end <= run.end);
                        read.extend(positions);
                    }
                }
                read.sort();
                assert_eq!(read, Vec::from_iter(0..images), "{batches:?}");
            }
        }
    }

    #[test]
    fn a_short_batch_uses_fewer_lanes() {
        let batches = Batches { images: 41, batch: 32, lanes: 4, epochs: 1, sync_every: 1 };
        assert_eq!((batches.lanes_in(0), batches.lanes_in(1)), (4, 2));
    }

    #[test]
    fn rounds_span_epochs_and_the_last_takes_what_is_left() {
        let batches = Batches { images: 41, batch: 32, lanes: 4, epochs: 5, sync_every: 3 };
        let rounds =
            (0..batches.rounds()).map(|round| (batches.steps_of(round), batches.lanes_of(round)));
        assert_eq!(Vec::from_iter(rounds), [(0..3, 4), (3..6, 4), (6..9, 4), (9..10, 2)]);
    }
}
