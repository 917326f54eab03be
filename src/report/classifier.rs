//! A classifier's answers and mistakes, and an SVM's kernel weights.

use anyhow::{Result, anyhow};
use fieldmark_common::{Name, job::Job, model::ClassifierCard, off_runtime};
use fieldmark_report::{Answers, KernelWeights, Mistake};
use fieldmark_worker::{Prediction, Predictions};

use super::{
    photos,
    reader::{Named, Reader, trainer},
};

pub async fn answers<'a>(reader: &mut Reader<'a>, tested: Named<'a>) -> Result<()> {
    let (_, trainer) = trainer(reader.ledger, tested);
    let (Some(model), Some(test)) = (&trainer.model, tested.1.spec.tests_on()) else {
        return Ok(());
    };
    let Some(dataset) = reader.dataset(&test).await? else { return Ok(()) };
    let Some(Predictions(predictions)) = reader.kept(tested).await? else {
        reader.note_unkept(tested, "the classes and the mistakes");
        return Ok(());
    };
    let card: ClassifierCard = model.card.read_document(reader.store).await?;
    let ids = dataset.select(test.selection);
    if ids.len() != predictions.len() {
        return Err(damaged(tested.0));
    }
    let (mut answers, mut wrong) = (Answers::default(), Vec::new());
    for (id, Prediction { top5, probability, found }) in ids.into_iter().zip(predictions) {
        let sample = &dataset.samples[id as usize];
        let guess = top5.first().and_then(|&class| card.classes().get(class as usize));
        let (truth, guess) = dataset.class(sample).zip(guess).ok_or_else(|| damaged(tested.0))?;
        answers.add(truth, guess);
        if truth != guess {
            let found = found.map(|found| found.scaled(sample.packed, sample.original));
            wrong.push((probability, (sample, found), truth, guess));
        }
    }
    wrong.sort_by(|a, b| b.0.unwrap_or(0.0).total_cmp(&a.0.unwrap_or(0.0)));
    let photos = photos::gallery(reader.store, &dataset, wrong.iter().map(|each| each.1)).await?;
    for (photo, (probability, _, truth, guess)) in photos.into_iter().zip(wrong) {
        let mistake = Mistake { photo, truth: truth.into(), guess: guess.clone(), probability };
        reader.page.mistakes.push(mistake);
    }
    reader.page.answers = Some(answers);
    Ok(())
}

fn damaged(job: &Name) -> anyhow::Error {
    anyhow!(
        "the answers of {job} in the store are damaged: they do not fit its pictures or classes"
    )
}

pub async fn kernel_weights(reader: &mut Reader<'_>, trainer: &Job) -> Result<()> {
    let Some(model) = &trainer.model else { return Ok(()) };
    let ClassifierCard::Svm(card) = model.card.read_document(reader.store).await? else {
        return Ok(());
    };
    if let [feature] = card.settings.features[..] {
        reader.note(format!("It has no kernel weights, since {feature} is its only feature."));
        return Ok(());
    }
    let bytes = card.svm.read(reader.store).await?;
    let svm = off_runtime(move || fieldmark_svm::Model::from_bytes(&bytes)).await?;
    let weights = (0..svm.classes()).map(|class| svm.weights(class).to_vec());
    reader.page.kernels = Some(KernelWeights {
        kernels: svm.channels().iter().map(|channel| channel.name.clone()).collect(),
        classes: card.classes.into_iter().zip(weights).collect(),
    });
    Ok(())
}
