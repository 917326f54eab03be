//! Linear SVMs on explicit feature maps, by dual coordinate descent (Hsieh and others, 2008).
//!
//! For each class, minimises ½‖w‖² + C Σ max(0, 1 − y w·x)². With λ = 1/(2C) and w = Σ yαx, a step
//! sets α to max(0, α − (y w·x − 1 + λα)/(‖x‖² + λ)).
//!
//! Memory holds w, α and a window of pages. Each pass draws its windows anew, and shuffles the rows
//! of each: taken a page at a time, they would converge many times more slowly. In place of
//! LIBLINEAR's shrinking, one matrix product scores a batch of rows for all classes, and a class
//! steps only on those that lie within its margin or have α > 0.

use std::ops::Range;

use rand::{SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

use crate::{
    Error,
    panels::Panels,
    part::Machine,
    training_set::{Reader, TrainingSet},
    vector::{Aligned, add_scaled, dot, vectorised},
    window::{Point, Window},
};

/// A class is done after a pass in which no projected gradient is larger.
const TOLERANCE: f32 = 0.03;
const MOST_PASSES: usize = 30;
/// The passes that leave out the held-out rows.
const BLIND_PASSES: usize = 3;
/// The rows that are scored together.
const BATCH: usize = 128;
/// The classes that a thread scores together.
const TEAM: usize = 12;

pub(crate) fn fit(
    window: &mut Window,
    classes: Range<usize>,
    cost: f32,
    seed: u64,
    read: &mut Reader,
) -> Result<Vec<Machine>, Error> {
    let (set, map, mut rng) = (window.set, window.map, ChaCha8Rng::seed_from_u64(seed));
    let mut descents: Vec<_> =
        classes.map(|it| Descent::new(set, map.padded(), it, cost)).collect();
    let mut pages: Vec<_> = (0..set.pages.len()).collect();
    for pass in 0..MOST_PASSES {
        let unsettled = |it: &&mut Descent| pass <= BLIND_PASSES || it.violation > TOLERANCE;
        let mut active: Vec<_> = descents.iter_mut().filter(unsettled).collect();
        if active.is_empty() {
            break;
        }
        active.iter_mut().for_each(|descent| descent.violation = 0.0);
        pages.shuffle(&mut rng);
        for pages in pages.chunks(window.capacity) {
            let mut points = window.load(pages, read)?;
            points.retain(|point| pass >= BLIND_PASSES || !set.held_out[point.row]);
            points.shuffle(&mut rng);
            for points in points.chunks(BATCH) {
                Batch { set, points, probing: pass == BLIND_PASSES }.teach(&mut active);
            }
        }
    }
    let machine = |Descent { class, plane, probed, .. }| {
        let (coefficients, bias) = map.fold(&plane);
        Machine { class, weights: map.weights.clone(), coefficients, bias, probed }
    };
    Ok(descents.into_iter().map(machine).collect())
}

struct Batch<'a> {
    set: &'a TrainingSet,
    points: &'a [Point<'a>],
    /// Whether held-out rows are being met for the first time.
    probing: bool,
}

impl Batch<'_> {
    fn teach(&self, descents: &mut [&mut Descent]) {
        let xs: Vec<_> = self.points.iter().map(|point| point.x).collect();
        let panels = Panels::of(&xs);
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
        for (&Point { row, x, square }, &score) in batch.points.iter().zip(scores) {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Example, Kind,
        feature_map::FeatureMap,
        testing::{channel, random_rows},
    };

    #[test]
    fn any_window_matches_gradient_descent_on_the_stated_loss() {
        let (count, length, cost) = (300, 10, 0.5);
        let rows = random_rows(count, length, 0);
        let examples: Vec<_> = ((0..).zip(rows.chunks(length)))
            .map(|(picture, row)| Example { class: u32::from(row[0] > row[1]), picture })
            .collect();
        let pages: Vec<_> = examples.chunks(16).map(<[_]>::to_vec).collect();
        let layout = vec![channel(Kind::Histogram, length)].try_into().unwrap();
        let set = TrainingSet::new(layout, 2, &pages).unwrap();
        let mut read = |page| Ok(rows.chunks(16 * length).nth(page).unwrap().to_vec());
        let map = FeatureMap::new(&set, false, &mut read).unwrap();

        let (mut plane, mut x) = (vec![0.0; length + 1], vec![0.0; length + 1]);
        for _ in 0..1000 {
            let mut slope = plane.clone();
            for (row, values) in rows.chunks(length).enumerate() {
                map.apply(values, &mut x);
                let shortfall = (1.0 - set.sign(row, 1) * dot(&plane, &x)).max(0.0);
                add_scaled(&mut slope, -2.0 * cost * shortfall * set.sign(row, 1), &x);
            }
            add_scaled(&mut plane, -0.004, &slope);
        }
        let (coefficients, bias) = map.fold(&plane);

        for (held, capacity) in [(300, 19), (100, 5)] {
            let mut window = Window::new(&set, &map, held * 4 * map.padded());
            assert_eq!(window.capacity, capacity);
            let found = fit(&mut window, 1..2, cost, 0, &mut read).unwrap().remove(0);
            assert!((found.bias - bias).abs() < 0.03, "{} against {bias}", found.bias);
            for (found, expected) in found.coefficients.iter().zip(&coefficients) {
                assert!((found - expected).abs() < 0.03, "{found} against {expected}");
            }
        }
    }
}
