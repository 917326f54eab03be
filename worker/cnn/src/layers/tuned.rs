//! The engine for CPUs: the layers of [`super::fused`], on burn's `flex` back end.

use std::any::Any;
use std::sync::Arc;

use burn::backend::Flex;
use burn::tensor::{DType, Tensor};
use rayon::prelude::*;

use super::extension::{Value, apply, tensor};
use super::fused::{ConvLayer, ConvWeights, Plain, PlainLayer, Sink};
use super::{Engine, Layers, Purpose, download, forward, objective, pixel_table};
use crate::kernels::{Cpu, Isa, Pooling};
use crate::network::{Conv, Network};
use crate::spec::with_element;
use crate::{Error, Gradient, Lane, Precision};

/// Inference takes this many images at a time, which bounds its memory.
const INFERENCE_IMAGES: usize = 16;

pub struct Tuned {
    cpu: Arc<Cpu>,
    purpose: Purpose,
    /// For each convolution, the [`ConvWeights`] of its precision.
    weights: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Tuned {
    pub fn new(isa: Isa, purpose: Purpose) -> Self {
        Self { cpu: Arc::new(Cpu::new(isa)), purpose, weights: Vec::new() }
    }
}

impl Engine for Tuned {
    fn load(&mut self, network: &Network, parameters: &[f32]) {
        // First, so that the new weights take the memory of the old.
        self.weights.clear();
        let training = self.purpose == Purpose::Training;
        for conv in network.convolutions() {
            self.weights.push(with_element!(conv.precision, T => {
                Arc::new(ConvWeights::<T>::new(&self.cpu, conv, parameters, training))
            }));
        }
    }

    fn gradient(
        &self,
        network: &Network,
        lane: &Lane,
        label_smoothing: f32,
        gradient: Gradient,
    ) -> Result<Gradient, Error> {
        let mut pass = Pass { engine: self, sink: Sink::new(gradient) };
        let (loss, objective) = objective(&mut pass, network, lane, label_smoothing)?;
        objective.backward();
        let mut gradient = pass.sink.finish();
        gradient.set_score(loss.sum, loss.correct);
        Ok(gradient)
    }

    fn logits(&self, network: &Network, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let mut pass = Pass { engine: self, sink: Sink::default() };
        let mut logits = Vec::new();
        for pixels in pixels.chunks(INFERENCE_IMAGES * network.image_bytes()) {
            logits.extend(download(forward(&mut pass, network, pixels, None))?);
        }
        Ok(logits)
    }
}

struct Pass<'a> {
    engine: &'a Tuned,
    sink: Sink,
}

impl Pass<'_> {
    /// The images with the margin that [`crate::kernels::Shape::stem`] asks for.
    fn padded<T: Value>(&self, side: usize, padding: usize, pixels: &[u8]) -> Tensor<4> {
        let (height, width) = (side + 2 * padding, side + 2 * padding + 1);
        let images = pixels.len() / (side * side * 3);
        let table = pixel_table::<T>();
        let mut values = self.engine.cpu.pool.take::<T>(images * height * width * 3);
        values.par_chunks_mut(width * 3).with_min_len(32).enumerate().for_each(|(row, to)| {
            to.fill(T::narrow(0.0));
            let Some(y) = (row % height).checked_sub(padding).filter(|&y| y < side) else {
                return;
            };
            let from = &pixels[(row / height * side + y) * side * 3..][..side * 3];
            let to = to[padding * 3..].as_chunks_mut::<3>().0;
            for (to, from) in to.iter_mut().zip(from.as_chunks::<3>().0) {
                *to = std::array::from_fn(|channel| table[channel][usize::from(from[channel])]);
            }
        });
        Tensor::from_primitive::<Flex>(tensor(values, [images, height, width, 3]))
    }

    fn fused(
        &self,
        conv: &Conv,
        pooling: Option<Pooling>,
        x: Tensor<4>,
        residual: Option<Tensor<4>>,
    ) -> Tensor<4> {
        let (cpu, weights) = (self.engine.cpu.clone(), self.engine.weights[conv.index].clone());
        with_element!(conv.precision, T => {
            let weights = weights.downcast::<ConvWeights<T>>().expect("loaded for this network");
            apply(ConvLayer::new(cpu, weights, self.sink.clone(), pooling), x, residual)
        })
    }

    fn plain(&self, kind: Plain, x: Tensor<4>) -> Tensor<4> {
        let precision = match x.dtype() {
            DType::BF16 => Precision::Bf16,
            _ => Precision::F32,
        };
        let cpu = self.engine.cpu.clone();
        with_element!(precision, T => apply(PlainLayer::<T>::new(cpu, kind), x, None))
    }
}

impl Layers for Pass<'_> {
    fn input(&mut self, network: &Network, pixels: &[u8]) -> Tensor<4> {
        let stem = network.convolutions().next().expect("a network has layers");
        let padding = stem.geometry.padding;
        let x = with_element!(stem.precision, T => self.padded::<T>(network.side, padding, pixels));
        match self.engine.purpose {
            // The parameters are not in the graph, so it is the input that has it recorded.
            Purpose::Training => x.autodiff().require_grad(),
            Purpose::Inference => x,
        }
    }

    fn conv(&mut self, conv: &Conv, x: Tensor<4>, residual: Option<Tensor<4>>) -> Tensor<4> {
        self.fused(conv, None, x, residual)
    }

    fn conv_and_pool(&mut self, conv: &Conv, x: Tensor<4>, padding: usize) -> Tensor<4> {
        if conv.norm.is_none() || !conv.relu {
            let y = self.conv(conv, x, None);
            return self.max_pool(y, padding);
        }
        let pooling =
            Pooling { input: conv.geometry.output(), channels: conv.geometry.filters, padding };
        self.fused(conv, Some(pooling), x, None)
    }

    fn max_pool(&mut self, x: Tensor<4>, padding: usize) -> Tensor<4> {
        self.plain(Plain::MaxPool { padding }, x)
    }

    fn response_norm(&mut self, x: Tensor<4>) -> Tensor<4> {
        self.plain(Plain::ResponseNorm, x)
    }

    fn average(&mut self, x: Tensor<4>) -> Tensor<4> {
        self.plain(Plain::Average, x)
    }
}
