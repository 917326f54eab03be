//! The training stage: replicas that move in step, round by round.
//!
//! Each round's lanes are dealt to the members. Their uploads become the round's update, which goes
//! out with the next round's tasks. Rounds are not logged; checkpoints are.
//!
//! - Lanes are dealt by the members' [`pace`], and members that would slow the job are left out.
//! - After each epoch the members score the [`validation`] pictures, and the best epoch is kept.
//! - A lost member's lanes go to the others, who hold the same state.
//! - A newcomer loads a checkpoint and replays the updates since, while the others carry on.
//! - A member that must leave does so between rounds. The last ones first write a checkpoint.
//! - A replica that outlived its connection is adopted, if it is further on than the members.
//! - When the last member is lost, or the members' weights differ, the stage goes back to the
//!   newest checkpoint.
//!
//! The history always reaches back to every member's position. That is why members are admitted
//! only between rounds: a round that one worker does alone leaves no update behind.

mod history;
mod members;
mod pace;
mod round;
mod surplus;
mod validation;

use std::{collections::BTreeMap, ops::Range, time::Duration};

use fieldmark_common::{
    Blob,
    batches::{Batches, deal},
    dataset::Pictures,
    job::{Checkpoint, Job, Progress, TrainedModel},
    ledger::Change,
    spec::TrainSpec,
    task::{
        Action, Compute, Computed, FailureKind, Origin, Output, ReduceWork, TaskId, TrainWork, Work,
    },
};
use fieldmark_proto as pb;

use self::{history::History, members::Member, pace::Pace, round::Round, validation::Validating};
use super::{
    Effect, Timestamp, WorkerId,
    cluster::{Cluster, Turn, Unwanted},
    plan,
    stage::{Patience, Piece, Setback, Stage},
    status,
};

struct Lease {
    worker: WorkerId,
    /// The first update that the task reads, if it reads any.
    reads_from: Option<u64>,
    duty: Duty,
    dealt: Timestamp,
}

#[derive(Clone, PartialEq)]
enum Duty {
    /// On the worker's replica.
    Act(Action),
    /// These pieces of the round's uploads.
    Reduce(Range<u64>),
    /// A checkpoint of the best epoch so far.
    SaveBest,
}

impl Lease {
    fn is(&self, action: Action) -> bool {
        self.duty == Duty::Act(action)
    }

    fn computes(&self) -> bool {
        matches!(self.duty, Duty::Act(Action::Compute(_)))
    }
}

/// A checkpoint that is published once it is written, and a round or validation has proved it good.
struct Pending {
    round: u64,
    progress: Progress,
    blob: Option<Blob>,
    is_proven: bool,
}

pub struct Training {
    origin: Origin,
    batches: Batches,
    members: BTreeMap<WorkerId, Member>,
    leases: BTreeMap<TaskId, Lease>,
    history: History,
    round: Option<Round>,
    validation: Option<Pictures>,
    validating: Option<Validating>,
    pending: Option<Pending>,
    /// When the last checkpoint was asked for, or training last started.
    saved_at: Timestamp,
    progress: Progress,
    /// Up to when `progress.seconds` counts.
    timed_until: Timestamp,
    patience: Patience,
    pace: Pace,
    left_out: Unwanted,
    /// How many members stayed.
    left_out_beside: usize,
    /// Until when one of them is left out although it is as fast as the members.
    full_until: Timestamp,
}

fn saved_round(job: &Job) -> u64 {
    job.checkpoints.last().map_or(0, |checkpoint| checkpoint.round)
}

fn saved_progress(job: &Job) -> Progress {
    job.checkpoints.last().map(|saved| saved.progress.clone()).unwrap_or_default()
}

impl Training {
    pub fn new(turn: &Turn, spec: &TrainSpec) -> Self {
        let (job, now) = (turn.job(), turn.cluster.now);
        let mut settings = spec.settings.clone();
        settings.precision = job.precision;
        Self {
            origin: Origin {
                pictures: spec.pictures,
                settings,
                checkpoint: None,
                detections: plan::detections(&turn.cluster.ledger, job),
                progress: Progress::default(),
            },
            batches: spec.batches(),
            members: BTreeMap::new(),
            leases: BTreeMap::new(),
            history: History::starting_at(saved_round(job)),
            round: None,
            validation: spec.validation,
            validating: None,
            pending: None,
            saved_at: now,
            progress: saved_progress(job),
            timed_until: now,
            patience: Patience::default(),
            pace: Pace::new(
                spec.batches().early_steps() as f64 / f64::from(spec.settings.sync_every),
            ),
            left_out: BTreeMap::new(),
            left_out_beside: 0,
            full_until: Timestamp::ZERO,
        }
    }

    /// Admits newcomers, and starts the next round or saves the model.
    fn open_round(&mut self, turn: &mut Turn) {
        let (round, saved) = (self.history.round(), saved_round(turn.job()));
        if self.members.is_empty() {
            (self.saved_at, self.timed_until) = (turn.cluster.now, turn.cluster.now);
        }
        if round == self.batches.rounds() {
            if !self.leases.values().any(|lease| lease.is(Action::SaveModel))
                && self.has_members(turn)
            {
                self.save_model(turn);
            }
            return;
        }
        let must_save = self.let_go(turn);
        if must_save && self.pending.is_some() {
            return;
        }
        // The last members' leaving has taken the stage back to its checkpoint.
        let round = self.history.round();
        self.leave_out(turn);
        self.admit(turn);
        if self.members.is_empty() {
            return;
        }
        // Free workers that found the checkpoint too old need a new one, and all updates after it.
        let invites = self.has_room() && turn.available(&self.left_out) > 0;
        let interval = Duration::from_secs(turn.job().options.checkpoint_seconds.into());
        let due = invites || must_save || turn.cluster.now >= self.saved_at + interval;
        let saves = due && self.pending.is_none() && round > saved;
        if saves {
            self.save_checkpoint(turn);
        }
        let positions = self.members.values().map(|member| member.position);
        let reads = self.leases.values().filter_map(|lease| lease.reads_from);
        let invited = self.pending.as_ref().map(|pending| pending.round).filter(|_| invites);
        self.history.trim(turn, positions.chain(reads).chain(invited).min().unwrap_or(round));

        let alone = self.members.len() == 1 && !invites;
        let compares = !alone && (saves || round + 1 == self.batches.rounds());
        self.round =
            Some(Round::new(self.batches.lanes_of(round), alone, compares, turn.cluster.now));
    }

    fn save_checkpoint(&mut self, turn: &mut Turn) {
        let (writer, round) = (self.ready_members()[0], self.history.round());
        self.assign(turn, writer, Action::SaveCheckpoint);
        let progress = self.progress.clone();
        self.pending = Some(Pending { round, progress, blob: None, is_proven: false });
        self.saved_at = turn.cluster.now;
        self.publish_checkpoint(turn);
    }

    /// From a member's replica, which is first put back to the best epoch if that is not the last.
    fn save_model(&mut self, turn: &mut Turn) {
        let worker = self.ready_members()[0];
        let Some(Checkpoint { round, blob, progress }) = turn.job().best_checkpoint.clone() else {
            return self.assign(turn, worker, Action::SaveModel);
        };
        let origin = Some(Origin { checkpoint: Some(blob), progress, ..self.origin.clone() });
        let work = TrainWork { origin, updates: Vec::new(), round, action: Action::SaveModel };
        let (task, duty) = (turn.assign(worker, Work::Train(work)), Duty::Act(Action::SaveModel));
        self.leases.insert(task, Lease { worker, reads_from: None, duty, dealt: turn.cluster.now });
    }

    fn deal_lanes(&mut self, turn: &mut Turn) {
        let Some(round) = &mut self.round else { return };
        let (alone, digest) = (round.alone, round.compares);
        for lanes in std::mem::take(&mut round.undealt) {
            let mut workers = self.ready_members();
            workers.truncate((lanes.end - lanes.start) as usize);
            self.progress.workers = self.progress.workers.max(workers.len() as u32);
            for (lanes, worker) in self.pace.deal(lanes, &workers).into_iter().zip(workers) {
                self.assign(turn, worker, Action::Compute(Compute { lanes, alone, digest }));
            }
        }
    }

    fn deal_pieces(&mut self, turn: &mut Turn) {
        while let Some(pieces) = self.round.as_mut().and_then(|round| round.unreduced.pop()) {
            let workers = self.ready_members();
            let shares = (workers.len() as u64).min(pieces.end - pieces.start);
            for (worker, pieces) in workers.into_iter().zip(deal(pieces, shares)) {
                let work = ReduceWork {
                    round: self.history.round(),
                    precision: turn.job().precision.expect("a job that runs has one"),
                    first_piece: pieces.start,
                    uploads: self.open().slice(&pieces),
                };
                let (task, duty) = (turn.assign(worker, Work::Reduce(work)), Duty::Reduce(pieces));
                self.leases.insert(
                    task,
                    Lease { worker, reads_from: None, duty, dealt: turn.cluster.now },
                );
            }
        }
    }

    fn open(&mut self) -> &mut Round {
        self.round.as_mut().expect("lanes and pieces are leased only in an open round")
    }

    fn catch_up_newcomers(&mut self, turn: &mut Turn) {
        let is_idle = |worker| !self.leases.values().any(|lease| lease.worker == worker);
        let behind =
            self.members.iter().filter(|&(&worker, member)| !member.ready && is_idle(worker));
        for worker in Vec::from_iter(behind.map(|(&worker, _)| worker)) {
            self.assign(turn, worker, Action::CatchUp);
        }
    }

    fn assign(&mut self, turn: &mut Turn, worker: WorkerId, action: Action) {
        self.assign_as(turn, worker, action.clone(), Duty::Act(action));
    }

    fn assign_as(&mut self, turn: &mut Turn, worker: WorkerId, action: Action, duty: Duty) {
        let member = self.members.get_mut(&worker).expect("only members get tasks");
        let (position, round) = (member.position, self.history.round());
        let applies_own = matches!(action, Action::Compute(Compute { alone: true, .. }));
        member.position = round + u64::from(applies_own);
        let work = TrainWork {
            origin: member.origin.take(),
            updates: self.history.since(position),
            round,
            action,
        };
        let reads_from = (position < round).then_some(position);
        let task = turn.assign(worker, Work::Train(work));
        self.leases.insert(task, Lease { worker, reads_from, duty, dealt: turn.cluster.now });
    }

    fn collect(
        &mut self,
        turn: &mut Turn,
        lanes: Range<u64>,
        computed: Computed,
    ) -> Result<(), Setback> {
        let round = self.open();
        round.collect(lanes, computed);
        if !round.is_unanimous() {
            // The odd one's gradients have gone into every replica since they were last compared.
            tracing::warn!("the workers' weights differ, so all go back to the last checkpoint");
            self.evict_all(turn);
            let epoch = self.batches.epochs_before(self.history.round());
            if turn.job().validations.last().is_some_and(|last| last.epoch > epoch) {
                turn.record(Change::ValidationsRejected { after: epoch });
            }
            return Err(Setback {
                pieces: vec![Piece::Agreement { round: saved_round(turn.job()) }],
                cause: "the workers' weights came to differ; look for faulty memory".into(),
            });
        }
        Ok(())
    }

    fn close_round(&mut self, turn: &mut Turn, round: Round) {
        let (number, now) = (self.history.round(), turn.cluster.now);
        self.progress.add_round(&self.batches, number, round.loss(), round.spent());
        if round.shares() > 1 && !round.is_disturbed {
            let wall = now.saturating_sub(round.opened).as_secs_f64();
            self.pace.observe_round(round.shares(), wall - round.spent().total());
        }
        self.progress.seconds += now.saturating_sub(self.timed_until).as_secs_f64();
        self.timed_until = now;
        if round.alone {
            self.history.restart(turn, number + 1);
        } else {
            let (update, spent) = round.into_update();
            history::delete(turn, &spent);
            self.history.push(update);
        }
    }

    fn publish_checkpoint(&mut self, turn: &mut Turn) {
        let is_ready = |pending: &mut Pending| {
            pending.is_proven |= pending.round < self.history.round()
                || self.validating.as_ref().is_some_and(|begun| begun.has_proved(pending.round));
            pending.is_proven && pending.blob.is_some()
        };
        if let Some(Pending { round, progress, blob: Some(blob), .. }) =
            self.pending.take_if(is_ready)
        {
            turn.record(Change::Checkpointed(Checkpoint { round, blob, progress }));
        }
    }

    /// With no replica left, goes back to the newest checkpoint.
    fn rewind(&mut self, turn: &mut Turn) {
        self.history.restart(turn, saved_round(turn.job()));
        if let Some(round) = self.round.take() {
            history::delete(turn, &<[_; 2]>::from(round.into_update()).concat());
        }
        if let Some(unproven) = self.pending.take().and_then(|pending| pending.blob) {
            turn.cluster.effects.push(Effect::Delete(unproven.key()));
        }
        self.left_out.clear();
        self.progress.epochs = saved_progress(turn.job()).epochs;
    }
}

impl Stage for Training {
    fn advance(&mut self, turn: &mut Turn) {
        self.adopt(turn);
        if self.round.is_none() && !self.validate(turn) {
            self.open_round(turn);
        }
        self.deal_lanes(turn);
        self.deal_pieces(turn);
        self.catch_up_newcomers(turn);
    }

    fn is_leased(&self, worker: WorkerId, task: TaskId) -> bool {
        self.leases.get(&task).is_some_and(|lease| lease.worker == worker)
    }

    fn finished(&mut self, turn: &mut Turn, task: TaskId, output: Output) -> Result<(), Setback> {
        let lease = &self.leases[&task];
        let worker = lease.worker;
        if lease.computes() {
            self.patience.observe(lease.dealt, turn.cluster.now);
        }
        match (lease.duty.clone(), output) {
            (Duty::Act(Action::CatchUp), Output::CaughtUp) => {
                let member = self.members.get_mut(&worker).expect("only members hold leases");
                member.catch_ups_left -= 1;
                member.ready |=
                    member.catch_ups_left == 0 || member.position == self.history.round();
            }
            (Duty::Act(Action::Compute(Compute { lanes, .. })), Output::Computed(computed))
                if self.round.as_ref().is_some_and(|round| round.fits(&lanes, &computed)) =>
            {
                self.leases.remove(&task);
                self.pace.observe_lanes(worker, &lanes, &computed);
                self.collect(turn, lanes, computed)?;
            }
            (Duty::Reduce(pieces), Output::Written(sums))
                if sums.len() as u64 == pieces.end - pieces.start =>
            {
                self.open().collect_sums(pieces, sums)
            }
            (Duty::Act(Action::SaveCheckpoint), Output::Written(mut blobs)) if blobs.len() == 1 => {
                self.pending.as_mut().expect("a checkpoint's task has one pending").blob =
                    blobs.pop();
            }
            (Duty::Act(Action::Validate(part)), Output::Validated(right))
                if right <= part.end - part.start =>
            {
                self.validating().collect(part, right)
            }
            (Duty::SaveBest, Output::Written(mut blobs)) if blobs.len() == 1 => {
                self.keep_best(turn, blobs.remove(0))
            }
            (Duty::Act(Action::SaveModel), Output::Model { card, weights_sha256 }) => {
                let progress = self.progress.clone();
                turn.record(Change::Trained(TrainedModel { card, weights_sha256, progress }));
                self.pending = None;
            }
            _ => return Err(self.misfit(turn, task)),
        }
        self.leases.remove(&task);
        if let Some(round) = self.round.take_if(|round| round.is_complete()) {
            self.close_round(turn, round);
        }
        self.publish_checkpoint(turn);
        Ok(())
    }

    fn failed(&mut self, turn: &mut Turn, task: TaskId, kind: FailureKind) -> Vec<Piece> {
        let lease @ &Lease { worker, reads_from, .. } = &self.leases[&task];
        // Only the upload can have failed, and this may be the only replica.
        let saves = matches!(
            lease.duty,
            Duty::SaveBest | Duty::Act(Action::SaveCheckpoint | Action::SaveModel)
        );
        if saves && reads_from.is_none() && kind == FailureKind::Store {
            self.pending.take_if(|_| lease.is(Action::SaveCheckpoint));
            self.leases.remove(&task);
            return Vec::new();
        }
        let round = self.members[&worker].loaded;
        if kind == FailureKind::Checkpoint {
            if lease.is(Action::SaveModel) && turn.job().best_checkpoint.is_some() {
                turn.record(Change::BestRejected);
            } else if turn.job().checkpoints.iter().any(|kept| kept.round == round) {
                turn.record(Change::CheckpointRejected { round });
            }
        }
        self.evict(turn, worker)
    }

    fn lose(&mut self, turn: &mut Turn, worker: WorkerId) -> Vec<Piece> {
        self.members.remove(&worker);
        self.pace.forget(worker);
        let (round, mut pieces) = (self.history.round(), Vec::new());
        for (_, lease) in self.leases.extract_if(.., |_, lease| lease.worker == worker) {
            if let Some(round) = &mut self.round {
                round.is_disturbed = true;
            }
            match lease.duty {
                Duty::Act(Action::CatchUp) => {}
                Duty::Reduce(numbers) => {
                    pieces.extend(numbers.clone().map(|piece| Piece::Sum { round, piece }));
                    self.round
                        .as_mut()
                        .expect("leased pieces have a round")
                        .unreduced
                        .push(numbers);
                }
                Duty::Act(Action::Compute(Compute { lanes, .. })) => {
                    pieces.extend(lanes.clone().map(|lane| Piece::Lane { round, lane }));
                    self.round.as_mut().expect("leased lanes have a round").undealt.push(lanes);
                }
                Duty::Act(Action::SaveCheckpoint) => {
                    pieces
                        .extend(self.pending.take().map(|lost| Piece::Save { round: lost.round }));
                }
                Duty::Act(Action::Validate(part)) => {
                    pieces.push(Piece::Validate { round, start: part.start });
                    self.validating.as_mut().expect("leased pictures have one").undealt.push(part);
                }
                Duty::SaveBest | Duty::Act(Action::SaveModel) => pieces.push(Piece::Save { round }),
            }
        }
        if self.members.is_empty() {
            self.rewind(turn);
        }
        pieces
    }

    fn give_up(&mut self, turn: &mut Turn) -> Option<Vec<Piece>> {
        // A save in the background holds up nothing. A load does not either, but pins the history.
        // Rounds say nothing of how long validation takes.
        let is_overdue = |lease: &&Lease| match lease.duty {
            Duty::Act(Action::SaveCheckpoint) => false,
            Duty::SaveBest | Duty::Act(Action::CatchUp | Action::Validate(_)) => {
                turn.cluster.now > lease.dealt + Patience::FIRST
            }
            _ => self.patience.is_spent(lease.dealt, turn.cluster.now),
        };
        let worker = self.leases.values().find(is_overdue)?.worker;
        (turn.cluster.usable().count() > 1).then(|| {
            self.patience.double();
            self.set_aside(turn, worker)
        })
    }

    fn close(&mut self, turn: &mut Turn) {
        self.rewind(turn);
    }

    fn is_over(&self, job: &Job) -> bool {
        job.model.is_some()
    }

    fn position(&self) -> u64 {
        self.batches.steps_of(self.history.round()).start
    }

    fn most_workers(&self, cluster: &Cluster) -> Option<usize> {
        (!self.left_out.is_empty())
            .then(|| self.members.len() + cluster.free_except(&self.left_out))
    }

    fn workers(&self) -> u32 {
        self.members.len() as u32
    }

    fn has_unsaved_work(&self) -> bool {
        !self.members.is_empty()
    }

    fn describe(&self, status: &mut pb::JobStatus) {
        (status.step, status.advice) = (self.position(), self.advice());
        if let (Some(stage), Some(training)) = (&mut status.stage, &mut status.training) {
            stage.done = self.position();
            status::summarise(&self.progress, status.step, training);
        }
    }
}
