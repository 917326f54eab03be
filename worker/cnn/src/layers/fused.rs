//! Each tuned layer as a sequence of kernels, forward and backward.

use std::sync::{Arc, Mutex, MutexGuard};

use burn::backend::flex::FlexTensor;

use super::extension::{Fused, Value, dims, tensor, values, values_mut};
use crate::Gradient;
use crate::kernels::{Affine, Buffer, Cpu, Finish, Mask, Packed, Pooling, Shape};
use crate::network::{Conv, NORM_EPSILON, Norm};
use crate::spec::with_element;

/// A convolution's parameters, ready for the kernels.
pub struct ConvWeights<T> {
    conv: Conv,
    packed: Packed<T>,
    bias: Vec<f32>,
    /// Empty without a norm.
    scale: Vec<f32>,
}

impl<T: Value> ConvWeights<T> {
    pub fn new(cpu: &Cpu, conv: &Conv, parameters: &[f32], training: bool) -> Self {
        let shape = match conv.index {
            0 => Shape::stem(&conv.geometry),
            _ => Shape::new(&conv.geometry),
        };
        let backward = training && conv.index > 0;
        let scale = conv.norm.as_ref().map(|norm| parameters[norm.scale.clone()].to_vec());
        Self {
            conv: conv.clone(),
            packed: cpu.pack(&shape, &parameters[conv.weight.clone()], backward),
            bias: parameters[conv.bias.clone()].to_vec(),
            scale: scale.unwrap_or_default(),
        }
    }
}

/// The gradient that a lane's layers fill in. In inference there is none.
#[derive(Clone, Default)]
pub struct Sink(Arc<Mutex<Option<Gradient>>>);

impl Sink {
    pub fn new(gradient: Gradient) -> Self {
        Self(Arc::new(Mutex::new(Some(gradient))))
    }

    pub fn finish(self) -> Gradient {
        self.lock().take().expect("a training pass has a gradient")
    }

    fn with(&self, write: impl FnOnce(&mut Gradient)) {
        write(self.lock().as_mut().expect("a training pass has a gradient"));
    }

    fn lock(&self) -> MutexGuard<'_, Option<Gradient>> {
        self.0.lock().expect("a pass ends at its first panic")
    }
}

/// A [`Conv`], perhaps with the max pooling that follows it.
pub struct ConvLayer<T> {
    cpu: Arc<Cpu>,
    weights: Arc<ConvWeights<T>>,
    sink: Sink,
    /// Only behind a norm and a ReLU, with no residual.
    pooling: Option<Pooling>,
    kept: Kept<T>,
}

/// What a convolution's backward pass needs from its forward pass.
struct Kept<T> {
    has_residual: bool,
    /// The norm, and the bare convolution under it.
    normed: Option<(Affine, Buffer<T>)>,
    /// The output, where nothing else shows what the ReLU let through.
    y: Option<FlexTensor>,
    /// The places of the maxima, and the bare convolution there.
    maxima: Option<[Buffer<T>; 2]>,
}

impl<T: Value> ConvLayer<T> {
    pub fn new(
        cpu: Arc<Cpu>,
        weights: Arc<ConvWeights<T>>,
        sink: Sink,
        pooling: Option<Pooling>,
    ) -> Self {
        let kept = Kept { has_residual: false, normed: None, y: None, maxima: None };
        Self { cpu, weights, sink, pooling, kept }
    }

    fn convolve_and_normalise(
        &mut self,
        norm: &Norm,
        x: &[T],
        residual: Option<&[T]>,
    ) -> Buffer<T> {
        let (cpu, weights) = (&self.cpu, &self.weights);
        let (z, moments) = cpu.convolve_and_measure(&weights.packed, x);
        self.sink.with(|gradient| {
            gradient.set_statistics(norm, &moments.mean, &moments.variance, moments.count);
        });
        let affine = Affine::new(&moments, &weights.scale, &weights.bias, NORM_EPSILON);
        let y = match &self.pooling {
            None => cpu.normalise(&z, &affine, residual, weights.conv.relu),
            Some(pooling) => {
                let [y, places, winners] = cpu.normalise_and_pool(pooling, &z, &affine);
                self.kept.maxima = Some([places, winners]);
                y
            }
        };
        self.kept.normed = Some((affine, z));
        y
    }
}

impl<T: Value> Fused for ConvLayer<T> {
    fn forward(&mut self, x: &FlexTensor, residual: Option<&FlexTensor>) -> FlexTensor {
        let weights = self.weights.clone();
        let (conv, bias) = (&weights.conv, &weights.bias);
        let (residual, relu) = (residual.map(values), conv.relu);
        let y = match &conv.norm {
            Some(norm) => self.convolve_and_normalise(norm, values(x), residual),
            None => {
                let finish = Finish { bias, residual, relu };
                self.cpu.convolve(&weights.packed, values(x), finish)
            }
        };
        let [height, width] =
            self.pooling.map_or(conv.geometry.output(), |pooling| pooling.output());
        let y = tensor(y, [dims(x)[0], height, width, conv.geometry.filters]);
        self.kept.has_residual = residual.is_some();
        self.kept.y = (relu && (residual.is_some() || conv.norm.is_none())).then(|| y.clone());
        y
    }

    fn backward(
        mut self: Box<Self>,
        x: &FlexTensor,
        mut dy: FlexTensor,
        pending: Option<FlexTensor>,
    ) -> [Option<FlexTensor>; 2] {
        let (cpu, kept) = (&self.cpu, &mut self.kept);
        let ConvWeights { conv, packed, .. } = &*self.weights;
        let mask = match &kept.y {
            Some(y) => Mask::Output(values(y)),
            None if conv.relu => Mask::Normed,
            None => Mask::NoRelu,
        };
        let g = values_mut::<T>(&mut dy);
        let ([d_scale, d_bias], dz): (_, &[T]) =
            match (&mut kept.normed, self.pooling.zip(kept.maxima.as_ref())) {
                (Some((affine, z)), None) => (cpu.norm_backward(affine, mask, g, z), z),
                (Some((affine, z)), Some((pooling, [places, winners]))) => {
                    (cpu.pooled_norm_backward(&pooling, affine, [places, winners], g, z), z)
                }
                (None, _) => ([Vec::new(), cpu.bias_backward(conv.geometry.filters, mask, g)], g),
            };
        self.sink.with(|gradient| {
            if let Some(norm) = &conv.norm {
                gradient.set_values(norm.scale.clone(), &d_scale);
            }
            gradient.set_values(conv.bias.clone(), &d_bias);
            with_element!(gradient.precision(), G => {
                let dw = &mut gradient.values_mut::<G>()[conv.weight.clone()];
                cpu.weight_gradient(packed.shape(), values(x), dz, dw);
            });
        });
        let dx = (conv.index > 0).then(|| {
            let add = pending.is_some();
            let fresh = || tensor(cpu.pool.take::<T>(values::<T>(x).len()), dims(x));
            let mut dx = pending.unwrap_or_else(fresh);
            cpu.input_gradient(packed, dz, values_mut(&mut dx), add);
            dx
        });
        [dx, kept.has_residual.then_some(dy)]
    }
}

/// A layer without parameters, whose input goes nowhere else.
pub struct PlainLayer<T> {
    cpu: Arc<Cpu>,
    kind: Plain,
    /// Where max pooling found its maxima.
    places: Option<Buffer<T>>,
}

#[derive(Clone, Copy)]
pub enum Plain {
    MaxPool { padding: usize },
    ResponseNorm,
    Average,
}

impl<T> PlainLayer<T> {
    pub fn new(cpu: Arc<Cpu>, kind: Plain) -> Self {
        Self { cpu, kind, places: None }
    }
}

fn pooling(x: &FlexTensor, padding: usize) -> Pooling {
    let [_, height, width, channels] = dims(x);
    Pooling { input: [height, width], channels, padding }
}

impl<T: Value> Fused for PlainLayer<T> {
    fn forward(&mut self, x: &FlexTensor, _: Option<&FlexTensor>) -> FlexTensor {
        let [images, height, width, channels] = dims(x);
        match self.kind {
            Plain::MaxPool { padding } => {
                let pooling = pooling(x, padding);
                let [y, places] = self.cpu.max_pool(&pooling, values::<T>(x));
                self.places = Some(places);
                let [height, width] = pooling.output();
                tensor(y, [images, height, width, channels])
            }
            Plain::ResponseNorm => {
                tensor(self.cpu.response_norm(values::<T>(x), channels), dims(x))
            }
            Plain::Average => {
                let y = self.cpu.average(values::<T>(x), height * width, channels);
                tensor(y, [images, 1, 1, channels])
            }
        }
    }

    fn backward(
        self: Box<Self>,
        x: &FlexTensor,
        dy: FlexTensor,
        pending: Option<FlexTensor>,
    ) -> [Option<FlexTensor>; 2] {
        assert!(pending.is_none(), "only a convolution shares its input");
        let [_, height, width, channels] = dims(x);
        let dx: Buffer<T> = match self.kind {
            Plain::MaxPool { padding } => {
                let places = self.places.expect("the forward pass has run");
                self.cpu.max_pool_backward(&pooling(x, padding), &places, values(&dy))
            }
            Plain::ResponseNorm => {
                self.cpu.response_norm_backward(values(x), values(&dy), channels)
            }
            Plain::Average => self.cpu.average_backward(values(&dy), height * width, channels),
        };
        [Some(tensor(dx, dims(x))), None]
    }
}
