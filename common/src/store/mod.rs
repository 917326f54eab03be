//! The object store, which holds all of a cluster's durable state.

mod bucket;

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
pub use object_store::path::Path as Key;
use object_store::{
    GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload, local::LocalFileSystem,
    memory::InMemory,
};
use url::Url;

/// A server says nothing while it receives, so larger writes are timed by their size instead.
const LARGE: usize = 1 << 20;
/// The slowest upload that is waited for, in bytes a second.
const SLOWEST: usize = 1 << 20;
/// An object of more than two such ranges is read by [`CONNECTIONS`] at once.
const RANGE: u64 = 16 << 20;
const CONNECTIONS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot open the store {location}: {cause}")]
    Open { location: String, cause: String },
    #[error("{key} is missing from the store {location}")]
    Missing { location: String, key: Key },
    #[error("{key} in the store {location} is damaged: its checksum does not match")]
    Damaged { location: String, key: Key },
    #[error("cannot {action} {key} in the store {location}: {cause}")]
    Request { location: String, action: &'static str, key: Key, cause: String },
    #[error(
        "the store {0} ignores conditional writes (If-None-Match), so two coordinators could \
         overwrite each other; use one that honours them, such as S3, GCS, Azure, MinIO or a folder"
    )]
    IgnoresConditions(String),
}

/// How a [`Store::create`] ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Created {
    /// The key holds the given bytes.
    Ours,
    /// The key already held these other bytes.
    Theirs(Bytes),
}

#[derive(Clone)]
pub struct Store {
    objects: Arc<dyn ObjectStore>,
    /// The same objects, without waiting for the disk.
    unsynced: Arc<dyn ObjectStore>,
    for_large_writes: Option<Arc<dyn ObjectStore>>,
    secrets: Arc<[String]>,
    location: Arc<str>,
    folder: Option<PathBuf>,
}

impl Store {
    /// Opens a folder, creating it if need be, or an `s3://`, `gs://` or `az://bucket/prefix` URL.
    pub fn open(location: &str) -> Result<Self, Error> {
        let opened = match location.split_once("://") {
            None => Self::open_folder(Path::new(location)),
            Some(("file", path)) => Self::open_folder(Path::new(path)),
            // The location is in messages and logs.
            Some((scheme, rest)) if rest.contains(['@', '?']) => {
                let cause =
                    "its URL seems to hold credentials; give those in the cloud's usual variables"
                        .into();
                return Err(Error::Open { location: format!("{scheme}://..."), cause });
            }
            Some(_) => Self::open_bucket(location),
        };
        opened.map_err(|cause| Error::Open { location: location.into(), cause: cause.to_string() })
    }

    fn open_folder(folder: &Path) -> Result<Self, bucket::Failure> {
        std::fs::create_dir_all(folder)?;
        let objects = || LocalFileSystem::new_with_prefix(folder);
        let synced = Self::over(Arc::new(objects()?.with_fsync(true)), &folder.to_string_lossy());
        Ok(Self { unsynced: Arc::new(objects()?), folder: Some(folder.canonicalize()?), ..synced })
    }

    fn open_bucket(location: &str) -> Result<Self, bucket::Failure> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let (url, variables) = (Url::parse(location)?, Vec::from_iter(variables));
        Ok(Self {
            for_large_writes: Some(bucket::client(&url, &variables, Duration::from_secs(3600))?),
            secrets: bucket::secrets(&variables).into(),
            ..Self::over(bucket::client(&url, &variables, bucket::SILENCE)?, location)
        })
    }

    pub fn in_memory() -> Self {
        Self::over(Arc::new(InMemory::new()), "memory")
    }

    pub fn over(objects: Arc<dyn ObjectStore>, location: &str) -> Self {
        Self {
            unsynced: objects.clone(),
            objects,
            for_large_writes: None,
            location: location.into(),
            folder: None,
            secrets: Arc::default(),
        }
    }

    /// The store's folder, unless it is a bucket.
    pub fn folder(&self) -> Option<&Path> {
        self.folder.as_deref()
    }

    /// A handle whose writes need not survive a power cut, for objects that can be recomputed.
    pub fn unsynced(&self) -> Self {
        Self { objects: self.unsynced.clone(), ..self.clone() }
    }

    pub async fn get(&self, key: &Key) -> Result<Bytes, Error> {
        let missing = || Error::Missing { location: self.to_string(), key: key.clone() };
        self.get_opt(key).await?.ok_or_else(missing)
    }

    pub async fn get_opt(&self, key: &Key) -> Result<Option<Bytes>, Error> {
        found(self.read(key).await).map_err(self.failed("read", key))
    }

    async fn read(&self, key: &Key) -> object_store::Result<Bytes> {
        let whole = self.objects.get(key).await?;
        let (size, version) = (whole.meta.size, whole.meta.e_tag.clone());
        if size <= 2 * RANGE || self.folder.is_some() {
            return whole.bytes().await;
        }
        drop(whole);
        let range = |start: u64| {
            let options = GetOptions::new()
                .with_range(Some(start..size.min(start + RANGE)))
                .with_if_match(version.clone());
            async move { self.objects.get_opts(key, options).await?.bytes().await }
        };
        let mut ranges = futures::stream::iter((0..size).step_by(RANGE as usize))
            .map(range)
            .buffered(CONNECTIONS);
        let mut bytes = Vec::with_capacity(size as usize);
        while let Some(range) = ranges.try_next().await? {
            bytes.extend_from_slice(&range);
        }
        Ok(bytes.into())
    }

    pub async fn exists(&self, key: &Key) -> Result<bool, Error> {
        let head = found(self.objects.head(key).await).map_err(self.failed("look for", key))?;
        Ok(head.is_some())
    }

    /// Writes an object whole or not at all, replacing any other.
    pub async fn put(&self, key: &Key, bytes: impl Into<PutPayload>) -> Result<(), Error> {
        let bytes: PutPayload = bytes.into();
        let length = bytes.content_length();
        let written = match self.for_large_writes.as_ref().filter(|_| length > LARGE) {
            Some(objects) => {
                let patience =
                    bucket::RETRY_TIMEOUT + Duration::from_secs((length / SLOWEST) as u64);
                tokio::time::timeout(patience, objects.put(key, bytes))
                    .await
                    .map_err(self.failed("write", key))?
            }
            None => self.objects.put(key, bytes).await,
        };
        written.map_err(self.failed("write", key))?;
        Ok(())
    }

    /// Writes an object unless the key is taken. Of several writers, one wins.
    pub async fn create(&self, key: &Key, bytes: impl Into<Bytes>) -> Result<Created, Error> {
        let bytes = bytes.into();
        let write = self.objects.put_opts(key, bytes.clone().into(), PutMode::Create.into());
        let Err(cause) = write.await else {
            return Ok(Created::Ours);
        };
        // A write that landed can still report an error, so see whose object is there.
        match self.get_opt(key).await {
            Ok(Some(stored)) if stored == bytes => Ok(Created::Ours),
            Ok(Some(stored)) => Ok(Created::Theirs(stored)),
            Ok(None) | Err(_) => Err(self.failed("create", key)(cause)),
        }
    }

    /// Deletes an object. A missing one is no error.
    pub async fn delete(&self, key: &Key) -> Result<(), Error> {
        found(self.objects.delete(key).await).map_err(self.failed("delete", key))?;
        Ok(())
    }

    /// Deletes every object under `prefix`.
    pub async fn delete_under(&self, prefix: &Key) -> Result<(), Error> {
        if let Some(folder) = &self.folder {
            // A listing shows neither folders nor the half-written files of killed processes.
            let removed = match tokio::fs::remove_dir_all(folder.join(prefix.as_ref())).await {
                Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(()),
                other => other,
            };
            return removed.map_err(self.failed("delete", prefix));
        }
        self.delete_all(self.list(prefix).await?).await
    }

    pub async fn delete_all(&self, keys: Vec<Key>) -> Result<(), Error> {
        let keys = futures::stream::iter(keys).map(Ok);
        keys.try_for_each_concurrent(16, |key| async move { self.delete(&key).await }).await
    }

    /// The keys under `prefix`, at any depth, sorted.
    pub async fn list(&self, prefix: &Key) -> Result<Vec<Key>, Error> {
        Ok(self.list_sized(prefix).await?.into_iter().map(|(key, _)| key).collect())
    }

    /// The same, each with its size in bytes.
    pub async fn list_sized(&self, prefix: &Key) -> Result<Vec<(Key, u64)>, Error> {
        let listing =
            self.objects.list(Some(prefix)).map_ok(|object| (object.location, object.size));
        let mut keys: Vec<_> = listing.try_collect().await.map_err(self.failed("list", prefix))?;
        keys.sort();
        Ok(keys)
    }

    /// Refuses a store on which [`Store::create`] would let two writers win.
    pub async fn check_conditional_writes(&self) -> Result<(), Error> {
        let key = Key::from(format!("cluster/probe-{:016x}", rand::random::<u64>()));
        let store = self.unsynced();
        let _ = store.create(&key, "first").await?;
        let second = store.create(&key, "second").await?;
        store.delete(&key).await?;
        match second {
            Created::Theirs(_) => Ok(()),
            Created::Ours => Err(Error::IgnoresConditions(self.to_string())),
        }
    }

    fn failed<E: ToString>(&self, action: &'static str, key: &Key) -> impl FnOnce(E) -> Error {
        move |cause| Error::Request {
            location: self.to_string(),
            action,
            key: key.clone(),
            cause: self
                .secrets
                .iter()
                .fold(cause.to_string(), |text, secret| text.replace(secret, "[secret]")),
        }
    }
}

fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl fmt::Display for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.location)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn keeps_the_contract(store: Store) {
        let (first, second) = (Key::from("a/1"), Key::from("a/b/2"));
        assert!(matches!(store.get(&first).await, Err(Error::Missing { .. })));
        assert_eq!(store.create(&first, "one").await.unwrap(), Created::Ours);
        assert_eq!(store.create(&first, "one").await.unwrap(), Created::Ours);
        assert_eq!(store.create(&first, "two").await.unwrap(), Created::Theirs("one".into()));
        store.unsynced().put(&second, "two").await.unwrap();
        assert_eq!(store.list(&"a".into()).await.unwrap(), [first.clone(), second.clone()]);
        store.delete_under(&"a/b".into()).await.unwrap();
        store.delete(&second).await.unwrap();
        assert!(store.exists(&first).await.unwrap() && !store.exists(&second).await.unwrap());
        store.check_conditional_writes().await.unwrap();
        let large = Bytes::from_iter((0..2 * RANGE + 5).map(|at| (at % 251) as u8));
        store.unsynced().put(&second, large.clone()).await.unwrap();
        assert!(store.get(&second).await.unwrap() == large);
    }

    #[tokio::test]
    async fn memory_and_folders_keep_the_contract() {
        keeps_the_contract(Store::in_memory()).await;
        let folder = tempfile::tempdir().unwrap();
        keeps_the_contract(Store::open(folder.path().to_str().unwrap()).unwrap()).await;
    }

    #[test]
    fn a_url_with_credentials_is_refused_without_showing_them() {
        let refusal = Store::open("s3://key:hunter2@bucket").err().unwrap().to_string();
        assert!(refusal.contains("credentials") && !refusal.contains("hunter2"), "{refusal}");
    }
}
