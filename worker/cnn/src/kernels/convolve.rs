//! A convolution and its two gradients, each by the method that suits the shape.
//!
//! The input's gradient is the same kind of sum as the convolution, with other weights:
//!
//! ```text
//! target[pixel, t] = Σ_tap Σ_s source[pixel + offset(tap), s] · weight[tap, s, t]
//! dw[tap, c, f]    = Σ_pixel x[pixel + offset(tap), c] · dz[pixel, f]
//! ```

use super::disjoint::Disjoint;
use super::plan::Direction;
use super::simd::dispatch;
use super::target::{Ending, Target};
use super::{
    Buffer, Cpu, Element, Finish, Moments, Packed, Shape, count_images, direct, patches, winograd,
};

impl Cpu {
    pub fn convolve<T: Element>(
        &self,
        weights: &Packed<T>,
        x: &[T],
        finish: Finish<T>,
    ) -> Buffer<T> {
        let len = count_images(x, weights.shape.input_len()) * weights.shape.output_len();
        assert_eq!(finish.bias.len(), weights.shape.filters);
        assert_eq!(finish.residual.map_or(len, <[T]>::len), len);
        let (mut y, ending) = (self.pool.take(len), Ending::Finish(finish));
        self.sweep(weights, Direction::Forward, x, &mut y, ending);
        y
    }

    /// The bare convolution, and each channel's moments for a batch norm.
    pub fn convolve_and_measure<T: Element>(
        &self,
        weights: &Packed<T>,
        x: &[T],
    ) -> (Buffer<T>, Moments) {
        let shape = &weights.shape;
        let images = count_images(x, shape.input_len());
        let blocks = if winograd::suits(shape) {
            winograd::block_count(shape, images)
        } else {
            let plan = self.plans.sweep(shape, images, Direction::Forward);
            plan.blocks.len()
        };
        let mut z = self.pool.take(images * shape.output_len());
        let mut sums = self.pool.take(blocks * 2 * shape.filters);
        let ending = Ending::Measure(&Disjoint::new(&mut sums));
        self.sweep(weights, Direction::Forward, x, &mut z, ending);
        let moments = Moments::new(&sums, shape.filters, images * shape.output_pixels());
        (z, moments)
    }

    /// Writes the input's gradient to `dx`, or with `add` adds it.
    pub fn input_gradient<T: Element>(
        &self,
        weights: &Packed<T>,
        dz: &[T],
        dx: &mut [T],
        add: bool,
    ) {
        let ending = if add { Ending::Accumulate } else { Ending::Store };
        self.sweep(weights, Direction::Backward, dz, dx, ending);
    }

    /// Writes `dw`, `[taps, depth, filters]`.
    pub fn weight_gradient<T: Element, G: Element>(
        &self,
        shape: &Shape,
        x: &[T],
        dz: &[T],
        dw: &mut [G],
    ) {
        let images = count_images(x, shape.input_len());
        assert_eq!(dz.len(), images * shape.output_len());
        assert_eq!(dw.len(), shape.weight_len());
        let (pool, dw) = (&self.pool, &Disjoint::new(dw));
        if winograd::suits(shape) {
            let sum = winograd::WeightSum::new(shape, images, x, dz);
            dispatch!(self.isa, simd => patches::run(simd, shape, images, &sum, pool, dw));
        } else {
            let chunks = self.plans.chunks(shape, images, T::PER_WORD);
            let sum = direct::WeightSum::new(shape, &chunks, x, dz);
            dispatch!(self.isa, simd => patches::run(simd, shape, images, &sum, pool, dw));
        }
    }

    fn sweep<T: Element>(
        &self,
        weights: &Packed<T>,
        direction: Direction,
        source: &[T],
        target: &mut [T],
        ending: Ending<T>,
    ) {
        let shape = &weights.shape;
        let mut sides = [(shape.input_len(), shape.channels), (shape.output_len(), shape.filters)];
        let panels = match direction {
            Direction::Forward => &weights.forward,
            Direction::Backward => {
                sides.reverse();
                weights.backward.as_ref().expect("packed for training")
            }
        };
        let [(source_len, source_channels), (target_len, channels)] = sides;
        let images = count_images(source, source_len);
        assert_eq!(target.len(), images * target_len);
        let target = &Target { values: Disjoint::new(target), channels, ending };
        if winograd::suits(shape) {
            let job = winograd::Job::new(shape, direction, panels, source, target);
            dispatch!(weights.isa, simd => job.run(simd));
        } else {
            let plan = self.plans.sweep(shape, images, direction);
            // An odd run of bf16 values ends in half a word. Its other half meets a zero weight,
            // but must be there to read.
            let end = direct::values_read::<T>(&plan, panels, source_channels);
            let lengthened = (end > source.len()).then(|| {
                let mut copy = self.pool.zeros(end);
                copy[..source.len()].copy_from_slice(source);
                copy
            });
            let source = lengthened.as_deref().unwrap_or(source);
            let job = direct::Job::new(&plan, panels, source, source_channels, target);
            dispatch!(weights.isa, simd => job.run(simd));
        }
    }
}
