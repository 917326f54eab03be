//! The real [`Backend`]: this machine's devices and threads.

use std::sync::Arc;

use fieldmark_common::{
    settings::Precision,
    task::{MapWork, Origin, Output, ServeWork},
};

use crate::{
    backend::Backend,
    fault::Fault,
    learner::NetworkLearner,
    machine::{Lease, Machine, Remainder},
    mapper::Mapper,
    network,
    serve::Warm,
};

pub struct Devices {
    machine: Arc<Machine>,
    mapper: Mapper,
    warm: Warm,
}

impl Devices {
    pub fn new(machine: Machine) -> Self {
        Self { machine: machine.into(), mapper: Mapper::default(), warm: Warm::default() }
    }
}

impl Backend for Devices {
    type Learner = NetworkLearner;

    fn describe(&self) -> String {
        Vec::from_iter(self.machine.devices.iter().map(|device| device.describe())).join(", ")
    }

    fn fastest_precision(&self) -> Precision {
        let has_bf16 = |&device| network::fastest_precision(device) == Precision::Bf16;
        if self.machine.devices.iter().all(has_bf16) { Precision::Bf16 } else { Precision::F32 }
    }

    async fn load(&mut self, origin: &Origin) -> Result<NetworkLearner, Fault> {
        self.machine.compute(|| NetworkLearner::load(self.machine.clone(), origin))
    }

    /// The mapper is taken out for the task, so a failure leaves nothing half changed behind.
    fn map(&mut self, lease: &Lease, work: &MapWork) -> Result<Remainder, Fault> {
        let (machine, mut mapper) = (&self.machine, std::mem::take(&mut self.mapper));
        let remainder = machine.compute(|| mapper.start(machine, lease, work))?;
        self.mapper = mapper;
        Ok(remainder)
    }

    fn serve(&mut self, work: &ServeWork) -> Result<Output, Fault> {
        self.machine.compute(|| self.warm.serve(&self.machine, work))
    }

    fn release(&mut self) {
        self.mapper.release();
    }
}
