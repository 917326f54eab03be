//! A worker that waits as long as a GPU would compute, and a dataset with no pixels for it.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use fieldmark_common::{
    Blob, Digest, Store,
    access::{Scope, Token},
    batches::Batches,
    dataset::{NewSample, Pixels, Report, Split, Version, Writer},
    job::Spent,
    settings::Precision,
    task::{MapWork, Origin, Output, ServeWork},
};
use fieldmark_imaging::Size;
use fieldmark_proto as pb;
use fieldmark_worker::{Backend, Fault, Learner, Lease, Piece, Remainder};
use tokio_util::sync::CancellationToken;

pub const IMAGES_PER_SECOND: f64 = 1000.0;

#[derive(Clone)]
pub struct Waiter {
    store: Store,
    /// Zeros, as long as a checkpoint. A gradient is the start of them.
    zeros: Bytes,
    parameters: usize,
    pub overlaps: bool,
}

impl Waiter {
    /// ResNet-50's statistics in f32, after the header.
    const HEAD: usize = 64 + 53_120 * 4;

    pub fn new(store: Store, parameters: usize) -> Self {
        Self {
            store,
            zeros: vec![0; Self::HEAD + 6 * 4 * parameters].into(),
            parameters,
            overlaps: true,
        }
    }

    pub async fn start(&self, store: Store) -> Result<()> {
        let (token, waiter) = (
            Token::register(&store, Scope::Member).await?,
            Self { store: store.clone(), ..self.clone() },
        );
        tokio::spawn(fieldmark_worker::run_on(store, token, waiter, CancellationToken::new()));
        Ok(())
    }
}

pub struct Replica {
    waiter: Waiter,
    batches: Batches,
    round: u64,
    /// The round and lane whose early steps are done.
    head_start: Option<(u64, u64)>,
}

impl Backend for Waiter {
    type Learner = Replica;

    fn describe(&self) -> String {
        "a wait".into()
    }

    fn fastest_precision(&self) -> Precision {
        Precision::Bf16
    }

    async fn load(&mut self, origin: &Origin) -> Result<Replica, Fault> {
        if let Some(checkpoint) = &origin.checkpoint {
            checkpoint.read(&self.store).await?;
        }
        let batches = Batches::new(origin.pictures.count, &origin.settings);
        let images: u64 = origin.progress.epochs.iter().map(|epoch| epoch.images).sum();
        let round = images / u64::from(origin.settings.batch * origin.settings.sync_every);
        Ok(Replica { waiter: self.clone(), batches, round, head_start: None })
    }

    fn map(&mut self, _: &Lease, _: &MapWork) -> Result<Remainder, Fault> {
        Err(Fault::OutOfStep)
    }

    fn serve(&mut self, _: &ServeWork) -> Result<Output, Fault> {
        Err(Fault::OutOfStep)
    }
}

impl Replica {
    fn seconds(&self, steps: impl Iterator<Item = u64>, lanes: &Range<u64>) -> f64 {
        let images =
            |step| lanes.clone().map(move |lane| self.batches.positions(step, lane).count());
        steps.flat_map(images).sum::<usize>() as f64 / IMAGES_PER_SECOND
    }

    fn early_seconds(&self, (round, lane): (u64, u64)) -> f64 {
        self.seconds(
            self.batches.steps_of(round).take(self.batches.early_steps() as usize),
            &(lane..lane + 1),
        )
    }
}

impl Learner for Replica {
    type Sum = ();

    fn round(&self) -> u64 {
        self.round
    }

    fn width(&self) -> u64 {
        1
    }

    async fn node(
        &mut self,
        node: Range<u64>,
        _: &Range<u64>,
        spent: &mut Spent,
    ) -> Result<(), Fault> {
        let seconds = self.seconds(self.batches.steps_of(self.round), &node);
        let done = self.head_start.take_if(|begun| *begun == (self.round, node.start));
        tokio::time::sleep(Duration::from_secs_f64(
            seconds - done.map_or(0.0, |begun| self.early_seconds(begun)),
        ))
        .await;
        spent.computing += seconds;
        Ok(())
    }

    async fn head_start(&mut self, node: Range<u64>) {
        if self.waiter.overlaps {
            let begun = (self.round + 1, node.start);
            tokio::time::sleep(Duration::from_secs_f64(self.early_seconds(begun))).await;
            self.head_start = Some(begun);
        }
    }

    fn loss(&self, (): &()) -> Result<f64, Fault> {
        Ok(0.0)
    }

    fn to_pieces(&self, (): ()) -> Result<Vec<Bytes>, Fault> {
        let pieces = Piece::ranges(Waiter::HEAD, Waiter::HEAD + 2 * self.waiter.parameters);
        Ok(pieces.map(|piece| self.waiter.zeros.slice(piece)).collect())
    }

    fn assemble(&self, _: Vec<Bytes>) -> Result<(), Fault> {
        Ok(())
    }

    fn apply(&mut self, (): &()) -> Result<(), Fault> {
        self.round += 1;
        Ok(())
    }

    fn validate(&mut self, _: Range<u64>) -> Result<u64, Fault> {
        Err(Fault::OutOfStep)
    }

    fn digest(&mut self) -> Result<Digest, Fault> {
        Ok(Digest::of(&self.round.to_le_bytes()))
    }

    fn snapshot(&mut self) -> Result<Bytes, Fault> {
        Ok(self.waiter.zeros.clone())
    }

    fn save_model(&mut self, _: &Lease) -> Result<Remainder, Fault> {
        let model = Output::Model {
            card: Blob { key: "none".into(), checksum: 0 },
            weights_sha256: self.digest()?,
        };
        Ok(Box::pin(std::future::ready(Ok(model))))
    }
}

/// Publishes the dataset `set`.
pub async fn publish_set(store: &Store, images: u32) -> Result<()> {
    let name = "set".parse()?;
    let (mut writer, size) = (Writer::open(store, &name, None).await?, Size::new(1, 1));
    for number in 0..images {
        let (image, class) = (number.to_string(), Some((number % 2).to_string()));
        writer
            .push(
                NewSample {
                    image,
                    class,
                    split: Split::Train,
                    original: size,
                    packed: size,
                    object: None,
                    fingerprint: 0,
                },
                Pixels { jpeg: Some(Vec::new()), likeness: Default::default() },
            )
            .await?;
    }
    Version::publish(store, &name, writer.finish().await?.0, &Report::default()).await?;
    Ok(())
}

pub fn training(name: String, settings: pb::TrainSettings) -> pb::SubmitJobRequest {
    let job = pb::TrainJob { dataset: "set".into(), settings: Some(settings) };
    pb::SubmitJobRequest {
        name,
        kind: Some(pb::submit_job_request::Kind::Train(job)),
        options: None,
    }
}
