//! A job's settings, in the terms of the CNN crate.

use fieldmark_cnn as cnn;
use fieldmark_common::{
    Digest,
    settings::{Architecture, Optimizer, Precision, Pretrained, TrainSettings},
};
use fieldmark_imaging::CropSpec;

pub fn architecture(model: Architecture) -> cnn::Architecture {
    match model {
        Architecture::Alexnet => cnn::Architecture::AlexNet,
        Architecture::Resnet18 => cnn::Architecture::ResNet18,
        Architecture::Resnet34 => cnn::Architecture::ResNet34,
        Architecture::Resnet50 => cnn::Architecture::ResNet50,
    }
}

/// Checks, before a job is submitted, that its network takes its crops and its pretrained weights.
pub fn check_network(settings: &TrainSettings, weights: Option<&[u8]>) -> Result<(), cnn::Error> {
    let architecture = architecture(settings.model);
    architecture.check_side(settings.size)?;
    weights.map_or(Ok(()), |weights| cnn::check_pretrained(architecture, weights))
}

pub fn backbone(network: Pretrained) -> cnn::BackboneModel {
    match network {
        Pretrained::Resnet18 => cnn::BackboneModel::Convolutional(cnn::Architecture::ResNet18),
        Pretrained::Resnet50 => cnn::BackboneModel::Convolutional(cnn::Architecture::ResNet50),
        Pretrained::Dinov2Small => cnn::BackboneModel::DinoV2Small,
    }
}

/// The same for a frozen network.
pub fn check_backbone(network: Pretrained, weights: &[u8]) -> Result<(), cnn::Error> {
    backbone(network).check_weights(weights)
}

pub fn fastest_precision(device: cnn::Device) -> Precision {
    match device.fastest_precision() {
        cnn::Precision::F32 => Precision::F32,
        cnn::Precision::Bf16 => Precision::Bf16,
    }
}

pub fn precision(precision: Option<Precision>) -> cnn::Precision {
    match precision {
        Some(Precision::Bf16) => cnn::Precision::Bf16,
        Some(Precision::F32) | None => cnn::Precision::F32,
    }
}

pub fn network_spec(settings: &TrainSettings, classes: usize) -> cnn::NetworkSpec {
    cnn::NetworkSpec {
        architecture: architecture(settings.model),
        classes,
        side: settings.size,
        precision: precision(settings.precision),
    }
}

/// A classifier's weights as an ONNX file, with `description` in its metadata.
pub fn to_onnx(
    settings: &TrainSettings,
    classes: usize,
    weights: &[u8],
    description: &str,
) -> Result<Vec<u8>, cnn::Error> {
    cnn::to_onnx(&network_spec(settings, classes), weights, description)
}

pub fn tensors_sha256(weights: &[u8]) -> Result<Digest, cnn::Error> {
    cnn::tensors_sha256(weights).map(Digest)
}

/// From any number of views, `[views, side, side, 3]`, to finite `[views, classes]`.
pub fn outputs(
    classifier: &mut cnn::Classifier,
    spec: CropSpec,
    views: &[u8],
) -> Result<Vec<f32>, cnn::Error> {
    let mut outputs = Vec::new();
    for pass in views.chunks(classifier.images_in_a_pass() * spec.bytes()) {
        outputs.extend(classifier.logits(pass)?);
    }
    if outputs.iter().all(|output| output.is_finite()) {
        Ok(outputs)
    } else {
        Err(cnn::Error::NotFinite)
    }
}

pub fn train_spec(settings: &TrainSettings, classes: usize) -> cnn::TrainSpec {
    cnn::TrainSpec {
        network: network_spec(settings, classes),
        optimizer: match settings.optimizer {
            Optimizer::Adamw => cnn::Optimizer::AdamW,
            Optimizer::Sgd => cnn::Optimizer::Sgd,
        },
        weight_decay: settings.weight_decay as f32,
        label_smoothing: settings.label_smoothing as f32,
        seed: settings.seed,
        sync_every: settings.sync_every,
    }
}
