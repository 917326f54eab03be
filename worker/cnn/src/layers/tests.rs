//! The tuned layers against the reference layers, on every instruction set that this processor has.

use super::reference::Reference;
use super::trial::Trial;
use super::tuned::Tuned;
use super::*;
use crate::models::{self, residual_block};
use crate::network::{Builder, Filters};
use crate::{Architecture, NetworkSpec};

/// Holds each tensor's relative error to `tolerances`: one for f32, one for bf16.
fn compare(build: impl Fn(Precision) -> Network, images: usize, tolerances: [f32; 2]) {
    for (precision, tolerance) in [Precision::F32, Precision::Bf16].into_iter().zip(tolerances) {
        let network = build(precision);
        let (trial, flex) = (Trial::new(&network, &[images]), burn::tensor::Device::flex);
        let expected = trial.run(|_| Box::new(Reference::new(flex()))).unwrap();
        for isa in Isa::available() {
            let found = trial.run(|purpose| Box::new(Tuned::new(isa, purpose))).unwrap();
            let (name, error) = trial.worst(&found, &expected);
            println!("{} in {precision:?}: at worst {error:.1e}, in {name}", isa.name());
            assert!(error <= tolerance, "{name} is off by {error}");
        }
    }
}

const ONE_LAYER: [f32; 2] = [1e-4, 0.03];

/// A stem, then `body`, then a linear layer that gives each pixel its own gradient.
fn around(
    side: usize,
    stem: Filters,
    body: impl Fn(&mut Builder),
) -> impl Fn(Precision) -> Network {
    move |precision| {
        let mut net = Builder::new(side, precision);
        let stem = net.biased("stem", stem);
        net.push(Layer::Conv(Conv { relu: false, ..stem }));
        body(&mut net);
        let linear = net.linear("linear", 21, 1.0);
        net.push(Layer::Conv(Conv { relu: false, ..linear }));
        net.head("head", 5)
    }
}

#[test]
fn stems_match() {
    for (side, stem) in
        [(19, Filters::new(64, 7, 2)), (27, Filters::new(7, 11, 4)), (6, Filters::new(9, 2, 1))]
    {
        compare(around(side, stem, |_| {}), 3, ONE_LAYER);
    }
}

#[test]
fn convolutions_with_a_bias_match() {
    let grouped = Filters { groups: 2, ..Filters::new(38, 5, 1) };
    for filters in [Filters::new(67, 3, 1), Filters::new(5, 3, 2), grouped] {
        let body = |net: &mut Builder| {
            let conv = net.biased("conv", filters);
            net.push(Layer::Conv(conv));
        };
        compare(around(9, Filters::new(22, 3, 1), body), 3, ONE_LAYER);
    }
}

#[test]
fn residual_blocks_match() {
    for path in [
        &[Filters::new(19, 3, 1), Filters::new(19, 3, 1)][..],
        &[Filters::new(70, 3, 2), Filters::new(70, 3, 1)],
        &[Filters::new(7, 1, 1), Filters::new(7, 3, 2), Filters::new(33, 1, 1)],
    ] {
        let body = |net: &mut Builder| {
            // A norm and a ReLU with no residual, as the block's input.
            let conv = net.normed("conv", "norm", Filters::new(19, 3, 1), 1.0);
            net.push(Layer::Conv(conv));
            residual_block(net, "block", path);
        };
        compare(around(9, Filters::new(6, 3, 1), body), 5, ONE_LAYER);
    }
}

#[test]
fn winograd_convolutions_match() {
    for (side, groups) in [(8, 1), (13, 2)] {
        let body = |net: &mut Builder| {
            let conv =
                net.normed("conv", "norm", Filters { groups, ..Filters::new(96, 3, 1) }, 1.0);
            net.push(Layer::Conv(Conv { relu: false, ..conv }));
        };
        compare(around(side, Filters::new(64, 3, 1), body), 3, ONE_LAYER);
    }
}

#[test]
fn a_norm_fused_into_pooling_matches() {
    for (side, scale) in [(8, 1.0), (9, -1.0)] {
        let body = |net: &mut Builder| {
            let conv = net.normed("conv", "norm", Filters::new(21, 3, 1), scale);
            net.push(Layer::Conv(conv));
            net.push(Layer::MaxPool { padding: 1 });
        };
        // The fused layer finds its maxima before rounding, which settles some ties the other way.
        compare(around(side, Filters::new(6, 3, 1), body), 3, [1e-4, 0.15]);
    }
}

#[test]
fn max_pooling_matches() {
    for (side, channels, padding) in [(9, 19, 0), (8, 5, 0), (9, 64, 1), (8, 33, 1)] {
        let body = |net: &mut Builder| net.push(Layer::MaxPool { padding });
        compare(around(side, Filters::new(channels, 3, 1), body), 2, ONE_LAYER);
    }
}

#[test]
fn response_norm_matches() {
    for channels in [3, 37, 96] {
        let build = |precision| {
            let body = |net: &mut Builder| {
                // Large enough for the neighbours to outweigh the constant.
                let conv = net.normed("conv", "norm", Filters::new(channels, 3, 1), 100.0);
                net.push(Layer::Conv(Conv { relu: false, ..conv }));
                net.push(Layer::ResponseNorm);
                let conv = net.normed("after", "rescale", Filters::new(8, 1, 1), 1.0);
                net.push(Layer::Conv(Conv { relu: false, ..conv }));
            };
            around(5, Filters::new(6, 3, 1), body)(precision)
        };
        compare(build, 3, ONE_LAYER);
    }
}

#[test]
fn dropout_and_the_average_match() {
    let body = |net: &mut Builder| {
        [Layer::Dropout, Layer::Average].into_iter().for_each(|layer| net.push(layer))
    };
    compare(around(5, Filters::new(21, 3, 1), body), 3, ONE_LAYER);
}

fn whole(architecture: Architecture, side: u32) -> impl Fn(Precision) -> Network {
    move |precision| {
        let spec = NetworkSpec { architecture, classes: 7, side, precision };
        models::build(&spec).unwrap()
    }
}

// In a deep network rounding tips some ReLUs the other way, and each of those is a whole error.

#[test]
fn resnet18_matches() {
    compare(whole(Architecture::ResNet18, 65), 3, [0.02, 0.4]);
}

#[test]
fn resnet50_matches() {
    compare(whole(Architecture::ResNet50, 65), 3, [0.03, 0.6]);
}

#[test]
fn alexnet_matches() {
    compare(whole(Architecture::AlexNet, 99), 3, [0.02, 0.15]);
}
