//! Counts what one GPU's allocator does, and passes it on to the history.

use crate::blocks::BlockFacts;
use crate::gpu_allocator::rounded_bytes;
use crate::{history, lock};
use highwater_core::capture::AllocatorChange;
use highwater_device::alloc::{Region, Stream};
use highwater_device::cuda::Gpu;
use std::sync::Mutex;

/// The header's `highwater_counter`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Counter {
    pub(crate) current: u64,
    pub(crate) peak: u64,
    added: u64,
    removed: u64,
}

impl Counter {
    fn add(&mut self, amount: u64) {
        self.current += amount;
        self.added += amount;
        self.peak = self.peak.max(self.current);
    }

    /// Pages whose unmapping has failed are given back a second time, so this saturates.
    fn remove(&mut self, amount: u64) {
        self.current = self.current.saturating_sub(amount);
        self.removed += amount;
    }
}

/// The header's `highwater_counters`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Counters {
    blocks: Counter,
    pub(crate) requested_bytes: Counter,
    pub(crate) allocated_bytes: Counter,
    pub(crate) reserved_bytes: Counter,
    device_allocs: u64,
    pub(crate) device_frees: u64,
    retries: u64,
    failures: u64,
}

impl Counters {
    fn levels(&mut self) -> [&mut Counter; 4] {
        [&mut self.blocks, &mut self.requested_bytes, &mut self.allocated_bytes, &mut self.reserved_bytes]
    }
}

pub(crate) struct Ledger {
    ordinal: u32,
    counters: Mutex<Counters>,
}

impl Ledger {
    pub(crate) fn new(ordinal: u32) -> Self {
        Self { ordinal, counters: Mutex::default() }
    }

    pub(crate) fn counters(&self) -> Counters {
        *lock(&self.counters)
    }

    pub(crate) fn on_allocate(&self, block: BlockFacts) {
        let BlockFacts { address, requested_bytes: bytes, stream } = block;
        let allocated_bytes = rounded_bytes(bytes);
        history::add(self.ordinal, AllocatorChange::Allocate { address, bytes, allocated_bytes, stream });
        let mut counters = lock(&self.counters);
        counters.blocks.add(1);
        counters.requested_bytes.add(bytes);
        counters.allocated_bytes.add(allocated_bytes);
    }

    pub(crate) fn on_free(&self, block: BlockFacts) {
        history::add(self.ordinal, AllocatorChange::Free { address: block.address });
        let mut counters = lock(&self.counters);
        counters.blocks.remove(1);
        counters.requested_bytes.remove(block.requested_bytes);
        counters.allocated_bytes.remove(rounded_bytes(block.requested_bytes));
    }

    pub(crate) fn on_reserve(&self, region: Region) {
        history::add(self.ordinal, AllocatorChange::Reserve(region));
        let mut counters = lock(&self.counters);
        counters.reserved_bytes.add(region.bytes);
        counters.device_allocs += 1;
    }

    pub(crate) fn on_release(&self, region: Region) {
        history::add(self.ordinal, AllocatorChange::Release(region));
        let mut counters = lock(&self.counters);
        counters.reserved_bytes.remove(region.bytes);
        counters.device_frees += 1;
    }

    pub(crate) fn on_retry(&self) {
        lock(&self.counters).retries += 1;
    }

    pub(crate) fn on_failure(&self, gpu: &Gpu, bytes: u64, stream: Stream) {
        let device_bytes = gpu.total_bytes();
        let free_bytes = gpu.free_bytes().ok();
        history::add(self.ordinal, AllocatorChange::Fail { bytes, stream, device_bytes, free_bytes });
        lock(&self.counters).failures += 1;
    }

    pub(crate) fn reset_peaks(&self) {
        for counter in lock(&self.counters).levels() {
            counter.peak = counter.current;
        }
    }

    pub(crate) fn reset_totals(&self) {
        let mut counters = lock(&self.counters);
        *counters = Counters { device_allocs: 0, device_frees: 0, retries: 0, failures: 0, ..*counters };
        for counter in counters.levels() {
            counter.added = 0;
            counter.removed = 0;
        }
    }
}
