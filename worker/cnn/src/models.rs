//! The architectures, each described once for training, inference and storage.

use crate::network::{Builder, Conv, Filters, Layer, Network};
use crate::{Architecture, Error, NetworkSpec};

pub fn build(spec: &NetworkSpec) -> Result<Network, Error> {
    let classes = spec.classes;
    spec.architecture.check_side(spec.side)?;
    Error::require(classes > 0, "the number of classes", "positive", classes as f64)?;
    let builder = Builder::new(spec.side as usize, spec.precision);
    Ok(match spec.architecture {
        Architecture::AlexNet => alexnet(builder, classes),
        Architecture::ResNet18 => resnet(builder, basic_path, [2, 2, 2, 2], classes),
        Architecture::ResNet34 => resnet(builder, basic_path, [3, 4, 6, 3], classes),
        Architecture::ResNet50 => resnet(builder, bottleneck_path, [3, 4, 6, 3], classes),
    })
}

/// Krizhevsky, Sutskever and Hinton (2012). Their weights of deviation 0.01 suit pixels of 0 to
/// 255; ours have unit variance, so the weights are scaled as by He et al. (2015).
fn alexnet(mut net: Builder, classes: usize) -> Network {
    let pool = Layer::MaxPool { padding: 0 };
    let normalise_and_pool = [Layer::ResponseNorm, pool.clone()];
    let first = Filters { padding: 2, ..Filters::new(96, 11, 4) };
    let halves = |count, kernel| Filters { groups: 2, ..Filters::new(count, kernel, 1) };
    for (name, filters, after) in [
        ("conv1", first, &normalise_and_pool[..]),
        ("conv2", halves(256, 5), &normalise_and_pool[..]),
        ("conv3", Filters::new(384, 3, 1), &[]),
        ("conv4", halves(384, 3), &[]),
        ("conv5", halves(256, 3), &[pool]),
    ] {
        let conv = net.biased(name, filters);
        net.push(Layer::Conv(conv));
        after.iter().for_each(|layer| net.push(layer.clone()));
    }
    for name in ["fc6", "fc7"] {
        // Half of He's gain, since dropout doubles the variance.
        let linear = net.linear(name, 4096, 1.0);
        net.push(Layer::Conv(linear));
        net.push(Layer::Dropout);
    }
    net.head("fc8", classes)
}

/// He et al. (2016) as timm builds it: the stride is on a bottleneck's 3x3 convolution, and each
/// block's last norm starts at zero.
fn resnet(
    mut net: Builder,
    path_of: fn(usize, usize) -> Vec<Filters>,
    depths: [usize; 4],
    classes: usize,
) -> Network {
    let stem = net.normed("conv1", "bn1", Filters::new(64, 7, 2), 1.0);
    net.push(Layer::Conv(stem));
    net.push(Layer::MaxPool { padding: 1 });
    for (stage, depth) in depths.into_iter().enumerate() {
        for block in 0..depth {
            let stride = if stage > 0 && block == 0 { 2 } else { 1 };
            let name = format!("layer{}.{block}", stage + 1);
            residual_block(&mut net, &name, &path_of(64 << stage, stride));
        }
    }
    net.head("fc", classes)
}

fn basic_path(width: usize, stride: usize) -> Vec<Filters> {
    vec![Filters::new(width, 3, stride), Filters::new(width, 3, 1)]
}

fn bottleneck_path(width: usize, stride: usize) -> Vec<Filters> {
    vec![Filters::new(width, 1, 1), Filters::new(width, 3, stride), Filters::new(4 * width, 1, 1)]
}

pub fn residual_block(net: &mut Builder, name: &str, path: &[Filters]) {
    let input = net.shape;
    let stride = path.iter().map(|filters| filters.stride).product();
    let channels = path[path.len() - 1].count;
    let shortcut = (stride != 1 || channels != input.1).then(|| Conv {
        relu: false,
        ..net.normed(
            &format!("{name}.downsample.0"),
            &format!("{name}.downsample.1"),
            Filters::new(channels, 1, stride),
            1.0,
        )
    });
    net.shape = input;
    let path = (1..).zip(path).map(|(number, &filters)| {
        let scale = if number == path.len() { 0.0 } else { 1.0 };
        let (conv, norm) = (format!("{name}.conv{number}"), format!("{name}.bn{number}"));
        net.normed(&conv, &norm, filters, scale)
    });
    let path = path.collect();
    net.push(Layer::Residual { path, shortcut });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Precision;

    #[test]
    fn models_have_their_published_sizes() {
        for (architecture, parameters) in [
            (Architecture::AlexNet, 60_965_224),
            (Architecture::ResNet18, 11_689_512),
            (Architecture::ResNet34, 21_797_672),
            (Architecture::ResNet50, 25_557_032),
        ] {
            let spec =
                NetworkSpec { architecture, classes: 1000, side: 224, precision: Precision::F32 };
            let network = build(&spec).unwrap();
            assert_eq!(network.parameters, parameters, "{architecture}");
            assert!(network.convolutions().enumerate().all(|(at, conv)| at == conv.index));
        }
    }
}
