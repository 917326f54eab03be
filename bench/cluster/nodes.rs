//! How fast N simulated GPU nodes train through a model of S3, in virtual time.
//!
//! Hashing and summing are done, but take none of that time.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use fieldmark_common::{
    access::{Scope, Token},
    client,
    log::Log,
};
use fieldmark_coordinator::{Coordinator, Options};
use fieldmark_proto as pb;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{
    s3,
    waiting::{IMAGES_PER_SECOND, Waiter, publish_set, training},
};

const RESNET_50: usize = 25_557_032;
/// Virtual time jumps to the next timer while a message is in the kernel. So this is what a hop costs.
const HOP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Trial {
    nodes: u32,
    lanes: u32,
    lane_images: u32,
    sync_every: u32,
    rounds: u32,
    overlaps: bool,
}

impl Trial {
    const USUAL: Self =
        Self { nodes: 8, lanes: 8, lane_images: 64, sync_every: 32, rounds: 20, overlaps: true };

    /// Images a second over the whole training, and the workers that it had at the end.
    fn run(self) -> Result<(f64, u32)> {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()?
            .block_on(self.train())
    }

    async fn train(self) -> Result<(f64, u32)> {
        tokio::spawn(async {
            loop {
                sleep(HOP).await;
            }
        });
        let (bucket, batch) = (Arc::default(), self.lanes * self.lane_images);
        let store = s3::node(&bucket);
        publish_set(&store, batch * self.sync_every).await?;
        let coordinator =
            Coordinator::claim(&store, Log::open(&store).await?, &Options::embedded()).await?;
        let term = coordinator.term().clone();
        tokio::spawn(coordinator.serve(CancellationToken::new()));
        let mut waiter = Waiter::new(store.clone(), RESNET_50);
        waiter.overlaps = self.overlaps;
        for _ in 0..self.nodes {
            waiter.start(s3::node(&bucket)).await?;
        }
        sleep(Duration::from_secs(2)).await;

        let mut jobs =
            Token::register(&store, Scope::Full).await?.jobs(client::connect(&term).await?);
        let settings = pb::TrainSettings {
            batch: Some(batch),
            lanes: Some(self.lanes),
            sync_every: Some(self.sync_every),
            epochs: Some(self.rounds),
            ..Default::default()
        };
        jobs.submit_job(training("job".into(), settings)).await?;
        let mut news =
            jobs.watch_job(pb::WatchJobRequest { name: "job".into() }).await?.into_inner();
        let (mut job, mut workers) = (pb::JobStatus::default(), 0);
        while let Some(pb::WatchJobResponse { job: Some(newer) }) = news.message().await? {
            workers = std::mem::replace(&mut job, newer).workers;
        }
        ensure!(job.state() == pb::JobState::Done, "{job:?}");
        let summary = job.training.context("the job trained")?;
        Ok((summary.images as f64 / summary.seconds, workers))
    }
}

pub fn efficiency() -> Result<()> {
    println!("Simulated: ResNet-50 in bf16, a lane of 64 images a node, --sync-every 32");
    for (nodes, overlaps) in
        [(2, true), (4, true), (8, true), (8, false), (16, true), (32, true), (64, true)]
    {
        let (rate, _) = Trial { nodes, lanes: nodes, overlaps, ..Trial::USUAL }.run()?;
        let efficiency = 100.0 * rate / (IMAGES_PER_SECOND * f64::from(nodes));
        println!(
            "{nodes:>3} nodes: {rate:>6.0} images/s, {efficiency:.1}%{}",
            if overlaps { "" } else { " with no overlap" }
        );
    }
    Ok(())
}

pub fn settings() -> Result<()> {
    println!("Simulated: 8 nodes against 1, on jobs of about 100,000 images");
    for (lanes, lane_images, sync_every) in
        [(4, 8, 1), (8, 8, 1), (8, 32, 1), (8, 64, 1), (8, 8, 8), (8, 64, 4), (8, 64, 32)]
    {
        let rounds = 100_000_u32.div_ceil(lanes * lane_images * sync_every);
        let trial = Trial { lanes, lane_images, sync_every, rounds, ..Trial::USUAL };
        let ((eight, workers), (one, _)) = (trial.run()?, Trial { nodes: 1, ..trial }.run()?);
        println!(
            "{lanes} lanes of {lane_images:>2}, --sync-every {sync_every:>2}: {:.2}x, on {workers} of them",
            eight / one
        );
    }
    Ok(())
}
