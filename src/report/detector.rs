//! A detector's curves and worst boxes, and a label job's scores.

use std::collections::HashMap;

use anyhow::Result;
use fieldmark_common::{
    dataset::{Dataset, Sample},
    job::{DetectorScores, Job, Labelled},
    labels::{Found, Label, LabelIndex, Labels},
    spec::{JobSpec, LabelSource},
};
use fieldmark_report::{Detection, Detector, Labelling};
use fieldmark_vision::metrics::precision_recall;
use fieldmark_worker::detection_outcome;

use super::{
    facts::detector_figures,
    photos,
    reader::{Named, Reader, trainer},
};

/// The overlaps at which detectors are scored, strictest first.
const OVERLAPS: [f64; 2] = [0.8, 0.5];

pub async fn scores<'a>(
    reader: &mut Reader<'a>,
    tested: Named<'a>,
    scores: &DetectorScores,
) -> Result<()> {
    let mut detector = Detector {
        name: tested.0.to_string(),
        figures: detector_figures(scores),
        score_by_area: scores.score_by_area.clone(),
        ..Default::default()
    };
    if let Some(test) = tested.1.spec.tests_on()
        && let Some(dataset) = reader.dataset(&test).await?
    {
        let labels = test_labels(reader, tested).await?;
        let labels = HashMap::<_, _>::from_iter(labels.iter().map(|each| (&each.image, each)));
        let samples = dataset.select(test.selection).into_iter();
        let samples = samples.map(|id| &dataset.samples[id as usize]);
        let rows = samples.map(|sample| Some((sample, *labels.get(&sample.image)?)));
        if let Some(mut rows) = rows.collect::<Option<Vec<_>>>() {
            let outcome = |&(sample, label): &(_, _)| detection_outcome(sample, label);
            let outcomes = Vec::from_iter(rows.iter().map(outcome));
            detector.curves = OVERLAPS.map(|iou| (iou, precision_recall(&outcomes, iou))).into();
            rows.retain(|row| outcome(row).iou < OVERLAPS[0]);
            rows.sort_by(|a, b| outcome(a).iou.total_cmp(&outcome(b).iou));
            detector.misses = gallery(reader, &dataset, rows.into_iter()).await?;
        } else {
            reader.note_unkept(tested, "its precision-recall curve and worst boxes");
        }
    }
    reader.page.detector = Some(detector);
    Ok(())
}

/// Those that its test kept, or else those of a job that had it label the same dataset.
async fn test_labels<'a>(reader: &Reader<'a>, tested: Named<'a>) -> Result<Vec<Label>> {
    if let Some(Labels(labels)) = reader.kept(tested).await? {
        return Ok(labels);
    }
    let (detector, _) = trainer(reader.ledger, tested);
    let dataset = tested.1.spec.tests_on().map(|test| test.dataset);
    let is_alike =
        |job: &&Job| job.spec.needs() == Some(detector) && job.spec.datasets().next() == dataset;
    Ok(match reader.ledger.jobs.values().filter(is_alike).find_map(Job::labelled) {
        Some(done) => LabelIndex::labels(reader.store, &done.index).await?,
        None => Vec::new(),
    })
}

pub async fn labels(reader: &mut Reader<'_>, job: &Job, done: &Labelled) -> Result<()> {
    let (labels, mut least_sure) = (LabelIndex::labels(reader.store, &done.index).await?, vec![]);
    if let JobSpec::Label { source: LabelSource::Dataset { pictures, .. }, .. } = &job.spec {
        if let Some(dataset) = reader.dataset(pictures).await? {
            // They are stored by rising score.
            let rows = labels.iter().filter_map(|label| {
                Some((dataset.samples.iter().find(|sample| sample.image == label.image)?, label))
            });
            least_sure = gallery(reader, &dataset, rows).await?;
        }
    } else {
        reader.note("Its pictures were uploaded and are in no dataset, so none is shown.");
    }
    let scores = labels.iter().filter_map(|label| Some(label.found.as_ref().ok()?.score.into()));
    reader.page.labelling = Some(Labelling { scores: scores.collect(), least_sure });
    Ok(())
}

/// The first of `rows` that have a box.
async fn gallery(
    reader: &Reader<'_>,
    dataset: &Dataset,
    rows: impl Iterator<Item = (&Sample, &Label)>,
) -> Result<Vec<Detection>> {
    let rows = rows.filter_map(|(sample, label)| Some((sample, *label.found.as_ref().ok()?)));
    let rows = Vec::from_iter(rows.take(photos::GALLERY));
    let chosen = rows.iter().map(|&(sample, found)| (sample, Some(found.object)));
    let photos = photos::gallery(reader.store, dataset, chosen).await?;
    let detection = |(photo, (sample, Found { object, score, .. })): (_, (&Sample, _))| Detection {
        photo,
        score,
        iou: sample.object.map(|given| given.iou(object)),
    };
    Ok(photos.into_iter().zip(rows).map(detection).collect())
}
