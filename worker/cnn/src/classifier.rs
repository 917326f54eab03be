//! A trained network, from pixels to logits.

use std::fmt;

use crate::inference::Inference;
use crate::weights::Weights;
use crate::{Device, Error, NetworkSpec, formats, models};

pub struct Classifier {
    spec: NetworkSpec,
    inference: Inference,
}

impl Classifier {
    /// Loads a [`crate::Replica::model`], or one of timm's files with its own number of classes.
    pub fn load(spec: &NetworkSpec, devices: &[Device], model: &[u8]) -> Result<Self, Error> {
        let network = models::build(spec)?;
        let mut weights = Weights::zeros(&network);
        formats::read_model(&network, &network.tensors, model, &mut weights)?;
        Ok(Self { spec: *spec, inference: Inference::new(network, weights, devices)? })
    }

    /// From RGB `[images, side, side, 3]` to `[images, classes]`. On the CPU an image's logits are
    /// the same to the bit in any batch.
    pub fn logits(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        self.inference.outputs(pixels)
    }

    /// The images that keep all devices busy: as many pixels as 32 of 224 by 224 for a CPU, and
    /// eight times that for a GPU.
    pub fn images_in_a_pass(&self) -> usize {
        self.inference.images_in_a_pass()
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Classifier").field("spec", &self.spec).finish_non_exhaustive()
    }
}
