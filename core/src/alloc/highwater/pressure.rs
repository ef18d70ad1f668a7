//! The slow path: mapping new pages, and making do when the device has none.

use super::Highwater;
use crate::alloc::chunks::ChunkId;
use crate::alloc::supply::AnySupply;
use crate::alloc::{DeviceError, Region, Stream};

impl Highwater {
    #[cold]
    pub(super) fn place_on_new_pages(
        &mut self,
        supply: &mut AnySupply,
        hole: ChunkId,
        bytes: u64,
        stream: Stream,
    ) -> Result<ChunkId, DeviceError> {
        let block = self.carve(hole, bytes);
        match self.map(supply, block) {
            Ok(()) => Ok(block),
            Err(error) => {
                self.restore(block);
                if error == DeviceError::Full { self.place_under_pressure(supply, bytes, stream) } else { Err(error) }
            }
        }
    }

    /// The device is full. Takes the place that adds the fewest pages to those that live blocks need, wherever it is,
    /// and moves idle pages there.
    fn place_under_pressure(
        &mut self,
        supply: &mut AnySupply,
        bytes: u64,
        stream: Stream,
    ) -> Result<ChunkId, DeviceError> {
        if supply.stats.allocated_bytes + bytes > supply.most_bytes() {
            return Err(DeviceError::Full);
        }
        let (hole, owner, at_end) = self.cheapest_place(bytes, stream).ok_or(DeviceError::Full)?;
        if owner != stream {
            supply.device.order(owner, stream)?;
        }
        let block = match self.chunks[hole].bytes - bytes {
            skipped @ 1.. if at_end => {
                let front = self.carve(hole, skipped);
                let block = self.carve(hole, bytes);
                self.restore(front);
                block
            }
            _ => self.carve(hole, bytes),
        };
        if let Err(error) = self.map_by_reclaiming(supply, block) {
            self.restore(block);
            return Err(error);
        }
        if owner != stream {
            self.chunks[block].state.is_lent = true;
            self.borrowers.insert(block, stream);
        }
        Ok(block)
    }

    /// A hole, its stream, and whether the block goes at its end instead of its start.
    fn cheapest_place(&self, bytes: u64, stream: Stream) -> Option<(ChunkId, Stream, bool)> {
        let cost = |&(id, owner, at_end): &(ChunkId, Stream, bool)| {
            let (hole, pages) = (self.chunks[id].region(), self.pages(id));
            let place = Region { address: if at_end { hole.end() - bytes } else { hole.address }, bytes };
            let unmapped: u64 = pages.missing(place).map(|run| run.bytes).sum();
            (pages.pinned_by(place, hole), owner != stream, unmapped, hole.bytes)
        };
        let holes = self.holes().filter(|(id, _)| self.chunks[*id].bytes >= bytes);
        // The far end of a range has no neighbour to share a page with.
        let ends = holes.flat_map(|(id, owner)| [(id, owner, false), (id, owner, self.chunks[id].after.is_some())]);
        ends.min_by_key(cost)
    }

    fn missing_bytes(&self, block: ChunkId) -> u64 {
        self.pages(block).missing(self.chunks[block].region()).map(|run| run.bytes).sum()
    }

    /// Moves only as many pages as are missing, unless others have taken those that were given back.
    fn map_by_reclaiming(&mut self, supply: &mut AnySupply, block: ChunkId) -> Result<(), DeviceError> {
        let mut result = self.map(supply, block);
        if result == Err(DeviceError::Full) {
            supply.stats.retries += 1;
            let room = supply.most_bytes().saturating_sub(supply.stats.reserved_bytes);
            let missing = self.missing_bytes(block);
            for wanted in [missing.saturating_sub(room), missing, u64::MAX] {
                if result == Err(DeviceError::Full) && self.unmap_idle(supply, wanted)? > 0 {
                    result = self.map(supply, block);
                }
            }
        }
        result
    }

    fn map(&mut self, supply: &mut AnySupply, block: ChunkId) -> Result<(), DeviceError> {
        // A device finds out that it is full only after mapping all that it has, page by page.
        if supply.stats.reserved_bytes + self.missing_bytes(block) > supply.most_bytes() {
            return Err(DeviceError::Full);
        }
        let runs: Vec<Region> = self.pages(block).missing(self.chunks[block].region()).collect();
        runs.into_iter().try_for_each(|run| supply.map(run).map(|()| self.mark(block, run, true)))
    }

    /// Unmaps pages that no live block touches, from the tops of the largest holes, and returns their bytes.
    pub(super) fn unmap_idle(&mut self, supply: &mut AnySupply, wanted: u64) -> Result<u64, DeviceError> {
        let mut idle = Vec::new();
        for (id, stream) in self.holes().filter(|(id, _)| self.chunks[*id].bytes >= self.page_bytes) {
            idle.extend(self.pages(id).within(self.chunks[id].region()).map(|run| (id, stream, run)));
        }
        idle.sort_by_key(|(id, _, run)| std::cmp::Reverse((self.chunks[*id].bytes, run.address)));

        let (mut unmapped, mut drained) = (0, Vec::new());
        for (id, stream, run) in idle {
            if unmapped >= wanted {
                break;
            }
            // A freed block may still be read by work that was queued before the free.
            if !drained.contains(&stream) {
                supply.device.drain(stream)?;
                drained.push(stream);
            }
            let bytes = run.bytes.min(wanted - unmapped).next_multiple_of(self.page_bytes);
            let top = Region { address: run.end() - bytes, bytes };
            self.mark(id, top, false);
            supply.unmap(top)?;
            unmapped += bytes;
        }
        Ok(unmapped)
    }

    fn mark(&mut self, id: ChunkId, run: Region, is_mapped: bool) {
        if let Some(pages) = &mut self.ranges[self.chunks[id].state.range as usize] {
            pages.mark(run, is_mapped);
        }
    }

    /// Puts the owner of a lent block behind its borrower. If that fails, the block can never be reused safely.
    #[cold]
    pub(super) fn take_back(&mut self, supply: &mut AnySupply, block: ChunkId) -> bool {
        let state = &mut self.chunks[block].state;
        state.is_lent = false;
        let owner = self.arenas[state.arena as usize].stream;
        self.borrowers.remove(&block).is_some_and(|borrower| supply.device.order(borrower, owner).is_ok())
    }
}
