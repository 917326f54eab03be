//! The layers in stock burn operations. The tuned layers of CPUs and GPUs are held to them.
//!
//! In mixed precision, values are rounded to bf16 at the same points as in the tuned layers.

use std::collections::BTreeMap;
use std::ops::Range;

use burn::tensor::activation::relu;
use burn::tensor::module::{batch_norm_train, conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions, PadMode};
use burn::tensor::{DType, Device, Tensor, TensorData};

use super::{Engine, Layers, download, dtype, forward, normalise, objective};
use crate::kernels::response;
use crate::network::{Conv, NORM_EPSILON, Network, Norm, Role};
use crate::{Error, Gradient, Lane};

const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// Flat tensors, by where they start among the parameters.
type Parameters = BTreeMap<usize, Tensor<1>>;

pub struct Reference {
    device: Device,
    parameters: Parameters,
}

impl Reference {
    pub fn new(device: Device) -> Self {
        Self { device, parameters: Parameters::new() }
    }
}

impl Engine for Reference {
    fn load(&mut self, network: &Network, parameters: &[f32]) {
        for spec in network.tensors.iter().filter(|spec| spec.role != Role::Statistic) {
            let values = TensorData::from(&parameters[spec.place.clone()]);
            let tensor = Tensor::from_data(values, (&self.device, DType::F32));
            self.parameters.insert(spec.place.start, tensor);
        }
    }

    fn gradient(
        &self,
        network: &Network,
        lane: &Lane,
        label_smoothing: f32,
        mut gradient: Gradient,
    ) -> Result<Gradient, Error> {
        let tracked: Parameters = (self.parameters.iter())
            .map(|(&start, tensor)| (start, tensor.clone().autodiff().require_grad()))
            .collect();
        let mut pass = Pass {
            device: self.device.clone().autodiff(),
            parameters: &tracked,
            statistics: Vec::new(),
        };
        let (loss, objective) = objective(&mut pass, network, lane, label_smoothing)?;
        let mut slopes = objective.backward();

        gradient.set_score(loss.sum, loss.correct);
        for (&start, tensor) in &tracked {
            let slope = tensor.grad_remove(&mut slopes);
            let values = download(slope.expect("every parameter reaches the loss"))?;
            gradient.set_values(start..start + values.len(), &values);
        }
        for batch in pass.statistics {
            let (mean, variance) = (download(batch.mean)?, download(batch.variance)?);
            gradient.set_statistics(&batch.norm, &mean, &variance, batch.count);
        }
        Ok(gradient)
    }

    fn logits(&self, network: &Network, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let mut pass = Pass {
            device: self.device.clone(),
            parameters: &self.parameters,
            statistics: Vec::new(),
        };
        download(forward(&mut pass, network, pixels, None))
    }
}

struct Pass<'a> {
    device: Device,
    parameters: &'a Parameters,
    statistics: Vec<BatchStatistics>,
}

struct BatchStatistics {
    norm: Norm,
    mean: Tensor<1>,
    variance: Tensor<1>,
    count: usize,
}

impl Pass<'_> {
    fn parameter(&self, place: &Range<usize>) -> Tensor<1> {
        self.parameters[&place.start].clone()
    }

    /// `[images, filters, height, width]`, from weights rounded to the precision of `x`.
    fn convolve(&self, conv: &Conv, x: Tensor<4>) -> Tensor<4> {
        let geometry = &conv.geometry;
        // Sums are rounded before a norm, but only after a bias.
        let sums = if conv.norm.is_some() { x.dtype() } else { DType::F32 };
        let weight = self.parameter(&conv.weight).cast(x.dtype()).cast(sums);
        let x = x.cast(sums);
        if geometry.is_linear() {
            let (images, inputs) = (x.dims()[0], conv.weight.len() / geometry.filters);
            let weight = weight.reshape([inputs, geometry.filters]);
            let product = x.reshape([images, inputs]).matmul(weight);
            return product.reshape([images, geometry.filters, 1, 1]);
        }
        let weight = weight.reshape(geometry.weight_shape()).permute([3, 2, 0, 1]);
        let (stride, padding) = ([geometry.stride; 2], [geometry.padding; 2]);
        let options = ConvOptions::new(stride, padding, [1; 2], geometry.groups);
        conv2d(x.permute(CHANNELS_FIRST), weight, None, options)
    }
}

impl Layers for Pass<'_> {
    fn input(&mut self, network: &Network, pixels: &[u8]) -> Tensor<4> {
        let shape = [pixels.len() / network.image_bytes(), network.side, network.side, 3];
        let values = (pixels.iter().enumerate()).map(|(at, &byte)| normalise(byte, at % 3));
        let values = TensorData::new(values.collect(), shape);
        Tensor::from_data(values, (&self.device, dtype(network.precision)))
    }

    fn conv(&mut self, conv: &Conv, x: Tensor<4>, residual: Option<Tensor<4>>) -> Tensor<4> {
        let z = self.convolve(conv, x).cast(DType::F32);
        let [images, filters, height, width] = z.dims();
        let bias = self.parameter(&conv.bias);
        let y = match &conv.norm {
            None => z + bias.reshape([1, filters, 1, 1]),
            Some(norm) => {
                let scale = self.parameter(&norm.scale);
                let normed = batch_norm_train(z, scale, bias, NORM_EPSILON.into());
                self.statistics.push(BatchStatistics {
                    norm: norm.clone(),
                    mean: normed.mean,
                    variance: normed.variance,
                    count: images * height * width,
                });
                normed.output
            }
        };
        let mut y = y.permute(CHANNELS_LAST);
        if let Some(residual) = residual {
            y = y + residual.cast(DType::F32);
        }
        if conv.relu {
            y = relu(y);
        }
        y.cast(dtype(conv.precision))
    }

    fn max_pool(&mut self, x: Tensor<4>, padding: usize) -> Tensor<4> {
        let options = MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([padding; 2]);
        max_pool2d(x.permute(CHANNELS_FIRST), options).permute(CHANNELS_LAST)
    }

    fn response_norm(&mut self, x: Tensor<4>) -> Tensor<4> {
        let (stored, channels) = (x.dtype(), x.dims()[3]);
        let x = x.cast(DType::F32);
        let reach = response::REACH;
        let squares = (x.clone() * x.clone()).pad([(reach, reach)], PadMode::Constant(0.0));
        let window = |start| squares.clone().narrow(3, start, channels);
        let sums = (1..=2 * reach).fold(window(0), |sum, start| sum + window(start));
        (x * (sums * response::ALPHA + response::K).powf_scalar(-response::BETA)).cast(stored)
    }

    fn average(&mut self, x: Tensor<4>) -> Tensor<4> {
        x.cast(DType::F32).mean_dims(&[1, 2])
    }
}
