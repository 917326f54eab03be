//! Connections to a store's coordinator, for clients and workers alike.
//!
//! The coordinator's address and certificate authority are in its term's log entry.

use std::time::Duration;

use fieldmark_proto::{
    job_service_client::JobServiceClient, worker_service_client::WorkerServiceClient,
};
use tonic::{
    service::interceptor::InterceptedService,
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};

use crate::{access::Token, ledger::Term};

/// How long a worker or a coordinator may be silent before it counts as lost.
pub const LEASE: Duration = Duration::from_secs(5);
pub const HEARTBEAT: Duration = Duration::from_secs(1);

pub type JobClient = JobServiceClient<InterceptedService<Channel, Token>>;
pub type WorkerClient = WorkerServiceClient<InterceptedService<Channel, Token>>;

/// Connects to the coordinator of `term`, if it is alive.
pub async fn connect(term: &Term) -> Result<Channel, tonic::transport::Error> {
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(&term.certificate))
        .domain_name(term.host())
        .timeout(LEASE);
    Endpoint::from_shared(format!("https://{}", term.address))?
        .tls_config(tls)?
        .connect_timeout(LEASE)
        .http2_keep_alive_interval(HEARTBEAT)
        .keep_alive_timeout(LEASE)
        .connect()
        .await
}

impl Token {
    pub fn jobs(&self, channel: Channel) -> JobClient {
        JobServiceClient::with_interceptor(channel, self.clone())
    }

    pub fn work(&self, channel: Channel) -> WorkerClient {
        // A newcomer's task lists every upload that it has missed.
        WorkerServiceClient::with_interceptor(channel, self.clone())
            .max_decoding_message_size(64 << 20)
    }
}
