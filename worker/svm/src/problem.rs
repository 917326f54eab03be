//! Training, as tasks that workers can share out.

use std::{ops::Range, sync::OnceLock};

use rayon::prelude::*;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Channel, Error, Example, Method, Model, Part, ReadError, Settings, Weighting,
    feature_map::FeatureMap, linear, merge::merge, multi_kernel::Kernels, part::Machine,
    training_set::TrainingSet, window::Window,
};

/// The bytes that the kernel method may take: 4n(cn + 2v), for n rows of v values in c channels.
pub const KERNEL_MEMORY: u64 = 1536 << 20;
/// The bytes that the linear method may take for the classes that it fits together.
const LINEAR_MEMORY: usize = 256 << 20;
/// And for the rows that it shuffles together.
const WINDOW_MEMORY: usize = 512 << 20;

/// What to train, known without reading a row.
///
/// Each `read` gives the rows of a page, and must give the same ones every time. An error from it
/// ends the call at once.
pub struct Problem {
    set: TrainingSet,
    settings: Settings,
    method: Method,
    fingerprint: u64,
    prepared: OnceLock<Prepared>,
}

/// What all classes share.
enum Prepared {
    Kernels(Kernels),
    Linear(FeatureMap),
}

impl Problem {
    /// `pages` describe the training rows. The linear method learns fastest if each page mixes the
    /// classes, and has some hundreds of rows.
    pub fn new(
        channels: Vec<Channel>,
        classes: usize,
        pages: &[Vec<Example>],
        settings: Settings,
    ) -> Result<Self, Error> {
        if let Some(cost) = settings.cost.filter(|cost| !(1e-3..=1e3).contains(cost)) {
            return Err(Error::Cost(cost));
        }
        let set = TrainingSet::new(channels.try_into()?, classes, pages)?;
        let rows = set.examples.len();
        let values = set.layout.channels.len() as u64 * rows as u64 + 2 * set.layout.length as u64;
        let bytes = values.saturating_mul(4 * rows as u64);
        let method = match (settings.method, bytes <= KERNEL_MEMORY) {
            (Some(Method::Kernel), false) => return Err(Error::TooLargeForKernels { rows, bytes }),
            (Some(Method::Linear), _) | (None, false) => Method::Linear,
            (_, true) => Method::Kernel,
        };
        let described = postcard::to_allocvec(&(&set, settings));
        let fingerprint = xxh3_64(&described.expect("every sequence knows its length"));
        Ok(Self { set, settings, method, fingerprint, prepared: OnceLock::new() })
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// Works out what all classes share, such as the kernels, and keeps it until the problem is
    /// dropped. The first [`Self::fit`] does this if need be.
    pub fn prepare(
        &self,
        read: &mut impl FnMut(usize) -> Result<Vec<f32>, ReadError>,
    ) -> Result<(), Error> {
        if self.prepared.get().is_none() {
            let set = &self.set;
            let learn =
                self.settings.weighting == Weighting::Learnt && set.layout.channels.len() > 1;
            let prepared = match self.method {
                Method::Kernel => Prepared::Kernels(Kernels::new(set, learn, read)?),
                Method::Linear => Prepared::Linear(FeatureMap::new(set, learn, read)?),
            };
            self.prepared.get_or_init(|| prepared);
        }
        Ok(())
    }

    /// Fits each of `classes` against all others, on the current rayon pool.
    pub fn fit(
        &self,
        classes: Range<usize>,
        read: &mut impl FnMut(usize) -> Result<Vec<f32>, ReadError>,
    ) -> Result<Part, Error> {
        let set = &self.set;
        if classes.end > set.classes {
            return Err(Error::NoSuchClass { class: classes.end - 1, classes: set.classes });
        }
        self.prepare(read)?;
        let cost = self.settings.cost.unwrap_or(self.method.default_cost());
        let (mut mean_distances, mut machines) = (Vec::new(), Vec::new());
        match self.prepared.get().expect("it has just been prepared") {
            Prepared::Kernels(kernels) => {
                mean_distances.extend(kernels.grams.iter().map(|gram| gram.mean_distance));
                machines.par_extend(classes.into_par_iter().map(|it| kernels.fit(set, it, cost)));
            }
            Prepared::Linear(map) => {
                let bytes = 4 * (set.examples.len() + set.layout.length);
                let together = (LINEAR_MEMORY / bytes).max(1);
                for first in classes.clone().step_by(together) {
                    let classes = first..classes.end.min(first + together);
                    let mut window = Window::new(set, map, WINDOW_MEMORY);
                    machines.extend(linear::fit(
                        &mut window,
                        classes,
                        cost,
                        self.settings.seed,
                        read,
                    )?);
                }
            }
        }
        Ok(Part { problem: self.fingerprint, mean_distances, machines })
    }

    /// `parts` hold each class once, in any order. The problem need not be prepared.
    pub fn merge(
        &self,
        parts: Vec<Part>,
        read: &mut impl FnMut(usize) -> Result<Vec<f32>, ReadError>,
    ) -> Result<Model, Error> {
        let mean_distances = parts.first().ok_or(Error::Coverage(0))?.mean_distances.clone();
        if parts
            .iter()
            .any(|it| it.problem != self.fingerprint || it.mean_distances != mean_distances)
        {
            return Err(Error::ForeignPart);
        }
        let mut slots: Vec<Option<Machine>> = vec![None; self.set.classes];
        for machine in parts.into_iter().flat_map(|part| part.machines) {
            let slot = slots.get_mut(machine.class).ok_or(Error::ForeignPart)?;
            if let Some(earlier) = slot.replace(machine) {
                return Err(Error::Coverage(earlier.class));
            }
        }
        let machines = (slots.into_iter().enumerate())
            .map(|(class, slot)| slot.ok_or(Error::Coverage(class)))
            .collect::<Result<Vec<_>, _>>()?;
        merge(&self.set, self.method, &mean_distances, &machines, read)
    }
}
