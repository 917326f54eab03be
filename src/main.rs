//! The `fieldmark` command.

mod args;
mod credentials;
mod datasets;
mod demo;
mod describe;
mod export;
mod follow;
mod jobs;
mod labels;
mod link;
mod local;
mod metrics;
mod models;
mod output;
mod predict;
mod progress;
mod report;
mod servers;
mod signal;
mod train;
mod watch;
mod weights;

use std::io::IsTerminal;

use clap::CommandFactory;
use fieldmark_common::Store;
use tracing_subscriber::EnvFilter;

use crate::{
    args::{Cli, Command, LogFormat, Removable},
    output::Answer,
};

#[tokio::main]
async fn main() {
    let cli =
        args::parse(std::env::args_os()).unwrap_or_else(|error| output::exit_with_usage(&error));
    let is_server = matches!(cli.command, Command::Coordinator(_) | Command::Worker(_));
    let filter = if is_server { "warn,fieldmark=info" } else { "warn" };
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or_else(|_| filter.into()))
        .with_target(false)
        .with_writer(std::io::stderr);
    match cli.log_format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    // Exits without waiting for a worker's thread, which may be in the middle of a void task.
    output::exit_with(run(&cli.store, cli.command).await, cli.json)
}

async fn run(store: &str, command: Command) -> anyhow::Result<Answer> {
    // These need no store, and opening a folder would create it.
    match command {
        Command::Predict(args) => return predict::predict(store, args).await,
        Command::Completions { shell } => return Ok(completions(shell)),
        _ => {}
    }
    let store = &Store::open(store)?;
    match command {
        Command::Demo(run) => {
            let answer = report::after(store, demo::demo(store, run).await?).await;
            Ok(answer.then("run YOUR-PHOTOS --name NAME"))
        }
        Command::Run(args) => Ok(report::after(store, train::run(store, *args).await?).await),
        Command::Pack(args) => datasets::pack(store, args).await,
        Command::Inspect(args) => datasets::inspect(store, args).await,
        Command::Train(args) => train::train(store, *args).await,
        Command::TrainDetector(args) => train::train_detector(store, *args).await,
        Command::TrainSvm(args) => train::train_svm(store, *args).await,
        Command::Label(args) => labels::label(store, args).await,
        Command::ExportLabels(args) => labels::export(store, args).await,
        Command::Correct(args) => labels::correct(store, args).await,
        Command::Credentials(args) => credentials::credentials(store, args).await,
        Command::Evaluate(args) => train::evaluate(store, args).await,
        Command::Predict(_) | Command::Completions { .. } => unreachable!("it has been answered"),
        Command::Export(args) => export::export(store, args).await,
        Command::Report(args) => report::report(store, args).await,
        Command::Watch(args) => watch::watch(store, args).await,
        Command::Metrics { job, out } => metrics::metrics(store, job, &out).await,
        Command::Jobs => jobs::list(store).await,
        Command::Status { job } => jobs::status(store, job).await,
        Command::Wait { job, local } => jobs::wait(store, job, local).await,
        Command::Cancel { job, local } => jobs::cancel(store, job, local).await,
        Command::Resume { job, run } => jobs::resume(store, job, run).await,
        Command::Remove { what: Removable::Job, name, local } => {
            jobs::remove(store, name, local).await
        }
        Command::Remove { what: Removable::Dataset, name, .. } => {
            datasets::remove(store, name).await
        }
        Command::Remove { what: Removable::Features, name, .. } => {
            datasets::remove_features(store, name).await
        }
        Command::Coordinator(args) => servers::coordinator(store, args).await,
        Command::Worker(args) => servers::worker(store, args).await,
    }
}

fn completions(shell: clap_complete::Shell) -> Answer {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fieldmark", &mut script);
    let script = String::from_utf8_lossy(&script).into_owned();
    Answer::new(serde_json::json!({ "script": script }), script)
}
