//! Connections to a store's coordinator, for clients and workers alike.
//!
//! The coordinator's address and certificate are in its term's log entry. The caller makes a random
//! token and stores only its digest, so writing to the store is what admits it, and reading the
//! store reveals no credential.

use std::time::Duration;

use fieldmark_proto::{
    job_service_client::JobServiceClient, worker_service_client::WorkerServiceClient,
};
use tonic::{
    Request, Status,
    metadata::{Ascii, MetadataValue},
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::{
    Digest, layout,
    ledger::Term,
    store::{self, Key, Store},
};

/// The name in every coordinator's certificate. Trust comes from the store, not from DNS.
pub const TLS_NAME: &str = "fieldmark";
/// How long a worker or a coordinator may be silent before it counts as lost.
pub const LEASE: Duration = Duration::from_secs(5);
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub type JobClient = JobServiceClient<InterceptedService<Channel, Token>>;
pub type WorkerClient = WorkerServiceClient<InterceptedService<Channel, Token>>;

/// Connects to the coordinator of `term`, if it is alive.
pub async fn connect(term: &Term) -> Result<Channel, tonic::transport::Error> {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&term.certificate))
        .domain_name(TLS_NAME)
        .timeout(LEASE);
    Endpoint::from_shared(format!("https://{}", term.address))?
        .tls_config(tls)?
        .connect_timeout(LEASE)
        .http2_keep_alive_interval(HEARTBEAT)
        .keep_alive_timeout(LEASE)
        .connect()
        .await
}

/// A bearer token that the store vouches for.
#[derive(Clone)]
pub struct Token {
    header: MetadataValue<Ascii>,
    key: Key,
}

impl Token {
    pub async fn register(store: &Store) -> Result<Self, store::Error> {
        let secret = hex::encode(rand::random::<[u8; 32]>());
        let key = layout::token(&Digest::of(secret.as_bytes()));
        store.unsynced().put(&key, "").await?;
        let mut header: MetadataValue<Ascii> =
            format!("Bearer {secret}").parse().expect("hexadecimal is ASCII");
        header.set_sensitive(true);
        Ok(Self { header, key })
    }

    /// Withdraws the token. One that stays behind is harmless, since its secret dies with us.
    pub async fn retire(&self, store: &Store) {
        if let Err(error) = store.delete(&self.key).await {
            tracing::debug!("cannot withdraw a token: {error}");
        }
    }

    pub fn jobs(&self, channel: Channel) -> JobClient {
        JobServiceClient::with_interceptor(channel, self.clone())
    }

    pub fn work(&self, channel: Channel) -> WorkerClient {
        WorkerServiceClient::with_interceptor(channel, self.clone())
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert("authorization", self.header.clone());
        Ok(request)
    }
}
