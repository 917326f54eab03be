//! What a page can say of one job.

use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::Value;
use serde::{Serialize, Serializer};

use crate::{Answers, KernelWeights};

#[derive(Default, Serialize)]
pub struct Job {
    pub name: String,
    /// What it is, in a few words.
    pub summary: String,
    /// Its few headline scores.
    pub figures: Vec<Fact>,
    /// Its settings, and what it was trained and tested on.
    pub facts: Vec<Fact>,
    /// Why something is missing, or should be read with care. Backticks enclose a command.
    pub notes: Vec<String>,
    /// Equal for jobs that were tested on the same pictures.
    pub test_set: Option<String>,
    /// The mean training loss of each epoch.
    pub losses: Vec<f64>,
    /// `[epoch, top-1]` on the validation split.
    pub accuracies: Vec<[f64; 2]>,
    /// What ranks it among others.
    #[serde(skip)]
    pub validated: Option<Validated>,
    #[serde(skip)]
    pub answers: Option<Answers>,
    /// Worst first.
    pub mistakes: Vec<Mistake>,
    pub sampler: Option<Sampler>,
    pub detector: Option<Detector>,
    #[serde(skip)]
    pub kernels: Option<KernelWeights>,
    pub labelling: Option<Labelling>,
}

pub struct Validated {
    /// Equal for jobs that were validated on the same pictures.
    pub set: String,
    pub top1: f64,
}

#[derive(Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub value: String,
}

/// A JPEG file, which the page holds as a data URL.
pub struct Jpeg(pub Vec<u8>);

impl Serialize for Jpeg {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Base 64 has no character that ends an attribute, and escaping its slashes would swell it.
        let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(&self.0));
        Value::from_safe_string(url).serialize(serializer)
    }
}

#[derive(Serialize)]
pub struct Photo {
    /// Its file's name.
    pub image: String,
    pub jpeg: Jpeg,
    /// The width and height in whose pixels the boxes are, as `[left, top, right, bottom]`.
    pub size: [u32; 2],
    pub given: Option<[u32; 4]>,
    pub detected: Option<[u32; 4]>,
}

#[derive(Serialize)]
pub struct Mistake {
    pub photo: Photo,
    pub truth: String,
    pub guess: String,
    /// That of the guess.
    pub probability: Option<f32>,
}

#[derive(Serialize)]
pub struct Sampler {
    pub name: String,
    /// How many crops each map is of.
    pub draws: u64,
    pub examples: Vec<Sampled>,
}

#[derive(Serialize)]
pub struct Sampled {
    pub photo: Photo,
    /// Of [`heat_map`](crate::heat_map)'s pixels.
    pub map: Jpeg,
    pub crops: Vec<Jpeg>,
}

#[derive(Default, Serialize)]
pub struct Detector {
    /// The job that scored it.
    pub name: String,
    pub figures: Vec<Fact>,
    /// The mean score in each group of objects, smallest first.
    pub score_by_area: Vec<f64>,
    /// The overlap that a hit needs, and `[recall, precision]` by rising recall.
    #[serde(skip)]
    pub curves: Vec<(f64, Vec<[f64; 2]>)>,
    /// Worst first.
    pub misses: Vec<Detection>,
}

#[derive(Serialize)]
pub struct Detection {
    pub photo: Photo,
    pub score: f32,
    /// With the given box.
    pub iou: Option<f64>,
}

#[derive(Serialize)]
pub struct Labelling {
    /// One a picture, from 0 to 1.
    #[serde(skip)]
    pub scores: Vec<f64>,
    pub least_sure: Vec<Detection>,
}
