//! The flags of the commands that train.

use clap::{Args, ValueEnum};
use fieldmark_common::{
    InvalidName, Name,
    settings::{Architecture, Backbone, Boxes, Feature, Method, Optimizer, Precision, Schedule},
};
use fieldmark_imaging::Sampling;

use super::{Auto, RunArgs, SourceArgs, choice, precision};

#[derive(Args)]
pub struct TrainArgs {
    pub dataset: Name,
    /// What to call the job and its model
    #[arg(long)]
    pub name: Name,
    #[command(flatten)]
    pub classifier: ClassifierArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct PipelineArgs {
    #[command(flatten)]
    pub source: SourceArgs,
    /// What to call the dataset, the job and its model. The detector is NAME.detector, and its boxes NAME.boxes
    #[arg(long)]
    pub name: Name,
    /// The detector. A CNN shares --model, --weights, --seed, --nodes and --precision [default: regionlet]
    #[arg(long, value_parser = choice::<Method>(), conflicts_with = "boxes")]
    pub method: Option<Method>,
    #[command(flatten)]
    pub classifier: ClassifierArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct TrainDetectorArgs {
    pub dataset: Name,
    /// What to call the job and its detector
    #[arg(long)]
    pub name: Name,
    /// Regionlets take only --seed. A CNN's defaults are --size 128, and 6 to 60 epochs for about 1,000 steps
    #[arg(long, value_parser = choice::<Method>(), default_value = "regionlet")]
    pub method: Method,
    #[command(flatten)]
    pub network: NetworkArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct TrainSvmArgs {
    pub dataset: Name,
    /// What to call the job and its model
    #[arg(long)]
    pub name: Name,
    /// With commas: any of hsv, hog, sift and cnn, which are fused, or llc alone
    #[arg(long, value_parser = choice::<Feature>(), value_delimiter = ',', default_value = "cnn")]
    pub features: Vec<Feature>,
    /// The frozen network: a published one, or that of a `train` job [default: dinov2-small]
    #[arg(long, value_name = "resnet18|resnet50|dinov2-small|MODEL")]
    pub backbone: Option<Backbone>,
    /// A published backbone's weights: a Hugging Face model, or a safetensors file [default:
    /// timm/BACKBONE.a1_in1k, or facebook/dinov2-small]
    #[arg(long, value_name = "HUB_ID|PATH")]
    pub weights: Option<String>,
    /// Show the backbone the foreground alone. hsv, hog and sift always keep to it
    #[arg(long)]
    pub segment_cnn: bool,
    /// Average the backbone's features over 16 crops, rotations and mirrors
    #[arg(long)]
    pub augment: bool,
    /// Weigh the features alike, where otherwise each class learns its own weights
    #[arg(long)]
    pub uniform_weights: bool,
    /// What a picture on the wrong side of the margin costs [default: 10; 1 on sets too large for kernels]
    #[arg(long, short)]
    pub c: Option<f64>,
    /// The size of every vocabulary [default: 1000 for hsv, 1500 for hog, 3000 for sift, 2048 for llc]
    #[arg(long, value_name = "N")]
    pub words: Option<u32>,
    /// To compare settings: train on the training split alone, and test on the validation split
    #[arg(long)]
    pub validate: bool,
    /// Decides the vocabularies, and the order in which linear SVMs see the pictures
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// The backbone's. auto is mixed precision where the job's first workers have it
    #[arg(long, value_parser = precision(), default_value = "auto")]
    pub precision: Auto<Precision>,
    #[command(flatten)]
    pub run: RunArgs,
}

#[derive(Args)]
pub struct ClassifierArgs {
    /// The car paper's set-up, under any other flags: AlexNet from scratch on object-centric crops
    #[arg(long)]
    pub recipe: Option<Recipe>,
    /// How crops are drawn: anywhere, towards the box, or placed and sized by it [default: zoom]
    #[arg(long, value_name = "uniform|ocs|zoom")]
    pub sampling: Option<Sampling>,
    /// Where boxes come from. With a label job, given boxes still win in training, and testing uses its detector alone [default: annotations; `run` makes its own label job]
    #[arg(long, value_name = "annotations|LABEL_JOB|none", value_parser = boxes)]
    pub boxes: Option<(Boxes, Option<Name>)>,
    /// [default: 0.1; 0 for alexnet]
    #[arg(long, allow_negative_numbers = true)]
    pub label_smoothing: Option<f64>,
    #[command(flatten)]
    pub network: NetworkArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Recipe {
    Paper,
}

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub struct NetworkArgs {
    /// The network [default: resnet18, or that of an earlier model given as --weights]
    #[arg(long, value_parser = choice::<Architecture>())]
    pub model: Option<Architecture>,
    /// Weights to start from: a Hugging Face model, a safetensors file under timm's names, an
    /// exported folder, an earlier model's name, or none [default: timm/MODEL.a1_in1k; none for alexnet]
    #[arg(long, value_name = "HUB_ID|PATH|MODEL|none")]
    pub weights: Option<String>,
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
    /// Steps that each lane takes alone between two exchanges; 1 is exact data parallelism [default: 1]
    #[arg(long, value_name = "H")]
    pub sync_every: Option<u32>,
    /// Pick --lanes, --batch, --sync-every and --lr, unless given, for this many GPUs or CPU machines
    #[arg(long, value_name = "N")]
    pub nodes: Option<u32>,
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
    /// Decides the initial weights, the order, the crops and the dropout
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// auto is mixed precision where the job's first workers have it
    #[arg(long, value_parser = precision(), default_value = "auto")]
    pub precision: Auto<Precision>,
}

fn boxes(text: &str) -> Result<(Boxes, Option<Name>), InvalidName> {
    Ok(match text {
        "annotations" => (Boxes::Annotations, None),
        "none" => (Boxes::None, None),
        job => (Boxes::Detected, Some(job.parse()?)),
    })
}
