//! Compiles the CUDA sources for one kind of GPU and one precision.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Mutex, PoisonError};

use cudarc::nvrtc::{result, sys};

use super::driver::{Context, Module, THREADS};
use crate::kernels::response;
use crate::network::NORM_EPSILON;
use crate::{Error, Precision, optimizer};

const SOURCES: [&str; 7] = [
    include_str!("kernels/common.cu"),
    include_str!("kernels/norm.cu"),
    include_str!("kernels/pooling.cu"),
    include_str!("kernels/alexnet.cu"),
    include_str!("kernels/layouts.cu"),
    include_str!("kernels/head.cu"),
    include_str!("kernels/optimizer.cu"),
];

pub fn load(context: &Context, precision: Precision) -> Result<Module, Error> {
    static COMPILED: Mutex<BTreeMap<Vec<String>, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let options = options(context.compute_capability()?, precision);
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    if !compiled.contains_key(&options) {
        let cubin = compile(&options).map_err(|reason| Error::Execution(reason.into()))?;
        compiled.insert(options.clone(), cubin);
    }
    Module::load(context, &compiled[&options])
}

fn options((major, minor): (i32, i32), precision: Precision) -> Vec<String> {
    let constants = [
        ("NORM_EPSILON", NORM_EPSILON),
        ("K", response::K),
        ("ALPHA", response::ALPHA),
        ("BETA", response::BETA),
        ("ADAM_EPSILON", optimizer::EPSILON),
        ("OWN_REACH", optimizer::REACH),
    ];
    let settings = [
        // Machine code, not PTX, which a driver older than NVRTC would refuse.
        format!("--gpu-architecture=sm_{major}{minor}"),
        "--fmad=false".into(),
        format!("-DBF16={}", u8::from(precision == Precision::Bf16)),
        format!("-DTHREADS={THREADS}"),
        format!("-DREACH={}", response::REACH),
    ];
    let constants = constants.map(|(name, value)| format!("-D{name}={value:e}f"));
    settings.into_iter().chain(constants).collect()
}

fn compile(options: &[String]) -> Result<Vec<u8>, String> {
    let source = CString::new(SOURCES.concat()).expect("the sources are text");
    let program = result::create_program(&source, None).map_err(|error| error.to_string())?;
    // SAFETY: the program lives until the last line, and the buffer has the size that NVRTC gave.
    unsafe {
        let cubin = result::compile_program(program, options).and_then(|()| {
            let mut bytes = 0;
            sys::nvrtcGetCUBINSize(program, &mut bytes).result()?;
            let mut cubin = vec![0u8; bytes];
            sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast()).result()?;
            Ok(cubin)
        });
        let log = result::get_program_log(program).unwrap_or_default();
        let log = String::from_utf8_lossy(bytemuck::cast_slice(&log)).replace('\0', "");
        let _ = result::destroy_program(program);
        cubin.map_err(|error| format!("NVRTC cannot compile for this GPU ({error}): {log}"))
    }
}
