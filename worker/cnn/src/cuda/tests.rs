//! The GPU against the CPU. Run them one at a time: one fills the GPU's memory.

use super::check::compare;
use super::gpu::Gpu;
use crate::layers::trial::{Outcome, Trial, relative_error};
use crate::network::Network;
use crate::{
    Architecture, BOX_OUTPUTS, Backbone, BackboneModel, BackboneSpec, Device, Error, Gradient,
    Lane, NetworkSpec, Optimizer, Position, Precision, Replica, Sum, Targets, TrainSpec, models,
};

const GPU: Device = Device::Cuda(0);

fn spec(architecture: Architecture, side: u32, precision: Precision) -> TrainSpec {
    TrainSpec {
        network: NetworkSpec { architecture, classes: BOX_OUTPUTS, side, precision },
        optimizer: Optimizer::AdamW,
        weight_decay: 0.05,
        label_smoothing: 0.1,
        seed: 0,
        sync_every: 1,
    }
}

fn build(spec: &TrainSpec) -> Network {
    models::build(&spec.network).unwrap()
}

fn assert_close(trial: &Trial, found: Sum, expected: Sum, tolerance: f32) {
    let [found, expected] = [found, expected]
        .map(|sum| Outcome { gradient: sum.into_gradient().unwrap(), logits: Vec::new() });
    assert_eq!(found.gradient.samples(), expected.gradient.samples());
    let (name, error) = trial.worst(&found, &expected);
    println!("at worst {error:.1e}, in {name}");
    assert!(error <= tolerance, "{name} is off by {error}");
}

/// Rounding to bf16 tips some ReLUs and maxima the other way, so f32 is the sharp test. cuDNN also
/// rounds before a bias, where the reference does not.
#[test]
#[ignore = "needs a GPU"]
fn whole_networks_match_the_reference() {
    for (architecture, side, tolerances) in [
        (Architecture::ResNet18, 65, [0.02, 0.4]),
        (Architecture::ResNet50, 64, [0.03, 0.6]),
        (Architecture::AlexNet, 99, [0.02, 0.4]),
    ] {
        for (precision, tolerance) in [Precision::F32, Precision::Bf16].into_iter().zip(tolerances)
        {
            let network = build(&spec(architecture, side, precision));
            let (name, error) = compare(0, &Trial::new(&network, &[4, 3])).unwrap();
            println!("{architecture} in {precision:?}: at worst {error:.1e}, in {name}");
            assert!(error <= tolerance, "{name} is off by {error}");
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn large_lanes_and_the_box_loss_match_the_cpu() {
    let spec = spec(Architecture::ResNet18, 48, Precision::F32);
    let network = build(&spec);
    let (trial, boxes) = (Trial::new(&network, &[21, 20]), [[0.2, 0.15, 0.8, 0.85]; 21]);
    let boxed = |lane: Lane<'_>| Targets::Boxes(&boxes[..lane.images()]);
    let for_boxes = trial.lanes().into_iter().map(|lane| Lane { targets: boxed(lane), ..lane });
    let replicas = [GPU, Device::Cpu].map(|device| Replica::new(&spec, &[device], None).unwrap());
    for lanes in [trial.lanes(), for_boxes.collect()] {
        let [found, expected] =
            replicas.each_ref().map(|of| of.gradient(0, &lanes, &Position::default()).unwrap());
        let correct = |sum: &Sum| sum.on_host(Gradient::correct).unwrap();
        assert_eq!(correct(&found), correct(&expected));
        assert_close(&trial, found, expected, 0.01);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn frozen_features_match_the_cpu() {
    let spec = spec(Architecture::ResNet18, 48, Precision::F32);
    let weights = Replica::new(&spec, &[Device::Cpu], None).unwrap().model().unwrap();
    let (pixels, NetworkSpec { architecture, side, precision, .. }) =
        (Trial::new(&build(&spec), &[3]).pixels, spec.network);
    let spec = BackboneSpec { model: BackboneModel::Convolutional(architecture), side, precision };
    let [found, expected] = [GPU, Device::Cpu]
        .map(|of| Backbone::load(&spec, &[of], &weights).unwrap().features(&pixels).unwrap());
    assert!(expected.iter().any(|&value| value > 0.0));
    assert!(relative_error(&found, &expected) < 1e-4);
}

#[test]
#[ignore = "needs a GPU"]
fn steps_give_the_bits_that_the_cpu_gives_and_lanes_stand_where_its_lanes_do() {
    for (optimizer, precision, sync_every) in [
        (Optimizer::AdamW, Precision::Bf16, 1),
        (Optimizer::Sgd, Precision::Bf16, 4),
        (Optimizer::AdamW, Precision::F32, 4),
        (Optimizer::Sgd, Precision::F32, 4),
    ] {
        let spec =
            TrainSpec { optimizer, sync_every, ..spec(Architecture::ResNet18, 64, precision) };
        let network = build(&spec);
        let trial = Trial::new(&network, &[8]);
        let [mut gpu, mut cpu] =
            [GPU, Device::Cpu].map(|of| Replica::new(&spec, &[of], None).unwrap());
        for _ in 0..3 {
            let total = gpu.gradient(0, &trial.lanes(), &Position::default()).unwrap();
            [&mut gpu, &mut cpu].into_iter().for_each(|of| of.apply(&total, 1e-4).unwrap());
        }
        assert!(gpu.snapshot().unwrap() == cpu.snapshot().unwrap(), "{spec:?}");
        if precision == Precision::F32 {
            let sum = gpu.gradient(0, &trial.lanes(), &Position::default()).unwrap();
            let position =
                Position { is_early: true, is_behind: true, sum: Some(&sum), steps: 1, rate: 1e-3 };
            let [found, expected] =
                [&gpu, &cpu].map(|of| of.gradient(0, &trial.lanes(), &position).unwrap());
            assert_ne!(found.loss_sum().unwrap(), sum.loss_sum().unwrap());
            assert_close(&trial, found, expected, 0.02);
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_memory_splits_the_lanes_and_then_names_the_flags() {
    let spec = spec(Architecture::ResNet18, 224, Precision::Bf16);
    let network = build(&spec);
    let gradient = |replica: &Replica, trial: &Trial| {
        replica.gradient(0, &trial.lanes(), &Position::default())
    };
    let [roomy, cramped] = [(); 2].map(|()| Replica::new(&spec, &[GPU], None).unwrap());
    let trial = Trial::new(&network, &[64; 4]);
    let expected = gradient(&roomy, &trial).unwrap();

    // All four lanes need 2.7 GiB.
    let gpu = Gpu::open(0, Precision::Bf16).unwrap();
    let left = gpu.allocate(2 << 30).unwrap();
    let fill = |bytes| Vec::from_iter(std::iter::from_fn(|| gpu.allocate(bytes).ok()));
    let _taken = [fill(4 << 30), fill(128 << 20)];
    drop(left);
    assert_close(&trial, gradient(&cramped, &trial).unwrap(), expected, 0.2);
    let refused = gradient(&cramped, &Trial::new(&network, &[256])).unwrap_err();
    assert!(matches!(refused, Error::DeviceMemory) && refused.to_string().contains("--lanes"));
}
