//! A command's way to its store's coordinator: it finds one, embeds one, or waits for one.

use std::time::Duration;

use anyhow::{Result, bail};
use fieldmark_common::{
    Store,
    access::{Scope, Token},
    client::{self, JobClient},
    ledger::Ledger,
    log::{self, Log},
    wire::Invalid,
};
use fieldmark_coordinator::{Coordinator, Options};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Response, Status};

use crate::{args::LocalArgs, local::LocalWorkers};

const RETRY: Duration = Duration::from_millis(200);

struct Embedded {
    term: u64,
    stop: CancellationToken,
    serving: JoinHandle<Result<(), fieldmark_coordinator::Error>>,
}

pub struct Link {
    store: Store,
    log: Log,
    args: LocalArgs,
    token: Option<Token>,
    embedded: Option<Embedded>,
    /// Whether we have seen a standalone coordinator at work, which even `--local` must not replace.
    met_cluster: bool,
    pub workers: LocalWorkers,
}

impl Link {
    pub async fn open(store: &Store, args: LocalArgs) -> Result<Self> {
        Ok(Self {
            store: store.clone(),
            log: Log::open(store).await?,
            args,
            token: None,
            embedded: None,
            met_cluster: false,
            workers: LocalWorkers::default(),
        })
    }

    /// The store's log, as of the last look.
    pub fn ledger(&self) -> &Ledger {
        self.log.ledger()
    }

    pub fn is_embedded(&self) -> bool {
        self.embedded.is_some()
    }

    /// A client of the store's coordinator, if it is alive.
    pub async fn try_client(&mut self) -> Result<Option<JobClient>> {
        self.log.refresh().await?;
        let Some(term) = &self.log.ledger().term else {
            return Ok(None);
        };
        let Ok(channel) = client::connect(term).await else {
            return Ok(None);
        };
        self.met_cluster |= !term.embedded;
        let token = match &self.token {
            Some(token) => token,
            None => self.token.insert(Token::register(&self.store, Scope::Member).await?),
        };
        Ok(Some(token.jobs(channel)))
    }

    /// Calls the coordinator, or its successors, until one answers. Every call is safe to repeat.
    pub async fn call<T>(
        &mut self,
        call: impl AsyncFn(&mut JobClient) -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let mut said = String::new();
        loop {
            self.let_go_if_replaced().await?;
            let news = match self.try_client().await {
                Err(error) if is_unanswered(&error) => {
                    format!("Waiting for the store {}, which does not answer.", self.store)
                }
                Err(error) => return Err(error),
                Ok(Some(mut client)) => match call(&mut client).await {
                    Ok(response) => return Ok(response.into_inner()),
                    Err(status) => {
                        format!("Waiting for the coordinator: {}", lost(status)?.message())
                    }
                },
                Ok(None) if self.may_embed() => {
                    self.embed().await?;
                    continue;
                }
                Ok(None) => format!(
                    "Waiting for the coordinator of {0}. Start one with `fieldmark coordinator \
                     --store {0}`, or run a cluster inside this command with --local N.",
                    self.store
                ),
            };
            if news != said {
                eprintln!("{news}");
                said = news;
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Starts our own workers, if we have an embedded cluster or were asked for some.
    pub fn provide_workers(&mut self, min_workers: u32) {
        let LocalArgs { local, ref worker } = self.args;
        if let Some(token) = &self.token
            && self.workers.count() == 0
            && (local.is_some() || self.is_embedded())
        {
            let count = local.unwrap_or(min_workers).max(1) as usize;
            self.workers = LocalWorkers::start(&self.store, token, worker, count);
        }
    }

    /// Lets an embedded cluster checkpoint and stop, and takes a last look at the log.
    pub async fn close(&mut self) -> Result<()> {
        let was_embedded = self.is_embedded();
        let stopped = self.stop_embedded().await;
        self.workers = LocalWorkers::default();
        if let Some(token) = self.token.take() {
            token.retire(&self.store).await;
        }
        // Only what an embedded cluster did last is read from there.
        if was_embedded {
            self.log.refresh().await?;
        }
        stopped
    }

    fn may_embed(&self) -> bool {
        let is_ours = self.store.folder().is_some() && !self.ledger().has_cluster;
        !self.is_embedded() && (is_ours || self.args.local.is_some() && !self.met_cluster)
    }

    async fn embed(&mut self) -> Result<()> {
        match Coordinator::claim(&self.store, self.log.clone(), &Options::embedded()).await {
            Ok(coordinator) => {
                let (term, stop) = (coordinator.term().number, CancellationToken::new());
                let serving = tokio::spawn(coordinator.serve(stop.clone()));
                self.embedded = Some(Embedded { term, stop, serving });
                Ok(())
            }
            // Somebody was quicker, and we will be their client.
            Err(error) if error.is_fenced() => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    async fn stop_embedded(&mut self) -> Result<()> {
        let Some(Embedded { stop, serving, .. }) = self.embedded.take() else {
            return Ok(());
        };
        stop.cancel();
        match serving.await? {
            Err(error) if !error.is_fenced() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// A standalone coordinator may take over from ours, and we then follow our job as its client.
    async fn let_go_if_replaced(&mut self) -> Result<()> {
        let Some(ours) = &self.embedded else {
            return Ok(());
        };
        self.log.refresh().await?;
        let latest = self.ledger().term.clone().expect("our own term is in the log");
        if latest.number == ours.term && !ours.serving.is_finished() {
            return Ok(());
        }
        self.stop_embedded().await?;
        if latest.embedded {
            bail!(
                "another fieldmark command has taken over the store {}; to share a store between \
                 machines, run `fieldmark coordinator` on it",
                self.store
            );
        }
        self.met_cluster = true;
        if self.args.local.is_none() {
            self.workers = LocalWorkers::default();
        }
        Ok(())
    }
}

fn is_unanswered(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(log::Error::is_unanswered)
}

/// Passes on a status that means a lost connection, and turns a refusal into an error.
pub fn lost(status: Status) -> Result<Status> {
    match status.code() {
        Code::Unavailable | Code::Cancelled | Code::Unknown | Code::Internal => Ok(status),
        Code::InvalidArgument => Err(Invalid(status.message().into()).into()),
        _ => bail!("{}", status.message()),
    }
}
