//! Which buffers a kernel used, and holding them until the device is done with them.
//!
//! ```
//! use highwater_core::references::{TensorReference, UniqueReferences};
//!
//! #[derive(Clone)]
//! struct View(std::rc::Rc<Vec<f32>>);
//!
//! impl TensorReference for View {
//!     fn buffer_key(&self) -> Option<u64> {
//!         (!self.0.is_empty()).then_some(self.0.as_ptr() as u64)
//!     }
//! }
//!
//! let (tensor, mut used) = (View(vec![1.0; 6].into()), UniqueReferences::default());
//! used.add(&tensor);
//! used.add(&tensor.clone());
//! assert_eq!(used.freeze().len(), 1);
//! ```

use crate::alloc::DeviceError;
use hashbrown::HashSet;
use smallvec::SmallVec;
use std::collections::VecDeque;

/// Most kernels use no more buffers than this, and then the set needs neither the heap nor a hash.
const INLINE: usize = 4;

/// A tensor, or a view of one. Each clone keeps its buffer alive.
pub trait TensorReference: Clone {
    /// The same for all views of one buffer, and for no other live buffer. `None` for an empty tensor.
    fn buffer_key(&self) -> Option<u64>;
}

/// One reference to each buffer that a kernel reads, writes or borrows. Dropping it drops them all.
#[derive(Debug)]
pub struct UniqueReferences<T> {
    references: SmallVec<[T; INLINE]>,
    /// Empty while a search of `references` is quicker.
    keys: HashSet<u64>,
}

impl<T> Default for UniqueReferences<T> {
    fn default() -> Self {
        Self { references: SmallVec::new(), keys: HashSet::new() }
    }
}

impl<T: TensorReference> UniqueReferences<T> {
    /// Takes a reference, unless the tensor is empty or its buffer is already in the set.
    pub fn add(&mut self, tensor: &T) {
        let Some(key) = tensor.buffer_key() else { return };
        let is_new = match self.keys.is_empty() {
            true => self.references.iter().all(|known| known.buffer_key() != Some(key)),
            false => self.keys.insert(key),
        };
        if is_new {
            self.references.push(tensor.clone());
            if self.references.len() == INLINE + 1 {
                self.keys.extend(self.references.iter().filter_map(T::buffer_key));
            }
        }
    }

    /// Ends the collecting.
    pub fn freeze(self) -> FrozenReferences<T> {
        FrozenReferences(self.references)
    }
}

/// The references of a kernel that has returned, in the order of their first use.
#[derive(Debug)]
pub struct FrozenReferences<T>(SmallVec<[T; INLINE]>);

impl<T> std::ops::Deref for FrozenReferences<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

/// A point in a stream's work.
pub trait Fence {
    /// Whether the stream has passed it. It must not block.
    fn has_passed(&self) -> Result<bool, DeviceError>;

    /// Blocks until the stream has passed it.
    fn wait(&self) -> Result<(), DeviceError>;
}

/// Keeps what queued work uses until its stream has passed that work. Dropping it waits for the stream.
pub struct DeferredRelease<F: Fence, T> {
    /// Oldest first, each with the bytes that nothing else keeps alive.
    held: VecDeque<(F, T, u64)>,
    waiting_bytes: u64,
    limit_bytes: u64,
}

impl<F: Fence, T> DeferredRelease<F, T> {
    /// For one stream. A host that runs far ahead would keep every buffer that it ever used, so it is made to wait when
    /// more than `limit_bytes` are held for the stream alone. It never waits for the newest work.
    pub fn new(limit_bytes: u64) -> Self {
        Self { held: VecDeque::new(), waiting_bytes: 0, limit_bytes }
    }

    /// Keeps `references` until the stream passes `fence`, and drops those whose fences it has passed.
    ///
    /// `last_bytes` is the size of the buffers to which these are the last references.
    pub fn hold(&mut self, fence: F, references: T, last_bytes: u64) -> Result<(), DeviceError> {
        self.held.push_back((fence, references, last_bytes));
        self.waiting_bytes += last_bytes;
        self.release_passed()
    }

    /// Drops what the stream has passed.
    pub fn release_passed(&mut self) -> Result<(), DeviceError> {
        while let Some((oldest, ..)) = self.held.front()
            && ((self.waiting_bytes > self.limit_bytes && self.held.len() > 1) || oldest.has_passed()?)
        {
            self.release_oldest()?;
        }
        Ok(())
    }

    /// Waits for all the work, and drops everything. Returns whether anything was held.
    pub fn release_all(&mut self) -> Result<bool, DeviceError> {
        let Some((newest, ..)) = self.held.back() else { return Ok(false) };
        newest.wait()?;
        self.held.clear();
        self.waiting_bytes = 0;
        Ok(true)
    }

    /// The bytes that would be free if the stream had caught up.
    pub fn waiting_bytes(&self) -> u64 {
        self.waiting_bytes
    }

    fn release_oldest(&mut self) -> Result<(), DeviceError> {
        if let Some((fence, _, bytes)) = self.held.front() {
            if !fence.has_passed()? {
                fence.wait()?;
            }
            self.waiting_bytes -= bytes;
            self.held.pop_front();
        }
        Ok(())
    }
}

impl<F: Fence, T> Drop for DeferredRelease<F, T> {
    fn drop(&mut self) {
        // A stream that has failed runs nothing more, so its buffers can go.
        let _ = self.release_all();
    }
}
