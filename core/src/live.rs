//! A run in progress, on its way into a [`Recording`] and a file. Internal to Highwater's executor.
#![allow(missing_docs)]

use crate::alloc::{Block, OutOfMemory, Region};
use crate::cost::work::{self, NodeOutputs};
use crate::graph::{Graph, NodeId};
use crate::recording::tuning::Tuning;
use crate::recording::{
    Allocation, AllocatorKind, Annotation, Category, DeviceIndex, Execution, Framework, RecordedStep, Recording,
    RecordingBuilder, Segment, Span, SpanId, SpanKind, WarningKind, Workload, WorkloadId,
};
use crate::storage::ChunkWriter;
use crate::strings::Symbol;
use std::ops::Range;

/// What a node did on a GPU's stream.
pub struct GpuWork<'a> {
    pub name: &'a str,
    pub is_copy: bool,
    pub time_ns: Range<u64>,
}

/// A device is known by its position in the list given to [`RunLog::new`]. So is the allocator of a buffer.
pub struct RunLog {
    builder: RecordingBuilder,
    /// Each node's op.
    ops: Vec<Symbol>,
    outputs: NodeOutputs,
    /// The name of the GPU, if the run has one.
    gpu: Option<Symbol>,
    current_step: Option<RecordedStep>,
    writer: ChunkWriter,
}

impl RunLog {
    pub fn new(graph: Graph, devices: &[&str]) -> Self {
        let mut builder = RecordingBuilder::new();
        let mut gpu = None;
        for device in devices {
            builder.add_device_with_segments(device);
            // The exporters find an allocator's name at the allocator's number among the strings.
            let name = builder.recording.strings.intern(device);
            if device.starts_with("cuda:") {
                gpu = Some(name);
            }
        }

        let recording = &mut builder.recording;
        recording.framework = Some(Framework::Highwater);
        recording.allocator = Some(AllocatorKind::Highwater);
        let ops = graph.iter().map(|(_, node)| recording.strings.intern(node.op)).collect();
        let outputs = NodeOutputs::declared_in(&graph);
        recording.graph = Some(graph);
        Self { builder, ops, outputs, gpu, current_step: None, writer: ChunkWriter::default() }
    }

    pub fn warn(&mut self, kind: WarningKind, message: &str) {
        self.builder.recording.warnings.add(kind, || message.to_owned());
    }

    pub fn allocated(&mut self, device: u32, block: &Block, node: NodeId, mut annotation: Annotation, time_ns: u64) {
        let recording = &mut self.builder.recording;
        // The current step is added to the recording only when it ends.
        annotation.step = if self.current_step.is_some() { Some(recording.steps.len() as u64) } else { None };
        let allocation = Allocation {
            op: Some(self.ops[node.index()]),
            node: Some(node),
            annotation: Some(recording.annotations.push(annotation)),
            ..block.to_allocation()
        };
        self.builder.allocate(DeviceIndex(device as usize), block.id().get(), allocation, time_ns);
    }

    pub fn freed(&mut self, device: u32, block: &Block, time_ns: u64) {
        self.builder.free(DeviceIndex(device as usize), block.id().get(), time_ns);
    }

    /// Logs that the allocator took memory from its device, or gave it back.
    pub fn reserved(&mut self, device: u32, region: Region, is_taken: bool, time_ns: u64) {
        let memory = self.builder.memory(DeviceIndex(device as usize));
        let segment = Segment::plain(region.address, region.bytes);
        if is_taken {
            memory.reserve(segment, Some(time_ns));
        } else {
            memory.release(segment, Some(time_ns));
        }
    }

    pub fn failed(&mut self, device: u32, failure: &OutOfMemory, time_ns: u64) {
        self.builder.memory(DeviceIndex(device as usize)).fail(failure.to_failed_request(), Some(time_ns));
    }

    /// Logs a node that was computed once, before the first step. It takes no time in any step.
    pub fn folded(&mut self, node: NodeId, execution: Execution) {
        self.outputs.observe(node, &execution.outputs);
        self.builder.recording.executions.push((node, execution));
    }

    fn assign_workload(&mut self, node: NodeId, execution: &mut Execution) -> Option<WorkloadId> {
        self.outputs.observe(node, &execution.outputs);
        let Recording { graph, strings, workloads, .. } = &mut self.builder.recording;
        let computed = self.outputs.workload(graph.as_ref()?, node, strings, workloads);
        // An input or an output of the model takes time only to be copied.
        let copy = Workload { category: Some(Category::Copy), ..Workload::of_op(self.ops[node.index()]) };
        let workload = Some(computed.unwrap_or_else(|| workloads.intern(copy)));
        work::assign(execution, workload, workloads);
        workload
    }

    pub fn tuned(&mut self, tuning: Tuning) {
        self.builder.recording.tuning.push(tuning);
    }

    pub fn begin_step(&mut self, is_warm_up: bool, time_ns: u64) {
        self.current_step = Some(RecordedStep { start_ns: time_ns, duration_ns: 0, is_warm_up });
    }

    /// A node with work on a GPU costs what that work took. Any other node costs its time on the host.
    pub fn executed(&mut self, node: NodeId, mut execution: Execution, host_ns: Range<u64>, work: Option<GpuWork>) {
        let workload = self.assign_workload(node, &mut execution);
        let host_span = Span { workload, ..self.span(SpanKind::Op, self.ops[node.index()], host_ns) };
        let host_span_id = SpanId::from_index(self.builder.recording.spans.len());
        self.builder.recording.spans.push(host_span);

        let mut timed_span = host_span;
        if let Some(work) = work {
            let kind = if work.is_copy { SpanKind::Copy } else { SpanKind::Kernel };
            let name = self.builder.recording.strings.intern(work.name);
            timed_span = Span { device: self.gpu, link: Some(host_span_id), ..self.span(kind, name, work.time_ns) };
            self.builder.recording.spans.push(timed_span);
        }

        execution.start_ns = Some(timed_span.start_ns);
        execution.duration_ns = timed_span.duration_ns;
        execution.is_warm_up = timed_span.is_warm_up;
        self.builder.recording.executions.push((node, execution));
    }

    fn span(&self, kind: SpanKind, name: Symbol, time_ns: Range<u64>) -> Span {
        let is_warm_up = self.current_step.is_some_and(|step| step.is_warm_up);
        Span { is_warm_up, ..Span::new(kind, name, time_ns.start, time_ns.end.saturating_sub(time_ns.start)) }
    }

    pub fn end_step(&mut self, time_ns: u64) {
        if let Some(step) = self.current_step.take() {
            self.builder.recording.steps.push(RecordedStep { duration_ns: time_ns - step.start_ns, ..step });
        }
    }

    /// The file's next bytes: everything that was logged since the last call.
    pub fn take_bytes(&mut self, is_last: bool) -> Vec<u8> {
        let recording = &self.builder.recording;
        if is_last { self.writer.finish(recording) } else { self.writer.catch_up(recording) }
    }

    pub fn finish(self, file: &str) -> Recording {
        self.builder.finish(file)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Node;
    use wasm_bindgen_test::wasm_bindgen_test;

    /// Logs one step of one node, and returns the recording both as it was built and as it is read from its file.
    fn run_one_node(devices: &[&str], work: Option<GpuWork>) -> [Recording; 2] {
        let graph = Graph::new(vec![Node::new("relu", "Relu")]).unwrap();
        let mut log = RunLog::new(graph, devices);
        log.begin_step(false, 0);
        log.executed(NodeId(0), Execution::default(), 10..20, work);
        log.end_step(100);
        let bytes = log.take_bytes(true);
        [log.finish("run"), crate::import::read("run", bytes.as_slice()).unwrap()]
    }

    fn span_devices(recording: &Recording) -> Vec<(SpanKind, Option<&str>)> {
        recording.spans.iter().map(|span| (span.kind, span.device.map(|name| &recording.strings[name]))).collect()
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn work_on_a_gpu_has_that_gpu_as_its_device() {
        for (is_copy, kind) in [(false, SpanKind::Kernel), (true, SpanKind::Copy)] {
            let work = GpuWork { name: "work", is_copy, time_ns: 15..40 };
            // These are the names that the executor gives.
            for recording in run_one_node(&["cuda:0", "pinned"], Some(work)) {
                assert_eq!(span_devices(&recording), [(SpanKind::Op, None), (kind, Some("cuda:0"))]);
            }
        }
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn a_run_on_the_host_has_no_device_and_names_highwater_as_its_source() {
        for recording in run_one_node(&["cpu"], None) {
            assert_eq!(span_devices(&recording), [(SpanKind::Op, None)]);
            assert_eq!(recording.framework, Some(Framework::Highwater));
            assert_eq!(recording.allocator, Some(AllocatorKind::Highwater));
        }
    }
}
