//! One GPU's allocator, for a program that knows its blocks only by their addresses.

use crate::blocks::{BlockFacts, BlockMemory, BlockTable};
use crate::errors::device_error;
use crate::ledger::Ledger;
use crate::lock;
use crate::memory::{FrameworkMemory, MemoryControls};
use crate::private_pool::{PoolId, PrivateAllocation, PrivatePool, PrivatePools};
use highwater_device::alloc::{
    AllocError, Allocation, Allocator, Policy, Pool, PoolAllocator, Region, Request, Stream,
};
use highwater_device::cuda::{CudaError, Gpu};
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};

/// cudaMalloc promises this alignment.
const ALIGNMENT: u64 = 256;
/// The value of `cudaStreamPerThread`.
const PER_THREAD_STREAM: usize = 2;
const MAX_GPUS: usize = 64;

/// The allocators are never dropped, since frees still arrive while the process ends.
static ALLOCATORS: [OnceLock<GpuAllocator>; MAX_GPUS] = [const { OnceLock::new() }; MAX_GPUS];
/// GPUs are opened one at a time, so that each meets all the earlier ones.
static OPENING: Mutex<()> = Mutex::new(());

pub(crate) type SharedAllocation = Allocation<Arc<PoolAllocator<FrameworkMemory>>>;

pub(crate) fn rounded_bytes(bytes: u64) -> u64 {
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(bytes)
}

pub(crate) struct GpuAllocator {
    gpu: Arc<Gpu>,
    pub(crate) ledger: Arc<Ledger>,
    controls: Arc<MemoryControls>,
    /// It serves every request that is in no private pool, and the private pools' segments.
    shared_pool: Arc<PoolAllocator<FrameworkMemory>>,
    state: Mutex<State>,
}

struct State {
    blocks: BlockTable,
    private_pools: PrivatePools,
    /// How many private pools are taking requests.
    open_pools: usize,
}

impl State {
    /// While a graph is being captured, CUDA forbids asking about events and waiting for them.
    fn may_use_events(&self) -> bool {
        self.open_pools == 0
    }
}

impl GpuAllocator {
    /// The allocator of a GPU, which is opened on first use.
    pub(crate) fn open(ordinal: c_int) -> Result<&'static Self, AllocError> {
        let Some(slot) = ALLOCATORS.get(ordinal as usize) else {
            return Err(device_error(format!("there is no GPU {ordinal}")));
        };
        if let Some(allocator) = slot.get() {
            return Ok(allocator);
        }
        let _opening = lock(&OPENING);
        if let Some(allocator) = slot.get() {
            return Ok(allocator);
        }
        let allocator = Self::new(ordinal as u32).map_err(device_error)?;
        for other in Self::all_open() {
            allocator.share_with(other).map_err(device_error)?;
            other.share_with(&allocator).map_err(device_error)?;
        }
        Ok(slot.get_or_init(|| allocator))
    }

    fn new(ordinal: u32) -> Result<Self, CudaError> {
        let gpu = Gpu::open(ordinal)?;
        let ledger = Arc::new(Ledger::new(ordinal));
        let controls = Arc::new(MemoryControls::default());
        let memory = FrameworkMemory::new(&gpu, ledger.clone(), controls.clone())?;
        let shared_pool = Arc::new(PoolAllocator::new("plug-in", Pool::new(&Policy::Highwater, memory)));
        let blocks = BlockTable::new(gpu.clone(), ledger.clone());
        let state = Mutex::new(State { blocks, private_pools: PrivatePools::default(), open_pools: 0 });
        Ok(Self { gpu, ledger, controls, shared_pool, state })
    }

    fn share_with(&self, peer: &Self) -> Result<(), CudaError> {
        if peer.gpu.can_access(&self.gpu)? {
            self.controls.add_peer(&peer.gpu)?;
        }
        Ok(())
    }

    pub(crate) fn if_open(ordinal: c_int) -> Option<&'static Self> {
        ALLOCATORS.get(ordinal as usize)?.get()
    }

    pub(crate) fn all_open() -> impl Iterator<Item = &'static Self> {
        ALLOCATORS.iter().filter_map(OnceLock::get)
    }

    fn adopt_stream(&self, stream: *mut c_void) -> Result<Stream, AllocError> {
        if stream as usize == PER_THREAD_STREAM {
            return Err(device_error("cudaStreamPerThread is not supported"));
        }
        // SAFETY: The header asks for a stream of the primary context that is never destroyed.
        Ok(unsafe { self.gpu.adopt_stream(stream) })
    }

    /// Returns the block's address.
    pub(crate) fn allocate(&self, bytes: u64, stream: *mut c_void, pool: Option<PoolId>) -> Result<u64, AllocError> {
        let stream = self.adopt_stream(stream)?;
        let mut state = lock(&self.state);
        if state.may_use_events() {
            state.blocks.release_finished().map_err(device_error)?;
        }
        let result = match pool.and_then(|id| state.private_pools.get(id)) {
            Some(pool) => self.allocate_privately(&mut state, pool, bytes, stream).map(BlockMemory::Private),
            None => self.allocate_shared(&mut state, bytes, stream).map(BlockMemory::Shared),
        };
        if let Err(AllocError::OutOfMemory(_)) = result {
            self.ledger.on_failure(&self.gpu, bytes, stream);
        }
        Ok(state.blocks.add(result?, bytes, stream))
    }

    fn allocate_shared(&self, state: &mut State, bytes: u64, stream: Stream) -> Result<SharedAllocation, AllocError> {
        let request = Request::new(bytes).aligned(ALIGNMENT).on(stream).without_retry();
        let is_capturing = !state.may_use_events() && self.gpu.is_capturing(stream).map_err(device_error)?;
        let earlier_device_frees = self.ledger.counters().device_frees;

        self.controls.is_capturing.store(is_capturing, Ordering::Relaxed);
        let result = Allocation::new(self.shared_pool.clone(), &request);
        self.controls.is_capturing.store(false, Ordering::Relaxed);

        if result.is_err() || self.ledger.counters().device_frees > earlier_device_frees {
            self.ledger.on_retry();
        }
        if result.is_err() && state.may_use_events() && self.release_held_memory(state)? {
            return Allocation::new(self.shared_pool.clone(), &request);
        }
        result
    }

    fn allocate_privately(
        &self,
        state: &mut State,
        pool: Arc<Mutex<PrivatePool>>,
        bytes: u64,
        stream: Stream,
    ) -> Result<PrivateAllocation, AllocError> {
        loop {
            let taken = lock(&pool).free_regions(stream).take_best_fit(rounded_bytes(bytes));
            if let Some(region) = taken {
                return Ok(PrivateAllocation { pool, region, stream });
            }
            let segment = self.allocate_shared(state, PrivatePool::segment_bytes(bytes), stream)?;
            lock(&pool).add_segment(segment, stream);
        }
    }

    /// Waits until freed blocks and the pools of deleted graphs can be reused. Returns whether there may have been any.
    fn release_held_memory(&self, state: &mut State) -> Result<bool, AllocError> {
        let earlier_bytes = self.ledger.counters().allocated_bytes.current;
        state.blocks.wait_and_release_all().map_err(device_error)?;
        if state.private_pools.has_retired() {
            // A graph is replayed on any stream.
            self.gpu.synchronize().map_err(device_error)?;
            state.private_pools.release_retired();
            return Ok(true);
        }
        Ok(self.ledger.counters().allocated_bytes.current < earlier_bytes)
    }

    /// Notes that `stream` uses the block too. An address on another GPU is ignored.
    pub(crate) fn record_stream(&self, address: u64, stream: *mut c_void) -> Result<(), AllocError> {
        let mut state = lock(&self.state);
        if state.blocks.contains(address) {
            state.blocks.record_stream(address, self.adopt_stream(stream)?);
        }
        Ok(())
    }

    /// Frees the block, or defers that until the other streams are done with it. An address on another GPU is ignored.
    pub(crate) fn free(&self, address: u64) -> Result<(), AllocError> {
        let mut state = lock(&self.state);
        state.blocks.free(address);
        if state.may_use_events() {
            state.blocks.fence_freed_blocks().map_err(device_error)?;
        }
        Ok(())
    }

    pub(crate) fn empty_cache(&self) -> Result<(), AllocError> {
        let mut state = lock(&self.state);
        if !state.may_use_events() {
            return Ok(());
        }
        self.release_held_memory(&mut state)?;
        self.shared_pool.trim().map_err(device_error)
    }

    /// The largest request that needs no waiting.
    pub(crate) fn largest_available_bytes(&self) -> Result<u64, AllocError> {
        let cached_bytes = self.shared_pool.stats().unwrap_or_default().largest_free_block_bytes;
        Ok(cached_bytes.max(self.gpu.free_bytes().map_err(device_error)?))
    }

    /// The pool takes requests until `end_pool`, and keeps its memory until `release_pool`.
    pub(crate) fn begin_pool(&self, id: PoolId) {
        let mut state = lock(&self.state);
        state.private_pools.add_user(id);
        state.open_pools += 1;
    }

    pub(crate) fn end_pool(&self) {
        lock(&self.state).open_pools -= 1;
    }

    pub(crate) fn release_pool(&self, id: PoolId) {
        lock(&self.state).private_pools.remove_user(id);
    }

    pub(crate) fn blocks_of_pool(&self, id: PoolId) -> Vec<BlockFacts> {
        let state = lock(&self.state);
        state.private_pools.get(id).map(|pool| state.blocks.of_pool(&pool)).unwrap_or_default()
    }

    /// Hands out a block of a private pool at the address that it had before, where a replay has just filled it.
    pub(crate) fn restore(&self, id: PoolId, address: u64, bytes: u64, stream: *mut c_void) -> Result<(), AllocError> {
        let stream = self.adopt_stream(stream)?;
        let mut state = lock(&self.state);
        state.blocks.wait_and_release_all().map_err(device_error)?;
        let pool = state.private_pools.get(id).ok_or_else(|| device_error("the graph's pool is gone"))?;
        let taken = lock(&pool).free_regions(stream).take(Region { address, bytes: rounded_bytes(bytes) });
        let region = taken.ok_or_else(|| device_error("another block lies where the graph has one"))?;
        state.blocks.add(BlockMemory::Private(PrivateAllocation { pool, region, stream }), bytes, stream);
        Ok(())
    }
}
