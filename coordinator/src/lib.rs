//! fieldmark's coordinator: a pure scheduler in a thin gRPC shell.

mod gate;
mod job_service;
mod scheduler;
mod shell;
mod submission;
mod worker_service;

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use fieldmark_common::{
    Store,
    client::{HEARTBEAT, LEASE, TLS_NAME},
    layout,
    ledger::{Record, Term},
    log::{self, Log},
    store,
};
use fieldmark_proto::{
    job_service_server::JobServiceServer, worker_service_server::WorkerServiceServer,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::transport::{Identity, Server, ServerTlsConfig, server::TcpIncoming};

pub use crate::scheduler::{Refusal, recorded_status};
use crate::{
    gate::Gate, job_service::JobService, scheduler::Event, shell::Shell,
    worker_service::WorkerService,
};

/// How long a stopping coordinator waits for its jobs' checkpoints.
const STOP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot listen on {address}: {cause}; choose another address with --listen")]
    Listen { address: SocketAddr, cause: std::io::Error },
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot serve gRPC: {0}")]
    Serve(#[from] tonic::transport::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error(transparent)]
    Log(#[from] log::Error),
}

impl Error {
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
}

impl Options {
    /// For a coordinator inside a client's command, which only this host can reach.
    pub fn embedded() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 0).into(), advertise: None, embedded: true }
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
    identity: Identity,
    incoming: TcpIncoming,
}

impl Coordinator {
    /// Claims the entry after the last one that `log` has read, which fences any predecessor. It
    /// fails as [fenced](Error::is_fenced) if the log has moved on since the caller looked.
    pub async fn claim(store: &Store, mut log: Log, options: &Options) -> Result<Self, Error> {
        let cannot_listen = |cause| Error::Listen { address: options.listen, cause };
        let incoming = TcpIncoming::bind(options.listen).map_err(cannot_listen)?;
        let address = incoming.local_addr().and_then(|bound| options.address(bound));
        // The key lives in this process alone.
        let keys = rcgen::generate_simple_self_signed([TLS_NAME.into()])?;
        let term = Term {
            number: log.ledger().term.as_ref().map_or(1, |last| last.number + 1),
            address: address.map_err(cannot_listen)?,
            certificate: keys.cert.pem(),
            embedded: options.embedded,
        };
        store.check_conditional_writes().await?;
        log.append(&Record::Term(term.clone())).await?;
        Ok(Self {
            store: store.clone(),
            log,
            identity: Identity::from_pem(&term.certificate, keys.signing_key.serialize_pem()),
            term,
            incoming: incoming.with_nodelay(Some(true)),
        })
    }

    pub fn term(&self) -> &Term {
        &self.term
    }

    /// Serves until `stop` is cancelled and the running jobs have checkpointed.
    pub async fn serve(self, stop: CancellationToken) -> Result<(), Error> {
        let (shell, handle) = Shell::new(self.store.clone(), self.log);
        shell.tidy(sweep_earlier_terms(self.store.clone(), self.term.number));
        let gate = Gate::new(self.store.clone());
        let jobs = JobService { store: self.store, gate: gate.clone(), shell: handle.clone() };
        let workers = WorkerService { gate, shell: handle.clone(), workers_seen: 0.into() };
        let server = Server::builder()
            .tls_config(ServerTlsConfig::new().identity(self.identity).timeout(LEASE))?
            .http2_keepalive_interval(Some(HEARTBEAT))
            .http2_keepalive_timeout(Some(LEASE))
            .add_service(JobServiceServer::new(jobs))
            .add_service(WorkerServiceServer::new(workers))
            .serve_with_incoming(self.incoming);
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
