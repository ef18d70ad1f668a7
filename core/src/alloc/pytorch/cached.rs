//! The lists of cached chunks.

use super::{BlockPool, CachingChunkState};
use crate::alloc::chunks::{Chunk, ChunkId};
use std::collections::BTreeSet;

/// Sorts cached chunks by pool, then by size, and then by address, as PyTorch does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct CachedChunkKey {
    pool: BlockPool,
    bytes: u64,
    address: u64,
    id: ChunkId,
}

impl CachedChunkKey {
    fn of(id: ChunkId, chunk: &Chunk<CachingChunkState>) -> Self {
        Self { pool: chunk.state.pool, bytes: chunk.bytes, address: chunk.address, id }
    }

    /// A key that is before every chunk of this pool and size.
    fn lower_bound(pool: BlockPool, bytes: u64) -> Self {
        Self { pool, bytes, address: 0, id: ChunkId::from_index(0) }
    }
}

/// Chunks in PyTorch's order, in which the large pools come first.
#[derive(Default)]
pub(super) struct ChunkList(BTreeSet<CachedChunkKey>);

impl ChunkList {
    pub(super) fn ids(&self) -> impl Iterator<Item = ChunkId> {
        self.0.iter().map(|key| key.id)
    }

    /// The chunks of a pool that have at least `min_bytes`, with the smallest first.
    pub(super) fn in_pool(&self, pool: BlockPool, min_bytes: u64) -> impl DoubleEndedIterator<Item = ChunkId> {
        let keys = CachedChunkKey::lower_bound(pool, min_bytes)..CachedChunkKey::lower_bound(pool, u64::MAX);
        self.0.range(keys).map(|key| key.id)
    }

    pub(super) fn in_large_pools(&self) -> impl Iterator<Item = ChunkId> {
        self.0.iter().take_while(|key| !key.pool.is_small).map(|key| key.id)
    }
}

/// The chunks that can go back to the device are listed apart too, so that emptying the cache visits no others.
#[derive(Default)]
pub(super) struct CachedChunks {
    pub(super) all: ChunkList,
    /// The chunks that are whole segments, and are not expandable.
    pub(super) whole_segments: ChunkList,
    /// The chunks of expandable segments that cover at least one whole page.
    pub(super) with_whole_pages: ChunkList,
}

impl CachedChunks {
    pub(super) fn insert(&mut self, id: ChunkId, chunk: &Chunk<CachingChunkState>) {
        let key = CachedChunkKey::of(id, chunk);
        self.all.0.insert(key);
        if let Some(list) = self.list_to_give_back(chunk) {
            list.0.insert(key);
        }
    }

    /// The chunk must not have changed since it was inserted.
    pub(super) fn remove(&mut self, id: ChunkId, chunk: &Chunk<CachingChunkState>) {
        let key = CachedChunkKey::of(id, chunk);
        self.all.0.remove(&key);
        if let Some(list) = self.list_to_give_back(chunk) {
            list.0.remove(&key);
        }
    }

    fn list_to_give_back(&mut self, chunk: &Chunk<CachingChunkState>) -> Option<&mut ChunkList> {
        match chunk.state.expandable_base {
            None if chunk.is_whole() => Some(&mut self.whole_segments),
            Some(_) if chunk.whole_pages().is_some() => Some(&mut self.with_whole_pages),
            _ => None,
        }
    }
}
