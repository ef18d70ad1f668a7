//! The holes of all arenas in order of size, so that a full device or a trim need not visit each of them.
//!
//! Sorting would slow down every request. The index therefore exists only once the slow path has asked for it, and
//! requests merely note which chunks they change. If it goes unused for long, it is dropped, and requests take the
//! fast path again.

use super::Highwater;
use crate::alloc::chunks::ChunkId;
use std::collections::BTreeSet;

/// Sorts holes by size and then by address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct HoleKey {
    bytes: u64,
    address: u64,
    id: ChunkId,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct IndexedHole {
    key: HoleKey,
    has_idle_pages: bool,
    is_whole_range: bool,
}

#[derive(Default)]
pub(super) struct HoleIndex {
    /// What the sets below hold for each chunk, by the chunk's position.
    entries: Vec<Option<IndexedHole>>,
    all: BTreeSet<HoleKey>,
    /// The holes with mapped pages that no live block touches.
    with_idle_pages: BTreeSet<HoleKey>,
    whole_ranges: BTreeSet<HoleKey>,
    /// The chunks whose entries may be out of date.
    changed: Vec<ChunkId>,
}

impl HoleIndex {
    /// The holes that have at least `bytes`, with the smallest first.
    pub(super) fn holes_from(&self, bytes: u64) -> impl Iterator<Item = ChunkId> {
        self.all.range(HoleKey { bytes, address: 0, id: ChunkId::from_index(0) }..).map(|key| key.id)
    }

    /// Among holes of one size, this is the one at the highest address.
    pub(super) fn largest_with_idle_pages(&self) -> Option<ChunkId> {
        self.with_idle_pages.last().map(|key| key.id)
    }

    pub(super) fn any_whole_range(&self) -> Option<ChunkId> {
        self.whole_ranges.first().map(|key| key.id)
    }

    fn set(&mut self, id: ChunkId, entry: Option<IndexedHole>) {
        if id.index() >= self.entries.len() {
            self.entries.resize(id.index() + 1, None);
        }
        let old_entry = std::mem::replace(&mut self.entries[id.index()], entry);
        let key_if = |entry: Option<IndexedHole>, belongs: fn(&IndexedHole) -> bool| Some(entry.filter(belongs)?.key);
        let update = |set: &mut BTreeSet<HoleKey>, belongs| {
            replace_key(set, key_if(old_entry, belongs), key_if(entry, belongs));
        };
        update(&mut self.all, |_| true);
        update(&mut self.with_idle_pages, |hole| hole.has_idle_pages);
        update(&mut self.whole_ranges, |hole| hole.is_whole_range);
    }
}

fn replace_key(set: &mut BTreeSet<HoleKey>, old_key: Option<HoleKey>, new_key: Option<HoleKey>) {
    if old_key == new_key {
        return;
    }
    if let Some(key) = old_key {
        set.remove(&key);
    }
    if let Some(key) = new_key {
        set.insert(key);
    }
}

impl Highwater {
    /// Brings the index up to date, or builds it.
    pub(super) fn index_holes(&mut self) -> &HoleIndex {
        let mut index = self.hole_index.take().unwrap_or_else(|| {
            let changed = self.chunks.iter().map(|(id, _)| id).collect();
            Box::new(HoleIndex { changed, ..HoleIndex::default() })
        });
        while let Some(id) = index.changed.pop() {
            index.set(id, self.index_entry(id));
        }
        self.hole_index.insert(index)
    }

    /// Does what [`Self::take_front`] does, and tells the index.
    pub(super) fn take_and_note(&mut self, hole: ChunkId, bytes: u64) -> ChunkId {
        self.note_change(hole);
        self.take_front(hole, bytes)
    }

    /// Does what [`Self::free_and_merge`] does, and tells the index.
    pub(super) fn free_and_note(&mut self, block: ChunkId) {
        self.note_change(block);
        for neighbour in [self.chunks[block].before, self.chunks[block].after].into_iter().flatten() {
            if self.chunks[neighbour].state.is_free {
                self.note_change(neighbour);
            }
        }
        self.free_and_merge(block);
    }

    /// Call this for a hole that is new, or whose size, idle pages or use change.
    pub(super) fn note_change(&mut self, id: ChunkId) {
        let Some(index) = &mut self.hole_index else { return };
        index.changed.push(id);
        // From here on, building the index anew costs less than catching up.
        if index.changed.len() > self.chunks.row_count() {
            self.hole_index = None;
        }
    }

    fn index_entry(&self, id: ChunkId) -> Option<IndexedHole> {
        let chunk = &self.chunks[id];
        if !chunk.state.is_free {
            return None;
        }
        Some(IndexedHole {
            key: HoleKey { bytes: chunk.bytes, address: chunk.address, id },
            has_idle_pages: self.range_of(id).has_mapped_page_within(chunk.region()),
            is_whole_range: chunk.is_whole(),
        })
    }
}
