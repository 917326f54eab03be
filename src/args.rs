//! The command line's grammar and help.

use std::{error::Error, net::SocketAddr, num::NonZeroUsize, path::PathBuf, str::FromStr};

use clap::{
    Args, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use fieldmark_common::{
    Name,
    dataset::Split,
    settings::{Architecture, Boxes, Optimizer, Precision, Schedule},
};
use fieldmark_imaging::Sampling;
use fieldmark_worker::Device;
use strum::VariantNames;

/// Trains models that tell near-identical things apart, on a cluster that may lose any machine.
#[derive(Parser)]
#[command(version, after_help = "Start with `fieldmark demo`, which needs no data.")]
pub struct Cli {
    /// Where datasets, checkpoints and models are kept: a folder or s3://BUCKET/PREFIX
    #[arg(long, global = true, env = "FIELDMARK_STORE", value_name = "URL|DIR")]
    #[arg(default_value = "./fieldmark-store", display_order = 100)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub store: String,
    /// Print one JSON document on standard output
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Draw a small set of look-alike objects, and train on it with two workers
    Demo(RunArgs),
    /// Read a folder of photos into the store
    #[command(after_help = "Example: fieldmark pack photos/ --name cars")]
    Pack(PackArgs),
    /// Describe a packed dataset
    #[command(after_help = "Example: fieldmark inspect cars --out cars.csv")]
    Inspect(InspectArgs),
    /// Train a classifier and test it. The same command again resumes it or prints its result
    #[command(after_help = "Example: fieldmark train cars --name first --epochs 10")]
    Train(Box<TrainArgs>),
    /// Test a trained classifier
    #[command(after_help = "Example: fieldmark evaluate first --dataset more-cars")]
    Evaluate(EvaluateArgs),
    /// List the store's jobs
    Jobs,
    /// Show where a job stands
    Status { job: Name },
    /// Follow a job to its end
    Wait {
        job: Name,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Stop a job, and keep its checkpoints
    Cancel {
        job: Name,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Continue a stopped, failed or cancelled job from its last checkpoint
    Resume {
        job: Name,
        #[command(flatten)]
        run: RunArgs,
    },
    /// Deal the store's jobs to its workers, until stopped
    #[command(after_help = "Example: fieldmark coordinator --store s3://bucket/cluster")]
    Coordinator(CoordinatorArgs),
    /// Work for the store's coordinator, until stopped
    #[command(after_help = "Example: fieldmark worker --store s3://bucket/cluster")]
    Worker(WorkerArgs),
}

#[derive(Args)]
pub struct PackArgs {
    /// Class folders, pictures with a CSV of labels and boxes, or CUB's files
    pub source: PathBuf,
    /// What to call the dataset
    #[arg(long)]
    pub name: Name,
    /// A CSV to read in place of whatever annotations SOURCE holds
    #[arg(long, value_name = "FILE")]
    pub annotations: Option<PathBuf>,
}

#[derive(Args)]
pub struct InspectArgs {
    pub dataset: Name,
    /// Write each picture's label, split and box
    #[arg(long, value_name = "FILE.csv")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct TrainArgs {
    pub dataset: Name,
    /// What to call the job and its model
    #[arg(long)]
    pub name: Name,
    /// The network
    #[arg(long, value_parser = choice::<Architecture>(), default_value_t = Architecture::DEFAULT)]
    pub model: Architecture,
    /// Weights to start from: a Hugging Face model, a safetensors file under timm's names, or
    /// none [default: timm/MODEL.a1_in1k; none for alexnet]
    #[arg(long, value_name = "HUB_ID|PATH|none")]
    pub weights: Option<String>,
    /// How crops are drawn: anywhere, towards the box, or placed and sized by it [default: zoom]
    #[arg(long, value_name = "uniform|ocs|zoom")]
    pub sampling: Option<Sampling>,
    /// Where boxes come from, in training and in testing [default: annotations]
    #[arg(long, value_parser = choice::<Boxes>())]
    pub boxes: Option<Boxes>,
    /// The side of a crop in pixels [default: 224]
    #[arg(long)]
    pub size: Option<u32>,
    /// Passes over the training split [default: 20; 90 for alexnet]
    #[arg(long)]
    pub epochs: Option<u32>,
    /// Images in one step, over all workers [default: 32; 128 for alexnet]
    #[arg(long)]
    pub batch: Option<u32>,
    /// The fixed parts of a batch, and so the most workers that can share a step [default: 4 for
    /// batches of 32 to 159; lanes of 8 images below that, and of 32 above]
    #[arg(long)]
    pub lanes: Option<u32>,
    /// Steps between exchanges of gradients; only 1 is accepted
    #[arg(long, value_name = "H")]
    pub sync_every: Option<u32>,
    /// [default: adamw; sgd for alexnet]
    #[arg(long, value_parser = choice::<Optimizer>())]
    pub optimizer: Option<Optimizer>,
    /// The highest learning rate [default: 0.001 with adamw and 0.1 with sgd; a tenth of those
    /// for alexnet]
    #[arg(long)]
    pub lr: Option<f64>,
    /// A warm-up and a cosine, or a tenth after each third [default: one-cycle; steps for alexnet]
    #[arg(long, value_parser = choice::<Schedule>())]
    pub schedule: Option<Schedule>,
    /// [default: 0.05 with adamw, 0.0005 with sgd]
    #[arg(long)]
    pub weight_decay: Option<f64>,
    /// [default: 0.1; 0 for alexnet]
    #[arg(long)]
    pub label_smoothing: Option<f64>,
    /// Decides the initial weights, the order, the crops and the dropout
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// auto is mixed precision where the job's first workers have it
    #[arg(long, value_parser = precision(), default_value = "auto")]
    pub precision: Auto<Precision>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct EvaluateArgs {
    /// The name of the job that trained it
    pub model: Name,
    /// [default: the dataset that it was trained on, as it was then]
    #[arg(long)]
    pub dataset: Option<Name>,
    #[arg(long, value_name = "train|validation|test", default_value = "test")]
    pub split: Split,
    /// What to call the job [default: a name made from its inputs]
    #[arg(long)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Running (none of this changes the result)")]
pub struct RunArgs {
    /// Return once the job is safely recorded
    #[arg(long)]
    pub detach: bool,
    /// Wait for this many workers before starting [default: 1, or those of --local]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub min_workers: Option<u32>,
    /// Seconds between checkpoints [default: 60]
    #[arg(long, value_name = "SECONDS")]
    pub checkpoint_every: Option<u32>,
    #[command(flatten)]
    pub local: LocalArgs,
}

#[derive(Args, Clone, Copy, Default)]
pub struct LocalArgs {
    /// Run a cluster of N workers inside this command. One of a fitting size is the default on a
    /// folder that no standalone coordinator has used
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
    pub local: Option<u32>,
    #[command(flatten)]
    pub worker: WorkerArgs,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// Workers and clients learn the address from the store, so any free port will do
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:0")]
    pub listen: SocketAddr,
    /// The HOST or HOST:PORT at which others reach it [default: this machine's first IPv4 address]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,
}

#[derive(Args, Clone, Copy, Default)]
pub struct WorkerArgs {
    /// What a worker computes on
    #[arg(long, value_name = "auto|cpu|cuda:N", default_value = "auto", value_parser = device)]
    pub device: Auto<Device>,
    /// A worker's threads [default: its share of the cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
}

/// A value, or the word `auto`.
#[derive(Clone, Copy)]
pub struct Auto<T>(pub Option<T>);

impl<T> Default for Auto<T> {
    fn default() -> Self {
        Self(None)
    }
}

fn precision() -> impl TypedValueParser<Value = Auto<Precision>> {
    let words = [&["auto"], Precision::VARIANTS].concat();
    PossibleValuesParser::new(words).map(|word| Auto(word.parse().ok()))
}

fn device(text: &str) -> Result<Auto<Device>, &'static str> {
    Ok(Auto(match text {
        "auto" => None,
        "cpu" => Some(Device::Cpu),
        _ => {
            let index = text.strip_prefix("cuda:").and_then(|index| index.parse().ok());
            Some(Device::Cuda(index.ok_or("use auto, cpu or a GPU such as cuda:0")?))
        }
    }))
}

fn choice<T>() -> impl TypedValueParser<Value = T>
where
    T: VariantNames + FromStr<Err: Error + Send + Sync> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|word| word.parse::<T>())
}
