//! An exact model of PyTorch 2.11's CUDA caching allocator, without CUDA graphs and their private pools.
//!
//! The allocator takes segments from the device, cuts blocks from them, and caches the blocks that are freed. Every
//! size and threshold here is PyTorch's.

mod cached;
mod expandable;
mod first_fit;
mod layout;
mod release;
mod room;
mod settings;

pub use crate::recording::PytorchSettings;
pub(crate) use layout::{RecordedBlock, RecordedLayout};

use super::chunks::{ChunkId, Chunks};
use super::metered::AnyDevice;
use super::placer::{PlacedChunk, Placer};
use super::{DeviceError, Stream};
use cached::CachedChunks;
use first_fit::FirstFitMap;
use room::UnmappedChunkKey;

/// No block is smaller than this, and sizes are rounded to a multiple of it by default.
const MIN_BLOCK_BYTES: u64 = 512;
/// Blocks up to this many bytes come from the small pool.
pub(crate) const SMALL_BLOCK: u64 = 1 << 20;
/// The segments of the small pool have this size.
const SMALL_SEGMENT_BYTES: u64 = 2 << 20;
/// The segments that several large blocks share have this size.
const LARGE_SEGMENT_BYTES: u64 = 20 << 20;
/// From this size on, a request gets a segment of its own size.
const MIN_OWN_SEGMENT_BYTES: u64 = 10 << 20;
/// The size of such a segment is rounded up to a multiple of this.
const OWN_SEGMENT_ROUNDING_BYTES: u64 = 2 << 20;

/// The small or the large pool of one stream. Memory never passes from one pool to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BlockPool {
    is_small: bool,
    stream: Stream,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ChunkStatus {
    /// The chunk is on no list. It is a live block, or is about to be listed again.
    Live,
    /// The chunk is free, and has memory behind it.
    Cached,
    /// The chunk is a part of an expandable segment that has no memory behind it.
    Unmapped,
}

#[derive(Clone, Copy)]
struct CachingChunkState {
    pool: BlockPool,
    status: ChunkStatus,
    /// Where the chunk's expandable segment starts, if it is in one.
    expandable_base: Option<u64>,
    /// The allocator's `large_request_count` when the chunk was last cached, which gives its age.
    cached_at: u64,
    /// For an unmapped chunk, whether the allocator's list has a bound on its room.
    is_room_measured: bool,
}

impl CachingChunkState {
    /// The state of a chunk that is on no list and in no expandable segment.
    fn new(pool: BlockPool) -> Self {
        Self { pool, status: ChunkStatus::Live, expandable_base: None, cached_at: 0, is_room_measured: false }
    }
}

pub(crate) struct CachingAllocator {
    settings: PytorchSettings,
    chunks: Chunks<CachingChunkState>,
    cached: CachedChunks,
    /// Each unmapped chunk, with the most room that it can have.
    unmapped: FirstFitMap<UnmappedChunkKey>,
    /// Garbage collection measures the age of a cached chunk in requests to the large pools.
    large_request_count: u64,
}

impl CachingAllocator {
    pub(crate) fn new(settings: PytorchSettings) -> Self {
        Self {
            settings,
            chunks: Chunks::default(),
            cached: CachedChunks::default(),
            unmapped: FirstFitMap::new(),
            large_request_count: 0,
        }
    }

    /// Merges a chunk with its cached neighbours, and puts it on the list of cached chunks.
    fn list_cached(&mut self, id: ChunkId) {
        self.chunks.coalesce(id, |neighbour, chunk| {
            let is_cached = chunk.state.status == ChunkStatus::Cached;
            if is_cached {
                self.cached.remove(neighbour, chunk);
            }
            is_cached
        });
        let chunk = &mut self.chunks[id];
        chunk.state.status = ChunkStatus::Cached;
        chunk.state.cached_at = self.large_request_count;
        self.cached.insert(id, chunk);
        self.forget_rooms_around(id);
    }

    /// Merges a chunk with its unmapped neighbours, and puts it on the list of unmapped chunks.
    fn list_unmapped(&mut self, id: ChunkId) {
        self.chunks.coalesce(id, |neighbour, chunk| {
            let is_unmapped = chunk.state.status == ChunkStatus::Unmapped;
            if is_unmapped {
                self.unmapped.remove(UnmappedChunkKey::of(neighbour, chunk));
            }
            is_unmapped
        });
        self.chunks[id].state.status = ChunkStatus::Unmapped;
        self.list_unmeasured(id);
        self.forget_rooms_around(id);
    }

    /// Takes a chunk off its list, and marks it as live.
    fn unlist(&mut self, id: ChunkId) {
        let chunk = &mut self.chunks[id];
        if chunk.state.status == ChunkStatus::Unmapped {
            self.unmapped.remove(UnmappedChunkKey::of(id, chunk));
        } else {
            self.cached.remove(id, chunk);
        }
        chunk.state.status = ChunkStatus::Live;
    }

    /// Splits the first `bytes` off a chunk that is on no list, and returns them. The rest keeps the id.
    fn split_front(&mut self, id: ChunkId, bytes: u64) -> ChunkId {
        self.chunks.split_front(id, bytes, self.chunks[id].state)
    }

    fn is_expandable(&self, id: ChunkId) -> bool {
        self.chunks[id].state.expandable_base.is_some()
    }

    /// The cached chunk that PyTorch would use for a request.
    fn find_cached(&self, pool: BlockPool, bytes: u64) -> Option<ChunkId> {
        let mut candidates =
            self.cached.all.in_pool(pool, bytes).filter(|id| self.settings.expandable || !self.is_expandable(*id));
        let mut best = candidates.next()?;
        // A chunk that could grow counts at the size that it could reach, so that it is used last.
        for next in candidates {
            if !self.is_expandable(best) || self.reachable_bytes(next) >= self.reachable_bytes(best) {
                break;
            }
            best = next;
        }
        if self.settings.is_too_wasteful(bytes, self.chunks[best].bytes) {
            return None;
        }
        Some(best)
    }

    /// Takes new memory from the device, and returns a cached chunk of at least `bytes`.
    fn grow(&mut self, device: &mut AnyDevice, pool: BlockPool, bytes: u64) -> Result<ChunkId, DeviceError> {
        let segment_bytes = segment_bytes_for(bytes);
        device.check_limit(segment_bytes)?;
        if self.settings.expandable {
            return self.expand(device, pool, bytes);
        }
        let segment = device.allocate(MIN_BLOCK_BYTES, segment_bytes)?;
        let id = self.chunks.add(segment, CachingChunkState::new(pool));
        self.list_cached(id);
        Ok(id)
    }

    /// Grows, and while the device is full, gives more and more of the cache back and tries again.
    fn grow_with_retries(
        &mut self,
        device: &mut AnyDevice,
        pool: BlockPool,
        bytes: u64,
    ) -> Result<ChunkId, DeviceError> {
        self.collect_garbage(device)?;
        let mut result = self.grow(device, pool, bytes);
        if result == Err(DeviceError::Full) && self.release_oversize_segments(device, pool, bytes)? {
            result = self.grow(device, pool, bytes);
        }
        if result == Err(DeviceError::Full) {
            self.trim(device)?;
            device.stats.retries += 1;
            result = self.grow(device, pool, bytes);
        }
        result
    }

    /// Whether the `spare_bytes` that a chunk has beyond a request are split off and cached.
    fn should_split(&self, pool: BlockPool, bytes: u64, spare_bytes: u64) -> bool {
        if pool.is_small || self.settings.expandable {
            spare_bytes >= MIN_BLOCK_BYTES
        } else {
            self.settings.splits_large(bytes, spare_bytes)
        }
    }
}

/// The size of the segment that PyTorch takes from the device for a rounded request.
fn segment_bytes_for(bytes: u64) -> u64 {
    if bytes <= SMALL_BLOCK {
        SMALL_SEGMENT_BYTES
    } else if bytes < MIN_OWN_SEGMENT_BYTES {
        LARGE_SEGMENT_BYTES
    } else {
        bytes.next_multiple_of(OWN_SEGMENT_ROUNDING_BYTES)
    }
}

impl Placer for CachingAllocator {
    fn alignment(&self) -> u64 {
        MIN_BLOCK_BYTES
    }

    fn allocate(&mut self, device: &mut AnyDevice, bytes: u64, stream: Stream) -> Result<PlacedChunk, DeviceError> {
        let bytes = self.settings.round(bytes);
        let pool = BlockPool { is_small: bytes <= SMALL_BLOCK, stream };
        if !pool.is_small {
            self.large_request_count += 1;
        }
        let found = match self.find_cached(pool, bytes) {
            Some(id) => id,
            None => self.grow_with_retries(device, pool, bytes)?,
        };
        self.unlist(found);

        let mut id = found;
        let spare_bytes = self.chunks[found].bytes - bytes;
        if self.should_split(pool, bytes, spare_bytes) {
            id = self.split_front(found, bytes);
            self.list_cached(found);
        }
        Ok(PlacedChunk { id, region: self.chunks[id].region() })
    }

    fn free(&mut self, _device: &mut AnyDevice, id: ChunkId) {
        self.list_cached(id);
    }

    fn trim(&mut self, device: &mut AnyDevice) -> Result<(), DeviceError> {
        for id in self.cached.whole_segments.ids().collect::<Vec<_>>() {
            self.release_segment(device, id)?;
        }
        for id in self.cached.with_whole_pages.ids().collect::<Vec<_>>() {
            self.unmap_pages(device, id)?;
        }
        Ok(())
    }

    fn largest_free_bytes(&self) -> u64 {
        self.cached.all.ids().map(|id| self.chunks[id].bytes).max().unwrap_or(0)
    }
}
