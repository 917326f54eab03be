//! Networks on NVIDIA GPUs: cuDNN's convolutions, and our own kernels for all that lies between.
//!
//! A whole pass is [planned](plan) once for each shape of batch and replayed as a CUDA graph. The
//! host queues work and waits only for what it reads. The driver, NVRTC and cuDNN are loaded at run
//! time, so the build needs none of them.

mod check;
mod cudnn;
mod driver;
mod gpu;
mod kernels;
mod plan;
mod runner;
mod sum;
#[cfg(test)]
mod tests;
mod trainer;

pub use check::agrees;
pub use driver::{count, has_bf16, name};
pub use runner::Runner;
pub use sum::GpuSum;
pub use trainer::Trainer;
