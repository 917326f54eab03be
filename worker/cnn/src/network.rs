//! A network as data: its layers, and where their tensors lie in two flat arrays.
//!
//! One array holds the parameters, the other the norms' running statistics. Weights are stored
//! `[kernel height, kernel width, channels / groups, filters]`. A linear layer is a convolution
//! whose kernel covers its whole input.

use std::ops::Range;

use crate::kernels::{Geometry, slide};
use crate::{Error, Precision};

pub const NORM_EPSILON: f32 = 1e-5;

#[derive(Clone, Debug)]
pub struct Network {
    pub side: usize,
    pub classes: usize,
    pub precision: Precision,
    pub layers: Vec<Layer>,
    /// In the order of their places in each array.
    pub tensors: Vec<TensorSpec>,
    pub parameters: usize,
    pub statistics: usize,
}

#[derive(Clone, Debug)]
pub enum Layer {
    Conv(Conv),
    /// The last convolution of `path` adds the input, or `shortcut` of it, before its ReLU.
    Residual {
        path: Vec<Conv>,
        shortcut: Option<Conv>,
    },
    /// Over 3x3 windows at stride 2.
    MaxPool {
        padding: usize,
    },
    /// Krizhevsky's normalisation across neighbouring channels.
    ResponseNorm,
    /// Drops half of the values in training, and doubles the rest.
    Dropout,
    /// The mean over all pixels. From here on values are f32, whatever the precision.
    Average,
}

/// A convolution, then a bias or a batch norm, then perhaps a residual and a ReLU.
#[derive(Clone, Debug)]
pub struct Conv {
    /// Its position in [`Network::convolutions`].
    pub index: usize,
    pub geometry: Geometry,
    pub precision: Precision,
    pub weight: Range<usize>,
    /// The bias, or the norm's shift.
    pub bias: Range<usize>,
    pub norm: Option<Norm>,
    pub relu: bool,
}

#[derive(Clone, Debug)]
pub struct Norm {
    /// Among the parameters.
    pub scale: Range<usize>,
    /// Among the statistics.
    pub mean: Range<usize>,
    /// Among the statistics.
    pub variance: Range<usize>,
}

#[derive(Clone, Debug)]
pub struct TensorSpec {
    /// As in timm.
    pub name: String,
    /// As in timm.
    pub shape: Vec<usize>,
    pub role: Role,
    pub place: Range<usize>,
    pub init: Init,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// The only role that decays.
    Weight(Geometry),
    /// A bias, or a norm's scale or shift.
    PerChannel,
    Statistic,
}

#[derive(Clone, Copy, Debug)]
pub enum Init {
    Constant(f32),
    /// Uniform around zero, with this variance.
    Variance(f32),
}

impl Network {
    pub fn convolutions(&self) -> impl Iterator<Item = &Conv> {
        self.layers.iter().flat_map(|layer| {
            let (first, rest) = match layer {
                Layer::Conv(conv) => (Some(conv), &[][..]),
                Layer::Residual { path, shortcut } => (shortcut.as_ref(), &path[..]),
                _ => (None, &[][..]),
            };
            first.into_iter().chain(rest)
        })
    }

    /// Every tensor but the weight and bias that give the logits.
    pub fn backbone(&self) -> &[TensorSpec] {
        &self.tensors[..self.tensors.len() - 2]
    }

    /// Ends at [`Layer::Average`], whose channels stand for the classes. The other tensors keep
    /// their places.
    pub fn without_head(mut self) -> Self {
        let Some(Layer::Conv(head)) = self.layers.pop() else { panic!("a network has one head") };
        self.tensors.truncate(self.backbone().len());
        (self.classes, self.parameters) = (head.geometry.channels, head.weight.start);
        self
    }

    /// The same layers with each norm left out and its shift as the bias.
    pub fn without_norms(mut self) -> Self {
        for layer in &mut self.layers {
            match layer {
                Layer::Conv(conv) => conv.norm = None,
                Layer::Residual { path, shortcut } => {
                    (path.iter_mut().chain(shortcut)).for_each(|conv| conv.norm = None);
                }
                _ => {}
            }
        }
        self
    }

    pub fn image_bytes(&self) -> usize {
        self.side * self.side * 3
    }

    pub fn count_images(&self, pixels: &[u8]) -> Result<usize, Error> {
        count_images(pixels, self.side)
    }
}

/// In RGB `[images, side, side, 3]`.
pub fn count_images(pixels: &[u8], side: usize) -> Result<usize, Error> {
    if !pixels.len().is_multiple_of(side * side * 3) {
        return Err(Error::Pixels { bytes: pixels.len(), side });
    }
    Ok(pixels.len() / (side * side * 3))
}

/// A convolution apart from its input.
#[derive(Clone, Copy)]
pub struct Filters {
    pub count: usize,
    pub kernel: usize,
    pub stride: usize,
    pub padding: usize,
    pub groups: usize,
}

impl Filters {
    /// One group, padded by half the kernel.
    pub fn new(count: usize, kernel: usize, stride: usize) -> Self {
        Self { count, kernel, stride, padding: kernel / 2, groups: 1 }
    }
}

/// Lays out a network layer by layer, following the shape of its activations.
pub struct Builder {
    network: Network,
    convolutions: usize,
    precision: Precision,
    /// The side and channels of the next layer's input.
    pub shape: (usize, usize),
}

impl Builder {
    pub fn new(side: usize, precision: Precision) -> Self {
        Self {
            network: Network {
                side,
                classes: 0,
                precision,
                layers: Vec::new(),
                tensors: Vec::new(),
                parameters: 0,
                statistics: 0,
            },
            convolutions: 0,
            precision,
            shape: (side, 3),
        }
    }

    pub fn push(&mut self, layer: Layer) {
        match layer {
            Layer::MaxPool { padding } => self.shape.0 = slide(self.shape.0, 3, 2, padding),
            Layer::Average => (self.shape.0, self.precision) = (1, Precision::F32),
            _ => {}
        }
        self.network.layers.push(layer);
    }

    /// A convolution with a bias and a ReLU, initialised to keep its input's variance.
    pub fn biased(&mut self, name: &str, filters: Filters) -> Conv {
        let geometry = self.advance(filters);
        let fan_in = filters.kernel.pow(2) * geometry.channels / filters.groups;
        self.with_bias(name, geometry, conv_shape(&geometry), 2.0 / fan_in as f32)
    }

    /// A linear layer with a ReLU, whose weights have variance `gain / inputs`.
    pub fn linear(&mut self, name: &str, outputs: usize, gain: f32) -> Conv {
        let (side, channels) = self.shape;
        let geometry = self.advance(Filters { padding: 0, ..Filters::new(outputs, side, 1) });
        let inputs = side * side * channels;
        self.with_bias(name, geometry, vec![outputs, inputs], gain / inputs as f32)
    }

    /// A convolution with a batch norm whose scale starts at `scale`, and a ReLU.
    pub fn normed(&mut self, name: &str, norm: &str, filters: Filters, scale: f32) -> Conv {
        let geometry = self.advance(filters);
        let fan_out = filters.kernel.pow(2) * filters.count;
        let weight = self.weight(name, geometry, conv_shape(&geometry), 2.0 / fan_out as f32);
        let scale = self.vector(format!("{norm}.weight"), Role::PerChannel, scale);
        let bias = self.vector(format!("{norm}.bias"), Role::PerChannel, 0.0);
        let norm = Norm {
            scale,
            mean: self.vector(format!("{norm}.running_mean"), Role::Statistic, 0.0),
            variance: self.vector(format!("{norm}.running_var"), Role::Statistic, 1.0),
        };
        self.conv(geometry, weight, bias, Some(norm))
    }

    /// Ends the network with the average over pixels and a linear layer.
    pub fn head(mut self, name: &str, classes: usize) -> Network {
        self.push(Layer::Average);
        let head = self.linear(name, classes, 1.0 / 3.0);
        self.push(Layer::Conv(Conv { relu: false, ..head }));
        self.network.classes = classes;
        self.network
    }

    fn advance(&mut self, filters: Filters) -> Geometry {
        let geometry = Geometry {
            input: [self.shape.0; 2],
            channels: self.shape.1,
            filters: filters.count,
            kernel: [filters.kernel; 2],
            stride: filters.stride,
            padding: filters.padding,
            groups: filters.groups,
        };
        self.shape = (geometry.output()[0], filters.count);
        geometry
    }

    fn with_bias(
        &mut self,
        name: &str,
        geometry: Geometry,
        shape: Vec<usize>,
        variance: f32,
    ) -> Conv {
        let weight = self.weight(name, geometry, shape, variance);
        let bias = self.vector(format!("{name}.bias"), Role::PerChannel, 0.0);
        self.conv(geometry, weight, bias, None)
    }

    fn conv(
        &mut self,
        geometry: Geometry,
        weight: Range<usize>,
        bias: Range<usize>,
        norm: Option<Norm>,
    ) -> Conv {
        self.convolutions += 1;
        Conv {
            index: self.convolutions - 1,
            geometry,
            precision: self.precision,
            weight,
            bias,
            norm,
            relu: true,
        }
    }

    fn weight(
        &mut self,
        name: &str,
        geometry: Geometry,
        shape: Vec<usize>,
        variance: f32,
    ) -> Range<usize> {
        let name = format!("{name}.weight");
        self.tensor(name, shape, Role::Weight(geometry), Init::Variance(variance))
    }

    fn vector(&mut self, name: String, role: Role, value: f32) -> Range<usize> {
        self.tensor(name, vec![self.shape.1], role, Init::Constant(value))
    }

    fn tensor(&mut self, name: String, shape: Vec<usize>, role: Role, init: Init) -> Range<usize> {
        let end = match role {
            Role::Statistic => &mut self.network.statistics,
            _ => &mut self.network.parameters,
        };
        let place = *end..*end + shape.iter().product::<usize>();
        *end = place.end;
        self.network.tensors.push(TensorSpec { name, shape, role, place: place.clone(), init });
        place
    }
}

fn conv_shape(geometry: &Geometry) -> Vec<usize> {
    let [height, width, channels, filters] = geometry.weight_shape();
    vec![filters, channels, height, width]
}
