//! The types that `cubecl-cuda` names from `cubecl-llvm`, without LLVM.
//!
//! `cubecl-cuda` always compiles two kernel compilers, and the build of the LLVM one downloads
//! LLVM. Its `cpp` feature selects the other, NVRTC, so this crate only has to type-check. Asked
//! to compile a kernel, it returns an error.

use std::ffi::c_char;

use cubecl_runtime::compiler::CompilationError;
use cubecl_runtime::kernel::{BufferIOAttr, KernelDefinition};

#[derive(Clone, Debug)]
pub enum LlvmTarget {
    Nvptx,
}

#[derive(Clone, Debug)]
pub struct PlironCompiler {
    pub target: LlvmTarget,
}

impl PlironCompiler {
    pub fn compile<Arch>(
        &mut self,
        _kernel: KernelDefinition,
        _options: &PlironOptions<Arch>,
    ) -> Result<PlironArtifact, CompilationError> {
        Err(CompilationError::Generic {
            reason: "this build has no LLVM; enable the `cpp` feature of cubecl-cuda".into(),
            backtrace: Default::default(),
        })
    }

    pub fn lang_tag(&self) -> &'static str {
        "llvm"
    }
}

pub struct PlironOptions<Arch> {
    pub arch: Option<()>,
    pub sm_arch: Option<Arch>,
    pub ptx_version: Option<nvptx::ptx_version::PtxVersion>,
    pub grid_constants: bool,
}

impl<Arch> Default for PlironOptions<Arch> {
    fn default() -> Self {
        Self {
            arch: None,
            sm_arch: None,
            ptx_version: None,
            grid_constants: false,
        }
    }
}

#[non_exhaustive]
pub enum PlironArtifact {
    NvptxCode(NvptxModule),
}

#[derive(Debug)]
pub struct NvptxModule {
    pub ptx: Vec<c_char>,
    pub entrypoint: String,
    pub ir: String,
    pub shared_memory_size: usize,
    pub io: Vec<BufferIOAttr>,
}

pub mod nvptx {
    pub mod ptx_version {
        use std::fmt;

        /// Has no values: NVRTC chooses the PTX version itself.
        #[derive(Clone, Copy, Debug)]
        pub enum PtxVersion {}

        impl PtxVersion {
            pub fn for_driver<Version>(_driver: Version) -> Option<Self> {
                None
            }
        }

        impl fmt::Display for PtxVersion {
            fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {}
            }
        }
    }
}

pub mod shared {
    pub mod lowered_features {
        pub enum GpuTarget {
            Nvptx,
        }

        /// Called only when LLVM is the selected compiler.
        pub fn restrict_features<Properties>(_properties: &mut Properties, _target: GpuTarget) {}
    }
}
