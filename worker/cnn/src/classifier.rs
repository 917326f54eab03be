//! Inference, with the norms folded into the convolutions.

use std::fmt;

use rayon::prelude::*;

use crate::cuda::Runner;
use crate::device::instruction_set;
use crate::layers::{self, Engine, Form, Purpose};
use crate::network::Network;
use crate::weights::Weights;
use crate::{Device, Error, NetworkSpec, formats, models};

pub struct Classifier {
    spec: NetworkSpec,
    network: Network,
    /// One a device.
    seats: Vec<Seat>,
}

enum Seat {
    Burn(Box<dyn Engine>),
    Cuda(Box<Runner>),
}

impl Classifier {
    /// Loads a [`crate::Replica::model`], or one of timm's files with its own number of classes.
    pub fn load(spec: &NetworkSpec, devices: &[Device], model: &[u8]) -> Result<Self, Error> {
        let network = models::build(spec)?;
        let mut weights = Weights::zeros(&network);
        formats::read_model(&network, &network.tensors, model, &mut weights)?;
        let parameters = weights.fold_norms(&network);
        let network = network.without_norms();
        let mut seats = Vec::new();
        for &device in devices {
            seats.push(
                match layers::form(device, instruction_set()?, Purpose::Inference, &network)? {
                    Form::Burn(mut engine) => {
                        engine.load(&network, &parameters);
                        Seat::Burn(engine)
                    }
                    Form::Cuda(index) => {
                        Seat::Cuda(Runner::new(index, &network, &parameters)?.into())
                    }
                },
            );
        }
        Ok(Self { spec: *spec, network, seats })
    }

    /// From RGB `[images, side, side, 3]` to `[images, classes]`. On the CPU an image's logits are
    /// the same to the bit in any batch.
    pub fn logits(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let Self { network, seats, .. } = self;
        let each = network.count_images(pixels)?.div_ceil(seats.len()).max(1);
        let shares = seats.par_iter_mut().zip(pixels.par_chunks(each * network.image_bytes()));
        let logits = shares.map(|(seat, pixels)| match seat {
            Seat::Burn(engine) => engine.logits(network, pixels),
            Seat::Cuda(runner) => runner.logits(pixels),
        });
        Ok(logits.collect::<Result<Vec<_>, _>>()?.concat())
    }

    /// The images that keep all devices busy: as many pixels as 32 of 224 by 224 for a CPU, and
    /// eight times that for a GPU.
    pub fn images_in_a_pass(&self) -> usize {
        let of = |seat: &Seat| if matches!(seat, Seat::Cuda(_)) { 256 } else { 32 };
        let images = |seat| (of(seat) * 224 * 224 / self.network.side.pow(2)).max(1);
        self.seats.iter().map(images).sum()
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("spec", &self.spec).finish_non_exhaustive()
    }
}
