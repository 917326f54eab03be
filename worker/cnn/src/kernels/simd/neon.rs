//! NEON: 32 registers of 4 lanes.

use std::arch::aarch64::*;

use half::bf16;

use super::{Simd, operations};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        std::arch::is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
}

#[inline(never)]
#[target_feature(enable = "neon")]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Simd for Neon {
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const COLUMNS: usize = 4;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the instruction set.
        unsafe { enter(body) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        // SAFETY: `self` proves the instruction set.
        unsafe { vdupq_n_f32(value) }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> float32x4_t {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { vreinterpretq_f32_u8(vld1q_u8(from.cast())) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> float32x4_t {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(from.cast()))) }
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, value: float32x4_t) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { vst1q_u8(to.cast(), vreinterpretq_u8_f32(value)) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, value: float32x4_t) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe {
            let bits = vreinterpretq_u32_f32(self.round_bf16(value));
            vst1_u16(to.cast(), vshrn_n_u32::<16>(bits));
        }
    }

    operations! {
        add(a, b) = vaddq_f32(a, b);
        sub(a, b) = vsubq_f32(a, b);
        mul(a, b) = vmulq_f32(a, b);
        div(a, b) = vdivq_f32(a, b);
        sqrt(a) = vsqrtq_f32(a);
        mul_add(a, b, c) = vfmaq_f32(c, a, b);
        relu(a) = vmaxq_f32(a, vdupq_n_f32(0.0));
        max(a, b) = vmaxq_f32(a, b);
        shift_to_exponent(a) = vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(a)));
        if_greater(a, b, then, otherwise) = vbslq_f32(vcgtq_f32(a, b), then, otherwise);
        if_equal(a, b, then) = vbslq_f32(vceqq_f32(a, b), then, vdupq_n_f32(0.0));
        round_bf16(a) = {
            let bits = vreinterpretq_u32_f32(a);
            let odd = vandq_u32(vshrq_n_u32::<16>(bits), vdupq_n_u32(1));
            let bits = vaddq_u32(vaddq_u32(bits, vdupq_n_u32(0x7fff)), odd);
            vreinterpretq_f32_u32(vandq_u32(bits, vdupq_n_u32(!0xffff)))
        };
        pair(first, second) = {
            let (first, second) = (vreinterpretq_u32_f32(first), vreinterpretq_u32_f32(second));
            vreinterpretq_f32_u32(vsriq_n_u32::<16>(second, first))
        };
        first_of_pair(pairs) = {
            let bits = vreinterpretq_u32_f32(pairs);
            vreinterpretq_f32_u32(vshlq_n_u32::<16>(bits))
        };
        second_of_pair(pairs) = {
            let bits = vreinterpretq_u32_f32(pairs);
            vreinterpretq_f32_u32(vandq_u32(bits, vdupq_n_u32(!0xffff)))
        };
    }
}
