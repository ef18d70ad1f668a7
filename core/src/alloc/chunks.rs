//! Runs of addresses, each linked to its neighbours, which every policy splits and merges.

use super::Region;
use crate::id_vec::{IdVec, id};
use std::ops::{Index, IndexMut};

id!(ChunkId);

#[cfg(test)]
thread_local! {
    static LOOK_UPS: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// How often this thread has read a chunk by its id. Tests measure a policy's work by this, instead of by a clock.
#[cfg(test)]
pub(crate) fn chunk_look_ups() -> u64 {
    LOOK_UPS.get()
}

/// A live block or a free run of addresses. Each policy keeps its own `state` for it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Chunk<T> {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    /// The chunk that ends where this one starts.
    pub(crate) before: Option<ChunkId>,
    /// The chunk that starts where this one ends.
    pub(crate) after: Option<ChunkId>,
    pub(crate) state: T,
}

impl<T> Chunk<T> {
    pub(crate) fn region(&self) -> Region {
        Region { address: self.address, bytes: self.bytes }
    }

    /// Whether the chunk has no neighbours, and so covers all that was taken from the device in one piece.
    pub(crate) fn is_whole(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

pub(crate) struct Chunks<T> {
    table: IdVec<ChunkId, Chunk<T>>,
    /// The first of the rows that hold no chunk. They have a size of 0, and are linked through `after`.
    first_vacant: Option<ChunkId>,
}

impl<T> Default for Chunks<T> {
    fn default() -> Self {
        Self { table: IdVec::default(), first_vacant: None }
    }
}

impl<T: Copy> Chunks<T> {
    /// Adds a chunk that has no neighbours.
    pub(crate) fn add(&mut self, region: Region, state: T) -> ChunkId {
        self.store(Chunk { address: region.address, bytes: region.bytes, before: None, after: None, state })
    }

    #[inline(always)]
    fn store(&mut self, chunk: Chunk<T>) -> ChunkId {
        let Some(id) = self.first_vacant else { return self.table.push(chunk) };
        let row = &mut self.table[id];
        self.first_vacant = row.after;
        *row = chunk;
        id
    }

    /// Forgets a chunk that nothing links to.
    #[inline]
    pub(crate) fn remove(&mut self, id: ChunkId) {
        let chunk = &mut self.table[id];
        chunk.bytes = 0;
        chunk.after = self.first_vacant;
        self.first_vacant = Some(id);
    }

    /// The most chunks that there have been at once.
    pub(crate) fn row_count(&self) -> usize {
        self.table.len()
    }

    /// Every chunk, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (ChunkId, &Chunk<T>)> {
        self.table.iter().filter(|(_, chunk)| chunk.bytes > 0)
    }

    /// Makes neighbours of two chunks, of which `second` starts where `first` ends.
    pub(crate) fn link(&mut self, first: ChunkId, second: ChunkId) {
        self[first].after = Some(second);
        self[second].before = Some(first);
    }

    /// Makes the first `bytes` a new chunk, in the given state. The rest keeps the id.
    #[inline(always)]
    pub(crate) fn split_front(&mut self, id: ChunkId, bytes: u64, state: T) -> ChunkId {
        let Chunk { address, before, .. } = self[id];
        let front = self.store(Chunk { address, bytes, before, after: Some(id), state });
        if let Some(before) = before {
            self[before].after = Some(front);
        }
        let rest = &mut self[id];
        rest.address = address + bytes;
        rest.bytes -= bytes;
        rest.before = Some(front);
        front
    }

    /// Grows a chunk over the one before it.
    #[inline]
    pub(crate) fn absorb_before(&mut self, id: ChunkId, absorbed: ChunkId) {
        let Chunk { address, bytes, before, .. } = self[absorbed];
        if let Some(before) = before {
            self[before].after = Some(id);
        }
        let grown = &mut self[id];
        grown.address = address;
        grown.bytes += bytes;
        grown.before = before;
        self.remove(absorbed);
    }

    /// Grows a chunk over the one after it.
    #[inline]
    pub(crate) fn absorb_after(&mut self, id: ChunkId, absorbed: ChunkId) {
        let Chunk { bytes, after, .. } = self[absorbed];
        if let Some(after) = after {
            self[after].before = Some(id);
        }
        let grown = &mut self[id];
        grown.bytes += bytes;
        grown.after = after;
        self.remove(absorbed);
    }

    /// Grows a chunk over its free neighbours.
    ///
    /// `take_if_free` removes a neighbour from the policy's free list, and returns whether it was on that list.
    pub(crate) fn coalesce(&mut self, id: ChunkId, mut take_if_free: impl FnMut(ChunkId, &Chunk<T>) -> bool) {
        if let Some(before) = self[id].before
            && take_if_free(before, &self[before])
        {
            self.absorb_before(id, before);
        }
        if let Some(after) = self[id].after
            && take_if_free(after, &self[after])
        {
            self.absorb_after(id, after);
        }
    }
}

impl<T> Index<ChunkId> for Chunks<T> {
    type Output = Chunk<T>;

    #[inline]
    fn index(&self, id: ChunkId) -> &Chunk<T> {
        #[cfg(test)]
        LOOK_UPS.set(LOOK_UPS.get() + 1);
        &self.table[id]
    }
}

impl<T> IndexMut<ChunkId> for Chunks<T> {
    #[inline]
    fn index_mut(&mut self, id: ChunkId) -> &mut Chunk<T> {
        &mut self.table[id]
    }
}
