//! The average over pixels, the last linear layer and the loss.

use bytemuck::{Pod, Zeroable};

use super::{Goal, Operation, Planner, Queue, Value};
use crate::boxes::BOX_LOSS;
use crate::cuda::driver::{Address, Launch, launch, threads};
use crate::network::Layer;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Matrix {
    values: Address,
    rows: usize,
    row_step: usize,
    depth_step: usize,
}

impl Matrix {
    fn rows(values: Address, rows: usize, columns: usize) -> Self {
        Self { values, rows, row_step: columns, depth_step: 1 }
    }

    fn columns(values: Address, columns: usize) -> Self {
        Self { values, rows: columns, row_step: 1, depth_step: columns }
    }
}

/// `a·bᵀ + bias`, in f32 at `wide` or else in the network's precision at `stored`.
fn product(a: Matrix, b: Matrix, depth: usize, [bias, wide, stored]: [Address; 3]) -> Launch {
    let blocks = [b.rows.div_ceil(16), a.rows.div_ceil(16), 1];
    launch!("product", blocks, a, b, depth, bias, wide, stored)
}

impl Planner<'_> {
    /// In training, returns the slope of `x`. Without a head, the averages stand for the logits.
    pub(super) fn head(&mut self, x: Value) -> Option<Value> {
        let (images, classes, channels) = (self.images, self.network.classes, x.channels);
        let (count, pixels) = (images * channels, x.side.pow(2));
        let [means, logits, scores] =
            [count, images * classes, 2 * images].map(|words| self.reserve(4 * words));
        self.launch(launch!("average", threads(count), count, pixels, channels, x.at, means));
        let Some(Layer::Conv(conv)) = self.network.layers.last() else {
            self.plan.logits = means;
            return None;
        };
        let weights = self.parameter(&conv.weight);
        let (a, b) = (Matrix::rows(means, images, channels), Matrix::columns(weights, classes));
        self.launch(product(a, b, channels, [self.parameter(&conv.bias), logits, 0]));
        self.plan.logits = logits;

        let targets = self.input(self.plan.inputs.targets);
        self.launch(match self.shape.goal {
            Goal::Logits => return None,
            Goal::Classes { label_smoothing: smoothing } => {
                let blocks = threads(32 * images);
                launch!(
                    "cross_entropy",
                    blocks,
                    images,
                    classes,
                    smoothing,
                    targets,
                    logits,
                    scores
                )
            }
            Goal::Boxes => {
                launch!("box_loss", threads(images), images, BOX_LOSS, targets, logits, scores)
            }
        });
        let (slopes, ones) = (Matrix::columns(logits, classes), Matrix::columns(0, 1));
        let [of_weights, of_bias] = [&conv.weight, &conv.bias].map(|at| self.parameter_slope(at));
        let aside = [
            launch!("score", [1; 3], images, scores, self.places.gradient),
            product(Matrix::columns(means, channels), slopes, images, [0, 0, of_weights]),
            product(ones, slopes, images, [0, 0, of_bias]),
        ];
        self.plan.operations.push(Operation::Wait(Queue::Side));
        self.plan.operations.extend(aside.map(|launch| Operation::Launch(Queue::Side, launch)));

        let (dy, dx, eights) = (self.reserve(4 * count), self.another(x), self.count(x) / 8);
        let a = Matrix::rows(logits, images, classes);
        self.launch(product(a, Matrix::rows(weights, channels, classes), classes, [0, dy, 0]));
        let blocks = threads(eights);
        self.launch(launch!("average_slopes", blocks, eights, pixels, channels / 8, dy, dx.at));
        Some(dx)
    }
}
