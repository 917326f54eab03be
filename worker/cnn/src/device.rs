//! Where a network runs.

use std::fmt;
use std::path::Path;

use crate::kernels::Isa;
use crate::{Error, Precision, cuda, layers};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Cpu,
    Cuda(usize),
}

impl Device {
    /// Every GPU, or the CPU if there is none. A GPU that lacks a driver or a library is still
    /// listed, so that [`Device::check`] says so instead of its host training slowly in silence.
    pub fn every() -> Vec<Self> {
        match cuda::count().unwrap_or_else(|_| Path::new("/dev/nvidiactl").exists().into()) {
            0 => vec![Self::Cpu],
            count => (0..count).map(Self::Cuda).collect(),
        }
    }

    /// Says why this device cannot be used, if it cannot. On a GPU it tries the tuned layers.
    pub fn check(self) -> Result<(), Error> {
        instruction_set()?;
        match self {
            Self::Cpu => Ok(()),
            Self::Cuda(index) => layers::gpu_form(index, self.fastest_precision(), true).map(drop),
        }
    }

    /// Mixed precision where the device multiplies bf16 itself.
    pub fn fastest_precision(self) -> Precision {
        let has_bf16 = match self {
            Self::Cpu => instruction_set().is_ok_and(Isa::has_bf16),
            Self::Cuda(index) => cuda::has_bf16(index),
        };
        if has_bf16 { Precision::Bf16 } else { Precision::F32 }
    }

    /// The device with its instruction set or its model, such as `cpu (avx512-bf16)`.
    pub fn describe(self) -> String {
        let detail = match self {
            Self::Cpu => instruction_set().ok().map(|isa| isa.name().into()),
            Self::Cuda(index) => cuda::name(index),
        };
        detail.map_or_else(|| self.to_string(), |detail| format!("{self} ({detail})"))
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

/// For the reference layers. burn-cuda compiles its kernels against the toolkit's headers.
#[cfg(feature = "cuda")]
pub(crate) fn burn_device(index: usize) -> Result<burn::tensor::Device, &'static str> {
    if !cubecl_cuda::install::cuda_path().is_some_and(|path| path.join("include").is_dir()) {
        return Err("the reference layers need the CUDA headers, so install them or set CUDA_PATH");
    }
    Ok(burn::tensor::Device::cuda(index))
}

#[cfg(not(feature = "cuda"))]
pub(crate) fn burn_device(_index: usize) -> Result<burn::tensor::Device, &'static str> {
    Err("a build with `--features cuda` would run the reference layers instead")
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
