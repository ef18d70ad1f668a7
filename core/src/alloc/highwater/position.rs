//! Chooses the place for a block when the device is full.

use super::{ARENAS_PER_STREAM, Highwater};
use crate::alloc::chunks::ChunkId;
use crate::alloc::{Region, Stream};

/// A search looks at this many holes of each list, which bounds its time. It takes the smallest that are large enough,
/// because those have the fewest whole pages for a block to pin.
const MAX_SEARCH: usize = 64;

/// A place for a block, at the start or at the end of a hole.
#[derive(Clone, Copy)]
pub(super) struct HolePosition {
    pub(super) hole: ChunkId,
    /// How far into the hole the block starts.
    pub(super) offset_bytes: u64,
}

/// What it costs to put a block at a position. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PositionCost {
    /// The pages that the block would keep from being given back.
    pinned_pages: u64,
    is_borrowed: bool,
    unmapped_bytes: u64,
    hole_bytes: u64,
    arena: u32,
}

impl Highwater {
    /// The position, in any arena, that adds the fewest pages to those that live blocks need.
    pub(super) fn cheapest_position(&mut self, bytes: u64, stream: Stream) -> Option<HolePosition> {
        let holes = self.candidate_holes(bytes, stream);
        let cheapest = self.cheapest_among(holes, bytes, stream)?;

        // Of holes that cost the same, the one that was listed last is taken, as it is when there is room.
        let hole = &self.chunks[cheapest.hole];
        let similar = self.arenas[hole.state.arena as usize].bins.iter_from(&self.chunks, hole.bytes).take(MAX_SEARCH);
        let equal = similar.take_while(|id| *id != cheapest.hole).filter(|id| self.chunks[*id].bytes == hole.bytes);
        self.cheapest_among(equal.chain([cheapest.hole]), bytes, stream)
    }

    /// The smallest holes of all that have `bytes`, and those of the stream's own arenas, which need no borrowing.
    fn candidate_holes(&mut self, bytes: u64, stream: Stream) -> Vec<ChunkId> {
        let mut holes: Vec<ChunkId> = self.index_holes().holes_from(bytes).take(MAX_SEARCH).collect();
        if holes.len() < MAX_SEARCH {
            return holes;
        }
        let small_arena = self.small_arena_of(stream);
        for arena in &self.arenas[small_arena..small_arena + ARENAS_PER_STREAM] {
            let own_holes = arena.bins.iter_from(&self.chunks, bytes).take(MAX_SEARCH);
            holes.extend(own_holes.filter(|id| self.chunks[*id].bytes >= bytes));
        }
        holes
    }

    /// Of positions that cost the same, this takes the first.
    fn cheapest_among(
        &self,
        holes: impl IntoIterator<Item = ChunkId>,
        bytes: u64,
        stream: Stream,
    ) -> Option<HolePosition> {
        let mut cheapest: Option<(PositionCost, HolePosition)> = None;
        for position in holes.into_iter().flat_map(|hole| self.positions_in(hole, bytes)) {
            // The pinned pages rule out most positions, and are much faster to count than the unmapped ones.
            let pinned_pages = self.pinned_pages(position, bytes);
            if cheapest.as_ref().is_some_and(|(least, _)| pinned_pages > least.pinned_pages) {
                continue;
            }
            let cost = self.cost_of(position, bytes, stream);
            if cheapest.as_ref().is_none_or(|(least, _)| cost < *least) {
                cheapest = Some((cost, position));
            }
        }
        cheapest.map(|(_, position)| position)
    }

    /// The two ends of a hole, where a block can share a page with a neighbour.
    fn positions_in(&self, hole: ChunkId, bytes: u64) -> [HolePosition; 2] {
        let chunk = &self.chunks[hole];
        // The last hole of a range has no neighbour at its end, so its start stands in for that position.
        let end_offset_bytes = if chunk.after.is_some() { chunk.bytes - bytes } else { 0 };
        [HolePosition { hole, offset_bytes: 0 }, HolePosition { hole, offset_bytes: end_offset_bytes }]
    }

    fn block_at(&self, position: HolePosition, bytes: u64) -> Region {
        Region { address: self.chunks[position.hole].address + position.offset_bytes, bytes }
    }

    fn pinned_pages(&self, position: HolePosition, bytes: u64) -> u64 {
        self.range_of(position.hole)
            .pages_pinned_by(self.block_at(position, bytes), self.chunks[position.hole].region())
    }

    fn cost_of(&self, position: HolePosition, bytes: u64, stream: Stream) -> PositionCost {
        let hole = &self.chunks[position.hole];
        PositionCost {
            pinned_pages: self.pinned_pages(position, bytes),
            is_borrowed: self.owner_of(position.hole) != stream,
            unmapped_bytes: self.range_of(position.hole).unmapped_bytes(self.block_at(position, bytes)),
            hole_bytes: hole.bytes,
            arena: hole.state.arena,
        }
    }
}
