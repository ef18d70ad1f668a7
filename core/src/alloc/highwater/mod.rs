//! Our own policy: best fit in a large range of addresses, with pages mapped on demand.
//!
//! Addresses are plentiful and pages are not, so a hole costs only the two pages at its ends that it shares with its
//! neighbours. Pages stay mapped until the device is full, which makes a settled workload free of driver calls.
//!
//! Each stream has its own arenas, so reuse needs no event. Small blocks have an arena apart, because one of them in
//! the middle of a large hole would pin a whole page.

mod bins;
mod pages;
mod pressure;

use super::chunks::{ChunkId, Chunks};
use super::policy::Placer;
use super::supply::AnySupply;
use super::{DeviceError, Region, Stream};
use bins::{Bins, class_of};
use pages::Pages;

/// What CUDA's own allocations are aligned to, and so what its libraries expect.
const GRANULE: u64 = 256;
const SMALL_BLOCK: u64 = 1 << 20;
/// A range is this many times the device's size. An arena that uses one up gets another.
const RANGE_FACTOR: u64 = 4;
const MAX_RANGE: u64 = 1 << 39;

#[derive(Clone, Copy)]
struct State {
    is_free: bool,
    /// Whether the block serves a stream other than its arena's.
    is_lent: bool,
    arena: u32,
    range: u32,
    /// The neighbours in its bin.
    previous: Option<ChunkId>,
    next: Option<ChunkId>,
}

impl State {
    #[inline]
    fn new(arena: u32, range: u32) -> Self {
        Self { is_free: false, is_lent: false, arena, range, previous: None, next: None }
    }
}

struct Arena {
    stream: Stream,
    bins: Bins,
}

pub(super) struct Highwater {
    page_bytes: u64,
    chunks: Chunks<State>,
    /// For each stream, the small arena and then the large one.
    arenas: Vec<Arena>,
    /// The arena list's streams, kept together for a fast search.
    streams: Vec<Stream>,
    /// `None` where a range was given back.
    ranges: Vec<Option<Pages>>,
    borrowers: hashbrown::HashMap<ChunkId, Stream>,
}

impl Highwater {
    pub(super) fn new(page_bytes: u64) -> Self {
        let (chunks, arenas, streams, ranges, borrowers) = Default::default();
        Self { page_bytes, chunks, arenas, streams, ranges, borrowers }
    }

    #[inline]
    fn arena_for(&mut self, stream: Stream, bytes: u64) -> usize {
        let position =
            self.streams.iter().position(|known| *known == stream).unwrap_or_else(|| self.add_stream(stream));
        2 * position + usize::from(bytes > SMALL_BLOCK)
    }

    #[cold]
    fn add_stream(&mut self, stream: Stream) -> usize {
        self.arenas.extend([(); 2].map(|()| Arena { stream, bins: Bins::new() }));
        self.streams.push(stream);
        self.streams.len() - 1
    }

    #[cold]
    fn add_range(&mut self, supply: &mut AnySupply, arena: usize, bytes: u64) -> Result<ChunkId, DeviceError> {
        if bytes > supply.most_bytes() {
            return Err(DeviceError::Full);
        }
        // Addresses can be short too, as under `ulimit -v`, and then a smaller range has to do.
        let mut wanted = supply.most_bytes().saturating_mul(RANGE_FACTOR).min(MAX_RANGE);
        let range = loop {
            match supply.device.reserve(wanted.max(bytes).next_multiple_of(self.page_bytes)) {
                Err(DeviceError::Full) if wanted > bytes => wanted /= 4,
                result => break result?,
            }
        };
        let index = self.ranges.iter().position(Option::is_none).unwrap_or(self.ranges.len());
        self.ranges.resize_with(self.ranges.len().max(index + 1), || None);
        self.ranges[index] = Some(Pages::new(range, self.page_bytes));
        let id = self.chunks.add(range, State::new(arena as u32, index as u32));
        self.arenas[arena].bins.insert(&mut self.chunks, id);
        Ok(id)
    }

    #[inline]
    fn pages(&self, id: ChunkId) -> &Pages {
        self.ranges[self.chunks[id].state.range as usize].as_ref().expect("a chunk lies in a range")
    }

    /// Takes the first `bytes` of a free chunk.
    #[inline(always)]
    fn carve(&mut self, hole: ChunkId, bytes: u64) -> ChunkId {
        let (hole_bytes, State { arena, range, .. }) = (self.chunks[hole].bytes, self.chunks[hole].state);
        let (bins, state) = (&mut self.arenas[arena as usize].bins, State::new(arena, range));
        if hole_bytes == bytes {
            bins.remove(&mut self.chunks, hole);
            hole
        } else if class_of(hole_bytes) == class_of(hole_bytes - bytes) {
            self.chunks.split_front(hole, bytes, state)
        } else {
            bins.remove(&mut self.chunks, hole);
            let block = self.chunks.split_front(hole, bytes, state);
            bins.insert(&mut self.chunks, hole);
            block
        }
    }

    /// Frees a chunk and merges it with its free neighbours.
    #[inline]
    fn restore(&mut self, id: ChunkId) {
        let chunks = &mut self.chunks;
        let bins = &mut self.arenas[chunks[id].state.arena as usize].bins;
        if let Some(before) = chunks[id].before.filter(|before| chunks[*before].state.is_free) {
            bins.remove(chunks, before);
            chunks.absorb_before(id, before);
        }
        match chunks[id].after.filter(|after| chunks[*after].state.is_free) {
            // A large hole seldom changes class, and then it can stay in its list.
            Some(after) if class_of(chunks[after].bytes) == class_of(chunks[after].bytes + chunks[id].bytes) => {
                return chunks.absorb_before(after, id);
            }
            Some(after) => {
                bins.remove(chunks, after);
                chunks.absorb_after(id, after);
            }
            None => {}
        }
        bins.insert(chunks, id);
    }

    /// Every free chunk, and the stream whose arena it is in.
    fn holes(&self) -> impl Iterator<Item = (ChunkId, Stream)> {
        self.arenas.iter().flat_map(|arena| arena.bins.iter(&self.chunks).map(|id| (id, arena.stream)))
    }
}

impl Placer for Highwater {
    #[inline]
    fn alignment(&self) -> u64 {
        GRANULE
    }

    #[inline(always)]
    fn allocate(
        &mut self,
        supply: &mut AnySupply,
        bytes: u64,
        stream: Stream,
    ) -> Result<(ChunkId, Region), DeviceError> {
        let bytes = bytes.next_multiple_of(GRANULE);
        let arena = self.arena_for(stream, bytes);
        let hole = match self.arenas[arena].bins.best_fit(&self.chunks, bytes) {
            Some(hole) => hole,
            None => self.add_range(supply, arena, bytes)?,
        };
        let region = Region { address: self.chunks[hole].address, bytes };
        if self.pages(hole).covers(region) {
            return Ok((self.carve(hole, bytes), region));
        }
        let block = self.place_on_new_pages(supply, hole, bytes, stream)?;
        Ok((block, self.chunks[block].region()))
    }

    #[inline]
    fn free(&mut self, supply: &mut AnySupply, id: ChunkId) {
        if !self.chunks[id].state.is_lent || self.take_back(supply, id) {
            self.restore(id);
        }
    }

    fn trim(&mut self, supply: &mut AnySupply) -> Result<(), DeviceError> {
        self.unmap_idle(supply, u64::MAX)?;
        let empty: Vec<_> = self.holes().map(|(id, _)| id).filter(|id| self.chunks[*id].is_whole()).collect();
        for id in empty {
            let State { arena, range, .. } = self.chunks[id].state;
            self.arenas[arena as usize].bins.remove(&mut self.chunks, id);
            self.chunks.remove(id);
            self.ranges[range as usize].take().map_or(Ok(()), |pages| supply.device.unreserve(pages.range))?;
        }
        Ok(())
    }

    fn largest_free_bytes(&self) -> u64 {
        self.holes().map(|(id, _)| self.pages(id).longest_mapped(self.chunks[id].region())).max().unwrap_or(0)
    }
}
