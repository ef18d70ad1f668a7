//! Finds the lowest place in a pool's expandable segments that has room for a request.
//!
//! A run is a stretch of cached and unmapped chunks between live blocks. The room of an unmapped chunk reaches from the
//! cached chunk before it, if there is one, to the end of its run. PyTorch measures the room of every unmapped chunk
//! for each request. Here a room that proved too small is remembered until its run grows.

use super::{BlockPool, CachingAllocator, CachingChunkState, ChunkStatus};
use crate::alloc::chunks::{Chunk, ChunkId};

/// A room that has not been measured may be enough for any request.
const UNMEASURED_BYTES: u64 = u64::MAX;

/// Sorts unmapped chunks by pool and then by address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UnmappedChunkKey {
    pool: BlockPool,
    address: u64,
    id: ChunkId,
}

impl UnmappedChunkKey {
    pub(super) fn of(id: ChunkId, chunk: &Chunk<CachingChunkState>) -> Self {
        Self { pool: chunk.state.pool, address: chunk.address, id }
    }

    /// A key that is before every chunk of this pool.
    fn lower_bound(pool: BlockPool) -> Self {
        Self { pool, address: 0, id: ChunkId::from_index(0) }
    }
}

impl CachingAllocator {
    /// The first chunk of the lowest run that has an unmapped chunk, and room for `bytes`.
    pub(super) fn find_room_to_expand(&mut self, pool: BlockPool, bytes: u64) -> Option<ChunkId> {
        while let Some(key) = self.unmapped.first_fit(UnmappedChunkKey::lower_bound(pool), bytes)
            && key.pool == pool
        {
            let start = match self.chunks[key.id].before {
                Some(before) if !self.is_live(before) => before,
                _ => key.id,
            };
            let room_bytes = self.room_from(start, bytes);
            if room_bytes >= bytes {
                return Some(start);
            }
            self.chunks[key.id].state.is_room_measured = true;
            self.unmapped.insert(key, room_bytes);
        }
        None
    }

    /// Lists an unmapped chunk as one whose room has to be measured.
    pub(super) fn list_unmeasured(&mut self, id: ChunkId) {
        self.chunks[id].state.is_room_measured = false;
        self.unmapped.insert(UnmappedChunkKey::of(id, &self.chunks[id]), UNMEASURED_BYTES);
    }

    /// Forgets the rooms that have grown because this chunk has joined a run.
    pub(super) fn forget_rooms_around(&mut self, id: ChunkId) {
        if let Some(after) = self.chunks[id].after
            && self.chunks[after].state.status == ChunkStatus::Unmapped
            && self.chunks[after].state.is_room_measured
        {
            self.list_unmeasured(after);
        }

        let mut previous = self.chunks[id].before;
        while let Some(before) = previous {
            let state = self.chunks[before].state;
            match state.status {
                ChunkStatus::Cached => {}
                ChunkStatus::Unmapped if state.is_room_measured => self.list_unmeasured(before),
                // The earlier rooms of a run were forgotten together with this one.
                ChunkStatus::Unmapped | ChunkStatus::Live => break,
            }
            previous = self.chunks[before].before;
        }
    }

    /// Adds up the chunks from `start` to the next live block, but stops once they reach `enough_bytes`.
    fn room_from(&self, start: ChunkId, enough_bytes: u64) -> u64 {
        let mut room_bytes = 0;
        let mut next = Some(start);
        while let Some(id) = next
            && !self.is_live(id)
            && room_bytes < enough_bytes
        {
            room_bytes += self.chunks[id].bytes;
            next = self.chunks[id].after;
        }
        room_bytes
    }

    fn is_live(&self, id: ChunkId) -> bool {
        self.chunks[id].state.status == ChunkStatus::Live
    }
}
