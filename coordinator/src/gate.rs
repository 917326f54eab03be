//! Admits the calls whose bearer token has its digest in the store.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use fieldmark_common::{Digest, Store, layout};
use tonic::{Status, metadata::MetadataMap};

/// How long a token is believed before the store is asked again.
const REMEMBERED: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Gate {
    store: Store,
    checked: Arc<Mutex<HashMap<Digest, Instant>>>,
}

impl Gate {
    pub fn new(store: Store) -> Self {
        Self { store, checked: Arc::default() }
    }

    pub async fn admit(&self, headers: &MetadataMap) -> Result<(), Status> {
        let refused = || Status::unauthenticated("the call needs a token that the store knows");
        let header = headers.get("authorization").ok_or_else(refused)?;
        let digest = Digest::of(header.as_bytes().strip_prefix(b"Bearer ").ok_or_else(refused)?);
        let checked = || self.checked.lock().expect("no holder panics");
        if checked().get(&digest).is_some_and(|when| when.elapsed() < REMEMBERED) {
            return Ok(());
        }
        match self.store.exists(&layout::token(&digest)).await {
            Ok(true) => {
                checked().retain(|_, when| when.elapsed() < REMEMBERED);
                checked().insert(digest, Instant::now());
                Ok(())
            }
            Ok(false) => Err(refused()),
            Err(error) => {
                // The caller is still a stranger, so the details stay here.
                tracing::warn!("{error}");
                Err(Status::unavailable("the coordinator cannot reach its store"))
            }
        }
    }
}
