//! The tasks of a label job: a label for each picture, and then all of them in pages.

use fieldmark_common::{
    Blob,
    document::Document,
    job::Labelled,
    labels::{Batch, Label, LabelIndex, Labels, PAGE},
    layout,
    task::Output,
};
use futures::{StreamExt, TryStreamExt};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    detector::Detector,
    fault::Fault,
    machine::{Lease, Machine, Remainder},
    mapper::Item,
};

pub fn of_items(detector: &mut Detector, items: &[Item]) -> Result<Labels, Fault> {
    let files =
        Vec::from_iter(items.iter().map(|item| (&item.jpeg[..], Some(item.sample.original))));
    let labels =
        items.iter().zip(detector.detect(&files)?).map(|(Item { sample, class, .. }, found)| {
            Label {
                image: sample.image.clone(),
                class: class.map(Into::into),
                fingerprint: sample.fingerprint,
                found: found.map_err(|cause| cause.to_string()),
            }
        });
    Ok(Labels(labels.collect()))
}

pub fn of_batch(machine: &Machine, detector: &mut Detector, batch: &Blob) -> Result<Labels, Fault> {
    let bytes = machine.runtime.block_on(batch.read(&machine.store))?;
    let Batch(pictures) = Batch::decode(&batch.key(), &bytes)?;
    let files = Vec::from_iter(pictures.iter().map(|&(_, file)| (file, None)));
    let labels =
        pictures.iter().zip(detector.detect(&files)?).map(|(&(name, file), found)| Label {
            image: name.into(),
            class: None,
            fingerprint: xxh3_64(file),
            found: found.map_err(|cause| cause.to_string()),
        });
    Ok(Labels(labels.collect()))
}

pub fn collect(machine: &Machine, lease: &Lease, parts: Vec<Labels>) -> Remainder {
    let mut labels = Vec::from_iter(parts.into_iter().flat_map(|Labels(part)| part));
    let score = |label: &Label| label.found.as_ref().map_or(-1.0, |found| found.score);
    labels.sort_by(|a, b| score(a).total_cmp(&score(b)).then_with(|| a.image.cmp(&b.image)));
    let (images, failed) =
        (labels.len() as u64, labels.iter().filter(|label| label.found.is_err()).count() as u64);
    let pages = Vec::from_iter(labels.chunks(PAGE).map(|page| Labels(page.to_vec()).encode()));
    let (store, Lease { job, task }) = (machine.store.clone(), lease.clone());
    Box::pin(async move {
        let write =
            |file: String, bytes| Blob::write(&store, layout::product(&job, task, &file), bytes);
        let pages = futures::stream::iter(pages)
            .enumerate()
            .map(|(number, page)| write(format!("labels-{number}.json"), page));
        let index = LabelIndex { pages: pages.buffered(16).try_collect().await? };
        Ok(Output::Labelled(Labelled {
            index: write("labels.json".into(), index.encode()).await?,
            images,
            failed,
        }))
    })
}
