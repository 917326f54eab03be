//! Who holds a replica: how members come and go.

use fieldmark_common::{
    job::Progress,
    task::{Action, Origin, Survivor},
};

use super::{Training, saved_progress, saved_round};
use crate::scheduler::{
    WorkerId,
    cluster::Turn,
    stage::{Piece, Stage},
};

/// A newcomer loads in the background, and replays what it missed meanwhile. After that the round
/// waits for it, so that a slow one cannot make the history grow without end.
const BACKGROUND_CATCH_UPS: u8 = 2;

pub struct Member {
    /// What it starts from, until its first task is sent.
    pub origin: Option<Origin>,
    /// The round of the checkpoint that it started from.
    pub loaded: u64,
    /// The round that its replica will be at once it has done the tasks sent to it.
    pub position: u64,
    pub catch_ups_left: u8,
    /// Whether it is dealt lanes.
    pub ready: bool,
}

impl Training {
    /// Takes on a replica from before a lost connection in place of members that are behind it.
    pub(super) fn adopt(&mut self, turn: &mut Turn) {
        let fits = |Survivor { origin, round, .. }: &Survivor| {
            (self.history.round() + 1..=self.batches.rounds()).contains(round)
                && (origin.pictures, &origin.settings, &origin.detections)
                    == (self.origin.pictures, &self.origin.settings, &self.origin.detections)
        };
        let Some((worker, survivor)) = turn.survivor(fits).filter(|_| turn.share() > 0) else {
            return;
        };
        self.evict_all(turn);
        turn.take(worker);
        let position = survivor.round;
        self.history.restart(turn, position);
        self.progress = Progress { workers: self.progress.workers, ..survivor.origin.progress };
        self.timed_until = turn.cluster.now;
        let loaded = saved_round(turn.job());
        self.members.insert(
            worker,
            Member { origin: None, loaded, position, catch_ups_left: 0, ready: true },
        );
    }

    pub(super) fn leaving(&self, turn: &Turn) -> Vec<WorkerId> {
        let ready_first = [true, false]
            .into_iter()
            .flat_map(|ready| self.members.iter().filter(move |(_, member)| member.ready == ready));
        turn.leaving(ready_first.map(|(&worker, _)| worker))
    }

    /// Lets the members go that must leave, unless that would lose steps. Then they must save first.
    pub(super) fn let_go(&mut self, turn: &mut Turn) -> bool {
        let leaving = self.leaving(turn);
        let (round, saved) = (self.history.round(), saved_round(turn.job()));
        let is_held =
            self.members.iter().any(|(worker, member)| member.ready && !leaving.contains(worker));
        // The step that proved a checkpoint is given up, unless it is all that these members have done.
        let is_saved = self.pending.is_none()
            && (round == saved
                || round == saved + 1 && self.members.values().any(|member| member.loaded < saved));
        if !is_held && !is_saved {
            return !leaving.is_empty();
        }
        let is_saving = |worker| {
            self.leases
                .values()
                .any(|lease| lease.worker == worker && lease.is(Action::SaveCheckpoint))
        };
        for worker in Vec::from_iter(leaving.into_iter().filter(|&worker| !is_saving(worker))) {
            self.evict(turn, worker);
        }
        false
    }

    pub(super) fn has_room(&self) -> bool {
        (self.members.len() as u64) < self.batches.lanes_in(0)
    }

    /// For work between rounds, which may have to start from a checkpoint.
    pub(super) fn has_members(&mut self, turn: &mut Turn) -> bool {
        if self.members.is_empty() {
            self.admit(turn);
        }
        !self.members.is_empty()
    }

    pub(super) fn admit(&mut self, turn: &mut Turn) {
        let saved = saved_round(turn.job());
        while self.has_room()
            && self.history.reaches(saved)
            && let Some(worker) = turn.take_worker(&self.left_out)
        {
            let checkpoint = turn.job().checkpoints.last().map(|newest| newest.blob.clone());
            let member = Member {
                origin: Some(Origin {
                    checkpoint,
                    progress: saved_progress(turn.job()),
                    ..self.origin.clone()
                }),
                loaded: saved,
                position: saved,
                catch_ups_left: BACKGROUND_CATCH_UPS,
                ready: saved == self.history.round(),
            };
            self.members.insert(worker, member);
        }
    }

    /// The members to deal to, least busy first. With none ready, waiting gains nothing.
    pub(super) fn ready_members(&mut self) -> Vec<WorkerId> {
        if !self.members.values().any(|member| member.ready) {
            self.members.values_mut().for_each(|member| member.ready = true);
        }
        let ready = self.members.iter().filter(|(_, member)| member.ready);
        let mut ready = Vec::from_iter(ready.map(|(&worker, _)| worker));
        let computing = self.leases.values().filter(|lease| lease.computes());
        let busy = Vec::from_iter(computing.map(|lease| lease.worker));
        ready.sort_by_key(|worker| busy.iter().filter(|&other| other == worker).count());
        ready
    }

    pub(super) fn evict(&mut self, turn: &mut Turn, worker: WorkerId) -> Vec<Piece> {
        turn.release(worker);
        self.lose(turn, worker)
    }

    pub(super) fn evict_all(&mut self, turn: &mut Turn) {
        for worker in Vec::from_iter(self.members.keys().copied()) {
            self.evict(turn, worker);
        }
    }
}
