//! Times training steps and inference on random pixels, with no loading, and prints JSON.
//!
//! `cargo run --release -p fieldmark-cnn --example step -- resnet18 bf16 224 4 8`
//! takes the model, the precision, the crop's side, the lanes and the images in a lane.

use std::error::Error;
use std::time::{Duration, Instant};

use fieldmark_cnn::{
    Architecture, Classifier, Device, Lane, NetworkSpec, Optimizer, Position, Precision, Replica,
    Sum, Targets, TrainSpec,
};
use rand::{Rng, SeedableRng};

const LEAST_ROUNDS: usize = 7;
const LEAST_TIME: Duration = Duration::from_millis(500);

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [model, precision, side, lanes, images] = &arguments[..] else {
        return Err("usage: step MODEL f32|bf16 SIDE LANES IMAGES_PER_LANE".into());
    };
    let (side, lanes, images): (u32, usize, usize) =
        (side.parse()?, lanes.parse()?, images.parse()?);
    let network = NetworkSpec {
        architecture: match model.as_str() {
            "alexnet" => Architecture::AlexNet,
            "resnet18" => Architecture::ResNet18,
            "resnet34" => Architecture::ResNet34,
            "resnet50" => Architecture::ResNet50,
            _ => return Err("the models are alexnet, resnet18, resnet34 and resnet50".into()),
        },
        classes: 196,
        side,
        precision: match precision.as_str() {
            "f32" => Precision::F32,
            "bf16" => Precision::Bf16,
            _ => return Err("the precisions are f32 and bf16".into()),
        },
    };
    let spec = TrainSpec {
        network,
        optimizer: Optimizer::AdamW,
        weight_decay: 0.05,
        label_smoothing: 0.1,
        seed: 0,
        sync_every: 1,
    };
    // On a thread of the pool, as in a worker.
    rayon::scope(|_| time(&spec, lanes, images))?;
    Ok(())
}

fn time(spec: &TrainSpec, lanes: usize, images: usize) -> Result<(), fieldmark_cnn::Error> {
    let device = Device::every()[0];
    let mut pixels = vec![0; images * spec.network.side.pow(2) as usize * 3];
    rand_chacha::ChaCha8Rng::seed_from_u64(0).fill_bytes(&mut pixels);
    let labels: Vec<_> = (0..images as u32).map(|image| image % 196).collect();
    let lane = Lane {
        pixels: &pixels,
        targets: Targets::Classes(&labels),
        dropout_seeds: &vec![0; images],
    };

    let (mut replica, mut last) = (Replica::new(spec, &[device], None)?, None::<Sum>);
    // As in a worker, a step is queued before the loss of the one before it is read.
    let step = median_seconds(|| {
        let total = replica.gradient(0, &vec![lane; lanes], &Position::default())?;
        replica.apply(&total, 1e-4)?;
        last.replace(total).map_or(Ok(()), |last| last.loss_sum().map(drop))
    })?;
    let model = replica.model()?;
    drop(replica);
    let mut classifier = Classifier::load(&spec.network, &[device], &model)?;
    let batch = pixels.repeat(lanes);
    let inference = median_seconds(|| classifier.logits(&batch).map(drop))?;

    let [training, inference] = [step, inference].map(|seconds| (lanes * images) as f64 / seconds);
    let device = device.describe();
    println!(r#"{{"device": "{device}", "training": {training:.1}, "inference": {inference:.1}}}"#);
    Ok(())
}

fn median_seconds<E>(mut run: impl FnMut() -> Result<(), E>) -> Result<f64, E> {
    run()?;
    let (mut seconds, started) = (Vec::new(), Instant::now());
    while seconds.len() < LEAST_ROUNDS || started.elapsed() < LEAST_TIME {
        let start = Instant::now();
        run()?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[seconds.len() / 2])
}
