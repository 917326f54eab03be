//! One copy of a model in training.

use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::device::instruction_set;
use crate::kernels::{Buffer, Isa, Pool};
use crate::layers::{self, Engine, Purpose};
use crate::network::Network;
use crate::optimizer::OptimizerState;
use crate::weights::Weights;
use crate::{BOX_OUTPUTS, Device, Edges, Error, Gradient, TrainSpec, formats, models};

/// A fixed part of a batch, with its own batch-norm statistics.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    /// `[samples, side, side, 3]`, RGB.
    pub pixels: &'a [u8],
    pub targets: Targets<'a>,
    /// One a sample.
    pub dropout_seeds: &'a [u64],
}

/// What a lane should give, one a sample.
#[derive(Clone, Copy)]
pub enum Targets<'a> {
    Classes(&'a [u32]),
    /// For a network of [`BOX_OUTPUTS`] classes.
    Boxes(&'a [Edges]),
}

/// How far a lane has come in a round of local steps.
#[derive(Clone, Copy, Default)]
pub struct Position<'a> {
    /// Whether it starts from a forecast, made before the last round's update was known.
    pub is_early: bool,
    /// Whether that update has been applied since.
    pub is_behind: bool,
    /// Its gradients so far, which have moved it from there.
    pub sum: Option<&'a Gradient>,
    pub steps: u32,
    pub rate: f32,
}

impl Position<'_> {
    pub(crate) fn is_start(&self) -> bool {
        !self.is_early && self.sum.is_none()
    }
}

/// One device.
struct Seat {
    engine: Box<dyn Engine>,
    /// The step whose weights it holds, if it holds them unmoved.
    holds: Option<u64>,
    moved: Buffer<f32>,
}

/// Weights, running statistics and optimiser state. Replicas that apply the same gradients stay
/// the same to the bit, on any devices.
pub struct Replica {
    spec: TrainSpec,
    network: Network,
    weights: Weights,
    optimizer: OptimizerState,
    isa: Isa,
    /// The devices that no lane is on.
    seats: Mutex<Vec<Seat>>,
    gradients: Pool,
}

impl Replica {
    /// Starts from a model file, timm's or ours, or else from scratch. The head is always fresh.
    pub fn new(
        spec: &TrainSpec,
        devices: &[Device],
        pretrained: Option<&[u8]>,
    ) -> Result<Self, Error> {
        let mut replica = Self::blank(spec, devices)?;
        let (network, weights) = (&replica.network, &mut replica.weights);
        let mut fresh = &network.tensors[..];
        if let Some(bytes) = pretrained {
            formats::read_model(network, network.backbone(), bytes, weights)?;
            fresh = &fresh[network.backbone().len()..];
        }
        weights.initialise(fresh, spec.seed);
        Ok(replica)
    }

    /// Carries on from a [`Replica::snapshot`], taken on any device.
    pub fn restore(spec: &TrainSpec, devices: &[Device], snapshot: &[u8]) -> Result<Self, Error> {
        let mut replica = Self::blank(spec, devices)?;
        formats::read_snapshot(snapshot, &mut replica.weights, &mut replica.optimizer)?;
        Ok(replica)
    }

    fn blank(spec: &TrainSpec, devices: &[Device]) -> Result<Self, Error> {
        let (decay, smoothing) = (spec.weight_decay, spec.label_smoothing);
        require_non_negative("weight decay", decay)?;
        let in_range = (0.0..=1.0).contains(&smoothing);
        Error::require(in_range, "label smoothing", "from 0 to 1", smoothing.into())?;
        let network = models::build(&spec.network)?;
        let isa = instruction_set()?;
        let seat = |&device| {
            Ok(Seat {
                engine: layers::engine(device, isa, Purpose::Training)?,
                holds: None,
                moved: Pool::default().take(network.parameters),
            })
        };
        Ok(Self {
            spec: *spec,
            seats: devices.iter().map(seat).collect::<Result<Vec<_>, Error>>()?.into(),
            weights: Weights::zeros(&network),
            optimizer: OptimizerState::new(spec, network.parameters),
            network,
            isa,
            gradients: Pool::default(),
        })
    }

    /// The whole state. Equal replicas give equal bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        formats::write_snapshot(&self.weights, &self.optimizer)
    }

    /// Parameters and running statistics as f32 safetensors, in timm's names and layouts.
    pub fn model(&self) -> Vec<u8> {
        formats::write_model(&self.network, &self.weights)
    }

    /// The digest of the parameters and running statistics alone.
    pub fn weights_sha256(&self) -> [u8; 32] {
        self.weights.sha256()
    }

    /// How many gradients have been applied.
    pub fn steps(&self) -> u64 {
        self.optimizer.steps
    }

    /// The gradient of the loss summed over a lane, which is zero for an empty one. The replica's
    /// state does not change.
    ///
    /// # Panics
    /// If more threads call it at once than there are devices.
    pub fn gradient(&self, lane: &Lane, position: &Position) -> Result<Gradient, Error> {
        let images = self.network.count_images(lane.pixels)?;
        let (classes, seeds) = (self.network.classes, lane.dropout_seeds.len());
        let labels = match lane.targets {
            Targets::Classes(labels) => {
                if let Some(&label) = labels.iter().find(|&&label| label as usize >= classes) {
                    return Err(Error::Label { label, classes });
                }
                labels.len()
            }
            Targets::Boxes(boxes) => {
                Error::require(
                    classes == BOX_OUTPUTS,
                    "a box regressor's outputs",
                    "5",
                    classes as f64,
                )?;
                boxes.len()
            }
        };
        if labels != images || seeds != images {
            return Err(Error::Lane { images, labels, seeds });
        }
        let mut gradient =
            Gradient::unfilled(&self.network, self.isa, &self.gradients, images as u32);
        if images == 0 {
            gradient.clear();
            return Ok(gradient);
        }
        let mut seat = self.seats().pop().expect("a device is free");
        let wanted = position.is_start().then_some(self.steps());
        if wanted.is_none() || seat.holds != wanted {
            let parameters =
                self.optimizer.locate(self.isa, &self.weights, position, &mut seat.moved);
            seat.engine.load(&self.network, parameters);
            seat.holds = wanted;
        }
        let gradient =
            seat.engine.gradient(&self.network, lane, self.spec.label_smoothing, gradient);
        self.seats().push(seat);
        gradient
    }

    fn seats(&self) -> MutexGuard<'_, Vec<Seat>> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes one step along the mean of `total`, and moves the running statistics towards the
    /// lanes' mean. On any error nothing changes.
    pub fn apply(&mut self, total: &Gradient, learning_rate: f32) -> Result<(), Error> {
        total.check_fits(&self.network)?;
        require_non_negative("the learning rate", learning_rate)?;
        if total.samples() == 0 {
            return Err(Error::NoSamples);
        }
        if !total.is_finite() {
            return Err(Error::NotFinite);
        }
        (self.optimizer).step(self.isa, &self.network, &mut self.weights, total, learning_rate);
        Ok(())
    }

    /// Reads the bytes of [`Gradient::as_bytes`], cut in any way, from any replica of the same network.
    pub fn read_gradient(&self, pieces: &[&[u8]]) -> Result<Gradient, Error> {
        let mut gradient = Gradient::unfilled(&self.network, self.isa, &self.gradients, 0);
        gradient.read(pieces)?;
        Ok(gradient)
    }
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
