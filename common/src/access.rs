//! Bearer tokens. Their holder makes the secret and stores only its digest, so writing to the store
//! is what admits it, and reading the store reveals no credential.

use serde::{Deserialize, Serialize};
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::Interceptor,
};

use crate::{
    Digest, Store,
    document::{self, Document},
    layout, store,
};

/// What a token allows. Each scope includes those before it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// Labelling and classifying pictures, and following label jobs.
    Label,
    /// All that a client can do.
    Full,
    /// A fieldmark process with access to the store, which may also work.
    Member,
}

impl Document for Scope {
    const FORMAT: u32 = 1;
}

impl Scope {
    /// That of the token with this digest, if the store knows it.
    pub async fn of(store: &Store, token: &Digest) -> Result<Option<Self>, document::Error> {
        let key = layout::token(token);
        store.get_opt(&key).await?.map(|bytes| Self::decode(&key, &bytes)).transpose()
    }
}

/// A token that the store vouches for.
#[derive(Clone)]
pub struct Token {
    secret: String,
}

impl Token {
    pub async fn register(store: &Store, scope: Scope) -> Result<Self, store::Error> {
        let token = Self { secret: hex::encode(rand::random::<[u8; 32]>()) };
        store.put(&layout::token(&token.digest()), scope.encode()).await?;
        Ok(token)
    }

    /// Withdraws the token. One that stays behind is harmless, if its secret dies with us.
    pub async fn retire(&self, store: &Store) {
        if let Err(error) = store.delete(&layout::token(&self.digest())).await {
            tracing::debug!("cannot withdraw a token: {error}");
        }
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.secret.as_bytes())
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let mut header: MetadataValue<Ascii> =
            format!("Bearer {}", self.secret).parse().expect("hexadecimal is ASCII");
        header.set_sensitive(true);
        request.metadata_mut().insert("authorization", header);
        Ok(request)
    }
}
