//! One node's view of a bucket in memory, as slow as S3.

use std::{
    fmt,
    sync::{Arc, Mutex},
    time::Duration,
};

use fieldmark_common::{Store, store::Key};
use futures::{StreamExt, stream::BoxStream};
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result, memory::InMemory,
};
use tokio::time::{Instant, sleep, sleep_until};

const LATENCY: Duration = Duration::from_millis(50);
/// Bytes a second.
const CONNECTION: f64 = 80e6;
const LINK: f64 = 10e9 / 8.0;
/// Transfers take turns on the link in parts of this size.
const TURN: u64 = 1 << 20;

/// One direction of a node's link, by when it is next free.
#[derive(Clone, Debug)]
struct Link(Arc<Mutex<Instant>>);

impl Link {
    async fn carry(&self, bytes: u64) {
        let started = Instant::now();
        for sent in (0..bytes).step_by(TURN as usize) {
            let part = TURN.min(bytes - sent);
            let through = {
                let mut free = self.0.lock().expect("no holder panics");
                *free = Instant::now().max(*free) + Duration::from_secs_f64(part as f64 / LINK);
                *free
            };
            sleep_until(
                through.max(started + Duration::from_secs_f64((sent + part) as f64 / CONNECTION)),
            )
            .await;
        }
    }
}

#[derive(Debug)]
struct Node {
    bucket: Arc<InMemory>,
    up: Link,
    down: Link,
}

pub fn node(bucket: &Arc<InMemory>) -> Store {
    let [up, down] = [(); 2].map(|()| Link(Arc::new(Instant::now().into())));
    Store::over(Arc::new(Node { bucket: bucket.clone(), up, down }), "a model of S3")
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bucket.fmt(f)
    }
}

#[tonic::async_trait]
impl ObjectStore for Node {
    async fn put_opts(
        &self,
        key: &Key,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        self.up.carry(payload.content_length() as u64).await;
        sleep(LATENCY).await;
        self.bucket.put_opts(key, payload, options).await
    }

    async fn get_opts(&self, key: &Key, options: GetOptions) -> Result<GetResult> {
        sleep(LATENCY).await;
        let (mut result, link) = (self.bucket.get_opts(key, options).await?, self.down.clone());
        if let GetResultPayload::Stream(body) = result.payload {
            let arrive = move |bytes: Result<bytes::Bytes>| {
                let link = link.clone();
                async move {
                    link.carry(bytes.as_ref().map_or(0, |bytes| bytes.len() as u64)).await;
                    bytes
                }
            };
            result.payload = GetResultPayload::Stream(body.then(arrive).boxed());
        }
        Ok(result)
    }

    // No step waits for any of the rest.

    async fn put_multipart_opts(
        &self,
        key: &Key,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.bucket.put_multipart_opts(key, options).await
    }

    fn delete_stream(
        &self,
        keys: BoxStream<'static, Result<Key>>,
    ) -> BoxStream<'static, Result<Key>> {
        self.bucket.delete_stream(keys)
    }

    fn list(&self, prefix: Option<&Key>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.bucket.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Key>) -> Result<ListResult> {
        self.bucket.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Key, to: &Key, options: CopyOptions) -> Result<()> {
        self.bucket.copy_opts(from, to, options).await
    }
}
