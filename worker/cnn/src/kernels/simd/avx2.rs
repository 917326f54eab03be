//! AVX2 with FMA: 16 registers of 8 lanes.

use std::arch::x86_64::*;

use half::bf16;

use super::{Simd, operations};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }
}

#[inline(never)]
#[target_feature(enable = "avx2,fma")]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const COLUMNS: usize = 2;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        // SAFETY: `self` proves the instruction set.
        unsafe { enter(body) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        // SAFETY: `self` proves the instruction set.
        unsafe { _mm256_set1_ps(value) }
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> __m256 {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { _mm256_loadu_ps(from) }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> __m256 {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe {
            let wide = _mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()));
            self.first_of_pair(_mm256_castsi256_ps(wide))
        }
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, value: __m256) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe { _mm256_storeu_ps(to, value) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, value: __m256) {
        // SAFETY: `self` proves the instruction set, and the caller vouches for the pointer.
        unsafe {
            let bits = _mm256_srli_epi32::<16>(_mm256_castps_si256(self.round_bf16(value)));
            let high = _mm256_extracti128_si256::<1>(bits);
            _mm_storeu_si128(to.cast(), _mm_packus_epi32(_mm256_castsi256_si128(bits), high));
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
        add(a, b) = _mm256_add_ps(a, b);
        sub(a, b) = _mm256_sub_ps(a, b);
        mul(a, b) = _mm256_mul_ps(a, b);
        div(a, b) = _mm256_div_ps(a, b);
        sqrt(a) = _mm256_sqrt_ps(a);
        mul_add(a, b, c) = _mm256_fmadd_ps(a, b, c);
        relu(a) = _mm256_max_ps(_mm256_setzero_ps(), a);
        max(a, b) = _mm256_max_ps(a, b);
        shift_to_exponent(a) = _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(a)));
        if_greater(a, b, then, otherwise) = {
            let greater = _mm256_cmp_ps::<_CMP_GT_OQ>(a, b);
            _mm256_blendv_ps(otherwise, then, greater)
        };
        if_equal(a, b, then) = _mm256_and_ps(_mm256_cmp_ps::<_CMP_EQ_OQ>(a, b), then);
        round_bf16(a) = {
            let bits = _mm256_castps_si256(a);
            let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
            let bits = _mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd);
            _mm256_castsi256_ps(_mm256_and_si256(bits, _mm256_set1_epi32(!0xffff)))
        };
        pair(first, second) = {
            let first = _mm256_srli_epi32::<16>(_mm256_castps_si256(first));
            _mm256_or_ps(_mm256_castsi256_ps(first), second)
        };
        first_of_pair(pairs) = {
            let bits = _mm256_castps_si256(pairs);
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(bits))
        };
        second_of_pair(pairs) = {
            let high = _mm256_castsi256_ps(_mm256_set1_epi32(!0xffff));
            _mm256_and_ps(pairs, high)
        };
    }
}
