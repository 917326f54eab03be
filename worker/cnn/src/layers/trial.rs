//! A fixed batch on fixed weights, by which one form of the layers is held to another.

use std::ops::Range;

use rand::{Rng, RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Engine, Purpose};
use crate::gradient::Layout;
use crate::kernels::{Buffer, Element, Isa, Pool};
use crate::network::{Network, Role};
use crate::spec::with_element;
use crate::weights::Weights;
use crate::{Error, Gradient, Lane, Targets};

pub struct Trial<'a> {
    pub network: &'a Network,
    pub weights: Weights,
    pub pixels: Vec<u8>,
    lanes: Vec<(Vec<u32>, Vec<u64>)>,
}

pub struct Outcome {
    pub gradient: Gradient,
    /// With the norms folded.
    pub logits: Vec<f32>,
}

impl<'a> Trial<'a> {
    pub const SMOOTHING: f32 = 0.1;

    /// `lanes` gives the images in each.
    pub fn new(network: &'a Network, lanes: &[usize]) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let mut weights = Weights::zeros(network);
        weights.initialise(&network.tensors, 2);
        // Norms that start at zero would hide the layers under them.
        for spec in network.tensors.iter().filter(|spec| !matches!(spec.role, Role::Weight(_))) {
            (weights.tensor_mut(spec).iter_mut())
                .for_each(|value| *value += rng.random_range(0.1..0.3));
        }
        let mut pixels = vec![0; lanes.iter().sum::<usize>() * network.image_bytes()];
        rng.fill_bytes(&mut pixels);
        let mut numbers = 0..;
        let lane = |&images| {
            let numbers = numbers.by_ref().take(images);
            numbers.map(|image: u64| ((image % network.classes as u64) as u32, image)).unzip()
        };
        Self { network, weights, pixels, lanes: lanes.iter().map(lane).collect() }
    }

    pub fn lanes(&self) -> Vec<Lane<'_>> {
        let mut rest = &self.pixels[..];
        Vec::from_iter(self.lanes.iter().map(|(labels, dropout_seeds)| Lane {
            pixels: rest.split_off(..labels.len() * self.network.image_bytes()).unwrap_or_default(),
            targets: Targets::Classes(labels),
            dropout_seeds,
        }))
    }

    /// Recycled memory may hold anything, so a value that no layer writes must show.
    pub fn blank(&self, samples: usize) -> Gradient {
        let (layout, isa, pool) = (Layout::of(self.network), Isa::available()[0], Pool::default());
        Gradient::unfilled(layout, isa, &pool, 0).bytes_mut().fill(0xff);
        Gradient::unfilled(layout, isa, &pool, samples as u32)
    }

    /// The network for inference, and its parameters.
    pub fn folded(&self) -> (Network, Buffer<f32>) {
        let mut weights = Weights::zeros(self.network);
        weights.parameters.copy_from_slice(&self.weights.parameters);
        weights.statistics.copy_from_slice(&self.weights.statistics);
        (self.network.clone().without_norms(), weights.fold_norms(self.network))
    }

    pub fn run(&self, engine: impl Fn(Purpose) -> Box<dyn Engine>) -> Result<Outcome, Error> {
        let (mut trainer, mut gradient) = (engine(Purpose::Training), self.blank(0));
        trainer.load(self.network, &self.weights.parameters);
        gradient.clear();
        for lane in self.lanes() {
            let blank = self.blank(lane.images());
            let term = trainer.gradient(self.network, &lane, Self::SMOOTHING, blank)?;
            term.is_finite().then(|| gradient.add(&term)).ok_or(Error::NotFinite)?;
        }
        let (mut classifier, (network, parameters)) = (engine(Purpose::Inference), self.folded());
        classifier.load(&network, &parameters);
        Ok(Outcome { gradient, logits: classifier.logits(&network, &self.pixels)? })
    }

    /// The largest relative error of any tensor, and its name. It is NaN if any is.
    pub fn worst(&self, found: &Outcome, expected: &Outcome) -> (String, f32) {
        let error = |of: &dyn Fn(&Outcome) -> Vec<f32>| relative_error(&of(found), &of(expected));
        let values = |gradient: &Gradient, place: Range<usize>| {
            with_element!(self.network.precision, T => {
                gradient.values::<T>()[place].iter().map(|value| value.widen()).collect()
            })
        };
        let tensors = self.network.tensors.iter().map(|spec| {
            let of = |outcome: &Outcome| match spec.role {
                Role::Statistic => outcome.gradient.statistics()[spec.place.clone()].to_vec(),
                _ => values(&outcome.gradient, spec.place.clone()),
            };
            (&spec.name[..], error(&of))
        });
        let loss = ("the loss", error(&|outcome| vec![outcome.gradient.loss_sum() as f32]));
        let logits = ("the logits", error(&|outcome| outcome.logits.clone()));
        let (name, error) = tensors
            .chain([logits])
            .fold(loss, |a, b| if b.1.total_cmp(&a.1).is_gt() { b } else { a });
        (name.into(), error)
    }
}

pub fn relative_error(found: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(found.len(), expected.len());
    let error: f32 = found.iter().zip(expected).map(|(a, b)| (a - b).powi(2)).sum();
    let size: f32 = expected.iter().map(|value| value * value).sum();
    (error / size.max(1e-8)).sqrt().abs()
}
