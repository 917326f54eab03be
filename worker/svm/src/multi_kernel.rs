//! One-vs-rest SVMs on K = Σ d·K of the channels, with weights d for each class.
//!
//! A class is first solved roughly, with the shared weights and without the held-out rows. That
//! scores those rows for calibration, gives the class's own weights, and starts the exact solution.

use crate::{
    Error,
    kernel::Gram,
    part::Machine,
    smo::Smo,
    training_set::{Reader, TrainingSet},
    weighting,
};

const ROUGH_TOLERANCE: f32 = 0.1;
const TOLERANCE: f32 = 1e-3;

pub(crate) struct Kernels {
    pub grams: Vec<Gram>,
    /// The weights that every class starts from.
    shared: Vec<f32>,
    adapt: bool,
}

impl Kernels {
    pub fn new(set: &TrainingSet, learn: bool, read: &mut Reader) -> Result<Self, Error> {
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
        let shared = if learn {
            let sample = weighting::sample(set);
            let scores: Vec<_> = grams.iter().map(|it| weighting::nearness(it, &sample)).collect();
            weighting::shared(&scores, &sample)
        } else {
            weighting::uniform(grams.len())
        };
        Ok(Self { grams, shared, adapt: learn })
    }

    pub fn fit(&self, set: &TrainingSet, class: usize, cost: f32) -> Machine {
        let mut smo = Smo::new(&self.grams, &self.shared, cost);
        let (late, early): (Vec<_>, _) =
            (0..set.examples.len()).partition(|&row| set.held_out[row]);
        early.into_iter().for_each(|row| smo.admit(row, set.sign(row, class)));
        smo.solve(ROUGH_TOLERANCE);
        let probed = set.probes.iter().map(|&row| smo.decision(row)).collect();

        if self.adapt {
            smo.reweigh(|energies| weighting::adapted(&self.shared, energies));
        }
        late.into_iter().for_each(|row| smo.admit(row, set.sign(row, class)));
        smo.solve(TOLERANCE);
        let coefficients = smo.duals[..set.examples.len()].to_vec();
        Machine { class, weights: smo.weights().to_vec(), coefficients, bias: smo.bias, probed }
    }
}
