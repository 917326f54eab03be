//! Compares predictions with labels, and detections with boxes. Classes are matched by name, so a
//! model can be tested on another dataset than its own.

use std::collections::BTreeMap;

use bytes::Bytes;
use fieldmark_common::{
    dataset::{Sample, Selection},
    job::{DetectorScores, Scores},
    labels::{Label, Labels},
    layout,
    model::ClassifierCard,
    settings::Boxes,
    task::{MapWork, Output},
};
use fieldmark_vision::metrics::{self, Outcome};

use crate::{
    fault::Fault,
    machine::{Lease, Machine, Remainder},
    mapper::Selected,
    predict::Predictions,
};

/// Pairs each picture with its row.
fn paired<T>(
    test: &Selected,
    rows: impl Iterator<Item = T>,
) -> Result<impl Iterator<Item = (&Sample, T)>, Fault> {
    let rows = Vec::from_iter(rows);
    if rows.len() == test.samples().len() {
        Ok(test.samples().zip(rows))
    } else {
        Err(Fault::OutOfStep)
    }
}

/// Stores what the model said of each picture, for reports, and only then gives its scores.
pub fn keep(
    machine: &Machine,
    lease: &Lease,
    work: &MapWork,
    answers: Bytes,
    scores: Output,
) -> Result<Remainder, Fault> {
    let (card, test) = work.model.as_ref().zip(work.pictures.as_ref()).ok_or(Fault::OutOfStep)?;
    let (store, key) = (machine.store.clone(), layout::answers(&lease.job, card, test));
    Ok(Box::pin(async move {
        store.put(&key, answers).await?;
        Ok(scores)
    }))
}

/// For a sample that has a box. A picture that could not be read is a miss.
pub fn detection_outcome(sample: &Sample, label: &Label) -> Outcome {
    let truth = sample.object.expect("only boxed samples are tested");
    let (score, iou) =
        label.found.as_ref().map_or((0.0, 0.0), |found| (found.score, found.object.iou(truth)));
    Outcome { score, iou, relative_area: truth.area() as f64 / sample.original.area() as f64 }
}

pub fn of_detector(work: &MapWork, test: &Selected, labels: &Labels) -> Result<Output, Fault> {
    let outcome = |(sample, label)| detection_outcome(sample, label);
    let outcomes = Vec::from_iter(paired(test, labels.0.iter())?.map(outcome));
    Ok(Output::DetectorScores(DetectorScores {
        images: outcomes.len() as u64,
        ap80: metrics::average_precision(&outcomes, 0.8),
        ap50: metrics::average_precision(&outcomes, 0.5),
        ap80_11_point: metrics::eleven_point_precision(&outcomes, 0.8),
        hit_rate: metrics::hit_rate(&outcomes, 0.8),
        score_by_area: metrics::score_by_area(&outcomes),
        score_area_correlation: (outcomes.len() > 1)
            .then(|| metrics::score_area_correlation(&outcomes)),
        held_out: work.pictures.is_some_and(|test| test.selection == Selection::HeldOut),
    }))
}

pub fn of_classifier(
    work: &MapWork,
    card: &ClassifierCard,
    test: &Selected,
    predictions: &Predictions,
) -> Result<Output, Fault> {
    let answers = paired(test, predictions.0.iter())?.map(|(sample, prediction)| {
        let class = test.dataset().class(sample).expect("only labelled samples are tested");
        let named = |&guess: &u32| card.classes()[guess as usize] == class;
        Answer {
            class,
            rank: prediction.top5.iter().position(named),
            is_known: card.classes().binary_search_by(|known| known.as_str().cmp(class)).is_ok(),
            boxes: match card.view_boxes() {
                _ if work.without_boxes => Boxes::None,
                Boxes::Annotations if sample.object.is_none() => Boxes::None,
                boxes => boxes,
            },
        }
    });
    Ok(Output::Scores(tally(&Vec::from_iter(answers))))
}

struct Answer<'a> {
    class: &'a str,
    /// Where the true class came among the five guesses.
    rank: Option<usize>,
    is_known: bool,
    /// What placed its views.
    boxes: Boxes,
}

fn tally(answers: &[Answer]) -> Scores {
    let count = |test: fn(&&Answer) -> bool| answers.iter().filter(test).count() as u64;
    let mut classes = BTreeMap::<&str, (f64, f64)>::new();
    for answer in answers {
        let (right, all) = classes.entry(answer.class).or_default();
        *right += f64::from(answer.rank == Some(0));
        *all += 1.0;
    }
    let accuracies = classes.values().map(|(right, all)| right / all);
    Scores {
        images: answers.len() as u64,
        top1: count(|answer| answer.rank == Some(0)) as f64 / answers.len() as f64,
        top5: count(|answer| answer.rank.is_some()) as f64 / answers.len() as f64,
        mean_class_accuracy: accuracies.sum::<f64>() / classes.len() as f64,
        true_boxes: count(|answer| answer.boxes == Boxes::Annotations),
        detected_boxes: count(|answer| answer.boxes == Boxes::Detected),
        unknown_class_images: count(|answer| !answer.is_known),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_class_accuracy_weighs_classes_and_top1_weighs_images() {
        let answer =
            |class, rank| Answer { class, rank, is_known: class != "new", boxes: Boxes::None };
        let scores = tally(&[
            answer("a", Some(0)),
            answer("a", Some(0)),
            answer("b", Some(4)),
            answer("new", None),
        ]);
        assert_eq!((scores.images, scores.top1, scores.top5), (4, 0.5, 0.75));
        assert_eq!((scores.mean_class_accuracy, scores.unknown_class_images), (1.0 / 3.0, 1));
    }
}
