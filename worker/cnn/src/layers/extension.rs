//! The backend extension that puts a [`Fused`] layer into burn's autodiff graph.
//!
//! Only activations are nodes of the graph. A layer holds its own packed weights and writes their
//! gradient straight into the lane's [`crate::Gradient`].

use std::mem::MaybeUninit;
use std::{fmt, slice};

use burn::backend::autodiff::checkpoint::base::Checkpointer;
use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::autodiff::grads::Gradients;
use burn::backend::autodiff::ops::{Backward, Ops};
use burn::backend::flex::{FlexTensor, Layout};
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, Dispatch, Flex, backend_extension};
use burn::tensor::{Bytes, Tensor};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty};

use crate::kernels::{ALIGNMENT, Buffer, Element};

/// One use of a tuned layer. Tensors are contiguous.
pub trait Fused: Send {
    fn forward(&mut self, x: &FlexTensor, residual: Option<&FlexTensor>) -> FlexTensor;

    /// Returns the input's gradient, added to `pending`, which other layers have passed back to
    /// the same input; and the residual's gradient. An image gets none.
    fn backward(
        self: Box<Self>,
        x: &FlexTensor,
        dy: FlexTensor,
        pending: Option<FlexTensor>,
    ) -> [Option<FlexTensor>; 2];
}

pub fn apply(layer: impl Fused + 'static, x: Tensor<4>, residual: Option<Tensor<4>>) -> Tensor<4> {
    let (x, layer) = (x.into_dispatch(), Box::new(layer));
    Tensor::from_dispatch(match residual {
        None => Dispatch::fused(x, layer),
        Some(residual) => Dispatch::fused_residual(x, residual.into_dispatch(), layer),
    })
}

#[backend_extension(Autodiff, Flex)]
trait FusedOps: Backend {
    fn fused(x: FloatTensor<Self>, layer: Box<dyn Fused>) -> FloatTensor<Self>;

    fn fused_residual(
        x: FloatTensor<Self>,
        residual: FloatTensor<Self>,
        layer: Box<dyn Fused>,
    ) -> FloatTensor<Self>;
}

impl FusedOps for Flex {
    fn fused(x: FlexTensor, mut layer: Box<dyn Fused>) -> FlexTensor {
        layer.forward(&x, None)
    }

    fn fused_residual(
        x: FlexTensor,
        residual: FlexTensor,
        mut layer: Box<dyn Fused>,
    ) -> FlexTensor {
        layer.forward(&x, Some(&residual))
    }
}

type Tracked = FloatTensor<Autodiff<Flex>>;

impl<C: CheckpointStrategy> FusedOps for Autodiff<Flex, C> {
    fn fused(x: Tracked, mut layer: Box<dyn Fused>) -> Tracked {
        let y = layer.forward(x.primitive(), None);
        let parents = [x.node()];
        Node { layer, x }.prepare::<C>(parents).compute_bound().stateless(y)
    }

    fn fused_residual(x: Tracked, residual: Tracked, mut layer: Box<dyn Fused>) -> Tracked {
        let y = layer.forward(x.primitive(), Some(residual.primitive()));
        let parents = [x.node(), residual.node()];
        Node { layer, x }.prepare::<C>(parents).compute_bound().stateless(y)
    }
}

struct Node {
    layer: Box<dyn Fused>,
    x: Tracked,
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").finish_non_exhaustive()
    }
}

impl<const PARENTS: usize> Backward<Flex, PARENTS> for Node {
    type State = ();

    fn backward(self, ops: Ops<(), PARENTS>, slopes: &mut Gradients, _: &mut Checkpointer) {
        let dy = contiguous(slopes.consume::<Flex>(&ops.node));
        // Taken out, so that the kernel adds to it in passing and burn makes no pass of its own.
        let pending = slopes.remove(&self.x).map(contiguous);
        let results = self.layer.backward(self.x.primitive(), dy, pending);
        for (parent, slope) in ops.parents.into_iter().zip(results) {
            if let (Some(parent), Some(slope)) = (parent, slope) {
                slopes.register::<Flex>(parent.id, slope);
            }
        }
    }
}

/// Stock operations may return views. Unlike `to_contiguous`, this keeps a tensor unshared.
fn contiguous(tensor: FlexTensor) -> FlexTensor {
    match tensor.layout().contiguous_offsets() {
        Some((0, _)) => tensor,
        _ => tensor.to_contiguous(),
    }
}

/// A type that both the kernels and burn compute in.
pub trait Value: Element + burn::tensor::Element {}

impl<T: Element + burn::tensor::Element> Value for T {}

pub fn dims(tensor: &FlexTensor) -> [usize; 4] {
    tensor.layout().shape().dims()
}

pub fn values<T: Value>(tensor: &FlexTensor) -> &[T] {
    tensor.as_slice().expect("a contiguous tensor of the layer's type")
}

/// Copies first if the tensor is shared.
pub fn values_mut<T: Value>(tensor: &mut FlexTensor) -> &mut [T] {
    let len = tensor.layout().num_elements();
    &mut tensor.storage_mut()[..len]
}

/// A tensor whose memory goes back to the buffer's pool.
#[allow(unsafe_code)]
pub fn tensor<T: Value>(buffer: Buffer<T>, dims: [usize; 4]) -> FlexTensor {
    assert_eq!(buffer.len(), dims.iter().product::<usize>());
    let len = size_of_val(&buffer[..]);
    // SAFETY: a buffer is initialised throughout, and `len` is its length in bytes.
    let bytes = unsafe { Bytes::from_controller(Box::new(Pooled(buffer)), len) };
    FlexTensor::new(bytes, Layout::contiguous(dims.into()), T::dtype())
}

struct Pooled<T>(Buffer<T>);

#[allow(unsafe_code)]
impl<T: Value> AllocationController for Pooled<T> {
    fn alloc_align(&self) -> usize {
        ALIGNMENT
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Other
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        let bytes: &[u8] = bytemuck::cast_slice(&self.0);
        // SAFETY: the same memory, as a type that promises less.
        Ok(unsafe { slice::from_raw_parts(bytes.as_ptr().cast(), bytes.len()) })
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.0);
        // SAFETY: the same memory, and the caller promises to leave it initialised.
        Ok(unsafe { slice::from_raw_parts_mut(bytes.as_mut_ptr().cast(), bytes.len()) })
    }
}
