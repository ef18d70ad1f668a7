//! The memory of CUDA graphs. A replay uses every block of its capture, freed or not, so no other request may get one.

use crate::gpu_allocator::{SharedAllocation, rounded_bytes};
use crate::lock;
use highwater_core::alloc::FreeRegions;
use highwater_device::alloc::{Region, Stream};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// Small blocks share segments of this size.
const MIN_SEGMENT_BYTES: u64 = 2 << 20;

/// PyTorch's `MempoolId_t`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct PoolId {
    graph: u64,
    user: u64,
}

/// Places blocks in segments. A segment is a live block of the GPU's shared pool, so its pages never move.
#[derive(Default)]
pub(crate) struct PrivatePool {
    segments: Vec<Segment>,
    free_by_stream: HashMap<Stream, FreeRegions>,
}

struct Segment {
    allocation: SharedAllocation,
    stream: Stream,
}

impl Segment {
    fn region(&self) -> Region {
        Region { address: self.allocation.address(), bytes: self.allocation.requested_bytes() }
    }
}

impl PrivatePool {
    /// The size of a segment for a request that fits in none of the others.
    pub(crate) fn segment_bytes(requested_bytes: u64) -> u64 {
        rounded_bytes(requested_bytes).max(MIN_SEGMENT_BYTES)
    }

    pub(crate) fn add_segment(&mut self, allocation: SharedAllocation, stream: Stream) {
        let segment = Segment { allocation, stream };
        self.free_regions(stream).add(segment.region());
        self.segments.push(segment);
    }

    pub(crate) fn free_regions(&mut self, stream: Stream) -> &mut FreeRegions {
        self.free_by_stream.entry(stream).or_default()
    }

    /// Gives the shared pool the segments that hold no block. No graph of this pool may run now or later.
    pub(crate) fn release_free_segments(&mut self) {
        for segment in std::mem::take(&mut self.segments) {
            if self.free_regions(segment.stream).take(segment.region()).is_none() {
                self.segments.push(segment);
            }
        }
    }

    pub(crate) fn has_segments(&self) -> bool {
        !self.segments.is_empty()
    }
}

/// A region that was taken from a pool's free regions, and goes back to them when it is dropped.
pub(crate) struct PrivateAllocation {
    pub(crate) pool: Arc<Mutex<PrivatePool>>,
    pub(crate) region: Region,
    pub(crate) stream: Stream,
}

impl Drop for PrivateAllocation {
    fn drop(&mut self) {
        lock(&self.pool).free_regions(self.stream).add(self.region);
    }
}

/// One GPU's private pools.
#[derive(Default)]
pub(crate) struct PrivatePools {
    in_use: HashMap<PoolId, UsedPool>,
    /// The pools whose graphs are gone. A replay may still be running, and the program may still hold blocks.
    retired: Vec<Arc<Mutex<PrivatePool>>>,
}

#[derive(Default)]
struct UsedPool {
    pool: Arc<Mutex<PrivatePool>>,
    users: usize,
}

impl PrivatePools {
    pub(crate) fn get(&self, id: PoolId) -> Option<Arc<Mutex<PrivatePool>>> {
        Some(self.in_use.get(&id)?.pool.clone())
    }

    pub(crate) fn add_user(&mut self, id: PoolId) {
        self.in_use.entry(id).or_default().users += 1;
    }

    pub(crate) fn remove_user(&mut self, id: PoolId) {
        let Some(used) = self.in_use.get_mut(&id) else { return };
        used.users -= 1;
        if used.users == 0 {
            self.retired.push(used.pool.clone());
            self.in_use.remove(&id);
        }
    }

    pub(crate) fn has_retired(&self) -> bool {
        !self.retired.is_empty()
    }

    /// The GPU must have finished all its work since the pools were retired.
    pub(crate) fn release_retired(&mut self) {
        for pool in &self.retired {
            lock(pool).release_free_segments();
        }
        self.retired.retain(|pool| lock(pool).has_segments());
    }
}
