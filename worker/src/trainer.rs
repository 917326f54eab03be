//! A worker's part in a training job: it keeps its replica in step, and uploads its lanes.

use std::ops::Range;

use fieldmark_common::{
    Name,
    batches::Batches,
    job::Spent,
    layout,
    task::{Action, Compute, Computed, Origin, Output, Survivor},
};
use futures::future::try_join_all;
use tokio::time::Instant;

use crate::{
    backend::Learner,
    exchange::{Exchange, Totals},
    fault::Fault,
    machine::{self, Lease, Remainder, finished},
    tree,
};

pub struct Trainer<L> {
    job: Name,
    /// With its progress kept up to date.
    origin: Origin,
    /// Up to when that counts the time.
    timed_until: Instant,
    batches: Batches,
    learner: L,
    /// On the last lanes and the last update.
    spent: Spent,
    /// The first node of the lanes that were last uploaded, until it has had its head start.
    expected: Option<Range<u64>>,
}

impl<L: Learner> Trainer<L> {
    pub fn new(job: Name, origin: Origin, learner: L) -> Self {
        let batches = Batches::new(origin.pictures.count, &origin.settings);
        Self {
            job,
            origin,
            timed_until: Instant::now(),
            batches,
            learner,
            spent: Spent::default(),
            expected: None,
        }
    }

    /// Applies updates, which must bring the replica to `round`.
    pub async fn catch_up(&mut self, mut totals: Totals, round: u64) -> Result<(), Fault> {
        while let Some(pieces) = totals.recv().await {
            self.apply(&self.learner.assemble(pieces?)?, None)?;
        }
        (self.learner.round() == round).then_some(()).ok_or(Fault::OutOfStep)
    }

    pub async fn act(
        &mut self,
        exchange: &Exchange,
        lease: &Lease,
        action: Action,
    ) -> Result<Remainder, Fault> {
        match action {
            Action::CatchUp => Ok(finished(Output::CaughtUp)),
            Action::Compute(compute) => self.compute(exchange, lease, compute).await,
            Action::Validate(part) => {
                let right = self.learner.validate(part)?;
                self.timed_until = Instant::now();
                Ok(finished(Output::Validated(right)))
            }
            Action::SaveCheckpoint => {
                let key = layout::checkpoint(&lease.job, lease.task, self.learner.round());
                Ok(machine::write(&exchange.store, vec![(key, self.learner.snapshot()?)]))
            }
            Action::SaveModel => self.learner.save_model(lease),
        }
    }

    /// Uses the time that the exchange takes. It changes no result, only when a part of it is made.
    pub async fn head_start(&mut self) {
        let (lanes, early) =
            (self.batches.lanes_of(self.learner.round() + 1), self.batches.early_steps());
        if let Some(node) = self.expected.take().filter(|node| node.end <= lanes && early > 0) {
            self.learner.head_start(node).await;
        }
    }

    pub fn survivor(&self) -> Survivor {
        Survivor { job: self.job.clone(), origin: self.origin.clone(), round: self.learner.round() }
    }

    async fn compute(
        &mut self,
        exchange: &Exchange,
        lease: &Lease,
        compute: Compute,
    ) -> Result<Remainder, Fault> {
        let (round, width) = (self.learner.round(), self.learner.width());
        let digest = compute.digest.then(|| self.learner.digest()).transpose()?;
        let nodes = tree::cover(0..self.batches.lanes_of(round), &compute.lanes);
        self.expected = nodes.first().cloned().filter(|_| !compute.alone);
        self.spent = Spent { updating: self.spent.updating, ..Spent::default() };
        let (mut loss, mut uploads) = (0.0, Vec::new());
        for node in nodes {
            let sum = self.learner.node(node.clone(), &compute.lanes, &mut self.spent).await?;
            if compute.alone {
                let next = 0..self.batches.lanes_of(round + 1);
                loss += self.apply(&sum, Some(next).filter(|next| !next.is_empty()))?;
            } else {
                loss += self.wait_for(&sum)?;
                // One node goes up while the next is computed.
                let pieces = self.learner.to_pieces(sum)?;
                uploads.push(tokio::spawn(exchange.clone().upload(
                    lease.clone(),
                    round,
                    node,
                    pieces,
                )));
            }
        }
        let spent = self.spent;
        Ok(Box::pin(async move {
            let uploads = try_join_all(uploads).await?.into_iter().collect::<Result<_, _>>()?;
            Ok(Output::Computed(Computed { uploads, loss, digest, spent, width }))
        }))
    }

    /// Returns its loss. A GPU may still be computing it.
    fn wait_for(&mut self, sum: &L::Sum) -> Result<f64, Fault> {
        let started = Instant::now();
        let loss = self.learner.loss(sum)?;
        self.spent.computing += started.elapsed().as_secs_f64();
        Ok(loss)
    }

    /// Returns the round's loss. A worker that is alone names the lanes that it expects `next`.
    fn apply(&mut self, total: &L::Sum, next: Option<Range<u64>>) -> Result<f64, Fault> {
        let (round, started) = (self.learner.round(), Instant::now());
        self.learner.apply(total)?;
        self.spent.updating = started.elapsed().as_secs_f64();
        if let Some(next) = next {
            self.learner.run_ahead(next);
        }
        let loss = self.wait_for(total)?;
        self.origin.progress.add_round(&self.batches, round, loss, self.spent);
        self.origin.progress.seconds +=
            std::mem::replace(&mut self.timed_until, Instant::now()).elapsed().as_secs_f64();
        Ok(loss)
    }
}
