//! A gradient's wire form in a GPU's memory.

use std::sync::Arc;

use super::driver::{Address, Event, Memory, launch, threads};
use super::gpu::Gpu;
use crate::gradient::{HEADER_BYTES, Layout};
use crate::{Error, Gradient};

pub struct GpuSum {
    pub samples: u32,
    pub layout: Layout,
    /// Taken only by `drop`.
    memory: Option<Memory>,
    /// After the last work that writes to it.
    ready: Event,
    gpu: Arc<Gpu>,
}

impl GpuSum {
    /// `write` queues what fills the address that it is given.
    pub(super) fn new(
        gpu: &Arc<Gpu>,
        layout: Layout,
        samples: u32,
        write: impl FnOnce(Address) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let spare = gpu.spare().pop();
        let memory = Some(spare.map_or_else(|| gpu.allocate(layout.bytes()), Ok)?);
        let (ready, gpu) = (Event::new(&gpu.context)?, gpu.clone());
        let sum = Self { samples, layout, memory, ready, gpu };
        write(sum.at())?;
        sum.mark()?;
        Ok(sum)
    }

    pub(super) fn upload(gpu: &Arc<Gpu>, gradient: &Gradient) -> Result<Self, Error> {
        let write = |to| gpu.stream.upload(gradient.as_bytes(), to);
        Self::new(gpu, gradient.layout(), gradient.samples(), write)
    }

    /// A copy on `gpu`, unless it is there.
    pub(super) fn moved_to(&self, gpu: &Arc<Gpu>) -> Result<Option<Self>, Error> {
        if Arc::ptr_eq(&self.gpu, gpu) {
            return Ok(None);
        }
        gpu.stream.follow(&self.ready)?;
        let write = |to| gpu.stream.copy(self.at(), to, self.layout.bytes());
        let copy = Self::new(gpu, self.layout, self.samples, write)?;
        // Its own GPU must not reuse the memory before it is read.
        self.gpu.bind()?;
        self.gpu.stream.follow(&copy.ready)?;
        gpu.bind()?;
        Ok(Some(copy))
    }

    pub(super) fn at(&self) -> Address {
        self.memory.as_ref().map_or(0, |memory| memory.at)
    }

    pub(super) fn values(&self) -> Address {
        self.at() + self.layout.values_start() as u64
    }

    /// Makes readers wait for all that is queued.
    pub(super) fn mark(&self) -> Result<(), Error> {
        self.gpu.stream.record(&self.ready)
    }

    pub fn add(&mut self, other: &Self) -> Result<(), Error> {
        self.gpu.bind()?;
        let moved = other.moved_to(&self.gpu)?;
        let (Layout { parameters, statistics, .. }, term) =
            (self.layout, moved.as_ref().unwrap_or(other).at());
        let blocks = threads(parameters.max(statistics));
        self.gpu.launch(launch!("add", blocks, parameters, statistics, self.at(), term))?;
        self.samples += other.samples;
        self.mark()
    }

    /// Waits for it, and fails if a step along it has met a value that is not finite.
    pub fn loss_sum(&self) -> Result<f64, Error> {
        let mut header = [0u64; HEADER_BYTES / 8];
        self.download(bytemuck::cast_slice_mut(&mut header))?;
        let (loss, is_broken) = (f64::from_bits(header[0]), header[2] != 0);
        if is_broken || !loss.is_finite() { Err(Error::NotFinite) } else { Ok(loss) }
    }

    /// The first bytes of the wire form.
    pub fn download(&self, bytes: &mut [u8]) -> Result<(), Error> {
        self.gpu.bind()?;
        self.ready.wait()?;
        self.gpu.transfers.download(self.at(), bytes)
    }
}

impl Drop for GpuSum {
    fn drop(&mut self) {
        self.gpu.spare().extend(self.memory.take());
    }
}
