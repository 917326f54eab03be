//! A convolution with all that is fused after it: norm or bias, residual, ReLU and pooling.

use bytemuck::{Pod, Zeroable};

use super::{MOST_BLOCKS, Operation, Planner, Queue, Slope, Value};
use crate::cuda::cudnn::{Convolution, Direction};
use crate::cuda::driver::{Address, Launch, launch, threads};
use crate::kernels::{Geometry, slide};
use crate::layers::{PIXEL_DEVIATION, PIXEL_MEAN};
use crate::network::{Conv, Layer};

/// A block of the norms' kernels takes at least this many rows.
const LEAST_ROWS: usize = 128;

/// As in norm.cu.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Norm {
    starts: Address,
    scale: Address,
    shift: Address,
    moments: Address,
    sums: Address,
    mean: Address,
    variance: Address,
    scale_slope: Address,
    shift_slope: Address,
    pixels: usize,
    channels: usize,
}

/// As in layouts.cu. All zeros for a convolution that does not read the pixels.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Fold {
    stride: usize,
    depth: usize,
    kernel: usize,
    padding: usize,
    taps: usize,
}

/// The convolution that cuDNN runs in place of `conv`.
fn lowered(conv: &Conv) -> (Geometry, Fold) {
    let geometry @ Geometry { input, channels, kernel, stride, padding, .. } = conv.geometry;
    if conv.index == 0 {
        let taps = kernel.map(|side| side.div_ceil(stride));
        let depth = (3 * stride * stride).next_multiple_of(16);
        let input = [0, 1].map(|axis| geometry.output()[axis] + taps[axis] - 1);
        let folded =
            Geometry { input, channels: depth, kernel: taps, stride: 1, padding: 0, ..geometry };
        (folded, Fold { stride, depth, kernel: kernel[0], padding, taps: taps[0] })
    } else if geometry.is_linear() {
        let channels = input[0] * input[1] * channels;
        (Geometry { input: [1; 2], kernel: [1; 2], channels, ..geometry }, Fold::default())
    } else {
        (geometry, Fold::default())
    }
}

/// Moves a convolution's weights or their slopes between our layout and cuDNN's.
fn transpose(kernel: &'static str, conv: &Conv, from: Address, to: Address) -> Launch {
    let (geometry, fold) = lowered(conv);
    let (taps, filters) = (weight_count(conv) / geometry.filters, geometry.filters);
    launch!(kernel, [taps.div_ceil(32), filters.div_ceil(32), 1], fold, taps, filters, from, to)
}

fn weight_count(conv: &Conv) -> usize {
    lowered(conv).0.weight_shape().iter().product()
}

#[derive(Clone, Copy)]
pub struct Unit<'a> {
    /// None for pooling alone.
    conv: Option<&'a Conv>,
    x: Value,
    z: Value,
    pub y: Value,
    norm: Norm,
    /// A bit for each value of `y` that the ReLU passed.
    passed: Address,
    pooling: Option<Pooling>,
}

#[derive(Clone, Copy)]
struct Pooling {
    padding: usize,
    picked: Address,
    picks: Address,
}

impl<'a> Planner<'a> {
    /// Lays out the weights and the pixels, and returns the pixels.
    pub(super) fn prepare_convolutions(&mut self) -> Value {
        let mut convolutions = Vec::from_iter(self.network.convolutions());
        convolutions.pop_if(|_| matches!(self.network.layers.last(), Some(Layer::Conv(_))));
        self.plan.operations.push(Operation::Wait(Queue::Side));
        for conv in &convolutions {
            let weights = self.reserve_values(weight_count(conv));
            let launch = transpose("lay_out", conv, self.parameter(&conv.weight), weights);
            let queue = if conv.index == 0 { Queue::Main } else { Queue::Side };
            self.plan.operations.push(Operation::Launch(queue, launch));
            self.weights.push(weights);
        }
        let (Geometry { input: [height, width], channels, .. }, fold) = lowered(convolutions[0]);
        let (count, side) = (self.images * height * width * channels / 8, self.network.side);
        let (x, normal) = (self.reserve_values(8 * count), [PIXEL_MEAN, PIXEL_DEVIATION]);
        let (blocks, pixels) = (threads(count / 4), self.input(0));
        self.launch(launch!("input", blocks, count, fold, side, height, width, normal, pixels, x));
        Value { at: x, side, channels }
    }

    fn convolve(&mut self, direction: Direction, conv: &Conv, tensors: [Address; 3]) {
        let (images, precision) = (self.images, self.network.precision);
        let convolution = Convolution { images, geometry: lowered(conv).0, precision, direction };
        let queue = if direction == Direction::ToWeights { Queue::Side } else { Queue::Main };
        self.plan.operations.push(Operation::Convolve(queue, convolution, tensors));
    }

    /// The grid of the norms' kernels.
    fn blocks(&self, value: Value) -> [usize; 3] {
        let (tiles, lanes) = (value.channels.div_ceil(64), self.shape.lanes.len());
        let rows = self.images / lanes * value.side.pow(2);
        [tiles, (MOST_BLOCKS / (tiles * lanes)).min(rows / LEAST_ROWS).max(1), lanes]
    }

    /// Up to the point where the norm can be applied.
    fn begin(&mut self, conv: Option<&'a Conv>, x: Value) -> Unit<'a> {
        let (mut z, starts) = (x, self.input(self.plan.inputs.starts));
        let mut norm = Norm { starts, ..Norm::default() };
        if let Some(conv) = conv {
            assert!(conv.geometry.filters.is_multiple_of(8), "the kernels take eight channels");
            let (side, channels) = (conv.geometry.output()[0], conv.geometry.filters);
            z = self.another(Value { at: 0, side, channels });
            self.convolve(Direction::Forward, conv, [x.at, self.weights[conv.index], z.at]);
            (norm.shift, norm.shift_slope) =
                (self.parameter(&conv.bias), self.parameter_slope(&conv.bias));
        }
        (norm.pixels, norm.channels) = (z.side.pow(2), z.channels);
        [norm.moments, norm.sums] =
            [(); 2].map(|()| self.reserve(self.shape.lanes.len() * 2 * z.channels * 4));
        if let Some(places) = conv.and_then(|conv| conv.norm.as_ref()) {
            (norm.scale, norm.scale_slope) =
                (self.parameter(&places.scale), self.parameter_slope(&places.scale));
            (norm.mean, norm.variance) =
                (self.statistic(&places.mean), self.statistic(&places.variance));
            let (partial, tickets) = (self.places.partial_sums, self.places.tickets);
            self.launch(launch!("moments", self.blocks(z), norm, z.at, partial, tickets));
        }
        Unit { conv, x, z, y: z, norm, passed: 0, pooling: None }
    }

    /// The other weights are laid out while the first convolution runs.
    fn end(&mut self, unit: Unit<'a>) -> Unit<'a> {
        if unit.conv.is_some_and(|conv| conv.index == 0) {
            self.plan.operations.push(Operation::Wait(Queue::Main));
        }
        unit
    }

    pub(super) fn unit(&mut self, conv: &'a Conv, x: Value, residual: Address) -> Unit<'a> {
        let mut unit = self.begin(Some(conv), x);
        if self.is_training() {
            unit.y = self.another(unit.z);
            unit.passed = if conv.relu { self.reserve(self.count(unit.y) / 8) } else { 0 };
        }
        let (Unit { norm, z, y, passed, .. }, relu) = (unit, u32::from(conv.relu));
        self.launch(launch!("activate", self.blocks(z), norm, z.at, residual, y.at, passed, relu));
        self.end(unit)
    }

    pub(super) fn pool(&mut self, conv: Option<&'a Conv>, x: Value, padding: usize) -> Unit<'a> {
        let mut unit = self.begin(conv, x);
        let (z, relu) = (unit.z, u32::from(conv.is_some_and(|conv| conv.relu)));
        let y = self.another(Value { side: slide(z.side, 3, 2, padding), ..z });
        let (mut picked, mut picks) = (0, 0);
        if self.is_training() {
            (picked, picks) = (self.another(y).at, self.reserve(self.count(y) / 2));
            unit.passed = self.reserve(self.count(y) / 8);
        }
        let (Unit { norm, passed, .. }, blocks) = (unit, self.blocks(y));
        self.launch(launch!(
            "pool", blocks, norm, z.side, y.side, padding, z.at, y.at, picked, picks, passed, relu
        ));
        self.end(Unit { y, pooling: Some(Pooling { padding, picked, picks }), ..unit })
    }

    /// Returns the slope of the input. With `keep`, the slope before the ReLU is left in the first
    /// term of `slope`.
    pub(super) fn unit_slopes(&mut self, unit: &Unit, slope: Slope, keep: bool) -> Value {
        let (Unit { conv, x, z, y, norm, passed, pooling }, dy) = (*unit, slope.first.at);
        let (partial, tickets) = (self.places.partial_sums, self.places.tickets);
        let keep = keep || slope.second != 0 || pooling.is_some();
        let (read, pixels) = (pooling.map_or(z.at, |pooling| pooling.picked), y.side.pow(2));
        let (blocks, other, kept) = (self.blocks(y), slope.second, u32::from(keep));
        self.launch(launch!(
            "slope_sums",
            blocks,
            norm,
            pixels,
            dy,
            other,
            passed,
            read,
            kept,
            partial,
            tickets
        ));
        if other != 0 {
            self.release(Value { at: other, ..y });
        }
        let (dz, blocks) = (if conv.is_some() { z } else { self.another(z) }, self.blocks(z));
        self.launch(match pooling {
            Some(Pooling { padding, picks, .. }) => {
                launch!("unpool", blocks, norm, z.side, y.side, padding, dy, picks, z.at, dz.at)
            }
            None => launch!("slopes", blocks, norm, dy, if keep { 0 } else { passed }, z.at),
        });
        let Some(conv) = conv else { return dz };

        // Never reused memory, which the main queue may still be reading.
        let dw = self.reserve(weight_count(conv) * self.network.precision.bytes());
        self.plan.operations.push(Operation::Wait(Queue::Side));
        self.convolve(Direction::ToWeights, conv, [x.at, dw, dz.at]);
        let launch = transpose("lay_back", conv, dw, self.parameter_slope(&conv.weight));
        self.plan.operations.push(Operation::Launch(Queue::Side, launch));
        if conv.index == 0 {
            return x;
        }
        let dx = self.another(x);
        self.convolve(Direction::ToInput, conv, [dx.at, self.weights[conv.index], dz.at]);
        dx
    }
}
