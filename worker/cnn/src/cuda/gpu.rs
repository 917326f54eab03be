//! One user's queues and kernels on one GPU.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::CudaContext;

use super::driver::{self, Context, Launch, Memory, Module, Stream};
use super::kernels;
use crate::{Device, Error, Precision};

/// Says what a GPU lacks, if anything. cudarc panics on a missing library, so each is looked for.
#[allow(unsafe_code)]
fn check_libraries(index: usize) -> Result<(), String> {
    let count = driver::count()?;
    if index >= count {
        return Err(format!("the driver shows {count} GPUs, numbered from 0"));
    }
    // SAFETY: these only open NVIDIA's libraries, whose initialisers have no preconditions, and
    // ask one that is there for a number.
    let libraries = unsafe {
        use cudarc::{cublaslt::sys as cublas, cudnn::sys as cudnn, nvrtc::sys as nvrtc};
        let has_cudnn = cudnn::is_culib_present() && cudnn::cudnnGetVersion() >= 90_000;
        [
            ("NVRTC (libnvrtc)", nvrtc::is_culib_present()),
            ("cuDNN 9 (libcudnn.so.9)", has_cudnn),
            // cuDNN aborts the process without it.
            ("cuBLAS (libcublasLt)", cublas::is_culib_present()),
        ]
    };
    let missing = Vec::from_iter(libraries.iter().filter(|(_, is)| !is).map(|(name, _)| *name));
    if missing.is_empty() {
        return Ok(());
    }
    let missing = missing.join(", ");
    Err(format!("it needs {missing}; install them or set LD_LIBRARY_PATH, or pass --device cpu"))
}

pub struct Gpu {
    pub context: Context,
    /// All arithmetic goes here, in order.
    pub stream: Stream,
    /// Copies to and from the host, which need not wait for it.
    pub transfers: Stream,
    pub kernels: Module,
    /// The memory of dropped sums.
    spare: Mutex<Vec<Memory>>,
}

impl Gpu {
    pub fn open(index: usize, precision: Precision) -> Result<Self, Error> {
        let unavailable = |reason| Error::Unavailable { device: Device::Cuda(index), reason };
        check_libraries(index).map_err(unavailable)?;
        if precision == Precision::Bf16 && !driver::has_bf16(index) {
            return Err(unavailable("it has no bf16; train with --precision f32".into()));
        }
        let context = CudaContext::new(index)?;
        Ok(Self {
            stream: Stream::new(&context, true)?,
            transfers: Stream::new(&context, true)?,
            kernels: kernels::load(&context, precision)?,
            spare: Mutex::default(),
            context,
        })
    }

    /// Comes before any other call on a thread.
    pub fn bind(&self) -> Result<(), Error> {
        Ok(self.context.bind_to_thread()?)
    }

    pub fn allocate(&self, bytes: usize) -> Result<Memory, Error> {
        Memory::new(&self.context, bytes)
    }

    pub fn holding<T: bytemuck::Pod>(&self, values: &[T]) -> Result<Memory, Error> {
        let memory = self.allocate(size_of_val(values))?;
        self.stream.upload(values, memory.at)?;
        Ok(memory)
    }

    pub fn launch(&self, launch: Launch) -> Result<(), Error> {
        self.stream.launch(&self.kernels, &launch)
    }

    pub fn spare(&self) -> MutexGuard<'_, Vec<Memory>> {
        self.spare.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
