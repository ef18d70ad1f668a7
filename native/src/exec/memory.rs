//! Tensors, and the memory behind them.

use super::data::Element;
use super::journal::Journal;
use crate::alloc::{
    AllocError, Allocation, Allocator, Annotation, Policy, Pool, PoolAllocator, Region, Request, Stats, Stream,
    SubAllocator, Visited,
};
use highwater_core::cost::{Buffer, Produced};
use highwater_core::graph::NodeId;
use highwater_core::references::TensorReference;
use highwater_core::tensor::Shape;
use std::rc::Rc;
use std::sync::{Arc, mpsc};

/// What cuBLASLt assumes unless it is told otherwise.
pub(crate) const ALIGNMENT: u64 = 256;

/// The size of this machine's memory, or of the container's share of it.
pub(crate) fn host_bytes() -> u64 {
    // Where that cannot be told, the system itself is the limit.
    let Ok(mut system) = sysinfo::System::new() else { return 1 << 40 };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory)
}

/// One of our allocators, whose every move is in the journal.
pub(crate) struct Space {
    /// Its position among the journal's devices.
    index: u32,
    allocator: Arc<dyn Allocator>,
    stream: Stream,
    /// What the allocator has taken from its device, or given back, since the last look.
    regions: mpsc::Receiver<(Region, bool)>,
    journal: Rc<Journal>,
}

impl Space {
    pub(crate) fn new(
        index: u32,
        device: impl SubAllocator + Send + 'static,
        limit: u64,
        stream: Stream,
        journal: &Rc<Journal>,
    ) -> Self {
        let (taken, regions) = mpsc::channel();
        let given_back = taken.clone();
        // Nobody listens any more when the pool is dropped.
        let device = Visited::new(device, index)
            .on_allocate(move |region, _| taken.send((region, true)).unwrap_or(()))
            .on_free(move |region, _| given_back.send((region, false)).unwrap_or(()));
        let allocator =
            Arc::new(PoolAllocator::new("executor", Pool::new(&Policy::Highwater, device).with_limit(limit)));
        Self { index, allocator, stream, regions, journal: journal.clone() }
    }

    /// No other thread frees anything, so a failure is not retried.
    pub(crate) fn allocate(
        &self,
        bytes: u64,
        owner: NodeId,
        describe: impl FnOnce() -> Annotation,
    ) -> Result<Memory, AllocError> {
        let request = Request::new(bytes).aligned(ALIGNMENT).on(self.stream).without_retry();
        let result = Allocation::new(self.allocator.clone(), &request);
        let regions: Vec<_> = self.regions.try_iter().collect();
        self.journal.write(|log, now| {
            regions.into_iter().for_each(|(region, is_taken)| log.reserved(self.index, region, is_taken, now));
            result
                .iter()
                .zip(Some(describe))
                .for_each(|(block, describe)| log.allocated(self.index, block, owner, describe(), now));
        });
        Ok(Memory { allocation: result?, space: self.index, journal: self.journal.clone() })
    }

    /// Logs a failure that ends the run.
    pub(super) fn give_up(&self, error: &AllocError) {
        if let AllocError::OutOfMemory(failure) = error {
            self.journal.write(|log, now| log.failed(self.index, failure, now));
        }
    }

    pub(crate) fn stats(&self) -> Stats {
        self.allocator.stats().unwrap_or_default()
    }
}

pub(crate) struct Memory {
    allocation: Allocation<Arc<dyn Allocator>>,
    space: u32,
    journal: Rc<Journal>,
}

impl Memory {
    pub(crate) fn address(&self) -> u64 {
        self.allocation.address()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.allocation.requested_bytes()
    }

    pub(super) fn describe(&self) -> Buffer {
        let mut buffer = Buffer::with_id(self.allocation.id().get());
        (buffer.allocator, buffer.address) = (self.space, Some(self.address()));
        buffer
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.journal.write(|log, now| log.freed(self.space, &self.allocation, now));
    }
}

/// The program's claim on some memory. The device's claims are on the memory itself, so that the two can be counted apart.
struct Claim(Rc<Memory>);

/// Dense, and always the whole of its buffer.
#[derive(Clone)]
pub(super) struct Tensor {
    pub(super) element: Element,
    pub(super) dims: Rc<[i64]>,
    pub(super) is_on_gpu: bool,
    /// `None` if it is empty.
    claim: Option<Rc<Claim>>,
}

impl TensorReference for Tensor {
    fn buffer_key(&self) -> Option<u64> {
        self.claim.as_ref().map(|claim| Rc::as_ptr(claim) as u64)
    }
}

impl Tensor {
    pub(super) fn new(element: Element, dims: &[i64], is_on_gpu: bool, memory: Option<Memory>) -> Self {
        Self { element, dims: dims.into(), is_on_gpu, claim: memory.map(|memory| Rc::new(Claim(Rc::new(memory)))) }
    }

    pub(super) fn reshaped(&self, dims: &[i64]) -> Self {
        Self { dims: dims.into(), ..self.clone() }
    }

    pub(super) fn memory(&self) -> Option<&Rc<Memory>> {
        self.claim.as_ref().map(|claim| &claim.0)
    }

    pub(super) fn address(&self) -> u64 {
        self.memory().map_or(0, |memory| memory.address())
    }

    pub(super) fn bytes(&self) -> u64 {
        self.memory().map_or(0, |memory| memory.bytes())
    }

    /// Whether no other tensor shares its buffer.
    pub(super) fn is_last_reference(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| Rc::strong_count(claim) == 1)
    }

    /// Work on the GPU's stream comes after whatever still reads the buffer there. The host would not wait.
    pub(super) fn may_be_overwritten(&self) -> bool {
        self.is_last_reference()
            && (self.is_on_gpu || self.memory().is_some_and(|memory| Rc::strong_count(memory) == 1))
    }

    /// Its contents, if it is on the host. Nothing is read before the node that makes it has finished.
    pub(super) fn host_bytes(&self) -> &[u8] {
        match self.memory().filter(|_| !self.is_on_gpu) {
            // SAFETY: The memory is mapped while `self` lives, and kernels write only to tensors that nobody else has.
            Some(memory) => unsafe { std::slice::from_raw_parts(memory.address() as _, memory.bytes() as usize) },
            None => &[],
        }
    }

    pub(super) fn shape(&self) -> Shape {
        Shape::new(self.dims.iter().copied())
    }

    pub(super) fn describe(&self, slot: u32) -> Produced {
        let mut produced = Produced::new(slot, self.bytes());
        produced.allocated_bytes = Some(self.memory().map_or(0, |memory| memory.allocation.allocated_bytes()));
        (produced.dtype, produced.shape) = (Some(self.element.dtype()), Some(self.shape()));
        produced.buffer = self.memory().map(|memory| memory.describe()).unwrap_or_default();
        produced
    }
}
