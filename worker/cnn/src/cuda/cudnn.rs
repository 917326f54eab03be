//! Convolutions through cuDNN's graph API, channels-last, with sums in f32.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr::null_mut;

use cudarc::cudnn::sys;
use cudarc::cudnn::sys::cudnnBackendAttributeName_t::{self as Attribute, *};
use cudarc::cudnn::sys::cudnnBackendAttributeType_t::{self as Kind, *};
use cudarc::cudnn::sys::cudnnBackendDescriptorType_t::{self as Class, *};
use cudarc::cudnn::sys::cudnnBackendHeurMode_t::{CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
use cudarc::cudnn::sys::cudnnBackendNumericalNote_t::*;
use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
use cudarc::cudnn::sys::cudnnDataType_t::{CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT};

use super::driver::{Address, Context, Memory, Stream, exclusive};
use crate::kernels::Geometry;
use crate::{Error, Precision};

/// Engines that need more scratch memory are passed over.
pub const WORKSPACE_BYTES: usize = 256 << 20;
/// Of every tensor.
pub const ALIGNMENT: usize = 256;
/// The names of the input, the weights and the output, or of their slopes.
const TENSORS: [i64; 3] = [1, 2, 3];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Forward,
    ToInput,
    ToWeights,
}

/// Its weights are `[filters, kernel height, kernel width, channels / groups]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Convolution {
    pub images: usize,
    pub geometry: Geometry,
    pub precision: Precision,
    pub direction: Direction,
}

/// Calls cuDNN, and returns its error.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the handle and the descriptors are alive, since their owners are borrowed, and
        // each array has the type and at least the length that is passed with it.
        outcome(unsafe { sys::$function($($argument),*) })
    };
}

fn outcome(status: sys::cudnnStatus_t) -> Result<(), Error> {
    status.result().map_err(|error| {
        let mut text = [0u8; 512];
        // SAFETY: it writes no more than the length given.
        unsafe { sys::cudnnGetLastErrorString(text.as_mut_ptr().cast(), text.len()) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy();
        Error::Execution(format!("{:?} {text}", error.0).into())
    })
}

/// With the descriptors that it refers to, since cuDNN does not promise to copy them.
struct Descriptor(sys::cudnnBackendDescriptor_t, Vec<Descriptor>);

impl Descriptor {
    fn new(class: Class) -> Result<Self, Error> {
        let mut raw = null_mut();
        call!(cudnnBackendCreateDescriptor(class, &mut raw))?;
        Ok(Self(raw, Vec::new()))
    }

    /// `T` is the type that `kind` names.
    fn with<T>(self, attribute: Attribute, kind: Kind, values: &[T]) -> Result<Self, Error> {
        let (count, values) = (values.len() as i64, values.as_ptr().cast());
        call!(cudnnBackendSetAttribute(self.0, attribute, kind, count, values))?;
        Ok(self)
    }

    fn numbers(self, attribute: Attribute, values: &[usize]) -> Result<Self, Error> {
        self.with(attribute, CUDNN_TYPE_INT64, values)
    }

    fn refer(self, attribute: Attribute, to: &Self) -> Result<Self, Error> {
        self.with(attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, &[to.0])
    }

    fn part(self, attribute: Attribute, part: Self) -> Result<Self, Error> {
        let mut whole = self.refer(attribute, &part)?;
        whole.1.push(part);
        Ok(whole)
    }

    fn finish(self) -> Result<Self, Error> {
        call!(cudnnBackendFinalize(self.0))?;
        Ok(self)
    }

    /// Returns how many values it has written.
    fn read<T>(&self, attribute: Attribute, kind: Kind, values: &mut [T]) -> Result<usize, Error> {
        let (room, mut count, to) = (values.len() as i64, 0, values.as_mut_ptr().cast());
        call!(cudnnBackendGetAttribute(self.0, attribute, kind, room, &mut count, to))?;
        Ok(count.min(room) as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        let _ = call!(cudnnBackendDestroyDescriptor(self.0));
    }
}

/// For one stream.
pub struct Cudnn {
    handle: sys::cudnnHandle_t,
    /// Each with the graph that it was made from.
    plans: HashMap<Convolution, (Descriptor, Descriptor)>,
    workspace: Memory,
    context: Context,
}

// SAFETY: a handle may move between threads so long as one uses it at a time, and it is not `Sync`.
unsafe impl Send for Cudnn {}

impl Cudnn {
    /// The stream must outlive it.
    pub fn new(context: &Context, stream: &Stream) -> Result<Self, Error> {
        let (mut handle, workspace) = (null_mut(), Memory::new(context, WORKSPACE_BYTES)?);
        let alone = exclusive();
        call!(cudnnCreate(&mut handle))?;
        drop(alone);
        let cudnn = Self { handle, plans: HashMap::new(), workspace, context: context.clone() };
        call!(cudnnSetStream(handle, stream.raw().cast()))?;
        Ok(cudnn)
    }

    /// Takes the first engine that cuDNN suggests and that runs on `tensors`, which also loads it
    /// before any capture. Timing several would let a job's result vary from run to run.
    pub fn prepare(
        &mut self,
        convolution: &Convolution,
        tensors: [Address; 3],
    ) -> Result<(), Error> {
        if self.plans.contains_key(convolution) {
            return Ok(());
        }
        let (_alone, graph) = (exclusive(), self.graph(convolution)?);
        let mut failure =
            Error::Execution(format!("cuDNN has no engine for {convolution:?}").into());
        let modes = [CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK].into_iter();
        let mut choices = modes.flat_map(|mode| suggestions(&graph, mode).unwrap_or_default());
        let plan = choices.find_map(|choice| {
            let plan = self.plan(choice, convolution.precision).transpose()?;
            let tried = plan.and_then(|plan| self.execute(&plan, tensors).map(|()| plan));
            tried.map_err(|error| failure = error).ok()
        });
        drop(choices);
        self.plans.insert(*convolution, (plan.ok_or(failure)?, graph));
        Ok(())
    }

    /// Queues a convolution that was [prepared](Self::prepare).
    pub fn run(&self, convolution: &Convolution, tensors: [Address; 3]) -> Result<(), Error> {
        self.execute(&self.plans[convolution].0, tensors)
    }

    fn execute(&self, plan: &Descriptor, tensors: [Address; 3]) -> Result<(), Error> {
        let pack = Descriptor::new(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)?
            .with(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, &TENSORS)?
            .with(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, &tensors)?
            .with(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, &[self.workspace.at])?
            .finish()?;
        call!(cudnnBackendExecute(self.handle, plan.0, pack.0))
    }

    fn graph(&self, convolution: &Convolution) -> Result<Descriptor, Error> {
        let Convolution { images, geometry, precision, direction } = *convolution;
        let Geometry { input, channels, filters, kernel, stride, padding, groups } = geometry;
        let tensor = |name: i64, count, depth, [height, width]: [usize; 2]| {
            let element = match precision {
                Precision::F32 => CUDNN_DATA_FLOAT,
                Precision::Bf16 => CUDNN_DATA_BFLOAT16,
            };
            let strides = [height * width * depth, 1, width * depth, depth];
            Descriptor::new(CUDNN_BACKEND_TENSOR_DESCRIPTOR)?
                .with(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, &[element])?
                .numbers(CUDNN_ATTR_TENSOR_DIMENSIONS, &[count, depth, height, width])?
                .numbers(CUDNN_ATTR_TENSOR_STRIDES, &strides)?
                .with(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, &[name])?
                .numbers(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, &[32])?
                .finish()
        };
        let x = tensor(TENSORS[0], images, channels, input)?;
        let w = tensor(TENSORS[1], filters, channels / groups, kernel)?;
        let y = tensor(TENSORS[2], images, filters, geometry.output())?;
        let mode = [CUDNN_CROSS_CORRELATION];
        let window = Descriptor::new(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)?
            .with(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, &[CUDNN_DATA_FLOAT])?
            .with(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, &mode)?
            .numbers(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, &[2])?
            .numbers(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, &[padding; 2])?
            .numbers(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, &[padding; 2])?
            .numbers(CUDNN_ATTR_CONVOLUTION_DILATIONS, &[1; 2])?
            .numbers(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, &[stride; 2])?
            .finish()?;
        let (class, [of_x, of_w, of_y, of_window, alpha, beta]) = attributes(direction);
        let operation = Descriptor::new(class)?
            .part(of_x, x)?
            .part(of_w, w)?
            .part(of_y, y)?
            .part(of_window, window)?
            .with(alpha, CUDNN_TYPE_FLOAT, &[1.0f32])?
            .with(beta, CUDNN_TYPE_FLOAT, &[0.0f32])?
            .finish()?;
        Descriptor::new(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)?
            .with(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &[self.handle])?
            .part(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation)?
            .finish()
    }

    /// None for an engine whose results vary or lose precision, or that needs too much memory.
    fn plan(&self, choice: Descriptor, precision: Precision) -> Result<Option<Descriptor>, Error> {
        let engine = Descriptor::new(CUDNN_BACKEND_ENGINE_DESCRIPTOR)?;
        choice.read(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, &mut [engine.0])?;
        let mut notes = [0u32; CUDNN_NUMERICAL_NOTE_TYPE_COUNT as usize];
        let count =
            engine.read(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, &mut notes)?;
        let has = |note| notes[..count].contains(&(note as u32));
        // Tensor cores would round f32 inputs to ten bits.
        if has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC)
            || has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS)
            || has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) && precision == Precision::F32
        {
            return Ok(None);
        }
        let plan = Descriptor::new(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)?
            .with(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &[self.handle])?
            .part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, choice)?
            .finish()?;
        let mut bytes = [0usize];
        plan.read(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, &mut bytes)?;
        Ok((bytes[0] <= WORKSPACE_BYTES).then_some(plan))
    }
}

impl Drop for Cudnn {
    fn drop(&mut self) {
        let (_alone, _) = (exclusive(), self.context.bind_to_thread());
        self.plans.clear();
        let _ = call!(cudnnDestroy(self.handle));
    }
}

/// Engines with their settings, the likely fastest first.
fn suggestions(
    graph: &Descriptor,
    mode: sys::cudnnBackendHeurMode_t,
) -> Result<Vec<Descriptor>, Error> {
    let heuristic = Descriptor::new(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)?
        .refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)?
        .with(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, &[mode])?
        .finish()?;
    let (results, kind, mut count) =
        (CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0);
    call!(cudnnBackendGetAttribute(heuristic.0, results, kind, 0, &mut count, null_mut()))?;
    let blanks = (0..count).map(|_| Descriptor::new(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR));
    let mut choices = blanks.collect::<Result<Vec<_>, _>>()?;
    let mut raw = Vec::from_iter(choices.iter().map(|choice| choice.0));
    choices.truncate(heuristic.read(results, kind, &mut raw)?);
    Ok(choices)
}

/// What cuDNN calls the operation, its three tensors, its window and its two factors.
fn attributes(direction: Direction) -> (Class, [Attribute; 6]) {
    match direction {
        Direction::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
        ),
        Direction::ToInput => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
        ),
        Direction::ToWeights => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
        ),
    }
}
