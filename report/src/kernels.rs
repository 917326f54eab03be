//! What each of an SVM's classes relies on.

use serde::Serialize;

use crate::classes::Listing;

pub struct KernelWeights {
    pub kernels: Vec<String>,
    /// Each class's name, and a weight for each kernel. They sum to 1.
    pub classes: Vec<(String, Vec<f32>)>,
}

#[derive(Serialize)]
pub(crate) struct Kernels<'a> {
    names: &'a [String],
    mean: Vec<f32>,
    /// Those furthest from the mean first.
    classes: Listing<&'a (String, Vec<f32>)>,
}

impl<'a> Kernels<'a> {
    pub fn of(KernelWeights { kernels, classes }: &'a KernelWeights) -> Self {
        let total = |kernel| classes.iter().map(|(_, weights)| weights[kernel]).sum::<f32>();
        let mean = (0..kernels.len()).map(|kernel: usize| total(kernel) / classes.len() as f32);
        let mean = Vec::from_iter(mean);
        let distance = |weights: &[f32]| {
            weights.iter().zip(&mean).map(|(weight, mean)| (weight - mean).abs()).sum::<f32>()
        };
        let mut classes = Vec::from_iter(classes);
        classes.sort_by(|(_, a), (_, b)| distance(b).total_cmp(&distance(a)));
        Self { names: kernels, mean, classes: classes.into() }
    }
}
