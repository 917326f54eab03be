//! fieldmark's coordinator: a pure scheduler in a thin gRPC shell.

mod batcher;
mod gate;
mod job_service;
mod label_service;
mod metrics;
mod predict_service;
mod scheduler;
mod shell;
mod submission;
mod tls;
mod worker_service;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use fieldmark_common::{
    Store,
    client::{HEARTBEAT, LEASE},
    layout,
    ledger::{Record, Term},
    log::{self, Log},
    store,
};
use fieldmark_proto::{
    DESCRIPTORS, job_service_server::JobServiceServer, label_service_server::LabelServiceServer,
    predict_service_server::PredictServiceServer, worker_service_server::WorkerServiceServer,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{
    service::Routes,
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::{
    gate::Gate,
    job_service::JobService,
    label_service::LabelService,
    predict_service::PredictService,
    scheduler::Event,
    shell::{Handle, Shell},
    worker_service::WorkerService,
};
pub use crate::{
    scheduler::{Refusal, recorded_overview, recorded_status},
    tls::Tls,
};

/// How long a stopping coordinator waits for its jobs' checkpoints.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

/// Calls under way on one connection.
const MAX_STREAMS: u32 = 128;

type Reply<T> = Result<tonic::Response<T>, tonic::Status>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot use {file} for TLS: {cause}")]
    TlsFile { file: PathBuf, cause: String },
    #[error("cannot serve gRPC: {0}: {cause}", cause = std::error::Error::source(.0).map(ToString::to_string).unwrap_or_default())]
    Serve(#[from] tonic::transport::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Log(#[from] log::Error),
}

impl Error {
    /// Whether the store did not answer, and may do so later.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Store(store::Error::Request { .. }))
            || matches!(self, Self::Log(error) if error.is_unanswered())
    }

    /// Whether another coordinator got the store.
    pub fn is_fenced(&self) -> bool {
        matches!(self, Self::Log(log::Error::Fenced))
    }
}

#[derive(Clone)]
pub struct Options {
    pub listen: SocketAddr,
    /// The `host` or `host:port` that others connect to, if not the one listened on.
    pub advertise: Option<String>,
    pub embedded: bool,
    pub tls: Tls,
}

impl Options {
    /// For a coordinator inside a client's command, which only this host can reach.
    pub fn embedded() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            advertise: None,
            embedded: true,
            tls: Tls::Fleeting,
        }
    }

    fn address(&self, bound: SocketAddr) -> std::io::Result<String> {
        let has_port = |address: &str| {
            address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        Ok(match &self.advertise {
            Some(address) if has_port(address) => address.clone(),
            Some(host) => format!("{host}:{}", bound.port()),
            None if bound.ip().is_unspecified() => {
                let interfaces = if_addrs::get_if_addrs()?.into_iter();
                let mut outward =
                    interfaces.map(|interface| interface.ip()).filter(IpAddr::is_ipv4);
                let ip = outward.find(|ip| !ip.is_loopback()).unwrap_or(Ipv4Addr::LOCALHOST.into());
                SocketAddr::new(ip, bound.port()).to_string()
            }
            None => bound.to_string(),
        })
    }
}

/// A coordinator that has claimed its store.
pub struct Coordinator {
    store: Store,
    log: Log,
    term: Term,
    server: Server,
    incoming: TcpIncoming,
}

impl Coordinator {
    /// Claims the entry after the last one that `log` has read, which fences any predecessor. It
    /// fails as [fenced](Error::is_fenced) if the log has moved on since the caller looked.
    pub async fn claim(store: &Store, mut log: Log, options: &Options) -> Result<Self, Error> {
        let cannot_listen = |cause| Error::Listen { address: options.listen, cause };
        let incoming = TcpIncoming::bind(options.listen).map_err(cannot_listen)?;
        let address = incoming.local_addr().and_then(|bound| options.address(bound));
        let mut term = Term {
            number: log.ledger().term.as_ref().map_or(1, |last| last.number + 1),
            address: address.map_err(cannot_listen)?,
            certificate: String::new(),
            embedded: options.embedded,
            nonce: rand::random(),
        };
        let identity;
        (identity, term.certificate) = options.tls.identity(term.host())?;
        let server = Server::builder()
            .tls_config(ServerTlsConfig::new().identity(identity).timeout(LEASE))?
            .http2_keepalive_interval(Some(HEARTBEAT))
            .http2_keepalive_timeout(Some(LEASE))
            .max_concurrent_streams(MAX_STREAMS);
        store.check_conditional_writes().await?;
        log.append(&Record::Term(term.clone())).await?;
        Ok(Self {
            store: store.clone(),
            log,
            server,
            term,
            incoming: incoming.with_nodelay(Some(true)),
        })
    }

    pub fn term(&self) -> &Term {
        &self.term
    }

    /// Serves until `stop` is cancelled and the running jobs have checkpointed.
    pub async fn serve(mut self, stop: CancellationToken) -> Result<(), Error> {
        // Listed before any job runs, since a name that is gone may be used again.
        let mut outlived = self.store.list(&layout::SCRATCH.into()).await.unwrap_or_default();
        outlived.retain(|key| self.log.ledger().has_outlived(key));
        let (shell, handle) = Shell::new(self.store.clone(), self.log);
        let store = self.store.clone();
        shell.tidy(async move { store.delete_all(outlived).await });
        shell.tidy(sweep_earlier_terms(self.store.clone(), self.term.number));
        let routes = routes(self.store, handle.clone(), self.term.number).await;
        let server = self.server.add_routes(routes).serve_with_incoming(self.incoming);
        let _server = AbortOnDropHandle::new(tokio::spawn(server));
        let overdue = async {
            stop.cancelled().await;
            handle.tell(Event::Stop);
            tokio::time::sleep(STOP_PATIENCE).await;
            tracing::warn!("stopping without a last checkpoint, which took too long");
        };
        tokio::select! {
            result = shell.run() => Ok(result?),
            () = overdue => Ok(()),
        }
    }
}

async fn routes(store: Store, shell: Handle, term: u64) -> Routes {
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let labels = LabelService { store: store.clone(), shell: shell.clone(), term };
    let scrape = axum::routing::get(metrics::scrape).with_state(shell.clone());
    let guarded = Routes::new(JobServiceServer::new(JobService {
        store: store.clone(),
        shell: shell.clone(),
    }))
    .add_service(
        LabelServiceServer::new(labels).max_decoding_message_size(label_service::MAX_MESSAGE),
    )
    .add_service(
        PredictServiceServer::new(PredictService::new(shell.clone()))
            .max_decoding_message_size(label_service::MAX_MESSAGE),
    )
    .add_service(WorkerServiceServer::new(WorkerService { shell, workers_seen: 0.into() }))
    .add_service(reflection().build_v1().expect("the descriptors are the build's"))
    .add_service(reflection().build_v1alpha().expect("the descriptors are the build's"))
    .into_axum_router()
    .route(metrics::PATH, scrape)
    .layer(axum::middleware::from_fn_with_state(Gate::new(store), gate::guard));
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<JobServiceServer<JobService>>().await;
    reporter.set_serving::<LabelServiceServer<LabelService>>().await;
    reporter.set_serving::<PredictServiceServer<PredictService>>().await;
    Routes::from(guarded).add_service(health)
}

/// Our term's entry has retired the gradients of all earlier ones.
async fn sweep_earlier_terms(store: Store, term: u64) -> Result<(), store::Error> {
    let keys = store.list(&layout::EXCHANGE.into()).await?;
    let listed = keys.iter().filter_map(|key| key.parts().nth(1)?.as_ref().parse().ok());
    let earlier = listed.chain([term - 1]).filter(|&other| other < term);
    for earlier in BTreeSet::from_iter(earlier) {
        store.delete_under(&layout::term_exchange(earlier)).await?;
    }
    Ok(())
}
