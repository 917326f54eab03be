//! Inference, with the norms folded into the convolutions.

use std::fmt;

use crate::device::instruction_set;
use crate::layers::{self, Engine, Purpose};
use crate::network::Network;
use crate::weights::Weights;
use crate::{Device, Error, NetworkSpec, formats, models};

pub struct Classifier {
    spec: NetworkSpec,
    network: Network,
    engine: Box<dyn Engine>,
}

impl Classifier {
    /// Loads a [`crate::Replica::model`], or one of timm's files with its own number of classes.
    pub fn load(spec: &NetworkSpec, device: Device, model: &[u8]) -> Result<Self, Error> {
        let network = models::build(spec)?;
        let mut engine = layers::engine(device, instruction_set()?, Purpose::Inference)?;
        let mut weights = Weights::zeros(&network);
        formats::read_model(&network, &network.tensors, model, &mut weights)?;
        let parameters = weights.fold_norms(&network);
        let network = network.without_norms();
        engine.load(&network, &parameters);
        Ok(Self { spec: *spec, network, engine })
    }

    /// From RGB `[images, side, side, 3]` to `[images, classes]`. On the CPU an image's logits are
    /// the same to the bit in any batch.
    pub fn logits(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        match self.network.count_images(pixels)? {
            0 => Ok(Vec::new()),
            _ => self.engine.logits(&self.network, pixels),
        }
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("spec", &self.spec).finish_non_exhaustive()
    }
}
