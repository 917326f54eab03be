//! A network that regresses one box: what its five outputs mean, and their loss.
//!
//! Edges are fractions of the picture: `edge = prior + spread · output`. Their loss is the absolute
//! error over the true box's side, which is about `1 − IoU`. The fifth output is the logit of that
//! IoU, learnt by cross-entropy, and serves as the confidence.

use bytemuck::{Pod, Zeroable};

use crate::loss::Loss;

/// Four edges and a confidence.
pub const BOX_OUTPUTS: usize = 5;

/// `[left, top, right, bottom]`, as fractions of a picture.
pub type Edges = [f32; 4];

/// As in head.cu.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BoxLoss {
    prior: Edges,
    spread: f32,
    /// Keeps a tiny object from deciding a whole batch's step.
    least_side: f32,
    confidence_weight: f32,
    /// Of a box that counts as correct.
    least_overlap: f32,
}

pub(crate) const BOX_LOSS: BoxLoss = BoxLoss {
    prior: [0.2, 0.2, 0.8, 0.8],
    spread: 0.25,
    least_side: 0.1,
    confidence_weight: 0.25,
    least_overlap: 0.8,
};

/// One image's edges, which may be crossed or outside the picture, and its confidence from 0 to 1.
pub fn read_box(outputs: &[f32]) -> (Edges, f32) {
    let edges = std::array::from_fn(|edge| BOX_LOSS.prior[edge] + BOX_LOSS.spread * outputs[edge]);
    (edges, 1.0 / (1.0 + (-outputs[4]).exp()))
}

fn iou(a: Edges, b: Edges) -> f32 {
    let area =
        |[left, top, right, bottom]: Edges| (right - left).max(0.0) * (bottom - top).max(0.0);
    let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
    shared / (area(a) + area(b) - shared).max(f32::MIN_POSITIVE)
}

/// `outputs` is `[samples, 5]`.
pub(crate) fn box_loss(outputs: &[f32], truths: &[Edges]) -> Loss {
    let mut loss = Loss { sum: 0.0, correct: 0, gradient: Vec::with_capacity(outputs.len()) };
    for (row, &truth) in outputs.chunks(BOX_OUTPUTS).zip(truths) {
        let (edges, confidence) = read_box(row);
        for edge in 0..4 {
            let side = (truth[edge % 2 + 2] - truth[edge % 2]).max(BOX_LOSS.least_side);
            let error = (edges[edge] - truth[edge]) / side;
            loss.sum += f64::from(error.abs());
            loss.gradient.push(error.signum() * BOX_LOSS.spread / side);
        }
        let (overlap, logit) = (iou(edges, truth), row[4]);
        let entropy = logit.max(0.0) - logit * overlap + (-logit.abs()).exp().ln_1p();
        loss.sum += f64::from(BOX_LOSS.confidence_weight * entropy);
        loss.gradient.push(BOX_LOSS.confidence_weight * (confidence - overlap));
        loss.correct += u32::from(overlap >= BOX_LOSS.least_overlap);
    }
    loss
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn following_the_gradient_finds_the_box_and_becomes_confident() {
        let (truth, mut outputs) = ([0.5, 0.05, 0.9, 0.4], [0.0; BOX_OUTPUTS]);
        assert_eq!(box_loss(&outputs, &[truth]).correct, 0);
        for step in 0..5000 {
            let gradient = box_loss(&outputs, &[truth]).gradient;
            let rates =
                [0, 1, 2, 3, 4].map(|at| if at < 4 { 1.0 / (10.0 + step as f32) } else { 0.1 });
            (0..BOX_OUTPUTS).for_each(|at| outputs[at] -= rates[at] * gradient[at]);
        }
        let (edges, confidence) = read_box(&outputs);
        assert!(iou(edges, truth) > 0.99 && confidence > 0.95, "{edges:?} {confidence}");
    }
}
