//! A policy, a device, and the ledger of live blocks.

use super::bfc::Bfc;
use super::chunks::ChunkId;
use super::frontier::{Frontier, Held};
use super::highwater::Highwater;
use super::policy::Placer;
use super::pytorch::{Caching, Layout};
use super::supply::{AnySupply, Supply};
use super::{
    AllocError, Annotation, Block, DeviceError, Holder, OutOfMemory, Policy, PytorchSettings, Region, Request,
};
use super::{Stats, Stream, SubAllocator};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

/// Far above any device, and far enough below `u64::MAX` that no rounding overflows.
const MAX_REQUEST: u64 = 1 << 56;
const HOLDERS: usize = 5;

enum AnyPlacer {
    Highwater(Highwater),
    Bfc(Bfc),
    Pytorch(Caching),
}

/// Calls the placer without a virtual call, which the hot path would notice.
macro_rules! with_placer {
    ($placer:expr, |$each:ident| $call:expr) => {
        match $placer {
            AnyPlacer::Highwater($each) => $call,
            AnyPlacer::Bfc($each) => $call,
            AnyPlacer::Pytorch($each) => $call,
        }
    };
}

#[derive(Clone, Default)]
struct Live {
    /// `None` if the chunk is not handed out.
    id: Option<NonZeroU64>,
    address: u64,
    bytes: u64,
    stream: Stream,
    op: Option<Arc<str>>,
}

/// Places blocks in a device's memory, on one thread. Dropping it gives all the memory back.
pub struct Pool<D: SubAllocator> {
    placer: AnyPlacer,
    supply: Supply<D>,
    /// By chunk.
    live: Vec<Live>,
    next_id: NonZeroU64,
    stream: Stream,
    /// The stream of the latest request, which the device has accepted.
    checked_stream: Stream,
    frontier: Option<Frontier>,
}

impl<D: SubAllocator> Pool<D> {
    /// An empty pool. It takes nothing from the device until the first request.
    pub fn new(policy: &Policy, device: D) -> Self {
        let placer = match (policy, device.page_bytes()) {
            (Policy::Highwater, Some(page_bytes)) => AnyPlacer::Highwater(Highwater::new(page_bytes)),
            (Policy::Highwater, None) => AnyPlacer::Bfc(Bfc::new(true)),
            (Policy::Bfc { allow_growth }, _) => AnyPlacer::Bfc(Bfc::new(*allow_growth)),
            (Policy::Pytorch(settings), _) => AnyPlacer::Pytorch(Caching::new(settings.clone())),
        };
        let supply = Supply { stats: Stats::default(), limit: None, device };
        Self {
            placer,
            supply,
            live: Vec::new(),
            next_id: NonZeroU64::MIN,
            stream: Stream::default(),
            checked_stream: Stream::default(),
            frontier: None,
        }
    }

    /// Never reserves more than this, however large the device.
    pub fn with_limit(mut self, bytes: u64) -> Self {
        self.supply.limit = Some(bytes);
        self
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

    /// Sets that stream.
    pub fn set_stream(&mut self, stream: Stream) {
        self.stream = stream;
    }

    /// The stamp of the latest free; 0 if there was none, or frees are not stamped.
    pub fn free_count(&self) -> u64 {
        self.frontier.as_ref().map_or(0, |frontier| frontier.count)
    }

    /// Declares the frees with stamps below `count` safe for every request. The frontier never falls.
    pub fn set_safe_frontier(&mut self, count: u64) {
        self.frontier.iter_mut().for_each(|frontier| frontier.raise(count));
        self.release_held(None);
    }

    /// Hands out a block. A pool never waits, so `retry_on_failure` is left to its caller.
    #[inline(always)]
    pub fn allocate(&mut self, request: &Request, annotation: Option<&Annotation>) -> Result<Block, AllocError> {
        request.check()?;
        if request.bytes == 0 {
            return Ok(Block::new(0, 0, 0, self.take_id(), 0));
        }
        let stream = request.stream.unwrap_or(self.stream);
        if stream != self.checked_stream {
            self.supply.device.check_stream(stream).map_err(|error| self.explain(error, request.bytes))?;
            self.checked_stream = stream;
        }
        let padding = request.alignment.saturating_sub(with_placer!(&self.placer, |placer| placer.alignment()));
        let placed = match request.bytes.saturating_add(padding) {
            MAX_REQUEST.. => Err(DeviceError::Full),
            bytes if self.frontier.is_none() => self.place(bytes, stream),
            bytes => self.place_behind_frontier(bytes, stream, request.freed_by.map_or(u64::MAX, |count| count())),
        };
        match placed {
            Ok((chunk, region)) => {
                let address =
                    if padding == 0 { region.address } else { region.address.next_multiple_of(request.alignment) };
                Ok(self.hand_out(chunk, region, address, request.bytes, stream, annotation))
            }
            Err(error) => Err(self.explain(error, request.bytes)),
        }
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
        let live = self.live.get_mut(block.token() as usize).filter(|live| live.id == Some(block.id()));
        let live = live.expect("a block goes back to the pool that it came from");
        (live.id, live.op) = (None, None);
        self.supply.stats.count_free(block.requested_bytes(), block.allocated_bytes());
        let chunk = ChunkId::from_index(block.token() as usize);
        match &mut self.frontier {
            None => with_placer!(&mut self.placer, |placer| placer.free(&mut self.supply, chunk)),
            Some(frontier) => {
                let region = Region { address: live.address, bytes: live.bytes };
                frontier.hold(Held { chunk, region, stream: live.stream });
            }
        }
    }

    /// Gives the device back all the memory that no block needs, after waiting for the streams that used it.
    pub fn trim(&mut self) -> Result<(), DeviceError> {
        with_placer!(&mut self.placer, |placer| placer.trim(&mut self.supply))
    }

    /// The counters now.
    pub fn stats(&self) -> Stats {
        Stats {
            limit_bytes: Some(self.supply.most_bytes()),
            device_bytes: Some(self.supply.device.capacity()),
            largest_free_block_bytes: with_placer!(&self.placer, |placer| placer.largest_free_bytes()),
            ..self.supply.stats
        }
    }

    pub(crate) fn reserved_bytes(&self) -> u64 {
        self.supply.stats.reserved_bytes
    }

    /// See [`Stats::clear`].
    pub fn clear_stats(&mut self) {
        self.supply.stats.clear();
    }

    pub(crate) fn device_mut(&mut self) -> &mut D {
        &mut self.supply.device
    }

    /// A PyTorch pool in a recorded state, and a block for each of the layout's. `None` if that cannot be built.
    pub(crate) fn resuming(settings: &PytorchSettings, device: D, layout: &Layout) -> Option<(Self, Vec<Block>)> {
        let mut pool = Self::new(&Policy::default(), device);
        let mut caching = Caching::new(settings.clone());
        let chunks = caching.adopt(&mut pool.supply, layout)?;
        pool.placer = AnyPlacer::Pytorch(caching);
        let hand_out = |(chunk, block): (ChunkId, &super::pytorch::LiveBlock)| {
            pool.hand_out(chunk, block.region, block.region.address, block.requested_bytes, block.stream, None)
        };
        let blocks = chunks.into_iter().zip(&layout.blocks).map(hand_out).collect();
        pool.clear_stats();
        Some((pool, blocks))
    }

    #[inline(always)]
    fn place(&mut self, bytes: u64, stream: Stream) -> Result<(ChunkId, Region), DeviceError> {
        let supply: &mut AnySupply = &mut self.supply;
        with_placer!(&mut self.placer, |placer| placer.allocate(supply, bytes, stream))
    }

    #[inline(never)]
    fn place_behind_frontier(
        &mut self,
        bytes: u64,
        stream: Stream,
        limit: u64,
    ) -> Result<(ChunkId, Region), DeviceError> {
        let Some(frontier) = &mut self.frontier else { return self.place(bytes, stream) };
        if let Some(held) = frontier.reuse(bytes, stream, limit) {
            return Ok((held.chunk, held.region));
        }
        if !frontier.permits(limit) {
            return Err(DeviceError::Full);
        }
        match self.place(bytes, stream) {
            Err(DeviceError::Full) if self.release_held(Some(limit)) => self.place(bytes, stream),
            result => result,
        }
    }

    /// Returns whether there were any.
    fn release_held(&mut self, limit: Option<u64>) -> bool {
        let mut any = false;
        while let Some(held) = self.frontier.as_mut().and_then(|frontier| frontier.release(limit)) {
            with_placer!(&mut self.placer, |placer| placer.free(&mut self.supply, held.chunk));
            any = true;
        }
        any
    }

    #[inline]
    fn take_id(&mut self) -> NonZeroU64 {
        let id = self.next_id;
        self.next_id = id.saturating_add(1);
        id
    }

    #[inline(always)]
    fn hand_out(
        &mut self,
        chunk: ChunkId,
        region: Region,
        address: u64,
        requested: u64,
        stream: Stream,
        annotation: Option<&Annotation>,
    ) -> Block {
        let id = self.take_id();
        if chunk.index() >= self.live.len() {
            self.live.resize(chunk.index() + 1, Live::default());
        }
        let op = annotation.and_then(|annotation| annotation.op.clone());
        self.live[chunk.index()] = Live { id: Some(id), address: region.address, bytes: region.bytes, stream, op };
        self.supply.stats.count_allocation(requested, region.bytes);
        Block::new(address, requested, region.bytes, id, chunk.index() as u64)
    }

    #[cold]
    fn explain(&self, error: DeviceError, requested_bytes: u64) -> AllocError {
        if let DeviceError::Fault(message) = error {
            return AllocError::Device(message);
        }
        let mut by_op = BTreeMap::<_, (u64, u64)>::new();
        for live in self.live.iter().filter(|live| live.id.is_some()) {
            let (bytes, count) = by_op.entry(&live.op).or_default();
            (*bytes, *count) = (*bytes + live.bytes, *count + 1);
        }
        let mut holders: Vec<_> =
            by_op.into_iter().map(|(op, (bytes, count))| Holder { op: op.clone(), bytes, count }).collect();
        holders.sort_by_key(|holder| Reverse(holder.bytes));
        holders.truncate(HOLDERS);
        AllocError::OutOfMemory(Box::new(OutOfMemory { requested_bytes, stats: self.stats(), holders }))
    }
}

impl<D: SubAllocator> Drop for Pool<D> {
    fn drop(&mut self) {
        self.release_held(Some(u64::MAX));
        for (index, _) in self.live.iter().enumerate().filter(|(_, live)| live.id.is_some()) {
            with_placer!(&mut self.placer, |placer| placer.free(&mut self.supply, ChunkId::from_index(index)));
        }
        // There is nobody left to tell of a device that fails now.
        let _ = self.trim();
    }
}
