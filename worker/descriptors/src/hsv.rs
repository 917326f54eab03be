//! The colour of a pixel as a descriptor.
//!
//! Hue is an angle, so it is stored as a point on a circle, and reds on both sides of zero are
//! neighbours. The circle shrinks with saturation, since the hue of a grey is noise. Value
//! counts for half, since it changes with the light.

use std::{f32::consts::TAU, sync::LazyLock};

use crate::{field::rounded, vectorised};

/// Two coordinates of hue, saturation and value.
pub(crate) const LEN: usize = 4;

const HUES: usize = 512;

static CIRCLE: LazyLock<[(f32, f32); HUES]> =
    LazyLock::new(|| std::array::from_fn(|hue| libm::sincosf(TAU * hue as f32 / HUES as f32)));

/// Appends the descriptor of each colour.
pub(crate) fn describe(colours: &[[u8; 3]], out: &mut Vec<u8>) {
    let (circle, start) = (&*CIRCLE, out.len());
    out.resize(start + LEN * colours.len(), 0);
    vectorised(
        #[inline(always)]
        || {
            for (out, &colour) in out[start..].as_chunks_mut::<LEN>().0.iter_mut().zip(colours) {
                *out = descriptor(colour, circle).to_le_bytes();
            }
        },
    );
}

#[inline(always)]
fn descriptor([red, green, blue]: [u8; 3], circle: &[(f32, f32); HUES]) -> u32 {
    let [red, green, blue] = [i32::from(red), i32::from(green), i32::from(blue)];
    let value = red.max(green).max(blue);
    let chroma = value - red.min(green).min(blue);
    let sixths = if value == green { 2 * chroma + blue - red } else { 4 * chroma + red - green };
    let sixths = if value == red { 6 * chroma + green - blue } else { sixths };
    let hue = rounded(HUES as f32 * sixths as f32 / (6 * chroma.max(1)) as f32);
    let (sine, cosine) = circle[hue as usize % HUES];
    let saturation = chroma as f32 / value.max(1) as f32;
    let radius = 127.0 * saturation.sqrt();
    let byte = |value| rounded(value) & 0xff;
    byte(128.0 + radius * cosine)
        | byte(128.0 + radius * sine) << 8
        | byte(200.0 * saturation) << 16
        | (value as u32 / 2) << 24
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nearest::distance;

    #[test]
    fn hue_goes_round_and_greys_have_none() {
        let describe = |colour| {
            let mut descriptor = Vec::new();
            describe(&[colour], &mut descriptor);
            descriptor
        };
        assert_eq!(describe([255, 0, 0]), [255, 128, 200, 127]);
        assert_eq!(describe([0, 200, 0]), [64, 238, 200, 100]);
        assert_eq!(describe([0, 0, 200]), [64, 18, 200, 100]);
        assert_eq!(describe([0, 0, 0]), [128, 128, 0, 0]);
        assert!(distance(&describe([255, 4, 0]), &describe([255, 0, 4])) < 50);
    }
}
