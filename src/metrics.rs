//! `metrics`: a job's curves as a TensorBoard event file.
//!
//! The file is a series of TFRecords, each of one `Event` of TensorFlow's `event.proto`.

use std::{fs, path::Path, time::SystemTime};

use anyhow::{Result, anyhow, ensure};
use fieldmark_common::{Name, Store};
use prost::Message;
use serde_json::json;

use crate::{
    jobs,
    output::{Answer, plural, quoted},
};

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(int64, tag = "2")]
    step: i64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    value: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

pub async fn metrics(store: &Store, name: Name, out: &Path) -> Result<Answer> {
    let job = jobs::current(store, name.clone()).await?;
    ensure!(
        job.kind != "evaluate",
        "{name} is a test; ask for the metrics of the job that trained its model"
    );
    let training = job.training.unwrap_or_default();
    let epochs = training.epoch_losses.len() as u32;
    ensure!(
        epochs > 0,
        "{name} has no epochs: only a network that has begun to train does. `fieldmark report \
         {name}` shows what it has"
    );
    let losses = (1..).zip(training.epoch_losses).map(|(epoch, loss)| ("train/loss", epoch, loss));
    let validations =
        training.validations.into_iter().map(|each| ("validation/top1", each.epoch, each.top1));
    let tests = job.scores.into_iter().flat_map(|scores| {
        let kept = training.best.map_or(epochs, |best| best.epoch);
        [("test/top1", kept, scores.top1), ("test/top5", kept, scores.top5)]
    });
    let wall_time = SystemTime::UNIX_EPOCH.elapsed()?.as_secs_f64();
    let events = losses.chain(validations).chain(tests).map(|(tag, epoch, value)| {
        let value = vec![Scalar { tag: tag.into(), simple_value: Some(value as f32) }];
        Event {
            wall_time,
            step: epoch.into(),
            file_version: None,
            summary: Some(Summary { value }),
        }
    });
    let first = Event { wall_time, file_version: Some("brain.Event:2".into()), ..Event::default() };
    let bytes = Vec::from_iter([first].into_iter().chain(events).flat_map(|event| record(&event)));

    let folder = out.join(name.as_str());
    let file = folder.join("events.out.tfevents.0.fieldmark");
    fs::create_dir_all(&folder)
        .and_then(|()| fs::write(&file, bytes))
        .map_err(|cause| anyhow!("cannot write {}: {cause}", file.display()))?;
    let (epochs, out) = (plural(epochs, "epoch"), quoted(out));
    let text = format!("Wrote {epochs} to {}.\nNext: tensorboard --logdir {out}", file.display());
    Ok(Answer::new(json!({ "job": name, "file": file.to_string_lossy() }), text))
}

/// Its length and then its bytes, each followed by a masked CRC-32C.
fn record(event: &Event) -> Vec<u8> {
    let checked = |bytes: &[u8]| {
        let masked = crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8);
        [bytes, &masked.to_le_bytes()].concat()
    };
    let bytes = event.encode_to_vec();
    [checked(&(bytes.len() as u64).to_le_bytes()), checked(&bytes)].concat()
}
