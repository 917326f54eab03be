//! Compares predictions with labels. Classes are matched by name, so a model can be tested on
//! another dataset than its own.

use std::collections::BTreeMap;

use fieldmark_common::{
    Blob, Store,
    dataset::Dataset,
    job::{Scores, Test},
    model::ModelCard,
    settings::Boxes,
    task::Output,
};
use fieldmark_imaging::Sampling;
use futures::{StreamExt, TryStreamExt};

use crate::{
    fault::Fault,
    loader::labelled,
    predict::{Prediction, Predictions, read},
};

pub async fn score(store: Store, test: Test, parts: Vec<Blob>) -> Result<Output, Fault> {
    let card: ModelCard = read(&store, &test.model).await?;
    let dataset = Dataset::load(&store, &test.dataset).await?;
    let store = &store;
    let parts = futures::stream::iter(parts)
        .map(|blob| async move { read(store, &blob).await.map(|Predictions(part)| part) });
    let predictions: Vec<Prediction> = parts.buffered(16).try_concat().await?;
    if !predictions.iter().map(|prediction| prediction.sample).eq(labelled(&dataset, test.split)) {
        return Err(Fault::OutOfStep);
    }

    let uses_boxes =
        card.settings.boxes == Boxes::Annotations && card.settings.sampling != Sampling::Uniform;
    let answers = predictions.iter().map(|prediction| {
        let sample = &dataset.samples[prediction.sample as usize];
        let class = dataset.class(sample).expect("only labelled samples are tested");
        let named = |&guess: &u32| card.classes[guess as usize] == class;
        Answer {
            class,
            rank: prediction.top5.iter().position(named),
            is_known: card.classes.binary_search_by(|known| known.as_str().cmp(class)).is_ok(),
            used_true_box: uses_boxes && sample.object.is_some(),
        }
    });
    Ok(Output::Scores(tally(&Vec::from_iter(answers))))
}

struct Answer<'a> {
    class: &'a str,
    /// Where the true class came among the five guesses.
    rank: Option<usize>,
    is_known: bool,
    used_true_box: bool,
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
        true_boxes: count(|answer| answer.used_true_box),
        unknown_class_images: count(|answer| !answer.is_known),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mean_class_accuracy_weighs_classes_and_top1_weighs_images() {
        let answer =
            |class, rank| Answer { class, rank, is_known: class != "new", used_true_box: false };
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
