//! The latest events of an allocator that runs for any length of time.

use crate::alloc::{Region, Stream};
use crate::recording::{
    Allocation, AllocatorKind, DeviceIndex, FailedRequest, HeldSegments, MAX_BYTES, Recording, RecordingBuilder,
    Segment, WarningKind,
};
use std::collections::{BTreeMap, VecDeque};

/// One thing that an allocator did.
#[derive(Debug, Clone, Copy)]
pub enum AllocatorChange {
    Allocate { address: u64, bytes: u64, allocated_bytes: u64, stream: Stream },
    Free { address: u64 },
    Reserve(Region),
    Release(Region),
    Fail { bytes: u64, stream: Stream, device_bytes: u64, free_bytes: Option<u64> },
}

/// Keeps a bounded number of events for each GPU.
#[derive(Debug, Clone)]
pub struct History {
    max_events_per_device: usize,
    /// The GPUs by ordinal.
    devices: BTreeMap<u32, RingBuffer>,
}

/// One GPU's latest events, and the state that the dropped events left behind.
#[derive(Debug, Clone, Default)]
struct RingBuffer {
    events: VecDeque<TimedChange>,
    has_dropped_events: bool,
    older_blocks: BTreeMap<u64, ServedBlock>,
    older_segments: HeldSegments,
}

#[derive(Debug, Clone, Copy)]
struct TimedChange {
    unix_ns: u64,
    change: AllocatorChange,
}

#[derive(Debug, Clone, Copy)]
struct ServedBlock {
    address: u64,
    bytes: u64,
    allocated_bytes: u64,
    stream: Stream,
}

impl History {
    pub fn new(max_events_per_device: usize) -> Self {
        Self { max_events_per_device, devices: BTreeMap::new() }
    }

    pub fn add(&mut self, device: u32, change: AllocatorChange, unix_ns: u64) {
        let buffer = self.devices.entry(device).or_default();
        buffer.events.push_back(TimedChange { unix_ns, change });
        if buffer.events.len() > self.max_events_per_device {
            buffer.drop_oldest();
        }
    }

    pub fn into_recording(self) -> Recording {
        let first_events = self.devices.values().filter_map(|buffer| buffer.events.front());
        let origin_unix_ns = first_events.map(|event| event.unix_ns).min();

        let mut builder = RecordingBuilder::new();
        builder.recording.origin_unix_ns = origin_unix_ns;
        builder.recording.allocator = Some(AllocatorKind::Highwater);
        builder.recording.warnings.add(WarningKind::AllocatorReplaced, || {
            "Highwater's allocator served this run in place of the framework's own.".into()
        });
        for (ordinal, buffer) in self.devices {
            buffer.add_to(&mut builder, &format!("cuda:{ordinal}"), origin_unix_ns.unwrap_or(0));
        }
        builder.finish("")
    }
}

impl RingBuffer {
    fn drop_oldest(&mut self) {
        let Some(oldest) = self.events.pop_front() else { return };
        self.has_dropped_events = true;
        match oldest.change {
            AllocatorChange::Allocate { address, bytes, allocated_bytes, stream } => {
                self.older_blocks.insert(address, ServedBlock { address, bytes, allocated_bytes, stream });
            }
            AllocatorChange::Free { address } => {
                self.older_blocks.remove(&address);
            }
            AllocatorChange::Reserve(region) => self.older_segments.add(mapped_pages(region)),
            AllocatorChange::Release(region) => {
                self.older_segments.cut(&mapped_pages(region));
            }
            AllocatorChange::Fail { .. } => {}
        }
    }

    fn add_to(self, builder: &mut RecordingBuilder, name: &str, origin_unix_ns: u64) {
        if self.has_dropped_events {
            builder.recording.warnings.add_about(Some(name), WarningKind::HistoryStartsLate, || {
                format!("Only the latest events of {name} were kept, so an earlier peak cannot be seen.")
            });
        }
        let device = builder.add_device_with_segments(name);
        for segment in self.older_segments.iter() {
            builder.memory(device).hold_at_start(*segment);
        }
        for block in self.older_blocks.into_values() {
            let allocation = block.to_allocation(builder, device);
            builder.add_older_block(device, block.address, allocation);
        }
        for event in self.events {
            record_change(builder, device, event.change, event.unix_ns.saturating_sub(origin_unix_ns));
        }
    }
}

impl ServedBlock {
    fn to_allocation(self, builder: &mut RecordingBuilder, device: DeviceIndex) -> Allocation {
        Allocation {
            address: Some(self.address),
            requested: self.bytes,
            allocated: self.allocated_bytes,
            stream: builder.stream_number(device, self.stream.0),
            ..Allocation::default()
        }
    }
}

fn record_change(builder: &mut RecordingBuilder, device: DeviceIndex, change: AllocatorChange, time_ns: u64) {
    match change {
        AllocatorChange::Allocate { address, bytes, allocated_bytes, stream } => {
            let allocation = ServedBlock { address, bytes, allocated_bytes, stream }.to_allocation(builder, device);
            builder.allocate(device, address, allocation, time_ns);
        }
        AllocatorChange::Free { address } => builder.free(device, address, time_ns),
        AllocatorChange::Reserve(region) => builder.memory(device).reserve(mapped_pages(region), Some(time_ns)),
        AllocatorChange::Release(region) => builder.memory(device).release(mapped_pages(region), Some(time_ns)),
        AllocatorChange::Fail { bytes, stream, device_bytes, free_bytes } => {
            let request = FailedRequest {
                requested: bytes.min(MAX_BYTES),
                device_free: free_bytes,
                stream: builder.stream_number(device, stream.0),
                ..FailedRequest::default()
            };
            let memory = builder.memory(device);
            memory.size_bytes = Some(device_bytes);
            memory.fail(request, Some(time_ns));
        }
    }
}

/// Highwater's allocator maps pages into one large range, as PyTorch's does for an expandable segment.
fn mapped_pages(region: Region) -> Segment {
    Segment { expandable: true, ..Segment::plain(region.address, region.bytes) }
}
