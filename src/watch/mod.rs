//! `watch`: shows a browser what the coordinator says of its cluster.
//!
//! A browser has neither the cluster's token nor its certificate authority. So this command asks the
//! coordinator, like any other, and serves the page on the loopback address under a secret path.

mod page;

use std::{
    io::{IsTerminal, Write},
    net::Ipv4Addr,
    time::Duration,
};

use anyhow::{Result, anyhow};
use axum::{Router, extract::State, http::header, response::Html, routing::get};
use fieldmark_common::{Store, client::JobClient};
use fieldmark_coordinator::recorded_overview;
use fieldmark_proto as pb;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, sync::watch::Receiver};

use crate::{
    args::{LocalArgs, WatchArgs},
    link::Link,
    output::Answer,
    signal::stop_requested,
};

const INTERVAL: Duration = Duration::from_secs(1);

pub async fn watch(store: &Store, WatchArgs { port, no_browser }: WatchArgs) -> Result<Answer> {
    let stopped = stop_requested();
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener.map_err(|cause| anyhow!("cannot listen on --port {port}: {cause}"))?;
    let mut source = Source { link: Link::open(store, LocalArgs::default()).await?, client: None };
    let (latest, shown) = tokio::sync::watch::channel(source.page(store).await);

    let path = format!("/{}", hex::encode(rand::random::<[u8; 16]>()));
    let url = format!("http://{}{path}", listener.local_addr()?);
    let serve = async |State(shown): State<Receiver<String>>| {
        ([(header::CACHE_CONTROL, "no-store")], Html(shown.borrow().clone()))
    };
    let server = axum::serve(listener, Router::new().route(&path, get(serve)).with_state(shown));
    eprintln!("The live page is at {url} until you press Ctrl-C.");
    let _opened = (!no_browser && std::io::stderr().is_terminal()).then(|| open_browser(&url));
    let refresh = async {
        loop {
            tokio::time::sleep(INTERVAL).await;
            latest.send_replace(source.page(store).await);
        }
    };
    tokio::select! {
        served = server => served?,
        _ = refresh => {}
        () = stopped => {}
    }
    source.link.close().await?;
    Ok(Answer::new(json!({ "state": "stopped" }), String::new()))
}

/// By way of a private file, since other users can read a program's arguments.
fn open_browser(url: &str) -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::with_suffix(".html")?;
    write!(file, r#"<!doctype html><meta http-equiv="refresh" content="0; url={url}">"#)?;
    open::that_detached(file.path()).map(|()| file)
}

struct Source {
    link: Link,
    client: Option<JobClient>,
}

impl Source {
    async fn page(&mut self, store: &Store) -> String {
        let (cluster, trouble) = match self.ask().await {
            Ok(cluster) => (cluster, None),
            Err(cause) => {
                self.client = None;
                let trouble = format!("This is what the store's log last said, since {cause}.");
                (recorded_overview(self.link.ledger()), Some(trouble))
            }
        };
        page::of(store, &cluster, trouble).render()
    }

    async fn ask(&mut self) -> Result<pb::GetClusterResponse> {
        if self.client.is_none() {
            self.client = self.link.try_client().await?;
        }
        let client = self.client.as_mut().ok_or(anyhow!("no coordinator is running"))?;
        let answer = client.get_cluster(pb::GetClusterRequest {}).await;
        Ok(answer.map_err(|_| anyhow!("the coordinator does not answer"))?.into_inner())
    }
}
