//! Recycled, cache-line-aligned memory, so that a steady step takes no page faults.

use std::cell::RefCell;
use std::collections::HashMap;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use memmap2::MmapMut;

pub const ALIGNMENT: usize = 64;

/// Keeps the memory of dropped [`Buffer`]s until it and all its buffers are gone.
///
/// Blocks come in powers of two. The part of a block that is never touched is never resident.
#[derive(Clone, Default)]
pub struct Pool(Arc<Mutex<FreeBlocks>>);

/// By length, the most recently used last.
type FreeBlocks = HashMap<usize, Vec<MmapMut>>;

impl Pool {
    /// A buffer of `len` values left over from its last use, or zeros if it has had none.
    pub fn take<T: Pod>(&self, len: usize) -> Buffer<T> {
        let bytes = len * size_of::<T>();
        let capacity = bytes.next_power_of_two().max(4096);
        let recycled = self.free().get_mut(&capacity).and_then(Vec::pop);
        Buffer {
            block: Some(recycled.unwrap_or_else(|| map(capacity))),
            bytes,
            pool: self.clone(),
            element: PhantomData,
        }
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Buffer<T> {
        let mut buffer = self.take(len);
        buffer.fill(T::zeroed());
        buffer
    }

    fn free(&self) -> MutexGuard<'_, FreeBlocks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Straight from the system, so that it goes back there with its pool.
fn map(bytes: usize) -> MmapMut {
    let block = MmapMut::map_anon(bytes)
        .unwrap_or_else(|error| panic!("cannot allocate {bytes} bytes: {error}"));
    // Only advice: without huge pages the kernels miss the TLB more often.
    #[cfg(target_os = "linux")]
    let _ = block.advise(memmap2::Advice::HugePage);
    block
}

/// A slice that returns to its [`Pool`] when dropped.
pub struct Buffer<T> {
    /// Taken only by `drop`.
    block: Option<MmapMut>,
    bytes: usize,
    pool: Pool,
    element: PhantomData<T>,
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.block.as_deref().unwrap_or_default()[..self.bytes])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.block.as_deref_mut().unwrap_or_default()[..self.bytes])
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        if let Some(block) = self.block.take() {
            self.pool.free().entry(block.len()).or_default().push(block);
        }
    }
}

/// Lends `len` aligned values that stay in this thread's cache from one task to the next.
/// `body` must not start parallel work, which could run another task on this thread.
pub fn with_scratch<R>(len: usize, body: impl FnOnce(&mut [f32]) -> R) -> R {
    thread_local!(static SCRATCH: RefCell<Vec<f32>> = const { RefCell::new(Vec::new()) });
    SCRATCH.with_borrow_mut(|scratch| {
        let capacity = len + ALIGNMENT / 4;
        if scratch.len() < capacity {
            scratch.resize(capacity, 0.0);
        }
        let start = scratch.as_ptr().addr().wrapping_neg() % ALIGNMENT / 4;
        body(&mut scratch[start..][..len])
    })
}
