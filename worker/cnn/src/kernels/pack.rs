//! Weights rearranged for the register tile, once for each update.
//!
//! Packed weights are `[groups, panels, taps, words, PANEL]`. A panel is as many of a group's
//! target channels as one tile holds, and the words run over its source channels, one f32 or two
//! bf16 to a word. Both are padded with zeros. Going forward the targets are the filters; going
//! backward they are the input's channels. Where Winograd's method suits, its points are the taps.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use rayon::prelude::*;

use super::buffer::with_scratch;
use super::disjoint::Disjoint;
use super::simd::{Simd, dispatch, vectorized};
use super::{Buffer, Cpu, Element, Isa, Shape, winograd};

/// One convolution's weights, for activations of type `T`.
pub struct Packed<T> {
    pub(super) shape: Shape,
    pub(super) isa: Isa,
    pub(super) forward: Panels,
    pub(super) backward: Option<Panels>,
    element: PhantomData<T>,
}

pub(super) struct Panels {
    pub values: Buffer<f32>,
    pub layout: Layout,
}

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub groups: usize,
    pub taps: usize,
    /// Source channels in a group.
    pub depth: usize,
    pub words: usize,
    /// Target channels in a group.
    pub width: usize,
    /// Panels in a group.
    pub panels: usize,
}

/// Where a panel lies among the channels.
#[derive(Clone, Copy)]
pub(super) struct Panel {
    pub index: usize,
    pub first_source: usize,
    pub first_target: usize,
    pub width: usize,
}

impl Panels {
    /// Panics unless they were packed for panels as wide as `S`'s.
    pub fn list<S: Simd>(&self) -> Vec<Panel> {
        let layout = &self.layout;
        assert_eq!(self.values.len(), layout.rows() * S::PANEL);
        let panel = |index| {
            let (group, first) = (index / layout.panels, index % layout.panels * S::PANEL);
            Panel {
                index,
                first_source: group * layout.depth,
                first_target: group * layout.width + first,
                width: S::PANEL.min(layout.width - first),
            }
        };
        (0..layout.groups * layout.panels).map(panel).collect()
    }
}

impl Layout {
    fn new<S: Simd, T: Element>(shape: &Shape, depth: usize, width: usize) -> Self {
        Self {
            groups: shape.groups,
            taps: if winograd::suits(shape) { winograd::POINTS } else { shape.taps() },
            depth,
            words: depth.div_ceil(T::PER_WORD),
            width,
            panels: width.div_ceil(S::PANEL),
        }
    }

    /// The row of `PANEL` words at which a tap of a panel starts. Panels count through all groups.
    pub fn row(&self, panel: usize, tap: usize) -> usize {
        (panel * self.taps + tap) * self.words
    }

    fn rows(&self) -> usize {
        self.row(self.groups * self.panels, 0)
    }
}

impl<T> Packed<T> {
    pub fn shape(&self) -> &Shape {
        &self.shape
    }
}

impl Cpu {
    /// Packs `weights`, `[taps, depth, filters]`; with `backward`, for the input's gradient too.
    pub fn pack<T: Element>(&self, shape: &Shape, weights: &[f32], backward: bool) -> Packed<T> {
        assert_eq!(weights.len(), shape.weight_len());
        assert!(!backward || shape.depth * shape.groups == shape.channels);
        dispatch!(self.isa, simd => self.pack_with(simd, shape, weights, backward))
    }

    fn pack_with<S: Simd, T: Element>(
        &self,
        simd: S,
        shape: &Shape,
        weights: &[f32],
        backward: bool,
    ) -> Packed<T> {
        let transformed = winograd::suits(shape).then(|| {
            let mut points = self.pool.take(weights.len() / shape.taps() * winograd::POINTS);
            winograd::transform_weights(simd, weights, &mut points);
            points
        });
        let weights = transformed.as_deref().unwrap_or(weights);
        let filters = shape.filters_per_group();
        let ahead = Layout::new::<S, T>(shape, shape.depth, filters);
        let back = Layout::new::<S, T>(shape, filters, shape.depth);
        let panels = |layout: Layout| Panels {
            values: self.packing_pool.take(layout.rows() * S::PANEL),
            layout,
        };
        let (mut forward, mut backward) = (panels(ahead), backward.then(|| panels(back)));
        let to_forward = Disjoint::new(&mut forward.values);
        let to_backward = backward.as_mut().map(|panels| Disjoint::new(&mut panels.values));

        // A task rounds a band of `PANEL` rows of one tap and group, and fills both forms from it.
        // The extra line keeps the band's rows from sharing cache sets.
        let pitch = ahead.panels * S::PANEL + 32;
        (0..shape.groups * back.panels * ahead.taps).into_par_iter().for_each(|task| {
            let (back_panel, tap) = (task / ahead.taps, task % ahead.taps);
            let (group, first) = (back_panel / back.panels, back_panel % back.panels * S::PANEL);
            let rows = S::PANEL.min(shape.depth - first);
            with_scratch(S::PANEL * pitch, |scratch| {
                vectorized!(simd, {
                    let band = &mut bytemuck::cast_slice_mut::<f32, T>(scratch)[..S::PANEL * pitch];
                    let start = (tap * shape.depth + first) * shape.filters + group * filters;
                    for (row, to) in band.chunks_mut(pitch).take(rows).enumerate() {
                        let from = &weights[start + row * shape.filters..][..filters];
                        for at in simd.vectors(filters) {
                            simd.store(to, at, simd.load(from, at));
                        }
                        to[filters..].fill(T::zeroed());
                    }
                    band[rows * pitch..].fill(T::zeroed());

                    for panel in 0..ahead.panels {
                        let row =
                            ahead.row(group * ahead.panels + panel, tap) + first / T::PER_WORD;
                        let len = rows.div_ceil(T::PER_WORD) * S::PANEL;
                        // SAFETY: these words of this group and tap belong to this band alone.
                        let to = unsafe { to_forward.piece(row * S::PANEL, len) };
                        interleave(simd, &band[panel * S::PANEL..], pitch, to);
                    }
                    if let Some(to_backward) = &to_backward {
                        let row = back.row(back_panel, tap);
                        // SAFETY: each task has its own panel and tap.
                        let to =
                            unsafe { to_backward.piece(row * S::PANEL, back.words * S::PANEL) };
                        transpose::<S>(bytemuck::cast_slice(band), pitch / T::PER_WORD, to);
                    }
                })
            })
        });
        Packed { shape: *shape, isa: self.isa, forward, backward, element: PhantomData }
    }
}

/// Fills `to`, `[words, PANEL]`, from the first columns of `band`, joining rows into words.
#[inline(always)]
pub(super) fn interleave<S: Simd, T: Element>(simd: S, band: &[T], pitch: usize, to: &mut [f32]) {
    for (word, to) in to.chunks_exact_mut(S::PANEL).enumerate() {
        for column in 0..S::COLUMNS {
            let at = word * T::PER_WORD * pitch + column * S::LANES;
            let words = match T::PER_WORD {
                1 => simd.load(band, at),
                _ => simd.pair(simd.load(band, at), simd.load(band, at + pitch)),
            };
            simd.store(to, column * S::LANES, words);
        }
    }
}

/// From `[PANEL, pitch]` to `[words, PANEL]`.
#[inline(never)]
pub(super) fn transpose<S: Simd>(band: &[f32], pitch: usize, to: &mut [f32]) {
    assert!(band.len() == S::PANEL * pitch && to.len() / S::PANEL <= pitch);
    for (word, to) in to.chunks_exact_mut(S::PANEL).enumerate() {
        for (row, to) in to.iter_mut().enumerate() {
            // SAFETY: `row < PANEL` and `word < pitch`, by the assertion.
            *to = unsafe { *band.get_unchecked(row * pitch + word) };
        }
    }
}
