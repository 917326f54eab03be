//! What an export says of its model. It is the same for either format, so one folder can hold both.

use std::collections::BTreeMap;

use fieldmark_common::{
    Digest, Name,
    document::Document,
    settings::{Boxes, SvmSettings, TrainSettings},
};
use fieldmark_imaging::{Sampling, ZOOM_TEST_SCALE};
use fieldmark_worker::{PIXEL_DEVIATION, PIXEL_MEAN};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Serialize, Deserialize)]
pub struct Description {
    /// The job that trained it.
    pub name: Name,
    /// In the order of the logits. A detector has none.
    pub classes: Vec<String>,
    pub network: Option<Network>,
    pub svm: Option<Svm>,
    pub detector: Option<Detector>,
    /// Whether it was trained around annotated boxes, and so has no detector to find others.
    pub needs_given_boxes: bool,
    /// Of each file but the network's.
    pub sha256: BTreeMap<String, Digest>,
}

impl Document for Description {
    const FORMAT: u32 = 1;
}

#[derive(Serialize, Deserialize)]
pub struct Network {
    /// For other programs, as are the test views. Both follow from the settings.
    input: Value,
    test_views: Value,
    pub settings: TrainSettings,
    /// Of the tensors' values, in the order of their names.
    pub tensors_sha256: Digest,
}

#[derive(Serialize, Deserialize)]
pub struct Svm {
    pub settings: SvmSettings,
    /// What a backbone that a job trained was trained with.
    pub backbone: Option<TrainSettings>,
    /// The version of what the backbone was shown of a picture.
    pub views: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Detector {
    /// What a CNN was trained with; `None` for Regionlets.
    pub network: Option<TrainSettings>,
}

impl Network {
    pub fn new(settings: TrainSettings, tensors_sha256: Digest) -> Self {
        // As they are written in the source, not as their nearest f32.
        let decimal = |value: f32| value.to_string().parse::<Value>().expect("it is finite");
        let input = json!({
            "layout": "NCHW",
            "channels": "RGB",
            "side": settings.size,
            "divide_by": 255,
            "mean": PIXEL_MEAN.map(decimal),
            "std": PIXEL_DEVIATION.map(decimal),
        });
        let is_zoom = settings.sampling == Sampling::Zoom;
        let test_views = json!({
            "sampling": settings.sampling,
            "uses_box": settings.view_boxes() != Boxes::None,
            "window_scale": is_zoom.then_some(ZOOM_TEST_SCALE),
            "shorter_side": (!is_zoom).then(|| settings.crop().shorter_side()),
            "resize": "bilinear, antialiased",
            "mirrors": true,
            "combine": "mean of softmax",
        });
        Self { input, test_views, settings, tensors_sha256 }
    }
}
