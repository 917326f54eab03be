//! Mini-batch k-means (Sculley, 2010), started by k-means++ (Arthur and Vassilvitskii, 2007).
//!
//! Each step assigns a random batch to the nearest centres. Sculley's update, c += (x − c) / n, keeps
//! a centre at the mean of all that it was ever given; here that mean is a sum and a count. Both
//! are halved now and then, to forget what was assigned while the centres were still poor.
//! Every centre starts on a descriptor of its own, which counts as its first. None is seeded again.

use rand::{RngExt, SeedableRng, seq::index};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    nearest::{Index, distance},
    vectorised,
};

const BATCH: usize = 4096;
const STEPS: usize = 300;
/// Steps between halvings.
const MEMORY: usize = 50;
/// The starting centres are chosen from this many descriptors for each.
const CANDIDATES: usize = 4;

/// `[words, len]`, or fewer if the descriptors are too few or too much alike to tell so many apart.
pub(crate) fn cluster(descriptors: &[u8], len: usize, words: usize, seed: u64) -> Vec<u8> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let count = descriptors.len() / len;
    let row = |at: usize| &descriptors[at * len..][..len];
    let candidates = index::sample(&mut random, count, count.min(CANDIDATES * words));
    let candidates: Vec<_> = candidates.into_iter().map(row).collect();
    let mut centres = spread(&candidates.concat(), len, words, &mut random);

    let mut sums: Vec<_> = centres.iter().map(|&byte| f32::from(byte)).collect();
    let mut counts = vec![1.0_f32; centres.len() / len];
    for step in 1..=STEPS {
        let rows: Vec<_> =
            (0..BATCH.min(count)).map(|_| row(random.random_range(0..count))).collect();
        let (batch, index) = (rows.concat(), Index::new(&centres, len));
        let nearest: Vec<[u32; 1]> =
            batch.par_chunks(1024 * len).flat_map_iter(|part| index.nearest(part)).collect();
        vectorised(
            #[inline(always)]
            || {
                for (descriptor, &[word]) in batch.chunks_exact(len).zip(&nearest) {
                    counts[word as usize] += 1.0;
                    for (sum, &byte) in sums[word as usize * len..].iter_mut().zip(descriptor) {
                        *sum += f32::from(byte);
                    }
                }
                let means = centres.chunks_exact_mut(len).zip(sums.chunks_exact(len));
                for ((centre, sums), count) in means.zip(&counts) {
                    for (byte, sum) in centre.iter_mut().zip(sums) {
                        *byte = crate::field::rounded(sum / count) as u8;
                    }
                }
            },
        );
        if step % MEMORY == 0 {
            sums.iter_mut().chain(&mut counts).for_each(|value| *value /= 2.0);
        }
    }
    centres
}

/// Draws each centre with a chance in proportion to its squared distance from the earlier ones.
fn spread(candidates: &[u8], len: usize, words: usize, random: &mut ChaCha8Rng) -> Vec<u8> {
    let mut centres = Vec::new();
    let mut distances = vec![u32::MAX; candidates.len() / len];
    let mut total: u64 = distances.iter().map(|&distance| u64::from(distance)).sum();
    while total > 0 && centres.len() < words * len {
        let (mark, mut passed) = (random.random_range(0..total), 0);
        let chosen = distances.iter().position(|&distance| {
            passed += u64::from(distance);
            passed > mark
        });
        let centre = &candidates[chosen.expect("the mark is below the total") * len..][..len];
        centres.extend(centre);
        total = vectorised(
            #[inline(always)]
            || {
                let mut total = 0;
                for (least, candidate) in distances.iter_mut().zip(candidates.chunks_exact(len)) {
                    *least = distance(candidate, centre).min(*least);
                    total += u64::from(*least);
                }
                total
            },
        );
    }
    centres
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEANS: [[u8; 4]; 3] = [[20, 20, 200, 90], [20, 200, 20, 90], [230, 128, 128, 128]];

    fn blobs(count: usize) -> Vec<u8> {
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let means = MEANS.iter().cycle().take(count).flatten();
        means.map(|mean| random.random_range(mean - 4..=mean + 4)).collect()
    }

    #[test]
    fn centres_settle_on_the_means_of_separate_blobs() {
        let mut centres = cluster(&blobs(3000), 4, 3, 1);
        centres.as_chunks_mut::<4>().0.sort_by_key(|centre| (centre[0], centre[1]));
        assert_eq!(centres, MEANS.as_flattened());
    }

    #[test]
    fn centres_depend_on_the_seed_but_not_on_the_threads() {
        let learn = |threads, seed| {
            let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
            pool.install(|| cluster(&blobs(5000), 4, 20, seed))
        };
        assert_eq!(learn(1, 7), learn(3, 7));
        assert_ne!(learn(1, 7), learn(1, 8));
    }

    #[test]
    fn few_distinct_descriptors_each_become_a_word() {
        let mut centres = cluster(&MEANS.as_flattened().repeat(5), 4, 100, 0);
        centres.as_chunks_mut::<4>().0.sort_unstable();
        assert_eq!(centres, MEANS.as_flattened());
    }
}
