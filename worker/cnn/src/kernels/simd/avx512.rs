//! AVX-512: 32 registers of 16 lanes, with or without the bf16 instructions.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::bf16;

use super::{Simd, operations};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512<const BF16: bool>(());

impl<const BF16: bool> Avx512<BF16> {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && (!BF16 || is_x86_feature_detected!("avx512bf16"));
        present.then_some(Self(()))
    }
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

#[inline(never)]
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512bf16")]
fn enter_bf16<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl<const BF16: bool> Simd for Avx512<BF16> {
    type Vector = __m512;
    const LANES: usize = 16;
    const COLUMNS: usize = 4;
    const HAS_DOT: bool = BF16;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the instruction set.
        unsafe { if BF16 { enter_bf16(body) } else { enter(body) } }
    }

    #[inline(always)]
    fn round_pair(self, first: __m512, second: __m512) -> __m512 {
        if !BF16 {
            return self.pair(self.round_bf16(first), self.round_bf16(second));
        }
        // SAFETY: `self` proves the instruction set, and both types are 64 bytes of plain data.
        unsafe {
            let halves = transmute::<__m512bh, __m512i>(_mm512_cvtne2ps_pbh(second, first));
            // Word `i` takes values `i` and `16 + i`.
            let lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
            let order = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x1_0001));
            let order = _mm512_add_epi32(order, _mm512_set1_epi32(16 << 16));
            _mm512_castsi512_ps(_mm512_permutexvar_epi16(order, halves))
        }
    }

    #[inline(always)]
    fn dot_pairs(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        if !BF16 {
            return super::emulate_dot_pairs(self, a, b, c);
        }
        // SAFETY: `self` proves the instruction set, and both types are 64 bytes of plain data.
        unsafe {
            _mm512_dpbf16_ps(c, transmute::<__m512, __m512bh>(a), transmute::<__m512, __m512bh>(b))
        }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        // SAFETY: `self` proves the instruction set.
        unsafe { _mm512_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> __m512 {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { _mm512_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> __m512 {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe {
            let wide = _mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()));
            self.first_of_pair(_mm512_castsi512_ps(wide))
        }
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, value: __m512) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { _mm512_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, value: __m512) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe {
            if BF16 {
                to.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(value));
            } else {
                let bits = _mm512_srli_epi32::<16>(_mm512_castps_si512(self.round_bf16(value)));
                _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(bits));
            }
        }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    #[inline(always)]
    fn prefetch_far<T>(self, address: *const T) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
    }

    operations! {
        add(a, b) = _mm512_add_ps(a, b);
        sub(a, b) = _mm512_sub_ps(a, b);
        mul(a, b) = _mm512_mul_ps(a, b);
        div(a, b) = _mm512_div_ps(a, b);
        sqrt(a) = _mm512_sqrt_ps(a);
        mul_add(a, b, c) = _mm512_fmadd_ps(a, b, c);
        relu(a) = _mm512_max_ps(_mm512_setzero_ps(), a);
        max(a, b) = _mm512_max_ps(a, b);
        shift_to_exponent(a) = _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(a)));
        if_greater(a, b, then, otherwise) = {
            let greater = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(a, b);
            _mm512_mask_blend_ps(greater, otherwise, then)
        };
        if_equal(a, b, then) = _mm512_maskz_mov_ps(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(a, b), then);
        round_bf16(a) = {
            let bits = _mm512_castps_si512(a);
            let odd = _mm512_and_si512(_mm512_srli_epi32::<16>(bits), _mm512_set1_epi32(1));
            let bits = _mm512_add_epi32(_mm512_add_epi32(bits, _mm512_set1_epi32(0x7fff)), odd);
            _mm512_castsi512_ps(_mm512_and_si512(bits, _mm512_set1_epi32(!0xffff)))
        };
        pair(first, second) = {
            let first = _mm512_srli_epi32::<16>(_mm512_castps_si512(first));
            _mm512_or_ps(_mm512_castsi512_ps(first), second)
        };
        first_of_pair(pairs) = {
            let bits = _mm512_castps_si512(pairs);
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(bits))
        };
        second_of_pair(pairs) = {
            let high = _mm512_castsi512_ps(_mm512_set1_epi32(!0xffff));
            _mm512_and_ps(pairs, high)
        };
    }
}
