//! A worker's replica of a training job, and its part in the exchange of gradients.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Instant};

use bytes::Bytes;
use fieldmark_cnn::{BOX_OUTPUTS, Gradient, Replica};
use fieldmark_common::{
    Blob, Digest, Name,
    document::Document,
    layout,
    model::{DetectorCard, ModelCard},
    settings::TrainSettings,
    task::{Action, Compute, Computed, Origin, Output, Survivor, Update, Upload},
};
use futures::future::try_join_all;

use crate::{
    fault::Fault,
    loader::Loader,
    machine::{Lease, Machine, Remainder, finished},
    network, rate, tree,
};

pub struct Trainer {
    job: Name,
    /// With its progress kept up to date.
    origin: Origin,
    /// Up to when that counts the time.
    timed_until: Instant,
    loader: Loader,
    replica: Replica,
    /// The round that the replica is at the start of.
    round: u64,
    /// What we uploaded in this round, by key, so that we need not read it back.
    uploaded: HashMap<String, Arc<Gradient>>,
}

/// Lends a gradient's bytes to the store without a copy.
struct Wire(Arc<Gradient>);

impl AsRef<[u8]> for Wire {
    fn as_ref(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl Trainer {
    pub fn load(machine: &Machine, job: Name, origin: Origin) -> Result<Self, Fault> {
        let Machine { store, device, runtime } = machine;
        let loader = Loader::load(machine, &origin)?;
        let outputs = if loader.for_boxes { BOX_OUTPUTS } else { loader.classes().len() };
        let spec = network::train_spec(&origin.settings, outputs);
        let replica = match (&origin.checkpoint, &origin.settings.weights) {
            (Some(checkpoint), _) => {
                let snapshot =
                    runtime.block_on(checkpoint.read(store)).map_err(Fault::Checkpoint)?;
                Replica::restore(&spec, *device, &snapshot)?
            }
            (None, weights) => {
                let weights = weights
                    .as_ref()
                    .map(|weights| runtime.block_on(store.get_content(layout::pretrained, weights)))
                    .transpose()?;
                Replica::new(&spec, *device, weights.as_deref())?
            }
        };
        Ok(Self {
            loader,
            job,
            timed_until: Instant::now(),
            origin,
            round: replica.steps(),
            replica,
            uploaded: HashMap::new(),
        })
    }

    /// Applies `updates`, which must bring the replica to `round`.
    pub fn catch_up(
        &mut self,
        machine: &Machine,
        updates: &[Update],
        round: u64,
    ) -> Result<(), Fault> {
        if self.round + updates.len() as u64 != round {
            return Err(Fault::OutOfStep);
        }
        for update in updates {
            let total = self.gather(machine, update)?;
            self.apply(&total)?;
        }
        Ok(())
    }

    pub fn act(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        action: Action,
    ) -> Result<Remainder, Fault> {
        Ok(match action {
            Action::CatchUp => finished(Output::CaughtUp),
            Action::Compute(compute) => {
                finished(Output::Computed(self.compute(machine, lease, compute)?))
            }
            Action::SaveCheckpoint => {
                let key = layout::checkpoint(&lease.job, lease.task, self.round);
                machine.write(vec![(key, self.replica.snapshot().into())])
            }
            Action::SaveModel => {
                // No step follows the last to show that it left good weights, so try them on a lane.
                self.loader.prepare(machine, self.round, 0..1);
                finite(self.gradient(machine, 0..1)?)?;
                let classes = (!self.loader.for_boxes).then(|| self.loader.classes().to_vec());
                let Origin { settings, detections, .. } = self.origin.clone();
                let detector = detections.map(|found| found.detector);
                let card = |weights| match classes {
                    Some(classes) => ModelCard { weights, classes, settings, detector }.encode(),
                    None => DetectorCard { weights, network: Some(settings) }.encode(),
                };
                machine.write_model(
                    lease,
                    ("model.safetensors", self.replica.model()),
                    self.digest(),
                    card,
                )
            }
        })
    }

    pub fn survivor(&self) -> Survivor {
        Survivor { job: self.job.clone(), origin: self.origin.clone(), round: self.round }
    }

    fn digest(&self) -> Digest {
        Digest(self.replica.weights_sha256())
    }

    fn all_lanes(&self) -> Range<u64> {
        0..self.loader.batches.lanes_in(self.round)
    }

    fn compute(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        compute: Compute,
    ) -> Result<Computed, Fault> {
        self.loader.prepare(machine, self.round, compute.lanes.clone());
        let digest = compute.digest.then(|| self.digest());
        if compute.alone {
            let total = self.gradient(machine, self.all_lanes())?;
            self.apply(&total)?;
            return Ok(Computed { uploads: Vec::new(), loss: total.loss_sum(), digest });
        }
        let (mut loss, mut uploads) = (0.0, Vec::new());
        for lanes in tree::cover(self.all_lanes(), &compute.lanes) {
            let gradient = Arc::new(finite(self.gradient(machine, lanes.clone())?)?);
            loss += gradient.loss_sum();
            let key = layout::upload(&lease.job, lease.task, self.round, lanes.start);
            self.uploaded.insert(key.to_string(), gradient.clone());
            // One node goes up while the next is computed.
            let store = machine.store.unsynced();
            uploads.push(machine.runtime.spawn(async move {
                let blob = Blob::write(&store, key, Bytes::from_owner(Wire(gradient))).await?;
                Ok::<_, Fault>(Upload { lanes, blob })
            }));
        }
        let uploads = machine.runtime.block_on(try_join_all(uploads))?;
        Ok(Computed { uploads: uploads.into_iter().collect::<Result<_, _>>()?, loss, digest })
    }

    /// Computes one node of the tree.
    fn gradient(&mut self, machine: &Machine, node: Range<u64>) -> Result<Gradient, Fault> {
        let mut of_lane = |node: &Range<u64>| {
            if node.end - node.start > 1 {
                return Ok(None);
            }
            let lane = self.loader.lane(machine, self.round, node.start)?;
            Ok(Some(self.replica.gradient(&lane)?))
        };
        tree::sum(node, &mut of_lane, &Gradient::add)
    }

    /// Sums a round's uploads. Those of others are all fetched at once.
    fn gather(&mut self, machine: &Machine, update: &Update) -> Result<Gradient, Fault> {
        let mut own = HashMap::new();
        let mut fetches = HashMap::new();
        for Upload { lanes, blob } in update.iter().cloned() {
            // A store that still shares our buffer, as one in memory does, is read like any other.
            if let Some(gradient) = self.uploaded.remove(&blob.key).and_then(Arc::into_inner) {
                own.insert(lanes, gradient);
            } else {
                let store = machine.store.clone();
                fetches
                    .insert(lanes, machine.runtime.spawn(async move { blob.read(&store).await }));
            }
        }
        let mut uploaded = |node: &Range<u64>| {
            let Some(fetch) = fetches.remove(node) else {
                return Ok(own.remove(node));
            };
            let bytes = machine.runtime.block_on(fetch)?.map_err(Fault::Upload)?;
            Ok(Some(self.replica.read_gradient(&bytes)?))
        };
        tree::sum(self.all_lanes(), &mut uploaded, &Gradient::add)
    }

    fn apply(&mut self, total: &Gradient) -> Result<(), Fault> {
        let TrainSettings { schedule, lr, .. } = self.origin.settings;
        let rate = rate::learning_rate(schedule, lr, self.round, self.loader.batches.steps());
        self.replica.apply(total, rate)?;
        self.origin.progress.add_step(&self.loader.batches, self.round, total.loss_sum());
        self.origin.progress.seconds +=
            std::mem::replace(&mut self.timed_until, Instant::now()).elapsed().as_secs_f64();
        self.round += 1;
        self.uploaded.clear();
        Ok(())
    }
}

fn finite(gradient: Gradient) -> Result<Gradient, fieldmark_cnn::Error> {
    if gradient.is_finite() { Ok(gradient) } else { Err(fieldmark_cnn::Error::NotFinite) }
}
