//! Segmentation by iterated graph cuts (Nilsback and Zisserman, 2007; Rother et al., 2004).
//!
//! Each round minimises, over labels l,
//!
//! E = Σ_p −ln P(c_p | l_p) − ln P(l_p | place of p) + γ Σ_pq [l_p ≠ l_q] exp(−β‖c_p − c_q‖²) / |pq|
//!
//! with β = 1 / (2 mean ‖c_p − c_q‖²) over 8 neighbours, and then learns the colours again from the
//! labels. There is no model of petals or of flowers' colours, so any object will do: the first
//! colours are those of the centre and of the border, and the prior on place favours the centre.

mod colours;
mod flow;

use std::ops::Range;

use fieldmark_imaging::{Picture, Size};

use self::flow::{Grid, NEIGHBOURS};
use crate::{Foreground, view::resized};

/// The longer side at which a picture is cut.
const SIDE: u32 = 128;
const ROUNDS: usize = 4;
const GAMMA: f32 = 10.0;
/// The first colours come from inside and from outside these radii.
const CENTRE: f32 = 0.5;
const BORDER: f32 = 0.9;
/// The prior's log odds are zero at the radius `EVEN`, and fall by `PRIOR` for each unit of radius.
const EVEN: f32 = 0.7;
const PRIOR: f32 = 2.0;
/// Steps of a capacity in one unit of energy.
const UNIT: f32 = 32.0;
/// An object that covers any other share of its picture is taken for a failure.
const SHARES: Range<f64> = 0.02..0.98;

pub(crate) fn segment(picture: &Picture) -> Foreground {
    let size = picture.size().within(SIDE);
    let reduced = resized(picture, size);
    let pixels = reduced.pixels().as_chunks().0;
    let bins: Vec<_> = pixels.iter().map(|&colour| colours::bin(colour)).collect();
    let radii = radii(size);
    let mut grid = contrasts(pixels, size);

    let seeds = radii.iter().map(|&radius| [radius < CENTRE, radius > BORDER].map(f32::from));
    let mut odds = colours::log_odds(bins.iter().copied().zip(seeds));
    let mut mask = Vec::new();
    for _ in 0..ROUNDS {
        let gain = |(&bin, &radius): (&u16, &f32)| {
            (UNIT * (odds[usize::from(bin)] + PRIOR * (EVEN - radius))) as i32
        };
        let cut = grid.cut(&bins.iter().zip(&radii).map(gain).collect::<Vec<_>>());
        let area = cut.iter().filter(|&&inside| inside).count();
        // A round that loses the object leaves the last one's answer standing.
        if cut == mask || !SHARES.contains(&(area as f64 / size.area() as f64)) {
            break;
        }
        mask = cut;
        let labels = mask.iter().map(|&inside| [inside, !inside].map(f32::from));
        odds = colours::log_odds(bins.iter().copied().zip(labels));
    }

    if mask.is_empty() {
        mask = vec![true; pixels.len()];
    }
    Foreground::new(picture.size(), size, mask)
}

/// Each pixel's 4-norm from the centre, which is 1 at the middle of a side.
fn radii(size: Size) -> Vec<f32> {
    let axis = |extent: u32| {
        (0..extent).map(move |at| ((2 * at + 1) as f32 - extent as f32) / extent as f32)
    };
    let (across, down) = (Vec::from_iter(axis(size.width)), axis(size.height));
    down.flat_map(|y| across.iter().map(move |x| (x * x * x * x + y * y * y * y).sqrt().sqrt()))
        .collect()
}

/// The grid whose edges are cheap to cut where the colour changes.
fn contrasts(pixels: &[[u8; 3]], size: Size) -> Grid {
    let (width, height) = (size.width as usize, size.height as usize);
    let distance = |a: [u8; 3], b: [u8; 3]| -> u32 {
        (0..3).map(|channel| u32::from(a[channel].abs_diff(b[channel])).pow(2)).sum()
    };
    let (mut sum, mut pairs) = (0, 0);
    for [across, down] in &NEIGHBOURS[..4] {
        let rows = pixels.chunks_exact(width);
        for (row, next) in rows.clone().zip(rows.skip(*down as usize)) {
            let (row, next) = (&row[usize::from(*across < 0)..], &next[usize::from(*across > 0)..]);
            sum += row.iter().zip(next).map(|(&a, &b)| u64::from(distance(a, b))).sum::<u64>();
            pairs += row.len().min(next.len());
        }
    }
    let beta = pairs as f32 / (2 * sum.max(1)) as f32;

    // The exponential, in steps of 1/32 up to where every cost rounds to nothing.
    let costs: [[u16; 2]; 256] = std::array::from_fn(|step| {
        let cost = UNIT * GAMMA * libm::expf(step as f32 / -32.0);
        [cost, cost * std::f32::consts::FRAC_1_SQRT_2].map(|cost| cost.round() as u16)
    });
    Grid::new(width, height, |from, to, direction| {
        let step = (32.0 * beta * distance(pixels[from], pixels[to]) as f32) as u8;
        costs[usize::from(step)][direction / 2]
    })
}

#[cfg(test)]
mod tests {
    use fieldmark_imaging::PixelBox;

    use super::*;
    use crate::testing::{flower, painted};

    const SIZE: Size = Size::new(320, 240);

    fn disc([x, y]: [u32; 2], radius: u32) -> impl Fn(u32, u32) -> bool {
        move |a, b| a.abs_diff(x).pow(2) + b.abs_diff(y).pow(2) < radius * radius
    }

    #[test]
    fn a_flower_off_centre_is_cut_out_and_its_background_blanked() {
        let inside = disc([190, 105], 70);
        let picture = flower(SIZE, &inside);
        let foreground = segment(&picture);
        assert!(foreground.bounds().iou(PixelBox::new(120, 35, 260, 175).unwrap()) > 0.93);

        let blanked = foreground.blanked(&picture, [0, 0, 255]);
        let is_right = |at: &u32| {
            let pixel = |picture: &Picture| picture.pixels().as_chunks::<3>().0[*at as usize];
            let inside = inside(at % SIZE.width, at / SIZE.width);
            pixel(&blanked) == if inside { pixel(&picture) } else { [0, 0, 255] }
        };
        assert!((0..320 * 240).filter(is_right).count() > 320 * 240 * 96 / 100);
    }

    #[test]
    fn a_blank_picture_falls_back_to_all_of_itself() {
        let picture = painted(SIZE, |_, _| [200; 3]);
        let foreground = segment(&picture);
        assert_eq!(foreground.bounds(), PixelBox::whole(SIZE).unwrap());
        assert_eq!(foreground.blanked(&picture, [0; 3]).pixels(), picture.pixels());
    }
}
