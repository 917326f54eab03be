//! Frozen networks, from pixels to one vector an image.

use std::fmt;

use crate::device::instruction_set;
use crate::inference::Inference;
use crate::weights::Weights;
use crate::{Architecture, Device, Error, NetworkSpec, Precision, formats, models, vit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BackboneModel {
    /// The pooled vector that the head would take, from timm's file or a [`crate::Replica::model`].
    /// No value is negative.
    Convolutional(Architecture),
    /// From `facebook/dinov2-small`. It runs on the host's cores, whatever the devices.
    DinoV2Small,
}

impl BackboneModel {
    /// The length of an image's vector.
    pub fn width(self) -> usize {
        match self {
            Self::Convolutional(Architecture::AlexNet) => 4096,
            Self::Convolutional(Architecture::ResNet18 | Architecture::ResNet34) => 512,
            Self::Convolutional(Architecture::ResNet50) => 2048,
            Self::DinoV2Small => vit::DINOV2_SMALL.width,
        }
    }

    /// Checks that the model can take square images of this side.
    pub fn check_side(self, side: u32) -> Result<(), Error> {
        match self {
            Self::Convolutional(architecture) => architecture.check_side(side),
            Self::DinoV2Small => vit::check_side(side),
        }
    }

    /// Checks, from the header alone, that a safetensors file holds this model's tensors.
    pub fn check_weights(self, safetensors: &[u8]) -> Result<(), Error> {
        match self {
            Self::Convolutional(architecture) => {
                formats::check_pretrained(architecture, safetensors)
            }
            Self::DinoV2Small => vit::check_weights(vit::DINOV2_SMALL, safetensors),
        }
    }
}

impl fmt::Display for BackboneModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Convolutional(architecture) => architecture.fmt(f),
            Self::DinoV2Small => f.write_str("dinov2-small"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BackboneSpec {
    pub model: BackboneModel,
    /// The side of the square input, in pixels. An AlexNet takes only the side it was trained at,
    /// and DINOv2 only multiples of 14.
    pub side: u32,
    pub precision: Precision,
}

pub struct Backbone {
    spec: BackboneSpec,
    body: Body,
}

enum Body {
    Convolutional(Inference),
    Transformer(Box<dyn vit::Transformer>),
}

impl Backbone {
    /// Loads a safetensors file. A head in it is ignored, whatever its classes.
    pub fn load(spec: &BackboneSpec, devices: &[Device], model: &[u8]) -> Result<Self, Error> {
        let &BackboneSpec { side, precision, .. } = spec;
        spec.model.check_side(side)?;
        let body = match spec.model {
            BackboneModel::Convolutional(architecture) => {
                let network =
                    models::build(&NetworkSpec { architecture, classes: 1, side, precision })?;
                let mut weights = Weights::zeros(&network);
                formats::read_model(&network, network.backbone(), model, &mut weights)?;
                Body::Convolutional(Inference::new(network.without_head(), weights, devices)?)
            }
            BackboneModel::DinoV2Small => {
                let (isa, side) = (instruction_set()?, side as usize);
                Body::Transformer(vit::load(vit::DINOV2_SMALL, side, precision, isa, model)?)
            }
        };
        Ok(Self { spec: *spec, body })
    }

    /// The length of an image's vector.
    pub fn width(&self) -> usize {
        self.spec.model.width()
    }

    /// From RGB `[images, side, side, 3]` to `[images, width]`, not normalised. On the CPU an
    /// image's vector is the same to the bit in any batch.
    pub fn features(&mut self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        match &mut self.body {
            Body::Convolutional(inference) => inference.outputs(pixels),
            Body::Transformer(transformer) => transformer.features(pixels),
        }
    }

    /// The images that keep all devices busy.
    pub fn images_in_a_pass(&self) -> usize {
        match &self.body {
            Body::Convolutional(inference) => inference.images_in_a_pass(),
            Body::Transformer(_) => vit::images_in_a_pass(),
        }
    }
}

impl fmt::Debug for Backbone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backbone").field("spec", &self.spec).finish_non_exhaustive()
    }
}
