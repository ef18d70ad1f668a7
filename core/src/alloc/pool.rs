//! A pool joins a policy to a device, and keeps track of the live blocks.

use super::bfc::Bfc;
use super::chunks::ChunkId;
use super::frontier::Frontier;
use super::highwater::Highwater;
use super::metered::{AnyDevice, MeteredDevice};
use super::placer::{PlacedChunk, Placer};
use super::pytorch::{CachingAllocator, RecordedLayout};
use super::{AllocError, Annotation, Block, DeviceError, Holder, OutOfMemory, Policy, PytorchSettings};
use super::{Region, Request, Stats, Stream, SubAllocator};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

/// Requests from this size on are refused. It is far above any device, and low enough that no rounding overflows.
const MAX_REQUEST_BYTES: u64 = 1 << 56;
/// An out-of-memory error names this many ops at most.
const MAX_HOLDERS: usize = 5;

enum AnyPlacer {
    Highwater(Highwater),
    Bfc(Bfc),
    Pytorch(CachingAllocator),
}

/// Calls the placer through a `match`, because a virtual call would slow down the hot path.
macro_rules! with_placer {
    ($any_placer:expr, |$placer:ident| $call:expr) => {
        match $any_placer {
            AnyPlacer::Highwater($placer) => $call,
            AnyPlacer::Bfc($placer) => $call,
            AnyPlacer::Pytorch($placer) => $call,
        }
    };
}

/// What the pool knows about the block in one chunk.
#[derive(Clone, Default)]
struct ChunkUse {
    /// `None` if the chunk is not handed out, and then there is no op and the other fields mean nothing.
    block_id: Option<NonZeroU64>,
    address: u64,
    bytes: u64,
    stream: Stream,
    op: Option<Arc<str>>,
}

/// A pool that was rebuilt from a recording, with a block for each one in the recorded layout.
pub(crate) struct ResumedPool<D: SubAllocator> {
    pub(crate) pool: Pool<D>,
    pub(crate) blocks: Vec<Block>,
}

/// Places blocks in a device's memory, on one thread. Dropping it gives all the memory back.
pub struct Pool<D: SubAllocator> {
    placer: AnyPlacer,
    device: MeteredDevice<D>,
    /// This is indexed by chunk. A block's token is its position here.
    chunk_uses: Vec<ChunkUse>,
    next_block_id: NonZeroU64,
    /// The stream of requests that name none.
    stream: Stream,
    /// The latest stream that the device accepted, which need not be checked again.
    checked_stream: Stream,
    /// `None` unless frees are stamped.
    frontier: Option<Frontier>,
    /// See [`Pool::for_replay`].
    is_for_replay: bool,
}

impl<D: SubAllocator> Pool<D> {
    /// An empty pool. It takes nothing from the device until the first request.
    pub fn new(policy: &Policy, device: D) -> Self {
        let placer = match policy {
            Policy::Highwater => match device.page_bytes() {
                Some(page_bytes) => AnyPlacer::Highwater(Highwater::new(page_bytes)),
                // Our own policy needs pages, so a device without them gets growing BFC.
                None => AnyPlacer::Bfc(Bfc::new(true)),
            },
            Policy::Bfc { allow_growth } => AnyPlacer::Bfc(Bfc::new(*allow_growth)),
            Policy::Pytorch(settings) => AnyPlacer::Pytorch(CachingAllocator::new(settings.clone())),
        };
        Self {
            placer,
            device: MeteredDevice { stats: Stats::default(), limit_bytes: None, sub_allocator: device },
            chunk_uses: Vec::new(),
            next_block_id: NonZeroU64::MIN,
            stream: Stream::default(),
            checked_stream: Stream::default(),
            frontier: None,
            is_for_replay: false,
        }
    }

    /// Never reserves more than this, however large the device.
    pub fn with_limit(mut self, bytes: u64) -> Self {
        self.device.limit_bytes = Some(bytes);
        self
    }

    /// Skips the two jobs that visit every block, and that a replay on a simulated device does not need: an error does
    /// not say who holds the memory, and dropping the pool gives nothing back.
    pub(crate) fn for_replay(mut self) -> Self {
        self.is_for_replay = true;
        self
    }

    pub(crate) fn set_limit(&mut self, bytes: Option<u64>) {
        self.device.limit_bytes = bytes;
    }

    /// Stamps each free with a rising count, and holds its block apart until the stamp is safe.
    ///
    /// A request with [`Request::freed_by`] then gets only memory freed at or before the count that it names, or below
    /// the frontier of [`Pool::set_safe_frontier`]. This lets another stream use memory without waiting for an event.
    pub fn stamp_frees(mut self) -> Self {
        self.frontier.get_or_insert_default();
        self
    }

    /// The name of the policy in effect, which is `bfc` where `highwater` had to fall back.
    pub fn policy_name(&self) -> &'static str {
        match self.placer {
            AnyPlacer::Highwater(_) => "highwater",
            AnyPlacer::Bfc(_) => "bfc",
            AnyPlacer::Pytorch(_) => "pytorch",
        }
    }

    /// The stream of requests that name none.
    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// Sets the stream of requests that name none.
    pub fn set_stream(&mut self, stream: Stream) {
        self.stream = stream;
    }

    /// The stamp of the latest free; 0 if there was none, or frees are not stamped.
    pub fn free_count(&self) -> u64 {
        self.frontier.as_ref().map_or(0, Frontier::latest_stamp)
    }

    /// Declares the frees with stamps below `count` safe for every request. The frontier never falls.
    pub fn set_safe_frontier(&mut self, count: u64) {
        if let Some(frontier) = &mut self.frontier {
            frontier.raise(count);
        }
        self.release_held(None);
    }

    /// Hands out a block. A pool never waits, so `retry_on_failure` is left to its caller.
    #[inline(always)]
    pub fn allocate(&mut self, request: &Request, annotation: Option<&Annotation>) -> Result<Block, AllocError> {
        request.check()?;
        if request.bytes == 0 {
            return Ok(Block::new(0, 0, 0, self.take_block_id(), 0));
        }
        let stream = request.stream.unwrap_or(self.stream);
        if stream != self.checked_stream {
            self.device.sub_allocator.check_stream(stream).map_err(|error| self.explain(error, request.bytes))?;
            self.checked_stream = stream;
        }

        // An alignment above the policy's own is met by asking for extra bytes, and starting later in the chunk.
        let policy_alignment = with_placer!(&self.placer, |placer| placer.alignment());
        let padding_bytes = request.alignment.saturating_sub(policy_alignment);
        let padded_bytes = request.bytes.saturating_add(padding_bytes);
        let placed = if padded_bytes >= MAX_REQUEST_BYTES {
            Err(DeviceError::Full)
        } else if self.frontier.is_none() {
            self.place(padded_bytes, stream)
        } else {
            let tolerated_stamp = request.freed_by.map_or(u64::MAX, |freed_by| freed_by());
            self.place_behind_frontier(padded_bytes, stream, tolerated_stamp)
        };
        let chunk = match placed {
            Ok(chunk) => chunk,
            Err(error) => return Err(self.explain(error, request.bytes)),
        };

        let mut address = chunk.region.address;
        if padding_bytes > 0 {
            address = address.next_multiple_of(request.alignment);
        }
        Ok(self.hand_out(chunk, address, request.bytes, stream, annotation))
    }

    /// Takes a block back. Work that is already queued on its own stream may still use it.
    ///
    /// # Panics
    /// If it can tell that the block is from another pool.
    #[inline]
    pub fn free(&mut self, block: Block) {
        if block.allocated_bytes() == 0 {
            return;
        }
        let index = block.token() as usize;
        let chunk_use = match self.chunk_uses.get_mut(index) {
            Some(chunk_use) if chunk_use.block_id == Some(block.id()) => chunk_use,
            _ => panic!("a block goes back to the pool that it came from"),
        };
        chunk_use.block_id = None;
        chunk_use.op = None;
        self.device.stats.count_free(block.requested_bytes(), block.allocated_bytes());

        let id = ChunkId::from_index(index);
        match &mut self.frontier {
            None => with_placer!(&mut self.placer, |placer| placer.free(&mut self.device, id)),
            Some(frontier) => {
                let region = Region { address: chunk_use.address, bytes: chunk_use.bytes };
                frontier.hold(PlacedChunk { id, region }, chunk_use.stream);
            }
        }
    }

    /// Gives the device back all the memory that no block needs, after waiting for the streams that used it.
    pub fn trim(&mut self) -> Result<(), DeviceError> {
        with_placer!(&mut self.placer, |placer| placer.trim(&mut self.device))
    }

    /// The current counters.
    pub fn stats(&self) -> Stats {
        Stats {
            limit_bytes: Some(self.device.usable_bytes()),
            device_bytes: Some(self.device.sub_allocator.capacity()),
            largest_free_block_bytes: with_placer!(&self.placer, |placer| placer.largest_free_bytes()),
            ..self.device.stats
        }
    }

    /// This is cheaper than [`Pool::stats`], which searches for the largest free block.
    pub(crate) fn reserved_bytes(&self) -> u64 {
        self.device.stats.reserved_bytes
    }

    /// How often memory was given back. This too is cheaper than [`Pool::stats`].
    pub(crate) fn device_frees(&self) -> u64 {
        self.device.stats.device_frees
    }

    /// See [`Stats::clear`].
    pub fn clear_stats(&mut self) {
        self.device.stats.clear();
    }

    pub(crate) fn device_mut(&mut self) -> &mut D {
        &mut self.device.sub_allocator
    }

    /// Rebuilds PyTorch's allocator in a recorded state. Returns `None` if the layout is inconsistent or does not fit.
    pub(crate) fn resume(settings: &PytorchSettings, device: D, layout: &RecordedLayout) -> Option<ResumedPool<D>> {
        // The allocator goes into the pool only once it is complete, because dropping a pool trims its allocator.
        let mut pool = Self::new(&Policy::default(), device);
        let mut allocator = CachingAllocator::new(settings.clone());
        let chunk_ids = allocator.adopt(&mut pool.device, layout)?;
        pool.placer = AnyPlacer::Pytorch(allocator);

        let mut blocks = Vec::with_capacity(chunk_ids.len());
        for (id, recorded) in chunk_ids.into_iter().zip(&layout.blocks) {
            let chunk = PlacedChunk { id, region: recorded.region };
            blocks.push(pool.hand_out(chunk, recorded.region.address, recorded.requested_bytes, recorded.stream, None));
        }
        pool.clear_stats();
        Some(ResumedPool { pool, blocks })
    }

    #[inline(always)]
    fn place(&mut self, bytes: u64, stream: Stream) -> Result<PlacedChunk, DeviceError> {
        let device: &mut AnyDevice = &mut self.device;
        with_placer!(&mut self.placer, |placer| placer.allocate(device, bytes, stream))
    }

    /// Places a request in memory that is safe for all, or that was freed at or before `tolerated_stamp`.
    #[inline(never)]
    fn place_behind_frontier(
        &mut self,
        bytes: u64,
        stream: Stream,
        tolerated_stamp: u64,
    ) -> Result<PlacedChunk, DeviceError> {
        let Some(frontier) = &mut self.frontier else { return self.place(bytes, stream) };
        if let Some(chunk) = frontier.reuse(bytes, stream, tolerated_stamp) {
            return Ok(chunk);
        }
        if !frontier.is_free_memory_safe(tolerated_stamp) {
            return Err(DeviceError::Full);
        }
        let result = self.place(bytes, stream);
        if matches!(result, Err(DeviceError::Full)) && self.release_held(Some(tolerated_stamp)) {
            return self.place(bytes, stream);
        }
        result
    }

    /// Gives the policy the held chunks that are safe for all, and those with stamps up to `tolerated_stamp`.
    ///
    /// Returns whether there were any.
    fn release_held(&mut self, tolerated_stamp: Option<u64>) -> bool {
        let Some(frontier) = &mut self.frontier else { return false };
        let mut released_any = false;
        while let Some(chunk) = frontier.release_oldest(tolerated_stamp) {
            with_placer!(&mut self.placer, |placer| placer.free(&mut self.device, chunk.id));
            released_any = true;
        }
        released_any
    }

    #[inline]
    fn take_block_id(&mut self) -> NonZeroU64 {
        let id = self.next_block_id;
        self.next_block_id = id.saturating_add(1);
        id
    }

    /// Records that a chunk is in use, and makes the block for it, which starts at `address`.
    #[inline(always)]
    fn hand_out(
        &mut self,
        chunk: PlacedChunk,
        address: u64,
        requested_bytes: u64,
        stream: Stream,
        annotation: Option<&Annotation>,
    ) -> Block {
        let block_id = self.take_block_id();
        let index = chunk.id.index();
        if index >= self.chunk_uses.len() {
            self.add_chunk_uses(index);
        }
        // Assigning a whole struct would build it on the stack first, and reading it back from there stalls the CPU.
        let chunk_use = &mut self.chunk_uses[index];
        chunk_use.block_id = Some(block_id);
        chunk_use.address = chunk.region.address;
        chunk_use.bytes = chunk.region.bytes;
        chunk_use.stream = stream;
        if let Some(annotation) = annotation {
            chunk_use.op = annotation.op.clone();
        }
        self.device.stats.count_allocation(requested_bytes, chunk.region.bytes);
        Block::new(address, requested_bytes, chunk.region.bytes, block_id, index as u64)
    }

    #[cold]
    fn add_chunk_uses(&mut self, last_index: usize) {
        self.chunk_uses.resize(last_index + 1, ChunkUse::default());
    }

    /// Turns a device's refusal into the error for a request.
    #[cold]
    fn explain(&self, error: DeviceError, requested_bytes: u64) -> AllocError {
        match error {
            DeviceError::Fault(message) => AllocError::Device(message),
            DeviceError::Full if self.is_for_replay => AllocError::out_of_memory(requested_bytes, self.device.stats),
            DeviceError::Full => {
                let failure = OutOfMemory { requested_bytes, stats: self.stats(), holders: self.largest_holders() };
                AllocError::OutOfMemory(Box::new(failure))
            }
        }
    }

    /// The ops whose live blocks occupy the most, with the largest first.
    fn largest_holders(&self) -> Vec<Holder> {
        let mut holders_by_op = BTreeMap::new();
        for chunk_use in &self.chunk_uses {
            if chunk_use.block_id.is_none() {
                continue;
            }
            let op = &chunk_use.op;
            let holder = holders_by_op.entry(op).or_insert_with(|| Holder { op: op.clone(), bytes: 0, count: 0 });
            holder.bytes += chunk_use.bytes;
            holder.count += 1;
        }
        let mut holders: Vec<Holder> = holders_by_op.into_values().collect();
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        holders.truncate(MAX_HOLDERS);
        holders
    }
}

impl<D: SubAllocator> Drop for Pool<D> {
    fn drop(&mut self) {
        if self.is_for_replay {
            return;
        }
        self.release_held(Some(u64::MAX));
        for (index, chunk_use) in self.chunk_uses.iter().enumerate() {
            if chunk_use.block_id.is_some() {
                with_placer!(&mut self.placer, |placer| placer.free(&mut self.device, ChunkId::from_index(index)));
            }
        }
        // A failure of the device is ignored, because `drop` cannot report it.
        let _ = self.trim();
    }
}
