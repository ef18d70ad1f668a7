//! A run in progress, on its way into a [`Recording`] and a file. Internal to Highwater's executor.
#![allow(missing_docs)]

use crate::alloc::{Annotation, Block, OutOfMemory, Region};
use crate::cost::Execution;
use crate::export::ChunkWriter;
use crate::graph::{Graph, NodeId};
use crate::recording::{
    Allocation, AllocationId, DeviceMemory, Event, Oom, Segment, Span, SpanId, SpanKind, Step, Symbol,
};
use crate::tune::Tuning;
use crate::{Basis, Format, Recording};
use hashbrown::HashMap;
use std::num::NonZeroU64;
use std::ops::Range;

/// What a node did on a GPU's stream.
pub struct GpuWork<'a> {
    pub name: &'a str,
    pub is_copy: bool,
    pub time_ns: Range<u64>,
}

/// Devices go by their position among those given to [`RunLog::new`], in buffers too.
pub struct RunLog {
    recording: Recording,
    /// By node.
    ops: Vec<Symbol>,
    live: HashMap<(u32, NonZeroU64), AllocationId>,
    /// The one in progress.
    step: Option<Step>,
    writer: ChunkWriter,
}

impl RunLog {
    pub fn new(graph: Graph, devices: &[&str]) -> Self {
        let mut recording = Recording::new(Format::Highwater);
        let measured = Some(Basis::Measured);
        for device in devices {
            // An allocator's number is that of its name among the strings.
            recording.strings.intern(device);
            recording.memory.push(DeviceMemory {
                device: (*device).to_owned(),
                requested_basis: measured,
                allocated_basis: measured,
                reserved_basis: measured,
                ..DeviceMemory::default()
            });
        }
        let ops = graph.nodes().map(|(_, node)| recording.strings.intern(&node.op)).collect();
        recording.graph = Some(graph);
        Self { recording, ops, live: HashMap::new(), step: None, writer: ChunkWriter::default() }
    }

    pub fn warn(&mut self, code: &str, message: &str) {
        self.recording.warnings.add(code, || message.to_owned());
    }

    pub fn allocated(&mut self, device: u32, block: &Block, node: NodeId, mut annotation: Annotation, time_ns: u64) {
        annotation.step = self.step.map(|_| self.recording.steps.len() as u64);
        let allocation = Allocation {
            address: Some(block.address()),
            requested: block.requested_bytes(),
            allocated: block.allocated_bytes(),
            op: Some(self.ops[node.index()]),
            node: Some(node),
            annotation: Some(self.recording.annotations.push(annotation)),
            ..Allocation::default()
        };
        let id = self.recording.memory[device as usize].allocate(allocation, Some(time_ns));
        self.live.insert((device, block.id()), id);
    }

    pub fn freed(&mut self, device: u32, block: &Block, time_ns: u64) {
        if let Some(id) = self.live.remove(&(device, block.id())) {
            self.recording.memory[device as usize].free(id, Some(time_ns));
        }
    }

    /// The allocator took memory from its device, or gave it back.
    pub fn reserved(&mut self, device: u32, region: Region, is_taken: bool, time_ns: u64) {
        let (memory, Region { address, bytes }) = (&mut self.recording.memory[device as usize], region);
        let id = memory.segments.push(Segment::plain(address, bytes));
        memory.log(if is_taken { Event::Reserve(id) } else { Event::Release(id) }, Some(time_ns));
    }

    pub fn failed(&mut self, device: u32, failure: &OutOfMemory, time_ns: u64) {
        self.recording.memory[device as usize].fail(Oom::of(failure, 0), Some(time_ns));
    }

    /// Logs what a node keeps from before the first step. It takes no time in any step.
    pub fn folded(&mut self, node: NodeId, execution: Execution) {
        self.recording.executions.push((node, execution));
    }

    pub fn tuned(&mut self, tuning: Tuning) {
        self.recording.tuning.push(tuning);
    }

    pub fn begin_step(&mut self, is_warm_up: bool, time_ns: u64) {
        self.step = Some(Step { start_ns: time_ns, duration_ns: 0, is_warm_up });
    }

    /// A node with work on a GPU costs what that took, and any other its time on the host.
    pub fn executed(&mut self, node: NodeId, mut execution: Execution, host_ns: Range<u64>, work: Option<GpuWork>) {
        let is_warm_up = self.step.is_some_and(|step| step.is_warm_up);
        let span = |kind, name, time: Range<u64>| Span {
            is_warm_up,
            ..Span::new(kind, name, time.start, time.end.saturating_sub(time.start))
        };
        let on_host = span(SpanKind::Op, self.ops[node.index()], host_ns);
        let on_gpu = work.map(|work| {
            let kind = if work.is_copy { SpanKind::Copy } else { SpanKind::Kernel };
            let link = Some(SpanId::from_index(self.recording.spans.len()));
            Span { link, ..span(kind, self.recording.strings.intern(work.name), work.time_ns) }
        });
        let cost = on_gpu.unwrap_or(on_host);
        (execution.start_ns, execution.duration_ns) = (Some(cost.start_ns), cost.duration_ns);
        execution.is_warm_up = is_warm_up;
        self.recording.spans.extend([Some(on_host), on_gpu].into_iter().flatten());
        self.recording.executions.push((node, execution));
    }

    pub fn end_step(&mut self, time_ns: u64) {
        let ended = self.step.take().map(|step| Step { duration_ns: time_ns - step.start_ns, ..step });
        self.recording.steps.extend(ended);
    }

    /// The file's next bytes: all that was logged since the last call.
    pub fn take_bytes(&mut self, is_last: bool) -> Vec<u8> {
        self.writer.catch_up(&self.recording, is_last)
    }

    pub fn finish(self, file: &str) -> Recording {
        Recording { file: file.to_owned(), ..self.recording }
    }
}
