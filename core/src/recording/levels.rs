//! How much memory is in use after each event, and where that peaks.

use super::{Allocation, EventIndex, MemoryEvent, MemoryHistory};

/// The bytes in use at one moment.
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

    fn at_start(memory: &MemoryHistory) -> Self {
        let reserved = memory.segments_at_start.iter().map(|id| memory.segments[*id].bytes).sum();
        let mut level = Self { reserved, ..Self::default() };
        for block in memory.allocations.rows() {
            if block.born.is_none() {
                level.add(block);
            }
        }
        level
    }

    fn add(&mut self, block: &Allocation) {
        self.requested += block.requested;
        self.allocated += block.allocated;
    }

    fn apply(&mut self, event: MemoryEvent, memory: &MemoryHistory) {
        match event {
            MemoryEvent::Allocate(id) => self.add(&memory.allocations[id]),
            MemoryEvent::Free(id) => {
                self.requested -= memory.allocations[id].requested;
                self.allocated -= memory.allocations[id].allocated;
            }
            MemoryEvent::Reserve(id) => self.reserved += memory.segments[id].bytes,
            MemoryEvent::Release(id) => self.reserved = self.reserved.saturating_sub(memory.segments[id].bytes),
            MemoryEvent::Oom(_) | MemoryEvent::EmptyCache => {}
        }
    }
}

/// The level at the start, whose moment is `None`, and then the level after each event.
pub(crate) fn levels(memory: &MemoryHistory) -> impl Iterator<Item = (Option<EventIndex>, Level)> {
    let start = Level::at_start(memory);
    let mut level = start;
    let after_each_event = memory.events.iter().map(move |(index, event)| {
        level.apply(*event, memory);
        (Some(index), level)
    });
    std::iter::once((None, start)).chain(after_each_event)
}

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Peak {
    /// The first moment at which the most bytes are requested.
    pub(crate) moment: Option<EventIndex>,
    /// Each quantity's own maximum. They need not be reached at the same moment.
    pub(crate) level: Level,
}

impl Peak {
    /// Takes a later moment into account.
    pub(crate) fn include(&mut self, moment: Option<EventIndex>, level: Level) {
        if level.requested > self.level.requested {
            self.moment = moment;
        }
        self.level = self.level.max(level);
    }
}

pub(crate) fn peak(memory: &MemoryHistory) -> Peak {
    let mut peak = Peak::default();
    for (moment, level) in levels(memory) {
        peak.include(moment, level);
    }
    peak
}

/// How many events have happened by a moment.
pub(crate) fn events_until(moment: Option<EventIndex>) -> u64 {
    moment.map_or(0, |event| event.index() as u64 + 1)
}
