//! The command line's grammar and help.

mod file;
mod training;

use std::{error::Error, net::SocketAddr, num::NonZeroUsize, path::PathBuf, str::FromStr};

use clap::{
    ArgGroup, Args, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use fieldmark_common::{Name, access::Scope, dataset::Split, settings::Precision};
use fieldmark_pack::{Format, Layout};
use fieldmark_worker::Device;
use strum::VariantNames;

pub use self::{file::parse, training::*};

/// Trains models that tell near-identical things apart, on a cluster that may lose any machine.
#[derive(Parser)]
#[command(version, after_help = "Start with `fieldmark demo`, which needs no data.")]
pub struct Cli {
    /// Where datasets, checkpoints and models are kept: a folder, or s3://, gs:// or az://BUCKET/PREFIX
    #[arg(long, global = true, env = "FIELDMARK_STORE", value_name = "URL|DIR")]
    #[arg(default_value = "./fieldmark-store", display_order = 100)]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub store: String,
    /// Print one JSON document on standard output
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
    /// Take the flags that are not given here from a TOML file
    #[arg(long, global = true, value_name = "FILE.toml", display_order = 102)]
    pub config: Option<PathBuf>,
    /// How log lines are written on standard error
    #[arg(long, global = true, env = "FIELDMARK_LOG_FORMAT", default_value = "text")]
    #[arg(display_order = 103)]
    pub log_format: LogFormat,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Draw a small set of look-alike objects, and take it through `run` with two workers
    #[command(after_help = "Example: fieldmark demo")]
    Demo(RunArgs),
    /// Pack photos, train a detector on those with boxes, box the rest, train a classifier and test it
    #[command(after_help = "Example: fieldmark run photos/ --name cars")]
    Run(Box<PipelineArgs>),
    /// Read a folder of photos into the store
    #[command(after_help = "Example: fieldmark pack photos/ --name cars")]
    Pack(PackArgs),
    /// Describe a packed dataset
    #[command(after_help = "Example: fieldmark inspect cars --sheet cars.jpg")]
    Inspect(InspectArgs),
    /// Train a classifier and test it. The same command again resumes it or prints its result
    #[command(after_help = "Example: fieldmark train cars --name first --epochs 10")]
    Train(Box<TrainArgs>),
    /// Train a detector of the salient object on the pictures that have boxes, and score it
    #[command(after_help = "Example: fieldmark train-detector cars --name finder")]
    TrainDetector(Box<TrainDetectorArgs>),
    /// Fit SVMs on frozen features and test them: the quickest good model from a few photos a class
    #[command(after_help = "Example: fieldmark train-svm flowers --name quick --features cnn")]
    TrainSvm(Box<TrainSvmArgs>),
    /// Find the salient object in every picture of a dataset
    #[command(
        after_help = "Example: fieldmark label cars --detector finder --name boxes --out boxes.csv"
    )]
    Label(LabelArgs),
    /// Write a label job's boxes, least confident first
    #[command(after_help = "Example: fieldmark export-labels cars.boxes --out boxes.csv")]
    ExportLabels(ExportLabelsArgs),
    /// Take corrected boxes back, without packing the pictures again
    #[command(after_help = "Example: fieldmark correct cars.boxes boxes.csv")]
    Correct(CorrectArgs),
    /// Test a trained classifier or detector
    #[command(after_help = "Example: fieldmark evaluate first --dataset more-cars")]
    Evaluate(EvaluateArgs),
    /// Classify photos with a trained model, or box them with a detector. It needs no cluster
    #[command(after_help = "Example: fieldmark predict first photo.jpg more-photos/")]
    Predict(PredictArgs),
    /// Write a model as a folder that timm, ONNX Runtime and `predict` can use with no store
    #[command(after_help = "Example: fieldmark export first --format onnx --out first-onnx/")]
    Export(ExportArgs),
    /// Write one HTML file that shows how a job did, or compares several. It needs no cluster
    #[command(after_help = "Example: fieldmark report first second --out both.html")]
    Report(crate::report::ReportArgs),
    /// Open a live, read-only page of the cluster's jobs, workers and failures, until stopped
    #[command(after_help = "Example: fieldmark watch --store s3://bucket/cluster")]
    Watch(WatchArgs),
    /// Write a job's loss and accuracy by epoch as a file that TensorBoard reads
    #[command(after_help = "Example: fieldmark metrics first --out runs/")]
    Metrics {
        job: Name,
        /// It gets a folder with the job's name
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// List the store's jobs
    #[command(after_help = "Example: fieldmark jobs")]
    Jobs,
    /// Show where a job stands
    #[command(after_help = "Example: fieldmark status first")]
    Status { job: Name },
    /// Follow a job to its end
    #[command(after_help = "Example: fieldmark wait first")]
    Wait {
        job: Name,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Stop a job, and keep its checkpoints
    #[command(after_help = "Example: fieldmark cancel first")]
    Cancel {
        job: Name,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Continue a stopped, failed or cancelled job from its last checkpoint
    #[command(after_help = "Example: fieldmark resume first")]
    Resume {
        job: Name,
        #[command(flatten)]
        run: RunArgs,
    },
    /// Delete a job with its model or labels, a dataset, or only a dataset's features. What is in use is refused
    #[command(after_help = "Example: fieldmark remove job first")]
    Remove {
        what: Removable,
        name: Name,
        #[command(flatten)]
        local: LocalArgs,
    },
    /// Deal the store's jobs to its workers, until stopped
    #[command(after_help = "Example: fieldmark coordinator --store s3://bucket/cluster")]
    Coordinator(CoordinatorArgs),
    /// Work for the store's coordinator, until stopped
    #[command(after_help = "Example: fieldmark worker --store s3://bucket/cluster")]
    Worker(WorkerArgs),
    /// Make, list or revoke what a gRPC client needs to reach the store's coordinator
    #[command(after_help = "Example: fieldmark credentials --out team/ --scope label")]
    Credentials(CredentialsArgs),
    /// Print a shell's completions
    #[command(after_help = "Example: fieldmark completions bash > fieldmark.bash")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Removable {
    #[value(alias = "model")]
    Job,
    Dataset,
    Features,
}

#[derive(Args)]
pub struct PackArgs {
    /// What to call the dataset. Pictures that were packed under this name before are not converted again
    #[arg(long)]
    pub name: Name,
    #[command(flatten)]
    pub source: SourceArgs,
}

#[derive(Args)]
pub struct SourceArgs {
    /// A folder, or s3://, gs:// or az://BUCKET/PREFIX, as it was downloaded or exported
    pub source: PathBuf,
    /// A file or folder to read in place of whatever annotations SOURCE holds
    #[arg(long, value_name = "PATH")]
    pub annotations: Option<PathBuf>,
    /// [default: the first of these that fits]
    #[arg(long, value_parser = choice::<Layout>())]
    pub layout: Option<Layout>,
    /// Pack what is usable, even when over a tenth of the annotations' rows fail
    #[arg(long)]
    pub keep_going: bool,
    /// Hold out this share of the training pictures, up to 0.5, to pick each model's best epoch
    #[arg(long, value_name = "SHARE", value_parser = share)]
    pub validation: Option<f64>,
}

impl SourceArgs {
    pub fn request(self, name: Name) -> fieldmark_pack::Request {
        let Self { source, annotations, layout, keep_going, validation } = self;
        fieldmark_pack::Request { source, annotations, layout, keep_going, validation, name }
    }
}

#[derive(Args)]
pub struct InspectArgs {
    pub dataset: Name,
    /// Write each picture's label, split and box
    #[arg(long, value_name = "FILE.csv")]
    pub out: Option<PathBuf>,
    /// Draw 48 of the pictures with their boxes and labels
    #[arg(long, value_name = "FILE.jpg|png")]
    pub sheet: Option<PathBuf>,
}

#[derive(Args)]
pub struct LabelArgs {
    pub dataset: Name,
    /// The name of the job that trained it
    #[arg(long)]
    pub detector: Name,
    /// What to call the job and its boxes
    #[arg(long)]
    pub name: Name,
    /// Write the boxes, least confident first: a file for csv and coco, a folder for voc and yolo
    #[arg(long, value_name = "PATH", conflicts_with = "detach")]
    pub out: Option<PathBuf>,
    /// [default: coco for a .json file, and else csv]
    #[arg(long, value_parser = choice::<Format>(), requires = "out")]
    pub format: Option<Format>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct ExportLabelsArgs {
    /// A finished label job
    pub job: Name,
    /// A file for csv and coco, a folder for voc and yolo
    #[arg(long, value_name = "PATH")]
    pub out: PathBuf,
    /// [default: coco for a .json file, and else csv]
    #[arg(long, value_parser = choice::<Format>())]
    pub format: Option<Format>,
}

#[derive(Args)]
pub struct CorrectArgs {
    /// The label job whose boxes were corrected
    pub job: Name,
    /// Its CSV export, whole or in part, with your changes
    pub file: PathBuf,
    /// What to call the corrected dataset [default: DATASET.corrected]
    #[arg(long)]
    pub name: Option<Name>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("action").required(true).args(["out", "list", "revoke"]))]
pub struct CredentialsArgs {
    /// Make a token, and write it into this folder with the coordinator's address and authority
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// What it allows: everything, or only labelling and classifying pictures
    #[arg(long, default_value = "full", value_parser = PossibleValuesParser::new(["full", "label"]).try_map(|word| word.parse::<Scope>()))]
    pub scope: Scope,
    /// List the tokens made so far
    #[arg(long)]
    pub list: bool,
    /// Withdraw the token with this id
    #[arg(long, value_name = "ID")]
    pub revoke: Option<String>,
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
    /// Test the classifier alone, with no detector and no annotated box, as its ONNX file would run
    #[arg(long)]
    pub no_boxes: bool,
    /// What to call the job [default: a name made from its inputs]
    #[arg(long)]
    pub name: Option<Name>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct WatchArgs {
    /// The page is served on this machine's loopback address alone. 0 is any free port
    #[arg(long, default_value_t = 0)]
    pub port: u16,
    /// Only print the link. That is the default away from a terminal
    #[arg(long)]
    pub no_browser: bool,
}

#[derive(Args)]
pub struct ExportArgs {
    /// The name of the job that trained it
    pub model: Name,
    /// How a classifier network's weights are written
    #[arg(long, default_value = "safetensors")]
    pub format: ExportFormat,
    /// The folder, made if it is missing. No file in it is ever replaced
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum ExportFormat {
    Safetensors,
    Onnx,
}

#[derive(Args)]
pub struct PredictArgs {
    /// The name of the job that trained it, or a folder that `export` wrote
    pub model: PathBuf,
    /// Files, or folders to search at any depth
    #[arg(required = true, value_name = "IMAGE")]
    pub images: Vec<PathBuf>,
    #[command(flatten)]
    pub worker: WorkerArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Running (on CPUs, none of this changes the result)")]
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

#[derive(Args, Clone, Default)]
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
    /// The private key of the cluster's certificate authority, made if it is missing. Give standbys the same file [default: fieldmark/authority.pem under $XDG_STATE_HOME or ~/.local/state]
    #[arg(long, value_name = "FILE", env = "FIELDMARK_AUTHORITY_KEY")]
    pub authority_key: Option<PathBuf>,
    /// Your own certificate chain, as PEM. It must name the advertised host
    #[arg(long, value_name = "FILE", requires_all = ["tls_key", "tls_ca"])]
    pub tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The certificate of its authority, which workers and clients then trust
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    pub tls_ca: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
pub struct WorkerArgs {
    /// What a worker computes on, or several with commas. auto is every GPU, or else the CPU
    #[arg(long, value_name = "auto|cpu|cuda:N", default_value = "auto", value_parser = device, value_delimiter = ',')]
    pub device: Vec<Auto<Device>>,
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

fn share(text: &str) -> Result<f64, &'static str> {
    let share = text.parse().ok().filter(|&share| share > 0.0 && share <= 0.5);
    share.ok_or("use a fraction above 0 and up to 0.5, such as 0.1")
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

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_an_example_of_itself_that_parses() {
        for command in Cli::command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let words = help.split(' ').skip(1).take_while(|&word| word != ">");
            assert_eq!(words.clone().nth(1), Some(command.get_name()), "{help}");
            assert!(Cli::try_parse_from(words).is_ok(), "{help}");
        }
    }
}
