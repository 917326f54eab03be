//! `coordinator` and `worker`.

use std::{env, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use fieldmark_common::{
    Store,
    access::{Scope, Token},
    client::{self, HEARTBEAT},
    log::Log,
};
use fieldmark_coordinator::{Coordinator, Options, Tls};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::{
    args::{CoordinatorArgs, WorkerArgs},
    local::LocalWorkers,
    output::Answer,
    signal::stop_requested,
};

const DRAIN_PATIENCE: Duration = Duration::from_secs(60);

fn stopped() -> Answer {
    Answer::new(json!({ "state": "stopped" }), String::new())
}

pub async fn coordinator(store: &Store, args: CoordinatorArgs) -> Result<Answer> {
    let tls = match (args.tls_cert, args.tls_key, args.tls_ca) {
        (Some(certificate), Some(key), Some(authority)) => Tls::Own { certificate, key, authority },
        _ => Tls::Authority(args.authority_key.or_else(usual_authority_key).context(
            "there is no home folder for the certificate authority's key; give --authority-key",
        )?),
    };
    let options = Options { listen: args.listen, advertise: args.advertise, embedded: false, tls };
    let coordinator = claim_when_vacant(store, &options).await?;
    let (stop, requested) = (CancellationToken::new(), stop_requested());
    let term = coordinator.term();
    tracing::info!("coordinating {store} at {}, in term {}", term.address, term.number);
    let insist = async {
        requested.await;
        tracing::info!("writing checkpoints; interrupt again to stop at once");
        stop.cancel();
        stop_requested().await;
    };
    tokio::select! {
        served = coordinator.serve(stop.clone()) => served?,
        () = insist => {}
    }
    Ok(stopped())
}

fn usual_authority_key() -> Option<PathBuf> {
    let state =
        env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(
        state
            .or_else(|| Some(env::home_dir()?.join(".local/state")))?
            .join("fieldmark/authority.pem"),
    )
}

/// Stands by while another standalone coordinator answers. An embedded one gives way at once.
async fn claim_when_vacant(store: &Store, options: &Options) -> Result<Coordinator> {
    let mut log = Log::open(store).await?;
    let mut standing_by = false;
    loop {
        if let Some(term) = log.ledger().term.as_ref().filter(|term| !term.embedded)
            && client::connect(term).await.is_ok()
        {
            if !std::mem::replace(&mut standing_by, true) {
                tracing::info!("standing by, since the coordinator at {} is alive", term.address);
            }
            tokio::time::sleep(HEARTBEAT).await;
        } else {
            match Coordinator::claim(store, log.clone(), options).await {
                Err(error) if error.is_fenced() => {}
                Err(error) if standing_by && error.is_unanswered() => tracing::warn!("{error}"),
                claimed => return Ok(claimed?),
            }
        }
        while let Err(error) = log.refresh().await {
            ensure!(error.is_unanswered(), error);
            tracing::warn!("{error}");
            tokio::time::sleep(HEARTBEAT).await;
        }
    }
}

pub async fn worker(store: &Store, args: WorkerArgs) -> Result<Answer> {
    let requested = stop_requested();
    let token = Token::register(store, Scope::Member).await?;
    let mut worker = LocalWorkers::start(store, &token, &args, 1);
    let result = tokio::select! {
        error = worker.failure() => Err(error),
        () = requested => Ok(stopped()),
    };
    if result.is_ok() {
        tracing::info!("handing its work over; interrupt again to stop at once");
        tokio::select! {
          _ = tokio::time::timeout(DRAIN_PATIENCE, worker.drain()) => {}
          () = stop_requested() => {}
        }
    }
    drop(worker);
    token.retire(store).await;
    result
}
