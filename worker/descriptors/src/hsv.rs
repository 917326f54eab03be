//! The colour of a pixel as a descriptor.
//!
//! Hue is an angle, so it is stored as a point on a circle, and reds on both sides of zero are
//! neighbours. The circle shrinks with saturation, since the hue of a grey is noise. Value
//! counts for half, since it changes with the light.

use std::{f32::consts::TAU, sync::LazyLock};

/// Two coordinates of hue, saturation and value.
pub(crate) const LEN: usize = 4;

const HUES: usize = 6 * 64;

static CIRCLE: LazyLock<[(f32, f32); HUES]> =
    LazyLock::new(|| std::array::from_fn(|hue| libm::sincosf(TAU * hue as f32 / HUES as f32)));

pub(crate) fn describe(colour: [u8; 3]) -> [u8; LEN] {
    let [red, green, blue] = colour.map(f32::from);
    let value = red.max(green).max(blue);
    let chroma = value - red.min(green).min(blue);
    let (sector, offset) = match value {
        _ if value == red => (6.0, green - blue),
        _ if value == green => (2.0, blue - red),
        _ => (4.0, red - green),
    };
    let hue = (sector + offset / chroma.max(1.0)) * (HUES / 6) as f32;
    let (sine, cosine) = CIRCLE[hue as usize % HUES];
    let saturation = chroma / value.max(1.0);
    let radius = 127.0 * saturation.sqrt();
    [128.0 + radius * cosine, 128.0 + radius * sine, 200.0 * saturation, 0.5 * value]
        .map(|at| at as u8)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nearest::distance;

    #[test]
    fn hue_goes_round_and_greys_have_none() {
        assert_eq!(describe([255, 0, 0]), [255, 128, 200, 127]);
        assert_eq!(describe([0, 200, 0]), [64, 237, 200, 100]);
        assert_eq!(describe([0, 0, 200]), [64, 18, 200, 100]);
        assert_eq!(describe([0, 0, 0]), [128, 128, 0, 0]);
        assert!(distance(&describe([255, 4, 0]), &describe([255, 0, 4])) < 50);
    }
}
