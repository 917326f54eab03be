//! One picture: where each kind of descriptor is taken, and the features that result.

use std::sync::OnceLock;

use fieldmark_imaging::{Picture, PixelBox, Size};
use rand::{SeedableRng, seq::index};
use rand_chacha::ChaCha8Rng;

use crate::{
    Foreground, Kind, Vocabulary,
    field::Field,
    hog, hsv,
    segment::segment,
    sift::{self, Orientation},
    view::{cropped, fitted, grid, picked, resized},
};

/// A picture to describe. It is segmented once, when first that is needed.
pub struct Subject<'a> {
    picture: &'a Picture,
    foreground: OnceLock<Foreground>,
}

/// The described part of the picture at one size, and where its descriptors are taken.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Level {
    pub size: Size,
    /// The pixels between points, before those of the background are dropped.
    pub step: u32,
    pub points: Vec<[u32; 2]>,
}

/// The longer side of each level, and the pixels between its descriptors.
fn scales(kind: Kind) -> &'static [(u32, u32)] {
    match kind {
        Kind::Hsv => &[(80, 1)],
        Kind::Hog => &[(181, 4), (128, 2), (90, 2), (64, 2)],
        Kind::Sift => &[(256, 4), (181, 4), (128, 4), (90, 4)],
        Kind::Llc => &[(300, 4)],
    }
}

impl<'a> Subject<'a> {
    pub fn new(picture: &'a Picture) -> Self {
        Self { picture, foreground: OnceLock::new() }
    }

    pub fn foreground(&self) -> &Foreground {
        self.foreground.get_or_init(|| segment(self.picture))
    }

    /// `count` of the descriptors at random, or all if they are fewer, `[count, descriptor_len]`.
    pub fn sample(&self, kind: Kind, count: usize, seed: u64) -> Vec<u8> {
        let (part, mut levels) = self.levels(kind);
        let total = levels.iter().map(|level| level.points.len()).sum();
        let mut chosen = vec![false; total];
        for at in index::sample(&mut ChaCha8Rng::seed_from_u64(seed), total, count.min(total)) {
            chosen[at] = true;
        }
        let mut chosen = chosen.into_iter();
        levels.iter_mut().for_each(|level| level.points.retain(|_| chosen.next() == Some(true)));
        self.describe(kind, part, &levels)
    }

    /// [`Vocabulary::dimensions`] values, none negative. Those of a bag of words sum to 1, and
    /// the squares of LLC's do.
    pub fn features(&self, vocabulary: &Vocabulary) -> Vec<f32> {
        let (part, levels) = self.levels(vocabulary.kind());
        let descriptors = self.describe(vocabulary.kind(), part, &levels);
        if vocabulary.kind() != Kind::Llc {
            return vocabulary.bag(&descriptors);
        }
        let places = levels.iter().flat_map(|Level { size, points, .. }| {
            points
                .iter()
                .map(|&[x, y]| [x as f32 / size.width as f32, y as f32 / size.height as f32])
        });
        vocabulary.pyramid(&descriptors, &places.collect::<Vec<_>>())
    }

    /// The part of the picture to describe, and its levels, each with at least one point.
    pub fn levels(&self, kind: Kind) -> (PixelBox, Vec<Level>) {
        let whole = PixelBox::whole(self.picture.size()).expect("a picture has pixels");
        let foreground = (kind != Kind::Llc).then(|| self.foreground());
        let part = foreground.map_or(whole, Foreground::bounds);
        let level = |&(side, step): &(u32, u32)| {
            let size = fitted(Size::new(part.width(), part.height()), side);
            let mut points: Vec<_> = grid(size, step).collect();
            if let Some(foreground) = foreground {
                let inside = foreground.within(part, size);
                // A thin object can slip between the points, and then its box stands for it.
                if points.iter().any(|&point| inside(point)) {
                    points.retain(|&point| inside(point));
                }
            }
            Level { size, step, points }
        };
        (part, scales(kind).iter().map(level).collect())
    }

    fn describe(&self, kind: Kind, part: PixelBox, levels: &[Level]) -> Vec<u8> {
        let mut out = Vec::new();
        // Each level is reduced from the one before.
        let mut reduced = None;
        let mut reduce = |size| {
            let larger = reduced.take().unwrap_or_else(|| cropped(self.picture, part));
            Field::new(reduced.insert(resized(&larger, size)))
        };
        for &Level { size, ref points, .. } in levels {
            match kind {
                Kind::Hsv => hsv::describe(&picked(self.picture, part, size, points), &mut out),
                Kind::Hog => hog::describe(&reduce(size), points, &mut out),
                Kind::Sift => {
                    sift::describe(&reduce(size), Orientation::Dominant, points, &mut out)
                }
                Kind::Llc => sift::describe(&reduce(size), Orientation::Upright, points, &mut out),
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{flower, painted, waves};

    #[test]
    fn odd_pictures_give_normalised_features_with_any_vocabulary() {
        let sizes = [(1, 1), (2, 3), (10_000, 20), (20, 10_000), (1, 700)];
        let mut pictures = sizes.map(|(x, y)| waves(Size::new(x, y), 0, 0.0)).to_vec();
        pictures.push(painted(Size::new(300, 200), |_, _| [0; 3]));
        for kind in Kind::ALL {
            let vocabularies = [0, 3, 50].map(|count| {
                let sample = Subject::new(&pictures[2]).sample(kind, count, 0);
                assert_eq!(sample.len(), count * kind.descriptor_len());
                Vocabulary::learn(kind, &sample, 20, 0).unwrap()
            });
            for picture in &pictures {
                let subject = Subject::new(picture);
                for vocabulary in &vocabularies {
                    let features = subject.features(vocabulary);
                    let power = if kind == Kind::Llc { 2 } else { 1 };
                    let norm: f32 = features.iter().map(|value| value.powi(power)).sum();
                    assert_eq!(features.len(), vocabulary.dimensions());
                    assert!((norm - 1.0).abs() < 1e-4, "{kind} {}", picture.size());
                }
            }
        }
    }

    #[test]
    fn a_sample_is_a_seeded_choice_of_the_pictures_descriptors() {
        let picture = waves(Size::new(120, 90), 0, 0.0);
        let subject = Subject::new(&picture);
        for kind in Kind::ALL {
            let (all, some) = (subject.sample(kind, usize::MAX, 0), subject.sample(kind, 30, 1));
            let mut all = all.chunks(kind.descriptor_len());
            assert!(some.chunks(kind.descriptor_len()).all(|row| all.any(|other| other == row)));
            assert_eq!(some, subject.sample(kind, 30, 1));
            assert_ne!(some, subject.sample(kind, 30, 2));
        }
    }

    #[test]
    fn colours_come_from_the_foreground_alone() {
        let diamond = |x: u32, y: u32| x.abs_diff(150) + y.abs_diff(100) < 80;
        let picture = flower(Size::new(300, 200), diamond);
        let colours = Subject::new(&picture).sample(Kind::Hsv, 1000, 0);
        // Half of the diamond's box is green.
        assert!(colours.chunks(hsv::LEN).filter(|colour| colour[0] < 128).count() < 30);
    }
}
