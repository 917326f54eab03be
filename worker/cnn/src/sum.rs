//! A gradient that stays on the device that computed it until its bytes are needed.

use std::fmt;

use crate::cuda::GpuSum;
use crate::device::instruction_set;
use crate::gradient::Layout;
use crate::kernels::Pool;
use crate::{Error, Gradient};

/// On a GPU it may still be queued. Only reading it waits.
pub struct Sum(pub(crate) Place);

pub(crate) enum Place {
    Host(Gradient),
    /// With the pool that gives it room on the host.
    Gpu(GpuSum, Pool),
}

impl From<Gradient> for Sum {
    fn from(gradient: Gradient) -> Self {
        Self(Place::Host(gradient))
    }
}

impl Sum {
    /// As [`Gradient::add`]. The result is on a GPU if both were.
    pub fn add(&mut self, other: &Self) -> Result<(), Error> {
        match (&mut self.0, &other.0) {
            (Place::Gpu(sum, _), Place::Gpu(term, _)) => sum.add(term),
            (Place::Host(sum), _) => other.on_host(|term| sum.add(term)),
            (Place::Gpu(sum, pool), Place::Host(_)) => {
                *self = download(sum, pool)?.into();
                self.add(other)
            }
        }
    }

    pub fn samples(&self) -> u32 {
        match &self.0 {
            Place::Host(gradient) => gradient.samples(),
            Place::Gpu(sum, _) => sum.samples,
        }
    }

    pub(crate) fn layout(&self) -> Layout {
        match &self.0 {
            Place::Host(gradient) => gradient.layout(),
            Place::Gpu(sum, _) => sum.layout,
        }
    }

    /// Fails if a GPU has [applied](crate::Replica::apply) it and found it not finite.
    pub fn loss_sum(&self) -> Result<f64, Error> {
        match &self.0 {
            Place::Host(gradient) => Ok(gradient.loss_sum()),
            Place::Gpu(sum, _) => sum.loss_sum(),
        }
    }

    pub fn into_gradient(self) -> Result<Gradient, Error> {
        match self.0 {
            Place::Host(gradient) => Ok(gradient),
            Place::Gpu(sum, pool) => download(&sum, &pool),
        }
    }

    pub(crate) fn on_host<T>(&self, read: impl FnOnce(&Gradient) -> T) -> Result<T, Error> {
        match &self.0 {
            Place::Host(gradient) => Ok(read(gradient)),
            Place::Gpu(sum, pool) => Ok(read(&download(sum, pool)?)),
        }
    }
}

fn download(sum: &GpuSum, pool: &Pool) -> Result<Gradient, Error> {
    let mut gradient = Gradient::unfilled(sum.layout, instruction_set()?, pool, 0);
    sum.download(gradient.bytes_mut())?;
    Ok(gradient)
}

impl fmt::Debug for Sum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sum").field("samples", &self.samples()).finish_non_exhaustive()
    }
}
