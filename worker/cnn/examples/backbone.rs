//! Times a backbone on random pixels, with no loading, and prints JSON.
//!
//! `cargo run --release -p fieldmark-cnn --example backbone -- dinov2-small FILE bf16 224 3`
//! takes the model, its safetensors file, the precision, the crop's side and the seconds to run.

use std::error::Error;
use std::time::Instant;

use fieldmark_cnn::{Architecture, Backbone, BackboneModel, BackboneSpec, Device, Precision};
use rand::{Rng, SeedableRng};

fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, file, precision, side, seconds] = &arguments[..] else {
        return Err("usage: backbone MODEL FILE f32|bf16 SIDE SECONDS".into());
    };
    let spec = BackboneSpec {
        model: match model.as_str() {
            "resnet18" => BackboneModel::Convolutional(Architecture::ResNet18),
            "resnet50" => BackboneModel::Convolutional(Architecture::ResNet50),
            "dinov2-small" => BackboneModel::DinoV2Small,
            _ => return Err("the models are resnet18, resnet50 and dinov2-small".into()),
        },
        side: side.parse()?,
        precision: match precision.as_str() {
            "f32" => Precision::F32,
            "bf16" => Precision::Bf16,
            _ => return Err("the precisions are f32 and bf16".into()),
        },
    };
    let (file, seconds) = (std::fs::read(file)?, seconds.parse()?);
    // On a thread of the pool, as in a worker.
    let speed = rayon::scope(|_| images_per_second(&spec, &file, seconds))?;
    println!(r#"{{"images_per_second": {speed:.1}}}"#);
    Ok(())
}

/// In the median pass, after one to warm up.
fn images_per_second(
    spec: &BackboneSpec,
    file: &[u8],
    seconds: f64,
) -> Result<f64, fieldmark_cnn::Error> {
    let mut backbone = Backbone::load(spec, &[Device::Cpu], file)?;
    let images = backbone.images_in_a_pass();
    let mut pixels = vec![0; images * spec.side.pow(2) as usize * 3];
    rand_chacha::ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut pixels);
    backbone.features(&pixels)?;
    let mut passes = Vec::new();
    while passes.len() < 3 || passes.iter().sum::<f64>() < seconds {
        let start = Instant::now();
        backbone.features(&pixels)?;
        passes.push(start.elapsed().as_secs_f64());
    }
    passes.sort_by(f64::total_cmp);
    Ok(images as f64 / passes[passes.len() / 2])
}
