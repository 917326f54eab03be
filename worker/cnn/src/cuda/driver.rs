//! Owned handles of the CUDA driver. A [`Context`] must be bound to the thread that uses them.
//!
//! Device addresses are plain numbers here. A wrong one can spoil values on the device or fail its
//! context, but the host's memory is only reached through slices.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use cudarc::driver::{CudaContext, DriverError, sys};

use crate::Error;

/// An address on a device, or 0 for none.
pub type Address = u64;
pub type Context = Arc<CudaContext>;

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        match error.0 {
            sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY => Self::DeviceMemory,
            _ => Self::Execution(Box::new(error)),
        }
    }
}

/// Calls the driver, and returns its error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the handles passed are alive, since their owners are borrowed, and each pointer to
        // the host's memory is to a local or a slice that the call is done with when it returns.
        unsafe { sys::$function($($argument),*) }.result()
    };
}

/// The GPUs that this process may use.
pub fn count() -> Result<usize, String> {
    // SAFETY: this only opens NVIDIA's library, whose initialisers have no preconditions.
    if !unsafe { sys::is_culib_present() } {
        return Err("there is no NVIDIA driver (libcuda); install it, or pass --device cpu".into());
    }
    match CudaContext::device_count() {
        Ok(count) => Ok(count as usize),
        Err(DriverError(sys::CUresult::CUDA_ERROR_NO_DEVICE)) => Ok(0),
        Err(error) => Err(format!("the NVIDIA driver did not start ({error}); try nvidia-smi")),
    }
}

fn device(index: usize) -> Option<sys::CUdevice> {
    count().ok().and_then(|_| cudarc::driver::result::device::get(index.try_into().ok()?).ok())
}

pub fn name(index: usize) -> Option<String> {
    cudarc::driver::result::device::get_name(device(index)?).ok()
}

/// From compute capability 8.0.
pub fn has_bf16(index: usize) -> bool {
    let (mut major, attribute) =
        (0, sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
    device(index).is_some_and(|device| {
        call!(cuDeviceGetAttribute(&mut major, attribute, device)).is_ok() && major >= 8
    })
}

/// For calls that may wait for the whole device, which would break another thread's capture.
pub fn exclusive() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    LOCK.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Memory {
    pub at: Address,
    pub bytes: usize,
    context: Context,
}

impl Memory {
    pub fn new(context: &Context, bytes: usize) -> Result<Self, Error> {
        let (mut at, _alone) = (0, exclusive());
        call!(cuMemAlloc_v2(&mut at, bytes.max(1)))?;
        Ok(Self { at, bytes, context: context.clone() })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let _alone = exclusive();
        // Queued work may still use it.
        let _ = self.context.synchronize();
        let _ = call!(cuMemFree_v2(self.at));
    }
}

/// Declares an owner of a handle that any thread may use.
macro_rules! handle {
    ($(#[$doc:meta])* $name:ident($raw:ty), $destroy:ident, waits: $is_exclusive:literal) => {
        $(#[$doc])*
        pub struct $name($raw, Context);

        // SAFETY: the driver's calls on this kind of handle are thread-safe.
        unsafe impl Send for $name {}
        // SAFETY: as above.
        unsafe impl Sync for $name {}

        impl Drop for $name {
            fn drop(&mut self) {
                let _alone = $is_exclusive.then(exclusive);
                let _ = self.1.bind_to_thread();
                let _ = call!($destroy(self.0));
            }
        }
    };
}

handle!(Stream(sys::CUstream), cuStreamDestroy_v2, waits: false);
handle!(
    /// The point in a stream where it was last recorded.
    Event(sys::CUevent),
    cuEventDestroy_v2,
    waits: false
);
handle!(Graph(sys::CUgraphExec), cuGraphExecDestroy, waits: true);
handle!(Module(sys::CUmodule), cuModuleUnload, waits: true);

/// One run of a kernel.
pub struct Launch {
    pub kernel: &'static str,
    pub blocks: [usize; 3],
    /// A `usize` may stand for a narrower integer, since both sides are little-endian.
    pub arguments: Vec<Vec<u8>>,
}

pub const THREADS: usize = 256;

/// `launch!("kernel", blocks, arguments…)`
macro_rules! launch {
    ($kernel:expr, $blocks:expr, $($argument:expr),* $(,)?) => {
        $crate::cuda::driver::Launch {
            kernel: $kernel,
            blocks: $blocks,
            arguments: vec![$(bytemuck::bytes_of(&$argument).to_vec()),*],
        }
    };
}
pub(super) use launch;

/// The blocks that give each of `count` things a thread.
pub fn threads(count: usize) -> [usize; 3] {
    [count.div_ceil(THREADS).max(1), 1, 1]
}

impl Module {
    pub fn load(context: &Context, cubin: &[u8]) -> Result<Self, Error> {
        let (mut module, _alone) = (null_mut(), exclusive());
        call!(cuModuleLoadData(&mut module, cubin.as_ptr().cast()))?;
        Ok(Self(module, context.clone()))
    }
}

impl Event {
    /// Waiting for it puts the thread to sleep, which leaves its core to the decoders.
    pub fn new(context: &Context) -> Result<Self, Error> {
        use sys::CUevent_flags::{CU_EVENT_BLOCKING_SYNC, CU_EVENT_DISABLE_TIMING};
        let (mut event, flags) =
            (null_mut(), CU_EVENT_BLOCKING_SYNC as u32 | CU_EVENT_DISABLE_TIMING as u32);
        call!(cuEventCreate(&mut event, flags))?;
        Ok(Self(event, context.clone()))
    }

    pub fn wait(&self) -> Result<(), Error> {
        Ok(call!(cuEventSynchronize(self.0))?)
    }
}

impl Stream {
    pub fn new(context: &Context, is_urgent: bool) -> Result<Self, Error> {
        let (mut stream, flags) = (null_mut(), sys::CUstream_flags::CU_STREAM_NON_BLOCKING);
        call!(cuStreamCreateWithPriority(&mut stream, flags as u32, -i32::from(is_urgent)))?;
        Ok(Self(stream, context.clone()))
    }

    pub fn raw(&self) -> *mut c_void {
        self.0.cast()
    }

    pub fn launch(&self, module: &Module, launch: &Launch) -> Result<(), Error> {
        let (mut function, name) = (null_mut(), CString::new(launch.kernel).unwrap_or_default());
        call!(cuModuleGetFunction(&mut function, module.0, name.as_ptr()))?;
        let mut arguments =
            Vec::from_iter(launch.arguments.iter().map(|bytes| bytes.as_ptr() as *mut c_void));
        let ([x, y, z], arguments) = (launch.blocks.map(|n| n as u32), arguments.as_mut_ptr());
        let (stream, block, none) = (self.0, THREADS as u32, null_mut());
        Ok(call!(cuLaunchKernel(function, x, y, z, block, 1, 1, 0, stream, arguments, none))?)
    }

    /// From pageable memory, the driver has read all values when it returns.
    pub fn upload<T: Pod>(&self, values: &[T], to: Address) -> Result<(), Error> {
        Ok(call!(cuMemcpyHtoDAsync_v2(to, values.as_ptr().cast(), size_of_val(values), self.0))?)
    }

    pub fn download<T: Pod>(&self, from: Address, values: &mut [T]) -> Result<(), Error> {
        let bytes = size_of_val(values);
        call!(cuMemcpyDtoHAsync_v2(values.as_mut_ptr().cast(), from, bytes, self.0))?;
        self.finish()
    }

    /// Within a device, or between two.
    pub fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<(), Error> {
        Ok(call!(cuMemcpyAsync(to, from, bytes, self.0))?)
    }

    pub fn clear(&self, memory: &Memory) -> Result<(), Error> {
        Ok(call!(cuMemsetD8Async(memory.at, 0, memory.bytes, self.0))?)
    }

    pub fn record(&self, event: &Event) -> Result<(), Error> {
        Ok(call!(cuEventRecord(event.0, self.0))?)
    }

    /// What is queued from now on waits for the event.
    pub fn follow(&self, event: &Event) -> Result<(), Error> {
        Ok(call!(cuStreamWaitEvent(self.0, event.0, 0))?)
    }

    pub fn finish(&self) -> Result<(), Error> {
        Ok(call!(cuStreamSynchronize(self.0))?)
    }

    /// Turns what `queue` queues into a graph, and runs none of it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<(), Error>) -> Result<Graph, Error> {
        let (mut graph, mut runnable, _alone) = (null_mut(), null_mut(), exclusive());
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        call!(cuStreamBeginCapture_v2(self.0, mode))?;
        let (queued, ended) = (queue(), call!(cuStreamEndCapture(self.0, &mut graph)));
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
        let made = queued.and_then(|()| {
            ended?;
            Ok(call!(cuGraphInstantiateWithFlags(&mut runnable, graph, flags.0.into()))?)
        });
        if !graph.is_null() {
            call!(cuGraphDestroy(graph))?;
        }
        made.map(|()| Graph(runnable, self.1.clone()))
    }

    pub fn replay(&self, graph: &Graph) -> Result<(), Error> {
        Ok(call!(cuGraphLaunch(graph.0, self.0))?)
    }
}
