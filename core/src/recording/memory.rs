//! One allocator's history: what it held at the start, and each change since.

use super::{Basis, StackId, Symbol};
use crate::alloc::OutOfMemory;
use crate::analysis::{Derived, origins::Attribution};
use crate::graph::NodeId;
use crate::report::Role;
use crate::table::{Table, id};

id!(AllocationId);
id!(AnnotationId);
id!(SegmentId);
id!(
    /// A position in a device's history.
    EventIndex
);

/// No device holds a pebibyte, so a larger size is damage.
pub(crate) const MAX_BYTES: u64 = 1 << 50;

/// A block of memory over its whole life. Addresses are reused, so only the id identifies it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Allocation {
    pub(crate) address: Option<u64>,
    /// Equal to `allocated` where the device has no `requested_basis`.
    pub(crate) requested: u64,
    /// The whole block. Equal to `requested` where the device has no `allocated_basis`.
    pub(crate) allocated: u64,
    /// Numbered by first use; 0 is the default stream.
    pub(crate) stream: u32,
    pub(crate) stack: Option<StackId>,
    pub(crate) op: Option<Symbol>,
    pub(crate) node: Option<NodeId>,
    pub(crate) annotation: Option<AnnotationId>,
    /// Whether it stands for any number of blocks, of which only the total is known.
    pub(crate) is_lump: bool,
    /// What the program's own objects said it is. `Unknown` if they were asked while it lived, and it was none of them.
    pub(crate) label: Option<Role>,
    /// `None` if it is older than the recording.
    pub(crate) born: Option<EventIndex>,
    /// `None` if it outlives the recording.
    pub(crate) died: Option<EventIndex>,
}

impl Allocation {
    /// Whether it is live after `event`, or at the start for `None`.
    pub(crate) fn is_live_after(&self, event: Option<EventIndex>) -> bool {
        self.born <= event && (self.died.is_none() || self.died > event)
    }
}

/// A range of addresses that the allocator takes from the device or gives back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) stream: u32,
    /// Whether it is part of a larger range that is mapped on demand.
    pub(crate) expandable: bool,
    /// Whether it serves the pool of small blocks, if the source tells.
    pub(crate) small: Option<bool>,
    /// Whether it belongs to a pool of its own, such as a CUDA graph's.
    pub(crate) private: bool,
    /// Of the call that reserved or released it.
    pub(crate) stack: Option<StackId>,
}

impl Segment {
    /// Of which no more is known than where it is.
    pub(crate) fn plain(address: u64, bytes: u64) -> Self {
        Self { address, bytes, stream: 0, expandable: false, small: None, private: false, stack: None }
    }

    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }
}

/// A request that failed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Oom {
    pub(crate) requested: u64,
    /// What the allocator held, in a source that has no segments.
    pub(crate) reserved: Option<u64>,
    pub(crate) device_free: Option<u64>,
    pub(crate) stream: u32,
    pub(crate) stack: Option<StackId>,
}

impl Oom {
    pub(crate) fn of(failure: &OutOfMemory, stream: u32) -> Self {
        let (requested, reserved) = (failure.requested_bytes, Some(failure.stats.reserved_bytes));
        Self { requested, reserved, device_free: None, stream, stack: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Allocate(AllocationId),
    Free(AllocationId),
    Reserve(SegmentId),
    Release(SegmentId),
    /// An index into `ooms`.
    Oom(u32),
    /// The program asked for the cache to be emptied, in a source that does not show the segments that went.
    EmptyCache,
}

/// Sizes that no real run has. Refusing them here lets every later sum be plain arithmetic.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TooMuchMemory;

#[derive(Debug, Default)]
pub(crate) struct DeviceMemory {
    /// `cuda:0`, or a TensorFlow allocator's name.
    pub(crate) device: String,
    /// How each quantity is known; `None` if the source does not tell it.
    pub(crate) requested_basis: Option<Basis>,
    pub(crate) allocated_basis: Option<Basis>,
    pub(crate) reserved_basis: Option<Basis>,
    pub(crate) allocations: Table<AllocationId, Allocation>,
    pub(crate) segments: Table<SegmentId, Segment>,
    pub(crate) segments_at_start: Vec<SegmentId>,
    pub(crate) ooms: Vec<Oom>,
    pub(crate) events: Table<EventIndex, Event>,
    /// One for each event, never falling; or none at all if the source has no clock.
    pub(crate) times_ns: Vec<u64>,
    /// When the recording ends, if that may be after the last event.
    pub(crate) end_ns: Option<u64>,
    /// The whole device, of which other programs and the driver take a part.
    pub(crate) size_bytes: Option<u64>,
    /// That part, when it was last sampled.
    pub(crate) outside_bytes: Option<u64>,
    pub(crate) attribution: Derived<Attribution>,
}

impl DeviceMemory {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.len() == 0 && self.allocations.len() == 0 && self.segments.len() == 0
    }

    pub(crate) fn log(&mut self, event: Event, time_ns: Option<u64>) -> EventIndex {
        if let Some(time_ns) = time_ns {
            self.times_ns.push(time_ns.max(self.times_ns.last().copied().unwrap_or(0)));
        }
        self.events.push(event)
    }

    pub(crate) fn allocate(&mut self, allocation: Allocation, time_ns: Option<u64>) -> AllocationId {
        let id = self.allocations.push(allocation);
        self.allocations[id].born = Some(self.log(Event::Allocate(id), time_ns));
        id
    }

    pub(crate) fn free(&mut self, id: AllocationId, time_ns: Option<u64>) {
        self.allocations[id].died = Some(self.log(Event::Free(id), time_ns));
    }

    pub(crate) fn fail(&mut self, oom: Oom, time_ns: Option<u64>) {
        self.ooms.push(oom);
        self.log(Event::Oom(self.ooms.len() as u32 - 1), time_ns);
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = (EventIndex, &Oom)> {
        let events = self.events.iter().take(if self.ooms.is_empty() { 0 } else { usize::MAX });
        events.filter_map(
            |(at, event)| if let Event::Oom(index) = event { Some((at, &self.ooms[*index as usize])) } else { None },
        )
    }

    pub(crate) fn last_event(&self) -> Option<EventIndex> {
        self.events.len().checked_sub(1).map(EventIndex::from_index)
    }

    /// The time of `event`, or of the first one for `None`.
    pub(crate) fn time_ns(&self, event: Option<EventIndex>) -> Option<u64> {
        self.times_ns.get(event.map_or(0, EventIndex::index)).copied()
    }

    pub(crate) fn duration_ns(&self) -> Option<u64> {
        self.times_ns.last().copied().max(self.end_ns)
    }

    pub(crate) fn check_sizes(&self) -> Result<(), TooMuchMemory> {
        let blocks = self.allocations.iter().map(|(_, block)| block.requested.max(block.allocated));
        let segments = self.segments.iter().map(|(_, segment)| segment.bytes);
        let failures = self.ooms.iter().map(|oom| oom.requested.max(oom.device_free.unwrap_or(0)));
        let mut sizes = blocks.chain(segments).chain(failures);
        let total = sizes.try_fold(0i64, |sum, bytes| sum.checked_add((bytes <= MAX_BYTES).then_some(bytes as i64)?));
        total.map(drop).ok_or(TooMuchMemory)
    }
}
