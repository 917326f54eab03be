//! Drawn pictures for the tests, and a detector trained on them.

use std::sync::LazyLock;

use fieldmark_imaging::{Picture, PixelBox, Size};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::training::{Example, ROUNDS, Recipe, fit, gather};

pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}

pub fn paint(size: Size, mut colour: impl FnMut(u32, u32) -> [u8; 3]) -> Picture {
    let places = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (x, y)));
    Picture::from_rgb(size, places.flat_map(|(x, y)| colour(x, y)).collect()).unwrap()
}

pub fn noise(size: Size, seed: u64) -> Picture {
    let mut rng = rng(seed);
    paint(size, |_, _| rng.random())
}

/// Blank, grey and noisy pictures of shapes that invite mistakes.
pub fn odd_pictures() -> Vec<Picture> {
    let sizes =
        [(1, 1), (1, 2), (2, 1), (2, 2), (3, 3), (1, 40), (41, 1), (5000, 3), (2, 900), (61, 47)];
    let kinds = |size| {
        let grey = paint(size, |x, y| [(7 * x + 13 * y) as u8; 3]);
        [paint(size, |_, _| [0; 3]), paint(size, |_, _| [255; 3]), grey, noise(size, 0)]
    };
    sizes.into_iter().flat_map(|(width, height)| kinds(Size::new(width, height))).collect()
}

/// A striped object among plain blocks, on a grainy ground. It looks the same at any `zoom`.
pub fn scene(seed: u64, zoom: u32) -> (Picture, PixelBox) {
    let mut rng = rng(seed);
    let mut block = |sides: std::ops::Range<u32>| {
        let (width, height) = (rng.random_range(sides.clone()), rng.random_range(sides));
        let (left, top) = (rng.random_range(0..=96 - width), rng.random_range(0..=72 - height));
        let edges = [left, top, left + width, top + height].map(|edge| edge * zoom);
        (PixelBox::try_from(edges).unwrap(), rng.random::<[u8; 3]>().map(|level| 60 + level / 2))
    };
    let blocks = [block(24..60), block(8..30), block(8..30), block(8..30)];
    let picture = paint(Size::new(96 * zoom, 72 * zoom), |x, y| {
        let pixel = PixelBox::new(x, y, x + 1, y + 1).unwrap();
        let colour = match blocks.iter().position(|block| block.0.intersection(pixel).is_some()) {
            Some(0) if (x / zoom + y / zoom) % 8 < 4 => [20, 20, 30],
            Some(nth) => blocks[nth].1,
            None => [200, 215, 205],
        };
        colour.map(|level| level + rng.random_range(0..12))
    });
    (picture, blocks[0].0)
}

pub fn photos(count: u64) -> Vec<(Vec<u8>, PixelBox)> {
    let photo = |(picture, object): (Picture, _)| (picture.to_jpeg(90).unwrap(), object);
    (0..count).map(|seed| photo(scene(seed, 1))).collect()
}

pub fn examples(photos: &[(Vec<u8>, PixelBox)]) -> Vec<Example<'_>> {
    (0..).zip(photos).map(|(id, (jpeg, object))| Example { id, jpeg, object: *object }).collect()
}

pub fn train(seed: u64, parts: &[&[Example]]) -> Vec<u8> {
    let recipe = Recipe { seed, images: parts.iter().map(|part| part.len() as u64).sum() };
    let (mut state, mut carries) = (Vec::new(), vec![Vec::new(); parts.len()]);
    for round in 0..ROUNDS {
        let mut samples = Vec::new();
        for (part, carry) in parts.iter().zip(&mut carries) {
            let gathered = gather(&recipe, round, &state, carry, part).unwrap();
            samples.push(gathered.samples);
            *carry = gathered.carry;
        }
        let samples: Vec<_> = samples.iter().map(Vec::as_slice).collect();
        state = fit(&recipe, round, &state, &samples).unwrap();
    }
    state
}

/// Has seen the scenes of seeds below 60.
pub static TRAINED: LazyLock<Vec<u8>> = LazyLock::new(|| train(0, &[&examples(&photos(60))]));
