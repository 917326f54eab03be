//! The shape of a convolution.

/// A convolution from `[images, height, width, channels]` to `[images, output height, output
/// width, filters]`, with weights `[kernel height, kernel width, channels / groups, filters]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Geometry {
    /// Height and width.
    pub input: [usize; 2],
    pub channels: usize,
    pub filters: usize,
    /// Height and width.
    pub kernel: [usize; 2],
    pub stride: usize,
    pub padding: usize,
    pub groups: usize,
}

impl Geometry {
    /// Height and width.
    pub fn output(&self) -> [usize; 2] {
        [0, 1].map(|axis| slide(self.input[axis], self.kernel[axis], self.stride, self.padding))
    }

    /// Whether the kernel covers the whole input once, which makes this a matrix product.
    pub fn is_linear(&self) -> bool {
        self.kernel == self.input && self.padding == 0 && self.groups == 1
    }

    pub fn weight_shape(&self) -> [usize; 4] {
        let [height, width] = self.kernel;
        [height, width, self.channels / self.groups, self.filters]
    }
}

/// How many positions a window takes along one axis.
pub fn slide(length: usize, window: usize, stride: usize, padding: usize) -> usize {
    (length + 2 * padding - window) / stride + 1
}

/// A [`Geometry`] as the kernels walk it: each output sums, over a window of taps, a run of
/// `depth` neighbouring input values. The weights are `[taps, depth, filters]`, which is the
/// geometry's own layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub(super) input: [usize; 2],
    pub(super) output: [usize; 2],
    /// From one input pixel to the next.
    pub(super) channels: usize,
    pub(super) depth: usize,
    pub(super) filters: usize,
    pub(super) window: [usize; 2],
    pub(super) stride: usize,
    pub(super) padding: usize,
    pub(super) groups: usize,
}

impl Shape {
    pub fn new(geometry: &Geometry) -> Self {
        let &Geometry { mut input, mut channels, mut kernel, groups, .. } = geometry;
        assert!(channels.is_multiple_of(groups) && geometry.filters.is_multiple_of(groups));
        if geometry.is_linear() {
            channels *= input[0] * input[1];
            (input, kernel) = ([1, 1], [1, 1]);
        }
        Self {
            input,
            output: geometry.output(),
            channels,
            depth: channels / groups,
            filters: geometry.filters,
            window: kernel,
            stride: geometry.stride,
            padding: geometry.padding,
            groups,
        }
    }

    /// For a first layer, whose three channels are too short a run: each row of the kernel is one
    /// tap. The input must come padded, with one more column on the right, and gets no gradient.
    pub fn stem(geometry: &Geometry) -> Self {
        assert_eq!(geometry.groups, 1);
        let [height, width] = geometry.input.map(|length| length + 2 * geometry.padding);
        Self {
            input: [height, width + 1],
            output: geometry.output(),
            channels: geometry.channels,
            depth: geometry.kernel[1] * geometry.channels,
            filters: geometry.filters,
            window: [geometry.kernel[0], 1],
            stride: geometry.stride,
            padding: 0,
            groups: 1,
        }
    }

    /// Values in one image's input.
    pub fn input_len(&self) -> usize {
        self.input_pixels() * self.channels
    }

    /// Values in one image's output.
    pub fn output_len(&self) -> usize {
        self.output_pixels() * self.filters
    }

    pub fn weight_len(&self) -> usize {
        self.taps() * self.depth * self.filters
    }

    pub(super) fn taps(&self) -> usize {
        self.window[0] * self.window[1]
    }

    pub(super) fn input_pixels(&self) -> usize {
        self.input[0] * self.input[1]
    }

    pub(super) fn output_pixels(&self) -> usize {
        self.output[0] * self.output[1]
    }

    pub(super) fn filters_per_group(&self) -> usize {
        self.filters / self.groups
    }

    /// Along `axis`, the input position that an output reads through a tap, unless it is padding.
    pub(super) fn source(&self, axis: usize, output: usize, tap: usize) -> Option<usize> {
        let input = (output * self.stride + tap).checked_sub(self.padding)?;
        (input < self.input[axis]).then_some(input)
    }

    /// Along `axis`, the output position that reads an input through a tap, if one does.
    pub(super) fn reader(&self, axis: usize, input: usize, tap: usize) -> Option<usize> {
        let offset = (input + self.padding).checked_sub(tap)?;
        let output = offset / self.stride;
        (offset.is_multiple_of(self.stride) && output < self.output[axis]).then_some(output)
    }
}
