//! Each family against sums taken pixel by pixel.

use std::f64::consts::TAU;

use rand::RngExt;

use super::*;
use crate::testing::{noise, paint, rng};

/// Odd, so that the last cells are cut short.
const SIZE: Size = Size::new(37, 29);

/// Calls `check` with rectangles, some past the picture's edge, and the pixels that they cover.
fn for_rects(check: impl Fn(&Picture, &Channels, Rect, &[(i32, i32)])) {
    let (picture, mut rng) = (noise(SIZE, 0), rng(1));
    let channels = Channels::new(&picture);
    for _ in 0..200 {
        let [across, down] = [SIZE.width, SIZE.height].map(|extent| {
            let start = rng.random_range(-8.0..extent as f32 + 4.0);
            Span::new(start, start + rng.random_range(0.0..40.0), extent)
        });
        let row = |y| (across.start..across.end).map(move |x| (x as i32, y as i32));
        let pixels: Vec<_> = (down.start..down.end).flat_map(row).collect();
        assert!(!pixels.is_empty());
        check(&picture, &channels, Rect { across, down }, &pixels);
    }
}

fn rgb(picture: &Picture, x: i32, y: i32) -> [u8; 3] {
    let (x, y) = (x.clamp(0, SIZE.width as i32 - 1), y.clamp(0, SIZE.height as i32 - 1));
    picture.pixels().as_chunks().0[(y * SIZE.width as i32 + x) as usize]
}

fn gradient(level: impl Fn(i32, i32) -> f64, x: i32, y: i32) -> (f64, f64) {
    (level(x + 1, y) - level(x - 1, y), level(x, y + 1) - level(x, y - 1))
}

#[test]
fn hog_matches_votes_cast_with_exact_angles() {
    for_rects(|picture, channels, rect, pixels| {
        let mut slow = [0.0; hog::DIRECTIONS];
        for &(x, y) in pixels {
            let planes = [2, 1, 0].map(|c| gradient(|x, y| rgb(picture, x, y)[c].into(), x, y));
            let (gx, gy) =
                planes.into_iter().max_by_key(|(gx, gy)| (gx * gx + gy * gy) as u32).unwrap();
            let direction = gy.atan2(gx).rem_euclid(TAU) / TAU * hog::DIRECTIONS as f64;
            let vote = f64::from(hog::UNIT) * gx.hypot(gy).sqrt() / pixels.len() as f64;
            slow[direction as usize % hog::DIRECTIONS] += vote * (1.0 - direction.fract());
            slow[(direction as usize + 1) % hog::DIRECTIONS] += vote * direction.fract();
        }
        let energy: f64 = slow.iter().sum();
        assert!((f64::from(channels.hog.energy(rect)) - energy).abs() < 1.0);
        for (fast, slow) in channels.hog.means(rect).into_iter().zip(slow) {
            assert!((f64::from(fast) - slow).abs() < 0.015 * energy + 0.5, "{fast} {slow}");
        }
    });
}

#[test]
fn hog_between_cells_is_interpolated() {
    let hog = Channels::new(&noise(SIZE, 0)).hog;
    let rect = Rect { across: Span::new(0.0, 8.0, 37), down: Span::new(0.0, 6.0, 29) };
    for k in 0..hog::DIRECTIONS {
        let at = |x, y| hog.up_to(x, y)[k];
        assert!((at(8.0, 6.0) - 48.0 * hog.mean(rect, k)).abs() < 0.01);
        assert_eq!(4.0 * at(9.0, 7.0), at(8.0, 6.0) + at(10.0, 6.0) + at(8.0, 8.0) + at(10.0, 8.0));
    }
}

#[test]
fn lbp_matches_counted_patterns() {
    let changes =
        |code: u32| (0..8).filter(|bit| code >> bit & 1 != code >> ((bit + 1) % 8) & 1).count();
    let uniform: Vec<u32> = (0..256).filter(|&code| changes(code) <= 2).collect();
    assert_eq!(uniform.len() + 1, lbp::PATTERNS);
    for_rects(|picture, channels, rect, pixels| {
        let mut counts = [0.0; 64];
        for &(x, y) in pixels {
            let circle = [(-1, -1), (0, -1), (1, -1), (1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0)];
            let level = |(dx, dy)| luma(rgb(picture, x + dx, y + dy));
            let code =
                (0..8).map(|bit| u32::from(level(circle[bit]) > level((0, 0)) + 2.0) << bit).sum();
            counts[uniform.binary_search(&code).unwrap_or(uniform.len())] += 1.0;
        }
        assert_eq!(channels.lbp.shares(rect).map(|share| (share * rect.pixels()).round()), counts);
    });
}

#[test]
fn covariance_matches_its_definition() {
    for_rects(|picture, channels, rect, pixels| {
        let grey = |x, y| f64::from(luma(rgb(picture, x, y)));
        let variables = |&(x, y): &(i32, i32)| {
            let (gx, gy) = gradient(grey, x, y);
            [grey(x, y), gx.abs(), gy.abs(), x.into(), y.into()]
        };
        let all: Vec<[f64; 5]> = pixels.iter().map(variables).collect();
        let means =
            [0, 1, 2, 3, 4].map(|a| all.iter().map(|v| v[a]).sum::<f64>() / all.len() as f64);
        let covariance = |a: usize, b: usize| {
            all.iter().map(|v| (v[a] - means[a]) * (v[b] - means[b])).sum::<f64>()
                / all.len() as f64
        };
        let deviation = |a| (covariance(a, a) + 1.0).sqrt();
        let pairs = (1..5).flat_map(|b| (0..b.min(3)).map(move |a| (a, b)));
        let slow = (pairs
            .map(|(a, b)| 0.5 + 0.5 * covariance(a, b) / (deviation(a) * deviation(b))))
        .chain([(0, 16.0), (1, 10.0), (2, 10.0)].map(|(a, top)| (means[a] + 1.0).sqrt() / top))
        .chain([0, 1, 2].map(|a| deviation(a) / 100.0));
        for (fast, slow) in channels.covariance.statistics(rect).into_iter().zip(slow) {
            assert!((f64::from(fast) - slow).abs() < 1e-4, "{fast} {slow}");
        }
    });
}

#[test]
fn a_colour_is_salient_unless_the_border_has_it() {
    let middle = |x: u32, y: u32| (10..30).contains(&x) && (10..20).contains(&y);
    let picture = paint(SIZE, |x, y| if middle(x, y) { [200, 40, 40] } else { [40, 120, 40] });
    let covariance = Channels::new(&picture).covariance;
    let at = |x: f32, y: f32| {
        let (across, down) =
            (Span::new(x, x + 4.0, SIZE.width), Span::new(y, y + 4.0, SIZE.height));
        covariance.statistics(Rect { across, down })[15]
    };
    assert!(at(12.0, 12.0) > 0.99 && at(4.0, 4.0) < 0.5);
}

#[test]
fn quick_rounding_matches_the_standard_library() {
    for value in (-4000..4000).map(|eighths| eighths as f32 / 8.0) {
        assert_eq!(nearest(value), value.round_ties_even() as i32);
        assert_eq!(floor(value), value.floor() as i32);
    }
}
