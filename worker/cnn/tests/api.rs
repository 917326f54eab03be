//! The crate's promises, through its public interface.

use std::fmt::Display;
use std::path::PathBuf;

use fieldmark_cnn::{
    Architecture, Backbone, BackboneModel, BackboneSpec, Classifier, Device, Error, Gradient, Lane,
    NetworkSpec, Optimizer, Position, Precision, Replica, Targets, TrainSpec, check_pretrained,
};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use safetensors::SafeTensors;

const CLASSES: usize = 4;
const PRECISIONS: [Precision; 2] = [Precision::F32, Precision::Bf16];

fn spec(architecture: Architecture, side: u32, precision: Precision) -> TrainSpec {
    TrainSpec {
        network: NetworkSpec { architecture, classes: CLASSES, side, precision },
        optimizer: Optimizer::AdamW,
        weight_decay: 0.05,
        label_smoothing: 0.1,
        seed: 7,
        sync_every: 1,
    }
}

fn small() -> TrainSpec {
    spec(Architecture::ResNet18, 32, Precision::F32)
}

fn replica(spec: &TrainSpec) -> Replica {
    Replica::new(spec, &[Device::Cpu], None).unwrap()
}

/// Noisy stripes at a random phase, whose direction is the class.
struct Batch {
    pixels: Vec<u8>,
    labels: Vec<u32>,
    seeds: Vec<u64>,
}

impl Batch {
    fn new(spec: &TrainSpec, images: usize, seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let side = spec.network.side as usize;
        let labels: Vec<_> = (0..images).map(|image| (image % CLASSES) as u32).collect();
        let mut pixels = Vec::new();
        for &label in &labels {
            let phase = rng.random_range(0..12);
            pixels.extend((0..side * side * 3).map(|at| {
                let (y, x) = (at / 3 / side, at / 3 % side);
                let along = [x, y, x + y, side + x - y][label as usize];
                ((along + phase) / 6 % 2 * 100) as u8 + rng.random_range(0..150)
            }));
        }
        let seeds = (0..images).map(|_| rng.random()).collect();
        Self { pixels, labels, seeds }
    }

    fn lane(&self) -> Lane<'_> {
        Lane {
            pixels: &self.pixels,
            targets: Targets::Classes(&self.labels),
            dropout_seeds: &self.seeds,
        }
    }
}

fn lane_gradient(replica: &Replica, lane: Lane) -> Result<Gradient, Error> {
    replica.gradient(0, &[lane], &Position::default())?.into_gradient()
}

fn gradient(replica: &Replica, spec: &TrainSpec, images: usize, seed: u64) -> Gradient {
    lane_gradient(replica, Batch::new(spec, images, seed).lane()).unwrap()
}

/// Two lanes, one of them odd.
fn step(replica: &mut Replica, spec: &TrainSpec, seed: u64) {
    let mut total = gradient(replica, spec, 4, 2 * seed);
    total.add(&gradient(replica, spec, 3, 2 * seed + 1));
    assert_eq!(total.samples(), 7);
    replica.apply(&total.into(), 1e-3).unwrap();
}

fn floats(file: &[u8], name: &str) -> Vec<f32> {
    let file = SafeTensors::deserialize(file).unwrap();
    bytemuck::pod_collect_to_vec(file.tensor(name).unwrap().data())
}

#[test]
fn types_cross_threads() {
    fn send<T: Send + 'static>() {}
    fn share<T: Send + Sync + 'static>() {}
    send::<(Replica, Classifier, Backbone)>();
    share::<(Gradient, Error)>();
}

#[test]
fn weights_are_the_same_for_any_thread_count() {
    for (architecture, side) in
        [(Architecture::ResNet18, 112), (Architecture::ResNet50, 48), (Architecture::AlexNet, 99)]
    {
        for precision in PRECISIONS {
            let spec = spec(architecture, side, precision);
            let digests = [1, 2, 3].map(|threads| {
                let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
                pool.unwrap().install(|| {
                    let mut replica = replica(&spec);
                    (0..2).for_each(|seed| step(&mut replica, &spec, seed));
                    replica.weights_sha256().unwrap()
                })
            });
            assert_eq!(digests, [digests[0]; 3], "{architecture} in {precision:?}");
        }
    }
}

#[test]
fn a_gradient_leaves_the_replica_alone_and_survives_the_wire() {
    for precision in PRECISIONS {
        let spec = spec(Architecture::ResNet18, 32, precision);
        let mut replica = replica(&spec);
        let before = replica.snapshot().unwrap();
        let first = gradient(&replica, &spec, 3, 0);
        gradient(&replica, &spec, 5, 1);
        assert!(first.as_bytes() == gradient(&replica, &spec, 3, 0).as_bytes());
        assert!(before == replica.snapshot().unwrap());

        let read = replica.read_gradient(&[first.as_bytes()]).unwrap();
        assert!(read.as_bytes() == first.as_bytes());
        assert_eq!((read.samples(), read.loss_sum()), (3, first.loss_sum()));
        let short = replica.read_gradient(&[&first.as_bytes()[1..]]);
        assert!(matches!(short, Err(Error::GradientLength { .. })));
    }
}

#[test]
fn lanes_without_norms_add_up_to_the_whole_batch() {
    let spec = spec(Architecture::AlexNet, 63, Precision::F32);
    let replica = replica(&spec);
    let batch = Batch::new(&spec, 5, 0);
    let whole = lane_gradient(&replica, batch.lane()).unwrap();
    let [mut sum, rest] = [0..2, 2..5].map(|images| {
        let lane = Lane {
            pixels: &batch.pixels[images.start * 63 * 63 * 3..images.end * 63 * 63 * 3],
            targets: Targets::Classes(&batch.labels[images.clone()]),
            dropout_seeds: &batch.seeds[images],
        };
        lane_gradient(&replica, lane).unwrap()
    });
    sum.add(&rest);
    assert_eq!((sum.samples(), sum.correct()), (5, whole.correct()));
    assert!((sum.loss_sum() - whole.loss_sum()).abs() < 1e-9);
    let [sum, whole] =
        [&sum, &whole].map(|node| bytemuck::cast_slice::<u8, f32>(&node.as_bytes()[64..]));
    assert!(sum.iter().zip(whole).all(|(a, b)| (a - b).abs() < 1e-4));
}

#[test]
fn a_restored_replica_carries_on_to_the_same_bits() {
    for optimizer in [Optimizer::AdamW, Optimizer::Sgd] {
        let spec = TrainSpec { optimizer, ..small() };
        let mut original = replica(&spec);
        step(&mut original, &spec, 0);
        let mut restored =
            Replica::restore(&spec, &[Device::Cpu], &original.snapshot().unwrap()).unwrap();
        assert_eq!(restored.steps(), 1);
        step(&mut original, &spec, 1);
        step(&mut restored, &spec, 1);
        assert!(original.snapshot().unwrap() == restored.snapshot().unwrap());
        assert!(original.model().unwrap() == restored.model().unwrap());
    }
}

#[test]
fn a_model_serves_as_pretrained_weights_under_a_fresh_head() {
    let mut first = replica(&small());
    step(&mut first, &small(), 0);
    let model = first.model().unwrap();
    check_pretrained(Architecture::ResNet18, &model).unwrap();
    let second = Replica::new(&small(), &[Device::Cpu], Some(&model)).unwrap().model().unwrap();
    for name in SafeTensors::deserialize(&model).unwrap().names() {
        let same = floats(&model, name) == floats(&second, name);
        assert_eq!(same, !name.starts_with("fc."), "{name}");
    }
}

#[test]
fn wrong_files_are_refused_by_name() {
    let mut resnet18 = replica(&small());
    let model = resnet18.model().unwrap();
    let resnet34 = replica(&spec(Architecture::ResNet34, 32, Precision::F32)).model().unwrap();
    let sgd = TrainSpec { optimizer: Optimizer::Sgd, ..small() };
    let more_classes = NetworkSpec { classes: 9, ..small().network };
    for (result, words) in [
        (check_pretrained(Architecture::ResNet34, &model), "no tensor `layer1.2.conv1.weight`"),
        (
            check_pretrained(Architecture::ResNet18, &resnet34),
            "`layer1.2.bn1.bias` that this model lacks",
        ),
        (check_pretrained(Architecture::AlexNet, &model), "`conv1.weight` has shape [64, 3, 7, 7]"),
        (check_pretrained(Architecture::ResNet18, &model[..model.len() - 1]), "not a whole"),
        (check_pretrained(Architecture::ResNet18, &resnet18.snapshot().unwrap()), "`snapshot/1`"),
        (Replica::restore(&small(), &[Device::Cpu], &model).map(drop), "`model/1`"),
        (
            Replica::restore(&sgd, &[Device::Cpu], &resnet18.snapshot().unwrap()).map(drop),
            "`momentum`",
        ),
        (Classifier::load(&more_classes, &[Device::Cpu], &model).map(drop), "`fc.weight`"),
        (Architecture::AlexNet.check_side(62), "63 to"),
        (BackboneModel::DinoV2Small.check_side(256), "a multiple of 14"),
        (BackboneModel::DinoV2Small.check_weights(&model), "no tensor `embeddings.cls_token`"),
    ] {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn malformed_lanes_are_errors() {
    let mut replica = replica(&small());
    let batch = Batch::new(&small(), 2, 0);
    let lane = batch.lane();
    let cut = lane_gradient(&replica, Lane { pixels: &lane.pixels[1..], ..lane });
    assert!(matches!(cut, Err(Error::Pixels { .. })));
    let unseeded = lane_gradient(&replica, Lane { dropout_seeds: &[], ..lane });
    assert!(matches!(unseeded, Err(Error::Lane { .. })));
    let mislabelled = lane_gradient(&replica, Lane { targets: Targets::Classes(&[0, 4]), ..lane });
    assert!(matches!(mislabelled, Err(Error::Label { label: 4, .. })));
    let empty = gradient(&replica, &small(), 0, 0);
    assert!(matches!(replica.apply(&empty.into(), 1e-3), Err(Error::NoSamples)));
}

#[test]
fn one_image_with_one_pixel_maps_trains() {
    for precision in PRECISIONS {
        let spec = spec(Architecture::ResNet18, 32, precision);
        let mut replica = replica(&spec);
        for seed in 0..3 {
            let total = gradient(&replica, &spec, 1, seed);
            replica.apply(&total.into(), 1e-3).unwrap();
        }
    }
}

#[test]
fn a_gradient_that_is_not_finite_changes_nothing() {
    for precision in PRECISIONS {
        let spec = spec(Architecture::ResNet18, 32, precision);
        let mut replica = replica(&spec);
        let (good, before) = (gradient(&replica, &spec, 2, 0), replica.snapshot().unwrap());
        // The top of the loss, of the first statistic, and of the last value.
        for at in [6, 66, good.as_bytes().len() - 2] {
            let mut bytes = good.as_bytes().to_vec();
            bytes[at..at + 2].copy_from_slice(&[0xff, 0x7f]);
            let mut total = replica.read_gradient(&[good.as_bytes()]).unwrap();
            total.add(&replica.read_gradient(&[&bytes]).unwrap());
            assert!(matches!(replica.apply(&total.into(), 1e-3), Err(Error::NotFinite)));
        }
        assert!(before == replica.snapshot().unwrap());
    }
}

#[test]
fn a_diverging_run_is_stopped() {
    for architecture in [Architecture::ResNet18, Architecture::AlexNet] {
        let spec = spec(architecture, 64, Precision::Bf16);
        let mut replica = replica(&spec);
        let stopped = (0..8).find_map(|seed| {
            let total = gradient(&replica, &spec, 4, seed);
            replica.apply(&total.into(), 1e20).err()
        });
        assert!(matches!(stopped, Some(Error::NotFinite)), "{architecture}");
    }
}

#[test]
fn alexnet_learns_from_scratch() {
    for (optimizer, rate, precision) in
        [(Optimizer::AdamW, 1e-4, Precision::Bf16), (Optimizer::Sgd, 2e-3, Precision::F32)]
    {
        let spec = TrainSpec {
            optimizer,
            weight_decay: 5e-4,
            ..spec(Architecture::AlexNet, 63, precision)
        };
        let mut replica = replica(&spec);
        let losses = Vec::from_iter((0..40).map(|seed| {
            let total = gradient(&replica, &spec, 8, seed);
            let loss = total.loss_sum() / 8.0;
            replica.apply(&total.into(), rate).unwrap();
            loss
        }));
        // Chance is ln 4 = 1.39, and smoothing leaves at least 0.35.
        assert!(losses[35..].iter().sum::<f64>() / 5.0 < 0.7, "{optimizer:?}: {losses:.2?}");
    }
}

#[test]
fn logits_do_not_depend_on_the_rest_of_the_batch() {
    for precision in PRECISIONS {
        let spec = spec(Architecture::ResNet18, 40, precision);
        let mut replica = replica(&spec);
        step(&mut replica, &spec, 0);
        let mut classifier =
            Classifier::load(&spec.network, &[Device::Cpu], &replica.model().unwrap()).unwrap();
        let pixels = Batch::new(&spec, 37, 9).pixels;
        let alone = pixels.chunks(40 * 40 * 3).flat_map(|image| classifier.logits(image).unwrap());
        assert_eq!(Vec::from_iter(alone), classifier.logits(&pixels).unwrap());
    }
}

#[test]
fn features_are_what_a_trained_head_takes() {
    for (architecture, head) in [
        (Architecture::ResNet18, "fc"),
        (Architecture::ResNet34, "fc"),
        (Architecture::ResNet50, "fc"),
        (Architecture::AlexNet, "fc8"),
    ] {
        let (side, precision) = (64, Precision::Bf16);
        let spec = spec(architecture, side, precision);
        let (file, pixels) = (replica(&spec).model().unwrap(), Batch::new(&spec, 3, 0).pixels);
        let frozen =
            BackboneSpec { model: BackboneModel::Convolutional(architecture), side, precision };
        let mut backbone = Backbone::load(&frozen, &[Device::Cpu], &file).unwrap();
        let (features, width) = (backbone.features(&pixels).unwrap(), backbone.width());
        assert_eq!(features.len(), 3 * width);

        let [weights, biases] = ["weight", "bias"].map(|it| floats(&file, &format!("{head}.{it}")));
        let mut classifier = Classifier::load(&spec.network, &[Device::Cpu], &file).unwrap();
        for (at, logit) in classifier.logits(&pixels).unwrap().into_iter().enumerate() {
            let (image, class) = (at / CLASSES, at % CLASSES);
            let pairs = features[image * width..][..width].iter().zip(&weights[class * width..]);
            let sum = biases[class] + pairs.map(|(x, weight)| x * weight).sum::<f32>();
            assert!(logit != 0.0 && (sum - logit).abs() < 1e-4, "{architecture}: {sum}, {logit}");
        }
    }
}

/// One of the files that tests/timm_logits.py writes.
fn timm_file(model: impl Display, ending: &str) -> Vec<u8> {
    let folder = std::env::var_os("FIELDMARK_TIMM_LOGITS").expect("set FIELDMARK_TIMM_LOGITS");
    let path = PathBuf::from(&folder).join(format!("{model}.{ending}"));
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[test]
#[ignore = "needs FIELDMARK_TIMM_LOGITS, a folder written by tests/timm_logits.py"]
fn features_match_timm() {
    let resnets = [Architecture::ResNet18, Architecture::ResNet34, Architecture::ResNet50];
    let resnets = resnets.map(BackboneModel::Convolutional);
    for model in resnets.into_iter().chain([BackboneModel::DinoV2Small]) {
        let (file, pixels) = (timm_file(model, "safetensors"), timm_file(model, "pixels"));
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&timm_file(model, "features"));
        model.check_weights(&file).unwrap();
        for (precision, tolerance) in PRECISIONS.into_iter().zip([1e-4, 0.05]) {
            let spec = BackboneSpec { model, side: 224, precision };
            let mut backbone = Backbone::load(&spec, &[Device::Cpu], &file).unwrap();
            let found = backbone.features(&pixels).unwrap();
            assert_eq!(found.len(), expected.len());
            let error: f32 = found.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
            let error = (error / expected.iter().map(|x| x * x).sum::<f32>()).sqrt();
            println!("{model} in {precision:?}: features are off by {error:.1e} of their length");
            assert!(error < tolerance);
        }
    }
}

#[test]
#[ignore = "needs FIELDMARK_TIMM_LOGITS, a folder written by tests/timm_logits.py"]
fn logits_match_timm() {
    for architecture in [Architecture::ResNet18, Architecture::ResNet34, Architecture::ResNet50] {
        let read = |ending| timm_file(architecture, ending);
        let (model, pixels) = (read("safetensors"), read("pixels"));
        let expected: Vec<f32> = bytemuck::pod_collect_to_vec(&read("logits"));
        check_pretrained(architecture, &model).unwrap();
        for (precision, tolerance) in PRECISIONS.into_iter().zip([1e-3, 0.75]) {
            let spec = NetworkSpec { architecture, classes: 1000, side: 224, precision };
            let mut classifier = Classifier::load(&spec, &[Device::Cpu], &model).unwrap();
            let found = classifier.logits(&pixels).unwrap();
            assert_eq!(found.len(), expected.len());
            let errors = found.iter().zip(&expected).map(|(a, b)| (a - b).abs());
            let worst = errors.max_by(f32::total_cmp).unwrap();
            println!("{architecture} in {precision:?}: logits are off by at most {worst:.1e}");
            assert!(worst < tolerance);
        }
    }
}
