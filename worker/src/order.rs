//! The order of an epoch's samples, and each sample's randomness. Both follow from the job's seed
//! alone, so a task that is tried again sees the same crops on any worker.
//!
//! The shards are shuffled, then the samples within each, and the result is cut into one run a lane.
//! So a worker reads only its lanes' shards, front to back. Last, each run is shuffled in windows,
//! which mixes neighbouring shards. Pictures that were added later, perhaps all of one class, are
//! first spread evenly among the others.

use fieldmark_common::batches::Batches;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

/// Samples in the windows of all lanes together.
const MIXED: u64 = 4096;

fn generator(seed: u64, epoch: u64, purpose: u64, sample: u64) -> ChaCha8Rng {
    let key = [seed, epoch, purpose, sample].map(u64::to_le_bytes);
    ChaCha8Rng::from_seed(key.as_flattened().try_into().expect("four words are 32 bytes"))
}

pub struct SampleSeeds {
    pub crop: u64,
    pub dropout: u64,
}

pub fn sample_seeds(seed: u64, epoch: u64, sample: u32) -> SampleSeeds {
    let mut random = generator(seed, epoch, 1, sample.into());
    SampleSeeds { crop: random.next_u64(), dropout: random.next_u64() }
}

/// The length of the windows in which a lane's run is shuffled.
pub fn window(batches: &Batches) -> usize {
    MIXED.div_ceil(batches.lanes_in(0)) as usize
}

/// The ids of each shard's training samples.
pub type Generation = Vec<Vec<u32>>;

pub fn epoch_order(
    generations: &[Generation],
    batches: &Batches,
    seed: u64,
    epoch: u64,
) -> Vec<u32> {
    let mut random = generator(seed, epoch, 0, 0);
    let mut spread = Vec::new();
    for mut shards in generations.iter().cloned() {
        shards.shuffle(&mut random);
        shards.iter_mut().for_each(|samples| samples.shuffle(&mut random));
        let ids = shards.concat();
        spread.extend(
            ids.iter().zip(0_u32..).map(|(&id, at)| ((f64::from(at) + 0.5) / ids.len() as f64, id)),
        );
    }
    spread.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut order = Vec::from_iter(spread.into_iter().map(|(_, id)| id));
    for lane in 0..batches.lanes_in(0) {
        let run = batches.run(lane);
        let run = &mut order[run.start as usize..run.end as usize];
        run.chunks_mut(window(batches)).for_each(|window| window.shuffle(&mut random));
    }
    order
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fieldmark_common::settings::TrainSettings;

    use super::*;

    #[test]
    fn each_epoch_is_another_permutation_in_which_a_lane_reads_its_share_of_the_shards() {
        let shards =
            [Vec::from_iter((0..100).map(|shard| Vec::from_iter(shard * 301..(shard + 1) * 301)))];
        let settings = TrainSettings::try_from(fieldmark_proto::TrainSettings::default()).unwrap();
        let batches = Batches::new(30_100, &settings);
        let order = epoch_order(&shards, &batches, 7, 0);
        assert_eq!(order, epoch_order(&shards, &batches, 7, 0));
        assert_ne!(order, epoch_order(&shards, &batches, 7, 1));
        assert_ne!(order, epoch_order(&shards, &batches, 8, 0));
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(order.clone())), shards[0].concat());

        let run = batches.run(1);
        let read = order[run.start as usize..run.end as usize].iter().map(|sample| sample / 301);
        assert!(BTreeSet::from_iter(read).len() <= 100 / 4 + 2);
    }

    #[test]
    fn pictures_that_were_added_later_are_spread_over_the_whole_epoch() {
        let generations = [vec![Vec::from_iter(0..90_000)], vec![Vec::from_iter(90_000..100_000)]];
        let settings = TrainSettings::try_from(fieldmark_proto::TrainSettings::default()).unwrap();
        let order = epoch_order(&generations, &Batches::new(100_000, &settings), 0, 0);
        assert!(
            order
                .chunks(2000)
                .all(|part| (150..250).contains(&part.iter().filter(|&&id| id >= 90_000).count()))
        );
    }

    #[test]
    fn a_sample_gets_new_randomness_each_epoch() {
        let seeds =
            [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)].map(|(s, e, i)| sample_seeds(s, e, i));
        assert_eq!(BTreeSet::from_iter(seeds.iter().flat_map(|s| [s.crop, s.dropout])).len(), 8);
    }
}
