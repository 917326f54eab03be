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
        [0, 1].map(|axis| {
            slide(
                self.input[axis],
                self.kernel[axis],
                self.stride,
                self.padding,
            )
        })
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
