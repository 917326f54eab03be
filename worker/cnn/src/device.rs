//! Where a network runs.

use std::fmt;

use crate::kernels::Isa;
use crate::{Error, Precision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl Device {
    /// The first GPU if the driver shows one, else the CPU. A GPU that lacks a library is still
    /// chosen, so that [`Device::check`] says so instead of its host training slowly in silence.
    pub fn best() -> Self {
        match cuda::count() {
            Ok(1..) => Self::Cuda(0),
            _ => Self::Cpu,
        }
    }

    /// Says why this device cannot be used, if it cannot.
    pub fn check(self) -> Result<(), Error> {
        instruction_set()?;
        match self {
            Self::Cpu => Ok(()),
            Self::Cuda(index) => open_gpu(index).map(drop),
        }
    }

    /// Mixed precision where the device multiplies bf16 itself.
    pub fn fastest_precision(self) -> Precision {
        let has_bf16 = match self {
            Self::Cpu => instruction_set().is_ok_and(Isa::has_bf16),
            Self::Cuda(index) => {
                open_gpu(index).is_ok_and(|gpu| gpu.supports_dtype(burn::tensor::DType::BF16))
            }
        };
        if has_bf16 { Precision::Bf16 } else { Precision::F32 }
    }

    /// The device with its instruction set, such as `cpu (avx512-bf16)`.
    pub fn describe(self) -> String {
        match (self, instruction_set()) {
            (Self::Cpu, Ok(isa)) => format!("{self} ({})", isa.name()),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(index) => write!(f, "cuda:{index}"),
        }
    }
}

/// The instruction set that `FIELDMARK_ISA` names, else the processor's fastest.
pub(crate) fn instruction_set() -> Result<Isa, Error> {
    let asked = std::env::var_os("FIELDMARK_ISA").unwrap_or_default();
    find_instruction_set(&asked.to_string_lossy())
}

fn find_instruction_set(asked: &str) -> Result<Isa, Error> {
    let available = Isa::available();
    let found = available.iter().find(|isa| asked.is_empty() || isa.name() == asked);
    found.copied().ok_or_else(|| {
        let names: Vec<_> = available.iter().map(|isa| isa.name()).collect();
        Error::InstructionSet { asked: asked.to_owned(), offered: names.join(", ") }
    })
}

pub(crate) fn open_gpu(index: usize) -> Result<burn::tensor::Device, Error> {
    cuda::open(index).map_err(|reason| Error::Unavailable { device: Device::Cuda(index), reason })
}

/// burn and cudarc panic on a missing library, so each is looked for before it is used.
#[cfg(feature = "cuda")]
#[allow(unsafe_code)]
mod cuda {
    pub fn count() -> Result<usize, String> {
        // SAFETY: this only opens NVIDIA's library, whose initialisers have no preconditions.
        if !unsafe { cudarc::driver::sys::is_culib_present() } {
            return Err("there is no NVIDIA driver (libcuda); install it or use the CPU".into());
        }
        let count = cudarc::driver::CudaContext::device_count().map_err(|error| {
            format!("the NVIDIA driver did not start ({error}); try nvidia-smi")
        })?;
        Ok(count as usize)
    }

    pub fn open(index: usize) -> Result<burn::tensor::Device, String> {
        let count = count()?;
        if index >= count {
            return Err(format!("the driver shows {count} GPUs, numbered from 0"));
        }
        // SAFETY: as above.
        if !unsafe { cudarc::nvrtc::sys::is_culib_present() } {
            return Err("libnvrtc is missing; install it, or add it to LD_LIBRARY_PATH".into());
        }
        if !cubecl_cuda::install::cuda_path().is_some_and(|path| path.join("include").is_dir()) {
            return Err("the CUDA headers are missing; install them, or set CUDA_PATH".into());
        }
        Ok(burn::tensor::Device::cuda(index))
    }
}

#[cfg(not(feature = "cuda"))]
mod cuda {
    const ABSENT: &str = "this build has no CUDA support; build with `--features cuda`";

    pub fn count() -> Result<usize, String> {
        Err(ABSENT.into())
    }

    pub fn open(_index: usize) -> Result<burn::tensor::Device, String> {
        Err(ABSENT.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_instruction_set_is_refused_with_the_choices() {
        assert_eq!(find_instruction_set("portable").unwrap().name(), "portable");
        assert_eq!(find_instruction_set("").unwrap(), Isa::available()[0]);
        let message = find_instruction_set("mmx").unwrap_err().to_string();
        assert!(message.contains("`mmx`") && message.contains("portable"));
    }

    #[test]
    fn an_absent_gpu_is_an_error_that_names_it() {
        let message = Device::Cuda(999).check().unwrap_err().to_string();
        assert!(message.starts_with("cannot use cuda:999: "), "{message}");
        assert_eq!(Device::Cuda(999).fastest_precision(), Precision::F32);
    }
}
