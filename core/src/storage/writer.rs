//! Writes a recording in Highwater's own format, a chunk at a time.

use super::{CHUNK_FIELD, HEADER_FIELD, MAGIC, RunningChecksum, VERSION, encode};
use crate::recording::{AllocationId, EventIndex, MemoryEvent, MemoryHistory, Recording};
use highwater_proto::highwater::{self as proto, Chunk};
use prost::Message;
use prost::encoding::{bytes, message};

/// A reader holds one chunk at a time, so this bounds its memory.
const ROWS_PER_CHUNK: usize = 1 << 14;

/// Writes a recording while it grows.
#[derive(Default)]
pub(crate) struct ChunkWriter {
    has_begun: bool,
    written: RowCounts,
    devices: Vec<DeviceWriter>,
    checksum: RunningChecksum,
}

/// The bytes that are being added to the file.
struct ChunkOutput {
    bytes: Vec<u8>,
    checksum: RunningChecksum,
}

impl ChunkOutput {
    fn write_chunk(&mut self, chunk: Chunk) {
        let mut encoded = chunk.encode_to_vec();
        self.checksum.seal(&mut encoded);
        bytes::encode(CHUNK_FIELD, &encoded, &mut self.bytes);
    }
}

/// How many rows of each table are in the file. Tables only ever gain rows, so these counts tell which are new.
#[derive(Default)]
struct RowCounts {
    strings: usize,
    frames: usize,
    calls: usize,
    annotations: usize,
    workloads: usize,
    tuning: usize,
    spans: usize,
    executions: usize,
    steps: usize,
}

impl ChunkWriter {
    /// The file's next bytes, which hold everything that the recording has gained since the last call.
    pub(crate) fn catch_up(&mut self, recording: &Recording) -> Vec<u8> {
        let out = self.write_new_rows(recording);
        self.checksum = out.checksum;
        out.bytes
    }

    /// Like [`Self::catch_up`], and also marks the file as complete.
    pub(crate) fn finish(&mut self, recording: &Recording) -> Vec<u8> {
        let mut out = self.write_new_rows(recording);
        let summary = Some(encode::summary(recording));
        out.write_chunk(Chunk { summary, is_last: true, ..Chunk::default() });
        self.checksum = out.checksum;
        out.bytes
    }

    fn write_new_rows(&mut self, recording: &Recording) -> ChunkOutput {
        let mut out = ChunkOutput { bytes: Vec::new(), checksum: std::mem::take(&mut self.checksum) };
        if !self.has_begun {
            let header = proto::Header { magic: MAGIC.to_owned(), version: VERSION, has_checksums: true };
            message::encode(HEADER_FIELD, &header, &mut out.bytes);
        }
        self.write_shared_tables(recording, &mut out);
        if !self.has_begun {
            self.write_opening(recording, &mut out);
            self.has_begun = true;
        }
        for (device, memory) in self.devices.iter_mut().zip(&recording.memory) {
            device.write_new_events(memory, &mut out);
        }
        self.write_timings(recording, &mut out);
        out
    }

    /// Writes the tables that other rows refer to, which must come before those rows.
    fn write_shared_tables(&mut self, recording: &Recording, out: &mut ChunkOutput) {
        for rows in take_new_rows(recording.strings.rows(), &mut self.written.strings) {
            let strings = rows.iter().map(ToString::to_string).collect();
            out.write_chunk(Chunk { strings, ..Chunk::default() });
        }
        for rows in take_new_rows(recording.stacks.frame_rows(), &mut self.written.frames) {
            let frames = rows.iter().map(encode::frame).collect();
            out.write_chunk(Chunk { frames, ..Chunk::default() });
        }
        for rows in take_new_rows(recording.stacks.node_rows(), &mut self.written.calls) {
            let calls = rows.iter().map(encode::call).collect();
            out.write_chunk(Chunk { calls, ..Chunk::default() });
        }
        for rows in take_new_rows(recording.annotations.rows(), &mut self.written.annotations) {
            let annotations = rows.iter().map(encode::annotation).collect();
            out.write_chunk(Chunk { annotations, ..Chunk::default() });
        }
        for rows in take_new_rows(recording.workloads.rows(), &mut self.written.workloads) {
            let workloads = rows.iter().map(super::workloads::encode).collect();
            out.write_chunk(Chunk { workloads, ..Chunk::default() });
        }
    }

    /// Writes the graph and the devices, and an early summary for a file that ends up cut short.
    fn write_opening(&mut self, recording: &Recording, out: &mut ChunkOutput) {
        let mut chunk = Chunk { summary: Some(encode::summary(recording)), ..Chunk::default() };
        if let Some(graph) = recording.graph() {
            chunk.graph = Some(encode::graph(graph, recording.memory_types.as_deref(), &recording.workloads));
        }
        for (device_number, memory) in (1..).zip(&recording.memory) {
            let mut device = DeviceWriter { device_number, ..DeviceWriter::default() };
            chunk.devices.push(device.encode_start(memory));
            self.devices.push(device);
        }
        out.write_chunk(chunk);
    }

    fn write_timings(&mut self, recording: &Recording, out: &mut ChunkOutput) {
        for rows in take_new_rows(&recording.tuning, &mut self.written.tuning) {
            let tuning = rows.iter().map(encode::tuning).collect();
            out.write_chunk(Chunk { tuning, ..Chunk::default() });
        }
        for rows in take_new_rows(&recording.spans, &mut self.written.spans) {
            let spans = rows.iter().map(encode::span).collect();
            out.write_chunk(Chunk { spans, ..Chunk::default() });
        }
        for rows in take_new_rows(&recording.executions, &mut self.written.executions) {
            let executions = rows.iter().map(|(node, execution)| encode::execution(*node, execution)).collect();
            out.write_chunk(Chunk { executions, ..Chunk::default() });
        }
        for rows in take_new_rows(&recording.steps, &mut self.written.steps) {
            let steps = rows.iter().map(encode::step).collect();
            out.write_chunk(Chunk { steps, ..Chunk::default() });
        }
    }
}

/// The rows after the first `written`, in pieces that each fit a chunk. They count as written from here on.
fn take_new_rows<'a, T>(rows: &'a [T], written: &mut usize) -> std::slice::Chunks<'a, T> {
    let new_rows = &rows[*written..];
    *written = rows.len();
    new_rows.chunks(ROWS_PER_CHUNK)
}

/// Writes the memory history of one device.
#[derive(Default)]
struct DeviceWriter {
    /// The device's row in the file, from 1.
    device_number: u32,
    events_written: usize,
    /// The file numbers allocations from 1, in the order in which it holds them. This has their numbers by id.
    allocation_numbers: Vec<u32>,
    allocations_written: u32,
}

impl DeviceWriter {
    /// Encodes the device as it was before its first event.
    fn encode_start(&mut self, memory: &MemoryHistory) -> proto::Device {
        let mut allocations_at_start = Vec::new();
        for (id, block) in memory.allocations.iter() {
            if block.born.is_none() {
                self.assign_number(id);
                allocations_at_start.push(encode::allocation(block));
            }
        }
        let segments_at_start = memory.segments_at_start.iter().map(|id| encode::segment(&memory.segments[*id]));
        proto::Device {
            name: memory.device.clone(),
            requested: encode::basis(memory.requested_basis) as i32,
            allocated: encode::basis(memory.allocated_basis) as i32,
            reserved: encode::basis(memory.reserved_basis) as i32,
            allocations_at_start,
            segments_at_start: segments_at_start.collect(),
            end_ns: memory.end_ns,
            size_bytes: memory.size_bytes,
            outside_bytes: memory.outside_bytes,
            step_ends: memory.step_ends.clone(),
            later_step_ends: memory.later_step_ends.clone(),
            phase_marks: memory.phase_marks.iter().map(super::recorded_run::encode_phase_mark).collect(),
            keepers: memory.keepers.iter().map(super::recorded_run::encode_keeper).collect(),
        }
    }

    fn write_new_events(&mut self, memory: &MemoryHistory, out: &mut ChunkOutput) {
        while self.events_written < memory.events.len() {
            let start = self.events_written;
            let end = memory.events.len().min(start + ROWS_PER_CHUNK);
            let events = proto::Events {
                device: self.device_number,
                delays_ns: (start..end).filter_map(|index| delay_ns(&memory.times_ns, index)).collect(),
                events: (start..end).map(|index| self.encode_event(memory, EventIndex::from_index(index))).collect(),
            };
            out.write_chunk(Chunk { events: vec![events], ..Chunk::default() });
            self.events_written = end;
        }
    }

    fn encode_event(&mut self, memory: &MemoryHistory, index: EventIndex) -> proto::Event {
        use proto::event::Kind;
        let kind = match memory.events[index] {
            MemoryEvent::Allocate(id) => {
                self.assign_number(id);
                Kind::Allocate(encode::allocation(&memory.allocations[id]))
            }
            MemoryEvent::Free(id) => Kind::Free(self.allocation_numbers[id.index()]),
            MemoryEvent::Reserve(id) => Kind::Reserve(encode::segment(&memory.segments[id])),
            MemoryEvent::Release(id) => Kind::Release(encode::segment(&memory.segments[id])),
            MemoryEvent::Oom(oom) => Kind::Oom(encode::failed_request(&memory.ooms[oom as usize])),
            MemoryEvent::EmptyCache => Kind::EmptyCache(true),
        };
        proto::Event { kind: Some(kind) }
    }

    fn assign_number(&mut self, id: AllocationId) {
        if self.allocation_numbers.len() <= id.index() {
            self.allocation_numbers.resize(id.index() + 1, 0);
        }
        self.allocations_written += 1;
        self.allocation_numbers[id.index()] = self.allocations_written;
    }
}

/// The time from the previous event to this one, or `None` if the device has no clock.
fn delay_ns(times_ns: &[u64], index: usize) -> Option<u64> {
    let time_ns = times_ns.get(index)?;
    let previous_ns = if index == 0 { 0 } else { times_ns[index - 1] };
    Some(time_ns - previous_ns)
}
