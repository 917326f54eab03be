//! Training settings from the wire: the one place that knows their defaults and limits.

use fieldmark_imaging::Sampling;
use fieldmark_proto as pb;

use super::{Invalid, parse, unknown, within};
use crate::settings::{Architecture, Boxes, Optimizer, Precision, Schedule, TrainSettings};

pub fn sampling_to_wire(sampling: Sampling) -> i32 {
    i32::from(match sampling {
        Sampling::Uniform => pb::Sampling::Uniform,
        Sampling::Ocs => pb::Sampling::Ocs,
        Sampling::Zoom => pb::Sampling::Zoom,
    })
}

fn sampling_from_wire(value: i32) -> Result<Sampling, Invalid> {
    Ok(match pb::Sampling::try_from(value).map_err(|_| unknown("Sampling", value))? {
        pb::Sampling::Uniform => Sampling::Uniform,
        pb::Sampling::Ocs => Sampling::Ocs,
        pb::Sampling::Zoom | pb::Sampling::Unspecified => Sampling::Zoom,
    })
}

/// Four lanes while each keeps the 8 images that batch norm needs, then lanes of about 32.
fn default_lanes(batch: u32) -> u32 {
    (batch / 8).clamp(1, 4).max(batch / 32)
}

impl TryFrom<pb::TrainSettings> for TrainSettings {
    type Error = Invalid;

    fn try_from(given: pb::TrainSettings) -> Result<Self, Invalid> {
        let model = Architecture::from_wire(given.model)?.unwrap_or(Architecture::DEFAULT);
        // AlexNet follows Krizhevsky et al. (2012); the ResNets a fine-tuning recipe.
        let (optimizer, schedule, epochs, batch, smoothing) = match model {
            Architecture::Alexnet => (Optimizer::Sgd, Schedule::Steps, 90, 128, 0.0),
            _ => (Optimizer::Adamw, Schedule::OneCycle, 20, 32, 0.1),
        };
        let optimizer = Optimizer::from_wire(given.optimizer)?.unwrap_or(optimizer);
        let (lr, decay) = match (optimizer, model) {
            (Optimizer::Adamw, Architecture::Alexnet) => (1e-4, 0.05),
            (Optimizer::Adamw, _) => (1e-3, 0.05),
            (Optimizer::Sgd, Architecture::Alexnet) => (0.01, 5e-4),
            (Optimizer::Sgd, _) => (0.1, 5e-4),
        };
        let batch = within("batch", given.batch.unwrap_or(batch), 1..=65_536)?;
        let lanes = given.lanes.unwrap_or(default_lanes(batch));
        let lr = given.lr.unwrap_or(lr);
        if !(lr > 0.0 && (lr as f32).is_finite()) {
            return Err(Invalid(format!("lr must be a finite number above 0, not {lr:?}")));
        }
        let boxes = Boxes::from_wire(given.boxes)?.unwrap_or(Boxes::Annotations);
        if (boxes == Boxes::Detected) != given.label_job.is_some() {
            return Err(Invalid("label_job goes with detected boxes, and only with them".into()));
        }
        let smoothing = given.label_smoothing.unwrap_or(smoothing);
        Ok(Self {
            model,
            weights: given.weights.map(|digest| parse("weights", &digest)).transpose()?,
            sampling: sampling_from_wire(given.sampling)?,
            boxes,
            label_job: given.label_job.map(|job| parse("label_job", &job)).transpose()?,
            size: within("size", given.size.unwrap_or(224), 32..=1024)?,
            epochs: within("epochs", given.epochs.unwrap_or(epochs), 1..=10_000)?,
            batch,
            lanes: within("lanes (at most one an image of the batch)", lanes, 1..=batch)?,
            sync_every: within(
                "sync-every",
                given.sync_every.unwrap_or(1),
                1..=TrainSettings::MOST_LOCAL_STEPS,
            )?,
            optimizer,
            lr,
            schedule: Schedule::from_wire(given.schedule)?.unwrap_or(schedule),
            weight_decay: within("weight-decay", given.weight_decay.unwrap_or(decay), 0.0..=10.0)?,
            label_smoothing: within("label-smoothing", smoothing, 0.0..=1.0)?,
            seed: given.seed,
            precision: Precision::from_wire(given.precision)?,
        })
    }
}

impl TrainSettings {
    /// A lane's sum is kept in bf16, whose 8 bits would lose further steps.
    pub const MOST_LOCAL_STEPS: u32 = 256;

    /// The settings of a job that trains on this many pictures.
    ///
    /// With `nodes`, each gets a lane. A round is as long as hides a GPU's exchange through S3, 32
    /// steps of 64 images, unless that would leave the job under 100 rounds to learn in.
    pub fn resolve(given: pb::TrainSettings, pictures: u64) -> Result<Self, Invalid> {
        let nodes = within("nodes", given.nodes.unwrap_or(1), 1..=1024)?;
        if nodes == 1 {
            return given.try_into();
        }
        let usual =
            Self::try_from(pb::TrainSettings { batch: None, lanes: None, ..given.clone() })?;
        let lanes = given.lanes.unwrap_or(nodes);
        let round = (pictures * u64::from(usual.epochs) / 100).min(u32::MAX.into()) as u32;
        let power_of_two = |most: u32| 1 << most.max(1).ilog2();
        let lane = power_of_two(round / lanes.max(1) / 8).clamp(8, 64);
        let batch = given.batch.unwrap_or(lanes.saturating_mul(lane));
        let growth = (f64::from(batch) / f64::from(usual.batch)).sqrt().clamp(1.0, 4.0);
        Self::try_from(pb::TrainSettings {
            lanes: Some(lanes),
            batch: Some(batch),
            sync_every: given.sync_every.or(Some(power_of_two(round / batch.max(1)).min(32))),
            lr: given.lr.or(Some(usual.lr * growth)),
            ..given
        })
    }

    /// The settings of a CNN detector that trains on this many pictures.
    pub fn of_detector(given: pb::TrainSettings, pictures: u64) -> Result<Self, Invalid> {
        if given.sampling != 0 || given.boxes != 0 {
            return Err(Invalid("a detector takes no sampling and no boxes setting".into()));
        }
        // Few pictures need more passes to make the same number of steps.
        let epochs = (32_000 / pictures.max(1)).clamp(6, 60) as u32;
        let (size, epochs) = (given.size.or(Some(128)), given.epochs.or(Some(epochs)));
        Self::resolve(pb::TrainSettings { size, epochs, ..given }, pictures)
    }
}

impl From<TrainSettings> for pb::TrainSettings {
    fn from(settings: TrainSettings) -> Self {
        Self {
            model: settings.model.into(),
            weights: settings.weights.map(|digest| digest.to_string()),
            sampling: sampling_to_wire(settings.sampling),
            boxes: settings.boxes.into(),
            label_job: settings.label_job.map(|job| job.to_string()),
            size: Some(settings.size),
            epochs: Some(settings.epochs),
            batch: Some(settings.batch),
            lanes: Some(settings.lanes),
            sync_every: Some(settings.sync_every),
            optimizer: settings.optimizer.into(),
            lr: Some(settings.lr),
            schedule: settings.schedule.into(),
            weight_decay: Some(settings.weight_decay),
            label_smoothing: Some(settings.label_smoothing),
            seed: settings.seed,
            precision: settings.precision.map_or(0, Into::into),
            nodes: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_survive_the_wire() {
        let given = pb::TrainSettings { model: Architecture::Alexnet.into(), ..Default::default() };
        let settings = TrainSettings::try_from(given).unwrap();
        assert_eq!((settings.optimizer, settings.batch, settings.lr), (Optimizer::Sgd, 128, 0.01));
        let sent = pb::TrainSettings::from(settings.clone());
        assert_eq!(TrainSettings::try_from(sent).unwrap(), settings);
    }

    #[test]
    fn default_lanes_depend_on_the_batch_alone() {
        assert_eq!([1, 8, 16, 32, 64, 256].map(default_lanes), [1, 1, 2, 4, 4, 8]);
    }

    #[test]
    fn nodes_get_a_lane_each_and_rounds_as_long_as_the_set_allows() {
        let picked = |nodes, pictures, batch| {
            let given = pb::TrainSettings { nodes: Some(nodes), batch, ..Default::default() };
            let TrainSettings { lanes, batch, sync_every, lr, .. } =
                TrainSettings::resolve(given, pictures).unwrap();
            (lanes, batch, sync_every, lr)
        };
        assert_eq!(picked(1, 157_023, None), (4, 32, 1, 0.001));
        assert_eq!(picked(8, 157_023, None), (8, 512, 32, 0.004));
        assert_eq!(picked(64, 157_023, None), (64, 2048, 8, 0.004));
        assert_eq!(picked(8, 157_023, Some(128)), (8, 128, 32, 0.002));
        assert_eq!(picked(4, 100, None), (4, 32, 1, 0.001));
    }

    #[test]
    fn impossible_settings_are_refused_by_name() {
        let none = pb::TrainSettings::default;
        for (field, given) in [
            ("batch", pb::TrainSettings { batch: Some(0), ..none() }),
            ("lanes", pb::TrainSettings { lanes: Some(33), ..none() }),
            ("sync-every", pb::TrainSettings { sync_every: Some(0), ..none() }),
            ("lr", pb::TrainSettings { lr: Some(f64::NAN), ..none() }),
            ("weights", pb::TrainSettings { weights: Some("../x".into()), ..none() }),
            ("Architecture", pb::TrainSettings { model: 99, ..none() }),
        ] {
            let refusal = TrainSettings::try_from(given).unwrap_err().to_string();
            assert!(refusal.starts_with(field), "{refusal}");
        }
    }
}
