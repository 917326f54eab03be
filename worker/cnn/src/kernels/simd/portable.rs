//! Plain Rust on arrays of 4 lanes, for any other processor.

use std::array::from_fn;

use half::bf16;

use super::Simd;
use crate::kernels::Element;
use crate::kernels::element::round_to_bf16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portable;

/// Defines [`Simd`] methods from vectors to a vector by what they do to one lane.
macro_rules! lanewise {
    ($($name:ident($($argument:ident),+) = $body:expr;)+) => {$(
        #[inline(always)]
        fn $name(self, $($argument: [f32; 4]),+) -> [f32; 4] {
            from_fn(#[inline(always)] |lane| {
                $(let $argument = $argument[lane];)+
                $body
            })
        }
    )+};
}

#[inline(never)]
fn enter<R>(body: impl FnOnce() -> R) -> R {
    body()
}

impl Simd for Portable {
    type Vector = [f32; 4];
    const LANES: usize = 4;
    const COLUMNS: usize = 2;

    #[inline(always)]
    fn vectorize<R>(self, body: impl FnOnce() -> R) -> R {
        enter(body)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }

    #[inline(always)]
    unsafe fn read_f32(self, from: *const f32) -> [f32; 4] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[f32; 4]>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn read_bf16(self, from: *const bf16) -> [f32; 4] {
        // SAFETY: the caller vouches for the pointer.
        unsafe { from.cast::<[bf16; 4]>().read_unaligned() }.map(Element::widen)
    }

    #[inline(always)]
    unsafe fn write_f32(self, to: *mut f32, value: [f32; 4]) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<[f32; 4]>().write_unaligned(value) }
    }

    #[inline(always)]
    unsafe fn write_bf16(self, to: *mut bf16, value: [f32; 4]) {
        let narrowed = value.map(bf16::narrow);
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<[bf16; 4]>().write_unaligned(narrowed) }
    }

    lanewise! {
        add(a, b) = a + b;
        sub(a, b) = a - b;
        mul(a, b) = a * b;
        div(a, b) = a / b;
        sqrt(a) = a.sqrt();
        mul_add(a, b, c) = a * b + c;
        relu(a) = if a < 0.0 { 0.0 } else { a };
        max(a, b) = if a > b { a } else { b };
        shift_to_exponent(a) = f32::from_bits(a.to_bits() << 23);
        if_greater(a, b, then, otherwise) = if a > b { then } else { otherwise };
        if_equal(a, b, then) = if a == b { then } else { 0.0 };
        round_bf16(a) = round_to_bf16(a);
        pair(first, second) = f32::from_bits(first.to_bits() >> 16 | second.to_bits());
        first_of_pair(pairs) = f32::from_bits(pairs.to_bits() << 16);
        second_of_pair(pairs) = f32::from_bits(pairs.to_bits() & !0xffff);
    }
}
