//! A two-class SVM by sequential minimal optimisation, with the second-order choice of pairs of
//! Fan, Chen and Lin (2005).
//!
//! With β = yα, maximises y·β − ½ βᵀKβ, subject to Σβ = 0 and 0 ≤ yβ ≤ C. The gradient is
//! g = y − Kβ. A step moves weight to the row i of greatest g that can rise, from the row j that can
//! fall and has the greatest gain (gᵢ − gⱼ)²/(Kᵢᵢ + Kⱼⱼ − 2Kᵢⱼ).
//!
//! K is a weighted sum of kernels, formed a row at a time. Unlike LIBSVM we work in single precision
//! and never shrink the problem, so that each step is a few passes of whole vectors.

use pulp::{Arch, Simd, WithSimd};

use crate::{
    kernel::Gram,
    mixture::Mixture,
    vector::{Aligned, add_scaled, dot, vectorised},
};

/// Stands in for the curvature between identical rows.
const LEAST_CURVATURE: f32 = 1e-6;
/// Ends a solution that rounding keeps from settling.
const MOST_STEPS_A_ROW: usize = 1000;

/// Its vectors are padded as the kernels' rows are.
pub(crate) struct Smo<'a> {
    kernel: Mixture<'a>,
    /// y, or 0 for a row that takes no part.
    signs: Aligned,
    cost: f32,
    /// β.
    pub duals: Aligned,
    gradient: Aligned,
    /// 0 where β can rise, and else −∞.
    ceilings: Aligned,
    /// 0 where β can fall, and else +∞.
    floors: Aligned,
    pub bias: f32,
}

impl<'a> Smo<'a> {
    /// No row takes part yet.
    pub fn new(kernels: &'a [Gram], weights: &[f32], cost: f32) -> Self {
        let [signs, duals, gradient, ceilings, floors] =
            std::array::from_fn(|_| Aligned::zeros(kernels[0].padded));
        let kernel = Mixture::new(kernels, weights);
        let mut smo = Self { kernel, signs, cost, duals, gradient, ceilings, floors, bias: 0.0 };
        (0..smo.signs.len()).for_each(|row| smo.set(row, 0.0));
        smo
    }

    /// Lets a row take part from now on.
    pub fn admit(&mut self, row: usize, sign: f32) {
        self.gradient[row] += sign - self.signs[row];
        self.signs[row] = sign;
        self.set(row, self.duals[row]);
    }

    /// Goes on from the last solution, until no pair's gradients differ by `tolerance`.
    pub fn solve(&mut self, tolerance: f32) {
        Arch::new().dispatch(Solve(self, tolerance));
    }

    /// The decision value of any training row, even one that takes no part.
    pub fn decision(&self, row: usize) -> f32 {
        self.signs[row] - self.gradient[row] + self.bias
    }

    pub fn weights(&self) -> &[f32] {
        &self.kernel.weights
    }

    /// `choose` takes each kernel's βᵀKβ, and gives the new weights.
    pub fn reweigh(&mut self, choose: impl FnOnce(&[f32]) -> Vec<f32>) {
        let mut outputs = vec![Aligned::zeros(self.duals.len()); self.kernel.kernels.len()];
        vectorised(
            #[inline(always)]
            || {
                for (output, kernel) in outputs.iter_mut().zip(self.kernel.kernels) {
                    for (row, &dual) in self.duals.iter().enumerate() {
                        if dual != 0.0 {
                            add_scaled(output, dual, kernel.row(row));
                        }
                    }
                }
            },
        );
        let weights = choose(&outputs.iter().map(|it| dot(it, &self.duals)).collect::<Vec<_>>());
        self.gradient.copy_from_slice(&self.signs);
        for (output, weight) in outputs.iter().zip(&weights) {
            add_scaled(&mut self.gradient, -weight, output);
        }
        self.kernel.weigh(&weights);
    }

    /// The least and greatest β.
    fn bounds(&self, row: usize) -> (f32, f32) {
        let far = self.signs[row] * self.cost;
        (far.min(0.0), far.max(0.0))
    }

    fn set(&mut self, row: usize, dual: f32) {
        let (least, most) = self.bounds(row);
        self.duals[row] = dual.clamp(least, most);
        self.ceilings[row] = if dual < most { 0.0 } else { f32::NEG_INFINITY };
        self.floors[row] = if dual > least { 0.0 } else { f32::INFINITY };
    }

    /// Any bias from `highest` to `lowest` is optimal; rows on the margin pin it down.
    fn find_bias(&self, highest: f32, lowest: f32) -> f32 {
        let free: Vec<_> = (0..self.signs.len())
            .filter(|&row| self.ceilings[row] == self.floors[row])
            .map(|row| self.gradient[row])
            .collect();
        // With rows of only one sign, one end is infinite.
        let ends = || [highest, lowest].into_iter().filter(|end| end.is_finite()).collect();
        let biases = if free.is_empty() { ends() } else { free };
        biases.iter().sum::<f32>() / biases.len() as f32
    }
}

struct Solve<'a, 'b>(&'a mut Smo<'b>, f32);

impl WithSimd for Solve<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(smo, tolerance) = self;
        let rows = smo.signs.len();
        let mut scores = Aligned::zeros(rows);
        for steps in 0.. {
            let falling = scores.iter_mut().zip(&*smo.gradient).zip(&*smo.floors);
            falling.for_each(|((score, slope), floor)| *score = -(slope + floor));
            let lowest = -greatest(simd, &scores);
            let rising = scores.iter_mut().zip(&*smo.gradient).zip(&*smo.ceilings);
            rising.for_each(|((score, slope), ceiling)| *score = slope + ceiling);
            let highest = greatest(simd, &scores);
            if highest - lowest < tolerance || steps == MOST_STEPS_A_ROW * rows {
                smo.bias = smo.find_bias(highest, lowest);
                return;
            }
            let i = position(simd, &scores, highest);

            smo.kernel.make_room();
            let span_i = smo.kernel.form(i);
            let (diagonal, row_i) = (&smo.kernel.diagonal, &smo.kernel.values[span_i.clone()]);
            let own = diagonal[i];
            let curvature =
                |other: f32, between: f32| (own + other - 2.0 * between).max(LEAST_CURVATURE);
            let slopes = smo.gradient.iter().zip(&*smo.floors);
            for ((score, (slope, floor)), (&other, &between)) in
                scores.iter_mut().zip(slopes).zip(diagonal.iter().zip(row_i))
            {
                let rise = (highest - slope - floor).max(0.0);
                *score = rise * rise / curvature(other, between);
            }
            let j = position(simd, &scores, greatest(simd, &scores));

            let (most, least) = (smo.bounds(i).1, smo.bounds(j).0);
            let (room_i, room_j) = (most - smo.duals[i], smo.duals[j] - least);
            let step = (highest - smo.gradient[j]) / curvature(diagonal[j], row_i[j]);
            let step = step.min(room_i).min(room_j);
            smo.set(i, if step == room_i { most } else { smo.duals[i] + step });
            smo.set(j, if step == room_j { least } else { smo.duals[j] - step });
            let span_j = smo.kernel.form(j);
            let both = smo.kernel.values[span_i].iter().zip(&smo.kernel.values[span_j]);
            for (slope, (to_i, to_j)) in smo.gradient.iter_mut().zip(both) {
                *slope -= step * (to_i - to_j);
            }
        }
    }
}

/// `values` come in whole groups of four vectors.
#[inline(always)]
fn greatest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut best = [simd.splat_f32s(f32::NEG_INFINITY); 4];
    for group in S::as_simd_f32s(values).0.as_chunks::<4>().0 {
        for (best, &vector) in best.iter_mut().zip(group) {
            *best = simd.max_f32s(*best, vector);
        }
    }
    let [a, b, c, d] = best;
    simd.reduce_max_f32s(simd.max_f32s(simd.max_f32s(a, b), simd.max_f32s(c, d)))
}

/// Where the greatest of `values` first occurs.
#[inline(always)]
fn position<S: Simd>(simd: S, values: &[f32], best: f32) -> usize {
    let mut start = 0;
    for group in values.chunks(256) {
        if greatest(simd, group) == best {
            break;
        }
        start += group.len();
    }
    start + values[start..].iter().position(|&value| value == best).expect("it is one of them")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Kind,
        testing::{channel, random_rows},
    };

    /// These conditions hold at the optimum and nowhere else.
    #[test]
    fn solutions_meet_the_karush_kuhn_tucker_conditions() {
        let count = 300;
        let kernels = [Kind::Histogram, Kind::Linear].map(|kind| {
            let mut rows = random_rows(count, 8, 0);
            rows.copy_within(..80, 80);
            rows.chunks_mut(8).for_each(|row| kind.normalise(row));
            Gram::new(&channel(kind, 8), &rows)
        });
        let stages = [([0.5, 0.5], [1.0, -1.0, -1.0, 0.0]), ([0.9, 0.1], [1.0, -1.0, -1.0, 1.0])];
        for cost in [0.01, 10.0, 1000.0] {
            let mut smo = Smo::new(&kernels, &[0.5, 0.5], cost);
            for (weights, signs) in stages {
                let signs = signs.repeat(count / 4);
                smo.reweigh(|_| weights.to_vec());
                signs.iter().enumerate().for_each(|(row, &sign)| smo.admit(row, sign));
                smo.solve(1e-3);
                let slack = 2e-3 + 2e-5 * cost;
                assert!(smo.duals.iter().sum::<f32>().abs() < slack);
                for (row, sign) in signs.iter().enumerate() {
                    let output = |nth: usize| weights[nth] * dot(kernels[nth].row(row), &smo.duals);
                    let decision = output(0) + output(1) + smo.bias;
                    assert!((decision - smo.decision(row)).abs() < slack);
                    let (alpha, margin) = (sign * smo.duals[row], sign * decision);
                    assert!((0.0..=cost).contains(&alpha));
                    if *sign == 0.0 {
                        assert_eq!(smo.duals[row], 0.0);
                    } else {
                        assert!(alpha == cost || margin > 1.0 - slack, "row {row} at C = {cost}");
                        assert!(alpha == 0.0 || margin < 1.0 + slack, "row {row} at C = {cost}");
                    }
                }
            }
        }
    }
}
