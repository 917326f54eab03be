//! AdamW and SGD, as PyTorch defines them. With `g` the mean gradient, rate `η` and decay `λ`:
//!
//! ```text
//! AdamW  m ← β₁m + (1−β₁)g    v ← β₂v + (1−β₂)g²    w ← (1−ηλ)w − η·m̂ / (√v̂ + ε)
//! SGD    m ← 0.9m + g + λw    w ← w − η·m
//! ```
//!
//! With local steps, `g` is the mean over a round of `H` steps, and one outer step stands for them
//! all. Its decay is `H` times as large, β₂ is raised to the power `H`, and the momentum is 0.8. Its
//! rate is `H` times SGD's, and `2√H` times AdamW's, up to `H`.
//!
//! Within a round, a lane moves along the outer step that its own gradients so far would cause, with
//! the moments held fixed (as in Mime, Karimireddy et al. 2020). So a lane has no state but its sum.
//! Early steps do not know the last outer step yet, and take its momentum's part in its place.
//! Without that forecast, the delay would undo the stability that momentum gives.
//!
//! Only correctly rounded operations are used, unfused, so replicas on any processor agree to the
//! bit. Values too small to matter are set to zero by comparison, the same way everywhere, before
//! they become the subnormal numbers that slow some processors a hundredfold.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::kernels::simd::vectorized;
use crate::kernels::{Buffer, Element, Isa, Pool};
use crate::network::{Network, Role, TensorSpec};
use crate::spec::with_element;
use crate::weights::Weights;
use crate::{Gradient, Optimizer, Position, Precision, Sum, TrainSpec};

const BETA_1: f64 = 0.9;
const BETA_2: f64 = 0.999;
pub const EPSILON: f32 = 1e-8;
const MOMENTUM: f64 = 0.9;
const OUTER_MOMENTUM: f64 = 0.8;
/// A lane's own gradients move a parameter by no more than this many of AdamW's outer rates.
pub const REACH: f32 = 3.0;
/// What a step keeps of the running statistics.
const STATISTICS_KEPT: f64 = 0.9;
const VALUES_PER_TASK: usize = 1 << 15;

pub struct OptimizerState {
    weight_decay: f32,
    sync_every: u32,
    pub steps: u64,
    /// One array for SGD and two for AdamW, each with its name in a snapshot.
    pub moments: Vec<(&'static str, Buffer<f32>)>,
    /// With local steps: the parameters and the moments before the last step.
    pub previous: Vec<(&'static str, Buffer<f32>)>,
}

impl OptimizerState {
    pub fn new(spec: &TrainSpec, parameters: usize) -> Self {
        let (moments, previous): (&[_], &[_]) = match spec.optimizer {
            Optimizer::AdamW => (
                &["first_moment", "second_moment"],
                &["previous_parameters", "previous_first_moment", "previous_second_moment"],
            ),
            Optimizer::Sgd => (&["momentum"], &["previous_parameters", "previous_momentum"]),
        };
        let zeros = |&name| (name, Pool::default().zeros(parameters));
        Self {
            weight_decay: spec.weight_decay,
            sync_every: spec.sync_every,
            steps: 0,
            moments: moments.iter().map(zeros).collect(),
            previous: previous.iter().filter(|_| spec.sync_every > 1).map(zeros).collect(),
        }
    }

    /// The constants of the step with this number, from 1.
    fn constants(&self, number: u64, rate: f32, samples: u32) -> Step {
        let (span, rate) = (f64::from(self.sync_every), f64::from(rate));
        let (beta_1, momentum) =
            if self.sync_every > 1 { (OUTER_MOMENTUM, OUTER_MOMENTUM) } else { (BETA_1, MOMENTUM) };
        let beta_2 = power(BETA_2, self.sync_every.into());
        let outer_rate = rate * span.min(2.0 * span.sqrt());
        let kept = power(STATISTICS_KEPT, self.sync_every.into());
        Step {
            per_sample: 1.0 / samples as f32,
            rate: (rate * span) as f32,
            outer_rate: outer_rate as f32,
            adam_rate: (outer_rate / (1.0 - power(beta_1, number))) as f32,
            root_correction: (1.0 / (1.0 - power(beta_2, number)).sqrt()) as f32,
            first: [beta_1 as f32, (1.0 - beta_1) as f32],
            second: [beta_2 as f32, (1.0 - beta_2) as f32],
            momentum: [momentum as f32, ((1.0 - momentum) / (1.0 - MOMENTUM)) as f32],
            statistics: [kept as f32, (1.0 - kept) as f32],
        }
    }

    /// Counts one more step, and returns its constants.
    pub fn advance(&mut self, rate: f32, samples: u32) -> Step {
        self.steps += 1;
        self.constants(self.steps, rate, samples)
    }

    pub fn step(
        &mut self,
        isa: Isa,
        network: &Network,
        weights: &mut Weights,
        total: &Gradient,
        step: Step,
    ) {
        let current =
            [&weights.parameters].into_iter().chain(self.moments.iter().map(|(_, moment)| moment));
        for ((_, previous), current) in self.previous.iter_mut().zip(current) {
            previous.copy_from_slice(current);
        }
        for (running, sum) in weights.statistics.iter_mut().zip(total.statistics()) {
            let mean = sum * step.per_sample;
            *running = flush(step.statistics[0] * *running + step.statistics[1] * mean, 1e-30);
        }
        with_element!(total.precision(), T => {
            let tasks = self.tasks::<T>(network, &mut weights.parameters, total.values());
            tasks.into_par_iter().for_each(|task| vectorized!(isa, task.run(step)));
        });
    }

    /// Whether a lane starts from the previous arrays, and how it has moved from there, if at all.
    pub fn shift(&self, position: &Position) -> (bool, Option<Shift>) {
        let is_behind = position.is_behind && self.steps > 0 && !self.previous.is_empty();
        let steps = self.steps - u64::from(is_behind);
        // Before the first step there are no moments to move by.
        if steps == 0 || position.is_start() {
            return (is_behind, None);
        }
        let step = self.constants(steps, position.rate, position.sum.map_or(1, Sum::samples));
        let along = position.steps as f32 / self.sync_every as f32;
        let (lead, own) = (f32::from(u8::from(position.is_early)) + along, along * step.per_sample);
        let (lead, own, rate) = match self.moments.len() {
            2 => (lead * step.first[0] * step.adam_rate, own * step.first[1], step.outer_rate),
            _ => (lead * step.momentum[0], own * step.momentum[1], step.rate),
        };
        (is_behind, Some(Shift { lead, own, rate, root_correction: step.root_correction }))
    }

    /// The parameters at which a lane takes its next step, given its position's sum. They are in
    /// `moved` if it has moved.
    pub fn locate<'a>(
        &'a self,
        isa: Isa,
        weights: &'a Weights,
        position: &Position,
        sum: Option<&Gradient>,
        moved: &'a mut [f32],
    ) -> &'a [f32] {
        let (is_behind, shift) = self.shift(position);
        let (start, moments) = match &self.previous[..] {
            [(_, start), moments @ ..] if is_behind => (start, moments),
            _ => (&weights.parameters, &self.moments[..]),
        };
        let Some(Shift { lead, own, rate, root_correction }) = shift else { return start };
        with_element!(sum.map_or(Precision::F32, Gradient::precision), T => {
            let none = [T::narrow(0.0); VALUES_PER_TASK];
            moved.par_chunks_mut(VALUES_PER_TASK).enumerate().for_each(|(task, moved)| {
                let from = task * VALUES_PER_TASK..;
                let sums = sum.map_or(&none[..], |sum| &sum.values::<T>()[from.clone()]);
                let values = moved.iter_mut().zip(&start[from.clone()]).zip(sums).zip(&moments[0].1[from.clone()]);
                match moments.get(1) {
                    Some((_, second)) => vectorized!(isa, {
                        for ((((to, w), sum), m), v) in values.zip(&second[from]) {
                            let scale = 1.0 / (v.sqrt() * root_correction + EPSILON);
                            *to = w - lead * m * scale - rate * (own * sum.widen() * scale).clamp(-REACH, REACH);
                        }
                    }),
                    None => vectorized!(isa, {
                        for (((to, w), sum), m) in values {
                            *to = w - rate * (lead * m + own * sum.widen());
                        }
                    }),
                }
            });
        });
        moved
    }

    /// Cuts the parameters into runs that lie within one tensor, each with its decay.
    pub fn runs<'a>(
        &self,
        network: &'a Network,
        most: usize,
    ) -> impl Iterator<Item = (Range<usize>, f32)> + use<'a> {
        let decay = self.weight_decay;
        let tensors = network.tensors.iter().filter(|tensor| tensor.role != Role::Statistic);
        tensors.flat_map(move |TensorSpec { role, place, .. }| {
            let decay = if *role == Role::PerChannel { 0.0 } else { decay };
            place
                .clone()
                .step_by(most)
                .map(move |start| (start..place.end.min(start + most), decay))
        })
    }

    fn tasks<'a, T>(
        &'a mut self,
        network: &Network,
        mut weights: &'a mut [f32],
        mut gradient: &'a [T],
    ) -> Vec<Task<'a, T>> {
        const FITS: &str = "the arrays hold every parameter";
        let runs = self.runs(network, VALUES_PER_TASK);
        let mut moments = self.moments.iter_mut().map(|(_, values)| &mut values[..]);
        let (mut first, mut second) = (moments.next().expect(FITS), moments.next());
        Vec::from_iter(runs.map(|(run, decay)| {
            let run = ..run.len();
            Task {
                decay,
                gradient: gradient.split_off(run).expect(FITS),
                weights: weights.split_off_mut(run).expect(FITS),
                first: first.split_off_mut(run).expect(FITS),
                second: second.as_mut().map(|rest| rest.split_off_mut(run).expect(FITS)),
            }
        }))
    }
}

/// As in optimizer.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Step {
    per_sample: f32,
    /// `Hη`
    rate: f32,
    /// `η√H`
    outer_rate: f32,
    /// That over `1 − β₁ᵗ`.
    adam_rate: f32,
    /// `1 / √(1 − β₂ᵗ)`
    root_correction: f32,
    /// The weights of each moment and of its new term.
    first: [f32; 2],
    second: [f32; 2],
    momentum: [f32; 2],
    statistics: [f32; 2],
}

/// How a lane has moved. As in optimizer.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shift {
    /// The weights of the first moment, and of the lane's own sum.
    lead: f32,
    own: f32,
    rate: f32,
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
                *m = flush(step.momentum[0] * *m + step.momentum[1] * g, 1e-25);
                *w = flush(*w - step.rate * *m, 1e-25);
            }
            return;
        };
        let kept = 1.0 - step.rate * self.decay;
        for (((sum, w), m), v) in values.zip(second) {
            let g = flush(sum.widen() * step.per_sample, 1e-17);
            *m = flush(step.first[0] * *m + step.first[1] * g, 1e-25);
            *v = flush(step.second[0] * *v + step.second[1] * (g * g), 1e-37);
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

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::network::{Builder, Filters, Layer};
    use crate::{Architecture, NetworkSpec};

    fn network(precision: Precision) -> Network {
        let mut net = Builder::new(3, precision);
        let conv = net.normed("conv", "norm", Filters::new(37, 3, 1), 1.0);
        net.push(Layer::Conv(conv));
        net.head("head", 1001)
    }

    fn state(optimizer: Optimizer, network: &Network, sync_every: u32) -> OptimizerState {
        let unused = NetworkSpec {
            architecture: Architecture::ResNet18,
            classes: 1,
            side: 32,
            precision: network.precision,
        };
        let spec = TrainSpec {
            network: unused,
            optimizer,
            weight_decay: 0.05,
            label_smoothing: 0.0,
            seed: 0,
            sync_every,
        };
        OptimizerState::new(&spec, network.parameters)
    }

    /// A lane of two samples, whose norm saw four values with mean 1 and biased variance 3.
    fn lane(network: &Network, isa: Isa, sums: &[f32]) -> Gradient {
        let mut lane =
            Gradient::unfilled(crate::gradient::Layout::of(network), isa, &Pool::default(), 2);
        let norm = network.convolutions().next().unwrap().norm.as_ref();
        lane.set_statistics(norm.unwrap(), &[1.0; 37], &[3.0; 37], 4);
        lane.set_values(0..network.parameters, sums);
        lane
    }

    /// The expected values are `torch.optim`'s in f64, with rate 0.1 and decay 0.05 or none.
    #[test]
    fn steps_match_pytorch() {
        let adamw = [[0.3975, 0.4], [0.451_462_85, 0.455_950_35], [0.460_222_9, 0.466_967_72]];
        let sgd = [[0.4725, 0.475], [0.545_387_5, 0.5525], [0.558_259_3, 0.572_25]];
        let (network, isa) = (network(Precision::F32), Isa::available()[0]);
        for (optimizer, expected) in [(Optimizer::AdamW, adamw), (Optimizer::Sgd, sgd)] {
            let mut state = state(optimizer, &network, 1);
            let mut weights = Weights::zeros(&network);
            weights.parameters.fill(0.5);
            for (step, mean) in [0.25, -1.0, 0.5].into_iter().enumerate() {
                let total = lane(&network, isa, &vec![2.0 * mean; network.parameters]);
                let constants = state.advance(0.1, 2);
                state.step(isa, &network, &mut weights, &total, constants);
                for spec in &network.tensors {
                    let moved = [0.1, 0.19, 0.271][step];
                    let expected = match spec.role {
                        Role::Weight(_) => expected[step][0],
                        Role::PerChannel => expected[step][1],
                        Role::Statistic if spec.name.ends_with("mean") => moved,
                        Role::Statistic => 4.0 * moved,
                    };
                    let close = |value: &f32| (value - expected).abs() < 1e-6;
                    assert!(weights.tensor(spec).iter().all(close), "{}", spec.name);
                }
            }
        }
    }

    #[test]
    fn a_lane_that_is_behind_stands_where_it_stood_before_the_last_step() {
        let (network, isa) = (network(Precision::F32), Isa::available()[0]);
        for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
            let (mut state, mut weights) =
                (state(optimizer, &network, 4), Weights::zeros(&network));
            let sum = lane(&network, isa, &vec![0.5; network.parameters]);
            let own = Sum::from(lane(&network, isa, &vec![0.5; network.parameters]));
            let locate = |state: &OptimizerState, weights: &Weights, is_behind| {
                let position =
                    Position { is_early: true, is_behind, sum: Some(&own), steps: 1, rate: 0.1 };
                let mut moved = vec![0.0; network.parameters];
                state.locate(isa, weights, &position, Some(&sum), &mut moved).to_vec()
            };
            for step in 0..3 {
                let early = locate(&state, &weights, false);
                assert!(step == 0 || early[0] < weights.parameters[0], "it moves downhill");
                let constants = state.advance(0.1, 2);
                state.step(isa, &network, &mut weights, &sum, constants);
                assert!(
                    early == locate(&state, &weights, true)
                        && early != locate(&state, &weights, false)
                );
            }
        }
    }

    #[test]
    fn sums_and_steps_are_the_same_on_every_instruction_set() {
        let digest = |isa, optimizer, precision| {
            let network = network(precision);
            let mut rng = rand_chacha::ChaCha8Rng::seed_from_u64(0);
            // Down to subnormal numbers.
            let mut value = || rng.random_range(-1.0..1.0) * 0.5f32.powi(rng.random_range(0..127));
            let mut draw = || Vec::from_iter((0..network.parameters).map(|_| value()));
            let mut state = state(optimizer, &network, 3);
            let mut weights = Weights::zeros(&network);
            let mut sums = Vec::new();
            for _ in 0..3 {
                let mut total = lane(&network, isa, &draw());
                total.add(&lane(&network, isa, &draw()));
                let constants = state.advance(0.01, 4);
                state.step(isa, &network, &mut weights, &total, constants);
                sums.extend_from_slice(total.as_bytes());
            }
            (weights.sha256(), sums)
        };
        for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
            for precision in [Precision::F32, Precision::Bf16] {
                let all = Isa::available().into_iter().map(|isa| digest(isa, optimizer, precision));
                assert!(Vec::from_iter(all).windows(2).all(|two| two[0] == two[1]));
            }
        }
    }
}
