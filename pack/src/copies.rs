//! Pictures that are also in a later split, perhaps resized. The order is train, validation, test.
//!
//! The pictures of a fine-grained set look alike by design, so a tiny likeness only finds the
//! nearest candidate. The two files are then compared.

use std::collections::HashMap;

use fieldmark_common::dataset::{Likeness, Sample, Split};
use fieldmark_imaging::{Picture, Size};
use rayon::prelude::*;

use crate::{
    Error,
    source::{Source, Unusable},
};

/// How far the likenesses of copies may differ: in one value, and in a quarter's mean.
const NEAR: u8 = 12;
const NEAR_QUARTER: u32 = 2;
/// Likenesses are filed by their quarters' means, in steps of this.
const STEP: u32 = 8;
/// Pictures from one camera position all share a drawer. No more of it are looked at.
const MOST_CANDIDATES: usize = 4096;

pub fn likeness(picture: &Picture) -> Result<Likeness, fieldmark_imaging::Error> {
    let small = picture.resized(Size::new(8, 8))?;
    let pixels = small.pixels().as_chunks::<3>().0;
    let brightness = |[red, green, blue]: [u8; 3]| {
        ((u32::from(red) + 2 * u32::from(green) + u32::from(blue)) / 4) as u8
    };
    Ok(std::array::from_fn(|y| std::array::from_fn(|x| brightness(pixels[8 * y + x]))))
}

fn quarters(likeness: &Likeness) -> [u32; 4] {
    let mean = |(y, x): (usize, usize)| {
        likeness[y..y + 4]
            .iter()
            .flat_map(|row| &row[x..x + 4])
            .map(|&value| u32::from(value))
            .sum::<u32>()
            / 16
    };
    [(0, 0), (0, 4), (4, 0), (4, 4)].map(mean)
}

/// The mean and the largest difference.
fn differences(a: &[u8], b: &[u8]) -> (f64, u8) {
    let differences = a.iter().zip(b).map(|(a, b)| a.abs_diff(*b));
    let (sum, largest) =
        differences.fold((0, 0), |(sum, largest), one| (sum + u32::from(one), one.max(largest)));
    (f64::from(sum) / a.len() as f64, largest)
}

/// The position of each such picture of `split`, with that of its twin.
pub fn find(
    source: &Source,
    split: Split,
    samples: &[Sample],
    likenesses: &[Likeness],
) -> Result<Vec<(usize, usize)>, Error> {
    let is_used = |sample: &Sample| sample.label.is_some() || sample.object.is_some();
    let (mut by_content, mut drawers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
    for (at, sample) in
        samples.iter().enumerate().filter(|(_, sample)| sample.split > split && is_used(sample))
    {
        by_content.entry(sample.fingerprint).or_insert(at);
        drawers.entry(quarters(&likenesses[at]).map(|mean| mean / STEP)).or_default().push(at);
    }
    let nearest = |likeness: &Likeness| {
        let [a, b, c, d] = quarters(likeness)
            .map(|mean| mean.saturating_sub(NEAR_QUARTER) / STEP..=(mean + NEAR_QUARTER) / STEP);
        let keys = (0..16).map(|corner: u32| {
            let step = |bit: u32, steps: &std::ops::RangeInclusive<u32>| {
                steps.clone().nth((corner >> bit & 1) as usize)
            };
            Some([step(0, &a)?, step(1, &b)?, step(2, &c)?, step(3, &d)?])
        });
        let candidates = keys
            .filter_map(|key| drawers.get(&key?))
            .flat_map(|drawer| drawer.iter().take(MOST_CANDIDATES));
        let distances = candidates
            .map(|&at| (differences(likeness.as_flattened(), likenesses[at].as_flattened()), at));
        distances
            .filter(|((_, largest), _)| *largest <= NEAR)
            .min_by(|a, b| a.0.0.total_cmp(&b.0.0))
            .map(|(_, at)| at)
    };
    let earlier = samples
        .par_iter()
        .enumerate()
        .filter(|(_, sample)| sample.split == split && is_used(sample));
    let pairs = earlier.filter_map(|(at, sample)| {
        Some((
            at,
            by_content.get(&sample.fingerprint).copied().or_else(|| nearest(&likenesses[at]))?,
        ))
    });
    let (mut copies, doubtful): (Vec<_>, Vec<_>) =
        pairs.partition(|&(one, other)| samples[one].fingerprint == samples[other].fingerprint);
    let verdicts = source.read_each(
        &Vec::from_iter(doubtful.iter().map(|&(one, other)| (&samples[one], &samples[other]))),
        |(one, _)| &one.image,
        |(one, other), bytes| {
            are_copies((&bytes?, one.original), (&source.read(&other.image)?, other.original))
        },
    );
    for (pair, verdict) in doubtful.into_iter().zip(verdicts) {
        let changed = |cause: Unusable| Error::Unreadable {
            file: samples[pair.0].image.clone(),
            cause: format!("{cause}, when it was compared with {}", samples[pair.1].image),
        };
        copies.extend(verdict.map_err(changed)?.then_some(pair));
    }
    Ok(copies)
}

/// Resizing blurs and shifts edges. Pictures of one size have no such excuse, and may differ only
/// as saving again makes them.
fn are_copies(
    (one, size): (&[u8], Size),
    (other, other_size): (&[u8], Size),
) -> Result<bool, Unusable> {
    let least = Size::new(size.width.min(other_size.width), size.height.min(other_size.height));
    let (shrinking, mean, largest) =
        if size == other_size { (0.25, 3.5, 28) } else { (0.2, 4.0, 48) };
    let compared = least.scaled(shrinking).within(128);
    let [one, other] = [one, other].map(|bytes| Picture::decode_resized(bytes, compared));
    let found = differences(one?.pixels(), other?.pixels());
    Ok(found.0 <= mean && found.1 <= largest)
}
