//! What a classifier's sampler does with a few of its training pictures. The windows and the crops
//! come from the code that training uses.

use std::collections::HashMap;

use anyhow::Result;
use fieldmark_common::{
    dataset::Sample, job::Job, labels::LabelIndex, settings::Boxes, spec::TrainSpec,
};
use fieldmark_imaging::{CropSpec, Cropper, Picture, PixelBox, Size};
use fieldmark_report::{Sampled, Sampler, heat_map};

use super::{photos, reader::Reader};

const EXAMPLES: usize = 3;
const CROPS: u64 = 8;
const CROP_SIDE: u32 = 128;
/// Enough for a standard error under one percentage point.
const DRAWS: u64 = 4000;

pub async fn examples(reader: &mut Reader<'_>, spec: &TrainSpec) -> Result<()> {
    let Some(mut dataset) = reader.dataset(&spec.pictures).await? else { return Ok(()) };
    let (settings, mut detected) = (&spec.settings, HashMap::new());
    if settings.view_boxes() == Boxes::None {
        dataset.samples.iter_mut().for_each(|sample| sample.object = None);
    } else if let Some(labeller) = &settings.label_job {
        let Some(done) = reader.ledger.jobs.get(labeller).and_then(Job::labelled) else {
            return Ok(());
        };
        detected = LabelIndex::boxes(reader.store, &done.index).await?;
    }
    // Packing has shuffled them, so the first are as good as any, and share a shard.
    let ids = dataset.select(spec.pictures.selection).into_iter().take(EXAMPLES);
    let samples = Vec::from_iter(ids.map(|id| &dataset.samples[id as usize]));
    let jpegs = photos::fetch(reader.store, &dataset, &samples).await?;
    let examples = samples.into_iter().zip(jpegs).zip(0..).map(|((sample, jpeg), nth)| {
        let detected = detected.get(&sample.fingerprint).filter(|_| sample.object.is_none());
        example(settings.crop(), sample, &jpeg, detected.copied(), nth * DRAWS)
    });
    let (name, examples) = (settings.sampling.to_string(), examples.collect::<Result<_>>()?);
    reader.page.sampler = Some(Sampler { name, draws: DRAWS, examples });
    Ok(())
}

fn example(
    spec: CropSpec,
    sample: &Sample,
    jpeg: &[u8],
    detected: Option<PixelBox>,
    first_seed: u64,
) -> Result<Sampled> {
    let object = sample.object.or(detected).map(|b| b.scaled(sample.original, sample.packed));
    let small = photos::small(sample, jpeg)?;
    let scale = f64::from(small.size().longer()) / f64::from(sample.packed.longer());
    let window = |seed| spec.training_window(sample.packed, object, seed).map(|edge| edge * scale);
    let windows = Vec::from_iter((first_seed..first_seed + DRAWS).map(window));
    let map = heat_map(small.pixels(), small.size().width as usize, &windows);

    let (mut cropper, size) = (Cropper::default(), Size::new(spec.side, spec.side));
    let crops = (first_seed..first_seed + CROPS).map(|seed| {
        let mut pixels = vec![0; spec.bytes()];
        cropper.training_crop(spec, jpeg, object, seed, &mut pixels)?;
        photos::encoded(&Picture::from_rgb(size, pixels)?.resized(size.within(CROP_SIDE))?)
    });
    Ok(Sampled {
        crops: crops.collect::<Result<_>>()?,
        map: photos::encoded(&Picture::from_rgb(small.size(), map)?)?,
        photo: photos::photo(sample, &small, detected)?,
    })
}
