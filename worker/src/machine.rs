//! What every task runs on, and how it reads its inputs and writes its outputs.

use bytes::Bytes;
use fieldmark_cnn::Device;
use fieldmark_common::{
    Blob, Digest, Name, Store,
    document::Document,
    layout,
    store::Key,
    task::{Output, TaskId},
};
use futures::{
    StreamExt, TryStreamExt,
    future::{BoxFuture, try_join_all},
};
use rayon::ThreadPool;
use tokio::runtime::Handle;

use crate::fault::Fault;

pub struct Machine {
    pub store: Store,
    pub devices: Vec<Device>,
    pub runtime: Handle,
    pub threads: ThreadPool,
}

/// Names the objects that a task writes.
#[derive(Clone)]
pub struct Lease {
    pub job: Name,
    pub task: TaskId,
}

impl Machine {
    /// Keeps all arithmetic and decoding to the worker's threads, which may block.
    pub fn compute<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        tokio::task::block_in_place(|| self.threads.install(work))
    }

    pub fn document<T: Document>(&self, blob: &Blob) -> Result<T, Fault> {
        Ok(self.runtime.block_on(blob.read_document(&self.store))?)
    }

    /// The outputs of earlier parts, which the job can make again if they are lost.
    pub fn parts(&self, blobs: &[Blob]) -> Result<Vec<Bytes>, Fault> {
        let read = futures::stream::iter(blobs).map(|blob| blob.read(&self.store)).buffered(16);
        self.runtime.block_on(read.try_collect()).map_err(Fault::Checkpoint)
    }

    pub fn part_documents<T: Document>(&self, blobs: &[Blob]) -> Result<Vec<T>, Fault> {
        let decode = |(blob, bytes): (&Blob, Bytes)| Ok(T::decode(&blob.key(), &bytes)?);
        blobs.iter().zip(self.parts(blobs)?).map(decode).collect()
    }

    /// Writes a model's weights, and then the card that `card` makes for them.
    pub fn write_model(
        &self,
        lease: &Lease,
        (file, weights): (&'static str, Vec<u8>),
        weights_sha256: Digest,
        card: impl FnOnce(Blob) -> Bytes + Send + 'static,
    ) -> Remainder {
        let (store, Lease { job, task }) = (self.store.clone(), lease.clone());
        Box::pin(async move {
            let weights = Blob::write(&store, layout::product(&job, task, file), weights).await?;
            let card =
                Blob::write(&store, layout::product(&job, task, "model.json"), card(weights))
                    .await?;
            Ok(Output::Model { card, weights_sha256 })
        })
    }
}

impl Lease {
    pub fn part(&self, file: &str) -> Key {
        layout::part(&self.job, self.task, file)
    }
}

/// Writes a task's outputs in the background.
pub fn write(store: &Store, outputs: Vec<(Key, Bytes)>) -> Remainder {
    let store = store.clone();
    Box::pin(async move {
        let writes = outputs.into_iter().map(|(key, bytes)| Blob::write(&store, key, bytes));
        Ok(Output::Written(try_join_all(writes).await?))
    })
}

pub fn finished(output: Output) -> Remainder {
    Box::pin(std::future::ready(Ok(output)))
}

/// What is left of a task once the executor is free for the next: its last writes.
pub type Remainder = BoxFuture<'static, Result<Output, Fault>>;
