//! How much each channel counts.
//!
//! The flower paper learns each class's weights d from its own SVM, which overfits twenty pictures.
//! We first learn weights that all classes share. A picture x, left out of its class, is scored for
//! class c by its nearness to the class's mean in each kernel's space,
//!
//! s(x, c) = 2 mean K(x, xᵢ) − mean K(xᵢ, xⱼ), over i ≠ j in c,
//!
//! and d ≥ 0 maximises the likelihood of the true classes under softmax(Σ d·s). This is convex, and
//! needs no SVM. A class then takes one step of the usual update, d ← d √(βᵀKβ).

use rayon::prelude::*;

use crate::{
    kernel::Gram,
    training_set::TrainingSet,
    vector::{add_scaled, decay, dot, vectorised},
};

/// The most pictures that shared weights are learnt from.
const SAMPLE: usize = 2048;
/// Leaving a picture out must leave a pair.
const LEAST_IN_A_CLASS: usize = 3;
/// The price of ½‖d‖², which keeps d finite when every picture is classified rightly.
const RIDGE: f32 = 1e-3;
const STEPS: usize = 50;
/// The share of the weight that is spread evenly, so that a class can still favour any channel.
const EVEN_SHARE: f32 = 0.1;

pub(crate) fn uniform(channels: usize) -> Vec<f32> {
    vec![1.0 / channels as f32; channels]
}

/// The rows to learn shared weights from, by class. No two are of one picture.
pub(crate) fn sample(set: &TrainingSet) -> Vec<Vec<usize>> {
    let mut classes = vec![Vec::new(); set.classes];
    set.first_rows.iter().for_each(|&row| classes[set.class(row)].push(row));
    classes.retain(|rows| rows.len() >= LEAST_IN_A_CLASS);
    classes.truncate(SAMPLE / LEAST_IN_A_CLASS);
    let each = SAMPLE / classes.len().max(1);
    classes.iter_mut().for_each(|rows| rows.truncate(each));
    classes
}

/// s, as `[picture][class]`, for pictures in the order of `classes`.
pub(crate) fn nearness(kernel: &Gram, classes: &[Vec<usize>]) -> Vec<f32> {
    let sums_by_class = |&row: &usize| -> Vec<f32> {
        let values = kernel.row(row);
        let sum =
            |rows: &Vec<usize>| rows.iter().filter(|&&it| it != row).map(|&it| values[it]).sum();
        classes.iter().map(sum).collect()
    };
    // `[class][picture][class]`.
    let sums: Vec<Vec<_>> =
        classes.par_iter().map(|rows| rows.iter().map(sums_by_class).collect()).collect();
    let within: Vec<f32> =
        sums.iter().enumerate().map(|(own, sums)| sums.iter().map(|it| it[own]).sum()).collect();

    let mut scores = Vec::new();
    for (own, pictures) in sums.iter().enumerate() {
        for (class, &sum) in pictures.iter().flat_map(|sums| sums.iter().enumerate()) {
            let left_out = f32::from(class == own);
            let count = classes[class].len() as f32 - left_out;
            let pairs = within[class] - left_out * 2.0 * sum;
            scores.push(2.0 * sum / count - pairs / (count * (count - 1.0)));
        }
    }
    scores
}

/// `scores` are each channel's [`nearness`]. Descends on ln d by Rprop (Riedmiller and Braun, 1993),
/// which needs only the signs of the slopes.
pub(crate) fn shared(scores: &[Vec<f32>], classes: &[Vec<usize>]) -> Vec<f32> {
    let channels = scores.len();
    let (mut weights, mut steps) = (vec![4.0; channels], vec![0.5f32; channels]);
    for _ in 0..STEPS {
        let slopes = vectorised(
            #[inline(always)]
            || slopes(&weights, scores, classes),
        );
        for ((weight, step), slope) in weights.iter_mut().zip(&mut steps).zip(slopes) {
            let growth = if slope * *step < 0.0 { 1.2 } else { 0.5 };
            *step = (step.abs() * growth).min(1.0).copysign(-slope);
            *weight = (*weight * libm::expf(*step)).max(0.01);
        }
    }
    let sum: f32 = weights.iter().sum();
    weights.iter().map(|d| (1.0 - EVEN_SHARE) * d / sum + EVEN_SHARE / channels as f32).collect()
}

/// Of the negative log-likelihood, with its ridge.
#[inline(always)]
fn slopes(weights: &[f32], scores: &[Vec<f32>], classes: &[Vec<usize>]) -> Vec<f32> {
    let mut slopes: Vec<_> = weights.iter().map(|weight| RIDGE * weight).collect();
    let mut odds = vec![0.0; classes.len()];
    let owners = classes.iter().enumerate().flat_map(|(own, rows)| rows.iter().map(move |_| own));
    for (picture, own) in owners.enumerate() {
        let span = picture * classes.len()..(picture + 1) * classes.len();
        odds.fill(0.0);
        for (&weight, scores) in weights.iter().zip(scores) {
            add_scaled(&mut odds, weight, &scores[span.clone()]);
        }
        let best = odds.iter().copied().fold(f32::MIN, f32::max);
        odds.iter_mut().for_each(|value| *value = decay(best - *value));
        let total: f32 = odds.iter().sum();
        for (slope, scores) in slopes.iter_mut().zip(scores) {
            *slope += dot(&odds, &scores[span.clone()]) / total - scores[span.start + own];
        }
    }
    slopes
}

/// One class's weights, from its βᵀKβ for each kernel.
pub(crate) fn adapted(shared: &[f32], energies: &[f32]) -> Vec<f32> {
    let norms: Vec<_> = shared.iter().zip(energies).map(|(d, e)| d * e.max(0.0).sqrt()).collect();
    match norms.iter().sum() {
        0.0 => shared.to_vec(),
        sum => norms.iter().map(|norm| norm / sum).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Kind,
        testing::{channel, random_rows},
    };

    #[test]
    fn nearness_leaves_the_picture_out() {
        let mut rows = random_rows(12, 9, 0);
        rows.chunks_mut(9).for_each(|row| Kind::Histogram.normalise(row));
        let kernel = Gram::new(&channel(Kind::Histogram, 9), &rows);
        let classes = [vec![0, 4, 7], vec![1, 2, 3, 9, 11]];
        let mut found = nearness(&kernel, &classes).into_iter();
        let mean = |values: Vec<f32>| values.iter().sum::<f32>() / values.len() as f32;
        for &picture in classes.iter().flatten() {
            for class in &classes {
                let others = || class.iter().copied().filter(|&row| row != picture);
                let pairs = others().flat_map(|i| others().map(move |j| (i, j)));
                let within = pairs.filter(|(i, j)| i != j).map(|(i, j)| kernel.row(i)[j]).collect();
                let across = others().map(|row| kernel.row(picture)[row]).collect();
                assert!((found.next().unwrap() - 2.0 * mean(across) + mean(within)).abs() < 1e-5);
            }
        }
    }
}
