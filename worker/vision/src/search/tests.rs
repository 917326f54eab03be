use std::collections::BTreeSet;

use fieldmark_imaging::Size;

use super::{regions::Region, *};
use crate::testing::{noise, odd_pictures, scene};

/// Each pixel with those of its 8 neighbours that come after it.
fn links(width: usize, height: usize) -> Vec<(usize, usize)> {
    let touch =
        |a: usize, b: usize| (a % width).abs_diff(b % width) <= 1 && b / width - a / width <= 1;
    let all = (0..width * height).flat_map(|a| (a + 1..width * height).map(move |b| (a, b)));
    all.filter(|&(a, b)| touch(a, b)).collect()
}

/// Felzenszwalb and Huttenlocher's method as they state it, but for our rounding of weights.
fn slow_segments(planes: &Planes, k: f32, smallest: usize) -> Vec<u32> {
    let weight = |&(a, b): &(usize, usize)| {
        let squares = planes.values.iter().map(|plane| (plane[a] - plane[b]).powi(2));
        (8.0 * squares.sum::<f32>().sqrt()).floor()
    };
    let mut links = links(planes.width, planes.height);
    links.sort_by(|a, b| weight(a).total_cmp(&weight(b)));
    let mut labels: Vec<usize> = (0..planes.width * planes.height).collect();
    let mut internal = vec![0.0; labels.len()];
    for tidying in [false, true] {
        for link in &links {
            let (a, b) = (labels[link.0], labels[link.1]);
            let size = |label| labels.iter().filter(|&&other| other == label).count();
            let allows =
                |label: usize| weight(link) <= internal[label] + 8.0 * k / size(label) as f32;
            if a != b
                && if tidying { size(a).min(size(b)) < smallest } else { allows(a) && allows(b) }
            {
                labels
                    .iter_mut()
                    .filter(|label| **label == a.max(b))
                    .for_each(|label| *label = a.min(b));
                internal[a.min(b)] = weight(link);
            }
        }
    }
    let firsts: BTreeSet<_> = labels.iter().collect();
    labels.iter().map(|label| firsts.range::<&usize, _>(..label).count() as u32).collect()
}

#[test]
fn segments_and_their_borders_match_the_slow_method() {
    for (seed, (width, height)) in (0..).zip([(23, 17), (1, 30), (30, 1), (2, 25), (20, 20)]) {
        let planes = Planes::new(&noise(Size::new(width, height), seed), Space::Lab);
        for (k, smallest) in [(10.0, 0), (30.0, 4), (80.0, 9)] {
            let fast = Graph::new(&planes).segment(k, smallest);
            assert_eq!(fast.labels, slow_segments(&planes, k, smallest as usize));
            let pairs = links(planes.width, planes.height).into_iter();
            let pairs =
                pairs.map(|(a, b)| (fast.labels[a], fast.labels[b])).filter(|(a, b)| a != b);
            let borders: BTreeSet<_> = pairs.map(|(a, b)| (a.min(b), a.max(b))).collect();
            assert_eq!(fast.touching.len(), borders.len());
            assert_eq!(BTreeSet::from_iter(fast.touching), borders);
        }
    }
}

#[test]
fn grouping_matches_scoring_every_pair_at_every_merge() {
    let planes = Planes::new(&noise(Size::new(40, 30), 0), Space::Hsv);
    let regions = Regions::new(&Graph::new(&planes).segment(30.0, 8), &Bins::new(&planes));
    assert!(regions.len() > 30);
    let mut all: Vec<Region> = regions.all.clone();
    let mut pairs: Vec<_> =
        regions.touching.iter().map(|&(a, b)| (a as usize, b as usize)).collect();
    while !pairs.is_empty() {
        let similarity = |&(a, b): &(usize, usize)| {
            let (a, b, whole) = (&all[a], &all[b], regions.pixels as f64);
            let shared = a.histogram.iter().zip(&b.histogram).map(|(a, b)| f64::from(a.min(*b)));
            let both = f64::from(a.pixels + b.pixels);
            shared.sum::<f64>()
                + (1.0 - both / whole)
                + (1.0 - (a.bounds_with(b).area() as f64 - both) / whole)
        };
        let &(a, b) = pairs.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))).unwrap();
        let mut merged = all[a].clone();
        merged.absorb(&all[b]);
        assert!((merged.histogram.iter().sum::<f32>() - 2.0).abs() < 1e-4);
        let rename = |region| if region == a || region == b { all.len() } else { region };
        pairs =
            pairs.iter().map(|&(a, b)| (rename(a), rename(b))).filter(|(a, b)| a != b).collect();
        all.push(merged);
    }
    let slow: Vec<_> = all.iter().map(|region| region.bounds).collect();
    assert_eq!(group(&regions, Similarity { colour: true, texture: true }), slow);
    assert_eq!(slow.last(), Some(&PixelBox::new(0, 0, 40, 30).unwrap()));
}

#[test]
fn objects_are_proposed_in_the_pixels_of_the_picture_given() {
    for (seed, zoom) in [(0, 1), (1, 2), (2, 4), (3, 9)] {
        let (picture, object) = scene(seed, zoom);
        let best =
            selective_search(&picture).iter().map(|found| found.iou(object)).fold(0.0, f64::max);
        assert!(best > 0.8, "{best} at zoom {zoom}");
    }
}

#[test]
fn any_picture_gives_distinct_boxes_inside_it() {
    for picture in odd_pictures() {
        let boxes = selective_search(&picture);
        assert!(boxes.contains(&PixelBox::whole(picture.size()).unwrap()));
        assert!(boxes.iter().all(|&found| found.clipped(picture.size()) == Some(found)));
        assert_eq!(BTreeSet::from_iter(&boxes).len(), boxes.len());
    }
}
