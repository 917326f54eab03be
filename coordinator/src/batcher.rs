//! Gathers the photos that clients wait on into errands.
//!
//! Each worker has one batch at a time, and a batch is whatever is waiting when a worker comes
//! free. So a lone photo never waits for company, and batches grow with the load. The photos of a
//! batch that fails are tried again one by one, in case one of them was the cause.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use fieldmark_common::{
    Blob, Name,
    task::{Output, ServeWork, Work},
};
use fieldmark_proto as pb;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot},
    task::JoinSet,
};
use tonic::Status;

use crate::shell::{ERRAND_ATTEMPTS, Handle, MISFIT, stopping};

/// Photos that are waiting or with a worker, over all clients.
const MAX_PHOTOS: usize = 256;
const MAX_BYTES: usize = 512 << 20;
/// A batch is closed at either of these, which keeps it within a worker's largest message.
const BATCH_PHOTOS: usize = 16;
const BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq)]
pub struct Model {
    pub name: Name,
    pub card: Blob,
    pub is_detector: bool,
}

struct Call {
    model: Model,
    photo: Bytes,
    failures: u32,
    reply: oneshot::Sender<Result<pb::PredictResponse, Status>>,
    /// Held here and not by the client's call, which may end while its photo is still in memory.
    _room: (OwnedSemaphorePermit, OwnedSemaphorePermit),
}

pub struct Batcher {
    calls: mpsc::UnboundedSender<Call>,
    photos: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

impl Batcher {
    pub fn start(shell: Handle) -> Self {
        let (calls, inbox) = mpsc::unbounded_channel();
        tokio::spawn(dispatch(shell, inbox));
        let [photos, bytes] = [MAX_PHOTOS, MAX_BYTES].map(Semaphore::new).map(Arc::new);
        Self { calls, photos, bytes }
    }

    pub async fn predict(&self, model: Model, photo: Bytes) -> Result<pb::PredictResponse, Status> {
        let take = |room: &Arc<Semaphore>, count| room.clone().try_acquire_many_owned(count).ok();
        let room = take(&self.photos, 1).zip(take(&self.bytes, photo.len() as u32));
        let _room = room.ok_or_else(|| {
            Status::resource_exhausted(format!(
                "the queue is full, at {MAX_PHOTOS} photos or {} MiB; try again later, or add workers",
                MAX_BYTES >> 20
            ))
        })?;
        let (reply, answer) = oneshot::channel();
        let _ = self.calls.send(Call { model, photo, failures: 0, reply, _room });
        answer.await.map_err(|_| stopping())?
    }
}

async fn dispatch(shell: Handle, mut inbox: mpsc::UnboundedReceiver<Call>) {
    let (mut waiting, mut under_way) = (VecDeque::new(), JoinSet::<Vec<Call>>::new());
    loop {
        tokio::select! {
            call = inbox.recv() => match call {
                Some(call) => waiting.push_back(call),
                None => return,
            },
            Some(Ok(again)) = under_way.join_next() => {
                again.into_iter().rev().for_each(|call| waiting.push_front(call));
            }
        }
        let Ok(workers) = shell.read(|scheduler| Ok(scheduler.usable_workers())).await else {
            return;
        };
        waiting.extend(std::iter::from_fn(|| inbox.try_recv().ok()));
        waiting.retain(|call| !call.reply.is_closed());
        // With no worker, an errand is refused at once.
        for free in (1..=workers.max(1).saturating_sub(under_way.len())).rev() {
            let Some(batch) = next_batch(&mut waiting, free) else { break };
            under_way.spawn(run(shell.clone(), batch));
        }
    }
}

/// The oldest call with others for its model, up to one share for each of the `free` workers.
fn next_batch(waiting: &mut VecDeque<Call>, free: usize) -> Option<Vec<Call>> {
    let share = waiting.len().div_ceil(free).min(BATCH_PHOTOS);
    let first = waiting.pop_front()?;
    let most = if first.failures > 0 { 1 } else { share };
    let (mut bytes, mut batch) = (first.photo.len(), vec![first]);
    while batch.len() < most
        && bytes < BATCH_BYTES
        && let Some(at) =
            waiting.iter().position(|call| call.failures == 0 && call.model == batch[0].model)
    {
        bytes += waiting[at].photo.len();
        batch.extend(waiting.remove(at));
    }
    Some(batch)
}

/// Returns the calls that are to be tried again.
async fn run(shell: Handle, batch: Vec<Call>) -> Vec<Call> {
    let Model { name, card, is_detector } = batch[0].model.clone();
    let photos = batch.iter().map(|call| call.photo.clone()).collect();
    let work = Work::Serve(ServeWork { model: card, is_detector, photos });
    let cause = match shell.errand(name, work).await {
        Ok(Ok(Output::Served(answers))) if answers.len() == batch.len() => {
            for (call, answer) in batch.into_iter().zip(answers) {
                let refusal = |cause| Status::invalid_argument(format!("photo: {cause}"));
                let _ = call.reply.send(answer.map_err(refusal));
            }
            return Vec::new();
        }
        Ok(Ok(_)) => Status::internal(MISFIT),
        Ok(Err(cause)) => Status::unavailable(cause),
        Err(status) => status,
    };
    let mut again = Vec::new();
    for mut call in batch {
        call.failures += 1;
        if call.failures < ERRAND_ATTEMPTS {
            again.push(call);
        } else {
            let _ = call.reply.send(Err(cause.clone()));
        }
    }
    again
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(model: &str, bytes: usize, failures: u32) -> Call {
        let room = || Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let card = Blob { key: model.into(), checksum: 0 };
        Call {
            model: Model { name: model.parse().unwrap(), card, is_detector: false },
            photo: vec![0; bytes].into(),
            failures,
            reply: oneshot::channel().0,
            _room: (room(), room()),
        }
    }

    fn batches(calls: impl IntoIterator<Item = Call>) -> Vec<String> {
        let mut waiting = VecDeque::from_iter(calls);
        let names = |batch: Vec<Call>| batch.iter().map(|call| call.model.name.as_str()).collect();
        std::iter::from_fn(|| next_batch(&mut waiting, 1)).map(names).collect()
    }

    #[test]
    fn a_batch_has_one_model_and_a_photo_that_has_failed_goes_alone() {
        let calls = [("a", 1), ("a", 1), ("b", 0), ("a", 0), ("b", 0), ("a", 0)];
        let calls = calls.map(|(model, failures)| call(model, 1, failures));
        assert_eq!(batches(calls), ["a", "a", "bb", "aa"]);
    }

    #[test]
    fn a_batch_stops_at_its_limits_and_leaves_other_free_workers_their_share() {
        assert_eq!(batches((0..17).map(|_| call("a", 1, 0))), ["a".repeat(16), "a".into()]);
        assert_eq!(batches((0..3).map(|_| call("a", 9 << 20, 0))), ["aa", "a"]);
        let mut waiting = VecDeque::from_iter((0..6).map(|_| call("a", 1, 0)));
        assert_eq!(next_batch(&mut waiting, 3).unwrap().len(), 2);
    }
}
