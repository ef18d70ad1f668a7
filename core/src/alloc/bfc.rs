//! TensorFlow 2.22's best-fit with coalescing, with garbage collection off.

use super::chunks::{ChunkId, Chunks};
use super::policy::Placer;
use super::supply::AnySupply;
use super::{DeviceError, Region, Stream};
use std::collections::{BTreeMap, BTreeSet};

const GRANULE: u64 = 256;
const FIRST_REGION: u64 = 2 << 20;
/// A chunk under twice the request is handed out whole, unless that would waste this much.
const MAX_WASTE: u64 = 128 << 20;

pub(super) struct Bfc {
    allow_growth: bool,
    /// The stream that uses the chunk, or `None` if it is free.
    chunks: Chunks<Option<Stream>>,
    /// TensorFlow's bins, searched in order, come to the same as this one ordering by size and address.
    free: BTreeSet<(u64, u64, ChunkId)>,
    regions: Vec<Region>,
    next_region_bytes: Option<u64>,
    /// For each stream that has freed something, the streams that have waited for it since.
    waited_for: BTreeMap<Stream, BTreeSet<Stream>>,
}

impl Bfc {
    pub(super) fn new(allow_growth: bool) -> Self {
        let (chunks, free, regions, waited_for) = Default::default();
        Self { allow_growth, chunks, free, regions, next_region_bytes: None, waited_for }
    }

    fn list(&mut self, id: ChunkId) {
        self.chunks[id].state = None;
        self.chunks.coalesce(id, |id, chunk| self.free.remove(&(chunk.bytes, chunk.address, id)));
        self.free.insert((self.chunks[id].bytes, self.chunks[id].address, id));
    }

    fn best_fit(&self, bytes: u64) -> Option<(u64, u64, ChunkId)> {
        self.free.range((bytes, 0, ChunkId::from_index(0))..).next().copied()
    }

    fn extend(&mut self, supply: &mut AnySupply, needed: u64) -> Result<(), DeviceError> {
        let limit = supply.most_bytes();
        let available = limit.saturating_sub(supply.stats.reserved_bytes) / GRANULE * GRANULE;
        if needed > available {
            return Err(DeviceError::Full);
        }
        let first = if self.allow_growth { limit.min(FIRST_REGION) } else { limit };
        let planned = self.next_region_bytes.get_or_insert(first.checked_next_multiple_of(GRANULE).unwrap_or(first));
        let was_enough = *planned >= needed;
        while *planned < needed {
            *planned = planned.saturating_mul(2);
        }

        // A device that others use too may refuse, so ask for a tenth less each time.
        let mut bytes = available.min(*planned);
        let region = loop {
            match supply.allocate(GRANULE, bytes) {
                Err(DeviceError::Full) => {
                    bytes = ((bytes as f32 * 0.9) as u64).next_multiple_of(GRANULE).min(bytes - GRANULE);
                    if bytes < needed {
                        return Err(DeviceError::Full);
                    }
                }
                result => break result?,
            }
        };
        if was_enough {
            *planned = planned.saturating_mul(2);
        }

        let id = self.chunks.add(region, None);
        let touching =
            self.chunks.iter().find(|(_, chunk)| chunk.region().end() == region.address).map(|(last, _)| last);
        if let Some(last) = touching.filter(|_| supply.device.supports_coalescing()) {
            self.chunks.link(last, id);
        }
        self.regions.push(region);
        self.list(id);
        Ok(())
    }
}

impl Placer for Bfc {
    fn alignment(&self) -> u64 {
        GRANULE
    }

    fn allocate(
        &mut self,
        supply: &mut AnySupply,
        bytes: u64,
        stream: Stream,
    ) -> Result<(ChunkId, Region), DeviceError> {
        // TensorFlow has one stream. Chunks here do not remember theirs, so a new user waits for all that have freed.
        for (freer, waiters) in &mut self.waited_for {
            if *freer != stream && !waiters.contains(&stream) {
                supply.device.order(*freer, stream)?;
                waiters.insert(stream);
            }
        }
        let bytes = bytes.next_multiple_of(GRANULE);
        if self.best_fit(bytes).is_none() {
            self.extend(supply, bytes)?;
        }
        let found @ (found_bytes, _, mut id) = self.best_fit(bytes).ok_or(DeviceError::Full)?;
        self.free.remove(&found);
        if found_bytes - bytes >= bytes.min(MAX_WASTE) {
            let rest = id;
            id = self.chunks.split_front(rest, bytes, Some(stream));
            self.list(rest);
        }
        self.chunks[id].state = Some(stream);
        Ok((id, self.chunks[id].region()))
    }

    fn free(&mut self, _supply: &mut AnySupply, id: ChunkId) {
        self.waited_for.entry(self.chunks[id].state.unwrap_or_default()).or_default().clear();
        self.list(id);
    }

    fn trim(&mut self, supply: &mut AnySupply) -> Result<(), DeviceError> {
        self.waited_for.keys().try_for_each(|stream| supply.device.drain(*stream))?;
        let idle: Vec<_> = self.free.extract_if(.., |(.., id)| self.chunks[*id].is_whole()).collect();
        let mut result = Ok(());
        for (bytes, address, id) in idle {
            self.chunks.remove(id);
            for region in self.regions.extract_if(.., |region| (address..address + bytes).contains(&region.address)) {
                result = result.and(supply.free(region));
            }
        }
        result
    }

    fn largest_free_bytes(&self) -> u64 {
        self.free.last().map_or(0, |(bytes, ..)| *bytes)
    }
}
