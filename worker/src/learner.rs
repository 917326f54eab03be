//! A network in training: it computes lanes, one on each of the worker's devices at a time.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use fieldmark_cnn::{BOX_OUTPUTS, Gradient, Position, Replica};
use fieldmark_common::{
    Blob, Digest,
    document::Document,
    job::Spent,
    layout,
    model::{DetectorCard, ModelCard},
    settings::TrainSettings,
    task::Origin,
};
use rayon::prelude::*;

use crate::{
    backend::Learner,
    fault::Fault,
    loader::{Crops, Loader},
    machine::{Lease, Machine, Remainder},
    network, rate, tree,
};

pub struct NetworkLearner {
    machine: Arc<Machine>,
    settings: TrainSettings,
    detector: Option<Blob>,
    loader: Loader,
    /// One for each device.
    crops: Vec<Crops>,
    replica: Replica,
    head_start: Option<Run>,
}

/// Lanes that go through a round side by side.
struct Run {
    round: u64,
    lanes: Range<u64>,
    /// Each lane's gradients so far, and their number.
    sums: Vec<(Option<Gradient>, u32)>,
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
            loader,
            crops: devices.iter().map(|_| Crops::default()).collect(),
            replica,
            head_start: None,
            machine,
        })
    }

    /// The mean over a whole round, so that a short one takes a short step.
    fn rate(&self, round: u64) -> f32 {
        let (TrainSettings { schedule, lr, sync_every, .. }, batches) =
            (&self.settings, &self.loader.batches);
        let rates = batches
            .steps_of(round)
            .map(|step| rate::learning_rate(*schedule, *lr, step, batches.steps()));
        rates.sum::<f32>() / *sync_every as f32
    }

    /// Starts a round for as many of `lanes` as there are devices.
    fn start(&self, round: u64, lanes: Range<u64>) -> Run {
        let lanes = lanes.start..lanes.end.min(lanes.start + self.width());
        let (sums, steps_left) =
            (lanes.clone().map(|_| (None, 0)).collect(), self.loader.batches.steps_of(round));
        Run { round, lanes, sums, steps_left, spent: Spent::default() }
    }

    /// Takes up to `steps` steps.
    fn advance(&mut self, run: &mut Run, steps: u64) -> Result<(), Fault> {
        let (batches, rate) = (self.loader.batches, self.rate(run.round));
        let early_until = batches.steps_of(run.round).start + batches.early_steps();
        for step in run.steps_left.by_ref().take(steps as usize) {
            let started = Instant::now();
            let lanes = run.lanes.start..run.lanes.end.min(batches.lanes_in(step));
            self.loader.prepare(&self.machine, step, lanes.clone());
            let Self { machine, loader, crops, replica, .. } = self;
            let cropped = crops
                .iter_mut()
                .zip(lanes)
                .map(|(crops, lane)| loader.lane(machine, step, lane, crops));
            let cropped = cropped.collect::<Result<Vec<_>, _>>()?;
            let loaded = Instant::now();
            let (is_early, is_current) = (step < early_until, run.round == replica.steps());
            run.sums.par_iter_mut().zip(cropped).with_max_len(1).try_for_each(
                |((sum, steps), lane)| {
                    let gradient = replica.gradient(
                        &lane,
                        &Position {
                            is_early,
                            is_behind: is_early && is_current,
                            sum: sum.as_ref(),
                            steps: *steps,
                            rate,
                        },
                    )?;
                    match sum {
                        Some(sum) => sum.add(&gradient),
                        None => *sum = Some(gradient),
                    }
                    *steps += 1;
                    Ok::<_, Fault>(())
                },
            )?;
            run.spent.loading += (loaded - started).as_secs_f64();
            run.spent.computing += loaded.elapsed().as_secs_f64();
        }
        Ok(())
    }

    fn sum(&mut self, node: Range<u64>, spent: &mut Spent) -> Result<Gradient, Fault> {
        let (mut ready, end) = (VecDeque::new(), node.end);
        let mut of_lane = |node: &Range<u64>| {
            if node.end - node.start == 1 && ready.is_empty() {
                let fresh = self.start(self.round(), node.start..end);
                let is_for =
                    |begun: &mut Run| (begun.round, &begun.lanes) == (fresh.round, &fresh.lanes);
                let mut run = self.head_start.take_if(is_for).unwrap_or(fresh);
                self.advance(&mut run, u64::MAX)?;
                *spent += run.spent;
                ready.extend(
                    run.sums.into_iter().map(|(sum, _)| sum.expect("a round's lanes have steps")),
                );
            }
            Ok(ready.pop_front_if(|_| node.end - node.start == 1))
        };
        tree::sum(node, &mut of_lane, &|sum: &mut Gradient, term| {
            sum.add(term);
            Ok(())
        })
    }
}

impl Learner for NetworkLearner {
    type Sum = Gradient;

    fn round(&self) -> u64 {
        self.replica.steps()
    }

    fn width(&self) -> u64 {
        self.crops.len() as u64
    }

    async fn node(
        &mut self,
        node: Range<u64>,
        held: &Range<u64>,
        spent: &mut Spent,
    ) -> Result<Gradient, Fault> {
        let machine = self.machine.clone();
        machine.compute(|| {
            self.loader.hold(
                &machine,
                self.loader.batches.steps_of(self.round()).start,
                held.clone(),
            );
            self.sum(node, spent)
        })
    }

    async fn head_start(&mut self, node: Range<u64>) {
        let (machine, round) = (self.machine.clone(), self.round() + 1);
        if self.head_start.as_ref().is_none_or(|begun| begun.round != round) {
            let mut run = self.start(round, node);
            // Whatever fails here fails again when the round is asked for.
            let advanced =
                machine.compute(|| self.advance(&mut run, self.loader.batches.early_steps()));
            self.head_start = advanced.ok().map(|()| run);
        }
    }

    fn loss(sum: &Gradient) -> f64 {
        sum.loss_sum()
    }

    fn to_pieces(&self, sum: Gradient) -> Result<Vec<Bytes>, Fault> {
        self.machine.compute(|| finite(&sum))?;
        let (pieces, bytes) = (sum.pieces(), Bytes::from_owner(Wire(sum)));
        Ok(pieces.map(|piece| bytes.slice(piece)).collect())
    }

    fn assemble(&self, pieces: Vec<Bytes>) -> Result<Gradient, Fault> {
        let pieces = Vec::from_iter(pieces.iter().map(|piece| &piece[..]));
        Ok(self.machine.compute(|| self.replica.read_gradient(&pieces))?)
    }

    fn apply(&mut self, total: &Gradient) -> Result<(), Fault> {
        let rate = self.rate(self.round());
        Ok(self.machine.compute(|| self.replica.apply(total, rate))?)
    }

    fn digest(&self) -> Digest {
        Digest(self.machine.compute(|| self.replica.weights_sha256()))
    }

    fn snapshot(&self) -> Bytes {
        self.machine.compute(|| self.replica.snapshot()).into()
    }

    fn save_model(&mut self, lease: &Lease) -> Result<Remainder, Fault> {
        let machine = self.machine.clone();
        let weights = machine.compute(|| {
            // No step follows the last to show that it left good weights, so try them on a lane.
            let last = self.loader.batches.steps() - 1;
            self.loader.prepare(&machine, last, 0..1);
            let lane = self.loader.lane(&machine, last, 0, &mut self.crops[0])?;
            finite(&self.replica.gradient(&lane, &Position::default())?)?;
            Ok::<_, Fault>(self.replica.model())
        })?;
        let classes = (!self.loader.for_boxes).then(|| self.loader.classes().to_vec());
        let (settings, detector) = (self.settings.clone(), self.detector.clone());
        let card = |weights| match classes {
            Some(classes) => ModelCard { weights, classes, settings, detector }.encode(),
            None => DetectorCard { weights, network: Some(settings) }.encode(),
        };
        Ok(machine.write_model(lease, ("model.safetensors", weights), self.digest(), card))
    }
}

fn finite(gradient: &Gradient) -> Result<(), fieldmark_cnn::Error> {
    gradient.is_finite().then_some(()).ok_or(fieldmark_cnn::Error::NotFinite)
}
