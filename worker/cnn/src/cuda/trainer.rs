//! A replica's whole state on a GPU, with the optimiser that moves it.

use bytemuck::{Pod, Zeroable};

use super::driver::{Memory, launch, threads};
use super::runner::Runner;
use super::sum::GpuSum;
use crate::network::Network;
use crate::optimizer::{OptimizerState, Step};
use crate::sum::Place;
use crate::weights::Weights;
use crate::{Error, Lane, Position, Sum};

const VALUES_PER_BLOCK: usize = 4096;

/// As in optimizer.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Run {
    start: u32,
    end: u32,
    decay: f32,
}

pub struct Trainer {
    /// With local steps, the parameters. Without, the runner's never move and serve as them.
    parameters: Option<Memory>,
    statistics: Memory,
    /// As in [`OptimizerState`].
    moments: Vec<Memory>,
    previous: Vec<Memory>,
    runs: Memory,
    runner: Runner,
}

impl Trainer {
    pub fn new(
        index: usize,
        network: &Network,
        weights: &Weights,
        optimizer: &OptimizerState,
    ) -> Result<Self, Error> {
        let runner = Runner::new(index, network, &weights.parameters)?;
        let gpu = &runner.gpu;
        let runs =
            Vec::from_iter(optimizer.runs(network, VALUES_PER_BLOCK).map(|(run, decay)| Run {
                start: run.start as u32,
                end: run.end as u32,
                decay,
            }));
        let [moments, previous] = [&optimizer.moments, &optimizer.previous].map(|arrays| {
            arrays.iter().map(|(_, values)| gpu.holding(values)).collect::<Result<Vec<_>, _>>()
        });
        let moves = !optimizer.previous.is_empty();
        Ok(Self {
            parameters: moves.then(|| gpu.holding(&weights.parameters)).transpose()?,
            statistics: gpu.holding(&weights.statistics)?,
            moments: moments?,
            previous: previous?,
            runs: gpu.holding(&runs)?,
            runner,
        })
    }

    /// The parameters and then the moments.
    fn current(&self) -> impl Iterator<Item = &Memory> {
        [self.parameters.as_ref().unwrap_or(&self.runner.parameters)]
            .into_iter()
            .chain(&self.moments)
    }

    /// Queues `work` on a sum, which is first copied here if it is elsewhere.
    fn with_sum(
        &self,
        sum: &Sum,
        work: impl FnOnce(&GpuSum) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let gpu = &self.runner.gpu;
        match &sum.0 {
            Place::Host(gradient) => work(&GpuSum::upload(gpu, gradient)?),
            Place::Gpu(sum, _) => work(sum.moved_to(gpu)?.as_ref().unwrap_or(sum)),
        }
    }

    pub fn gradient(
        &mut self,
        optimizer: &OptimizerState,
        lanes: &[Lane],
        position: &Position,
        label_smoothing: f32,
    ) -> Result<GpuSum, Error> {
        let (gpu, moved) = (&self.runner.gpu, &self.runner.parameters);
        gpu.bind()?;
        if self.parameters.is_some() {
            let (is_behind, shift) = optimizer.shift(position);
            let arrays: Vec<_> =
                if is_behind { self.previous.iter().collect() } else { self.current().collect() };
            let [start, first, second] = [0, 1, 2].map(|at| arrays.get(at).map_or(0, |of| of.at));
            let (count, blocks) = (moved.bytes / 4, threads(moved.bytes / 4));
            let locate = |shift, sums: u64| {
                gpu.launch(launch!(
                    "locate", blocks, count, shift, sums, start, first, second, moved.at
                ))
            };
            match (shift, position.sum) {
                (None, _) => gpu.stream.copy(start, moved.at, moved.bytes),
                (Some(shift), None) => locate(shift, 0),
                (Some(shift), Some(sum)) => self.with_sum(sum, |sum| locate(shift, sum.values())),
            }?;
        }
        self.runner.gradient(lanes, label_smoothing)
    }

    pub fn step(&mut self, step: Step, total: &Sum) -> Result<(), Error> {
        let gpu = &self.runner.gpu;
        gpu.bind()?;
        for (previous, current) in self.previous.iter().zip(self.current()) {
            gpu.stream.copy(current.at, previous.at, current.bytes)?;
        }
        let [weights, first, second] =
            [0, 1, 2].map(|at| self.current().nth(at).map_or(0, |of| of.at));
        self.with_sum(total, |total| {
            let (header, values, runs) = (total.at(), total.values(), self.runs.at);
            let (count, running) = (self.statistics.bytes / 4, self.statistics.at);
            gpu.launch(launch!("step_statistics", threads(count), count, step, header, running))?;
            let blocks = [self.runs.bytes / size_of::<Run>(), 1, 1];
            gpu.launch(launch!(
                "step_parameters",
                blocks,
                step,
                runs,
                header,
                values,
                weights,
                first,
                second
            ))?;
            total.mark()
        })
    }

    /// Copies the weights to the host, and the optimiser's arrays if it is given.
    pub fn fetch(
        &self,
        weights: &mut Weights,
        optimizer: Option<&mut OptimizerState>,
    ) -> Result<(), Error> {
        self.runner.gpu.bind()?;
        let of_optimizer = optimizer.into_iter().flat_map(|state| {
            state.moments.iter_mut().chain(&mut state.previous).map(|(_, values)| values)
        });
        let ours = [&self.statistics].into_iter().chain(self.current()).chain(&self.previous);
        let theirs =
            [&mut weights.statistics, &mut weights.parameters].into_iter().chain(of_optimizer);
        ours.zip(theirs).try_for_each(|(from, to)| self.runner.gpu.stream.download(from.at, to))
    }
}
