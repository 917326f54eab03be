//! A network in training: it spreads lanes over the worker's devices, and sums their gradients.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use fieldmark_cnn::{BOX_OUTPUTS, Classifier, Gradient, Position, Replica, Sum};
use fieldmark_common::{
    Blob, Digest,
    batches::{Batches, deal},
    document::Document,
    job::Spent,
    layout,
    model::{DetectorCard, ModelCard},
    settings::{Boxes, TrainSettings},
    task::Origin,
};
use rayon::prelude::*;

use crate::{
    backend::Learner,
    fault::Fault,
    feed::Feed,
    loader::{Crops, Loader},
    machine::{Lease, Machine, Remainder},
    network,
    predict::{Photo, probabilities, top5},
    rate, tree,
};

pub struct NetworkLearner {
    machine: Arc<Machine>,
    settings: TrainSettings,
    detector: Option<Blob>,
    batches: Batches,
    feed: Feed,
    replica: Replica,
    head_start: Option<Run>,
    /// Of the replica as it stands, from one part of the validation pictures to the next.
    classifier: Option<Classifier>,
}

/// Lanes that go through a round side by side.
struct Run {
    round: u64,
    /// The lanes of each device. With local steps that is one, since each lane moves apart.
    shares: Vec<Range<u64>>,
    /// Each share's gradients so far, and their number.
    sums: Vec<(Option<Sum>, u32)>,
    steps_left: Range<u64>,
    spent: Spent,
}

/// Lends a gradient's bytes to the store without a copy.
struct Wire(Gradient);

impl AsRef<[u8]> for Wire {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl NetworkLearner {
    pub fn load(machine: Arc<Machine>, origin: &Origin) -> Result<Self, Fault> {
        let Machine { store, devices, runtime, .. } = &*machine;
        let loader = Loader::load(&machine, origin)?;
        let outputs = if loader.for_boxes { BOX_OUTPUTS } else { loader.classes().len() };
        let spec = network::train_spec(&origin.settings, outputs);
        let replica = match (&origin.checkpoint, &origin.settings.weights) {
            (Some(checkpoint), _) => {
                let snapshot =
                    runtime.block_on(checkpoint.read(store)).map_err(Fault::Checkpoint)?;
                Replica::restore(&spec, devices, &snapshot)?
            }
            (None, weights) => {
                let weights = weights
                    .as_ref()
                    .map(|weights| runtime.block_on(store.get_content(layout::pretrained, weights)))
                    .transpose()?;
                Replica::new(&spec, devices, weights.as_deref())?
            }
        };
        Ok(Self {
            settings: origin.settings.clone(),
            detector: origin.detections.clone().map(|found| found.detector),
            batches: loader.batches,
            feed: Feed::new(&machine, loader, replica.is_on_gpus()),
            replica,
            head_start: None,
            classifier: None,
            machine,
        })
    }

    /// The mean over a whole round, so that a short one takes a short step.
    fn rate(&self, round: u64) -> f32 {
        let (TrainSettings { schedule, lr, sync_every, .. }, batches) =
            (&self.settings, &self.batches);
        let rates = batches
            .steps_of(round)
            .map(|step| rate::learning_rate(*schedule, *lr, step, batches.steps()));
        rates.sum::<f32>() / *sync_every as f32
    }

    /// Whether each device takes all its lanes of a node as one batch.
    fn is_batched(&self) -> bool {
        self.settings.sync_every == 1 && self.replica.is_on_gpus()
    }

    /// Starts a round for as many of `lanes` as the devices take at once.
    fn start(&self, round: u64, lanes: Range<u64>) -> Run {
        let devices = self.width().min(lanes.end - lanes.start);
        let end = if self.is_batched() { lanes.end } else { lanes.start + devices };
        let shares = Vec::from_iter(deal(lanes.start..end, devices));
        let sums = shares.iter().map(|_| (None, 0)).collect();
        Run {
            round,
            shares,
            sums,
            steps_left: self.batches.steps_of(round),
            spent: Spent::default(),
        }
    }

    /// Takes up to `steps` steps, or queues them on GPUs.
    fn advance(&mut self, run: &mut Run, steps: u64) -> Result<(), Fault> {
        let (batches, rate) = (self.batches, self.rate(run.round));
        let early_until = batches.steps_of(run.round).start + batches.early_steps();
        let (first, end) = (run.shares[0].start, run.shares[run.shares.len() - 1].end);
        for step in run.steps_left.by_ref().take(steps as usize) {
            let started = Instant::now();
            let crops =
                self.feed.take(&self.machine, step, first..end.min(batches.lanes_in(step)))?;
            let (lanes, loaded) = (Vec::from_iter(crops.iter().map(Crops::lane)), Instant::now());
            let replica = &self.replica;
            let (is_early, is_current) = (step < early_until, run.round == replica.steps());
            let shares = run.sums.par_iter_mut().zip(&run.shares).enumerate().with_max_len(1);
            shares.try_for_each(|(device, ((sum, steps), share))| {
                let share = (share.start - first) as usize..(share.end - first) as usize;
                // An epoch's last step may have fewer lanes.
                let Some(lanes) = lanes.get(share) else { return Ok(()) };
                let is_behind = is_early && is_current;
                let position =
                    Position { is_early, is_behind, sum: sum.as_ref(), steps: *steps, rate };
                let gradient = replica.gradient(device, lanes, &position)?;
                *steps += 1;
                match sum {
                    Some(sum) => sum.add(&gradient)?,
                    None => *sum = Some(gradient),
                }
                Ok::<_, Fault>(())
            })?;
            self.feed.recycle(crops);
            run.spent.loading += (loaded - started).as_secs_f64();
            run.spent.computing += loaded.elapsed().as_secs_f64();
        }
        Ok(())
    }

    /// The sums of this round for the first shares of `lanes`.
    fn finish(&mut self, lanes: Range<u64>, spent: &mut Spent) -> Result<VecDeque<Sum>, Fault> {
        let fresh = self.start(self.round(), lanes);
        let is_for = |begun: &mut Run| (begun.round, &begun.shares) == (fresh.round, &fresh.shares);
        let mut run = self.head_start.take_if(is_for).unwrap_or(fresh);
        self.advance(&mut run, u64::MAX)?;
        *spent += run.spent;
        Ok(run.sums.into_iter().map(|(sum, _)| sum.expect("a round's lanes have steps")).collect())
    }

    fn sum(&mut self, node: Range<u64>, spent: &mut Spent) -> Result<Sum, Fault> {
        let (mut ready, end) = (VecDeque::new(), node.end);
        let leaves = if self.is_batched() {
            ready = self.finish(node, spent)?;
            0..ready.len() as u64
        } else {
            node
        };
        let mut of_leaf = |node: &Range<u64>| {
            if node.end - node.start == 1 && ready.is_empty() {
                ready = self.finish(node.start..end, spent)?;
            }
            Ok(ready.pop_front_if(|_| node.end - node.start == 1))
        };
        tree::sum(leaves, &mut of_leaf, &|sum: &mut Sum, term| Ok(sum.add(term)?))
    }

    /// Whatever fails here fails again when the round is asked for.
    fn begin(
        &mut self,
        round: u64,
        node: Range<u64>,
        work: impl FnOnce(&mut Self, &mut Run) -> Result<(), Fault> + Send,
    ) {
        if self.head_start.as_ref().is_none_or(|begun| begun.round != round) {
            let (machine, mut run) = (self.machine.clone(), self.start(round, node));
            self.head_start = machine.compute(|| work(self, &mut run)).ok().map(|()| run);
        }
    }
}

impl Learner for NetworkLearner {
    type Sum = Sum;

    fn round(&self) -> u64 {
        self.replica.steps()
    }

    fn width(&self) -> u64 {
        self.machine.devices.len() as u64
    }

    async fn node(
        &mut self,
        node: Range<u64>,
        held: &Range<u64>,
        spent: &mut Spent,
    ) -> Result<Sum, Fault> {
        let machine = self.machine.clone();
        machine.compute(|| {
            self.feed.hold(&machine, self.batches.steps_of(self.round()).start, held);
            self.sum(node, spent)
        })
    }

    async fn head_start(&mut self, node: Range<u64>) {
        self.begin(self.round() + 1, node, |learner, run| {
            learner.advance(run, learner.batches.early_steps())?;
            // A GPU's time would otherwise pass for the exchange's.
            let queued = Instant::now();
            run.sums
                .iter()
                .flat_map(|(sum, _)| sum)
                .try_for_each(|sum| sum.loss_sum().map(drop))?;
            run.spent.computing += queued.elapsed().as_secs_f64();
            Ok(())
        });
    }

    fn run_ahead(&mut self, node: Range<u64>) {
        if self.replica.is_on_gpus() {
            self.begin(self.round(), node, |learner, run| learner.advance(run, 1));
        }
    }

    fn loss(&self, sum: &Sum) -> Result<f64, Fault> {
        Ok(tokio::task::block_in_place(|| sum.loss_sum())?)
    }

    fn to_pieces(&self, sum: Sum) -> Result<Vec<Bytes>, Fault> {
        let sum = self.machine.compute(|| finite(sum))?;
        let (pieces, bytes) = (sum.pieces(), Bytes::from_owner(Wire(sum)));
        Ok(pieces.map(|piece| bytes.slice(piece)).collect())
    }

    fn assemble(&self, pieces: Vec<Bytes>) -> Result<Sum, Fault> {
        let pieces = Vec::from_iter(pieces.iter().map(|piece| &piece[..]));
        let Self { machine, replica, .. } = self;
        Ok(machine.compute(|| replica.read_gradient(&pieces))?.into())
    }

    fn apply(&mut self, total: &Sum) -> Result<(), Fault> {
        let rate = self.rate(self.round());
        self.classifier = None;
        Ok(self.machine.compute(|| self.replica.apply(total, rate))?)
    }

    fn validate(&mut self, part: Range<u64>) -> Result<u64, Fault> {
        let Self { machine, settings, feed: Feed { loader, .. }, replica, classifier, .. } = self;
        machine.compute(|| {
            let spec = network::network_spec(settings, loader.classes().len());
            let classifier = match classifier {
                Some(classifier) => classifier,
                none => none.insert(Classifier::load(&spec, &machine.devices, &replica.model()?)?),
            };
            let (pictures, mut right) = (loader.validation(machine, part)?, 0);
            for pictures in pictures.chunks(classifier.images_in_a_pass().div_ceil(2)) {
                let photos = Vec::from_iter(pictures.iter().map(|(sample, jpeg)| Photo {
                    image: &sample.image,
                    jpeg,
                    object: sample.packed_box().filter(|_| settings.view_boxes() != Boxes::None),
                }));
                let rows = probabilities(classifier, settings.crop(), &photos)?;
                let guesses = rows.iter().map(|row| top5(row).first().copied()).zip(pictures);
                right += guesses.filter(|(guess, (sample, _))| *guess == sample.label).count();
            }
            Ok(right as u64)
        })
    }

    fn digest(&mut self) -> Result<Digest, Fault> {
        Ok(Digest(self.machine.compute(|| self.replica.weights_sha256())?))
    }

    fn snapshot(&mut self) -> Result<Bytes, Fault> {
        Ok(self.machine.compute(|| self.replica.snapshot())?.into())
    }

    fn save_model(&mut self, lease: &Lease) -> Result<Remainder, Fault> {
        let machine = self.machine.clone();
        let weights = machine.compute(|| {
            // No step follows the last to show that it left good weights, so try them on a lane.
            let crops = self.feed.take(&machine, self.batches.steps() - 1, 0..1)?;
            finite(self.replica.gradient(0, &[crops[0].lane()], &Position::default())?)?;
            Ok::<_, Fault>(self.replica.model()?)
        })?;
        let loader = &self.feed.loader;
        let classes = (!loader.for_boxes).then(|| loader.classes().to_vec());
        let (settings, detector) = (self.settings.clone(), self.detector.clone());
        let card = |weights| match classes {
            Some(classes) => ModelCard { weights, classes, settings, detector }.encode(),
            None => DetectorCard { weights, network: Some(settings) }.encode(),
        };
        Ok(machine.write_model(lease, ("model.safetensors", weights), self.digest()?, card))
    }
}

fn finite(sum: Sum) -> Result<Gradient, fieldmark_cnn::Error> {
    let gradient = sum.into_gradient()?;
    gradient.is_finite().then_some(gradient).ok_or(fieldmark_cnn::Error::NotFinite)
}
