//! Inference, with the norms folded into the convolutions.

use std::fmt;

use rayon::prelude::*;

use crate::device::instruction_set;
use crate::layers::{self, Engine, Purpose};
use crate::network::Network;
use crate::weights::Weights;
use crate::{Device, Error, NetworkSpec, formats, models};

pub struct Classifier {
    spec: NetworkSpec,
    network: Network,
    /// One a device.
    engines: Vec<Box<dyn Engine>>,
}

impl Classifier {
    /// Loads a [`crate::Replica::model`], or one of timm's files with its own number of classes.
    pub fn load(spec: &NetworkSpec, devices: &[Device], model: &[u8]) -> Result<Self, Error> {
        let network = models::build(spec)?;
        let mut weights = Weights::zeros(&network);
        formats::read_model(&network, &network.tensors, model, &mut weights)?;
        let parameters = weights.fold_norms(&network);
        let network = network.without_norms();
        let mut engines = Vec::new();
        for &device in devices {
            let mut engine = layers::engine(device, instruction_set()?, Purpose::Inference)?;
            engine.load(&network, &parameters);
            engines.push(engine);
        }
        Ok(Self { spec: *spec, network, engines })
    }

    /// From RGB `[images, side, side, 3]` to `[images, classes]`. On the CPU an image's logits are
    /// the same to the bit in any batch.
    pub fn logits(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let Self { network, engines, .. } = self;
        let each = network.count_images(pixels)?.div_ceil(engines.len()).max(1);
        let shares = engines.par_iter_mut().zip(pixels.par_chunks(each * network.image_bytes()));
        let logits = shares.map(|(engine, pixels)| engine.logits(network, pixels));
        Ok(logits.collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn devices(&self) -> usize {
        self.engines.len()
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("spec", &self.spec).finish_non_exhaustive()
    }
}
