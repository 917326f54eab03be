//! A picture in one colour space, smoothed for segmentation.

use std::sync::LazyLock;

use fieldmark_imaging::Picture;

/// A Gaussian of σ = 0.8, from its centre outwards.
const BLUR: [f32; 3] = [0.4992, 0.2285, 0.0219];

#[derive(Clone, Copy)]
pub(super) enum Space {
    Hsv,
    Lab,
}

/// Three planes of `[height, width]`, each from 0 to 255.
pub(super) struct Planes {
    pub width: usize,
    pub height: usize,
    pub values: [Vec<f32>; 3],
}

impl Planes {
    pub fn new(picture: &Picture, space: Space) -> Self {
        let (width, height) = (picture.size().width as usize, picture.size().height as usize);
        let pixels = picture.pixels().as_chunks::<3>().0;
        let mut values = [(); 3].map(|()| vec![0.0; pixels.len()]);
        let [first, second, third] = &mut values;
        let places = first.iter_mut().zip(second).zip(third).zip(pixels);
        match space {
            Space::Hsv => places.for_each(|(((a, b), c), &rgb)| [*a, *b, *c] = hsv(rgb)),
            Space::Lab => {
                let tables = &*LAB;
                places.for_each(|(((a, b), c), &rgb)| [*a, *b, *c] = tables.lab(rgb));
            }
        }
        values.iter_mut().for_each(|plane| blur(plane, width));
        Self { width, height, values }
    }
}

fn hsv(rgb: [u8; 3]) -> [f32; 3] {
    let [red, green, blue] = rgb.map(f32::from);
    let value = red.max(green).max(blue);
    let chroma = value - red.min(green).min(blue);
    let (start, lean) = if value == red {
        (if green < blue { 6.0 } else { 0.0 }, green - blue)
    } else if value == green {
        (2.0, blue - red)
    } else {
        (4.0, red - green)
    };
    [(start + lean / chroma.max(1.0)) * (255.0 / 6.0), 255.0 * chroma / value.max(1.0), value]
}

const ROOT_STEPS: usize = 4096;

struct LabTables {
    /// sRGB's transfer curve, undone.
    linear: [f32; 256],
    /// CIELAB's cube root with its linear toe, over 0 to 1.
    root: [f32; ROOT_STEPS + 1],
}

static LAB: LazyLock<LabTables> = LazyLock::new(|| LabTables {
    linear: std::array::from_fn(|level| match level as f32 / 255.0 {
        dark @ ..0.04045 => dark / 12.92,
        light => libm::powf((light + 0.055) / 1.055, 2.4),
    }),
    root: std::array::from_fn(|step| match step as f32 / ROOT_STEPS as f32 {
        dark @ ..0.008856 => 7.787 * dark + 16.0 / 116.0,
        light => libm::cbrtf(light),
    }),
});

impl LabTables {
    fn lab(&self, rgb: [u8; 3]) -> [f32; 3] {
        let [red, green, blue] = rgb.map(|level| self.linear[usize::from(level)]);
        // XYZ, over the D65 white point.
        let [x, y, z] = [[0.434, 0.376, 0.190], [0.213, 0.715, 0.072], [0.018, 0.109, 0.873]]
            .map(|[r, g, b]| (r * red + g * green + b * blue) * ROOT_STEPS as f32 + 0.5)
            .map(|step| self.root[(step as u32 as usize).min(ROOT_STEPS)]);
        [2.55 * (116.0 * y - 16.0), 500.0 * (x - y) + 128.0, 200.0 * (y - z) + 128.0]
    }
}

/// The picture's edge is repeated outwards.
fn blur(plane: &mut [f32], width: usize) {
    let mix = |out: &mut [f32], [a, b, c, d, e]: [&[f32]; 5]| {
        let [a, b, c, d, e] = [a, b, c, d, e].map(|taps| &taps[..out.len()]);
        for (x, out) in out.iter_mut().enumerate() {
            *out = BLUR[0] * c[x] + BLUR[1] * (b[x] + d[x]) + BLUR[2] * (a[x] + e[x]);
        }
    };
    let source = plane.to_vec();
    let last = plane.len() / width - 1;
    let mut padded = vec![0.0; width + 4];
    for (y, row) in plane.chunks_mut(width).enumerate() {
        let above = |tap: usize| &source[(y + tap).saturating_sub(2).min(last) * width..];
        mix(&mut padded[2..width + 2], std::array::from_fn(above));
        let (left, right) = (padded[2], padded[width + 1]);
        padded[..2].fill(left);
        padded[width + 2..].fill(right);
        mix(row, std::array::from_fn(|tap| &padded[tap..]));
    }
}
