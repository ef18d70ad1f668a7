//! A live allocator's events, on their way into a recording.

use super::{Annotation, Block, OutOfMemory, Stream};
use crate::recording::{Allocation, AllocationId, DeviceMemory, Oom, StreamNumbers};
use crate::{Basis, Format, Recording};
use hashbrown::HashMap;
use std::num::NonZeroU64;

/// Gathers one allocator's events into a [`Recording`]. Times count from any fixed moment.
#[derive(Debug)]
pub struct AllocationLog {
    recording: Recording,
    memory: DeviceMemory,
    live: HashMap<NonZeroU64, AllocationId>,
    streams: StreamNumbers,
}

impl AllocationLog {
    /// An empty log, for the device or allocator of this name.
    pub fn new(device: &str) -> Self {
        let (requested_basis, allocated_basis) = (Some(Basis::Measured), Some(Basis::Measured));
        Self {
            recording: Recording { file: device.to_owned(), ..Recording::new(Format::Highwater) },
            memory: DeviceMemory { device: device.to_owned(), requested_basis, allocated_basis, ..Default::default() },
            live: HashMap::new(),
            streams: StreamNumbers::default(),
        }
    }

    /// Logs a block. `will_be_logged` is that of its request.
    pub fn allocated(
        &mut self,
        block: &Block,
        stream: Stream,
        annotation: Option<&Annotation>,
        will_be_logged: bool,
        time_ns: u64,
    ) {
        let op = annotation.and_then(|annotation| annotation.op.as_deref()).map(|op| self.recording.strings.intern(op));
        if op.is_none() && !will_be_logged {
            self.recording.warnings.add("unknown-allocation", || "Memory was allocated outside any op.".into());
        }
        let allocation = Allocation {
            address: Some(block.address()),
            requested: block.requested_bytes(),
            allocated: block.allocated_bytes(),
            stream: self.streams.of(stream.0),
            op,
            annotation: annotation.map(|annotation| self.recording.annotations.push(annotation.clone())),
            ..Allocation::default()
        };
        self.live.insert(block.id(), self.memory.allocate(allocation, Some(time_ns)));
    }

    /// Logs the free of a block that was logged.
    pub fn freed(&mut self, block: &Block, time_ns: u64) {
        if let Some(id) = self.live.remove(&block.id()) {
            self.memory.free(id, Some(time_ns));
        }
    }

    /// Logs a request for which there was no room.
    pub fn failed(&mut self, failure: &OutOfMemory, stream: Stream, time_ns: u64) {
        self.memory.fail(Oom::of(failure, self.streams.of(stream.0)), Some(time_ns));
    }

    /// The recording, in which blocks that were never freed are still live.
    pub fn finish(mut self) -> Recording {
        self.recording.memory.push(self.memory);
        self.recording
    }
}
