//! The sum over some lanes of everything that a step needs.
//!
//! It lives in its wire form, little-endian: a header of 64 bytes (loss f64, correct u32, samples
//! u32, zeros), then each lane's norm statistics times its samples in f32, then the gradient of
//! the summed loss in the network's precision. It travels in [pieces](Piece), which can be summed
//! apart.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use rayon::prelude::*;

use crate::device::instruction_set;
use crate::kernels::simd::vectorized;
use crate::kernels::{Buffer, Element, Isa, Pool};
use crate::network::{Network, Norm};
use crate::spec::with_element;
use crate::{Error, Precision};

pub const HEADER_BYTES: usize = 64;
const VALUES_PER_TASK: usize = 1 << 16;
/// What one connection to S3 moves in about the time that a request takes anyway.
const PIECE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    loss_sum: f64,
    correct: u32,
    samples: u32,
}

/// What a part of the wire form holds.
#[derive(Clone, Copy)]
pub enum Piece {
    /// The first: the header and the statistics.
    Head,
    Values(Precision),
}

impl Piece {
    /// Where the pieces lie in a wire form of `len` bytes.
    pub fn ranges(values_start: usize, len: usize) -> impl Iterator<Item = Range<usize>> {
        let starts = (values_start..len).step_by(PIECE_BYTES);
        let values = starts.map(move |start| start..len.min(start + PIECE_BYTES));
        std::iter::once(0..values_start).chain(values)
    }

    /// [`Gradient::add`] for the same piece of two gradients, on this thread.
    pub fn add(self, sum: &mut [u8], term: &[u8]) -> Result<(), Error> {
        if sum.len() != term.len() {
            return Err(Error::GradientLength { found: term.len(), expected: sum.len() });
        }
        self.add_with(instruction_set()?, sum, term);
        Ok(())
    }

    fn add_with(self, isa: Isa, sum: &mut [u8], term: &[u8]) {
        let Self::Values(precision) = self else {
            let [ours, theirs]: [Header; 2] =
                [&*sum, term].map(|bytes| pod_read_unaligned(&bytes[..size_of::<Header>()]));
            sum[..size_of::<Header>()].copy_from_slice(bytes_of(&Header {
                loss_sum: ours.loss_sum + theirs.loss_sum,
                correct: ours.correct.saturating_add(theirs.correct),
                samples: ours.samples.saturating_add(theirs.samples),
            }));
            return add::<f32>(isa, &mut sum[HEADER_BYTES..], &term[HEADER_BYTES..]);
        };
        with_element!(precision, T => add::<T>(isa, sum, term));
    }
}

/// A node of a fixed binary tree over a batch's lanes. Its memory is reused once it is dropped.
pub struct Gradient {
    bytes: Buffer<u8>,
    layout: Layout,
    isa: Isa,
}

/// The shape of a network's gradients.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Layout {
    pub statistics: usize,
    pub parameters: usize,
    pub precision: Precision,
}

impl Layout {
    pub fn of(&Network { statistics, parameters, precision, .. }: &Network) -> Self {
        Self { statistics, parameters, precision }
    }

    pub fn values_start(self) -> usize {
        HEADER_BYTES + self.statistics * size_of::<f32>()
    }

    pub fn bytes(self) -> usize {
        self.values_start() + self.parameters * self.precision.bytes()
    }
}

impl Gradient {
    /// A gradient of `samples` samples whose statistics and values are still to be written.
    pub(crate) fn unfilled(layout: Layout, isa: Isa, pool: &Pool, samples: u32) -> Self {
        let mut gradient = Self { bytes: pool.take(layout.bytes()), layout, isa };
        gradient.bytes[..HEADER_BYTES].fill(0);
        gradient.header_mut().samples = samples;
        gradient
    }

    /// Adds `other`, rounding each sum to the gradient's type. The bits are the same on every
    /// instruction set.
    ///
    /// # Panics
    /// If the two belong to different networks.
    pub fn add(&mut self, other: &Gradient) {
        assert_eq!(self.layout(), other.layout(), "gradients of different networks");
        let (isa, piece) = (self.isa, Piece::Values(self.layout.precision));
        let (head, values) = self.bytes.split_at_mut(self.layout.values_start());
        let (other_head, terms) = other.bytes.split_at(self.layout.values_start());
        Piece::Head.add_with(isa, head, other_head);
        let tasks =
            values.par_chunks_mut(4 * VALUES_PER_TASK).zip(terms.par_chunks(4 * VALUES_PER_TASK));
        tasks.for_each(|(sums, terms)| piece.add_with(isa, sums, terms));
    }

    pub fn samples(&self) -> u32 {
        self.header().samples
    }

    pub fn loss_sum(&self) -> f64 {
        self.header().loss_sum
    }

    /// The samples whose largest logit was their label's.
    pub fn correct(&self) -> u32 {
        self.header().correct
    }

    /// Whether the loss, the statistics and the gradient are all finite.
    pub fn is_finite(&self) -> bool {
        self.loss_sum().is_finite()
            && all_finite(self.isa, self.statistics())
            && with_element!(self.layout.precision, T => all_finite::<T>(self.isa, self.values()))
    }

    /// The wire form, which [`crate::Replica::read_gradient`] reads.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where its pieces lie in the wire form.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        Piece::ranges(self.layout.values_start(), self.bytes.len())
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.fill(0);
    }

    pub(crate) fn read(&mut self, pieces: &[&[u8]]) -> Result<(), Error> {
        let (found, expected) = (pieces.iter().map(|piece| piece.len()).sum(), self.bytes.len());
        if found != expected {
            return Err(Error::GradientLength { found, expected });
        }
        let mut rest = &mut self.bytes[..];
        for piece in pieces {
            rest.split_off_mut(..piece.len()).expect("the lengths add up").copy_from_slice(piece);
        }
        Ok(())
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    pub(crate) fn precision(&self) -> Precision {
        self.layout.precision
    }

    pub(crate) fn set_score(&mut self, loss_sum: f64, correct: u32) {
        let header = self.header_mut();
        (header.loss_sum, header.correct) = (loss_sum, correct);
    }

    /// Records a lane's mean and biased variance over `count` values a channel. The variance is
    /// stored unbiased; that of a single value stays zero.
    pub(crate) fn set_statistics(
        &mut self,
        norm: &Norm,
        mean: &[f32],
        variance: &[f32],
        count: usize,
    ) {
        let samples = self.samples() as f32;
        let unbias = count as f32 / (count - 1).max(1) as f32;
        for (place, values, factor) in
            [(&norm.mean, mean, samples), (&norm.variance, variance, samples * unbias)]
        {
            for (to, value) in self.statistics_mut()[place.clone()].iter_mut().zip(values) {
                *to = value * factor;
            }
        }
    }

    pub(crate) fn set_values(&mut self, place: Range<usize>, values: &[f32]) {
        with_element!(self.layout.precision, T => {
            for (to, &value) in self.values_mut::<T>()[place].iter_mut().zip(values) {
                // A GPU's NaN has every bit set, and would round to zero.
                *to = T::narrow(if value.is_nan() { f32::NAN } else { value });
            }
        });
    }

    pub(crate) fn statistics(&self) -> &[f32] {
        bytemuck::cast_slice(&self.bytes[HEADER_BYTES..self.layout.values_start()])
    }

    pub(crate) fn values<T: Element>(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes[self.layout.values_start()..])
    }

    pub(crate) fn values_mut<T: Element>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes[self.layout.values_start()..])
    }

    fn statistics_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.bytes[HEADER_BYTES..self.layout.values_start()])
    }

    fn header(&self) -> &Header {
        bytemuck::from_bytes(&self.bytes[..size_of::<Header>()])
    }

    fn header_mut(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(&mut self.bytes[..size_of::<Header>()])
    }

    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }
}

impl fmt::Debug for Gradient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gradient")
            .field("samples", &self.samples())
            .field("loss_sum", &self.loss_sum())
            .finish_non_exhaustive()
    }
}

/// On bytes, since those that come from a store have no alignment.
fn add<T: Element>(isa: Isa, sums: &mut [u8], terms: &[u8]) {
    vectorized!(isa, {
        for (sum, term) in
            sums.chunks_exact_mut(size_of::<T>()).zip(terms.chunks_exact(size_of::<T>()))
        {
            let (ours, theirs): (T, T) = (pod_read_unaligned(sum), pod_read_unaligned(term));
            sum.copy_from_slice(bytes_of(&T::narrow(ours.widen() + theirs.widen())));
        }
    })
}

fn all_finite<T: Element>(isa: Isa, values: &[T]) -> bool {
    values.par_chunks(VALUES_PER_TASK).all(|values| {
        vectorized!(isa, {
            let mut finite = true;
            for value in values {
                finite &= value.widen().is_finite();
            }
            finite
        })
    })
}
