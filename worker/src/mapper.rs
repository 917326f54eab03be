//! Does the parts of mapping stages, and keeps what the next part will need again.

use std::ops::Range;

use bytes::Bytes;
use fieldmark_common::{
    Blob,
    dataset::{Dataset, Pictures, Sample},
    document::Document,
    labels::Labels,
    layout,
    settings::SvmSettings,
    task::{MapWork, Operation},
};

use crate::{
    detector::Detector,
    fault::Fault,
    features::vocabulary,
    label,
    machine::{Lease, Machine, Remainder, write},
    predict::{Boxing, Predictions, Predictor},
    regionlets, score,
    shards::Shards,
    svm::Fitting,
};

/// A loaded value, and what it was loaded from.
struct Kept<K, V>(Option<(K, V)>);

impl<K, V> Default for Kept<K, V> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Clone + PartialEq, V> Kept<K, V> {
    fn get(
        &mut self,
        key: Option<&K>,
        load: impl FnOnce(&K) -> Result<V, Fault>,
    ) -> Result<&mut V, Fault> {
        let key = key.ok_or(Fault::OutOfStep)?;
        let value = match self.0.take().filter(|(loaded, _)| loaded == key) {
            Some((_, value)) => value,
            None => load(key)?,
        };
        Ok(&mut self.0.insert((key.clone(), value)).1)
    }
}

/// A job's pictures.
pub struct Selected {
    pub pictures: Pictures,
    shards: Shards,
    ids: Vec<u32>,
}

/// One of them.
pub struct Item<'a> {
    pub id: u32,
    pub sample: &'a Sample,
    pub class: Option<&'a str>,
    pub jpeg: Bytes,
}

impl Selected {
    fn load(machine: &Machine, pictures: &Pictures) -> Result<Self, Fault> {
        let dataset = machine.runtime.block_on(Dataset::load(&machine.store, &pictures.dataset))?;
        Ok(Self {
            pictures: *pictures,
            ids: dataset.select(pictures.selection),
            shards: Shards::new(dataset),
        })
    }

    pub fn dataset(&self) -> &Dataset {
        &self.shards.dataset
    }

    pub fn samples(&self) -> impl ExactSizeIterator<Item = &Sample> {
        self.ids.iter().map(|&id| &self.dataset().samples[id as usize])
    }

    /// Also starts to fetch the part after it, which is likely to be this worker's next.
    pub fn part(&mut self, machine: &Machine, part: &Range<u64>) -> Result<Vec<Item<'_>>, Fault> {
        let (start, end) = (part.start as usize, part.end as usize);
        let ids = self.ids.get(start..end).ok_or(Fault::OutOfStep)?;
        self.shards.want(machine, 0, &self.ids[start..self.ids.len().min(end + ids.len())]);
        let item = |(&id, (sample, jpeg))| Item {
            id,
            sample,
            class: self.shards.dataset.class(sample),
            jpeg,
        };
        Ok(ids.iter().zip(self.shards.read(machine, ids)?).map(item).collect())
    }
}

/// The pictures, the settings and the backbone.
type SvmInputs = (Option<Pictures>, Option<SvmSettings>, Option<Blob>);

#[derive(Default)]
pub struct Mapper {
    selected: Kept<Pictures, Selected>,
    predictor: Kept<(Blob, Boxing), Predictor>,
    detector: Kept<Blob, Detector>,
    fitting: Kept<SvmInputs, Fitting>,
}

impl Mapper {
    /// Keeps the detector, for clients who stream their pictures.
    pub fn release(&mut self) {
        (self.selected, self.predictor, self.fitting) = Default::default();
    }

    pub fn start(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        work: &MapWork,
    ) -> Result<Remainder, Fault> {
        let (model, inputs) = (work.model.as_ref(), &work.inputs);
        let kept = &mut self.selected;
        let selected = move || {
            { kept }.get(work.pictures.as_ref(), |pictures| Selected::load(machine, pictures))
        };
        Ok(match work.operation {
            Operation::Predict => {
                let boxing = if work.without_boxes { Boxing::Never } else { Boxing::AsTrained };
                let wanted = model.map(|card| (card.clone(), boxing));
                let predictor = self
                    .predictor
                    .get(wanted.as_ref(), |(card, _)| Predictor::load(machine, card, boxing))?;
                let predictions = predictor.predict(machine, selected()?, &work.part)?;
                write(&machine.store, vec![(lease.part("predictions.json"), predictions.encode())])
            }
            Operation::Detect | Operation::Answer => {
                let detector = self.detector.get(model, |card| Detector::load(machine, card))?;
                let labels = match inputs.first() {
                    Some(batch) => label::of_batch(machine, detector, batch)?,
                    None => label::of_items(detector, &selected()?.part(machine, &work.part)?)?,
                };
                let key = match work.operation {
                    Operation::Answer => {
                        layout::errand(lease.task.term, &format!("{}.json", lease.task))
                    }
                    _ => lease.part("labels.json"),
                };
                write(&machine.store, vec![(key, labels.encode())])
            }
            Operation::Score => {
                let card = machine.document(model.ok_or(Fault::OutOfStep)?)?;
                let parts: Vec<Predictions> = machine.part_documents(inputs)?;
                let all = Predictions(parts.into_iter().flat_map(|part| part.0).collect());
                let scores = score::of_classifier(work, &card, selected()?, &all)?;
                score::keep(machine, lease, work, all.encode(), scores)?
            }
            Operation::Grade => {
                let parts: Vec<Labels> = machine.part_documents(inputs)?;
                let all = Labels(parts.into_iter().flat_map(|part| part.0).collect());
                let scores = score::of_detector(work, selected()?, &all)?;
                score::keep(machine, lease, work, all.encode(), scores)?
            }
            Operation::Collect => label::collect(machine, lease, machine.part_documents(inputs)?),
            Operation::Gather => {
                regionlets::gather(machine, lease, work, &selected()?.part(machine, &work.part)?)?
            }
            Operation::Fit => regionlets::fit(machine, lease, work)?,
            Operation::Sample => vocabulary::sample(machine, lease, work, selected()?)?,
            Operation::Cluster => vocabulary::cluster(machine, work)?,
            Operation::Encode | Operation::Solve | Operation::Merge => {
                let job = (work.pictures, work.svm.clone(), work.model.clone());
                let fitting = self.fitting.get(Some(&job), |_| Fitting::load(machine, work))?;
                fitting.start(machine, lease, work, selected()?)?
            }
        })
    }
}
