//! Starts the model from the segments and blocks that a snapshot's history began with.

use super::{Caching, Class, SMALL_SEGMENT, State, Status};
use crate::alloc::chunks::ChunkId;
use crate::alloc::supply::AnySupply;
use crate::alloc::{Region, Stream};
use crate::recording::Segment;
use std::collections::BTreeMap;

/// A CUDA graph's private pool serves no ordinary request, which a stream that nothing uses reproduces.
const PRIVATE: Stream = Stream(u64::MAX);

/// Both are in order of address.
#[derive(Debug, Clone, Default)]
pub(crate) struct Layout {
    pub(crate) segments: Vec<Segment>,
    pub(crate) blocks: Vec<LiveBlock>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct LiveBlock {
    pub(crate) region: Region,
    pub(crate) requested_bytes: u64,
    pub(crate) stream: Stream,
}

impl Caching {
    /// Returns the chunk of each block, or `None` if the blocks do not lie in the segments or the device is too small.
    pub(crate) fn adopt(&mut self, supply: &mut AnySupply, layout: &Layout) -> Option<Vec<ChunkId>> {
        let mut blocks = layout.blocks.iter().peekable();
        let mut adopted = Vec::new();
        // The unmapped end of each class's expandable range.
        let mut tails = BTreeMap::<Class, ChunkId>::new();
        for segment in layout.segments.iter().filter(|segment| segment.bytes > 0) {
            let is_small = segment.small.unwrap_or(segment.bytes == SMALL_SEGMENT);
            let class =
                Class { is_small, stream: if segment.private { PRIVATE } else { Stream(segment.stream.into()) } };
            let region = Region { address: segment.address, bytes: segment.bytes };
            region.address.checked_add(region.bytes.max(class.range_bytes(supply)))?;
            supply.map(region).ok()?;

            let state = State { class, status: Status::Live, expandable_base: None, cached_at: 0 };
            let mut rest = Some(match segment.expandable {
                true => self.adopt_run(supply, &mut tails, state, region)?,
                false => self.chunks.add(region, state),
            });
            while let Some(block) = blocks.next_if(|block| block.region.address < region.end()) {
                self.skip_to(rest?, block.region.address, Status::Cached)?;
                let id;
                (id, rest) = self.cut(rest?, block.region.bytes)?;
                adopted.push(id);
            }
            rest.into_iter().for_each(|id| self.list(id, Status::Cached));
        }
        tails.into_values().for_each(|id| self.list(id, Status::Unmapped));
        blocks.next().is_none().then_some(adopted)
    }

    /// A snapshot lists each mapped run of a range, but not the range, so the first run is taken as its start.
    fn adopt_run(
        &mut self,
        supply: &AnySupply,
        tails: &mut BTreeMap<Class, ChunkId>,
        state: State,
        run: Region,
    ) -> Option<ChunkId> {
        let tail = tails.remove(&state.class).unwrap_or_else(|| {
            let range = Region { address: run.address, bytes: state.class.range_bytes(supply) };
            self.chunks.add(range, State { expandable_base: Some(run.address), ..state })
        });
        self.skip_to(tail, run.address, Status::Unmapped)?;
        let (id, rest) = self.cut(tail, run.bytes)?;
        tails.extend(rest.map(|rest| (state.class, rest)));
        Some(id)
    }

    /// Lists the part of a chunk below `address`, and leaves it the rest.
    fn skip_to(&mut self, id: ChunkId, address: u64, status: Status) -> Option<()> {
        let skipped = address.checked_sub(self.chunks[id].address).filter(|bytes| *bytes < self.chunks[id].bytes)?;
        if skipped > 0 {
            let front = self.chunks.split_front(id, skipped, self.chunks[id].state);
            self.list(front, status);
        }
        Some(())
    }

    /// The first `bytes` of a chunk, and the rest if there is any.
    fn cut(&mut self, id: ChunkId, bytes: u64) -> Option<(ChunkId, Option<ChunkId>)> {
        match self.chunks[id].bytes.checked_sub(bytes).filter(|_| bytes > 0)? {
            0 => Some((id, None)),
            _ => Some((self.chunks.split_front(id, bytes, self.chunks[id].state), Some(id))),
        }
    }
}
