//! The gRPC service for clients that bring pictures and have no access to the store.

use bytes::Bytes;
use fieldmark_common::{
    Blob, Digest, Name, Store,
    labels::{Batch, LabelIndex, Labels, PAGE},
    layout, off_runtime,
    spec::{JobSpec, LabelSource},
    task::{MapWork, Operation, Output, Work},
    wire::{Invalid, parse, required, within},
};
use fieldmark_proto as pb;
use futures::{
    FutureExt, Stream, StreamExt, TryStreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    Reply,
    gate::Pass,
    scheduler::{OptionChanges, Refusal},
    shell::{ERRAND_ATTEMPTS, Handle, MISFIT},
    submission::{Submission, unreadable},
};

/// A picture of 32 MiB, with its name.
pub const MAX_MESSAGE: usize = (32 << 20) + 4096;
const MAX_NAME: usize = 1024;
const MAX_UPLOADED: u32 = 100_000;
/// A batch of uploads is one part of its job. It is closed at either of these.
const BATCH_PICTURES: usize = 128;
const BATCH_BYTES: usize = 16 << 20;
/// Keeps the job's entry in the log small.
const MAX_BATCHES: usize = 4096;
/// A stream's pictures go to the workers as they arrive, up to this many together.
const ERRAND_PICTURES: usize = 16;
const ERRANDS_UNDER_WAY: usize = 16;

/// Over all clients, since each call holds pictures in memory.
const MAX_CALLS: usize = 64;
const BYTES_UNDER_WAY: usize = ERRAND_PICTURES * MAX_MESSAGE;
static CALLS: Semaphore = Semaphore::const_new(MAX_CALLS);
static BYTES: Semaphore = Semaphore::const_new(BYTES_UNDER_WAY);

fn admit() -> Result<SemaphorePermit<'static>, Status> {
    CALLS.try_acquire().map_err(|_| {
        Status::resource_exhausted(format!(
            "{MAX_CALLS} calls are sending pictures, which is the limit; try again later"
        ))
    })
}

#[derive(Clone)]
pub struct LabelService {
    pub store: Store,
    pub shell: Handle,
    pub term: u64,
}

/// The pictures of a call's messages. A message may have none.
fn pictures<T>(
    first: T,
    rest: Streaming<T>,
    picture: fn(T) -> Option<pb::Picture>,
) -> impl Stream<Item = Result<pb::Picture, Status>> {
    let checked = move |message| match picture(message) {
        Some(picture) if picture.name.len() > MAX_NAME => {
            Err(Invalid(format!("a picture's name is longer than {MAX_NAME} bytes")).into())
        }
        picture => Ok(picture),
    };
    stream::once(ready(Ok(first)))
        .chain(rest)
        .try_filter_map(move |message| ready(checked(message)))
}

fn encode(pictures: &[pb::Picture]) -> Bytes {
    Batch(pictures.iter().map(|picture| (picture.name.as_str(), &picture.data[..])).collect())
        .encode()
}

impl LabelService {
    fn submission(&self) -> Submission<'_> {
        Submission { store: &self.store, shell: &self.shell }
    }

    /// Has a worker label `pictures`, and leaves nothing of them in the store.
    async fn answer(
        self,
        detector: Name,
        card: Blob,
        pictures: Vec<pb::Picture>,
    ) -> Result<Labels, Status> {
        let store = self.store.unsynced();
        let key = layout::errand(self.term, &format!("{:032x}.bin", rand::random::<u128>()));
        let batch = Blob::write(&store, key, encode(&pictures)).await.map_err(unreadable)?;
        drop(pictures);
        let work = MapWork {
            operation: Operation::Answer,
            pictures: None,
            part: 0..0,
            model: Some(card),
            inputs: vec![batch.clone()],
            round: 0,
            seed: 0,
            svm: None,
            without_boxes: false,
        };
        let mut answer = Err(String::new());
        for _ in 0..ERRAND_ATTEMPTS {
            if answer.is_err() {
                let output = self.shell.errand(detector.clone(), Work::Map(work.clone())).await?;
                answer = output.and_then(|output| match output {
                    Output::Written(mut blobs) if blobs.len() == 1 => Ok(blobs.remove(0)),
                    _ => Err(MISFIT.into()),
                });
            }
        }
        let labels = match &answer {
            Ok(written) => written.read_document(&store).await.map_err(unreadable),
            Err(cause) => Err(Status::unavailable(cause)),
        };
        // What cannot be deleted now goes with the term.
        tokio::spawn(async move {
            for blob in answer.iter().chain([&batch]) {
                let _ = store.delete(&blob.key()).await;
            }
        });
        labels
    }

    /// Stores the batches of an upload. If the job exists, they must be those that it has.
    async fn keep(
        &self,
        job: &Name,
        promised: u32,
        pictures: impl Stream<Item = Result<pb::Picture, Status>>,
    ) -> Result<Vec<Blob>, Status> {
        let known = match self.shell.job(job).await {
            Err(status) if status.code() == Code::NotFound => None,
            known => Some(known?.spec),
        };
        let (mut pictures, mut batches, mut count) =
            (std::pin::pin!(pictures.fuse()), Vec::new(), 0);
        loop {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while batch.len() < BATCH_PICTURES
                && bytes < BATCH_BYTES
                && let Some(picture) = pictures.try_next().await?
            {
                bytes += picture.data.len();
                batch.push(picture);
            }
            count += batch.len() as u32;
            // A cancelled stream reads as one that has ended.
            if count > promised || batch.is_empty() && count < promised {
                return Err(
                    Invalid(format!("count is {promised}, but {count} pictures came")).into()
                );
            }
            if batch.is_empty() {
                return Ok(batches);
            }
            if batches.len() == MAX_BATCHES {
                return Err(Status::resource_exhausted(
                    "one job takes about 64 GiB of pictures at most; upload them as several",
                ));
            }
            let (digest, bytes) = off_runtime(move || {
                let bytes = encode(&batch);
                (Digest::of(&bytes), bytes)
            })
            .await;
            let key = layout::uploaded(job, &digest);
            let is_theirs = |spec: &JobSpec| matches!(spec, JobSpec::Label { source: LabelSource::Uploads(theirs), .. } if theirs.get(batches.len()).is_some_and(|blob| blob.key() == key));
            if !known.as_ref().is_none_or(is_theirs) {
                return Err(Refusal::Differs {
                    job: job.clone(),
                    differences: vec!["it is on other pictures".into()],
                }
                .into());
            }
            batches.push(Blob::write(&self.store, key, bytes).await.map_err(unreadable)?);
        }
    }
}

#[tonic::async_trait]
impl pb::label_service_server::LabelService for LabelService {
    type LabelPicturesStream = BoxStream<'static, Result<pb::LabelPicturesResponse, Status>>;

    async fn label_pictures(
        &self,
        request: Request<Streaming<pb::LabelPicturesRequest>>,
    ) -> Reply<Self::LabelPicturesStream> {
        let (pass, mut messages) = (Pass::of(&request), request.into_inner());
        let first = required("the first message", messages.message().await?)?;
        let (detector, job) = self.submission().known_detector(&first.detector).await?;
        let Some(model) = job.model else {
            return Err(Status::failed_precondition(format!(
                "the detector {detector} is not trained yet"
            )));
        };
        let (service, call) = (self.clone(), admit()?);
        let batches = pictures(first, messages, |message| message.picture)
            .try_ready_chunks(ERRAND_PICTURES)
            .map_err(|error| error.1)
            .and_then(async |batch| {
                let bytes = batch.iter().map(|picture| picture.data.len() as u32).sum();
                Ok((BYTES.acquire_many(bytes).await, batch))
            });
        let answers = batches.map_ok(move |(room, batch)| {
            let _as_long_as_the_stream = &call;
            // A task of its own tidies up even if the client goes away.
            let answer = service.clone().answer(detector.clone(), model.card.clone(), batch);
            let answer = tokio::spawn(answer.inspect(|_| drop(room)));
            async { answer.await.map_err(|cause| Status::internal(cause.to_string()))? }
        });
        let respond = |Labels(labels)| {
            stream::iter(labels)
                .map(|label| Ok(pb::LabelPicturesResponse { label: Some(label.into()) }))
        };
        Ok(Response::new(
            pass.limit(answers.try_buffered(ERRANDS_UNDER_WAY).map_ok(respond).try_flatten()),
        ))
    }

    async fn upload_pictures(
        &self,
        request: Request<Streaming<pb::UploadPicturesRequest>>,
    ) -> Reply<pb::UploadPicturesResponse> {
        let (pass, mut messages) = (Pass::of(&request), request.into_inner());
        let first = required("the first message", messages.message().await?)?;
        let (job, count) =
            (parse("name", &first.name)?, within("count", first.count, 1..=MAX_UPLOADED)?);
        let (detector, _) = self.submission().known_detector(&first.detector).await?;
        let _call = admit()?;
        let batches = self
            .keep(&job, count, pass.limit(pictures(first, messages, |message| message.picture)))
            .await?;
        let spec = JobSpec::Label { detector, source: LabelSource::Uploads(batches) };
        let status = self.shell.submit(vec![(job, spec)], OptionChanges::default()).await?;
        Ok(Response::new(pb::UploadPicturesResponse { job: Some(status) }))
    }

    async fn list_labels(
        &self,
        request: Request<pb::ListLabelsRequest>,
    ) -> Reply<pb::ListLabelsResponse> {
        let pb::ListLabelsRequest { name, page_size, page_token } = request.into_inner();
        let job = self.shell.job(&parse("name", &name)?).await?;
        let Some(labelled) = job.labelled() else {
            return Err(Status::failed_precondition(format!("{name} is not a finished label job")));
        };
        let first: usize =
            if page_token.is_empty() { 0 } else { parse("page_token", &page_token)? };
        let index: LabelIndex =
            labelled.index.read_document(&self.store).await.map_err(unreadable)?;
        let page = index
            .pages
            .get(first / PAGE)
            .ok_or(Invalid("page_token is past the last label".into()))?;
        let Labels(page) = page.read_document(&self.store).await.map_err(unreadable)?;
        let size = if page_size == 0 { PAGE } else { page_size as usize };
        let labels = Vec::from_iter(page.into_iter().skip(first % PAGE).take(size).map(Into::into));
        let next = Some(first + labels.len()).filter(|&next| (next as u64) < labelled.images);
        Ok(Response::new(pb::ListLabelsResponse {
            labels,
            next_page_token: next.map(|next| next.to_string()).unwrap_or_default(),
        }))
    }
}
