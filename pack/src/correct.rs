//! Takes corrected boxes into a dataset. Only its index is written anew.

use std::{collections::HashMap, path::Path};

use fieldmark_common::{
    Digest, Name, Store,
    dataset::{self, Dataset, Version, store_index},
    labels::Label,
};

use crate::{
    Error, Summary,
    layout::{csv, paths::Paths},
    source::Source,
    summary::note_on,
};

/// A label job's result, and the version of the dataset that it is on.
pub struct Labelling {
    pub dataset: Digest,
    pub labels: Vec<Label>,
}

/// Publishes as `name` the labelled dataset with each box of `file` that is not the detector's own.
/// Earlier corrections under that name are kept. Also returns how many boxes the file changed.
pub async fn correct(
    store: &Store,
    labelling: Labelling,
    file: &Path,
    name: &Name,
) -> Result<(Summary, u64), Error> {
    let mut dataset = Dataset::load(store, &labelling.dataset).await?;
    match Version::newest(store, name).await {
        Ok(earlier) => match Dataset::load(store, &earlier.manifest).await? {
            earlier if earlier.manifest.shards == dataset.manifest.shards => dataset = earlier,
            _ => return Err(Error::OtherPictures(name.clone())),
        },
        Err(dataset::Error::Unknown { .. }) => {}
        Err(error) => return Err(error.into()),
    }
    let Dataset { manifest, mut samples } = dataset;
    let pictures = Source::of_names(samples.iter().map(|sample| sample.image.clone()));
    let given = pictures.annotations(file)?;
    let ([table], false) = (&given.files[..], file.is_dir()) else {
        return Err(Error::NoBoxes(file.into()));
    };
    let mut listing = csv::read_file(&given, table, &mut Paths::new(&pictures))?;
    listing.merge()?;
    let detected = HashMap::<_, _>::from_iter(
        labelling
            .labels
            .into_iter()
            .filter_map(|label| Some((label.image, label.found.ok()?.object))),
    );
    let positions =
        HashMap::<_, _>::from_iter(samples.iter().map(|sample| sample.image.clone()).zip(0..));

    let (mut changed, mut boxless) = (0, Vec::new());
    for entry in &listing.entries {
        let image = &entry.image;
        let Some(given) = entry.objects.first() else {
            boxless.push(image);
            continue;
        };
        if let Some(other) = entry.objects.iter().find(|other| other.numbers != given.numbers) {
            return Err(other.place.error(format!("{image} has another box at {}", given.place)));
        }
        let position: Option<&usize> = positions.get(image);
        let sample = &mut samples[*position
            .ok_or_else(|| given.place.error(format!("the dataset has no picture {image}")))?];
        let object = given
            .fit(sample.original)
            .map_err(|fault| given.place.error(format!("the box {fault}")))?;
        if detected.get(image) != Some(&object) && sample.object.replace(object) != Some(object) {
            changed += 1;
        }
    }
    if boxless.len() == listing.entries.len() {
        return Err(Error::NoBoxes(file.into()));
    }
    let notes = Vec::from_iter(note_on("rows with no box change nothing", boxless));
    let report = dataset::Report { layout: "corrections".into(), notes, ..Default::default() };
    let (digest, manifest) = store_index(store, manifest.classes, manifest.shards, samples).await?;
    Version::publish(store, name, digest, &report).await?;
    Ok((Summary::new(name, digest, &manifest, report), changed))
}
