//! Smoothed RGB histograms of the object and of the background.

/// Bins along each channel.
const SIDE: usize = 16;
const BINS: usize = SIDE * SIDE * SIDE;

/// How much of a bin's count its neighbours along each channel get as well.
const SPREAD: f32 = 0.3;
/// The share of each histogram that is spread evenly, so that no colour is impossible.
const FLOOR: f32 = 0.01;

pub(super) fn bin(colour: [u8; 3]) -> u16 {
    colour.iter().fold(0, |bin, &level| bin * SIDE as u16 + u16::from(level) / (256 / SIDE) as u16)
}

/// ln P(colour | object) − ln P(colour | background), by bin.
///
/// Each pixel is its bin, and how much it counts for the object and for the background.
pub(super) fn log_odds(pixels: impl Iterator<Item = (u16, [f32; 2])>) -> Vec<f32> {
    let mut counts = vec![[0.0; 2]; BINS];
    let mut seen = vec![false; BINS];
    for (bin, [object, background]) in pixels {
        let count = &mut counts[usize::from(bin)];
        *count = [count[0] + object, count[1] + background];
        seen[usize::from(bin)] = true;
    }
    for stride in [1, SIDE, SIDE * SIDE] {
        let before = counts.clone();
        for (bin, count) in counts.iter_mut().enumerate() {
            let level = bin / stride % SIDE;
            let below = before[if level > 0 { bin - stride } else { bin }];
            let above = before[if level + 1 < SIDE { bin + stride } else { bin }];
            *count = [0, 1].map(|side| count[side] + SPREAD * (below[side] + above[side]));
        }
    }
    let totals = [0, 1].map(|side| counts.iter().map(|count| count[side]).sum::<f32>().max(1.0));
    let odds = |count: &[f32; 2]| {
        let [object, background] = [0, 1].map(|at| count[at] / totals[at] + FLOOR / BINS as f32);
        libm::logf(object / background)
    };
    counts.iter().zip(seen).map(|(count, seen)| if seen { odds(count) } else { 0.0 }).collect()
}
