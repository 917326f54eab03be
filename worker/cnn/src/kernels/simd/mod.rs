//! The vector operations that every kernel is written in, and the choice of instruction set.
//!
//! A value of a [`Simd`] type proves that the processor has that instruction set, so its
//! arithmetic is safe to call. The instructions are only inlined inside [`Simd::vectorize`], and
//! only through functions and closures marked `#[inline(always)]`.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use half::bf16;

use super::Element;

/// The most lanes that any instruction set has.
pub const MAX_LANES: usize = 16;

pub trait Simd: Copy + Send + Sync {
    /// `LANES` words. A word is one f32, or a pair of bf16 values with the first in its low half.
    type Vector: Copy;
    const LANES: usize;
    /// Vectors across a register tile: 2 with 16 registers, 4 with 32.
    const COLUMNS: usize;
    /// Output channels across a register tile.
    const PANEL: usize = Self::LANES * Self::COLUMNS;
    /// Whether [`Simd::dot_pairs`] is one instruction.
    const HAS_DOT: bool = false;

    /// Runs `body`, compiled for this instruction set.
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R;

    /// # Safety
    /// `from` must be valid for reading `LANES` values. It need not be aligned.
    unsafe fn read_f32(self, from: *const f32) -> Self::Vector;
    /// # Safety
    /// As [`Simd::read_f32`].
    unsafe fn read_bf16(self, from: *const bf16) -> Self::Vector;
    /// # Safety
    /// `to` must be valid for writing `LANES` values. It need not be aligned.
    unsafe fn write_f32(self, to: *mut f32, value: Self::Vector);
    /// # Safety
    /// As [`Simd::write_f32`].
    unsafe fn write_bf16(self, to: *mut bf16, value: Self::Vector);

    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn div(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sqrt(self, a: Self::Vector) -> Self::Vector;
    /// `a * b + c`, fused where the instruction set can.
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    /// `max(a, 0)`. NaN stays NaN.
    fn relu(self, a: Self::Vector) -> Self::Vector;
    /// The larger of two numbers. With a NaN, either.
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Moves each word's lowest nine bits to its top, where an f32 has its sign and exponent.
    fn shift_to_exponent(self, a: Self::Vector) -> Self::Vector;
    /// `if a > b { then } else { otherwise }`.
    fn if_greater(
        self,
        a: Self::Vector,
        b: Self::Vector,
        then: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector;
    /// `if a == b { then } else { 0 }`.
    fn if_equal(self, a: Self::Vector, b: Self::Vector, then: Self::Vector) -> Self::Vector;

    /// Rounds as [`super::element::round_to_bf16`] does.
    fn round_bf16(self, a: Self::Vector) -> Self::Vector;
    /// Joins two vectors that hold bf16 values exactly into one of pairs.
    fn pair(self, first: Self::Vector, second: Self::Vector) -> Self::Vector;
    fn first_of_pair(self, pairs: Self::Vector) -> Self::Vector;
    fn second_of_pair(self, pairs: Self::Vector) -> Self::Vector;

    /// Rounds two vectors to bf16 and joins them.
    #[inline(always)]
    fn round_pair(self, first: Self::Vector, second: Self::Vector) -> Self::Vector {
        self.pair(self.round_bf16(first), self.round_bf16(second))
    }

    /// `a.first * b.first + a.second * b.second + c`.
    #[inline(always)]
    fn dot_pairs(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector {
        emulate_dot_pairs(self, a, b, c)
    }

    /// Asks for the cache line at `address`, which may be anything.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// As [`Simd::prefetch`], but only as far as the second-level cache.
    #[inline(always)]
    fn prefetch_far<T>(self, _address: *const T) {}

    #[inline(always)]
    fn zero(self) -> Self::Vector {
        self.splat(0.0)
    }

    /// Joins a vector's lanes into one value, half with half.
    #[inline(always)]
    fn reduce(self, vector: Self::Vector, join: impl Fn(f32, f32) -> f32) -> f32 {
        let mut lanes = [0.0; MAX_LANES];
        self.store(&mut lanes, 0, vector);
        for level in (0..Self::LANES.ilog2()).rev() {
            for lane in 0..1 << level {
                lanes[lane] = join(lanes[lane], lanes[lane + (1 << level)]);
            }
        }
        lanes[0]
    }

    /// Where each vector of a run of `len` values starts.
    #[inline(always)]
    fn vectors(self, len: usize) -> impl Iterator<Item = usize> + Clone {
        (0..len.div_ceil(Self::LANES)).map(|vector| vector * Self::LANES)
    }

    /// The values from `from[at]` on. Lanes past the end of the slice are zero.
    #[inline(always)]
    fn load<T: Element>(self, from: &[T], at: usize) -> Self::Vector {
        if at < from.len().saturating_sub(Self::LANES - 1) {
            // SAFETY: the slice holds `LANES` values from `at` on.
            unsafe { T::read(self, from.as_ptr().add(at)) }
        } else {
            let padded = pad(&from[at..]);
            // SAFETY: `padded` holds `MAX_LANES` values.
            unsafe { T::read(self, padded.as_ptr()) }
        }
    }

    /// Stores from `to[at]` on, dropping lanes past the end of the slice.
    #[inline(always)]
    fn store<T: Element>(self, to: &mut [T], at: usize, value: Self::Vector) {
        if at < to.len().saturating_sub(Self::LANES - 1) {
            // SAFETY: the slice holds `LANES` values from `at` on.
            unsafe { T::write(self, to.as_mut_ptr().add(at), value) }
        } else {
            let mut padded = [T::zeroed(); MAX_LANES];
            // SAFETY: `padded` holds `MAX_LANES` values.
            unsafe { T::write(self, padded.as_mut_ptr(), value) };
            unpad(&padded, &mut to[at..]);
        }
    }
}

/// Defines [`Simd`] methods from vectors to a vector as expressions of intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operations {
    ($($name:ident($($argument:ident),+) = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: Self::Vector),+) -> Self::Vector {
            // SAFETY: `self` proves the instruction set, and these intrinsics touch no memory.
            unsafe { $body }
        }
    )+};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use operations;

#[inline(always)]
fn emulate_dot_pairs<S: Simd>(simd: S, a: S::Vector, b: S::Vector, c: S::Vector) -> S::Vector {
    let c = simd.mul_add(simd.second_of_pair(a), simd.second_of_pair(b), c);
    simd.mul_add(simd.first_of_pair(a), simd.first_of_pair(b), c)
}

#[cold]
#[inline(never)]
fn pad<T: Element>(tail: &[T]) -> [T; MAX_LANES] {
    let mut padded = [T::zeroed(); MAX_LANES];
    padded[..tail.len()].copy_from_slice(tail);
    padded
}

#[cold]
#[inline(never)]
fn unpad<T: Element>(padded: &[T; MAX_LANES], tail: &mut [T]) {
    tail.copy_from_slice(&padded[..tail.len()]);
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(avx512::Avx512<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable(portable::Portable),
}

/// Evaluates an expression with `$simd` bound to the [`Simd`] value of an [`Isa`].
macro_rules! dispatch {
    ($isa:expr, $simd:ident => $body:expr) => {
        match $isa {
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Isa::Avx512Bf16($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Isa::Avx512($simd) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::kernels::Isa::Avx2($simd) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::kernels::Isa::Neon($simd) => $body,
            $crate::kernels::Isa::Portable($simd) => $body,
        }
    };
}
pub(crate) use dispatch;

/// Runs statements under [`Simd::vectorize`].
macro_rules! vectorized {
    ($simd:expr, $body:expr) => {
        $simd.vectorize(
            #[inline(always)]
            || $body,
        )
    };
}
pub(crate) use vectorized;

/// Runs a block for each vector of a run of `$len` values. The last, partial vector gets its own
/// copy of the block, so in the loop loads and stores on slices of that length need no checks.
macro_rules! for_vectors {
    ($simd:ty, $at:ident in $len:expr, $body:block) => {{
        let (len, mut $at): (usize, usize) = ($len, 0);
        while $at < len.saturating_sub(<$simd>::LANES - 1) {
            $body
            $at += <$simd>::LANES;
        }
        if $at < len $body
    }};
}
pub(crate) use for_vectors;

impl Isa {
    /// Every instruction set that this processor has, fastest first.
    pub fn available() -> Vec<Self> {
        let candidates = [
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512Bf16),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Self::Neon),
            Some(Self::Portable(portable::Portable)),
        ];
        candidates.into_iter().flatten().collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(_) => "avx512-bf16",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
        }
    }

    /// Whether bf16 products are faster than f32 ones.
    pub fn has_bf16(self) -> bool {
        fn has_dot<S: Simd>(_: S) -> bool {
            S::HAS_DOT
        }
        dispatch!(self, simd => has_dot(simd))
    }

    /// Runs plain Rust that the compiler may vectorise for this instruction set. Rust never fuses
    /// or reorders floating-point operations, so the result is the same on all of them.
    #[inline(always)]
    pub fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        dispatch!(self, simd => simd.vectorize(body))
    }
}
