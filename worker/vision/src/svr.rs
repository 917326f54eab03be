//! Linear support vector regression, by dual coordinate descent (Ho and Lin, 2012).
//!
//! For each output, minimises ½‖v‖² + C Σ max(0, |t − v·φ| − ε)². With λ = 1/(2C) and
//! v = Σ βᵢφᵢ, a step sets βᵢ to βᵢ − (v·φᵢ − tᵢ + λβᵢ)/h, moved ε/h towards zero, where
//! h = ‖φᵢ‖² + λ.
//!
//! We also keep |βᵢ| within κ/λ. The loss then grows only linearly once the excess passes κ, so a
//! window that has lost its object does not spoil the fit for those that are close.
//!
//! φ is the features centred and scaled to a mean ‖φ‖² of 1, and t is centred too, which stands in
//! for a bias. Features stay bytes, and the outputs share each pass over them.

use rand::{Rng, seq::SliceRandom};
use serde::{Deserialize, Serialize};

use crate::features::{total, vectorised};

/// The number of features must be a multiple of this.
const LANES: usize = 32;
const EPSILON: f32 = 0.005;
/// λ.
const SMOOTHING: f32 = 3.0;
const PASSES: usize = 8;
/// Added to each feature's variance, so that one which hardly varies is not magnified.
const VARIANCE_FLOOR: f64 = 100.0;

/// One output's weights, with the centring and scaling folded in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Linear {
    weights: Vec<f32>,
    bias: f32,
}

impl Linear {
    pub fn is_sound(&self, features: usize) -> bool {
        self.weights.len() == features
            && self.weights.iter().chain([&self.bias]).all(|w| w.is_finite())
    }

    pub fn predict(&self, features: &[u8]) -> f32 {
        self.bias
            + vectorised(
                #[inline(always)]
                || dot(&self.weights, features),
            )
    }
}

/// `samples` are features and their targets, and there is at least one.
pub(crate) fn fit<const N: usize>(
    samples: &[(&[u8], [f32; N])],
    kappa: f32,
    rng: &mut impl Rng,
) -> [Linear; N] {
    let (means, scales) = standardise(samples);
    let centres: [f32; N] = std::array::from_fn(|output| {
        (samples.iter().map(|sample| f64::from(sample.1[output])).sum::<f64>()
            / samples.len() as f64) as f32
    });
    let mut weights = [(); N].map(|()| vec![0.0; means.len()]);
    let mut duals = vec![[0.0f32; N]; samples.len()];
    let mut order: Vec<usize> = (0..samples.len()).collect();
    let mut phi = vec![0.0; means.len()];
    for _ in 0..PASSES {
        order.shuffle(rng);
        vectorised(
            #[inline(always)]
            || {
                for &nth in &order {
                    let (features, targets) = samples[nth];
                    for ((phi, &value), (mean, scale)) in
                        phi.iter_mut().zip(features).zip(means.iter().zip(&scales))
                    {
                        *phi = (f32::from(value) - mean) * scale;
                    }
                    let curvature = dot(&phi, &phi) + SMOOTHING;
                    for (output, weights) in weights.iter_mut().enumerate() {
                        let dual = &mut duals[nth][output];
                        let slope = dot(weights, &phi) + centres[output] - targets[output]
                            + SMOOTHING * *dual;
                        let free = *dual - slope / curvature;
                        let next = (free.abs() - EPSILON / curvature)
                            .clamp(0.0, kappa / SMOOTHING)
                            .copysign(free);
                        let step = next - std::mem::replace(dual, next);
                        if step != 0.0 {
                            for (weight, phi) in weights.iter_mut().zip(&phi) {
                                *weight += step * phi;
                            }
                        }
                    }
                }
            },
        );
    }
    std::array::from_fn(|output| {
        let weights: Vec<f32> =
            weights[output].iter().zip(&scales).map(|(w, scale)| w * scale).collect();
        Linear { bias: centres[output] - dot(&weights, &means), weights }
    })
}

/// What to take from each feature, and what to multiply it by then.
fn standardise<T>(samples: &[(&[u8], T)]) -> (Vec<f32>, Vec<f32>) {
    let length = samples[0].0.len();
    let (mut sums, mut squares) = (vec![0u64; length], vec![0u64; length]);
    for (features, _) in samples {
        for ((sum, square), &value) in sums.iter_mut().zip(&mut squares).zip(*features) {
            *sum += u64::from(value);
            *square += u64::from(u16::from(value).pow(2));
        }
    }
    let count = samples.len() as f64;
    let mean = |at: usize| sums[at] as f64 / count;
    let variance = |at: usize| squares[at] as f64 / count - mean(at) * mean(at);
    let norm =
        (0..length).map(|at| variance(at) / (variance(at) + VARIANCE_FLOOR)).sum::<f64>().max(1.0);
    let scale = |at: usize| 1.0 / (norm * (variance(at) + VARIANCE_FLOOR)).sqrt();
    (0..length).map(|at| (mean(at) as f32, scale(at) as f32)).unzip()
}

#[inline(always)]
fn dot<T: Copy + Into<f32>>(a: &[f32], b: &[T]) -> f32 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        for lane in 0..LANES {
            sums[lane] += a[lane] * b[lane].into();
        }
    }
    total(sums)
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    use super::*;
    use crate::testing::rng;

    #[test]
    fn the_fit_matches_gradient_descent_on_the_stated_loss() {
        let (kappa, mut rng) = (0.015, rng(0));
        let rows: Vec<[u8; LANES]> = (0..200).map(|_| rng.random()).collect();
        let mut target = |row: &[u8]| {
            (f32::from(row[0]) - 2.0 * f32::from(row[9])) / 4000.0 + rng.random_range(0.0..0.03)
        };
        let samples: Vec<_> = rows.iter().map(|row| (&row[..], [target(row)])).collect();
        let [fast] = fit(&samples, kappa, &mut rng);

        let (means, scales) = standardise(&samples);
        let phi = |row: &[u8], at: usize| (f32::from(row[at]) - means[at]) * scales[at];
        let centre = samples.iter().map(|sample| sample.1[0]).sum::<f32>() / 200.0;
        let predict =
            |v: &[f32], row| centre + (0..LANES).map(|at| v[at] * phi(row, at)).sum::<f32>();
        let mut v = [0.0; LANES];
        for _ in 0..500 {
            let mut slope = v;
            for &(row, [target]) in &samples {
                let error = predict(&v, row) - target;
                let excess = (error - error.clamp(-EPSILON, EPSILON)).clamp(-kappa, kappa);
                (0..LANES).for_each(|at| slope[at] += excess / SMOOTHING * phi(row, at));
            }
            (0..LANES).for_each(|at| v[at] -= 0.05 * slope[at]);
        }
        for row in &rows {
            assert!((fast.predict(row) - predict(&v, row)).abs() < 1e-3);
        }
    }

    #[test]
    fn features_that_never_vary_give_the_mean() {
        let samples = [0.1, 0.3].map(|target| (&[7; LANES][..], [target, -target]));
        let predictions = fit(&samples, 1.0, &mut rng(0)).map(|linear| linear.predict(&[9; LANES]));
        assert_eq!(predictions, [0.2, -0.2]);
    }
}
