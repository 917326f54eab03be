//! The tasks that make SVMs of features: encoding pictures, solving classes, and merging those.

use std::{collections::BTreeMap, ops::Range};

use bytes::Bytes;
use fieldmark_common::{
    Blob, Digest,
    document::Document,
    layout,
    model::{ClassifierCard, SvmCard},
    settings::SvmSettings,
    task::{MapWork, Operation, Output},
};
use fieldmark_svm::{Example, Method, Part, Problem, Reader, Settings, Weighting};

use crate::{
    fault::Fault,
    features::{Extractor, views, vocabulary},
    machine::{Lease, Machine, Remainder, finished, write},
    mapper::Selected,
};

/// Linear SVMs read all rows many times, so this many values of them are kept in memory: 1 GiB.
const RESIDENT: usize = 256 << 20;

/// What a worker keeps from one such task to the next.
pub struct Fitting {
    settings: SvmSettings,
    vocabularies: Vec<Bytes>,
    extractor: Extractor,
    problem: Option<Problem>,
    /// Rows, by their part.
    resident: BTreeMap<usize, Vec<f32>>,
}

impl Fitting {
    pub fn load(machine: &Machine, work: &MapWork) -> Result<Self, Fault> {
        let (pictures, settings) = work.pictures.zip(work.svm.clone()).ok_or(Fault::OutOfStep)?;
        let vocabularies = vocabulary::learnt(machine, pictures, &settings)?;
        let extractor = Extractor::new(machine, &settings, &vocabularies, work.model.as_ref())?;
        Ok(Self { settings, vocabularies, extractor, problem: None, resident: BTreeMap::new() })
    }

    pub fn start(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        work: &MapWork,
        selected: &mut Selected,
    ) -> Result<Remainder, Fault> {
        match work.operation {
            Operation::Encode => {
                self.extractor.rows_of_part(machine, selected, &work.part)?;
                Ok(finished(Output::Written(Vec::new())))
            }
            Operation::Solve => {
                let classes = work.part.start as usize..work.part.end as usize;
                let part = self.with_rows(machine, selected, |problem, mut read| {
                    problem.fit(classes, &mut read)
                })?;
                Ok(write(&machine.store, vec![(lease.part("classes.bin"), part.to_bytes().into())]))
            }
            _ => self.merge(machine, lease, work, selected),
        }
    }

    /// The model gets its own copy of the vocabularies, so that it outlives the store's features.
    fn merge(
        &mut self,
        machine: &Machine,
        lease: &Lease,
        work: &MapWork,
        selected: &mut Selected,
    ) -> Result<Remainder, Fault> {
        let parts = machine.parts(&work.inputs)?.into_iter().map(|part| Part::from_bytes(&part));
        let parts = parts.collect::<Result<Vec<_>, _>>()?;
        let model = self
            .with_rows(machine, selected, |problem, mut read| problem.merge(parts, &mut read))?
            .to_bytes();
        let copy = |(feature, bytes): (_, &Bytes)| {
            let key = layout::product(&lease.job, lease.task, &format!("{feature}-words.bin"));
            machine.runtime.block_on(Blob::write(&machine.store, key, bytes.clone()))
        };
        let vocabularies = self
            .settings
            .hand_made()
            .zip(&self.vocabularies)
            .map(copy)
            .collect::<Result<_, _>>()?;
        let classes = selected.dataset().manifest.classes.clone();
        let (settings, backbone, digest) =
            (self.settings.clone(), work.model.clone(), Digest::of(&model));
        let card = |svm| {
            ClassifierCard::Svm(SvmCard {
                svm,
                classes,
                settings,
                vocabularies,
                backbone,
                views: views::VERSION,
            })
            .encode()
        };
        Ok(machine.write_model(lease, ("svm.bin", model), digest, card))
    }

    fn with_rows<T>(
        &mut self,
        machine: &Machine,
        selected: &mut Selected,
        solve: impl FnOnce(&Problem, &mut Reader) -> Result<T, fieldmark_svm::Error>,
    ) -> Result<T, Fault> {
        let parts = Vec::from_iter(selected.pictures.parts());
        let problem = match self.problem.take() {
            Some(problem) => problem,
            None => self.problem(selected, &parts)?,
        };
        let room = if problem.method() == Method::Linear { RESIDENT } else { 0 };
        // A fault keeps its kind, which says whether the task is worth another try.
        let mut fault = None;
        let solved = solve(self.problem.insert(problem), &mut |part| {
            if let Some(rows) = self.resident.get(&part) {
                return Ok(rows.clone());
            }
            let rows = self.extractor.rows_of_part(machine, selected, &parts[part]);
            let rows = rows.map_err(|cause| fault.insert(cause).to_string())?;
            if self.resident.values().chain([&rows]).map(Vec::len).sum::<usize>() <= room {
                self.resident.insert(part, rows.clone());
            }
            Ok(rows)
        });
        fault.map_or(solved.map_err(Fault::from), Err)
    }

    fn problem(&self, selected: &Selected, parts: &[Range<u64>]) -> Result<Problem, Fault> {
        let labels = Vec::from_iter(selected.samples().map(|sample| sample.label));
        let example =
            |picture: u64| Some(Example { class: (*labels.get(picture as usize)?)?, picture });
        let pages = parts.iter().map(|part| part.clone().map(example).collect());
        let pages: Vec<Vec<_>> = pages.collect::<Option<_>>().ok_or(Fault::OutOfStep)?;
        let SvmSettings { uniform_weights, c, seed, .. } = self.settings;
        let settings = Settings {
            weighting: if uniform_weights { Weighting::Uniform } else { Weighting::Learnt },
            cost: c.map(|c| c as f32),
            method: None,
            seed,
        };
        let classes = selected.dataset().manifest.classes.len();
        Ok(Problem::new(self.extractor.channels(), classes, &pages, settings)?)
    }
}
