//! How fast a coordinator process answers while 256 workers train and 1,000 more jobs are queued.

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use fieldmark_common::{
    Store,
    access::{Scope, Token},
    client,
    log::Log,
};
use fieldmark_proto as pb;
use tokio::time::sleep;

use crate::waiting::{Waiter, publish_set, training};

const WORKERS: usize = 256;
const JOBS: usize = WORKERS + 1000;
/// Long enough for every worker to change jobs once.
const WATCHED: Duration = Duration::from_secs(75);

pub fn status_latency() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let fieldmark = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fieldmark"));
        command
            .current_dir(&folder)
            .args(["--store", "store"])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    };
    let store = Store::open(&folder.path().join("store").to_string_lossy())?;
    let mut coordinator = fieldmark()
        .args(["coordinator", "--listen=127.0.0.1:0", "--authority-key=key.pem"])
        .spawn()?;
    let measured = tokio::runtime::Runtime::new()?.block_on(measure(store, fieldmark));
    coordinator.kill()?;
    coordinator.wait()?;
    measured
}

async fn measure(store: Store, fieldmark: impl Fn() -> Command) -> Result<()> {
    publish_set(&store, 512).await?;
    sleep(Duration::from_secs(1)).await;
    let waiter = Waiter::new(store.clone(), 1000);
    for _ in 0..WORKERS {
        waiter.start(store.clone()).await?;
    }
    let term = Log::open(&store).await?.ledger().term.clone().expect("the coordinator has started");
    let mut jobs = Token::register(&store, Scope::Full).await?.jobs(client::connect(&term).await?);
    // A step takes half a second.
    let settings = pb::TrainSettings {
        batch: Some(512),
        lanes: Some(1),
        epochs: Some(10_000),
        ..Default::default()
    };
    let started = Instant::now();
    for number in 0..JOBS {
        jobs.submit_job(training(number.to_string(), settings.clone())).await?;
    }
    println!("{JOBS} jobs submitted in {:.1?}", started.elapsed());
    sleep(Duration::from_secs(3)).await;

    let (started, mut calls, mut commands, mut running) =
        (Instant::now(), Vec::new(), Vec::new(), 0);
    while started.elapsed() < WATCHED {
        let (name, asked) = ((calls.len() % JOBS).to_string(), Instant::now());
        let job = jobs
            .get_job(pb::GetJobRequest { name: name.clone() })
            .await?
            .into_inner()
            .job
            .unwrap_or_default();
        calls.push(asked.elapsed());
        ensure!(!job.has_ended(), "{job:?}");
        running += usize::from(job.state() == pb::JobState::Running);
        if calls.len() % 10 == 0 {
            let asked = Instant::now();
            ensure!(fieldmark().args(["status", &name]).status()?.success());
            commands.push(asked.elapsed());
        }
        sleep(Duration::from_millis(10)).await;
    }
    println!("about {} were running at a time", running * JOBS / calls.len());
    for (what, mut times) in [("GetJob", calls), ("fieldmark status", commands)] {
        times.sort();
        let [median, p99, most] =
            [500, 990, 1000].map(|share| times[(times.len() - 1) * share / 1000]);
        println!(
            "{what}, {} times: median {median:.1?}, 99th percentile {p99:.1?}, longest {most:.1?}",
            times.len()
        );
    }
    Ok(())
}
