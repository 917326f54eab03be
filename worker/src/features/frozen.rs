//! A frozen network's features. Its weights are loaded only once a picture needs them.

use fieldmark_cnn::{Backbone, BackboneModel, BackboneSpec};
use fieldmark_common::{
    Blob, Digest, layout,
    model::ModelCard,
    settings::{self, Pretrained, SvmSettings},
};
use fieldmark_descriptors::{Subject, VERSION};
use fieldmark_imaging::Picture;
use serde_json::json;

use super::views::{self, Views};
use crate::{fault::Fault, machine::Machine, network};

/// ImageNet's mean colour, which the networks take for zero.
const BACKGROUND: [u8; 3] = [124, 116, 104];

enum Weights {
    Pretrained(Digest),
    Trained(Blob),
}

/// With their side. They were chosen on the validation split of Oxford 102.
fn plain_views(network: Pretrained) -> (u32, Views) {
    match network {
        Pretrained::Resnet18 | Pretrained::Resnet50 => (288, Views::Two),
        Pretrained::Dinov2Small => (224, Views::One),
    }
}

/// How a picture becomes the network's input.
#[derive(Clone, Copy)]
pub struct Viewer {
    side: u32,
    segment: bool,
    views: Views,
}

impl Viewer {
    pub fn views(
        self,
        picture: &Picture,
        subject: &Subject,
    ) -> Result<Vec<u8>, fieldmark_imaging::Error> {
        let blanked = self.segment.then(|| subject.foreground().blanked(picture, BACKGROUND));
        self.views.of(blanked.as_ref().unwrap_or(picture), self.side)
    }
}

pub struct Frozen {
    pub viewer: Viewer,
    /// Of all that its features depend on, but the picture.
    pub source: Digest,
    spec: BackboneSpec,
    weights: Weights,
    loaded: Option<Backbone>,
}

impl Frozen {
    /// `card` is that of a backbone that a job trained.
    pub fn new(
        machine: &Machine,
        settings: &SvmSettings,
        card: Option<&Blob>,
    ) -> Result<Self, Fault> {
        let (model, (side, plain), weights) = match (&settings.backbone, settings.weights, card) {
            (Some(settings::Backbone::Pretrained(network)), Some(weights), _) => {
                (network::backbone(*network), plain_views(*network), Weights::Pretrained(weights))
            }
            (.., Some(card)) => {
                let ModelCard { weights, settings, .. } = machine.document(card)?;
                let model = BackboneModel::Convolutional(network::architecture(settings.model));
                (model, (settings.size, Views::One), Weights::Trained(weights))
            }
            _ => return Err(Fault::OutOfStep),
        };
        let &SvmSettings { segment_cnn: segment, augment, precision, .. } = settings;
        let views = if augment { Views::Augmented } else { plain };
        let source = json!({
            "model": model.to_string(),
            "side": side,
            "weights": match &weights {
                Weights::Pretrained(digest) => json!(digest),
                Weights::Trained(blob) => json!(blob),
            },
            "precision": precision,
            "segmentation": segment.then_some(VERSION),
            "views": (views::VERSION, views),
        });
        Ok(Self {
            viewer: Viewer { side, segment, views },
            source: Digest::of(source.to_string().as_bytes()),
            spec: BackboneSpec { model, side, precision: network::precision(precision) },
            weights,
            loaded: None,
        })
    }

    pub fn width(&self) -> usize {
        self.spec.model.width()
    }

    fn backbone(&mut self, machine: &Machine) -> Result<&mut Backbone, Fault> {
        let backbone = match self.loaded.take() {
            Some(backbone) => backbone,
            None => {
                let weights = machine.runtime.block_on(async {
                    match &self.weights {
                        Weights::Pretrained(digest) => {
                            machine.store.get_content(layout::pretrained, digest).await
                        }
                        Weights::Trained(blob) => blob.read(&machine.store).await,
                    }
                })?;
                Backbone::load(&self.spec, &machine.devices, &weights)?
            }
        };
        Ok(self.loaded.insert(backbone))
    }

    /// The pictures whose views keep all devices busy.
    pub fn pictures_in_a_pass(&mut self, machine: &Machine) -> Result<usize, Fault> {
        Ok(self.backbone(machine)?.images_in_a_pass().div_ceil(self.viewer.views.count()))
    }

    /// From `[pictures, views, side, side, 3]` to the mean over the views, `[pictures, width]`.
    pub fn features(&mut self, machine: &Machine, pixels: &[u8]) -> Result<Vec<f32>, Fault> {
        let (width, count) = (self.width(), self.viewer.views.count());
        let view_bytes = 3 * (self.spec.side as usize).pow(2);
        let (backbone, mut vectors) = (self.backbone(machine)?, Vec::new());
        for pass in pixels.chunks(backbone.images_in_a_pass() * view_bytes) {
            vectors.extend(backbone.features(pass)?);
        }
        let mean = |views: &[f32], at: usize| {
            views[at..].iter().step_by(width).sum::<f32>() / count as f32
        };
        let pictures = vectors.chunks(count * width);
        let means =
            Vec::from_iter(pictures.flat_map(|views| (0..width).map(move |at| mean(views, at))));
        if means.iter().all(|value| value.is_finite()) { Ok(means) } else { Err(Fault::Backbone) }
    }
}
