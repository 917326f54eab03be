//! Runs a [`Network`] on burn tensors, over a few fused layers that come in two forms.
//!
//! The [`reference`] form is made of stock burn operations and runs on any device. The [`tuned`]
//! form calls the CPU kernels through a backend extension. Activations are
//! `[images, height, width, channels]` in both.

mod extension;
mod fused;
pub mod reference;
#[cfg(test)]
mod tests;
pub mod trial;
mod tuned;

use std::array::from_fn;

use burn::tensor::{DType, Tensor, TensorData};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::device::burn_device;
use crate::kernels::{Element, Isa};
use crate::loss::{Loss, cross_entropy};
use crate::network::{Conv, Layer, Network};
use crate::{Device, Error, Gradient, Lane, Precision, Targets, boxes::box_loss, cuda};

/// ImageNet's, of RGB values from 0 to 1.
pub const PIXEL_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
pub const PIXEL_DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// A network's parameters, held in the form that one device computes with.
pub trait Engine: Send {
    /// Replaces the parameters. It must be called before anything else.
    fn load(&mut self, network: &Network, parameters: &[f32]);

    /// Fills `gradient` from a lane of at least one sample.
    fn gradient(
        &self,
        network: &Network,
        lane: &Lane,
        label_smoothing: f32,
        gradient: Gradient,
    ) -> Result<Gradient, Error>;

    /// `[images, classes]`, from a network without norms.
    fn logits(&self, network: &Network, pixels: &[u8]) -> Result<Vec<f32>, Error>;
}

/// Whether an engine will be asked for gradients.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Training,
    Inference,
}

/// The form of the layers that a device runs.
pub enum Form {
    /// The host holds the state, and gets each result back.
    Burn(Box<dyn Engine>),
    /// Those of [`cuda`], on the GPU of this number.
    Cuda(usize),
}

pub fn form(device: Device, isa: Isa, purpose: Purpose, network: &Network) -> Result<Form, Error> {
    match device {
        Device::Cpu => Ok(Form::Burn(Box::new(tuned::Tuned::new(isa, purpose)))),
        Device::Cuda(index) => gpu_form(index, network.precision, network.statistics > 0),
    }
}

/// A GPU whose tuned layers disagree with the reference runs the reference, if this build has it.
pub fn gpu_form(index: usize, precision: Precision, has_norms: bool) -> Result<Form, Error> {
    let Err(fault) = cuda::agrees(index, precision, has_norms)? else {
        return Ok(Form::Cuda(index));
    };
    let device = Device::Cuda(index);
    let unavailable = |reason| Error::Unavailable { device, reason: format!("{fault}; {reason}") };
    let gpu = burn_device(index).map_err(unavailable)?;
    tracing::warn!("{device} runs the slow reference layers, since {fault}");
    Ok(Form::Burn(Box::new(reference::Reference::new(gpu))))
}

/// The fused layers, for one pass through a network.
trait Layers {
    /// Normalises RGB bytes into the first convolution's input.
    fn input(&mut self, network: &Network, pixels: &[u8]) -> Tensor<4>;
    fn conv(&mut self, conv: &Conv, x: Tensor<4>, residual: Option<Tensor<4>>) -> Tensor<4>;
    fn max_pool(&mut self, x: Tensor<4>, padding: usize) -> Tensor<4>;
    fn response_norm(&mut self, x: Tensor<4>) -> Tensor<4>;
    fn average(&mut self, x: Tensor<4>) -> Tensor<4>;

    fn conv_and_pool(&mut self, conv: &Conv, x: Tensor<4>, padding: usize) -> Tensor<4> {
        let y = self.conv(conv, x, None);
        self.max_pool(y, padding)
    }
}

/// The logits, `[images, 1, 1, classes]`. Dropout applies where there are seeds.
fn forward(
    layers: &mut impl Layers,
    network: &Network,
    pixels: &[u8],
    dropout_seeds: Option<&[u64]>,
) -> Tensor<4> {
    let mut x = layers.input(network, pixels);
    let mut rest = network.layers.iter().enumerate().peekable();
    while let Some((position, layer)) = rest.next() {
        x = match layer {
            Layer::Conv(conv) => match rest.peek() {
                Some(&(_, &Layer::MaxPool { padding })) => {
                    rest.next();
                    layers.conv_and_pool(conv, x, padding)
                }
                _ => layers.conv(conv, x, None),
            },
            Layer::Residual { path, shortcut } => {
                let residual = match shortcut {
                    Some(conv) => layers.conv(conv, x.clone(), None),
                    None => x.clone(),
                };
                let (last, others) = path.split_last().expect("a block has convolutions");
                let x = others.iter().fold(x, |x, conv| layers.conv(conv, x, None));
                layers.conv(last, x, Some(residual))
            }
            Layer::MaxPool { padding } => layers.max_pool(x, *padding),
            Layer::ResponseNorm => layers.response_norm(x),
            Layer::Dropout => match dropout_seeds {
                Some(seeds) => dropout(x, seeds, position),
                None => x,
            },
            Layer::Average => layers.average(x),
        };
    }
    x
}

/// A lane's loss, and a scalar with the same gradient to differentiate.
fn objective(
    layers: &mut impl Layers,
    network: &Network,
    lane: &Lane,
    label_smoothing: f32,
) -> Result<(Loss, Tensor<1>), Error> {
    let logits = forward(layers, network, lane.pixels, Some(lane.dropout_seeds));
    let outputs = download(logits.clone())?;
    let loss = match lane.targets {
        Targets::Classes(labels) => cross_entropy(&outputs, labels, label_smoothing),
        Targets::Boxes(boxes) => box_loss(&outputs, boxes),
    };
    let slopes = TensorData::new(loss.gradient.clone(), logits.dims());
    let slopes = Tensor::from_data(slopes, (&logits.device(), DType::F32));
    Ok((loss, (logits * slopes).sum()))
}

/// 0 or 2 for each value of a sample. They depend on its seed and the layer's position alone.
pub fn dropout_factors(seed: u64, layer: usize) -> impl Iterator<Item = u8> {
    let mut rng = ChaCha8Rng::seed_from_u64(seed);
    rng.set_stream(layer as u64);
    std::iter::repeat_with(move || (rng.next_u32() & 2) as u8)
}

fn dropout(x: Tensor<4>, seeds: &[u64], layer: usize) -> Tensor<4> {
    let [_, height, width, channels] = x.dims();
    let factors = |&seed| dropout_factors(seed, layer).take(height * width * channels);
    let mask = Vec::from_iter(seeds.iter().flat_map(factors).map(f32::from));
    let mask = Tensor::from_data(TensorData::new(mask, x.dims()), (&x.device(), x.dtype()));
    x * mask
}

/// For each channel, what each byte becomes.
pub fn pixel_table<T: Element>() -> [[T; 256]; 3] {
    from_fn(|channel| from_fn(|byte| T::narrow(normalise(byte as u8, channel))))
}

fn normalise(byte: u8, channel: usize) -> f32 {
    (f32::from(byte) / 255.0 - PIXEL_MEAN[channel]) / PIXEL_DEVIATION[channel]
}

fn dtype(precision: Precision) -> DType {
    match precision {
        Precision::F32 => DType::F32,
        Precision::Bf16 => DType::BF16,
    }
}

fn download<const D: usize>(tensor: Tensor<D>) -> Result<Vec<f32>, Error> {
    (tensor.try_into_vec_as()).map_err(|error| Error::Execution(Box::new(error)))
}
