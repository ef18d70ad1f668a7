//! `expandable_segments:True`: each pool has one large range of addresses, which is mapped as it fills.

use super::{BlockPool, CachingAllocator, CachingChunkState, ChunkStatus};
use super::{LARGE_SEGMENT_BYTES, SMALL_SEGMENT_BYTES};
use crate::alloc::chunks::{Chunk, ChunkId};
use crate::alloc::metered::AnyDevice;
use crate::alloc::{DeviceError, Region};

/// A larger device counts as this size, so that the size of a range cannot overflow.
const MAX_CAPACITY_BYTES: u64 = 1 << 56;
/// PyTorch reserves addresses for the whole device and an eighth more.
const RANGE_HEADROOM_DIVISOR: u64 = 8;

impl BlockPool {
    /// The unit in which the pool's expandable segment is mapped.
    fn page_bytes(self) -> u64 {
        if self.is_small { SMALL_SEGMENT_BYTES } else { LARGE_SEGMENT_BYTES }
    }

    /// The size of the range of addresses that the pool's expandable segment reserves.
    pub(super) fn range_bytes(self, device: &AnyDevice) -> u64 {
        let capacity = device.sub_allocator.capacity().clamp(1, MAX_CAPACITY_BYTES);
        (capacity + capacity / RANGE_HEADROOM_DIVISOR).next_multiple_of(self.page_bytes())
    }
}

impl Chunk<CachingChunkState> {
    /// The pages that lie wholly within the chunk, if there are any. Pages count from the start of its segment.
    pub(super) fn whole_pages(&self) -> Option<Region> {
        let base = self.state.expandable_base?;
        let page_bytes = self.state.pool.page_bytes();
        if self.bytes < page_bytes {
            return None;
        }
        let start_offset = (self.address - base).next_multiple_of(page_bytes);
        let end_offset = (self.region().end() - base) / page_bytes * page_bytes;
        if end_offset <= start_offset {
            return None;
        }
        Some(Region { address: base + start_offset, bytes: end_offset - start_offset })
    }
}

impl CachingAllocator {
    /// A chunk's size, plus that of the unmapped addresses that follow it.
    pub(super) fn reachable_bytes(&self, id: ChunkId) -> u64 {
        let chunk = &self.chunks[id];
        if let Some(after) = chunk.after
            && self.chunks[after].state.status == ChunkStatus::Unmapped
        {
            return chunk.bytes + self.chunks[after].bytes;
        }
        chunk.bytes
    }

    /// Maps pages until the pool has a cached chunk of at least `bytes`. What is mapped before a failure stays mapped.
    pub(super) fn expand(
        &mut self,
        device: &mut AnyDevice,
        pool: BlockPool,
        bytes: u64,
    ) -> Result<ChunkId, DeviceError> {
        let mut id = match self.find_room_to_expand(pool, bytes) {
            Some(id) => id,
            None => self.add_expandable_segment(device, pool)?,
        };
        if self.chunks[id].state.status == ChunkStatus::Unmapped {
            id = self.map_front(device, id, bytes)?;
        }
        while self.chunks[id].bytes < bytes {
            let unmapped = self.chunks[id].after.ok_or(DeviceError::Full)?;
            let missing_bytes = bytes - self.chunks[id].bytes;
            id = self.map_front(device, unmapped, missing_bytes)?;
        }
        Ok(id)
    }

    /// Reserves a new range, and returns the unmapped chunk that covers it.
    fn add_expandable_segment(&mut self, device: &mut AnyDevice, pool: BlockPool) -> Result<ChunkId, DeviceError> {
        let range_bytes = pool.range_bytes(device);
        let range = device.sub_allocator.reserve(range_bytes)?;
        let state = CachingChunkState { expandable_base: Some(range.address), ..CachingChunkState::new(pool) };
        let id = self.chunks.add(range, state);
        self.list_unmapped(id);
        Ok(id)
    }

    /// Maps whole pages for up to `bytes` of an unmapped chunk, and returns the cached chunk that they join.
    fn map_front(&mut self, device: &mut AnyDevice, id: ChunkId, bytes: u64) -> Result<ChunkId, DeviceError> {
        let chunk = self.chunks[id];
        let bytes = bytes.next_multiple_of(chunk.state.pool.page_bytes()).min(chunk.bytes);
        device.map(Region { address: chunk.address, bytes })?;

        self.unlist(id);
        let mut mapped = id;
        if bytes < chunk.bytes {
            mapped = self.split_front(id, bytes);
            self.list_unmapped(id);
        }
        self.list_cached(mapped);
        Ok(mapped)
    }

    /// Unmaps the whole pages of a cached chunk, and gives back its range if nothing else is left in it.
    pub(super) fn unmap_pages(&mut self, device: &mut AnyDevice, id: ChunkId) -> Result<(), DeviceError> {
        let chunk = self.chunks[id];
        let Some(pages) = chunk.whole_pages() else { return Ok(()) };
        device.sub_allocator.drain(chunk.state.pool.stream)?;

        // The parts of pages at the two ends of the chunk stay cached.
        self.unlist(id);
        if pages.address > chunk.address {
            let front = self.split_front(id, pages.address - chunk.address);
            self.list_cached(front);
        }
        let mut unmapped = id;
        if pages.end() < chunk.region().end() {
            unmapped = self.split_front(id, pages.bytes);
            self.list_cached(id);
        }
        self.list_unmapped(unmapped);
        device.unmap(pages)?;

        if self.chunks[unmapped].is_whole() {
            let range = self.chunks[unmapped].region();
            self.unlist(unmapped);
            self.chunks.remove(unmapped);
            device.sub_allocator.unreserve(range)?;
        }
        Ok(())
    }
}
