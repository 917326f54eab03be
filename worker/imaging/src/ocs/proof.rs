//! The sampler against counted pixels: exactly on every small geometry, then by a χ² test that
//! plausible mistakes fail.

use rand::{SeedableRng, distr::weighted::WeightedIndex};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::testing::boxed;

const PICTURE: Size = Size::new(16, 12);
const SIDE: u32 = 6;
const OBJECT: [u32; 4] = [7, 2, 13, 7];
const DRAWS: u32 = 1_000_000;
/// Passed by chance once in a million times, at 62 degrees of freedom or fewer.
const CHI_SQUARED_LIMIT: f64 = 130.0;

fn corners(picture: Size, side: u32) -> Vec<(u32, u32)> {
    let row = |y| (0..=picture.width - side).map(move |x| (x, y));
    (0..=picture.height - side).flat_map(row).collect()
}

/// The weight of each of [`corners`], by visiting every pixel of every crop.
fn counted_weights(picture: Size, side: u32, object: [u32; 4], tau: u64) -> Vec<u64> {
    let [left, top, right, bottom] = object;
    let count = |(x, y): (u32, u32)| {
        let pixels = (x..x + side).flat_map(|x| (y..y + side).map(move |y| (x, y)));
        pixels.filter(|(x, y)| (left..right).contains(x) && (top..bottom).contains(y)).count()
    };
    let counts: Vec<_> = corners(picture, side).into_iter().map(|at| count(at) as u64).collect();
    let least = tau.min(*counts.iter().max().unwrap());
    counts.into_iter().map(|count| if count >= least { count } else { 0 }).collect()
}

fn spans(extent: u32) -> impl Iterator<Item = (u32, u32)> {
    (0..extent).flat_map(move |start| (start + 1..=extent).map(move |end| (start, end)))
}

fn assert_weights_are_counts(picture: Size, side: u32, object: [u32; 4], tau: u64) {
    let sampler = ObjectCentric::new(picture, side, boxed(object), tau).unwrap();
    let mut columns = vec![0; picture.width as usize];
    let counted = counted_weights(picture, side, object, tau);
    for ((x, y), count) in corners(picture, side).into_iter().zip(counted) {
        let (x, y) = (u64::from(x), u64::from(y));
        let admitted = sampler.x.reaching(1).contains(&x) && sampler.rows(x).contains(&y);
        let weight = u64::from(admitted) * sampler.x.overlap(x) * sampler.y.overlap(y);
        assert_eq!(weight, count, "{sampler:?} at {x},{y}");
        columns[x as usize] += u128::from(count);
    }
    for x in sampler.x.reaching(1) {
        assert_eq!(sampler.column_weight(x), columns[x as usize], "{sampler:?} at {x}");
    }
}

#[test]
fn weights_equal_pixel_counts_on_every_small_geometry() {
    for picture in (1..=7).flat_map(|width| (1..=6).map(move |height| Size::new(width, height))) {
        for side in 1..=picture.shorter() {
            for (left, right) in spans(picture.width) {
                for (top, bottom) in spans(picture.height) {
                    for tau in 0..=u64::from(side * side) + 1 {
                        assert_weights_are_counts(picture, side, [left, top, right, bottom], tau);
                    }
                }
            }
        }
    }
}

#[test]
fn each_position_holds_as_many_tickets_as_its_overlap() {
    for (extent, side) in (1..=12).flat_map(|extent| (1..=extent).map(move |side| (extent, side))) {
        for (start, end) in spans(extent) {
            let axis = Axis::new(extent, side, start, end).unwrap();
            for positions in (1..=axis.max_overlap()).map(|least| axis.reaching(least)) {
                let tickets = 0..axis.sum(positions.clone());
                let holders = tickets.map(|ticket| axis.holder(positions.clone(), ticket));
                let shares = |at| std::iter::repeat_n(at, axis.overlap(at) as usize);
                assert!(holders.eq(positions.clone().flat_map(shares)), "{axis:?}");
            }
        }
    }
}

#[test]
fn the_worked_example_has_its_known_overlaps() {
    let sampler = ObjectCentric::new(PICTURE, SIDE, boxed(OBJECT), 0).unwrap();
    let overlaps = |axis: Axis| (0..=axis.last).map(|at| axis.overlap(at)).collect::<Vec<_>>();
    assert_eq!(overlaps(sampler.x), [0, 0, 1, 2, 3, 4, 5, 6, 5, 4, 3]);
    assert_eq!(overlaps(sampler.y), [4, 5, 5, 4, 3, 2, 1]);
    assert_eq!(counted_weights(PICTURE, SIDE, OBJECT, 0).iter().sum::<u64>(), 792);
}

/// The hits on corners of no weight, and χ² over the others.
fn trial(tau: u64, mut draw: impl FnMut(&mut ChaCha8Rng) -> (u32, u32)) -> (u32, f64) {
    let weights = counted_weights(PICTURE, SIDE, OBJECT, tau);
    let total = weights.iter().sum::<u64>() as f64;
    let mut hits = vec![0; weights.len()];
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for _ in 0..DRAWS {
        let (x, y) = draw(&mut rng);
        assert!(x + SIDE <= PICTURE.width && y + SIDE <= PICTURE.height);
        hits[(y * (PICTURE.width - SIDE + 1) + x) as usize] += 1;
    }
    let (mut forbidden, mut chi_squared) = (0, 0.0);
    for (weight, hits) in weights.into_iter().zip(hits) {
        let expected = f64::from(DRAWS) * weight as f64 / total;
        match weight {
            0 => forbidden += hits,
            _ => chi_squared += (f64::from(hits) - expected).powi(2) / expected,
        }
    }
    (forbidden, chi_squared)
}

#[test]
fn a_million_draws_follow_the_overlap() {
    for tau in [0, 12, 25, 1000] {
        let sampler = ObjectCentric::new(PICTURE, SIDE, boxed(OBJECT), tau).unwrap();
        let (forbidden, chi_squared) = trial(tau, |rng| sampler.draw(rng));
        assert_eq!(forbidden, 0, "tau {tau}");
        assert!(chi_squared < CHI_SQUARED_LIMIT, "tau {tau}: {chi_squared}");
    }
}

#[test]
fn uniform_iou_weighted_and_shifted_samplers_fail_the_same_trial() {
    let corners = corners(PICTURE, SIDE);
    let weighted = |weight: fn(PixelBox) -> f64| {
        let weights = corners.iter().map(|&(x, y)| weight(boxed([x, y, x + SIDE, y + SIDE])));
        let index = WeightedIndex::new(weights).unwrap();
        trial(0, |rng| corners[rng.sample(&index)]).1
    };
    let overlap =
        |crop: PixelBox| crop.intersection(boxed(OBJECT)).map_or(0, PixelBox::area) as f64;
    assert!(weighted(overlap) < CHI_SQUARED_LIMIT);
    assert!(weighted(|_| 1.0) > CHI_SQUARED_LIMIT);
    assert!(weighted(|crop| crop.iou(boxed(OBJECT))) > CHI_SQUARED_LIMIT);
    for shifted in [[8, 2, 14, 7], [6, 2, 12, 7], [7, 3, 13, 8], [7, 1, 13, 6]] {
        let sampler = ObjectCentric::new(PICTURE, SIDE, boxed(shifted), 0).unwrap();
        assert!(trial(0, |rng| sampler.draw(rng)).1 > CHI_SQUARED_LIMIT, "{shifted:?}");
    }
}

#[test]
fn a_box_is_clipped_and_one_wholly_outside_gives_no_sampler() {
    let sampler = ObjectCentric::new(PICTURE, SIDE, boxed([15, 11, 40, 40]), 0).unwrap();
    assert_eq!(sampler.draw(&mut ChaCha8Rng::seed_from_u64(1)), (10, 6));
    assert!(ObjectCentric::new(PICTURE, SIDE, boxed([16, 0, 40, 40]), 0).is_none());
    assert!(ObjectCentric::new(PICTURE, 13, boxed(OBJECT), 0).is_none());
}

#[test]
fn test_crops_sit_at_the_corners_and_the_centre() {
    assert_eq!(picture_corners(PICTURE, SIDE), [(0, 0), (10, 0), (0, 6), (10, 6), (5, 3)]);
    let around = |object| ObjectCentric::new(PICTURE, SIDE, boxed(object), 0).unwrap();
    assert_eq!(around([2, 1, 12, 11]).test_corners(), [(2, 1), (6, 1), (2, 5), (6, 5), (4, 3)]);
    assert_eq!(around([14, 0, 16, 2]).test_corners(), [(10, 0); 5]);
}
