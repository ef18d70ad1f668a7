//! The slow path: mapping new pages, and moving idle ones when the device has no more.

use super::Highwater;
use super::pages::PageStatus;
use super::position::HolePosition;
use crate::alloc::chunks::ChunkId;
use crate::alloc::metered::AnyDevice;
use crate::alloc::{DeviceError, Region, Stream};
use hashbrown::HashSet;

impl Highwater {
    /// Puts a block at the start of `hole` and maps any pages that it lacks. If the device is full, the block may go
    /// elsewhere.
    #[cold]
    pub(super) fn place_slowly(
        &mut self,
        device: &mut AnyDevice,
        hole: ChunkId,
        bytes: u64,
        stream: Stream,
    ) -> Result<ChunkId, DeviceError> {
        let block = self.take_and_note(hole, bytes);
        if self.range_of(block).is_mapped(self.chunks[block].region()) {
            return Ok(block);
        }
        let Err(error) = self.map_block(device, block) else { return Ok(block) };
        self.free_and_note(block);
        if error != DeviceError::Full {
            return Err(error);
        }
        self.place_under_pressure(device, bytes, stream)
    }

    /// For a full device. Takes the position, in any arena, that adds the fewest pages to those that live blocks need,
    /// and moves idle pages there.
    fn place_under_pressure(
        &mut self,
        device: &mut AnyDevice,
        bytes: u64,
        stream: Stream,
    ) -> Result<ChunkId, DeviceError> {
        if device.stats.allocated_bytes + bytes > device.usable_bytes() {
            return Err(DeviceError::Full);
        }
        let position = self.cheapest_position(bytes, stream).ok_or(DeviceError::Full)?;
        let owner = self.owner_of(position.hole);
        let is_borrowed = owner != stream;
        if is_borrowed {
            device.sub_allocator.order(owner, stream)?;
        }
        let block = self.take_at(position, bytes);
        if let Err(error) = self.map_block_by_reclaiming(device, block) {
            self.free_and_note(block);
            return Err(error);
        }
        if is_borrowed {
            self.chunks[block].state.is_lent = true;
            self.borrowers.insert(block, stream);
        }
        Ok(block)
    }

    /// Makes a block of `bytes` at this position. What lies before it in the hole stays free.
    fn take_at(&mut self, position: HolePosition, bytes: u64) -> ChunkId {
        let hole = position.hole;
        if position.offset_bytes == 0 {
            return self.take_and_note(hole, bytes);
        }
        let skipped = self.take_and_note(hole, position.offset_bytes);
        let block = self.take_and_note(hole, bytes);
        self.free_and_note(skipped);
        block
    }

    fn unmapped_bytes_of(&self, block: ChunkId) -> u64 {
        self.range_of(block).unmapped_bytes(self.chunks[block].region())
    }

    /// Maps a block's pages, and unmaps idle pages to make room if it must.
    fn map_block_by_reclaiming(&mut self, device: &mut AnyDevice, block: ChunkId) -> Result<(), DeviceError> {
        let result = self.map_block(device, block);
        if result != Err(DeviceError::Full) {
            return result;
        }
        device.stats.retries += 1;

        // Unmapping the shortfall is enough, unless another user of the device takes the pages that were given back.
        let unmapped_bytes = self.unmapped_bytes_of(block);
        let shortfall_bytes = unmapped_bytes.saturating_sub(device.available_bytes());
        for wanted_bytes in [shortfall_bytes, unmapped_bytes, u64::MAX] {
            if self.unmap_idle_pages(device, wanted_bytes)? == 0 {
                continue;
            }
            let result = self.map_block(device, block);
            if result != Err(DeviceError::Full) {
                return result;
            }
        }
        Err(DeviceError::Full)
    }

    /// Maps those of a block's pages that are not mapped yet.
    fn map_block(&mut self, device: &mut AnyDevice, block: ChunkId) -> Result<(), DeviceError> {
        // A device finds out that it is full only after mapping all that it has, page by page.
        if device.stats.reserved_bytes + self.unmapped_bytes_of(block) > device.usable_bytes() {
            return Err(DeviceError::Full);
        }
        let runs: Vec<Region> = self.range_of(block).unmapped_runs(self.chunks[block].region()).collect();
        for run in runs {
            device.map(run)?;
            self.set_page_status(block, run, PageStatus::Mapped);
        }
        Ok(())
    }

    /// Unmaps idle pages until `wanted_bytes` are given back or none is left, and returns how many bytes that was.
    ///
    /// The largest holes go first, and within a hole the highest addresses.
    pub(super) fn unmap_idle_pages(&mut self, device: &mut AnyDevice, wanted_bytes: u64) -> Result<u64, DeviceError> {
        let mut unmapped_bytes = 0;
        let mut drained_streams = HashSet::new();
        while unmapped_bytes < wanted_bytes
            && let Some(hole) = self.index_holes().largest_with_idle_pages()
            && let Some(run) = self.range_of(hole).last_mapped_run_within(self.chunks[hole].region())
        {
            // A freed block may still be read by work that was queued before the free.
            let owner = self.owner_of(hole);
            if drained_streams.insert(owner) {
                device.sub_allocator.drain(owner)?;
            }
            let bytes = run.bytes.min(wanted_bytes - unmapped_bytes).next_multiple_of(self.page_bytes);
            let end_of_run = Region { address: run.end() - bytes, bytes };
            self.note_change(hole);
            self.set_page_status(hole, end_of_run, PageStatus::Unmapped);
            device.unmap(end_of_run)?;
            unmapped_bytes += bytes;
        }
        Ok(unmapped_bytes)
    }

    /// Records the status of a run in the range that holds the chunk `id`.
    fn set_page_status(&mut self, id: ChunkId, run: Region, status: PageStatus) {
        if let Some(range) = &mut self.ranges[self.chunks[id].state.range as usize] {
            range.set_status(run, status);
        }
    }

    /// Frees a block that may be lent, or that the index of holes must hear of.
    #[cold]
    pub(super) fn free_slowly(&mut self, device: &mut AnyDevice, block: ChunkId) {
        let is_reusable = !self.chunks[block].state.is_lent || self.return_to_owner(device, block);
        if is_reusable {
            self.free_and_note(block);
        }
    }

    /// Makes the owner of a lent block wait for the stream that borrowed it.
    ///
    /// Returns whether that worked. If it did not, the block can never be reused safely.
    fn return_to_owner(&mut self, device: &mut AnyDevice, block: ChunkId) -> bool {
        self.chunks[block].state.is_lent = false;
        let owner = self.owner_of(block);
        let Some(borrower) = self.borrowers.remove(&block) else { return false };
        device.sub_allocator.order(borrower, owner).is_ok()
    }
}
