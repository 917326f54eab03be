//! Has each lane's crops ready before a GPU asks for them.

use std::{
    collections::BTreeMap,
    ops::Range,
    panic::{AssertUnwindSafe, catch_unwind},
};

use futures::{channel::oneshot, executor::block_on};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::{
    fault::Fault,
    loader::{Crops, Loader},
    machine::Machine,
};

/// Steps of each lane that are cropped ahead.
const AHEAD: u64 = 3;

pub struct Feed {
    pub loader: Loader,
    /// None where the arithmetic needs the cores. They are apart from the machine's threads, so that
    /// queueing a GPU's work never waits behind pictures.
    croppers: Option<ThreadPool>,
    /// By lane and step.
    begun: BTreeMap<(u64, u64), oneshot::Receiver<Result<Crops, Fault>>>,
    spare: Vec<Crops>,
}

impl Feed {
    pub fn new(machine: &Machine, loader: Loader, works_ahead: bool) -> Self {
        let threads = ThreadPoolBuilder::new().num_threads(machine.threads.current_num_threads());
        let croppers = works_ahead.then(|| threads.build().expect("threads can be started"));
        Self { loader, croppers, begun: BTreeMap::new(), spare: Vec::new() }
    }

    /// Lets go of all but `lanes` from `step` on.
    pub fn hold(&mut self, machine: &Machine, step: u64, lanes: &Range<u64>) {
        self.begun.retain(|(lane, of), _| lanes.contains(lane) && *of >= step);
        self.loader.hold(machine, step, lanes.clone());
    }

    pub fn take(
        &mut self,
        machine: &Machine,
        step: u64,
        lanes: Range<u64>,
    ) -> Result<Vec<Crops>, Fault> {
        let Self { loader, croppers, begun, spare } = self;
        let batches = loader.batches;
        let Some(croppers) = croppers else {
            let crop =
                |lane| loader.order(machine, step, lane)?.crop(spare.pop().unwrap_or_default());
            return lanes.map(crop).collect();
        };
        for ahead in step..batches.steps().min(step + 1 + AHEAD) {
            for lane in lanes.start..lanes.end.min(batches.lanes_in(ahead)) {
                begun.entry((lane, ahead)).or_insert_with(|| {
                    let (order, crops) = (loader.order(machine, ahead, lane), spare.pop());
                    let (done, cropped) = oneshot::channel();
                    croppers.spawn_fifo(move || {
                        let crop = || order?.crop(crops.unwrap_or_default());
                        let crops = catch_unwind(AssertUnwindSafe(crop));
                        drop(
                            done.send(crops.unwrap_or_else(|panic| Err(Fault::from_panic(panic)))),
                        );
                    });
                    cropped
                });
            }
        }
        let wait = |lane| begun.remove(&(lane, step)).and_then(|cropped| block_on(cropped).ok());
        lanes.map(wait).map(|crops| crops.expect("each lane was begun, and answers")).collect()
    }

    pub fn recycle(&mut self, crops: Vec<Crops>) {
        self.spare.extend(crops);
    }
}
