//! Pictures for tests.

use fieldmark_imaging::{Picture, Size};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub fn painted(size: Size, mut colour: impl FnMut(u32, u32) -> [u8; 3]) -> Picture {
    let places = (0..size.height).flat_map(|y| (0..size.width).map(move |x| (x, y)));
    Picture::from_rgb(size, places.flat_map(|(x, y)| colour(x, y)).collect()).unwrap()
}

/// Waves of random direction and length, turned about the centre by `angle`.
pub fn waves(size: Size, seed: u64, angle: f32) -> Picture {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let waves: [[f32; 3]; 6] =
        [(); 6].map(|()| [0.6, 0.6, 3.0].map(|at| random.random_range(-at..at)));
    let (sine, cosine) = angle.sin_cos();
    painted(size, |x, y| {
        let [x, y] =
            [(x, size.width), (y, size.height)].map(|(at, of)| at as f32 + 0.5 - of as f32 / 2.0);
        let (x, y) = (x * cosine - y * sine, x * sine + y * cosine);
        let height: f32 = waves.iter().map(|[a, b, phase]| (a * x + b * y + phase).sin()).sum();
        [20.0, 12.0, 5.0].map(|contrast| (128.0 + contrast * height) as u8)
    })
}

/// Speckled pink where `inside` holds, on speckled green.
pub fn flower(size: Size, inside: impl Fn(u32, u32) -> bool) -> Picture {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    painted(size, |x, y| {
        let colour: [u8; 3] = if inside(x, y) { [190, 60, 120] } else { [30, 110, 40] };
        colour.map(|level| level + random.random_range(0..60))
    })
}

/// The mean gradient, by definition, in each of `N` directions from `angle` on, of the cell around
/// a point of a picture whose red is its strongest channel.
pub fn slow_cell<const N: usize>(picture: &Picture, centre: [f32; 2], angle: f32) -> [f32; N] {
    let Size { width, height } = picture.size();
    let red = |x: u32, y: u32| {
        f32::from(picture.pixels()[3 * (y.min(height - 1) * width + x.min(width - 1)) as usize])
    };
    let triangle = |offset: f32| (1.0 - offset.abs()).max(0.0);
    let mut cell = [0.0; N];
    for (x, y) in (0..height).flat_map(|y| (0..width).map(move |x| (x, y))) {
        let across = (red(x + 1, y) - red(x.saturating_sub(1), y)) / 2.0;
        let down = (red(x, y + 1) - red(x, y.saturating_sub(1))) / 2.0;
        let window = triangle((x as f32 + 0.5 - centre[0]) / 4.0)
            * triangle((y as f32 + 0.5 - centre[1]) / 4.0);
        let direction = (down.atan2(across) - angle) / std::f32::consts::TAU * N as f32;
        for (bin, sum) in cell.iter_mut().enumerate() {
            let past = (direction - bin as f32).rem_euclid(N as f32);
            *sum += across.hypot(down) * window / 16.0 * triangle(past.min(N as f32 - past));
        }
    }
    cell
}

/// The cosine of the angle between a descriptor and the square roots of `bins`.
pub fn likeness(descriptor: &[u8], bins: &[f32]) -> f32 {
    let bytes = || descriptor.iter().map(|&byte| f32::from(byte));
    let product: f32 = bytes().zip(bins).map(|(byte, bin)| byte * bin.sqrt()).sum();
    product / (bytes().map(|byte| byte * byte).sum::<f32>() * bins.iter().sum::<f32>()).sqrt()
}
