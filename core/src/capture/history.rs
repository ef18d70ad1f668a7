//! The latest events of an allocator that runs for any length of time.

use crate::alloc::{Region, Stream};
use crate::recording::{Allocation, DeviceMemory, Event, HeldSegments, Oom, Segment, StreamNumbers};
use crate::{Basis, Format, Recording};
use hashbrown::HashMap;
use std::collections::{BTreeMap, VecDeque};

pub(crate) const ALLOCATOR_REPLACED: &str = "allocator-replaced";

#[derive(Debug, Clone, Copy)]
pub enum Change {
    Allocate { address: u64, bytes: u64, allocated_bytes: u64, stream: Stream },
    Free { address: u64 },
    Reserve(Region),
    Release(Region),
    Fail { bytes: u64, stream: Stream, device_bytes: u64, free_bytes: Option<u64> },
}

#[derive(Debug, Clone)]
pub struct History {
    most_events: usize,
    devices: BTreeMap<u32, Ring>,
}

#[derive(Debug, Clone, Default)]
struct Ring {
    /// What the events that were dropped had left.
    blocks: BTreeMap<u64, Change>,
    segments: HeldSegments,
    has_dropped: bool,
    events: VecDeque<(u64, Change)>,
}

fn segment(Region { address, bytes }: Region) -> Segment {
    Segment { expandable: true, ..Segment::plain(address, bytes) }
}

impl History {
    pub fn new(most_events: usize) -> Self {
        Self { most_events, devices: BTreeMap::new() }
    }

    pub fn add(&mut self, device: u32, change: Change, unix_ns: u64) {
        let ring = self.devices.entry(device).or_default();
        ring.events.push_back((unix_ns, change));
        if ring.events.len() > self.most_events {
            ring.drop_oldest();
        }
    }

    pub fn into_recording(self) -> Recording {
        let mut recording = Recording::new(Format::Highwater);
        recording.origin_unix_ns = self.devices.values().filter_map(|ring| Some(ring.events.front()?.0)).min();
        recording.warnings.add(ALLOCATOR_REPLACED, || {
            "Highwater's allocator served this run in place of the framework's own. It records no stacks.".into()
        });
        for (ordinal, ring) in self.devices {
            let device = format!("cuda:{ordinal}");
            if ring.has_dropped {
                recording.warnings.add_about(Some(&device), "history-starts-late", || {
                    format!("Only the latest events of {device} were kept, so an earlier peak cannot be seen.")
                });
            }
            recording.memory.push(ring.into_memory(device, recording.origin_unix_ns.unwrap_or(0)));
        }
        recording
    }
}

impl Ring {
    fn drop_oldest(&mut self) {
        self.has_dropped = true;
        match self.events.pop_front().map(|(_, change)| change) {
            Some(change @ Change::Allocate { address, .. }) => drop(self.blocks.insert(address, change)),
            Some(Change::Free { address }) => drop(self.blocks.remove(&address)),
            Some(Change::Reserve(region)) => self.segments.add(segment(region)),
            Some(Change::Release(region)) => drop(self.segments.cut(&segment(region))),
            Some(Change::Fail { .. }) | None => {}
        }
    }

    fn into_memory(self, device: String, origin_ns: u64) -> DeviceMemory {
        let basis = Some(Basis::Measured);
        let mut memory = DeviceMemory { device, ..DeviceMemory::default() };
        (memory.requested_basis, memory.allocated_basis, memory.reserved_basis) = (basis, basis, basis);
        memory.segments_at_start = self.segments.iter().map(|segment| memory.segments.push(*segment)).collect();
        let (mut live, mut streams) = (HashMap::new(), StreamNumbers::default());
        let kept = self.events.into_iter().map(|(unix_ns, change)| (Some(unix_ns.saturating_sub(origin_ns)), change));
        for (time_ns, change) in self.blocks.into_values().map(|change| (None, change)).chain(kept) {
            match change {
                Change::Allocate { address, bytes: requested, allocated_bytes: allocated, stream } => {
                    let stream = streams.of(stream.0);
                    let block =
                        Allocation { address: Some(address), requested, allocated, stream, ..Default::default() };
                    let id = if time_ns.is_some() {
                        memory.allocate(block, time_ns)
                    } else {
                        memory.allocations.push(block)
                    };
                    live.insert(address, id);
                }
                Change::Free { address } => live.remove(&address).into_iter().for_each(|id| memory.free(id, time_ns)),
                Change::Reserve(region) | Change::Release(region) => {
                    let id = memory.segments.push(segment(region));
                    let is_taken = matches!(change, Change::Reserve(_));
                    memory.log(if is_taken { Event::Reserve(id) } else { Event::Release(id) }, time_ns);
                }
                Change::Fail { bytes, stream, device_bytes, free_bytes: device_free } => {
                    let (requested, stream) = (bytes.min(crate::recording::MAX_BYTES), streams.of(stream.0));
                    memory.size_bytes = Some(device_bytes);
                    memory.fail(Oom { requested, reserved: None, device_free, stream, stack: None }, time_ns);
                }
            }
        }
        memory
    }
}
