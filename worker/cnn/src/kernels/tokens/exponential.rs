//! Powers of two and the GELU, by minimax polynomials that are as exact as their result's type.

use crate::kernels::Element;
use crate::kernels::simd::Simd;

/// `2^x`, for `x` below 128. Its relative error is 8·10⁻⁵ for bf16 and 3·10⁻⁷ for f32. It stops
/// at 2⁻⁶⁴, so that no product with it is subnormal, and slow.
#[inline(always)]
pub fn exp2<S: Simd, T: Element>(simd: S, x: S::Vector) -> S::Vector {
    // Adding this rounds to a whole number, and leaves its biased exponent in the lowest bits.
    let rounder = simd.splat((3 << 22) as f32 + 127.0);
    let x = simd.max(x, simd.splat(-64.0));
    let whole = simd.add(x, rounder);
    let fraction = simd.sub(x, simd.sub(whole, rounder));
    let coefficients: &[f32] = match T::PER_WORD {
        1 => &[0.0013276484, 0.009675546, 0.05550713, 0.2402212, 0.69314694, 1.0000001],
        _ => &[0.05517182, 0.24261151, 0.69326097, 0.99992806],
    };
    simd.mul(polynomial(simd, coefficients, fraction), simd.shift_to_exponent(whole))
}

/// `x·Φ(x)` (Hendrycks and Gimpel, 2016), as `max(x, 0) − |x|·Φ(−|x|)` with a polynomial for
/// `log₂ Φ`. Its absolute error is 10⁻⁴ for bf16 and 10⁻⁶ for f32.
#[inline(always)]
pub fn gelu<S: Simd, T: Element>(simd: S, x: S::Vector) -> S::Vector {
    let coefficients: &[f32] = match T::PER_WORD {
        1 => &[0.00048761128, 0.0071942755, 0.052131433, -0.4596203, 1.1509821, -1.0000051],
        _ => &[0.026957495, -0.49076736, 1.1382682, -1.0007434],
    };
    let positive = simd.relu(x);
    let negative = simd.mul_add(positive, simd.splat(-2.0), x);
    let tail = exp2::<S, T>(simd, polynomial(simd, coefficients, negative));
    simd.mul_add(negative, tail, positive)
}

/// The highest power's coefficient comes first.
#[inline(always)]
fn polynomial<S: Simd>(simd: S, coefficients: &[f32], x: S::Vector) -> S::Vector {
    let mut value = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        value = simd.mul_add(value, x, simd.splat(coefficient));
    }
    value
}
