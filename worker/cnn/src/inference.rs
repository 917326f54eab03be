//! A network at rest on its devices, with the norms folded into the convolutions.

use rayon::prelude::*;

use crate::cuda::Runner;
use crate::device::instruction_set;
use crate::layers::{self, Engine, Form, Purpose};
use crate::network::Network;
use crate::weights::Weights;
use crate::{Device, Error};

pub struct Inference {
    network: Network,
    /// One a device.
    seats: Vec<Seat>,
}

enum Seat {
    Burn(Box<dyn Engine>),
    Cuda(Box<Runner>),
}

impl Inference {
    pub fn new(network: Network, weights: Weights, devices: &[Device]) -> Result<Self, Error> {
        let parameters = weights.fold_norms(&network);
        let parameters = &parameters[..network.parameters];
        let network = network.without_norms();
        let mut seats = Vec::new();
        for &device in devices {
            seats.push(
                match layers::form(device, instruction_set()?, Purpose::Inference, &network)? {
                    Form::Burn(mut engine) => {
                        engine.load(&network, parameters);
                        Seat::Burn(engine)
                    }
                    Form::Cuda(index) => {
                        Seat::Cuda(Runner::new(index, &network, parameters)?.into())
                    }
                },
            );
        }
        Ok(Self { network, seats })
    }

    /// From RGB `[images, side, side, 3]` to the last layer's `[images, classes]`.
    pub fn outputs(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let Self { network, seats } = self;
        let each = network.count_images(pixels)?.div_ceil(seats.len()).max(1);
        let shares = seats.par_iter_mut().zip(pixels.par_chunks(each * network.image_bytes()));
        let outputs = shares.map(|(seat, pixels)| match seat {
            Seat::Burn(engine) => engine.logits(network, pixels),
            Seat::Cuda(runner) => runner.logits(pixels),
        });
        Ok(outputs.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn images_in_a_pass(&self) -> usize {
        let of = |seat: &Seat| if matches!(seat, Seat::Cuda(_)) { 256 } else { 32 };
        let images = |seat| (of(seat) * 224 * 224 / self.network.side.pow(2)).max(1);
        self.seats.iter().map(images).sum()
    }
}
