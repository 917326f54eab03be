//! The vector x that the linear method sees for a row.
//!
//! Each channel is mapped by its kind, centred, and scaled so that its mean square is its weight.
//! Products of x then follow the weighted kernels to the first order. A 1 comes last, for the bias.

use crate::{
    Channel, Error, Kind,
    channel::Layout,
    kernel::{Gram, LEAST_DISTANCE},
    training_set::{Reader, TrainingSet},
    vector::{WIDTH, dot, vectorised},
    weighting,
};

pub(crate) struct FeatureMap {
    layout: Layout,
    means: Vec<f32>,
    /// One for each channel, as are the weights.
    scales: Vec<f32>,
    pub weights: Vec<f32>,
}

impl FeatureMap {
    /// Reads every page once. `learn` says whether the weights are learnt.
    pub fn new(set: &TrainingSet, learn: bool, read: &mut Reader) -> Result<Self, Error> {
        let layout = set.layout.clone();
        let mut sample = if learn { weighting::sample(set) } else { Vec::new() };
        let mut sampled = sample.concat();
        sampled.sort_unstable();

        let mut kept = vec![Vec::new(); layout.channels.len()];
        let (mut sums, mut squares) = (vec![0.0; layout.length], vec![0.0; kept.len()]);
        for (page, rows) in set.pages.iter().enumerate() {
            for (row, values) in rows.clone().zip(set.read(page, read)?.chunks_mut(layout.length)) {
                for (nth, (channel, span)) in layout.spans().enumerate() {
                    let values = &mut values[span];
                    channel.kind.map(values);
                    squares[nth] += f64::from(dot(values, values));
                    if sampled.binary_search(&row).is_ok() {
                        kept[nth].extend_from_slice(values);
                    }
                }
                sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += f64::from(*value));
            }
        }
        let count = set.examples.len() as f64;
        let means: Vec<_> = sums.iter().map(|sum| (sum / count) as f32).collect();
        let variances: Vec<_> = (layout.spans().zip(squares))
            .map(|((_, span), square)| {
                (square / count) as f32 - dot(&means[span.clone()], &means[span])
            })
            .map(|variance| if variance > LEAST_DISTANCE { variance } else { 1.0 })
            .collect();

        let weights = if sampled.is_empty() {
            weighting::uniform(kept.len())
        } else {
            let place = |row: &mut usize| *row = sampled.partition_point(|other| other < row);
            sample.iter_mut().flatten().for_each(place);
            let scores = |((channel, rows), variance): ((&Channel, Vec<f32>), &f32)| {
                let kernel = Gram::new(&Channel { kind: Kind::Linear, ..channel.clone() }, &rows);
                weighting::nearness(&kernel, &sample).iter().map(|it| it / variance).collect()
            };
            let scores: Vec<_> =
                layout.channels.iter().zip(kept).zip(&variances).map(scores).collect();
            weighting::shared(&scores, &sample)
        };
        let scales =
            weights.iter().zip(variances).map(|(d, variance)| (d / variance).sqrt()).collect();
        Ok(Self { layout, means, scales, weights })
    }

    /// The length of x, up to a multiple of [`WIDTH`].
    pub fn padded(&self) -> usize {
        (self.layout.length + 1).next_multiple_of(WIDTH)
    }

    /// Leaves the padding of `x` alone, and returns ‖x‖².
    pub fn apply(&self, row: &[f32], x: &mut [f32]) -> f32 {
        x[..row.len()].copy_from_slice(row);
        x[row.len()] = 1.0;
        vectorised(
            #[inline(always)]
            || {
                for ((channel, span), scale) in self.layout.spans().zip(&self.scales) {
                    channel.kind.map(&mut x[span.clone()]);
                    let values = x[span.clone()].iter_mut().zip(&self.means[span]);
                    values.for_each(|(value, mean)| *value = (*value - mean) * scale);
                }
                dot(x, x)
            },
        )
    }

    /// Turns a plane over x into one over the channels' plain maps, and a bias.
    pub fn fold(&self, plane: &[f32]) -> (Vec<f32>, f32) {
        let mut folded = plane[..self.layout.length].to_vec();
        for ((_, span), scale) in self.layout.spans().zip(&self.scales) {
            folded[span].iter_mut().for_each(|value| *value *= scale);
        }
        let bias = plane[self.layout.length] - dot(&folded, &self.means);
        (folded, bias)
    }
}
