//! Batch norm in training (Ioffe and Szegedy, 2015), fused with the residual and the ReLU.
//!
//! With `z` a convolution's output as `[n, channels]`, and `r = 1 / √(variance + ε)`:
//!
//! ```text
//! y  = relu(γ·r·(z − mean) + β + residual)
//! g  = dy where y > 0        dβ = Σ g        dγ = r · Σ g·(z − mean)
//! dz = γ·r·(g − dβ/n − r·(z − mean)·dγ/n)
//! ```
//!
//! The convolution gathers the moments, so the forward takes one pass and the backward two.

use rayon::prelude::*;

use super::simd::{Simd, dispatch, for_vectors, vectorized};
use super::{Buffer, Cpu, Element};

/// Each channel's mean and biased variance.
pub struct Moments {
    pub mean: Vec<f32>,
    pub variance: Vec<f32>,
    pub count: usize,
}

impl Moments {
    /// From sums of values and of squares, `[parts, 2, channels]`.
    pub(super) fn new(sums: &[f32], channels: usize, count: usize) -> Self {
        let totals = add_parts(sums, 2 * channels);
        let moments = (0..channels).map(|channel| {
            let mean = totals[channel] / count as f64;
            let variance = totals[channels + channel] / count as f64 - mean * mean;
            // Rounding can leave a small negative number, or a positive one for a single value.
            let is_rounding = variance < 0.0 || (count == 1 && variance.is_finite());
            (mean as f32, if is_rounding { 0.0 } else { variance as f32 })
        });
        let (mean, variance) = moments.unzip();
        Self { mean, variance, count }
    }
}

/// A norm with its batch's moments: `factor · (z − mean) + shift`.
pub struct Affine {
    mean: Vec<f32>,
    factor: Vec<f32>,
    shift: Vec<f32>,
    reciprocal: Vec<f32>,
}

impl Affine {
    pub fn new(moments: &Moments, scale: &[f32], shift: &[f32], epsilon: f32) -> Self {
        let reciprocal: Vec<_> =
            moments.variance.iter().map(|v| 1.0 / (v + epsilon).sqrt()).collect();
        Self {
            mean: moments.mean.clone(),
            factor: scale.iter().zip(&reciprocal).map(|(scale, r)| scale * r).collect(),
            shift: shift.to_vec(),
            reciprocal,
        }
    }

    /// The terms for [`affine`], cut to a length that the compiler can see.
    #[inline(always)]
    pub(super) fn terms(&self, channels: usize) -> [&[f32]; 3] {
        [&self.mean[..channels], &self.factor[..channels], &self.shift[..channels]]
    }
}

#[inline(always)]
pub(super) fn affine<S: Simd>(
    simd: S,
    [mean, factor, shift]: [&[f32]; 3],
    z: S::Vector,
    at: usize,
) -> S::Vector {
    let centred = simd.sub(z, simd.load(mean, at));
    simd.mul_add(centred, simd.load(factor, at), simd.load(shift, at))
}

/// How to tell where a layer's ReLU let values through.
#[derive(Clone, Copy)]
pub enum Mask<'a, T> {
    NoRelu,
    /// Where the layer's output is positive.
    Output(&'a [T]),
    /// Where the norm's own result is, which saves reading the output if there is no residual.
    Normed,
}

impl Cpu {
    pub fn normalise<T: Element>(
        &self,
        z: &[T],
        affine: &Affine,
        residual: Option<&[T]>,
        relu: bool,
    ) -> Buffer<T> {
        let channels = affine.mean.len();
        let task_len = task_len(z.len(), channels);
        assert!(residual.is_none_or(|residual| residual.len() == z.len()));
        let mut y = self.pool.take(z.len());
        y.par_chunks_mut(task_len).enumerate().for_each(|(task, y)| {
            let start = task * task_len;
            let residual = residual.map(|values| &values[start..]);
            dispatch!(self.isa, simd => normalise(simd, &z[start..], affine, residual, relu, y));
        });
        y
    }

    /// Turns `dy` into `g`, which is also the residual's gradient, and `z` into `dz`. Returns the
    /// gradients of the scale and the shift.
    pub fn norm_backward<T: Element>(
        &self,
        affine: &Affine,
        mask: Mask<T>,
        dy: &mut [T],
        z: &mut [T],
    ) -> [Vec<f32>; 2] {
        let channels = affine.mean.len();
        assert_eq!(dy.len(), z.len());
        let totals = self.mask_and_sum(channels, mask, dy, Some((affine, z)));
        let (slopes, gradients) = Slopes::new(affine, &totals, z.len() / channels);
        let task_len = task_len(z.len(), channels);
        (z.par_chunks_mut(task_len).zip(dy.par_chunks(task_len)))
            .for_each(|(z, g)| dispatch!(self.isa, simd => slopes.z_gradient(simd, g, z)));
        gradients
    }

    /// For a layer with a bias: turns `dy` into `g`, and returns the bias's gradient.
    pub fn bias_backward<T: Element>(
        &self,
        channels: usize,
        mask: Mask<T>,
        dy: &mut [T],
    ) -> Vec<f32> {
        let totals = self.mask_and_sum(channels, mask, dy, None);
        totals[..channels].iter().map(|&sum| sum as f32).collect()
    }

    /// Masks `dy` in place. Returns each channel's `Σ g`, then its `Σ g·(z − mean)`.
    pub(super) fn mask_and_sum<T: Element>(
        &self,
        channels: usize,
        mask: Mask<T>,
        dy: &mut [T],
        norm: Option<(&Affine, &[T])>,
    ) -> Vec<f64> {
        let task_len = task_len(dy.len(), channels);
        let mut parts = self.pool.take(dy.len().div_ceil(task_len) * 2 * channels);
        let tasks = dy.par_chunks_mut(task_len).zip(parts.par_chunks_mut(2 * channels));
        tasks.enumerate().for_each(|(task, (dy, sums))| {
            let start = task * task_len;
            let mask = match mask {
                Mask::Output(y) => Mask::Output(&y[start..]),
                other => other,
            };
            let norm = norm.map(|(affine, z)| (affine, &z[start..]));
            dispatch!(self.isa, simd => mask_and_sum(simd, mask, dy, norm, sums));
        });
        add_parts(&parts, 2 * channels)
    }
}

/// `dz = factor · g + per_z · (z − mean) + offset`
pub(super) struct Slopes<'a> {
    norm: &'a Affine,
    per_z: Vec<f32>,
    offset: Vec<f32>,
}

impl<'a> Slopes<'a> {
    /// From the totals of [`Cpu::mask_and_sum`]. Also returns `dγ` and `dβ`.
    pub fn new(norm: &'a Affine, totals: &[f64], pixels: usize) -> (Self, [Vec<f32>; 2]) {
        let (d_shift, centred) = totals.split_at(norm.mean.len());
        let (mut per_z, mut offset, mut d_scale) = (Vec::new(), Vec::new(), Vec::new());
        for (channel, &reciprocal) in norm.reciprocal.iter().enumerate() {
            let share = -f64::from(norm.factor[channel]) / pixels as f64;
            let slope = centred[channel] * f64::from(reciprocal);
            d_scale.push(slope as f32);
            per_z.push((share * slope * f64::from(reciprocal)) as f32);
            offset.push((share * d_shift[channel]) as f32);
        }
        let d_shift = d_shift.iter().map(|&sum| sum as f32).collect();
        (Self { norm, per_z, offset }, [d_scale, d_shift])
    }

    /// Replaces `z` with `dz`.
    pub fn z_gradient<S: Simd, T: Element>(&self, simd: S, g: &[T], z: &mut [T]) {
        vectorized!(simd, {
            let channels = self.norm.mean.len();
            let [mean, factor, _] = self.norm.terms(channels);
            let terms = [mean, &self.per_z[..channels], &self.offset[..channels]];
            for start in (0..z.len()).step_by(channels) {
                let (z, g) = (&mut z[start..][..channels], &g[start..][..channels]);
                for_vectors!(S, at in channels, {
                    let rest = affine(simd, terms, simd.load(z, at), at);
                    simd.store(z, at, simd.mul_add(simd.load(g, at), simd.load(factor, at), rest));
                });
            }
        });
    }
}

/// Whole pixels, and enough of them to outweigh a task's own sums.
fn task_len(len: usize, channels: usize) -> usize {
    assert!(len.is_multiple_of(channels));
    ((32 << 10) / channels).max(49) * channels
}

fn add_parts(parts: &[f32], len: usize) -> Vec<f64> {
    let mut totals = vec![0.0; len];
    for part in parts.chunks_exact(len) {
        totals.iter_mut().zip(part).for_each(|(total, &sum)| *total += f64::from(sum));
    }
    totals
}

fn normalise<S: Simd, T: Element>(
    simd: S,
    z: &[T],
    norm: &Affine,
    residual: Option<&[T]>,
    relu: bool,
    y: &mut [T],
) {
    vectorized!(simd, {
        let (channels, residual, relu) = (norm.mean.len(), residual, relu);
        let terms = norm.terms(channels);
        for start in (0..y.len()).step_by(channels) {
            let (y, z) = (&mut y[start..][..channels], &z[start..][..channels]);
            let added = &residual.map_or(z, |residual| &residual[start..])[..channels];
            for_vectors!(S, at in channels, {
                let mut value = affine(simd, terms, simd.load(z, at), at);
                if residual.is_some() {
                    value = simd.add(value, simd.load(added, at));
                }
                simd.store(y, at, if relu { simd.relu(value) } else { value });
            });
        }
    });
}

fn mask_and_sum<S: Simd, T: Element>(
    simd: S,
    mask: Mask<T>,
    dy: &mut [T],
    norm: Option<(&Affine, &[T])>,
    sums: &mut [f32],
) {
    sums.fill(0.0);
    vectorized!(simd, {
        let (channels, mask, zero) = (sums.len() / 2, mask, simd.zero());
        let (plain, centred) = sums.split_at_mut(channels);
        let centred = &mut centred[..channels];
        for start in (0..dy.len()).step_by(channels) {
            let dy = &mut dy[start..][..channels];
            if let Mask::Output(y) = mask {
                let y = &y[start..][..channels];
                for_vectors!(S, at in channels, {
                    let g = simd.if_greater(simd.load(y, at), zero, simd.load(dy, at), zero);
                    simd.store(dy, at, g);
                });
            }
            let Some((norm, z)) = norm else {
                for_vectors!(S, at in channels, {
                    simd.store(plain, at, simd.add(simd.load(dy, at), simd.load(plain, at)));
                });
                continue;
            };
            let (terms, z) = (norm.terms(channels), &z[start..][..channels]);
            for_vectors!(S, at in channels, {
                let (mut g, z) = (simd.load(dy, at), simd.load(z, at));
                let deviation = simd.sub(z, simd.load(terms[0], at));
                if let Mask::Normed = mask {
                    g = simd.if_greater(affine(simd, terms, z, at), zero, g, zero);
                    simd.store(dy, at, g);
                }
                simd.store(plain, at, simd.add(g, simd.load(plain, at)));
                simd.store(centred, at, simd.mul_add(g, deviation, simd.load(centred, at)));
            });
        }
    });
}
