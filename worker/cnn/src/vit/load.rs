//! Reads a transformer's tensors, and folds all that is linear into its matrices.

use std::collections::BTreeMap;
use std::f32::consts::LOG2_E;

use rayon::prelude::*;
use safetensors::SafeTensors;

use super::{Block, Dimensions, EXPANSION, Linear, Model, PATCH, positions};
use crate::Error;
use crate::formats::{FLOATS, find, read_floats, reverse_axes};
use crate::kernels::{Cpu, Element, Geometry, HEAD_WIDTH, Isa, Shape};
use crate::layers::pixel_table;

const EMBEDDING: &str = "embeddings.patch_embeddings.projection";

/// Checks, from the header alone, that a file holds this model's tensors and no others.
pub fn check_weights(dimensions: Dimensions, bytes: &[u8]) -> Result<(), Error> {
    File::open(dimensions, bytes).map(drop)
}

/// Every tensor's name and shape.
pub(super) fn shapes(dimensions: Dimensions) -> BTreeMap<String, Vec<usize>> {
    let Dimensions { width, blocks, grid } = dimensions;
    let mut shapes = BTreeMap::from([
        ("embeddings.cls_token".into(), vec![1, 1, width]),
        ("embeddings.position_embeddings".into(), vec![1, 1 + grid * grid, width]),
    ]);
    let mut layers =
        vec![(EMBEDDING.into(), vec![width, 3, PATCH, PATCH]), ("layernorm".into(), vec![width])];
    for block in 0..blocks {
        let name = |part: &str| format!("encoder.layer.{block}.{part}");
        for part in ["attention.query", "attention.key", "attention.value", "output.dense"] {
            layers.push((name(&format!("attention.{part}")), vec![width, width]));
        }
        layers.push((name("mlp.fc1"), vec![EXPANSION * width, width]));
        layers.push((name("mlp.fc2"), vec![width, EXPANSION * width]));
        for half in [1, 2] {
            layers.push((name(&format!("norm{half}")), vec![width]));
            shapes.insert(name(&format!("layer_scale{half}.lambda1")), vec![width]);
        }
    }
    for (name, shape) in layers {
        shapes.insert(format!("{name}.bias"), vec![shape[0]]);
        shapes.insert(format!("{name}.weight"), shape);
    }
    shapes
}

struct File<'a> {
    tensors: SafeTensors<'a>,
    shapes: BTreeMap<String, Vec<usize>>,
}

impl<'a> File<'a> {
    fn open(dimensions: Dimensions, bytes: &'a [u8]) -> Result<Self, Error> {
        let (tensors, shapes) = (SafeTensors::deserialize(bytes)?, shapes(dimensions));
        for (name, shape) in &shapes {
            find(&tensors, name, shape, FLOATS)?;
        }
        // The mask token serves only in training.
        let unknown = |name: &&str| !shapes.contains_key(*name) && *name != "embeddings.mask_token";
        if let Some(name) = tensors.names().into_iter().filter(unknown).min() {
            return Err(Error::UnexpectedTensor { name: name.into() });
        }
        Ok(Self { tensors, shapes })
    }

    fn read(&self, name: &str) -> Result<Vec<f32>, Error> {
        read_floats(&self.tensors, name, &self.shapes[name])
    }

    fn layer(&self, name: &str) -> Result<Layer, Error> {
        let [weight, bias] = ["weight", "bias"].map(|part| self.read(&format!("{name}.{part}")));
        Ok(Layer { weight: weight?, bias: bias? })
    }

    fn block<T: Element>(&self, cpu: &Cpu, index: usize) -> Result<Block<T>, Error> {
        let layer = |part: &str| self.layer(&format!("encoder.layer.{index}.{part}"));
        let gamma = |half| self.read(&format!("encoder.layer.{index}.layer_scale{half}.lambda1"));
        let norm = layer("norm1")?;
        let [query, key, value] = ["query", "key", "value"]
            .map(|part| layer(&format!("attention.attention.{part}")).map(|it| it.after(&norm)));
        // Attention's own scale, and the change to a softmax in base two.
        let sharpness = vec![LOG2_E / (HEAD_WIDTH as f32).sqrt(); norm.bias.len()];
        Ok(Block {
            query: query?.times(&sharpness).pack(cpu, 1),
            key: key?.pack(cpu, 1),
            value: value?.pack(cpu, 1),
            mix: layer("attention.output.dense")?.times(&gamma(1)?).pack(cpu, 1),
            expand: layer("mlp.fc1")?.after(&layer("norm2")?).pack(cpu, 1),
            contract: layer("mlp.fc2")?.times(&gamma(2)?).pack(cpu, 1),
        })
    }
}

/// A linear layer, whose weight is `[outputs, inputs]`, or a norm's scale and shift.
struct Layer {
    weight: Vec<f32>,
    bias: Vec<f32>,
}

impl Layer {
    fn rows(&mut self) -> impl Iterator<Item = (&mut [f32], &mut f32)> {
        let inputs = self.weight.len() / self.bias.len();
        self.weight.chunks_mut(inputs).zip(&mut self.bias)
    }

    /// Takes over the scale and shift of the norm before it.
    fn after(mut self, norm: &Layer) -> Self {
        for (row, bias) in self.rows() {
            *bias += row.iter().zip(&norm.bias).map(|(weight, shift)| weight * shift).sum::<f32>();
            row.iter_mut().zip(&norm.weight).for_each(|(weight, scale)| *weight *= scale);
        }
        self
    }

    /// Multiplies each output by its factor.
    fn times(mut self, factors: &[f32]) -> Self {
        for ((row, bias), factor) in self.rows().zip(factors) {
            row.iter_mut().chain([bias]).for_each(|value| *value *= factor);
        }
        self
    }

    /// As a convolution that covers an input of this side.
    fn pack<T: Element>(self, cpu: &Cpu, side: usize) -> Linear<T> {
        let (filters, pixels) = (self.bias.len(), side * side);
        let channels = self.weight.len() / filters / pixels;
        let (input, kernel) = ([side; 2], [side; 2]);
        let geometry =
            Geometry { input, channels, filters, kernel, stride: 1, padding: 0, groups: 1 };
        let mut weights = vec![0.0; self.weight.len()];
        reverse_axes(&self.weight, [filters, channels, pixels], &mut weights);
        Linear { weights: cpu.pack(&Shape::new(&geometry), &weights, false), bias: self.bias }
    }
}

impl<T: Element> Model<T> {
    pub(super) fn load(
        dimensions: Dimensions,
        side: usize,
        isa: Isa,
        bytes: &[u8],
    ) -> Result<Self, Error> {
        let (file, cpu) = (File::open(dimensions, bytes)?, Cpu::new(isa));
        let Dimensions { width, blocks, grid } = dimensions;
        let stored = file.read("embeddings.position_embeddings")?;
        let mut start = file.read("embeddings.cls_token")?;
        start.iter_mut().zip(&stored).for_each(|(token, position)| *token += position);
        start.extend(positions::resize(&stored[width..], grid, side / PATCH));
        let blocks = (0..blocks).into_par_iter().map(|index| file.block(&cpu, index));
        let Layer { weight: scale, bias: shift } = file.layer("layernorm")?;
        Ok(Self {
            blocks: blocks.collect::<Result<_, _>>()?,
            embedding: file.layer(EMBEDDING)?.pack(&cpu, PATCH),
            pixel_table: pixel_table(),
            cpu,
            side,
            width,
            start,
            scale,
            shift,
        })
    }
}
