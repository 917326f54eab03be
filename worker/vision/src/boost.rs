//! RealBoost (Schapire and Singer, 1999) over binned features.
//!
//! Each feature is cut into 8 bins at its quantiles. A sample with label y = ±1 and score H weighs
//! exp(−yH), scaled so that each class weighs ½. With W± the classes' weights in a bin, a round
//! takes the feature with the least Z = 2 Σ √(W₊W₋), and adds h = ½ ln((W₊ + δ)/(W₋ + δ)) to H,
//! where δ = 1/samples.
//!
//! A round tries a random share of the features, and h is shrunk, which generalises better. Bins
//! are laid out `[features, samples]`. Weights are summed as integers, and ties go to the lowest
//! feature, so the result does not depend on the threads.

use rand::{Rng, seq::index};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

const BINS: usize = 8;
const TRIED_A_ROUND: usize = 256;
const SHRINKAGE: f64 = 0.5;
/// Each class's weights sum to this.
const CLASS_WEIGHT: f64 = (1u64 << 30) as f64;

/// A weak learner's answer to each value of its feature.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Table {
    /// A value's bin is the number of these that it exceeds.
    cuts: [u8; BINS - 1],
    pub votes: [f32; BINS],
}

impl Table {
    #[inline(always)]
    pub fn vote(&self, value: u8) -> f32 {
        self.votes[bin(&self.cuts, value)]
    }
}

#[inline(always)]
fn bin(cuts: &[u8; BINS - 1], value: u8) -> usize {
    cuts.iter().map(|&cut| usize::from(value > cut)).sum()
}

pub(crate) struct Sample<'a> {
    pub features: &'a [u8],
    pub positive: bool,
    /// H.
    pub score: f32,
}

struct Column {
    cuts: [u8; BINS - 1],
    /// Each sample's bin, plus [`BINS`] if it is positive.
    slots: Vec<u8>,
}

impl Column {
    fn new(mut values: Vec<u8>, samples: &[Sample]) -> Self {
        let mut at_most = [0; 256];
        values.iter().for_each(|&value| at_most[usize::from(value)] += 1);
        (1..256).for_each(|value| at_most[value] += at_most[value - 1]);
        let cuts = std::array::from_fn(|cut| {
            at_most.partition_point(|&count| count * BINS < (cut + 1) * values.len()) as u8
        });
        let bins: [u8; 256] = std::array::from_fn(|value| bin(&cuts, value as u8) as u8);
        for (value, sample) in values.iter_mut().zip(samples) {
            *value = bins[usize::from(*value)] + BINS as u8 * u8::from(sample.positive);
        }
        Self { cuts, slots: values }
    }

    /// W₋ and W₊ of each bin.
    fn weigh(&self, weights: &[u32]) -> [(f64, f64); BINS] {
        // Neighbouring samples add to separate sums, so that none waits for the one before.
        let mut sums = [[0u32; 2 * BINS]; 8];
        let ((slots, last_slots), (weights, last)) =
            (self.slots.as_chunks::<8>(), weights.as_chunks::<8>());
        for (slots, weights) in slots.iter().zip(weights) {
            for lane in 0..8 {
                sums[lane][usize::from(slots[lane]) % (2 * BINS)] += weights[lane];
            }
        }
        for (&slot, weight) in last_slots.iter().zip(last) {
            sums[0][usize::from(slot)] += weight;
        }
        let total = |slot: usize| sums.iter().map(|sums| f64::from(sums[slot])).sum::<f64>();
        std::array::from_fn(|bin| (total(bin), total(BINS + bin)))
    }
}

/// Picks `rounds` features and their tables, and brings the samples' scores up to date.
/// Both classes must have a sample.
pub(crate) fn boost(
    samples: &mut [Sample],
    rounds: usize,
    rng: &mut impl Rng,
) -> Vec<(usize, Table)> {
    let columns = columns(samples);
    let delta = 2.0 * CLASS_WEIGHT / samples.len() as f64;
    let mut round = || {
        let weights = weights(samples);
        let tried = index::sample(rng, columns.len(), TRIED_A_ROUND.min(columns.len())).into_vec();
        let loss = |feature: usize| {
            let bins = columns[feature].weigh(&weights);
            (bins.iter().map(|(minus, plus)| (minus * plus).sqrt()).sum::<f64>(), feature, bins)
        };
        let (_, feature, bins) = (tried.into_par_iter().with_min_len(32).map(loss))
            .min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)))
            .expect("there are features");
        let votes = bins.map(|(minus, plus)| {
            (SHRINKAGE * 0.5 * libm::log((plus + delta) / (minus + delta))) as f32
        });
        for (sample, &slot) in samples.iter_mut().zip(&columns[feature].slots) {
            sample.score += votes[usize::from(slot) % BINS];
        }
        (feature, Table { cuts: columns[feature].cuts, votes })
    };
    (0..rounds).map(|_| round()).collect()
}

fn columns(samples: &[Sample]) -> Vec<Column> {
    // A cache line of each sample at a time.
    const BLOCK: usize = 64;
    let features = samples[0].features.len();
    let block = |first: usize| {
        let mut values = vec![vec![0; samples.len()]; BLOCK.min(features - first)];
        for (nth, sample) in samples.iter().enumerate() {
            for (column, &value) in values.iter_mut().zip(&sample.features[first..]) {
                column[nth] = value;
            }
        }
        values.into_iter().map(|values| Column::new(values, samples))
    };
    (0..features).into_par_iter().step_by(BLOCK).flat_map_iter(block).collect()
}

fn weights(samples: &[Sample]) -> Vec<u32> {
    let class = |sample: &Sample| usize::from(sample.positive);
    let loss = |sample: &Sample| if sample.positive { -sample.score } else { sample.score };
    let mut worst = [f32::MIN; 2];
    samples.iter().for_each(|sample| worst[class(sample)] = worst[class(sample)].max(loss(sample)));
    let raw: Vec<_> =
        samples.iter().map(|s| f64::from(libm::expf(loss(s) - worst[class(s)]))).collect();
    let mut totals = [0.0; 2];
    samples.iter().zip(&raw).for_each(|(sample, raw)| totals[class(sample)] += raw);
    let scales = totals.map(|total| CLASS_WEIGHT / total);
    samples.iter().zip(&raw).map(|(sample, raw)| (raw * scales[class(sample)]) as u32).collect()
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::testing::rng;

    /// Positives have a middling feature 3 and a high feature 70, so no single cut finds them.
    fn problem() -> Vec<[u8; 100]> {
        let mut rng = rng(0);
        (0..1003).map(|_| rng.random()).collect()
    }

    fn samples(rows: &[[u8; 100]]) -> Vec<Sample<'_>> {
        let positive = |row: &[u8; 100]| (64..192).contains(&row[3]) && row[70] >= 96;
        rows.iter()
            .map(|row| Sample { features: row, positive: positive(row), score: 0.0 })
            .collect()
    }

    #[test]
    fn each_round_follows_the_formulas() {
        let rows = problem();
        let mut slow = samples(&rows);
        for (feature, table) in boost(&mut samples(&rows), 6, &mut rng(1)) {
            let weight = |s: &Sample| f64::from(if s.positive { -s.score } else { s.score }).exp();
            let class = |positive| slow.iter().filter(move |s| s.positive == positive);
            let totals =
                [false, true].map(|positive| 2.0 * class(positive).map(weight).sum::<f64>());
            let weigh = |feature: usize| {
                let mut values: Vec<u8> = rows.iter().map(|row| row[feature]).collect();
                values.sort_unstable();
                let cuts =
                    std::array::from_fn(|cut| values[((cut + 1) * rows.len()).div_ceil(BINS) - 1]);
                let mut bins = [[0.0; 2]; BINS];
                for sample in &slow {
                    let class = usize::from(sample.positive);
                    bins[bin(&cuts, sample.features[feature])][class] +=
                        weight(sample) / totals[class];
                }
                bins
            };
            let z = |feature| {
                weigh(feature).iter().map(|[minus, plus]| (minus * plus).sqrt()).sum::<f64>()
            };
            assert!((0..100).all(|other| z(feature) <= z(other) + 1e-4));
            let delta = 1.0 / rows.len() as f64;
            for (vote, [minus, plus]) in table.votes.into_iter().zip(weigh(feature)) {
                let expected = SHRINKAGE * 0.5 * ((plus + delta) / (minus + delta)).ln();
                assert!((f64::from(vote) - expected).abs() < 1e-3);
            }
            slow.iter_mut().for_each(|sample| sample.score += table.vote(sample.features[feature]));
        }
    }

    #[test]
    fn boosting_separates_the_classes() {
        let rows = problem();
        let mut samples = samples(&rows);
        boost(&mut samples, 30, &mut rng(1));
        assert!(samples.iter().filter(|s| s.positive != (s.score > 0.0)).count() < 40);
    }
}
