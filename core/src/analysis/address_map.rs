//! The segments that an allocator holds at a moment, with the blocks and holes in them.

use crate::recording::{AllocationId, DeviceMemory, Event, EventIndex, HeldSegments, Segment};
use std::collections::BTreeSet;

/// A segment, or a run of mapped pages, with its live blocks in order of address.
pub(crate) struct Occupied {
    pub(crate) segment: Segment,
    pub(crate) blocks: Vec<AllocationId>,
    pub(crate) used_bytes: u64,
    pub(crate) largest_hole_bytes: u64,
}

impl Occupied {
    pub(crate) fn unused_bytes(&self) -> u64 {
        self.segment.bytes.saturating_sub(self.used_bytes)
    }

    /// Whether its blocks keep more of it from the device than they use, or else a great deal.
    pub(crate) fn is_pinned(&self) -> bool {
        let unused = self.unused_bytes();
        !self.blocks.is_empty() && unused >= 1 << 20 && (unused >= self.used_bytes || unused >= 64 << 20)
    }
}

/// Moves forward through a history.
pub(crate) struct AddressMap<'a> {
    memory: &'a DeviceMemory,
    applied: usize,
    segments: HeldSegments,
    blocks: BTreeSet<(Option<u64>, AllocationId)>,
}

impl<'a> AddressMap<'a> {
    pub(crate) fn new(memory: &'a DeviceMemory) -> Self {
        let older = memory.allocations.iter().filter(|(_, block)| block.born.is_none());
        let mut segments = HeldSegments::default();
        memory.segments_at_start.iter().for_each(|id| segments.add(memory.segments[*id]));
        Self { memory, applied: 0, segments, blocks: older.map(|(id, block)| (block.address, id)).collect() }
    }

    pub(crate) fn advance_to(&mut self, moment: Option<EventIndex>) {
        let (memory, until) = (self.memory, moment.map_or(0, |event| event.index() + 1));
        for event in memory.events.rows().get(self.applied..until).unwrap_or_default() {
            match *event {
                Event::Allocate(id) => drop(self.blocks.insert((memory.allocations[id].address, id))),
                Event::Free(id) => drop(self.blocks.remove(&(memory.allocations[id].address, id))),
                Event::Reserve(id) => self.segments.add(memory.segments[id]),
                Event::Release(id) => drop(self.segments.cut(&memory.segments[id])),
                Event::Oom(_) | Event::EmptyCache => {}
            }
        }
        self.applied = self.applied.max(until);
    }

    /// How much work [`Self::segments`] is.
    pub(crate) fn size(&self) -> usize {
        self.blocks.len() + self.segments.iter().len()
    }

    /// `None` unless every live block is known to lie in a segment.
    pub(crate) fn segments(&self) -> Option<Vec<Occupied>> {
        let mut runs = Vec::<Segment>::new();
        for segment in self.segments.iter() {
            match runs.last_mut() {
                Some(run) if run.expandable && segment.expandable && run.end() == segment.address => {
                    run.bytes += segment.bytes;
                }
                _ => runs.push(*segment),
            }
        }
        let mut blocks = self.blocks.iter().peekable();
        let occupy = |segment: Segment| {
            let mut occupied = Occupied { segment, blocks: Vec::new(), used_bytes: 0, largest_hole_bytes: 0 };
            let mut edge = segment.address;
            let is_inside =
                |(at, _): &&(Option<u64>, _)| at.is_some_and(|at| (segment.address..segment.end()).contains(&at));
            while let Some(&(Some(address), id)) = blocks.next_if(is_inside) {
                let bytes = self.memory.allocations[id].allocated;
                occupied.largest_hole_bytes = occupied.largest_hole_bytes.max(address.saturating_sub(edge));
                occupied.used_bytes += bytes;
                occupied.blocks.push(id);
                edge = edge.max(address.saturating_add(bytes));
            }
            occupied.largest_hole_bytes = occupied.largest_hole_bytes.max(segment.end().saturating_sub(edge));
            occupied
        };
        let occupied: Vec<_> = runs.into_iter().map(occupy).collect();
        (blocks.next().is_none() && !occupied.is_empty()).then_some(occupied)
    }
}
