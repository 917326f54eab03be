//! The sum over some lanes of everything that a step needs.
//!
//! It lives in its wire form, little-endian: a header of 64 bytes (loss f64, correct u32, samples
//! u32, zeros), then each lane's norm statistics times its samples in f32, then the gradient of
//! the summed loss in the network's precision.

use std::fmt;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use crate::kernels::simd::vectorized;
use crate::kernels::{Buffer, Element, Isa, Pool};
use crate::network::{Network, Norm};
use crate::spec::with_element;
use crate::{Error, Precision};

const HEADER_BYTES: usize = 64;
const VALUES_PER_TASK: usize = 1 << 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    loss_sum: f64,
    correct: u32,
    samples: u32,
}

/// A node of a fixed binary tree over a batch's lanes. Its memory is reused once it is dropped.
pub struct Gradient {
    bytes: Buffer<u8>,
    values_start: usize,
    precision: Precision,
    isa: Isa,
}

impl Gradient {
    /// A gradient of `samples` samples whose statistics and values are still to be written.
    pub(crate) fn unfilled(network: &Network, isa: Isa, pool: &Pool, samples: u32) -> Self {
        let (len, values_start, precision) = layout(network);
        let mut gradient = Self { bytes: pool.take(len), values_start, precision, isa };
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
        let (header, isa) = (self.header_mut(), other.isa);
        header.loss_sum += other.loss_sum();
        header.correct = header.correct.saturating_add(other.correct());
        header.samples = header.samples.saturating_add(other.samples());
        add(isa, self.statistics_mut(), other.statistics());
        with_element!(self.precision, T => add::<T>(isa, self.values_mut(), other.values()));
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
            && with_element!(self.precision, T => all_finite::<T>(self.isa, self.values()))
    }

    /// The wire form, which [`crate::Replica::read_gradient`] reads.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.fill(0);
    }

    pub(crate) fn read(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let (found, expected) = (bytes.len(), self.bytes.len());
        if found != expected {
            return Err(Error::GradientLength { found, expected });
        }
        self.bytes.copy_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn check_fits(&self, network: &Network) -> Result<(), Error> {
        if self.layout() != layout(network) {
            let (found, expected) = (self.bytes.len(), layout(network).0);
            return Err(Error::GradientLength { found, expected });
        }
        Ok(())
    }

    pub(crate) fn precision(&self) -> Precision {
        self.precision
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
        with_element!(self.precision, T => {
            for (to, &value) in self.values_mut::<T>()[place].iter_mut().zip(values) {
                // A GPU's NaN has every bit set, and would round to zero.
                *to = T::narrow(if value.is_nan() { f32::NAN } else { value });
            }
        });
    }

    pub(crate) fn statistics(&self) -> &[f32] {
        bytemuck::cast_slice(&self.bytes[HEADER_BYTES..self.values_start])
    }

    pub(crate) fn values<T: Element>(&self) -> &[T] {
        bytemuck::cast_slice(&self.bytes[self.values_start..])
    }

    pub(crate) fn values_mut<T: Element>(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.bytes[self.values_start..])
    }

    fn statistics_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.bytes[HEADER_BYTES..self.values_start])
    }

    fn header(&self) -> &Header {
        bytemuck::from_bytes(&self.bytes[..size_of::<Header>()])
    }

    fn header_mut(&mut self) -> &mut Header {
        bytemuck::from_bytes_mut(&mut self.bytes[..size_of::<Header>()])
    }

    fn layout(&self) -> (usize, usize, Precision) {
        (self.bytes.len(), self.values_start, self.precision)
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

/// The length in bytes of a network's gradients, where their values start, and their type.
fn layout(network: &Network) -> (usize, usize, Precision) {
    let start = HEADER_BYTES + network.statistics * size_of::<f32>();
    let value_bytes = with_element!(network.precision, T => size_of::<T>());
    (start + network.parameters * value_bytes, start, network.precision)
}

fn add<T: Element>(isa: Isa, sums: &mut [T], terms: &[T]) {
    let tasks = sums.par_chunks_mut(VALUES_PER_TASK).zip(terms.par_chunks(VALUES_PER_TASK));
    tasks.for_each(|(sums, terms)| {
        vectorized!(isa, {
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum = T::narrow(sum.widen() + term.widen());
            }
        })
    });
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
