//! The packing pipeline: list, settle the splits and the order, convert, write, publish.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::Mutex,
};

use fieldmark_common::{
    Store,
    dataset::{NewSample, Report, Skipped, Split, Version, Writer},
};
use rayon::prelude::*;
use tokio::sync::mpsc;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Error, Request, Summary,
    entry::Entry,
    layout::{self, Listing},
    prepare::{Prepared, fingerprint, prepare},
    source::Source,
    summary::note_on,
};

/// Pictures are converted in batches of this many a thread, and at most [`BATCHES_AHEAD`] wait to
/// be written, which bounds the memory.
const BATCH_PER_THREAD: usize = 64;
const BATCHES_AHEAD: usize = 2;
const HOLD_OUT_ONE_IN: u64 = 10;

/// Packs a source and publishes it under its name. `progress` hears `(done, total)` pictures.
///
/// Packing the same content again gives the same digest and writes nothing.
pub async fn pack(
    store: &Store,
    request: Request,
    progress: impl Fn(u64, u64) + Send + Sync + 'static,
) -> Result<Summary, Error> {
    let Request { source, annotations, name } = request;
    let (folder, store_folder) = (source.clone(), store.folder().map(Path::to_owned));
    let (sender, mut batches) = mpsc::channel(BATCHES_AHEAD);
    let converting = fieldmark_common::off_runtime(move || -> Result<Report, Error> {
        let source = Source::walk(&source, store_folder.as_deref())?;
        let mut listing = layout::read(&source, annotations.as_deref())?;
        let root = source.into_root();
        hold_out(&root, &mut listing);
        // A shuffle that depends on nothing but each picture's own path.
        listing.entries.sort_unstable_by(|a, b| a.image.cmp(&b.image));
        listing.entries.sort_by_cached_key(|entry| (entry.split, xxh3_64(entry.image.as_bytes())));
        Ok(convert(&root, listing, &progress, &sender))
    });

    let mut writer = Writer::new(store);
    while let Some(batch) = batches.recv().await {
        for sample in batch {
            writer.push(sample).await?;
        }
    }
    let report = converting.await?;
    if writer.is_empty() {
        let tried = report.skipped.len();
        return Err(match report.skipped.into_iter().next() {
            Some(first) => Error::NoUsablePictures { folder, tried, first },
            None => Error::NoPictures(folder),
        });
    }
    let (digest, manifest) = writer.finish().await?;
    Version::publish(store, &name, digest, &report).await?;
    Ok(Summary::new(&name, digest, &manifest, report))
}

/// Makes a test split if there is none to score on. Choosing by content keeps copies of a file
/// together, and no picture changes sides when others are added or renamed.
fn hold_out(root: &Path, Listing { entries, report }: &mut Listing) {
    let annotated = |split| move |entry: &Entry| entry.split == split && entry.is_annotated();
    if entries.iter().any(annotated(Split::Test)) || !entries.iter().any(annotated(Split::Train)) {
        return;
    }
    let held = entries
        .par_iter_mut()
        .filter(|entry| annotated(Split::Train)(entry))
        .filter(|entry| fingerprint(root, entry).is_ok_and(|hash| hash % HOLD_OUT_ONE_IN == 0))
        .map(|entry| entry.split = Split::Test)
        .count();
    report.notes.push(match held {
        0 => "there is no test split, and too few pictures to hold out a tenth".into(),
        _ => format!(
            "there was no test split, so about a tenth of the training pictures ({held}) were held \
             out as one, chosen by their content"
        ),
    });
}

/// Sends the usable pictures in order, stopping early if nobody is listening any more.
fn convert(
    root: &Path,
    Listing { entries, mut report }: Listing,
    progress: &(impl Fn(u64, u64) + Sync),
    batches: &mpsc::Sender<Vec<NewSample>>,
) -> Report {
    let (done, total) = (Mutex::new(0), entries.len() as u64);
    let (mut faults, mut packed) = (Vec::new(), Vec::new());
    progress(0, total);
    for batch in entries.chunks(BATCH_PER_THREAD * rayon::current_num_threads()) {
        let results = batch.par_iter().with_max_len(1).map(|entry| prepare(root, entry));
        let results = results.inspect(|_| {
            // Under the lock, so that the count is never seen to go back.
            let mut done = done.lock().expect("reporting progress does not panic");
            *done += 1;
            progress(*done, total);
        });
        let mut samples = Vec::with_capacity(batch.len());
        for (entry, result) in batch.iter().zip(results.collect::<Vec<_>>()) {
            match result {
                Ok(Prepared { sample, fault }) => {
                    faults.extend(entry.object.as_ref().zip(fault).map(|found| (entry, found)));
                    packed.push(entry);
                    samples.push(sample);
                }
                Err(why) => {
                    let (file, reason) = (entry.image.clone(), why.to_string());
                    report.skipped.push(Skipped { file, reason });
                }
            }
        }
        if batches.blocking_send(samples).is_err() {
            break;
        }
    }
    faults.sort_by_key(|(_, (given, _))| &given.place);
    report.notes.extend(faults.into_iter().map(|(entry, (given, fault))| {
        let (place, image, [x1, y1, x2, y2]) = (&given.place, &entry.image, given.corners);
        format!("{place}: the box {x1},{y1},{x2},{y2} {fault}; {image} is packed without a box")
    }));
    report.notes.extend(notes_on_labels(&packed));
    report.skipped.sort();
    report
}

/// Points out labels that are legal but probably not what was meant.
fn notes_on_labels(packed: &[&Entry]) -> impl Iterator<Item = String> + use<> {
    let mut trained: BTreeMap<&str, bool> = BTreeMap::new();
    let mut unlabelled = BTreeSet::new();
    for entry in packed {
        if let Some(class) = &entry.class {
            *trained.entry(class).or_default() |= entry.split == Split::Train;
        } else {
            unlabelled.insert(&entry.image);
        }
    }
    let mut spellings = BTreeMap::new();
    let twins = trained.keys().filter_map(|class| {
        let plain = class.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
        spellings.insert(plain, class).map(|other| format!("{other:?} beside {class:?}"))
    });
    let untrained = trained.iter().filter(|(_, trained)| !**trained).map(|(class, _)| class);
    let notes = [
        note_on("packed with no label", unlabelled),
        note_on("separate classes that differ only in letter case or spacing", twins),
        note_on("classes with no training pictures", untrained),
        note_on("there is only one class", trained.keys().filter(|_| trained.len() == 1)),
    ];
    notes.into_iter().flatten()
}
