//! Which pixels meet in a convolution, worked out once for each shape and number of images.
//!
//! Pixels are numbered through `[images, height, width]`. No plan holds a product with padding,
//! which would be a fifth of the work on a 7x7 map and two fifths on a 3x3 one.

use std::collections::HashMap;
use std::hash::Hash;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use super::Shape;
use super::tile::MAX_ROWS;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Direction {
    /// From the input to the output.
    Forward,
    /// From the output's gradient to the input's.
    Backward,
}

#[derive(Default)]
pub struct Plans {
    sweeps: Cache<(Shape, usize, Direction), Sweep>,
    chunks: Cache<(Shape, usize, usize), Vec<Chunk>>,
}

type Cache<K, V> = Mutex<HashMap<K, Arc<V>>>;

fn cached<K: Eq + Hash, V>(cache: &Cache<K, V>, key: K, make: impl FnOnce() -> V) -> Arc<V> {
    let mut cache = cache.lock().unwrap_or_else(PoisonError::into_inner);
    cache.entry(key).or_insert_with(|| Arc::new(make())).clone()
}

impl Plans {
    pub fn sweep(&self, shape: &Shape, images: usize, direction: Direction) -> Arc<Sweep> {
        let make = || Sweep::new(shape, images, direction);
        cached(&self.sweeps, (*shape, images, direction), make)
    }

    pub fn chunks(&self, shape: &Shape, images: usize, per_word: usize) -> Arc<Vec<Chunk>> {
        let make = || chunks(shape, images, per_word);
        cached(&self.chunks, (*shape, images, per_word), make)
    }
}

/// Part `index` of `0..len` cut into `parts` nearly equal ones.
pub fn part(len: usize, parts: usize, index: usize) -> Range<usize> {
    len * index / parts..len * (index + 1) / parts
}

/// Covers each target pixel once with tiles of pixels that use the same taps.
///
/// A class is such a set of taps. Borders and corners have their own, and going backward through
/// a stride so does each parity of row and column.
pub struct Sweep {
    pub classes: Vec<Vec<Tap>>,
    /// Runs of neighbouring target pixels, each the work of one task.
    pub blocks: Vec<Vec<Tile>>,
    /// The last source pixel that any tile reads.
    pub last_source: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Tap {
    /// Its place in the weights.
    pub index: usize,
    /// Pixels from a row's source to the one that this tap reads.
    pub offset: usize,
}

pub struct Tile {
    pub class: u16,
    pub rows: u8,
    pub sources: [u32; MAX_ROWS],
    pub targets: [u32; MAX_ROWS],
}

impl Sweep {
    fn new(shape: &Shape, images: usize, direction: Direction) -> Self {
        let (source, target) = match direction {
            Direction::Forward => (shape.input, shape.output),
            Direction::Backward => (shape.output, shape.input),
        };
        let [down, across] = [0, 1].map(|axis| Axis::new(shape, direction, axis, target[axis]));
        let join = |y: &Tap, x: &Tap| Tap {
            index: y.index * shape.window[1] + x.index,
            offset: y.offset * source[1] + x.offset,
        };
        let classes: Vec<Vec<Tap>> = (down.classes.iter())
            .flat_map(|ys| across.classes.iter().map(move |xs| (ys, xs)))
            .map(|(ys, xs)| ys.iter().flat_map(|y| xs.iter().map(|x| join(y, x))).collect())
            .collect();

        let pixels = images * target[0] * target[1];
        let count = block_count(pixels, classes.len());
        let mut members = vec![Vec::new(); classes.len()];
        let (mut blocks, mut last_source) = (Vec::new(), 0);
        for block in 0..count {
            for pixel in part(pixels, count, block) {
                let (row, column) = (pixel / target[1], pixel % target[1]);
                let (y_class, y) = down.positions[row % target[0]];
                let (x_class, x) = across.positions[column];
                let from = (row / target[0] * source[0] + y) * source[1] + x;
                members[y_class * across.classes.len() + x_class].push([from, pixel].map(index));
            }
            let mut tiles = Vec::new();
            for (class, members) in members.iter_mut().enumerate() {
                let reach = classes[class].iter().map(|tap| tap.offset).max();
                if let (Some(reach), Some([from, _])) = (reach, members.iter().max()) {
                    last_source = last_source.max(*from as usize + reach);
                }
                let count = members.len().div_ceil(MAX_ROWS);
                let rows = |tile| &members[part(members.len(), count, tile)];
                tiles.extend((0..count).map(|tile| Tile::new(class, rows(tile))));
                members.clear();
            }
            blocks.push(tiles);
        }
        Self { classes, blocks, last_source }
    }
}

/// A power of two, so that equal blocks share out evenly. With several classes blocks are larger,
/// to fill the tiles of each.
fn block_count(pixels: usize, classes: usize) -> usize {
    let most_pixels = if classes == 1 { 256 } else { 1024 };
    pixels.div_ceil(most_pixels).next_power_of_two()
}

impl Tile {
    fn new(class: usize, rows: &[[u32; 2]]) -> Self {
        let column = |at: usize| std::array::from_fn(|row| rows[row.min(rows.len() - 1)][at]);
        Self {
            class: class.try_into().expect("a kernel has few classes"),
            rows: rows.len() as u8,
            sources: column(0),
            targets: column(1),
        }
    }
}

/// The classes along the height or the width.
#[derive(Default)]
struct Axis {
    classes: Vec<Vec<Tap>>,
    /// For each target position, its class and its first source.
    positions: Vec<(usize, usize)>,
}

impl Axis {
    fn new(shape: &Shape, direction: Direction, axis: usize, targets: usize) -> Self {
        let mut this = Self::default();
        for target in 0..targets {
            let links = (0..shape.window[axis]).filter_map(|tap| match direction {
                Direction::Forward => Some((tap, shape.source(axis, target, tap)?)),
                Direction::Backward => Some((tap, shape.reader(axis, target, tap)?)),
            });
            let first = links.clone().map(|(_, from)| from).min().unwrap_or(0);
            let tap = |(index, from)| Tap { index, offset: from - first };
            let taps: Vec<_> = links.map(tap).collect();
            let known = this.classes.iter().position(|class| *class == taps);
            this.positions.push((known.unwrap_or(this.classes.len()), first));
            if known.is_none() {
                this.classes.push(taps);
            }
        }
        this
    }
}

/// The most outputs in a [`Chunk`]. Their gradients stay in the first-level cache.
pub const CHUNK_OUTPUTS: usize = 98;

/// A share of the weight gradient's sum over pixels.
///
/// With two values to a word, a pixel here also stands for the same pixel of the next image.
pub struct Chunk {
    pub inputs: Vec<u32>,
    pub outputs: Vec<u32>,
    /// For each tap, the places in `inputs` and `outputs` of the pixels that it joins.
    pub products: Vec<Vec<[u16; 2]>>,
}

fn chunks(shape: &Shape, images: usize, per_word: usize) -> Vec<Chunk> {
    let outputs = images.div_ceil(per_word) * shape.output_pixels();
    let count = outputs.div_ceil(CHUNK_OUTPUTS);
    let chunk = |number| {
        let mut chunk = Chunk {
            inputs: Vec::new(),
            outputs: Vec::new(),
            products: vec![Vec::new(); shape.taps()],
        };
        let mut places = HashMap::new();
        for (place, output) in (0..).zip(part(outputs, count, number)) {
            let image = output / shape.output_pixels() * per_word;
            let pixel = output % shape.output_pixels();
            chunk.outputs.push(index(image * shape.output_pixels() + pixel));
            for (tap, products) in chunk.products.iter_mut().enumerate() {
                let y = shape.source(0, pixel / shape.output[1], tap / shape.window[1]);
                let x = shape.source(1, pixel % shape.output[1], tap % shape.window[1]);
                let (Some(y), Some(x)) = (y, x) else { continue };
                let input = index((image * shape.input[0] + y) * shape.input[1] + x);
                let input_place = *places.entry(input).or_insert_with(|| {
                    chunk.inputs.push(input);
                    u16::try_from(chunk.inputs.len() - 1).expect("a kernel has few taps")
                });
                products.push([input_place, place]);
            }
        }
        chunk
    };
    (0..count).map(chunk).collect()
}

fn index(pixel: usize) -> u32 {
    pixel.try_into().expect("a lane has fewer than 2³² pixels")
}
