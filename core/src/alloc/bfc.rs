//! TensorFlow 2.22's best-fit with coalescing (BFC), with garbage collection off.

use super::chunks::{Chunk, ChunkId, Chunks};
use super::metered::AnyDevice;
use super::placer::{PlacedChunk, Placer};
use super::{DeviceError, Region, Stream};
use std::collections::{BTreeMap, BTreeSet};

/// TensorFlow rounds every size to a multiple of this.
const GRANULE_BYTES: u64 = 256;
/// With `allow_growth`, the first region has this size, and later ones double.
const FIRST_REGION_BYTES: u64 = 2 << 20;
/// A chunk under twice the request is handed out whole, unless that would waste this much.
const MAX_WASTE_BYTES: u64 = 128 << 20;
/// When the device refuses a region, TensorFlow asks for this part of it. Its arithmetic is in `f32` too.
const BACKOFF_FACTOR: f32 = 0.9;

/// A bound on what the allocator counts as in use for one request.
pub(crate) fn largest_chunk_for(requested_bytes: u64) -> u64 {
    let rounded_bytes = requested_bytes.div_ceil(GRANULE_BYTES).saturating_mul(GRANULE_BYTES);
    rounded_bytes.saturating_add(rounded_bytes.min(MAX_WASTE_BYTES))
}

/// Sorts free chunks by size and then by address, which is the order in which TensorFlow searches its bins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct FreeChunkKey {
    bytes: u64,
    address: u64,
    id: ChunkId,
}

impl FreeChunkKey {
    fn of<T>(id: ChunkId, chunk: &Chunk<T>) -> Self {
        Self { bytes: chunk.bytes, address: chunk.address, id }
    }
}

pub(super) struct Bfc {
    allow_growth: bool,
    /// A chunk's state is the stream that uses it, or `None` if it is free.
    chunks: Chunks<Option<Stream>>,
    free_chunks: BTreeSet<FreeChunkKey>,
    regions: Vec<Region>,
    /// `None` until the first region is requested.
    next_region_bytes: Option<u64>,
    /// For each stream that has freed something, the streams that have waited for it since.
    waiters_by_stream: BTreeMap<Stream, BTreeSet<Stream>>,
}

impl Bfc {
    pub(super) fn new(allow_growth: bool) -> Self {
        Self {
            allow_growth,
            chunks: Chunks::default(),
            free_chunks: BTreeSet::new(),
            regions: Vec::new(),
            next_region_bytes: None,
            waiters_by_stream: BTreeMap::new(),
        }
    }

    /// Marks a chunk as free, and merges it with its free neighbours.
    fn insert_free(&mut self, id: ChunkId) {
        self.chunks[id].state = None;
        self.chunks.coalesce(id, |neighbour, chunk| self.free_chunks.remove(&FreeChunkKey::of(neighbour, chunk)));
        self.free_chunks.insert(FreeChunkKey::of(id, &self.chunks[id]));
    }

    /// The smallest free chunk of at least `bytes`.
    fn best_fit(&self, bytes: u64) -> Option<FreeChunkKey> {
        let smallest_key = FreeChunkKey { bytes, address: 0, id: ChunkId::from_index(0) };
        self.free_chunks.range(smallest_key..).next().copied()
    }

    /// Takes a new region of at least `needed_bytes` from the device, and adds it to the free chunks.
    fn extend(&mut self, device: &mut AnyDevice, needed_bytes: u64) -> Result<(), DeviceError> {
        let available_bytes = device.available_bytes() / GRANULE_BYTES * GRANULE_BYTES;
        if needed_bytes > available_bytes {
            return Err(DeviceError::Full);
        }

        let mut planned_bytes = self.next_region_bytes.unwrap_or_else(|| self.first_region_bytes(device));
        let was_plan_enough = planned_bytes >= needed_bytes;
        while planned_bytes < needed_bytes {
            planned_bytes = planned_bytes.saturating_mul(2);
        }
        self.next_region_bytes = Some(planned_bytes);

        let region = allocate_with_backoff(device, available_bytes.min(planned_bytes), needed_bytes)?;
        // TensorFlow doubles the next region only if it did not just have to double this one.
        if was_plan_enough {
            self.next_region_bytes = Some(planned_bytes.saturating_mul(2));
        }

        let id = self.chunks.add(region, None);
        if device.sub_allocator.supports_coalescing()
            && let Some(neighbour) = self.chunk_ending_at(region.address)
        {
            self.chunks.link(neighbour, id);
        }
        self.regions.push(region);
        self.insert_free(id);
        Ok(())
    }

    fn first_region_bytes(&self, device: &AnyDevice) -> u64 {
        let usable_bytes = device.usable_bytes();
        let bytes = if self.allow_growth { usable_bytes.min(FIRST_REGION_BYTES) } else { usable_bytes };
        bytes.checked_next_multiple_of(GRANULE_BYTES).unwrap_or(bytes)
    }

    fn chunk_ending_at(&self, address: u64) -> Option<ChunkId> {
        let (id, _) = self.chunks.iter().find(|(_, chunk)| chunk.region().end() == address)?;
        Some(id)
    }

    /// Makes `stream` wait for every other stream that has freed memory since it last waited.
    ///
    /// TensorFlow has one stream. A free chunk does not remember who used it, so it could come from any of them.
    fn wait_for_other_streams(&mut self, device: &mut AnyDevice, stream: Stream) -> Result<(), DeviceError> {
        for (freeing_stream, waiters) in &mut self.waiters_by_stream {
            if *freeing_stream != stream && !waiters.contains(&stream) {
                device.sub_allocator.order(*freeing_stream, stream)?;
                waiters.insert(stream);
            }
        }
        Ok(())
    }
}

/// Asks for `wanted_bytes`, and then for less and less down to `needed_bytes`, since others may use the device too.
fn allocate_with_backoff(device: &mut AnyDevice, wanted_bytes: u64, needed_bytes: u64) -> Result<Region, DeviceError> {
    let mut bytes = wanted_bytes;
    while bytes >= needed_bytes {
        match device.allocate(GRANULE_BYTES, bytes) {
            Err(DeviceError::Full) => {
                let reduced_bytes = (bytes as f32 * BACKOFF_FACTOR) as u64;
                // Rounding up must not undo the whole reduction, or this would never end.
                bytes = reduced_bytes.next_multiple_of(GRANULE_BYTES).min(bytes - GRANULE_BYTES);
            }
            result => return result,
        }
    }
    Err(DeviceError::Full)
}

impl Placer for Bfc {
    fn alignment(&self) -> u64 {
        GRANULE_BYTES
    }

    fn allocate(&mut self, device: &mut AnyDevice, bytes: u64, stream: Stream) -> Result<PlacedChunk, DeviceError> {
        self.wait_for_other_streams(device, stream)?;
        let bytes = bytes.next_multiple_of(GRANULE_BYTES);
        if self.best_fit(bytes).is_none() {
            self.extend(device, bytes)?;
        }
        let found = self.best_fit(bytes).ok_or(DeviceError::Full)?;
        self.free_chunks.remove(&found);

        let mut id = found.id;
        let spare_bytes = found.bytes - bytes;
        if spare_bytes >= bytes.min(MAX_WASTE_BYTES) {
            id = self.chunks.split_front(found.id, bytes, Some(stream));
            self.insert_free(found.id);
        }
        self.chunks[id].state = Some(stream);
        Ok(PlacedChunk { id, region: self.chunks[id].region() })
    }

    fn free(&mut self, _device: &mut AnyDevice, id: ChunkId) {
        // The other streams' earlier waits do not cover the work that used this chunk.
        let stream = self.chunks[id].state.unwrap_or_default();
        self.waiters_by_stream.entry(stream).or_default().clear();
        self.insert_free(id);
    }

    fn trim(&mut self, device: &mut AnyDevice) -> Result<(), DeviceError> {
        for stream in self.waiters_by_stream.keys() {
            device.sub_allocator.drain(*stream)?;
        }
        let idle_chunks: Vec<_> = self.free_chunks.extract_if(.., |key| self.chunks[key.id].is_whole()).collect();
        // Every region is given back even if one fails, and the first error is returned.
        let mut result = Ok(());
        for chunk in idle_chunks {
            self.chunks.remove(chunk.id);
            // One chunk spans several regions if the device lets them coalesce.
            let addresses = chunk.address..chunk.address + chunk.bytes;
            for region in self.regions.extract_if(.., |region| addresses.contains(&region.address)) {
                result = result.and(device.free(region));
            }
        }
        result
    }

    fn largest_free_bytes(&self) -> u64 {
        self.free_chunks.last().map_or(0, |key| key.bytes)
    }
}
