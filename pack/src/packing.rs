//! The packing pipeline: list, convert, write, settle the splits, publish.

use std::sync::Mutex;

use fieldmark_common::{
    Digest, Name, Store,
    dataset::{self, Dataset, Likeness, Manifest, Report, Split, Version, Writer},
    off_runtime,
};
use tokio::{runtime::Handle, sync::oneshot};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Error, Request, Summary, copies,
    entry::Entry,
    hold_out::HoldOut,
    layout::{self, Listing},
    prepare::{Prepared, prepare},
    source::Source,
    tally::{Tally, notes_on_labels},
    validation,
};

/// Pictures are converted in batches of this many a thread, which bounds the memory.
const BATCH_PER_THREAD: usize = 128;

/// Packs a source and publishes it under its name. `progress` hears `(done, total)` pictures.
///
/// Pictures that were packed under that name before, even by a run that was cut short, stay in
/// their shards. So packing the same content again gives the same digest and writes nothing.
pub async fn pack(
    store: &Store,
    request: Request,
    progress: impl Fn(u64, u64) + Send + Sync + 'static,
) -> Result<Summary, Error> {
    let (_is_wanted, wanted) = oneshot::channel::<()>();
    let (name, packing) = (
        request.name.clone(),
        Packing { store: store.clone(), runtime: Handle::current(), wanted },
    );
    let (digest, manifest, report) = off_runtime(move || packing.run(request, progress)).await?;
    Version::publish(store, &name, digest, &report).await?;
    Ok(Summary::new(&name, digest, &manifest, report))
}

struct Packing {
    store: Store,
    runtime: Handle,
    /// Closes when nobody waits for the result any more.
    wanted: oneshot::Receiver<()>,
}

impl Packing {
    fn run(
        mut self,
        request: Request,
        progress: impl Fn(u64, u64) + Sync,
    ) -> Result<(Digest, Manifest, Report), Error> {
        let source = Source::open(&request.source, &self.store)?;
        let Listing { mut entries, mut report, hint } = layout::read(&source, &request)?;
        // A shuffle that depends on nothing but each picture's own path.
        entries.sort_unstable_by(|a, b| a.image.cmp(&b.image));
        entries.sort_by_cached_key(|entry| xxh3_64(entry.image.as_bytes()));
        let has = |split| {
            entries
                .iter()
                .any(|entry| entry.split.unwrap_or(Split::Train) == split && entry.is_annotated())
        };
        report.held_out = has(Split::Train) && !has(Split::Test);
        let (mut writer, hold_out) =
            self.runtime.block_on(self.open(&request.name, &mut report))?;

        let (journal, rows) = (writer.journal(), entries.iter().map(Entry::rows).sum());
        let (done, total) = (Mutex::new(0), entries.len() as u64);
        let (mut tally, mut likenesses) = (Tally::default(), Vec::with_capacity(entries.len()));
        progress(0, total);
        for batch in entries.chunks(BATCH_PER_THREAD * rayon::current_num_threads()) {
            let results = source.read_each(
                &Vec::from_iter(batch),
                |entry| &entry.image,
                |&entry, bytes| {
                    let prepared = bytes.and_then(|bytes| prepare(entry, bytes, &journal));
                    // Under the lock, so that the count is never seen to go back.
                    let mut done = done.lock().expect("reporting progress does not panic");
                    *done += 1;
                    progress(*done, total);
                    prepared
                },
            );
            if self.wanted.try_recv() == Err(oneshot::error::TryRecvError::Closed) {
                return Err(Error::Abandoned);
            }
            for (entry, result) in batch.iter().zip(results) {
                match result {
                    Ok(Prepared { mut sample, pixels, header, choice }) => {
                        hold_out.iter().for_each(|hold_out| hold_out.place(&mut sample));
                        tally.pack(likenesses.len(), entry, header, &choice);
                        likenesses.push(pixels.likeness);
                        self.runtime.block_on(writer.push(sample, pixels))?;
                    }
                    Err(why) => tally.skip(entry, why)?,
                }
            }
            if !request.keep_going {
                tally.check(rows, hint)?;
            }
        }
        drop(entries);

        report.notes.extend(tally.notes(writer.samples()));
        report.skipped.extend(tally.skipped);
        report.skipped.sort();
        if likenesses.is_empty() {
            let (folder, tried) = (request.source, report.skipped.len());
            return Err(match report.skipped.into_iter().next() {
                Some(first) => Error::NoUsablePictures { folder, tried, first },
                None => Error::NoPictures(folder),
            });
        }
        report.notes.extend(hold_out.as_ref().map(|hold_out| hold_out.balance(writer.samples())));
        let validated =
            request.validation.map(|share| validation::hold_out(writer.samples(), share));
        report.notes.extend(validated);
        report.notes.extend(set_copies_aside(&source, &mut writer, likenesses, hold_out)?);
        let classes = writer.classes();
        report.notes.extend(notes_on_labels(writer.samples(), &classes));
        let (digest, manifest) = self.runtime.block_on(writer.finish())?;
        Ok((digest, manifest, report))
    }

    async fn open(
        &self,
        name: &Name,
        report: &mut Report,
    ) -> Result<(Writer, Option<HoldOut>), Error> {
        let (holds_out, mut current, mut earlier) = (report.held_out, None, None);
        let read = async {
            let version = Version::newest(&self.store, name).await?;
            current = Some(Manifest::load(&self.store, &version.manifest).await?);
            match (version.report(&self.store).await?.held_out, holds_out) {
                (true, true) => earlier = Some(Dataset::load(&self.store, &version.manifest).await?),
                (true, false) => report.notes.push("the source has its own test split now, so the pictures that were held out before are trained on".into()),
                (false, _) => {}
            }
            Ok::<_, dataset::Error>(())
        };
        // A version that is not there or is damaged is simply replaced.
        if let Err(error @ dataset::Error::Store(fieldmark_common::store::Error::Request { .. })) =
            read.await
        {
            return Err(error.into());
        }
        Ok((
            Writer::open(&self.store, name, current.as_ref()).await?,
            holds_out.then(|| HoldOut::after(earlier)),
        ))
    }
}

/// Returns a note for each.
fn set_copies_aside(
    source: &Source,
    writer: &mut Writer,
    likenesses: Vec<Likeness>,
    hold_out: Option<HoldOut>,
) -> Result<Vec<String>, Error> {
    let samples = writer.samples();
    let mut notes = Vec::new();
    let mut pairs = copies::find(source, Split::Train, samples, &likenesses)?;
    // SVMs train on the validation split too.
    pairs.extend(copies::find(source, Split::Validation, samples, &likenesses)?);
    // A new copy of an old picture is not held out after all.
    for &(copy, twin) in &pairs {
        if samples[twin].split == Split::Test
            && hold_out
                .as_ref()
                .is_some_and(|held| held.is_old(&samples[copy]) && !held.is_old(&samples[twin]))
        {
            samples[twin].split = samples[copy].split;
        }
    }
    pairs.retain(|&(copy, twin)| samples[twin].split > samples[copy].split);
    for (copy, twin) in pairs {
        samples[copy].split = Split::Duplicate;
        let (copy, twin) = (&samples[copy], &samples[twin]);
        notes.push(format!(
            "{} is a duplicate of the {} picture {}, so it is kept out of training",
            copy.image, twin.split, twin.image
        ));
    }
    notes.sort();
    Ok(notes)
}
