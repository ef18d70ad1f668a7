//! Makes a recording of an `XSpace`, as the profilers of TensorFlow 2 and JAX write it.

use super::event::Event;
use super::event_queue::EventQueue;
use super::memory_events::MemoryEvents;
use super::plane::{EventMeaning, EventMetadata, Plane, PlaneLine, TensorflowOp};
use super::profile_nodes::{NodeMention, ProfileGraph, ProfileNodes};
use super::stats::{EventStats, StatKind};
use super::waiting_events::WaitingEvents;
use super::{event_workloads, fields, malformed};
use crate::cost::work;
use crate::frameworks::compilers;
use crate::frameworks::xla::{self, DeviceLine};
use crate::graph::{Graph, Node};
use crate::import::error::Fault;
use crate::import::memory_changes::MemoryAction;
use crate::import::protobuf::{Fields, Wire};
use crate::import::{Cause, Input, nesting, skipped};
use crate::recording::{
    Format, NodeNumber, RecordedStep, Recording, Span, SpanKind, WarningKind, WorkloadId, Workloads,
};
use crate::strings::{Strings, Symbol};
use hashbrown::HashMap;
use highwater_proto::xla::HloProto;
use prost::Message;

const DEVICE_PREFIX: &str = "/device:";
const PS_PER_NS: i64 = 1_000;
/// A time after this, in 2001, counts from 1970 and not from the start of the profile.
const EARLIEST_UNIX_NS: u64 = 1_000_000_000_000_000_000;

pub(super) fn read(input: &mut Input<'_>) -> Result<Recording, Fault> {
    // The twin goes ahead, so that whoever watches the input sees the progress of the slower reader.
    match input.take_twin() {
        Some(mut twin) => read_space(Wire::new(&mut twin), WaitingEvents::in_file(Wire::new(input))),
        None => read_space(Wire::new(input), WaitingEvents::Queued(EventQueue::default())),
    }
}

fn read_space(mut wire: Wire, mut events: WaitingEvents) -> Result<Recording, Fault> {
    let mut reader = XspaceReader::new();
    match reader.read_planes(&mut wire, &mut events) {
        Ok(()) => {}
        Err(Cause::Truncated) if !reader.recording.spans.is_empty() => reader.recording.warnings.cut_short(),
        Err(cause) => return Err(cause.at(wire.place())),
    }
    Ok(reader.finish()?)
}

/// Until [`XspaceReader::finish`], spans and changes have the file's own times and provisional node ids.
struct XspaceReader {
    recording: Recording,
    nodes: ProfileNodes,
    tracks: HashMap<String, u16>,
    memory_events: MemoryEvents,
    /// When the profiler started. A file that tells this counts its times from it.
    start_unix_ns: Option<u64>,
}

impl XspaceReader {
    fn new() -> Self {
        Self {
            recording: Recording::new(Format::Xplane),
            nodes: ProfileNodes::default(),
            tracks: HashMap::new(),
            memory_events: MemoryEvents::default(),
            start_unix_ns: None,
        }
    }

    fn read_planes(&mut self, wire: &mut Wire, events: &mut WaitingEvents) -> Result<(), Cause> {
        while let Some(number) = wire.next()? {
            if number != fields::space::PLANES {
                wire.skip()?;
                continue;
            }
            let plane = Plane::read(wire, events, &mut self.recording.strings)?;
            self.add_programs(&plane)?;
            if let Some(start_ns) = plane.stats(&plane.own_stats).integer(StatKind::ProfileStartTime) {
                self.start_unix_ns = u64::try_from(start_ns).ok();
            }
            let is_device = plane.name.starts_with(DEVICE_PREFIX);
            if is_device && self.recording.accelerator.is_none() {
                self.recording.accelerator = event_workloads::accelerator(&plane.stats(&plane.own_stats));
            }
            let has_streams = plane.lines.iter().any(|line| xla::is_stream_line(&line.name));
            for line in &plane.lines {
                let role = if is_device { Some(DeviceLine::named(&line.name, has_streams)) } else { None };
                self.add_line(&plane, line, role, events)?;
            }
        }
        Ok(())
    }

    /// A compiled program is stored as a stat of some event metadata.
    fn add_programs(&mut self, plane: &Plane) -> Result<(), Cause> {
        for (metadata_id, metadata) in plane.event_metadata.iter() {
            let stats = plane.stats(&metadata.stats);
            if let Some(bytes) = stats.bytes(StatKind::HloProto) {
                let program_id = stats.integer(StatKind::ProgramId).unwrap_or(metadata_id);
                self.nodes.add_program(program_id, HloProto::decode(bytes).map_err(malformed)?);
            }
        }
        Ok(())
    }

    /// `role` is `None` for a thread of the host.
    fn add_line(
        &mut self,
        plane: &Plane,
        line: &PlaneLine,
        role: Option<DeviceLine>,
        events: &mut WaitingEvents,
    ) -> Result<(), Cause> {
        let track_name = format!("{} {}", plane.name, line.name);
        let track = *self.tracks.entry_ref(&track_name).or_insert_with(|| self.recording.add_track(&track_name));
        let device = plane.name.strip_prefix(DEVICE_PREFIX).map(|name| self.recording.strings.intern(name));

        let first_span = self.recording.spans.len();
        for _ in 0..line.event_count {
            let mut stats = EventStats::new(&plane.stat_names);
            let Some(event) = Event::decode(events.pop()?, &mut stats) else {
                return Err(Cause::malformed(format!("an event of the line \"{}\" is not valid protobuf", line.name)));
            };
            let Some(metadata) = self.usable_metadata(plane, &event) else { continue };
            if role.is_none() && is_thread_pool_marker(&event, metadata, &stats) {
                continue;
            }
            let span = Span { track, device, ..span_of(&event, metadata, line) };
            if role == Some(DeviceLine::Summary) {
                self.recording.spans.push(span);
            } else {
                stats.inherit(&metadata.stats);
                self.add_event(span, line, role, metadata, &stats);
            }
        }
        let nested_kind = if role == Some(DeviceLine::Instructions) { SpanKind::Kernel } else { SpanKind::Op };
        nesting::keep_self_time(&mut self.recording.spans[first_span..], |span| span.kind == nested_kind);
        Ok(())
    }

    /// Returns `None`, with a warning, for an event that has to be skipped.
    fn usable_metadata<'a>(&mut self, plane: &'a Plane, event: &Event) -> Option<&'a EventMetadata> {
        let Recording { strings, warnings, .. } = &mut self.recording;
        let Some(metadata) = plane.event_metadata.get(event.metadata_id) else {
            if event.duration_ps != 0 {
                warnings.add(WarningKind::UnknownWork, || "An event that has no name was skipped.".into());
            }
            return None;
        };
        if skipped::is_impossible_duration(event.duration_ps.div_euclid(PS_PER_NS) as u64) {
            skipped::impossible_duration(warnings, &strings[metadata.name]);
            return None;
        }
        Some(metadata)
    }

    fn add_event(
        &mut self,
        span: Span,
        line: &PlaneLine,
        role: Option<DeviceLine>,
        metadata: &EventMetadata,
        stats: &EventStats,
    ) {
        match (metadata.meaning, role) {
            (EventMeaning::Allocation, _) => self.add_memory_change(MemoryAction::Allocate, span.start_ns, stats),
            (EventMeaning::Free, _) => self.add_memory_change(MemoryAction::Free, span.start_ns, stats),
            (EventMeaning::EndOfOp, _) => {}
            (_, None) => self.add_host_span(span, metadata, stats),
            (_, Some(DeviceLine::Stream)) => self.add_device_span(span, None, metadata, stats),
            (_, Some(DeviceLine::Instructions)) => {
                let name = metadata.instruction;
                self.add_device_span(Span { name, ..span }, Some(name), metadata, stats);
            }
            (_, Some(DeviceLine::Summary | DeviceLine::Unknown)) => self.add_unknown_span(span, line),
        }
    }

    fn add_memory_change(&mut self, action: MemoryAction, time_ns: u64, stats: &EventStats) {
        self.memory_events.add(action, time_ns, stats, &mut self.nodes, &mut self.recording);
    }

    fn add_unknown_span(&mut self, span: Span, line: &PlaneLine) {
        if let Some(device) = span.device
            && span.duration_ns > 0
        {
            skipped::unknown_line(&mut self.recording.warnings, &self.recording.strings[device], &line.name);
        }
        self.recording.spans.push(span);
    }

    /// `named_instruction` is the instruction that the event itself is named after.
    fn add_device_span(
        &mut self,
        mut span: Span,
        named_instruction: Option<Symbol>,
        metadata: &EventMetadata,
        stats: &EventStats,
    ) {
        let strings = &mut self.recording.strings;
        let tensorflow_op = metadata.tensorflow_op.or_else(|| launching_op(stats, strings));
        let instruction = stats.symbol(StatKind::HloOp, strings).or(named_instruction);
        if xla::is_command_buffer(&strings[instruction.unwrap_or(span.name)]) {
            skipped::command_buffer(&mut self.recording.warnings);
        }
        span.node = self.node_of(instruction, tensorflow_op, metadata, stats);
        let is_copy = stats.has(StatKind::MemcpyDetails) || stats.has(StatKind::MemsetDetails);
        span.kind = if is_copy { SpanKind::Copy } else { SpanKind::Kernel };
        self.recording.spans.push(span);
    }

    fn add_host_span(&mut self, mut span: Span, metadata: &EventMetadata, stats: &EventStats) {
        let instruction = stats.symbol(StatKind::HloOp, &mut self.recording.strings);
        span.node = self.node_of(instruction, metadata.tensorflow_op, metadata, stats);
        if span.node.is_some() {
            span.kind = SpanKind::Op;
            if let Some(op) = metadata.tensorflow_op
                && stats.has(StatKind::Shape)
            {
                let workload = event_workloads::of_tensorflow_op(op.op, stats, &mut self.recording.strings);
                span.workload = Some(self.recording.workloads.intern(workload));
            }
        } else if stats.has(StatKind::StepNumber) {
            span.kind = SpanKind::Annotation;
            let step = RecordedStep { start_ns: span.start_ns, duration_ns: span.duration_ns, is_warm_up: false };
            self.recording.steps.push(step);
        } else if span.duration_ns == 0 {
            return;
        } else if stats.bytes(StatKind::FunctionCall).is_some_and(compilers::is_traced_call) {
            let count = stats.integer(StatKind::TracingCount).unwrap_or(1);
            let name = compilers::span_of_tracing(&self.recording.strings[span.name], count);
            span.name = self.recording.strings.intern(&name);
        } else if metadata.meaning == EventMeaning::PythonCall {
            span.kind = SpanKind::Python;
        } else if metadata.meaning == EventMeaning::CommandBufferLaunch {
            skipped::command_buffer(&mut self.recording.warnings);
        }
        self.recording.spans.push(span);
    }

    /// The provisional id of an event's instruction, or else of its TensorFlow op.
    #[inline(always)]
    fn node_of(
        &mut self,
        instruction: Option<Symbol>,
        tensorflow_op: Option<TensorflowOp>,
        metadata: &EventMetadata,
        stats: &EventStats,
    ) -> Option<NodeNumber> {
        let mention = if let Some(name) = instruction {
            let program_id = stats.integer(StatKind::ProgramId);
            let module = stats.symbol(StatKind::HloModule, &mut self.recording.strings);
            NodeMention::Instruction { program_id, module, name }
        } else {
            NodeMention::Tensorflow { name: tensorflow_op?.node }
        };
        let id = self.nodes.provisional_id(mention, tensorflow_op);
        if self.nodes.workload_mut(id).is_none() {
            *self.nodes.workload_mut(id) = Some(self.workload_of_node(instruction, tensorflow_op, metadata, stats)?);
        }
        Some(NodeNumber::from_index(id.index()))
    }

    #[cold]
    fn workload_of_node(
        &mut self,
        instruction: Option<Symbol>,
        tensorflow_op: Option<TensorflowOp>,
        metadata: &EventMetadata,
        stats: &EventStats,
    ) -> Option<WorkloadId> {
        let strings = &mut self.recording.strings;
        let workload = if let Some(name) = instruction {
            let name = strings[name].to_owned();
            let text = strings[metadata.name].to_owned();
            event_workloads::of_instruction(&name, &text, stats, strings)
        } else {
            // Unlike an instruction, an op may have other shapes in each run.
            work::workload_without_shapes(tensorflow_op?.op, strings)
        };
        Some(self.recording.workloads.intern(workload))
    }

    fn finish(self) -> Result<Recording, Cause> {
        let origin_ns = self.earliest_time_ns();
        let mut recording = self.recording;
        let graph = self.nodes.resolve(&mut recording)?;
        recording.origin_unix_ns = if origin_ns >= EARLIEST_UNIX_NS {
            Some(origin_ns)
        } else {
            self.start_unix_ns.map(|start_ns| start_ns + origin_ns)
        };

        let mut has_device_work = false;
        for span in &mut recording.spans {
            span.start_ns -= origin_ns;
            assign_node(span, &graph, &recording.workloads);
            has_device_work |= span.kind.is_on_gpu();
        }
        if has_device_work {
            unassign_launching_ops(&mut recording.spans, graph.nodes.len());
            event_workloads::count_each_run_once(&mut recording);
            if !graph.nodes.is_empty() {
                warn_of_kernels_without_nodes(&mut recording);
            }
        }
        for step in &mut recording.steps {
            step.start_ns -= origin_ns;
        }
        recording.steps.sort_by_key(|step| step.start_ns);

        self.memory_events.add_histories(&mut recording, origin_ns, &graph.resolved)?;
        // A function is compiled anew for each shape of its arguments, so several programs may have one name.
        let mut name_counts = HashMap::new();
        for memory in &mut recording.memory {
            memory.device = Node::numbered(memory.device.clone(), &mut name_counts);
        }

        recording.set_graph(if graph.nodes.is_empty() { None } else { Graph::new(graph.nodes).ok() });
        Ok(recording)
    }

    fn earliest_time_ns(&self) -> u64 {
        let span_times = self.recording.spans.iter().map(|span| span.start_ns);
        span_times.chain(self.memory_events.earliest_time_ns()).min().unwrap_or(0)
    }
}

fn warn_of_kernels_without_nodes(recording: &mut Recording) {
    for span in &recording.spans {
        if span.kind == SpanKind::Kernel && span.node.is_none() {
            recording.warnings.add(WarningKind::NoLaunch, || {
                "The profile does not say which op launched a kernel, so its time is not added to any node.".into()
            });
        }
    }
}

/// These instants make up most of a file, and tell nothing that Highwater reads.
#[inline(always)]
fn is_thread_pool_marker(event: &Event, metadata: &EventMetadata, stats: &EventStats) -> bool {
    let is_plain = metadata.meaning == EventMeaning::Other && metadata.tensorflow_op.is_none();
    event.duration_ps == 0 && is_plain && stats.is_empty() && metadata.stats.is_empty()
}

fn span_of(event: &Event, metadata: &EventMetadata, line: &PlaneLine) -> Span {
    let time_ns = |offset_ps: i64| line.start_ns.saturating_add(offset_ps / PS_PER_NS).max(0) as u64;
    let start_ns = time_ns(event.offset_ps);
    let end_ns = time_ns(event.offset_ps.saturating_add(event.duration_ps));
    Span::new(SpanKind::Other, metadata.name, start_ns, end_ns - start_ns)
}

/// The TensorFlow op that launched a kernel or a copy.
fn launching_op(stats: &EventStats, strings: &mut Strings) -> Option<TensorflowOp> {
    let name =
        String::from_utf8_lossy(stats.bytes(StatKind::FrameworkOp).or_else(|| stats.bytes(StatKind::OuterAnnotation))?);
    TensorflowOp::parse(&name, strings)
}

/// Replaces a span's provisional node id, and names the span of an op by the op's type.
fn assign_node(span: &mut Span, graph: &ProfileGraph, workloads: &Workloads) {
    let Some(provisional_id) = span.node else { return };
    let node = graph.resolved[provisional_id.index()];
    span.node = Some(NodeNumber::from_index(node.id.index()));
    if span.kind == SpanKind::Op {
        span.name = node.op;
        span.workload = span.workload.or(workloads.of_node(node.id));
    }
}

/// On a GPU the host only launches the work, so a node costs what its kernels took.
fn unassign_launching_ops(spans: &mut [Span], node_count: usize) {
    let mut has_device_work = vec![false; node_count];
    for node in spans.iter().filter(|span| span.kind.is_on_gpu()).filter_map(|span| span.node) {
        has_device_work[node.index()] = true;
    }
    for span in spans {
        if span.kind == SpanKind::Op && span.node.is_some_and(|node| has_device_work[node.index()]) {
            span.node = None;
        }
    }
}
