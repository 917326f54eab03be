//! One copy of a model in training.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rayon::prelude::*;

use crate::device::instruction_set;
use crate::gradient::Layout;
use crate::kernels::{Buffer, Isa, Pool};
use crate::layers::{self, Engine, Form, Purpose};
use crate::network::Network;
use crate::optimizer::OptimizerState;
use crate::sum::Place;
use crate::weights::Weights;
use crate::{Device, Error, Gradient, Lane, Position, Sum, TrainSpec, cuda, formats, models};

/// One device.
enum Seat {
    Burn {
        engine: Box<dyn Engine>,
        /// The step whose weights it holds, if it holds them unmoved.
        holds: Option<u64>,
        moved: Buffer<f32>,
    },
    Cuda(Box<cuda::Trainer>),
}

/// Weights, running statistics and optimiser state. Replicas that apply the same gradients stay
/// the same to the bit, on any devices.
pub struct Replica {
    spec: TrainSpec,
    network: Network,
    /// With the optimiser's arrays, out of date while [the GPUs hold the state](Self::is_on_gpus).
    weights: Weights,
    optimizer: OptimizerState,
    isa: Isa,
    seats: Vec<Mutex<Seat>>,
    gradients: Pool,
}

impl Replica {
    /// Starts from a model file, timm's or ours, or else from scratch. The head is always fresh.
    pub fn new(
        spec: &TrainSpec,
        devices: &[Device],
        pretrained: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let mut replica = Self::blank(spec)?;
        let (network, weights) = (&replica.network, &mut replica.weights);
        let mut fresh = &network.tensors[..];
        if let Some(bytes) = pretrained {
            formats::read_model(network, network.backbone(), bytes, weights)?;
            fresh = &fresh[network.backbone().len()..];
        }
        weights.initialise(fresh, spec.seed);
        replica.seated(devices)
    }

    /// Carries on from a [`Replica::snapshot`], taken on any device.
    pub fn restore(spec: &TrainSpec, devices: &[Device], snapshot: &[u8]) -> Result<Self, Error> {
        let mut replica = Self::blank(spec)?;
        formats::read_snapshot(snapshot, &mut replica.weights, &mut replica.optimizer)?;
        replica.seated(devices)
    }

    fn blank(spec: &TrainSpec) -> Result<Self, Error> {
        let (decay, smoothing) = (spec.weight_decay, spec.label_smoothing);
        require_non_negative("weight decay", decay)?;
        let in_range = (0.0..=1.0).contains(&smoothing);
        Error::require(in_range, "label smoothing", "from 0 to 1", smoothing.into())?;
        let network = models::build(&spec.network)?;
        Ok(Self {
            spec: *spec,
            seats: Vec::new(),
            weights: Weights::zeros(&network),
            optimizer: OptimizerState::new(spec, network.parameters),
            network,
            isa: instruction_set()?,
            gradients: Pool::default(),
        })
    }

    fn seated(mut self, devices: &[Device]) -> Result<Self, Error> {
        let Self { network, weights, optimizer, isa, .. } = &self;
        let seat = |&device| {
            Ok(Mutex::new(match layers::form(device, *isa, Purpose::Training, network)? {
                Form::Burn(engine) => Seat::Burn {
                    engine,
                    holds: None,
                    moved: Pool::default().take(network.parameters),
                },
                Form::Cuda(index) => {
                    Seat::Cuda(cuda::Trainer::new(index, network, weights, optimizer)?.into())
                }
            }))
        };
        self.seats = devices.par_iter().map(seat).collect::<Result<_, Error>>()?;
        Ok(self)
    }

    /// Whether GPUs alone hold the state. Then work is only queued, and the lanes of one call run
    /// as one batch.
    pub fn is_on_gpus(&self) -> bool {
        self.seats.iter().all(|seat| matches!(*lock(seat), Seat::Cuda(_)))
    }

    fn fetch(&mut self, with_optimizer: bool) -> Result<(), Error> {
        let is_stale = self.is_on_gpus();
        match &*lock(&self.seats[0]) {
            Seat::Cuda(gpu) if is_stale => {
                gpu.fetch(&mut self.weights, with_optimizer.then_some(&mut self.optimizer))
            }
            _ => Ok(()),
        }
    }

    /// The whole state. Equal replicas give equal bytes.
    pub fn snapshot(&mut self) -> Result<Vec<u8>, Error> {
        self.fetch(true).map(|()| formats::write_snapshot(&self.weights, &self.optimizer))
    }

    /// Parameters and running statistics as f32 safetensors, in timm's names and layouts.
    pub fn model(&mut self) -> Result<Vec<u8>, Error> {
        self.fetch(false).map(|()| formats::write_model(&self.network, &self.weights))
    }

    /// The digest of the parameters and running statistics alone.
    pub fn weights_sha256(&mut self) -> Result<[u8; 32], Error> {
        self.fetch(false).map(|()| self.weights.sha256())
    }

    /// How many gradients have been applied.
    pub fn steps(&self) -> u64 {
        self.optimizer.steps
    }

    /// The gradient of the loss summed over lanes that stand at one position, which is zero if they
    /// are empty. `device` counts among the replica's own. The replica's state does not change.
    pub fn gradient(
        &self,
        device: usize,
        lanes: &[Lane],
        position: &Position,
    ) -> Result<Sum, Error> {
        lanes.iter().try_for_each(|lane| lane.check(&self.network))?;
        let lanes = Vec::from_iter(lanes.iter().copied().filter(|lane| lane.images() > 0));
        let smoothing = self.spec.label_smoothing;
        let Some((first, others)) = lanes.split_first() else {
            let mut zero = self.unfilled(0);
            zero.clear();
            return Ok(zero.into());
        };
        match &mut *lock(&self.seats[device]) {
            Seat::Cuda(gpu) => {
                let sum = gpu.gradient(&self.optimizer, &lanes, position, smoothing)?;
                Ok(Sum(Place::Gpu(sum, self.gradients.clone())))
            }
            Seat::Burn { engine, holds, moved } => {
                let wanted = position.is_start().then_some(self.steps());
                if wanted.is_none() || *holds != wanted {
                    let mut load = |sum: Option<&Gradient>| {
                        let at =
                            self.optimizer.locate(self.isa, &self.weights, position, sum, moved);
                        engine.load(&self.network, at);
                    };
                    match position.sum {
                        Some(sum) => sum.on_host(|sum| load(Some(sum)))?,
                        None => load(None),
                    }
                    *holds = wanted;
                }
                let of = |lane: &Lane| {
                    engine.gradient(&self.network, lane, smoothing, self.unfilled(lane.images()))
                };
                let mut sum = of(first)?;
                others.iter().try_for_each(|lane| of(lane).map(|term| sum.add(&term)))?;
                Ok(sum.into())
            }
        }
    }

    fn unfilled(&self, samples: usize) -> Gradient {
        Gradient::unfilled(Layout::of(&self.network), self.isa, &self.gradients, samples as u32)
    }

    /// Takes one step along the mean of `total`, and moves the running statistics towards the
    /// lanes' mean. A total that is refused changes nothing.
    ///
    /// GPUs do not wait to see whether a total of their own is finite. If [`Sum::loss_sum`] then
    /// says that it was not, the replica is spoilt.
    pub fn apply(&mut self, total: &Sum, learning_rate: f32) -> Result<(), Error> {
        let (found, expected) = (total.layout(), Layout::of(&self.network));
        if found != expected {
            return Err(Error::GradientLength { found: found.bytes(), expected: expected.bytes() });
        }
        require_non_negative("the learning rate", learning_rate)?;
        if total.samples() == 0 {
            return Err(Error::NoSamples);
        }
        let is_on_gpus = self.is_on_gpus();
        let is_queued = is_on_gpus && matches!(total.0, Place::Gpu(..));
        if !is_queued && !total.on_host(Gradient::is_finite)? {
            return Err(Error::NotFinite);
        }
        let Self { network, weights, optimizer, isa, seats, .. } = self;
        let step = optimizer.advance(learning_rate, total.samples());
        if !is_on_gpus {
            total.on_host(|total| optimizer.step(*isa, network, weights, total, step))?;
        }
        seats.par_iter().try_for_each(|seat| match &mut *lock(seat) {
            Seat::Cuda(gpu) => gpu.step(step, total),
            Seat::Burn { .. } => Ok(()),
        })
    }

    /// Reads the bytes of [`Gradient::as_bytes`], cut in any way, from any replica of the same network.
    pub fn read_gradient(&self, pieces: &[&[u8]]) -> Result<Gradient, Error> {
        let mut gradient = self.unfilled(0);
        gradient.read(pieces)?;
        Ok(gradient)
    }
}

fn lock(seat: &Mutex<Seat>) -> MutexGuard<'_, Seat> {
    seat.lock().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Replica {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replica")
            .field("spec", &self.spec)
            .field("steps", &self.steps())
            .finish_non_exhaustive()
    }
}

fn require_non_negative(name: &'static str, value: f32) -> Result<(), Error> {
    let valid = value.is_finite() && value >= 0.0;
    Error::require(valid, name, "finite and not negative", value.into())
}
