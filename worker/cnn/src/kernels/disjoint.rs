//! An output that parallel tasks write in interleaved pieces, which `split_at_mut` cannot hand out.
#![allow(unsafe_code)]

use std::marker::PhantomData;

pub struct Disjoint<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: this is a `&mut [T]`, and `piece` requires that threads take separate parts of it.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(values: &'a mut [T]) -> Self {
        Self { start: values.as_mut_ptr(), len: values.len(), borrow: PhantomData }
    }

    /// Panics if the piece is out of bounds.
    ///
    /// # Safety
    /// No other piece that overlaps this one may be alive, on any thread.
    #[inline(always)]
    #[allow(clippy::mut_from_ref)]
    pub unsafe fn piece(&self, at: usize, len: usize) -> &mut [T] {
        assert!(len <= self.len && at <= self.len - len);
        // SAFETY: the piece is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(at), len) }
    }

    /// For prefetching.
    #[inline(always)]
    pub fn address(&self, at: usize) -> *const T {
        self.start.wrapping_add(at)
    }
}
