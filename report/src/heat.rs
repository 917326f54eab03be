//! Shows how likely each pixel of a picture is to be in a crop.

/// From never to always. Lightness rises all the way, so the order survives any colour blindness.
pub(crate) const RAMP: [[u8; 3]; 5] =
    [[16, 14, 48], [86, 34, 124], [184, 60, 112], [246, 138, 70], [252, 240, 160]];
/// How much of the picture shows through.
const SHOWING: f64 = 0.3;

/// Tints `pixels`, `[height, width, 3]`, by the share of `windows` that hold each one's centre. A
/// window is `[left, top, right, bottom]`.
pub fn heat_map(pixels: &[u8], width: usize, windows: &[[f64; 4]]) -> Vec<u8> {
    let pixels = pixels.as_chunks::<3>().0;
    let tinted = |(pixel, count): (&[u8; 3], i32)| {
        let grey = pixel.iter().copied().map(f64::from).sum::<f64>() / 3.0;
        let place = f64::from(count) / windows.len().max(1) as f64 * (RAMP.len() - 1) as f64;
        let below = (place as usize).min(RAMP.len() - 2);
        [0, 1, 2].map(|channel| {
            let [low, high] = [below, below + 1].map(|stop| f64::from(RAMP[stop][channel]));
            let colour = low + (high - low) * (place - below as f64);
            (colour + (grey - colour) * SHOWING).round() as u8
        })
    };
    pixels.iter().zip(coverage(width, pixels.len() / width, windows)).flat_map(tinted).collect()
}

/// `[height, width]`: how many windows hold each pixel, as running sums of their corners.
fn coverage(width: usize, height: usize, windows: &[[f64; 4]]) -> Vec<i32> {
    let mut counts = vec![0; width * height];
    for window in windows {
        let [left, top, right, bottom] = window.map(|edge| edge.round() as usize);
        for (x, y, sign) in
            [(left, top, 1), (right, top, -1), (left, bottom, -1), (right, bottom, 1)]
        {
            if x < width && y < height {
                counts[y * width + x] += sign;
            }
        }
    }
    for row in counts.chunks_mut(width) {
        (1..width).for_each(|x| row[x] += row[x - 1]);
    }
    (width..counts.len()).for_each(|at| counts[at] += counts[at - width]);
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_sums_count_what_looking_at_each_window_counts() {
        let windows = [[0.0, 0.0, 7.0, 5.0], [1.2, 0.7, 3.9, 4.6], [3.4, 2.1, 6.1, 3.3]];
        let holding = |at: usize| {
            let (x, y) = ((at % 7) as f64 + 0.5, (at / 7) as f64 + 0.5);
            let holds = |w: &&[f64; 4]| (w[0]..w[2]).contains(&x) && (w[1]..w[3]).contains(&y);
            windows.iter().filter(holds).count() as i32
        };
        assert_eq!(coverage(7, 5, &windows), Vec::from_iter((0..35).map(holding)));
    }
}
