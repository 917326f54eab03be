//! How much each pixel's colour belongs to the middle of the picture and not to its border.
//!
//! With b and m the densities of a colour in the border and in the rest, the pixel's saliency is
//! m/(m + b). Colours are binned by brightness and two opponent axes. The papers use no colour.

use fieldmark_imaging::Picture;

const BINS: usize = 8 * 16 * 16;
/// The border is this share of the width and of the height, on each side.
const BORDER: f32 = 0.08;
/// Added to each density, so that a few stray pixels are neither salient nor not.
const RARE: f32 = 1e-4;

/// `[height, width]` whole levels from 0 to 255.
pub(super) fn saliency(picture: &Picture) -> Vec<f32> {
    let (width, height) = (picture.size().width as usize, picture.size().height as usize);
    let bins: Vec<u16> = picture.pixels().as_chunks().0.iter().map(|&rgb| bin(rgb)).collect();
    let [aside, above] = [width, height].map(|extent| (extent as f32 * BORDER).ceil() as usize);
    let mut counts = [[0u32; BINS]; 2];
    for (y, row) in bins.chunks(width).enumerate() {
        for (x, &bin) in row.iter().enumerate() {
            let inside = x >= aside && x + aside < width && y >= above && y + above < height;
            counts[usize::from(inside)][usize::from(bin)] += 1;
        }
    }
    let [border, middle] = counts.map(|counts| {
        let total = counts.iter().sum::<u32>().max(1) as f32;
        counts.map(|count| count as f32 / total + RARE)
    });
    let levels: [f32; BINS] = std::array::from_fn(|bin| {
        super::nearest(255.0 * middle[bin] / (middle[bin] + border[bin])) as f32
    });
    bins.iter().map(|&bin| levels[usize::from(bin)]).collect()
}

fn bin(rgb: [u8; 3]) -> u16 {
    let [red, green, blue] = rgb.map(i32::from);
    let opponent = |difference: i32| ((difference + 136) >> 4).clamp(0, 15);
    let brightness = (red + 2 * green + blue) >> 7;
    (brightness << 8 | opponent(red - green) << 4 | opponent((red + green) / 2 - blue)) as u16
}
