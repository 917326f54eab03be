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
    vector::{add_scaled, dot, vectorised},
};

/// Optimisation ends when no pair's gradients differ by more.
const TOLERANCE: f32 = 1e-3;
/// Stands in for the curvature between identical rows.
const LEAST_CURVATURE: f32 = 1e-6;
/// Ends a solution that rounding keeps from settling.
const MOST_STEPS_A_ROW: usize = 1000;

/// Its vectors are padded as the kernels' rows are.
pub(crate) struct Smo<'a> {
    kernels: &'a [Gram],
    /// y, or 0 for a row that takes no part.
    signs: Vec<f32>,
    cost: f32,
    /// β.
    pub duals: Vec<f32>,
    gradient: Vec<f32>,
    /// 0 where β can rise, and else −∞.
    ceilings: Vec<f32>,
    /// 0 where β can fall, and else +∞.
    floors: Vec<f32>,
    /// Kβ for each kernel, when it has been worked out for this β.
    outputs: Vec<Vec<f32>>,
    pub bias: f32,
}

impl<'a> Smo<'a> {
    pub fn new(kernels: &'a [Gram], mut signs: Vec<f32>, cost: f32) -> Self {
        let zeros = || vec![0.0; kernels[0].padded];
        signs.resize(kernels[0].padded, 0.0);
        let (duals, gradient, ceilings, floors) = (zeros(), zeros(), zeros(), zeros());
        let outputs = kernels.iter().map(|_| zeros()).collect();
        let mut smo =
            Self { kernels, signs, cost, duals, gradient, ceilings, floors, outputs, bias: 0.0 };
        (0..smo.signs.len()).for_each(|row| smo.set(row, 0.0));
        smo
    }

    /// Starts from the last solution.
    pub fn solve(&mut self, weights: &[f32]) {
        Arch::new().dispatch(Solve(self, weights));
    }

    /// The decision value of any training row, even one that took no part.
    pub fn decision(&self, row: usize) -> f32 {
        self.signs[row] - self.gradient[row] + self.bias
    }

    /// βᵀKβ for each kernel.
    pub fn energies(&mut self) -> Vec<f32> {
        self.find_outputs();
        self.outputs.iter().map(|output| dot(output, &self.duals)).collect()
    }

    fn find_outputs(&mut self) {
        for kernel in &self.kernels[self.outputs.len()..] {
            let mut output = vec![0.0; kernel.padded];
            vectorised(
                #[inline(always)]
                || {
                    for (row, &dual) in self.duals.iter().enumerate() {
                        if dual != 0.0 {
                            add_scaled(&mut output, dual, kernel.row(row));
                        }
                    }
                },
            );
            self.outputs.push(output);
        }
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

    #[inline(always)]
    fn mix(&self, weights: &[f32], row: usize, mixed: &mut [f32]) {
        let first = mixed.iter_mut().zip(self.kernels[0].row(row));
        first.for_each(|(to, value)| *to = weights[0] * value);
        for (kernel, &weight) in self.kernels.iter().zip(weights).skip(1) {
            add_scaled(mixed, weight, kernel.row(row));
        }
    }

    /// Any bias from `highest` to `lowest` is optimal; rows on the margin pin it down.
    fn find_bias(&self, highest: f32, lowest: f32) -> f32 {
        let free: Vec<_> = (0..self.signs.len())
            .filter(|&row| self.ceilings[row] == self.floors[row])
            .map(|row| self.gradient[row])
            .collect();
        if free.is_empty() {
            // With rows of only one sign, one of these is infinite.
            (highest.max(-1.0) + lowest.min(1.0)) / 2.0
        } else {
            free.iter().sum::<f32>() / free.len() as f32
        }
    }
}

struct Solve<'a, 'b>(&'a mut Smo<'b>, &'a [f32]);

impl WithSimd for Solve<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let Self(smo, weights) = self;
        let rows = smo.signs.len();
        let [mut diagonal, mut row_i, mut row_j, mut scores] = [(); 4].map(|()| vec![0.0; rows]);
        smo.find_outputs();
        smo.gradient.copy_from_slice(&smo.signs);
        for ((kernel, output), &weight) in smo.kernels.iter().zip(&smo.outputs).zip(weights) {
            add_scaled(&mut smo.gradient, -weight, output);
            add_scaled(&mut diagonal, weight, &kernel.diagonal);
        }
        smo.outputs.clear();

        for steps in 0.. {
            let falling = scores.iter_mut().zip(&smo.gradient).zip(&smo.floors);
            falling.for_each(|((score, slope), floor)| *score = -(slope + floor));
            let lowest = -greatest(simd, &scores);
            let rising = scores.iter_mut().zip(&smo.gradient).zip(&smo.ceilings);
            rising.for_each(|((score, slope), ceiling)| *score = slope + ceiling);
            let highest = greatest(simd, &scores);
            if highest - lowest < TOLERANCE || steps == MOST_STEPS_A_ROW * rows {
                smo.bias = smo.find_bias(highest, lowest);
                return;
            }
            let i = position(simd, &scores, highest);

            smo.mix(weights, i, &mut row_i);
            let own = diagonal[i];
            let curvature =
                |other: f32, between: f32| (own + other - 2.0 * between).max(LEAST_CURVATURE);
            let slopes = smo.gradient.iter().zip(&smo.floors);
            for ((score, (slope, floor)), (&other, &between)) in
                scores.iter_mut().zip(slopes).zip(diagonal.iter().zip(&row_i))
            {
                let rise = (highest - slope - floor).max(0.0);
                *score = rise * rise / curvature(other, between);
            }
            let j = position(simd, &scores, greatest(simd, &scores));

            smo.mix(weights, j, &mut row_j);
            let (most, least) = (smo.bounds(i).1, smo.bounds(j).0);
            let (room_i, room_j) = (most - smo.duals[i], smo.duals[j] - least);
            let step = (highest - smo.gradient[j]) / curvature(diagonal[j], row_i[j]);
            let step = step.min(room_i).min(room_j);
            smo.set(i, if step == room_i { most } else { smo.duals[i] + step });
            smo.set(j, if step == room_j { least } else { smo.duals[j] - step });
            for (slope, (to_i, to_j)) in smo.gradient.iter_mut().zip(row_i.iter().zip(&row_j)) {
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
        let signs: Vec<f32> = (0..count).map(|row| [1.0, -1.0, -1.0, 0.0][row % 4]).collect();
        for cost in [0.01, 10.0, 1000.0] {
            let mut smo = Smo::new(&kernels, signs.clone(), cost);
            for weights in [[0.5, 0.5], [0.9, 0.1]] {
                smo.solve(&weights);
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
