//! The two types that activations and gradients are stored in. Arithmetic is always f32.
#![allow(unsafe_code)]

use bytemuck::Pod;
use half::bf16;

use super::simd::Simd;

pub trait Element: Pod + Send + Sync {
    /// Values in a 32-bit word, which is what one lane multiplies at a time.
    const PER_WORD: usize = 4 / size_of::<Self>();

    fn narrow(value: f32) -> Self;
    fn widen(self) -> f32;
    /// Rounds each lane to the nearest value of this type.
    fn round<S: Simd>(simd: S, value: S::Vector) -> S::Vector;
    /// A word in each lane: `first`, alone or paired with `second`. Both hold values of this type.
    #[inline(always)]
    fn words<S: Simd>(simd: S, first: S::Vector, second: S::Vector) -> S::Vector {
        match Self::PER_WORD {
            1 => first,
            _ => simd.pair(first, second),
        }
    }
    /// # Safety
    /// As [`Simd::read_f32`].
    unsafe fn read<S: Simd>(simd: S, from: *const Self) -> S::Vector;
    /// # Safety
    /// As [`Simd::write_f32`].
    unsafe fn write<S: Simd>(simd: S, to: *mut Self, value: S::Vector);
}

/// Rounds to the nearest bf16, ties to even. The NaNs that a CPU's arithmetic makes, from numbers
/// or from bf16 NaNs, have nothing in their low half and so stay NaN.
#[inline(always)]
pub fn round_to_bf16(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits(bits.wrapping_add(0x7fff + (bits >> 16 & 1)) & !0xffff)
}

impl Element for f32 {
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        value
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        self
    }

    #[inline(always)]
    fn round<S: Simd>(_: S, value: S::Vector) -> S::Vector {
        value
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(simd: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller vouches for the pointer.
        unsafe { simd.read_f32(from) }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(simd: S, to: *mut Self, value: S::Vector) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { simd.write_f32(to, value) }
    }
}

impl Element for bf16 {
    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_bits((round_to_bf16(value).to_bits() >> 16) as u16)
    }

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn round<S: Simd>(simd: S, value: S::Vector) -> S::Vector {
        simd.round_bf16(value)
    }

    #[inline(always)]
    unsafe fn read<S: Simd>(simd: S, from: *const Self) -> S::Vector {
        // SAFETY: the caller vouches for the pointer.
        unsafe { simd.read_bf16(from) }
    }

    #[inline(always)]
    unsafe fn write<S: Simd>(simd: S, to: *mut Self, value: S::Vector) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { simd.write_bf16(to, value) }
    }
}
