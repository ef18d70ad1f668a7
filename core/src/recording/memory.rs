//! One allocator's history: what it held at the start, and each change since.

use super::{Basis, ExecutionId, KeptStack, MAX_BYTES, Role, StackId, Symbol};
use crate::graph::NodeId;
use crate::id_vec::{IdVec, id};

id!(AllocationId);
id!(AnnotationId);
id!(SegmentId);
id!(
    /// A position in a device's history. A moment is an `Option` of this: just after that event, or `None` for the start.
    EventIndex
);

/// A block of memory over its whole life. Addresses are reused, so only the id identifies it.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Allocation {
    pub(crate) address: Option<u64>,
    /// The bytes that the program asked for. Equal to `allocated` if the history has no `requested_basis`.
    pub(crate) requested: u64,
    /// The bytes of the whole block. Equal to `requested` if the history has no `allocated_basis`.
    pub(crate) allocated: u64,
    /// Streams are numbered by first use, and 0 is the default stream.
    pub(crate) stream: u32,
    pub(crate) stack: Option<StackId>,
    pub(crate) op: Option<Symbol>,
    /// The program's own name for the module that made or owns the block.
    pub(crate) module: Option<Symbol>,
    pub(crate) node: Option<NodeId>,
    /// Which run of `node` made the block. Only a PyTorch profile tells.
    pub(crate) execution: Option<ExecutionId>,
    pub(crate) annotation: Option<AnnotationId>,
    /// Whether this row stands for any number of blocks, of which only the total is known.
    pub(crate) is_aggregate: bool,
    /// The role that the program's own objects, or what PyTorch did with the block, gave it. `Unknown` if these were
    /// watched while the block was live, and gave it none.
    pub(crate) label: Option<Role>,
    /// The event that allocated the block, or `None` if the block is older than the recording.
    pub(crate) born: Option<EventIndex>,
    /// The event that freed the block, or `None` if the block outlives the recording.
    pub(crate) died: Option<EventIndex>,
}

impl Allocation {
    /// Whether the block is live after `event`, or at the start for `None`.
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
    /// Whether the segment is part of a larger range that is mapped on demand.
    pub(crate) expandable: bool,
    /// Whether the segment serves the pool of small blocks, if the source tells.
    pub(crate) small: Option<bool>,
    /// Whether the segment belongs to a private pool, such as a CUDA graph's.
    pub(crate) private: bool,
    /// The call that reserved or released the segment.
    pub(crate) stack: Option<StackId>,
}

impl Segment {
    /// A segment of which only the address and the size are known.
    pub(crate) fn plain(address: u64, bytes: u64) -> Self {
        Self { address, bytes, stream: 0, expandable: false, small: None, private: false, stack: None }
    }

    pub(crate) fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes)
    }
}

/// A request for which the allocator had no room.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct FailedRequest {
    pub(crate) requested: u64,
    /// The bytes that the allocator held, for a source that records no segments.
    pub(crate) reserved: Option<u64>,
    pub(crate) device_free: Option<u64>,
    pub(crate) stream: u32,
    pub(crate) stack: Option<StackId>,
    /// The program's own name for the module that made the request.
    pub(crate) module: Option<Symbol>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum MemoryEvent {
    Allocate(AllocationId),
    Free(AllocationId),
    Reserve(SegmentId),
    Release(SegmentId),
    /// An index into [`MemoryHistory::ooms`].
    Oom(u32),
    /// The program emptied the cache, in a source that does not show which segments were released.
    EmptyCache,
}

/// Sizes that no real run has. Refusing them on import lets every later sum be plain arithmetic.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TooMuchMemory;

/// Where a phase that the program has named begins. It lasts until the next mark.
#[derive(Debug)]
pub(crate) struct PhaseMark {
    /// It is empty for a part of the run that belongs to no phase.
    pub(crate) name: String,
    /// How many events have happened by then.
    pub(crate) events: u64,
}

/// Everything that happened to the memory of one device.
#[derive(Debug, Default)]
pub(crate) struct MemoryHistory {
    /// `cuda:0`, or a TensorFlow allocator's name.
    pub(crate) device: String,
    /// How each kind of bytes is known, or `None` if the source does not record that kind.
    pub(crate) requested_basis: Option<Basis>,
    pub(crate) allocated_basis: Option<Basis>,
    pub(crate) reserved_basis: Option<Basis>,
    pub(crate) allocations: IdVec<AllocationId, Allocation>,
    pub(crate) segments: IdVec<SegmentId, Segment>,
    pub(crate) segments_at_start: Vec<SegmentId>,
    pub(crate) ooms: Vec<FailedRequest>,
    pub(crate) events: IdVec<EventIndex, MemoryEvent>,
    /// The time of each event, never falling. Empty if the source has no clock.
    pub(crate) times_ns: Vec<u64>,
    /// When the recording ends, if that may be after the last event.
    pub(crate) end_ns: Option<u64>,
    /// How many events have happened by the end of each step, where the recording's timed steps do not tell.
    pub(crate) step_ends: Vec<u64>,
    /// The same for the turns of a loop that follows the training, such as an evaluation.
    pub(crate) later_step_ends: Vec<u64>,
    pub(crate) phase_marks: Vec<PhaseMark>,
    pub(crate) keepers: Vec<KeptStack>,
    /// The size of the whole device.
    pub(crate) size_bytes: Option<u64>,
    /// What the driver and other programs held of the device, when that was last sampled.
    pub(crate) outside_bytes: Option<u64>,
}

impl MemoryHistory {
    pub(crate) fn is_empty(&self) -> bool {
        self.events.len() == 0 && self.allocations.len() == 0 && self.segments.len() == 0
    }

    /// Appends an event. A time before the previous event's is raised to it, as threads' clocks differ a little.
    pub(crate) fn log(&mut self, event: MemoryEvent, time_ns: Option<u64>) -> EventIndex {
        if let Some(time_ns) = time_ns {
            let previous_ns = self.times_ns.last().copied().unwrap_or(0);
            self.times_ns.push(time_ns.max(previous_ns));
        }
        self.events.push(event)
    }

    pub(crate) fn allocate(&mut self, allocation: Allocation, time_ns: Option<u64>) -> AllocationId {
        let id = self.allocations.push(allocation);
        let event = self.log(MemoryEvent::Allocate(id), time_ns);
        self.allocations[id].born = Some(event);
        id
    }

    pub(crate) fn free(&mut self, id: AllocationId, time_ns: Option<u64>) {
        let event = self.log(MemoryEvent::Free(id), time_ns);
        self.allocations[id].died = Some(event);
    }

    pub(crate) fn reserve(&mut self, segment: Segment, time_ns: Option<u64>) {
        let id = self.segments.push(segment);
        self.log(MemoryEvent::Reserve(id), time_ns);
    }

    pub(crate) fn release(&mut self, segment: Segment, time_ns: Option<u64>) {
        let id = self.segments.push(segment);
        self.log(MemoryEvent::Release(id), time_ns);
    }

    /// Adds a segment that the allocator already held when the recording began.
    pub(crate) fn hold_at_start(&mut self, segment: Segment) {
        let id = self.segments.push(segment);
        self.segments_at_start.push(id);
    }

    pub(crate) fn fail(&mut self, request: FailedRequest, time_ns: Option<u64>) {
        let index = self.ooms.len() as u32;
        self.ooms.push(request);
        self.log(MemoryEvent::Oom(index), time_ns);
    }

    /// The failed request that `event` is, if it is one.
    pub(crate) fn failure_at(&self, event: EventIndex) -> Option<&FailedRequest> {
        match self.events[event] {
            MemoryEvent::Oom(index) => Some(&self.ooms[index as usize]),
            _ => None,
        }
    }

    /// Each failed request with its event, in order.
    pub(crate) fn failures(&self) -> impl Iterator<Item = (EventIndex, &FailedRequest)> {
        let failures = self.events.iter().filter_map(|(event, _)| Some((event, self.failure_at(event)?)));
        // Stopping at the last failure spares a history without any from being read at all.
        failures.take(self.ooms.len())
    }

    pub(crate) fn last_event(&self) -> Option<EventIndex> {
        self.events.len().checked_sub(1).map(EventIndex::from_index)
    }

    /// The time of `event`, or of the first event for `None`.
    pub(crate) fn time_ns(&self, event: Option<EventIndex>) -> Option<u64> {
        self.times_ns.get(event.map_or(0, EventIndex::index)).copied()
    }

    pub(crate) fn duration_ns(&self) -> Option<u64> {
        self.times_ns.last().copied().max(self.end_ns)
    }

    /// Checks that each size is plausible, and that all of them together fit in an `i64`.
    pub(crate) fn check_sizes(&self) -> Result<(), TooMuchMemory> {
        let blocks = self.allocations.rows().iter().map(|block| block.requested.max(block.allocated));
        let segments = self.segments.rows().iter().map(|segment| segment.bytes);
        let failures = self.ooms.iter().map(|request| request.requested.max(request.device_free.unwrap_or(0)));

        let mut total = 0i64;
        for bytes in blocks.chain(segments).chain(failures) {
            if bytes > MAX_BYTES {
                return Err(TooMuchMemory);
            }
            total = total.checked_add(bytes as i64).ok_or(TooMuchMemory)?;
        }
        Ok(())
    }
}
