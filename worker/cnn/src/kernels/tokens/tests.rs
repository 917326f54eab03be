//! What the whole transformer's test is too coarse to see.

use half::bf16;

use super::exponential::{exp2, gelu};
use crate::kernels::simd::{Simd, dispatch};
use crate::kernels::{Element, Isa};

#[test]
fn polynomials_keep_their_stated_errors() {
    fn check<S: Simd, T: Element>(simd: S, relative: f64, absolute: f64) {
        let lane = |vector| f64::from(simd.reduce(vector, f32::max));
        for x in (-3200..=3200).map(|step| step as f32 / 50.3) {
            let power = lane(exp2::<S, T>(simd, simd.splat(x)));
            assert!((power / f64::from(x).exp2() - 1.0).abs() < relative, "2^{x} is {power}");
            for x in [x / 10.0, x * 1e3] {
                let exact = f64::from(x) * libm::erfc(-f64::from(x) / 2f64.sqrt()) / 2.0;
                let found = lane(gelu::<S, T>(simd, simd.splat(x)));
                assert!((found - exact).abs() < absolute, "GELU({x}) is {found}");
            }
        }
    }
    for isa in Isa::available() {
        dispatch!(isa, simd => {
            check::<_, f32>(simd, 3e-7, 1e-6);
            check::<_, bf16>(simd, 8e-5, 1e-4);
        });
    }
}
