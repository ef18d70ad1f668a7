//! `expandable_segments:True`: one range of addresses for each class, mapped as it fills.

use super::settings::LARGE_SEGMENT;
use super::{Caching, Class, SMALL_SEGMENT, State, Status};
use crate::alloc::chunks::ChunkId;
use crate::alloc::supply::AnySupply;
use crate::alloc::{DeviceError, Region};

impl Class {
    pub(super) fn page_bytes(self) -> u64 {
        if self.is_small { SMALL_SEGMENT } else { LARGE_SEGMENT }
    }

    /// The device's size and an eighth.
    pub(super) fn range_bytes(self, supply: &AnySupply) -> u64 {
        let capacity = supply.device.capacity().clamp(1, 1 << 56);
        (capacity + capacity / 8).next_multiple_of(self.page_bytes())
    }
}

impl Caching {
    /// A chunk's size, with the unmapped addresses that follow it.
    pub(super) fn reach(&self, id: ChunkId) -> u64 {
        let after = self.chunks[id].after.map(|after| &self.chunks[after]);
        self.chunks[id].bytes
            + after.filter(|after| after.state.status == Status::Unmapped).map_or(0, |after| after.bytes)
    }

    /// What is mapped before a failure stays mapped.
    pub(super) fn expand(&mut self, supply: &mut AnySupply, class: Class, bytes: u64) -> Result<ChunkId, DeviceError> {
        let mut id = match self.lowest_room(class, bytes) {
            Some(id) => id,
            None => {
                let range = supply.device.reserve(class.range_bytes(supply))?;
                let state =
                    State { class, status: Status::Unmapped, expandable_base: Some(range.address), cached_at: 0 };
                let id = self.chunks.add(range, state);
                self.list(id, Status::Unmapped);
                id
            }
        };
        if self.chunks[id].state.status == Status::Unmapped {
            id = self.map_front(supply, id, bytes)?;
        }
        while self.chunks[id].bytes < bytes {
            let unmapped = self.chunks[id].after.ok_or(DeviceError::Full)?;
            id = self.map_front(supply, unmapped, bytes - self.chunks[id].bytes)?;
        }
        Ok(id)
    }

    /// The lowest run of cached and unmapped chunks that is long enough.
    fn lowest_room(&self, class: Class, bytes: u64) -> Option<ChunkId> {
        let is_idle = |id: &ChunkId| self.chunks[*id].state.status != Status::Live;
        let has_room = |start: &ChunkId| {
            let mut room = 0;
            std::iter::successors(Some(*start), |id| self.chunks[*id].after.filter(is_idle)).any(|id| {
                room += self.chunks[id].bytes;
                room >= bytes
            })
        };
        let first = ChunkId::from_index(0);
        let gaps = self.unmapped.range((class, 0, first)..(class, u64::MAX, first));
        gaps.map(|(.., id)| self.chunks[*id].before.filter(is_idle).unwrap_or(*id)).find(has_room)
    }

    /// Maps whole pages for up to `bytes` of an unmapped chunk, and returns the cached chunk that they join.
    fn map_front(&mut self, supply: &mut AnySupply, id: ChunkId, bytes: u64) -> Result<ChunkId, DeviceError> {
        let chunk = self.chunks[id];
        let bytes = bytes.next_multiple_of(chunk.state.class.page_bytes()).min(chunk.bytes);
        supply.map(Region { address: chunk.address, bytes })?;
        self.unlist(id);
        let mapped = self.keep_front(id, bytes, Status::Unmapped);
        self.list(mapped, Status::Cached);
        Ok(mapped)
    }

    /// Unmaps the whole pages of a cached chunk, and gives back its range if nothing else is left in it.
    pub(super) fn unmap_pages(&mut self, supply: &mut AnySupply, id: ChunkId) -> Result<(), DeviceError> {
        let chunk = self.chunks[id];
        let (base, page) = (chunk.state.expandable_base.unwrap_or(0), chunk.state.class.page_bytes());
        let start = (chunk.address - base).next_multiple_of(page);
        let bytes = ((chunk.region().end() - base) / page * page).saturating_sub(start);
        if bytes == 0 {
            return Ok(());
        }
        let pages = Region { address: base + start, bytes };
        supply.device.drain(chunk.state.class.stream)?;
        self.unlist(id);
        if pages.address > chunk.address {
            let front = self.chunks.split_front(id, pages.address - chunk.address, chunk.state);
            self.list(front, Status::Cached);
        }
        let id = self.keep_front(id, bytes, Status::Cached);
        self.list(id, Status::Unmapped);
        supply.unmap(pages)?;

        if self.chunks[id].is_whole() {
            let range = self.chunks[id].region();
            self.unlist(id);
            self.chunks.remove(id);
            supply.device.unreserve(range)?;
        }
        Ok(())
    }
}
