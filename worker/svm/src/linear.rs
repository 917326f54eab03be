//! Linear SVMs on explicit feature maps, by dual coordinate descent (Hsieh and others, 2008).
//!
//! For each class, minimises ½‖w‖² + C Σ max(0, 1 − y w·x)². With λ = 1/(2C) and w = Σ yαx, a step
//! sets α to max(0, α − (y w·x − 1 + λα)/(‖x‖² + λ)).
//!
//! x is each channel's map, centred and scaled so that its mean square is the channel's weight, and
//! then a 1 for the bias. Rows are read a page at a time, in a new order each pass, so memory holds
//! only w and α. In place of LIBLINEAR's shrinking, one matrix product scores a batch of rows for
//! all classes, and a class steps only on those that lie within its margin or have α > 0.

use std::ops::Range;

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    Error, Settings,
    kernel::LEAST_DISTANCE,
    panels::Panels,
    part::Machine,
    training_set::{Reader, TrainingSet},
    vector::{add_scaled, dot, vectorised},
};

/// A class is done after a pass in which no projected gradient is larger.
const TOLERANCE: f32 = 0.01;
const MOST_PASSES: usize = 30;
/// The passes that leave out the held-out rows.
const BLIND_PASSES: usize = 3;
/// The rows that are scored together.
const BATCH: usize = 128;
/// The classes that a thread scores together.
const TEAM: usize = 12;
/// The rows that the map is fitted to.
const SAMPLE: usize = 2048;

/// Takes a row to x.
pub(crate) struct FeatureMap {
    means: Vec<f32>,
    /// One for each channel, as are the weights.
    scales: Vec<f32>,
    weights: Vec<f32>,
}

impl FeatureMap {
    pub fn new(set: &TrainingSet, settings: &Settings, read: &mut Reader) -> Result<Self, Error> {
        let layout = &set.layout;
        let mut rows = Vec::new();
        for page in shuffled(0..set.pages.len(), &mut ChaCha8Rng::seed_from_u64(settings.seed)) {
            let room = SAMPLE * layout.length - rows.len();
            if room > 0 {
                rows.extend(set.read(page, read)?.into_iter().take(room));
            }
        }
        let count = rows.len() / layout.length;
        let weights = vec![1.0 / layout.channels.len() as f32; layout.channels.len()];
        let (mut means, mut scales) = (Vec::new(), Vec::new());
        for ((channel, span), weight) in layout.spans().zip(&weights) {
            let mapped = layout.extract(&rows, span, |row| channel.kind.map(row));
            let (mut mean, mut square) = (vec![0.0; channel.length], 0.0);
            for row in mapped.chunks(channel.length) {
                add_scaled(&mut mean, 1.0 / count as f32, row);
                square += f64::from(dot(row, row)) / count as f64;
            }
            let variance = square as f32 - dot(&mean, &mean);
            scales.push((weight / if variance > LEAST_DISTANCE { variance } else { 1.0 }).sqrt());
            means.extend(mean);
        }
        Ok(Self { means, scales, weights })
    }

    /// Returns ‖x‖².
    fn apply(&self, set: &TrainingSet, row: &[f32], x: &mut [f32]) -> f32 {
        x[..row.len()].copy_from_slice(row);
        x[row.len()] = 1.0;
        vectorised(
            #[inline(always)]
            || {
                for ((channel, span), scale) in set.layout.spans().zip(&self.scales) {
                    channel.kind.map(&mut x[span.clone()]);
                    let values = x[span.clone()].iter_mut().zip(&self.means[span]);
                    values.for_each(|(value, mean)| *value = (*value - mean) * scale);
                }
                dot(x, x)
            },
        )
    }

    /// Folds the centring and scaling into a class's w.
    fn machine(&self, set: &TrainingSet, descent: Descent) -> Machine {
        let Descent { class, plane: mut coefficients, probed, .. } = descent;
        let bias = coefficients.pop().expect("the bias is the last weight");
        for ((_, span), scale) in set.layout.spans().zip(&self.scales) {
            coefficients[span].iter_mut().for_each(|value| *value *= scale);
        }
        let bias = bias - dot(&coefficients, &self.means);
        Machine { class, weights: self.weights.clone(), coefficients, bias, probed }
    }

    pub fn fit(
        &self,
        set: &TrainingSet,
        classes: Range<usize>,
        cost: f32,
        seed: u64,
        read: &mut Reader,
    ) -> Result<Vec<Machine>, Error> {
        let (length, mut rng) = (set.layout.length, ChaCha8Rng::seed_from_u64(seed));
        let mut descents: Vec<_> = classes.map(|class| Descent::new(set, class, cost)).collect();
        let mut xs = Vec::new();
        for pass in 0..MOST_PASSES {
            let unsettled = |it: &&mut Descent| pass <= BLIND_PASSES || it.violation > TOLERANCE;
            let mut active: Vec<_> = descents.iter_mut().filter(unsettled).collect();
            if active.is_empty() {
                break;
            }
            active.iter_mut().for_each(|descent| descent.violation = 0.0);
            for page in shuffled(0..set.pages.len(), &mut rng) {
                let (values, first) = (set.read(page, read)?, set.pages[page].start);
                let mut rows = shuffled(set.pages[page].clone(), &mut rng);
                rows.retain(|&row| pass >= BLIND_PASSES || !set.held_out[row]);
                for rows in rows.chunks(BATCH) {
                    xs.resize(rows.len() * (length + 1), 0.0);
                    let squares = (xs.par_chunks_mut(length + 1).zip(rows))
                        .map(|(x, row)| {
                            self.apply(set, &values[(row - first) * length..][..length], x)
                        })
                        .collect();
                    let batch =
                        Batch { set, rows, xs: &xs, squares, probing: pass == BLIND_PASSES };
                    batch.teach(&mut active);
                }
            }
        }
        Ok(descents.into_iter().map(|descent| self.machine(set, descent)).collect())
    }
}

fn shuffled(range: Range<usize>, rng: &mut ChaCha8Rng) -> Vec<usize> {
    let mut order: Vec<_> = range.collect();
    order.shuffle(rng);
    order
}

struct Batch<'a> {
    set: &'a TrainingSet,
    rows: &'a [usize],
    xs: &'a [f32],
    /// ‖x‖².
    squares: Vec<f32>,
    /// Whether held-out rows are being met for the first time.
    probing: bool,
}

impl Batch<'_> {
    fn teach(&self, descents: &mut [&mut Descent]) {
        let panels = Panels::new(self.xs, self.set.layout.length + 1);
        descents.par_chunks_mut(TEAM).for_each(|team| {
            let planes: Vec<_> = team.iter().map(|descent| &descent.plane[..]).collect();
            let scores = panels.products(&planes.concat(), panels.padded());
            for (descent, scores) in team.iter_mut().zip(scores.chunks(panels.padded())) {
                vectorised(
                    #[inline(always)]
                    || descent.sweep(self, scores),
                );
            }
        });
    }
}

/// The state of one class.
struct Descent {
    class: usize,
    /// λ.
    ridge: f32,
    /// w.
    plane: Vec<f32>,
    alphas: Vec<f32>,
    /// The largest projected gradient of this pass.
    violation: f32,
    probed: Vec<f32>,
}

impl Descent {
    fn new(set: &TrainingSet, class: usize, cost: f32) -> Self {
        Self {
            class,
            ridge: 0.5 / cost,
            plane: vec![0.0; set.layout.length + 1],
            alphas: vec![0.0; set.examples.len()],
            violation: 0.0,
            probed: vec![0.0; set.probes.len()],
        }
    }

    /// `scores` are w·x from before the batch.
    #[inline(always)]
    fn sweep(&mut self, batch: &Batch, scores: &[f32]) {
        let xs = batch.xs.chunks(self.plane.len()).zip(&batch.squares);
        for ((&row, (x, square)), &score) in batch.rows.iter().zip(xs).zip(scores) {
            if batch.probing
                && let Ok(probe) = batch.set.probes.binary_search(&row)
            {
                self.probed[probe] = score;
            }
            let (sign, alpha) = (batch.set.sign(row, self.class), self.alphas[row]);
            if alpha == 0.0 && sign * score >= 1.0 {
                continue;
            }
            let slope = sign * dot(&self.plane, x) - 1.0 + self.ridge * alpha;
            self.alphas[row] = (alpha - slope / (square + self.ridge)).max(0.0);
            if self.alphas[row] != alpha {
                self.violation = self.violation.max(slope.abs());
                add_scaled(&mut self.plane, sign * (self.alphas[row] - alpha), x);
            }
        }
    }
}
