//! Linear SVMs on explicit feature maps, by dual coordinate descent (Hsieh and others, 2008).
//!
//! For each class, minimises ½‖w‖² + C Σ max(0, 1 − y w·x)². With λ = 1/(2C) and w = Σ yαx, a step
//! sets α to max(0, α − (y w·x − 1 + λα)/(‖x‖² + λ)).
//!
//! Rows are read a page at a time, in a new order each pass, so memory holds only w and α. In place
//! of LIBLINEAR's shrinking, one matrix product scores a batch of rows for all classes, and a class
//! steps only on those that lie within its margin or have α > 0.

use std::ops::Range;

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    Error,
    feature_map::FeatureMap,
    panels::Panels,
    part::Machine,
    training_set::{Reader, TrainingSet},
    vector::{Aligned, add_scaled, dot, vectorised},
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

pub(crate) fn fit(
    set: &TrainingSet,
    map: &FeatureMap,
    classes: Range<usize>,
    cost: f32,
    seed: u64,
    read: &mut Reader,
) -> Result<Vec<Machine>, Error> {
    let (length, mut rng) = (set.layout.length, ChaCha8Rng::seed_from_u64(seed));
    let padded = map.padded();
    let mut descents: Vec<_> =
        classes.map(|class| Descent::new(set, padded, class, cost)).collect();
    let mut xs = Aligned::zeros(BATCH * padded);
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
                let xs = &mut xs[..rows.len() * padded];
                let squares = (xs.par_chunks_mut(padded).zip(rows))
                    .map(|(x, row)| map.apply(&values[(row - first) * length..][..length], x))
                    .collect();
                Batch { set, rows, xs, squares, probing: pass == BLIND_PASSES }.teach(&mut active);
            }
        }
    }
    let machine = |Descent { class, plane, probed, .. }| {
        let (coefficients, bias) = map.fold(&plane);
        Machine { class, weights: map.weights.clone(), coefficients, bias, probed }
    };
    Ok(descents.into_iter().map(machine).collect())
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
        let panels = Panels::new(self.xs, self.xs.len() / self.rows.len());
        descents.par_chunks_mut(TEAM).for_each(|team| {
            let planes = team.iter().map(|descent| &descent.plane[..]).collect();
            let scores = panels.products_of(planes, panels.padded());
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
    plane: Aligned,
    alphas: Vec<f32>,
    /// The largest projected gradient of this pass.
    violation: f32,
    probed: Vec<f32>,
}

impl Descent {
    fn new(set: &TrainingSet, length: usize, class: usize, cost: f32) -> Self {
        Self {
            class,
            ridge: 0.5 / cost,
            plane: Aligned::zeros(length),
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
