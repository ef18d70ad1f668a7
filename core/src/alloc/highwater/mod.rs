//! Our own policy: best fit in a large range of addresses, with pages mapped on demand.
//!
//! A hole is a free chunk. Addresses are plentiful and pages are not, so a hole costs only the two pages at its ends
//! that it shares with its neighbours. Pages stay mapped until the device is full, so a settled workload makes no
//! driver calls.
//!
//! Each stream has its own arenas, so reuse needs no event. Small blocks have an arena apart, because one of them in
//! the middle of a large hole would pin a whole page.

mod bins;
mod hole_index;
mod pages;
mod position;
mod pressure;
mod streams;

use super::chunks::{ChunkId, Chunks};
use super::metered::AnyDevice;
use super::placer::{PlacedChunk, Placer};
use super::{DeviceError, Region, Stream};
use bins::{Bins, class_of};
use hashbrown::HashMap;
use hole_index::HoleIndex;
use pages::PagedRange;
use streams::StreamNumbers;

/// CUDA's own allocations are aligned to this, so its libraries expect it.
const GRANULE_BYTES: u64 = 256;
/// Blocks up to this size go in their stream's small arena.
const MAX_SMALL_BLOCK_BYTES: u64 = 1 << 20;
/// Each stream has a small arena and a large one.
const ARENAS_PER_STREAM: usize = 2;
/// A range of addresses is this many times the device's size. An arena that uses one up gets another.
const RANGE_FACTOR: u64 = 4;
/// No range is larger than this, unless a single block is.
const MAX_RANGE_BYTES: u64 = 1 << 39;
/// When the device refuses a range, the next attempt is this many times smaller.
const RANGE_BACKOFF_DIVISOR: u64 = 4;

#[derive(Clone, Copy)]
struct ArenaChunkState {
    is_free: bool,
    /// Whether the block serves a stream other than its arena's.
    is_lent: bool,
    /// The size class of a free chunk.
    class: u16,
    /// A position in `Highwater::arenas`.
    arena: u32,
    /// A position in `Highwater::ranges`.
    range: u32,
    previous_in_bin: Option<ChunkId>,
    next_in_bin: Option<ChunkId>,
}

impl ArenaChunkState {
    /// The state of a chunk that is in no bin.
    #[inline]
    fn new(arena: u32, range: u32) -> Self {
        Self { is_free: false, is_lent: false, class: 0, arena, range, previous_in_bin: None, next_in_bin: None }
    }
}

struct Arena {
    stream: Stream,
    bins: Bins,
}

pub(super) struct Highwater {
    page_bytes: u64,
    chunks: Chunks<ArenaChunkState>,
    /// For each of `streams`, the small arena and then the large one.
    arenas: Vec<Arena>,
    streams: StreamNumbers,
    /// An entry is `None` where a range was given back.
    ranges: Vec<Option<PagedRange>>,
    /// The positions of those entries.
    vacant_ranges: Vec<usize>,
    /// The stream that uses each lent block.
    borrowers: HashMap<ChunkId, Stream>,
    hole_index: Option<Box<HoleIndex>>,
}

impl Highwater {
    pub(super) fn new(page_bytes: u64) -> Self {
        Self {
            page_bytes,
            chunks: Chunks::default(),
            arenas: Vec::new(),
            streams: StreamNumbers::default(),
            ranges: Vec::new(),
            vacant_ranges: Vec::new(),
            borrowers: HashMap::new(),
            hole_index: None,
        }
    }

    /// The position of the arena that serves this request.
    #[inline]
    fn arena_for(&mut self, stream: Stream, bytes: u64) -> usize {
        let is_large = bytes > MAX_SMALL_BLOCK_BYTES;
        self.small_arena_of(stream) + usize::from(is_large)
    }

    #[inline]
    fn small_arena_of(&mut self, stream: Stream) -> usize {
        let number = match self.streams.among_first(stream) {
            Some(number) => number,
            None => self.find_or_add_stream(stream),
        };
        number * ARENAS_PER_STREAM
    }

    /// Returns the number of a stream that is not among the first, and gives it arenas if it is new.
    #[cold]
    fn find_or_add_stream(&mut self, stream: Stream) -> usize {
        let number = self.streams.find_or_add(stream);
        while self.arenas.len() < (number + 1) * ARENAS_PER_STREAM {
            self.arenas.push(Arena { stream, bins: Bins::new() });
        }
        number
    }

    /// Gives an arena a new range of at least `bytes`, and returns the hole that covers the range.
    #[cold]
    fn add_range(&mut self, device: &mut AnyDevice, arena: usize, bytes: u64) -> Result<ChunkId, DeviceError> {
        if bytes > device.usable_bytes() {
            return Err(DeviceError::Full);
        }
        let addresses = self.reserve_addresses(device, bytes)?;
        let range = match self.vacant_ranges.pop() {
            Some(vacant) => vacant,
            None => {
                self.ranges.push(None);
                self.ranges.len() - 1
            }
        };
        self.ranges[range] = Some(PagedRange::new(addresses, self.page_bytes));
        let hole = self.chunks.add(addresses, ArenaChunkState::new(arena as u32, range as u32));
        self.arenas[arena].bins.insert(&mut self.chunks, hole);
        self.note_change(hole);
        Ok(hole)
    }

    /// Addresses can be short too, as under `ulimit -v`, so this tries smaller and smaller ranges down to `min_bytes`.
    fn reserve_addresses(&self, device: &mut AnyDevice, min_bytes: u64) -> Result<Region, DeviceError> {
        let mut wanted_bytes = device.usable_bytes().saturating_mul(RANGE_FACTOR).min(MAX_RANGE_BYTES);
        loop {
            let bytes = wanted_bytes.max(min_bytes).next_multiple_of(self.page_bytes);
            match device.sub_allocator.reserve(bytes) {
                Err(DeviceError::Full) if wanted_bytes > min_bytes => wanted_bytes /= RANGE_BACKOFF_DIVISOR,
                result => return result,
            }
        }
    }

    #[inline]
    fn range_of(&self, id: ChunkId) -> &PagedRange {
        let range = self.chunks[id].state.range as usize;
        self.ranges[range].as_ref().expect("a chunk lies in a range")
    }

    /// Makes a block of the first `bytes` of a hole. The rest, if there is any, stays free and keeps the hole's id.
    ///
    /// Neither this nor [`Self::free_and_merge`] tells the index of holes.
    #[inline(always)]
    fn take_front(&mut self, hole: ChunkId, bytes: u64) -> ChunkId {
        let hole_bytes = self.chunks[hole].bytes;
        let ArenaChunkState { class, arena, range, .. } = self.chunks[hole].state;
        let bins = &mut self.arenas[arena as usize].bins;
        if hole_bytes == bytes {
            bins.remove(&mut self.chunks, hole);
            return hole;
        }

        let block_state = ArenaChunkState::new(arena, range);
        // A large hole seldom changes class, and then it can stay in its list.
        if usize::from(class) == class_of(hole_bytes - bytes) {
            return self.chunks.split_front(hole, bytes, block_state);
        }
        bins.remove(&mut self.chunks, hole);
        let block = self.chunks.split_front(hole, bytes, block_state);
        bins.insert(&mut self.chunks, hole);
        block
    }

    /// Turns a block into a hole, and merges it with the holes beside it.
    #[inline]
    fn free_and_merge(&mut self, id: ChunkId) {
        let chunks = &mut self.chunks;
        let bins = &mut self.arenas[chunks[id].state.arena as usize].bins;
        if let Some(before) = chunks[id].before
            && chunks[before].state.is_free
        {
            bins.remove(chunks, before);
            chunks.absorb_before(id, before);
        }
        if let Some(after) = chunks[id].after
            && chunks[after].state.is_free
        {
            // A large hole seldom changes class, and then it can stay in its list.
            let merged_bytes = chunks[after].bytes + chunks[id].bytes;
            if usize::from(chunks[after].state.class) == class_of(merged_bytes) {
                chunks.absorb_before(after, id);
                return;
            }
            bins.remove(chunks, after);
            chunks.absorb_after(id, after);
        }
        bins.insert(chunks, id);
    }

    /// The stream in whose arena a chunk lies.
    fn owner_of(&self, id: ChunkId) -> Stream {
        self.arenas[self.chunks[id].state.arena as usize].stream
    }
}

impl Placer for Highwater {
    #[inline]
    fn alignment(&self) -> u64 {
        GRANULE_BYTES
    }

    #[inline(always)]
    fn allocate(&mut self, device: &mut AnyDevice, bytes: u64, stream: Stream) -> Result<PlacedChunk, DeviceError> {
        let bytes = bytes.next_multiple_of(GRANULE_BYTES);
        let arena = self.arena_for(stream, bytes);
        let hole = match self.arenas[arena].bins.best_fit(&self.chunks, bytes) {
            Some(hole) => hole,
            None => self.add_range(device, arena, bytes)?,
        };
        let region = Region { address: self.chunks[hole].address, bytes };
        if self.hole_index.is_none() && self.range_of(hole).is_mapped(region) {
            return Ok(PlacedChunk { id: self.take_front(hole, bytes), region });
        }
        let block = self.place_slowly(device, hole, bytes, stream)?;
        Ok(PlacedChunk { id: block, region: self.chunks[block].region() })
    }

    // The compiler would make this a call of its own, which shows in the time of every event.
    #[inline(always)]
    fn free(&mut self, device: &mut AnyDevice, id: ChunkId) {
        if self.chunks[id].state.is_lent || self.hole_index.is_some() {
            self.free_slowly(device, id);
        } else {
            self.free_and_merge(id);
        }
    }

    fn trim(&mut self, device: &mut AnyDevice) -> Result<(), DeviceError> {
        self.unmap_idle_pages(device, u64::MAX)?;
        while let Some(hole) = self.index_holes().any_whole_range() {
            self.note_change(hole);
            let state = self.chunks[hole].state;
            self.arenas[state.arena as usize].bins.remove(&mut self.chunks, hole);
            self.chunks.remove(hole);
            self.vacant_ranges.push(state.range as usize);
            if let Some(range) = self.ranges[state.range as usize].take() {
                device.sub_allocator.unreserve(range.addresses)?;
            }
        }
        Ok(())
    }

    fn largest_free_bytes(&self) -> u64 {
        let mut largest_bytes = 0;
        for hole in self.arenas.iter().flat_map(|arena| arena.bins.iter_from(&self.chunks, 0)) {
            let region = self.chunks[hole].region();
            largest_bytes = largest_bytes.max(self.range_of(hole).longest_mapped_bytes(region));
        }
        largest_bytes
    }
}
