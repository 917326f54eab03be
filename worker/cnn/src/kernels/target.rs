//! Where a convolution's sums go, and what is done to them on the way.
#![allow(unsafe_code)]

use super::Element;
use super::disjoint::Disjoint;
use super::pack::Panel;
use super::simd::Simd;

/// What happens to a convolution's sums before they are stored, in this order.
#[derive(Clone, Copy)]
pub struct Finish<'a, T> {
    pub bias: &'a [f32],
    pub residual: Option<&'a [T]>,
    pub relu: bool,
}

#[derive(Clone, Copy)]
pub enum Ending<'a, T> {
    Store,
    /// Adds to what the target holds.
    Accumulate,
    Finish(Finish<'a, T>),
    /// Also sums the stored values and their squares, into `[blocks, 2, channels]`.
    Measure(&'a Disjoint<'a, f32>),
}

pub struct Target<'a, T> {
    /// `[pixels, channels]`
    pub values: Disjoint<'a, T>,
    pub channels: usize,
    pub ending: Ending<'a, T>,
}

impl<T: Element> Target<'_, T> {
    /// Asks for what [`Target::store`] will touch.
    #[inline(always)]
    pub fn prefetch<S: Simd>(&self, simd: S, pixels: &[u32], panel: Panel) {
        let residual = match self.ending {
            Ending::Finish(finish) => finish.residual,
            _ => None,
        };
        for &pixel in pixels {
            for line in 0..(S::PANEL * size_of::<T>()).div_ceil(64) {
                let first = panel.first_target + line * 64 / size_of::<T>();
                let at = pixel as usize * self.channels + first;
                simd.prefetch(self.values.address(at));
                if let Some(residual) = residual {
                    simd.prefetch(residual.as_ptr().wrapping_add(at));
                }
            }
        }
    }

    /// Stores `sums`, `[pixels, PANEL]`. When measuring, adds to `moments`, `[2, PANEL]`.
    ///
    /// # Safety
    /// No other task may store this panel of these pixels.
    #[inline(always)]
    pub unsafe fn store<S: Simd>(
        &self,
        simd: S,
        pixels: &[u32],
        panel: Panel,
        sums: &[f32],
        moments: &mut [f32],
    ) {
        let (ending, first) = (self.ending, panel.first_target);
        let moments = &mut moments[..2 * S::PANEL];
        for (&pixel, sums) in pixels.iter().zip(sums.chunks_exact(S::PANEL)) {
            let start = pixel as usize * self.channels + first;
            // SAFETY: the caller has this piece alone.
            let to = unsafe { self.values.piece(start, panel.width) };
            // With a constant width the loops over columns unroll and their bounds checks go.
            match to.get_mut(..S::PANEL) {
                Some(whole) => ending.apply(simd, [start, first], sums, whole, moments),
                None => ending.apply(simd, [start, first], sums, to, moments),
            }
        }
    }

    /// Hands in a task's `moments`, `[panels, 2, PANEL]`.
    ///
    /// # Safety
    /// No other task may hand in these panels of this block.
    pub unsafe fn report<S: Simd>(&self, block: usize, panels: &[Panel], moments: &[f32]) {
        let Ending::Measure(totals) = self.ending else {
            return;
        };
        for (row, moment) in moments.chunks_exact(S::PANEL).enumerate() {
            let panel = panels[row / 2];
            let at = (block * 2 + row % 2) * self.channels + panel.first_target;
            // SAFETY: the caller has this piece alone.
            unsafe { totals.piece(at, panel.width) }.copy_from_slice(&moment[..panel.width]);
        }
    }
}

impl<T: Element> Ending<'_, T> {
    /// Ends one pixel's panel, which lies at `start` in the target and begins at channel `first`.
    #[inline(always)]
    fn apply<S: Simd>(
        self,
        simd: S,
        [start, first]: [usize; 2],
        sums: &[f32],
        to: &mut [T],
        moments: &mut [f32],
    ) {
        let width = to.len();
        match self {
            Self::Store => {
                for at in simd.vectors(width) {
                    simd.store(to, at, simd.load(sums, at));
                }
            }
            Self::Accumulate => {
                for at in simd.vectors(width) {
                    simd.store(to, at, simd.add(simd.load(sums, at), simd.load(to, at)));
                }
            }
            Self::Finish(finish) => {
                let bias = &finish.bias[first..][..width];
                let residual = finish.residual.map(|values| &values[start..][..width]);
                for at in simd.vectors(width) {
                    let mut y = simd.add(simd.load(sums, at), simd.load(bias, at));
                    if let Some(residual) = residual {
                        y = simd.add(y, simd.load(residual, at));
                    }
                    simd.store(to, at, if finish.relu { simd.relu(y) } else { y });
                }
            }
            Self::Measure(_) => {
                for at in simd.vectors(width) {
                    let z = T::round(simd, simd.load(sums, at));
                    simd.store(to, at, z);
                    simd.store(moments, at, simd.add(z, simd.load(moments, at)));
                    let at = S::PANEL + at;
                    simd.store(moments, at, simd.mul_add(z, z, simd.load(moments, at)));
                }
            }
        }
    }
}
