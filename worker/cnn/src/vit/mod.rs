//! DINOv2 (Oquab et al., 2023), a vision transformer (Dosovitskiy et al., 2020), for inference.
//!
//! ```text
//! x = [class token; patches · E] + positions
//! x += γ₁ · attention(norm(x));  x += γ₂ · W₂ GELU(W₁ norm(x))      for each block
//! vector = norm(x)[class token]
//! ```
//!
//! The result is the authors', but [`load`] folds each norm's scale and shift, and each γ, into a
//! linear layer, and the last block works out only the class token. `x` is f32 in either precision.

mod load;
mod positions;
#[cfg(test)]
mod tests;

use rayon::prelude::*;

use crate::kernels::{Cpu, Element, Isa, Output, Packed};
use crate::network::count_images;
use crate::spec::with_element;
use crate::{Error, Precision};

pub use load::check_weights;

/// A patch's side, in pixels.
const PATCH: usize = 14;
const PATCH_VALUES: usize = PATCH * PATCH * 3;
/// How much wider a block's hidden layer is than a token.
const EXPANSION: usize = 4;

#[derive(Clone, Copy)]
pub struct Dimensions {
    /// A token's channels.
    pub width: usize,
    blocks: usize,
    /// The patches a side that positions are stored for.
    grid: usize,
}

pub const DINOV2_SMALL: Dimensions = Dimensions { width: 384, blocks: 12, grid: 37 };

pub fn check_side(side: u32) -> Result<(), Error> {
    let valid = (28..=1022).contains(&side) && (side as usize).is_multiple_of(PATCH);
    let allowed = "a multiple of 14 from 28 to 1022";
    Error::require(valid, "the side of dinov2-small's crops", allowed, side.into())
}

/// A model in either precision.
pub trait Transformer: Send {
    /// From RGB `[images, side, side, 3]` to `[images, width]`.
    fn features(&self, pixels: &[u8]) -> Result<Vec<f32>, Error>;
}

/// Reads a safetensors file under the names of Hugging Face's `Dinov2Model`.
pub fn load(
    dimensions: Dimensions,
    side: usize,
    precision: Precision,
    isa: Isa,
    file: &[u8],
) -> Result<Box<dyn Transformer>, Error> {
    with_element!(precision, T => Ok(Box::new(Model::<T>::load(dimensions, side, isa, file)?)))
}

/// A thread takes one image at a time, so this many leave little of its time idle at the end.
pub fn images_in_a_pass() -> usize {
    16 * rayon::current_num_threads()
}

struct Model<T> {
    cpu: Cpu,
    side: usize,
    width: usize,
    pixel_table: [[T; 256]; 3],
    embedding: Linear<T>,
    /// `[tokens, width]`: the positions, with the class token added to the first.
    start: Vec<f32>,
    blocks: Vec<Block<T>>,
    /// The last norm's.
    scale: Vec<f32>,
    shift: Vec<f32>,
}

struct Block<T> {
    query: Linear<T>,
    key: Linear<T>,
    value: Linear<T>,
    mix: Linear<T>,
    expand: Linear<T>,
    contract: Linear<T>,
}

struct Linear<T> {
    weights: Packed<T>,
    bias: Vec<f32>,
}

impl<T: Element> Linear<T> {
    fn run(&self, x: &[T], output: Output<T>) {
        self.weights.multiply(x, &self.bias, output);
    }
}

impl<T: Element> Transformer for Model<T> {
    fn features(&self, pixels: &[u8]) -> Result<Vec<f32>, Error> {
        let mut vectors = vec![0.0; count_images(pixels, self.side)? * self.width];
        let images = pixels.par_chunks(self.side * self.side * 3);
        (images.zip(vectors.par_chunks_mut(self.width)).with_max_len(1))
            .for_each(|(image, vector)| self.describe(image, vector));
        Ok(vectors)
    }
}

impl<T: Element> Model<T> {
    fn describe(&self, image: &[u8], vector: &mut [f32]) {
        let (cpu, width, all) = (&self.cpu, self.width, self.start.len());
        let tokens = all / width;
        let mut x = cpu.pool.take::<f32>(all);
        x.copy_from_slice(&self.start);
        self.embed(image, &mut x[width..]);

        // Attention and the hidden layer take turns in one buffer, so that less cache is used.
        let attended = Cpu::attended_rows(tokens) * width;
        let mut shared = cpu.pool.take::<T>((all + 2 * attended).max(EXPANSION * all));
        let mut normed = cpu.pool.take::<T>(all);
        for (number, block) in (1..).zip(&self.blocks) {
            let wanted = if number == self.blocks.len() { width } else { all };
            cpu.standardise(&x, width, &mut normed);
            let (queries, rest) = shared.split_at_mut(wanted);
            let (keys, values) = rest[..2 * attended].split_at_mut(attended);
            block.query.run(&normed[..wanted], Output::Store(queries));
            for (layer, to) in [(&block.key, &mut *keys), (&block.value, &mut *values)] {
                layer.run(&normed, Output::Store(to));
                to[all..].fill(T::zeroed());
            }
            cpu.attend(queries, [keys, values], tokens, width);
            block.mix.run(queries, Output::Add(&mut x));

            let (normed, hidden) = (&mut normed[..wanted], &mut shared[..EXPANSION * wanted]);
            cpu.standardise(&x[..wanted], width, normed);
            block.expand.run(normed, Output::Gelu(hidden));
            block.contract.run(hidden, Output::Add(&mut x));
        }
        cpu.standardise(&x[..width], width, vector);
        for (value, (scale, shift)) in vector.iter_mut().zip(self.scale.iter().zip(&self.shift)) {
            *value = *value * scale + shift;
        }
    }

    /// Adds each patch's embedding to `x`, `[patches, width]`.
    fn embed(&self, image: &[u8], x: &mut [f32]) {
        let grid = self.side / PATCH;
        let mut patches = self.cpu.pool.take::<T>(image.len());
        for (run, from) in image.chunks_exact(PATCH * 3).enumerate() {
            let (y, column) = (run / grid, run % grid);
            let start = (y / PATCH * grid + column) * PATCH_VALUES + y % PATCH * PATCH * 3;
            let to = patches[start..].as_chunks_mut::<3>().0;
            for (to, from) in to.iter_mut().zip(from.as_chunks::<3>().0) {
                *to =
                    [0, 1, 2].map(|channel| self.pixel_table[channel][usize::from(from[channel])]);
            }
        }
        self.embedding.run(&patches, Output::Add(x));
    }
}
