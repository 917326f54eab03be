//! Selective search (Uijlings, van de Sande, Gevers and Smeulders, 2013).
//!
//! The picture is segmented in several colour spaces and at several scales, and each segmentation
//! is merged into one region under several measures of similarity. Every region on the way gives
//! a box. Boxes are ordered by U(0, 1) × position, the last merge having position 1.
//!
//! A colour space's sorted edges and histogram bins are shared by all its scales. The authors'
//! smallest region and smallest box are fixed; ours shrink with the picture.

mod colour;
mod grouping;
mod regions;
mod segment;

use std::collections::HashSet;

use fieldmark_imaging::{Picture, PixelBox};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::{
    colour::{Planes, Space},
    grouping::{Similarity, group},
    regions::{Bins, Regions},
    segment::Graph,
};
use crate::resize::{MAX_SIDE, reduced};

/// Felzenszwalb and Huttenlocher's k. A picture of under three quarters of [`MAX_SIDE`] gets the first two.
const SCALES: [f32; 4] = [100.0, 200.0, 140.0, 300.0];
const SIMILARITIES: [Similarity; 3] = [
    Similarity { colour: true, texture: true },
    Similarity { colour: false, texture: true },
    Similarity { colour: false, texture: false },
];
/// At [`MAX_SIDE`].
const SMALLEST_BOX_SIDE: f32 = 20.0;

/// Distinct boxes that may hold an object, likelier ones first. The whole picture is always one.
///
/// A picture larger than 500 pixels is searched at that size; its boxes are in its own pixels.
pub fn selective_search(picture: &Picture) -> Vec<PixelBox> {
    let small = reduced(picture, MAX_SIDE);
    let size = small.size();
    let zoom = size.longer() as f32 / MAX_SIDE as f32;
    let smallest_side = (SMALLEST_BOX_SIDE * zoom.sqrt()) as u32;

    let search = |space| {
        let planes = Planes::new(&small, space);
        let (graph, bins) = (Graph::new(&planes), Bins::new(&planes));
        let mut placed = Vec::new();
        for k in SCALES.into_iter().take(if zoom < 0.75 { 2 } else { 4 }) {
            let regions = Regions::new(&graph.segment(k * zoom.sqrt(), (k * zoom) as u32), &bins);
            for (nth, similarity) in SIMILARITIES.into_iter().enumerate() {
                let boxes = group(&regions, similarity);
                // Every grouping starts from the same segments.
                let fresh = &boxes[if nth == 0 { 0 } else { regions.len() }..];
                for (position, &found) in fresh.iter().rev().enumerate() {
                    if found.width().min(found.height()) >= smallest_side {
                        placed.push((position + 1, found));
                    }
                }
            }
        }
        placed
    };
    let (hsv, lab) = rayon::join(|| search(Space::Hsv), || search(Space::Lab));

    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let mut ranked = vec![(0.0, PixelBox::whole(size).expect("a picture has pixels"))];
    for (position, found) in hsv.into_iter().chain(lab) {
        ranked.push((rng.random::<f32>() * position as f32, found));
    }
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut seen = HashSet::new();
    let boxes = ranked.into_iter().map(|(_, found)| found.scaled(size, picture.size()));
    boxes.filter(|&found| seen.insert(found)).collect()
}

#[cfg(test)]
mod tests;
