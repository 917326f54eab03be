//! One-vs-rest SVMs on K = Σ d·K of the channels, with weights d for each class.

use crate::{
    Error, Weighting,
    kernel::Gram,
    part::Machine,
    smo::Smo,
    training_set::{Reader, TrainingSet},
};

pub(crate) struct Kernels {
    pub grams: Vec<Gram>,
    /// The weights that every class starts from.
    shared: Vec<f32>,
    rounds: usize,
}

impl Kernels {
    pub fn new(set: &TrainingSet, weighting: Weighting, read: &mut Reader) -> Result<Self, Error> {
        let channels = &set.layout.channels;
        let mut columns: Vec<Vec<f32>> =
            channels.iter().map(|it| Vec::with_capacity(set.examples.len() * it.length)).collect();
        for page in 0..set.pages.len() {
            let rows = set.read(page, read)?;
            for (column, (channel, span)) in columns.iter_mut().zip(set.layout.spans()) {
                column.extend(set.layout.extract(&rows, span, |row| channel.kind.normalise(row)));
            }
        }
        let grams: Vec<_> =
            channels.iter().zip(columns).map(|(channel, rows)| Gram::new(channel, &rows)).collect();
        let rounds = if weighting == Weighting::Learnt && grams.len() > 1 { 3 } else { 0 };
        Ok(Self { shared: vec![1.0 / grams.len() as f32; grams.len()], grams, rounds })
    }

    pub fn fit(&self, set: &TrainingSet, class: usize, cost: f32) -> Machine {
        let signs: Vec<_> = (0..set.examples.len()).map(|row| set.sign(row, class)).collect();
        let kept = signs.iter().zip(&set.held_out).map(|(&y, &out)| if out { 0.0 } else { y });
        let mut trial = Smo::new(&self.grams, kept.collect(), cost);
        trial.solve(&self.shared);
        let probed = set.probes.iter().map(|&row| trial.decision(row)).collect();

        let (mut smo, mut weights) = (Smo::new(&self.grams, signs, cost), self.shared.clone());
        smo.solve(&weights);
        for _ in 0..self.rounds {
            let norms: Vec<_> =
                weights.iter().zip(smo.energies()).map(|(d, e)| d * e.max(0.0).sqrt()).collect();
            let sum: f32 = norms.iter().sum();
            if sum > 0.0 {
                weights = norms.iter().map(|norm| norm / sum).collect();
            }
            smo.solve(&weights);
        }
        let coefficients = smo.duals[..set.examples.len()].to_vec();
        Machine { class, weights, coefficients, bias: smo.bias, probed }
    }
}
