//! AlexNet's colour noise (Krizhevsky, Sutskever and Hinton, 2012, section 4.1).
//!
//! Every pixel of a crop is moved by the same `Σ α_i λ_i p_i`, where `λ_i` and `p_i` are the
//! principal components of ImageNet's RGB values on a scale of 0 to 1, and `α_i ~ N(0, 0.1²)`.
//! The result is rounded and kept within 8 bits.

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;

const SIGMA: f64 = 0.1;
const COMPONENTS: [(f64, [f64; 3]); 3] = [
    (0.2175, [-0.5675, -0.5808, -0.5836]),
    (0.0188, [0.7192, -0.0045, -0.6948]),
    (0.0045, [0.4009, -0.8140, 0.4203]),
];

pub(crate) fn add_noise(pixels: &mut [u8], rng: &mut impl Rng) {
    let mut shift = [0.0; 3];
    for (strength, direction) in COMPONENTS {
        let levels = 255.0 * SIGMA * strength * rng.sample::<f64, _>(StandardNormal);
        shift = std::array::from_fn(|channel| shift[channel] + levels * direction[channel]);
    }
    // Sixteen pixels at a time is a whole number of vector registers.
    let shifts: [i8; 48] = std::array::from_fn(|at| shift[at % 3].round() as i8);
    for run in pixels.chunks_mut(shifts.len()) {
        for (value, shift) in run.iter_mut().zip(shifts) {
            *value = value.saturating_add_signed(shift);
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;

    #[test]
    fn noise_moves_all_pixels_alike_by_about_three_levels() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut squares = 0.0;
        for _ in 0..4000 {
            let mut pixels = [128; 60];
            add_noise(&mut pixels, &mut rng);
            assert!(pixels.chunks(3).all(|pixel| pixel == &pixels[..3]));
            squares += (f64::from(pixels[1]) - 128.0).powi(2);
        }
        let deviation = (squares / 4000.0).sqrt();
        assert!((3.1..3.4).contains(&deviation), "{deviation}");
    }
}
