//! The ways in which cached segments go back to the device short of a full flush.

use super::{Caching, Class};
use crate::alloc::DeviceError;
use crate::alloc::chunks::ChunkId;
use crate::alloc::supply::AnySupply;

impl Caching {
    fn is_releasable(&self, id: ChunkId) -> bool {
        self.chunks[id].is_whole() && self.chunks[id].state.expandable_base.is_none()
    }

    /// Returns the segment's bytes.
    pub(super) fn release_segment(&mut self, supply: &mut AnySupply, id: ChunkId) -> Result<u64, DeviceError> {
        let chunk = self.chunks[id];
        supply.device.drain(chunk.state.class.stream)?;
        self.unlist(id);
        self.chunks.remove(id);
        supply.free(chunk.region()).map(|()| chunk.bytes)
    }

    /// With `max_split_size_mb`: releases the smallest oversize segment that is enough, or else the largest ones until
    /// they are. Returns whether they were.
    pub(super) fn release_oversize(
        &mut self,
        supply: &mut AnySupply,
        class: Class,
        bytes: u64,
    ) -> Result<bool, DeviceError> {
        let Some(max_split) = self.settings.max_split_bytes.filter(|bytes| *bytes < u64::MAX) else { return Ok(false) };
        let wanted = bytes.max(max_split);
        let oversize = |bytes| self.cached_from(class, bytes).filter(|id| self.is_releasable(*id));
        let victims: Vec<_> =
            oversize(wanted).next().map_or_else(|| oversize(max_split).rev().collect(), |id| vec![id]);
        let mut released = 0;
        for id in victims {
            if released < wanted {
                released += self.release_segment(supply, id)?;
            }
        }
        Ok(released >= wanted)
    }

    /// With `garbage_collection_threshold` and a limit: releases the large segments of more than average age, round
    /// after round, until the reserved bytes are down to the threshold.
    pub(super) fn collect_garbage(&mut self, supply: &mut AnySupply) -> Result<(), DeviceError> {
        let Some((share, limit)) = self.settings.garbage_threshold.zip(supply.limit) else { return Ok(()) };
        let threshold = (share * limit as f64) as u64;
        while supply.stats.reserved_bytes > threshold {
            let large = self.cached.iter().filter(|(class, .., id)| !class.is_small && self.is_releasable(*id));
            let ages: Vec<_> =
                large.map(|(.., id)| (*id, self.large_searches - self.chunks[*id].state.cached_at)).collect();
            let total: u64 = ages.iter().map(|(_, age)| age).sum();
            if ages.is_empty() {
                break;
            }
            for (id, _) in ages.iter().filter(|(_, age)| age * ages.len() as u64 >= total) {
                self.release_segment(supply, *id)?;
            }
        }
        Ok(())
    }
}
