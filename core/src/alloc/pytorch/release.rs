//! The ways in which some cached segments go back to the device, short of emptying the whole cache.

use super::{BlockPool, CachingAllocator};
use crate::alloc::DeviceError;
use crate::alloc::chunks::ChunkId;
use crate::alloc::metered::AnyDevice;

impl CachingAllocator {
    /// Gives back the segment that a cached chunk covers, and returns its size.
    pub(super) fn release_segment(&mut self, device: &mut AnyDevice, id: ChunkId) -> Result<u64, DeviceError> {
        let chunk = self.chunks[id];
        device.sub_allocator.drain(chunk.state.pool.stream)?;
        self.unlist(id);
        self.chunks.remove(id);
        device.free(chunk.region())?;
        Ok(chunk.bytes)
    }

    /// With `max_split_size_mb`, makes room for a request by releasing oversize segments. Returns whether it released
    /// enough.
    ///
    /// It takes the smallest segment that is enough on its own, or else the largest ones until they are enough
    /// together.
    pub(super) fn release_oversize_segments(
        &mut self,
        device: &mut AnyDevice,
        pool: BlockPool,
        bytes: u64,
    ) -> Result<bool, DeviceError> {
        let max_split_bytes = self.settings.max_split_bytes.unwrap_or(u64::MAX);
        if max_split_bytes == u64::MAX {
            return Ok(false);
        }
        let wanted_bytes = bytes.max(max_split_bytes);
        let large_enough = self.cached.whole_segments.in_pool(pool, wanted_bytes).next();
        if let Some(id) = large_enough {
            self.release_segment(device, id)?;
            return Ok(true);
        }

        let largest_first: Vec<ChunkId> = self.cached.whole_segments.in_pool(pool, max_split_bytes).rev().collect();
        let mut released_bytes = 0;
        for id in largest_first {
            released_bytes += self.release_segment(device, id)?;
            if released_bytes >= wanted_bytes {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// With `garbage_collection_threshold` and a limit, releases old segments until the reserved bytes are down to the
    /// threshold. Each round releases all the large segments of at least average age.
    pub(super) fn collect_garbage(&mut self, device: &mut AnyDevice) -> Result<(), DeviceError> {
        let Some(threshold_fraction) = self.settings.garbage_threshold else { return Ok(()) };
        let Some(limit_bytes) = device.limit_bytes else { return Ok(()) };
        let threshold_bytes = (threshold_fraction * limit_bytes as f64) as u64;

        while device.stats.reserved_bytes > threshold_bytes {
            let segments: Vec<ChunkId> = self.cached.whole_segments.in_large_pools().collect();
            if segments.is_empty() {
                break;
            }
            let total_age: u64 = segments.iter().map(|id| self.age_of(*id)).sum();
            let average_age = total_age.div_ceil(segments.len() as u64);
            for id in segments {
                if self.age_of(id) >= average_age {
                    self.release_segment(device, id)?;
                }
            }
        }
        Ok(())
    }

    /// How many large requests there have been since a chunk was cached.
    fn age_of(&self, id: ChunkId) -> u64 {
        self.large_request_count - self.chunks[id].state.cached_at
    }
}
