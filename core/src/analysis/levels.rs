//! How much memory is in use after each event, and where that peaks.

use crate::recording::{Allocation, DeviceMemory, Event, EventIndex};
use crate::report::Bytes;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Level {
    pub(crate) requested: u64,
    pub(crate) allocated: u64,
    pub(crate) reserved: u64,
}

impl Level {
    /// Each quantity's own maximum.
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            requested: self.requested.max(other.requested),
            allocated: self.allocated.max(other.allocated),
            reserved: self.reserved.max(other.reserved),
        }
    }

    /// The quantities that the source tells.
    pub(crate) fn known(self, memory: &DeviceMemory) -> Bytes {
        Bytes {
            requested_bytes: memory.requested_basis.map(|_| self.requested),
            allocated_bytes: memory.allocated_basis.map(|_| self.allocated),
            reserved_bytes: memory.reserved_basis.map(|_| self.reserved),
        }
    }

    fn add(&mut self, block: &Allocation) {
        self.requested += block.requested;
        self.allocated += block.allocated;
    }

    fn apply(&mut self, event: Event, memory: &DeviceMemory) {
        match event {
            Event::Allocate(id) => self.add(&memory.allocations[id]),
            Event::Free(id) => {
                self.requested -= memory.allocations[id].requested;
                self.allocated -= memory.allocations[id].allocated;
            }
            Event::Reserve(id) => self.reserved += memory.segments[id].bytes,
            Event::Release(id) => self.reserved = self.reserved.saturating_sub(memory.segments[id].bytes),
            Event::Oom(_) | Event::EmptyCache => {}
        }
    }
}

/// The level at the start, as `None`, and then after each event.
pub(crate) fn levels(memory: &DeviceMemory) -> impl Iterator<Item = (Option<EventIndex>, Level)> {
    let reserved = memory.segments_at_start.iter().map(|id| memory.segments[*id].bytes).sum();
    let mut level = Level { reserved, ..Level::default() };
    memory.allocations.iter().filter(|(_, block)| block.born.is_none()).for_each(|(_, block)| level.add(block));
    std::iter::once((None, level)).chain(memory.events.iter().map(move |(index, event)| {
        level.apply(*event, memory);
        (Some(index), level)
    }))
}

/// The first moment at which the most bytes are requested, and each quantity's maximum.
pub(crate) fn peak(memory: &DeviceMemory) -> (Option<EventIndex>, Level) {
    levels(memory).fold((None, Level::default()), |(moment, peak), (event, level)| {
        (if level.requested > peak.requested { event } else { moment }, peak.max(level))
    })
}

/// How many events have happened by a moment.
pub(crate) fn events_until(moment: Option<EventIndex>) -> u64 {
    moment.map_or(0, |event| event.index() as u64 + 1)
}
