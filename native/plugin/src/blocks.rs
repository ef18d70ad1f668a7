//! The blocks that a program holds, and those that it has freed while another stream may still use them.

use crate::gpu_allocator::SharedAllocation;
use crate::ledger::Ledger;
use crate::private_pool::{PrivateAllocation, PrivatePool};
use highwater_core::references::DeferredRelease;
use highwater_device::alloc::{DeviceError, Stream};
use highwater_device::cuda::{Event, Events, Gpu};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy)]
pub(crate) struct BlockFacts {
    pub(crate) address: u64,
    pub(crate) requested_bytes: u64,
    pub(crate) stream: Stream,
}

/// Dropping this returns the memory to its pool.
pub(crate) enum BlockMemory {
    Shared(SharedAllocation),
    Private(PrivateAllocation),
}

impl BlockMemory {
    fn address(&self) -> u64 {
        match self {
            Self::Shared(allocation) => allocation.address(),
            Self::Private(allocation) => allocation.region.address,
        }
    }
}

/// A block that was handed to the program.
struct ProgramBlock {
    facts: BlockFacts,
    memory: BlockMemory,
    ledger: Arc<Ledger>,
    /// The streams from `record_stream`.
    other_streams: Vec<Stream>,
}

impl Drop for ProgramBlock {
    fn drop(&mut self) {
        self.ledger.on_free(self.facts);
    }
}

/// The freed blocks that wait for one stream. A block returns to its pool when no stream holds it any more.
struct DeferredFrees {
    events: Events,
    blocks: DeferredRelease<Event, Arc<ProgramBlock>>,
}

pub(crate) struct BlockTable {
    gpu: Arc<Gpu>,
    ledger: Arc<Ledger>,
    /// The blocks that the program has not freed.
    by_address: HashMap<u64, ProgramBlock>,
    /// The freed blocks that other streams have used, and that have no events yet.
    unfenced: Vec<ProgramBlock>,
    deferred: HashMap<Stream, DeferredFrees>,
}

impl BlockTable {
    pub(crate) fn new(gpu: Arc<Gpu>, ledger: Arc<Ledger>) -> Self {
        Self { gpu, ledger, by_address: HashMap::new(), unfenced: Vec::new(), deferred: HashMap::new() }
    }

    /// Returns the block's address.
    pub(crate) fn add(&mut self, memory: BlockMemory, requested_bytes: u64, stream: Stream) -> u64 {
        let facts = BlockFacts { address: memory.address(), requested_bytes, stream };
        self.ledger.on_allocate(facts);
        let block = ProgramBlock { facts, memory, ledger: self.ledger.clone(), other_streams: Vec::new() };
        self.by_address.insert(facts.address, block);
        facts.address
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        self.by_address.contains_key(&address)
    }

    pub(crate) fn of_pool(&self, pool: &Arc<Mutex<PrivatePool>>) -> Vec<BlockFacts> {
        let mut blocks = Vec::new();
        for block in self.by_address.values() {
            if let BlockMemory::Private(allocation) = &block.memory
                && Arc::ptr_eq(&allocation.pool, pool)
            {
                blocks.push(block.facts);
            }
        }
        blocks
    }

    pub(crate) fn record_stream(&mut self, address: u64, stream: Stream) {
        if let Some(block) = self.by_address.get_mut(&address)
            && stream != block.facts.stream
            && !block.other_streams.contains(&stream)
        {
            block.other_streams.push(stream);
        }
    }

    /// A block that other streams have used is kept for `fence_freed_blocks`.
    pub(crate) fn free(&mut self, address: u64) {
        if let Some(block) = self.by_address.remove(&address)
            && !block.other_streams.is_empty()
        {
            self.unfenced.push(block);
        }
    }

    /// Holds each of those blocks until its other streams have done the work that is queued on them now.
    pub(crate) fn fence_freed_blocks(&mut self) -> Result<(), DeviceError> {
        while let Some(block) = self.unfenced.pop() {
            let block = Arc::new(block);
            if let Err(error) = self.fence(&block) {
                // There is no way to tell when the stream is done with the block, so it must never be used again.
                std::mem::forget(block);
                return Err(error);
            }
        }
        Ok(())
    }

    fn fence(&mut self, block: &Arc<ProgramBlock>) -> Result<(), DeviceError> {
        for &stream in &block.other_streams {
            // Held bytes have no limit and are not counted, so a free never waits for the stream.
            let deferred = self.deferred.entry(stream).or_insert_with(|| DeferredFrees {
                events: Events::untimed(&self.gpu, stream),
                blocks: DeferredRelease::new(u64::MAX),
            });
            let event = deferred.events.record()?;
            deferred.blocks.hold(event, block.clone(), 0)?;
        }
        Ok(())
    }

    /// Releases the blocks that their streams are done with, without waiting.
    pub(crate) fn release_finished(&mut self) -> Result<(), DeviceError> {
        self.fence_freed_blocks()?;
        for deferred in self.deferred.values_mut() {
            deferred.blocks.release_passed()?;
        }
        Ok(())
    }

    pub(crate) fn wait_and_release_all(&mut self) -> Result<(), DeviceError> {
        self.fence_freed_blocks()?;
        for deferred in self.deferred.values_mut() {
            deferred.blocks.release_all()?;
        }
        Ok(())
    }
}
