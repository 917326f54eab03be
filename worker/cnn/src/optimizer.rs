//! AdamW and SGD, as PyTorch defines them. With `g` the mean gradient, rate `η` and decay `λ`:
//!
//! ```text
//! AdamW  m ← β₁m + (1−β₁)g    v ← β₂v + (1−β₂)g²    w ← (1−ηλ)w − η·m̂ / (√v̂ + ε)
//! SGD    m ← 0.9m + g + λw    w ← w − η·m
//! ```
//!
//! Only correctly rounded operations are used, unfused, so replicas on any processor agree to the
//! bit. Values too small to matter are set to zero by comparison, the same way everywhere, before
//! they become the subnormal numbers that slow some processors a hundredfold.

use rayon::prelude::*;

use crate::kernels::simd::vectorized;
use crate::kernels::{Buffer, Element, Isa, Pool};
use crate::network::{Network, Role};
use crate::spec::with_element;
use crate::weights::Weights;
use crate::{Gradient, Optimizer};

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
const EPSILON: f32 = 1e-8;
const MOMENTUM: f32 = 0.9;
const STATISTICS_MOMENTUM: f32 = 0.1;
const VALUES_PER_TASK: usize = 1 << 15;

pub struct OptimizerState {
    weight_decay: f32,
    pub steps: u64,
    /// One array for SGD and two for AdamW, each with its name in a snapshot.
    pub moments: Vec<(&'static str, Buffer<f32>)>,
}

impl OptimizerState {
    pub fn new(optimizer: Optimizer, weight_decay: f32, parameters: usize) -> Self {
        let names: &[_] = match optimizer {
            Optimizer::AdamW => &["first_moment", "second_moment"],
            Optimizer::Sgd => &["momentum"],
        };
        let zeros = |&name| (name, Pool::default().zeros(parameters));
        Self {
            weight_decay,
            steps: 0,
            moments: names.iter().map(zeros).collect(),
        }
    }

    pub fn step(
        &mut self,
        isa: Isa,
        network: &Network,
        weights: &mut Weights,
        total: &Gradient,
        rate: f32,
    ) {
        self.steps += 1;
        let step = Step {
            per_sample: 1.0 / total.samples() as f32,
            rate,
            adam_rate: (f64::from(rate) / (1.0 - power(BETA_1, self.steps))) as f32,
            root_correction: (1.0 / (1.0 - power(BETA_2, self.steps)).sqrt()) as f32,
        };
        for (running, sum) in weights.statistics.iter_mut().zip(total.statistics()) {
            let mean = sum * step.per_sample;
            *running = flush(
                (1.0 - STATISTICS_MOMENTUM) * *running + STATISTICS_MOMENTUM * mean,
                1e-30,
            );
        }
        with_element!(total.precision(), T => {
            let tasks = self.tasks::<T>(network, &mut weights.parameters, total.values());
            tasks.into_par_iter().for_each(|task| vectorized!(isa, task.run(step)));
        });
    }

    /// Cuts the arrays into runs that lie within one tensor.
    fn tasks<'a, T>(
        &'a mut self,
        network: &Network,
        mut weights: &'a mut [f32],
        mut gradient: &'a [T],
    ) -> Vec<Task<'a, T>> {
        const FITS: &str = "the arrays hold every parameter";
        let mut moments = self.moments.iter_mut().map(|(_, values)| &mut values[..]);
        let (mut first, mut second) = (moments.next().expect(FITS), moments.next());
        let mut tasks = Vec::new();
        for tensor in &network.tensors {
            let decay = match tensor.role {
                Role::Weight(_) => self.weight_decay,
                Role::PerChannel => 0.0,
                Role::Statistic => continue,
            };
            for start in tensor.place.clone().step_by(VALUES_PER_TASK) {
                let run = ..VALUES_PER_TASK.min(tensor.place.end - start);
                tasks.push(Task {
                    decay,
                    gradient: gradient.split_off(run).expect(FITS),
                    weights: weights.split_off_mut(run).expect(FITS),
                    first: first.split_off_mut(run).expect(FITS),
                    second: second
                        .as_mut()
                        .map(|rest| rest.split_off_mut(run).expect(FITS)),
                });
            }
        }
        tasks
    }
}

#[derive(Clone, Copy)]
struct Step {
    per_sample: f32,
    rate: f32,
    /// `η / (1 − β₁ᵗ)`
    adam_rate: f32,
    /// `1 / √(1 − β₂ᵗ)`
    root_correction: f32,
}

struct Task<'a, T> {
    decay: f32,
    gradient: &'a [T],
    weights: &'a mut [f32],
    first: &'a mut [f32],
    /// AdamW's alone.
    second: Option<&'a mut [f32]>,
}

impl<T: Element> Task<'_, T> {
    #[inline(always)]
    fn run(self, step: Step) {
        let values = self.gradient.iter().zip(self.weights).zip(self.first);
        let Some(second) = self.second else {
            for ((sum, w), m) in values {
                let g = sum.widen() * step.per_sample + self.decay * *w;
                *m = flush(MOMENTUM * *m + g, 1e-25);
                *w = flush(*w - step.rate * *m, 1e-25);
            }
            return;
        };
        let kept = 1.0 - step.rate * self.decay;
        for (((sum, w), m), v) in values.zip(second) {
            let g = flush(sum.widen() * step.per_sample, 1e-17);
            *m = flush(BETA_1 as f32 * *m + (1.0 - BETA_1) as f32 * g, 1e-25);
            *v = flush(BETA_2 as f32 * *v + (1.0 - BETA_2) as f32 * (g * g), 1e-37);
            let change = step.adam_rate * *m / (v.sqrt() * step.root_correction + EPSILON);
            *w = flush(kept * *w - change, 1e-25);
        }
    }
}

#[inline(always)]
fn flush(value: f32, least: f32) -> f32 {
    if value.abs() < least { 0.0 } else { value }
}

/// By squaring, since `powi` may round differently from one platform to the next.
fn power(mut base: f64, mut exponent: u64) -> f64 {
    let mut result = 1.0;
    while exponent > 0 {
        if exponent & 1 == 1 {
            result *= base;
        }
        base *= base;
        exponent >>= 1;
    }
    result
}
