//! Makes a recording of a trace from ONNX Runtime's profiler.

use super::events::TraceEvents;
use super::raw_event::{RawArgs, RawEvent};
use crate::cost::work::{self, NodeCall};
use crate::graph::{Graph, Node, NodeId, Output};
use crate::import::json::{self, Scanner};
use crate::import::memory_changes::{self, MemoryChange, OptionalBytes};
use crate::import::{Cause, nesting};
use crate::recording::{Execution, Format, Operand, Produced, RecordedStep, Recording, SpanKind, WorkloadId};
use crate::strings::Symbol;
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;

/// The span of a node's run is named by the node and this suffix.
const NODE_SPAN_SUFFIX: &str = "_kernel_time";
/// The span around one run of the whole model.
const STEP_SPAN: &str = "model_run";
/// A first run that takes this many times as long as a later one has chosen algorithms or grown the arena. Runs vary by
/// less than this for no reason, and such a first run is as good a sample as the others.
const WARM_UP_SLOWDOWN: f64 = 1.5;

/// What the arguments of a span tell about one run of a node.
pub(super) struct NodeRun {
    span_index: u32,
    op: Symbol,
    provider: Symbol,
    workload: WorkloadId,
    outputs: Vec<Produced>,
    arena: ArenaReading,
}

/// The arena's totals, which the profiler reads after each node.
#[derive(Clone, Copy)]
struct ArenaReading {
    in_use: OptionalBytes,
    peak_so_far: OptionalBytes,
    reserved: OptionalBytes,
}

pub(super) fn is_node_run(event: &RawEvent) -> bool {
    event.category == b"Node" && event.name.ends_with(NODE_SPAN_SUFFIX.as_bytes())
}

impl NodeRun {
    pub(super) fn new(span_index: u32, args: &RawArgs, recording: &mut Recording) -> Self {
        let arena = ArenaReading {
            in_use: OptionalBytes::new(json::integer(args.total_bytes)),
            peak_so_far: OptionalBytes::new(json::integer(args.peak_bytes)),
            reserved: OptionalBytes::new(json::integer(args.reserved_bytes)),
        };
        let outputs = parse_tensors(args.outputs);
        let op = json::text(args.op);
        let call =
            NodeCall { op: &op, inputs: operands(&parse_tensors(args.node_inputs)), outputs: operands(&outputs) };
        let mut workload = work::node_workload(&call, &mut recording.strings);
        if call.outputs.is_empty() {
            // Old releases list no shapes, which is not the same as having no tensors.
            workload.flops = None;
            workload.bytes = None;
        }
        Self {
            span_index,
            op: workload.op,
            provider: recording.strings.intern(&json::text(args.provider)),
            workload: recording.workloads.intern(workload),
            outputs,
            arena,
        }
    }
}

fn parse_tensors(list: &[u8]) -> Vec<Produced> {
    (0..).zip(json::elements(list)).map(|(slot, tensor)| parse_output(slot, tensor)).collect()
}

fn operands(tensors: &[Produced]) -> Vec<Option<Operand>> {
    tensors.iter().map(|tensor| Some(Operand { dtype: tensor.dtype, shape: tensor.shape.clone()? })).collect()
}

/// Parses an object such as `{"float": [1, 3]}`.
fn parse_output(slot: u32, object: &[u8]) -> Produced {
    let mut output = Produced { slot, ..Produced::default() };
    // An error is ignored, since a malformed object only leaves the output without a shape.
    let _ = Scanner::new(object).fields(|dtype, json| {
        output.dtype = DataType::named(&json::text(dtype));
        let dims = json::elements(json.value()?).filter_map(json::integer);
        output.shape = Some(Shape::new(dims));
        Ok(())
    });
    output
}

pub(super) fn recording(events: TraceEvents) -> Result<Recording, Cause> {
    let TraceEvents { mut recording, mut node_runs, .. } = events;
    recording.set_format(Format::OnnxruntimeProfile);
    node_runs.sort_by_key(|run| recording.spans[run.span_index as usize].start_ns);

    let samples = arena_samples(&node_runs, &recording);
    if samples.iter().any(|sample| sample.total.get().is_some_and(|bytes| bytes > 0)) {
        recording.memory.push(memory_changes::build_history("arena".to_owned(), &samples, &mut recording.warnings)?);
    }
    add_nodes(&mut recording, node_runs);
    // If, Loop and Scan run other nodes, whose time is not their own.
    nesting::keep_self_time(&mut recording.spans, |span| span.kind == SpanKind::Op);
    add_steps(&mut recording);
    mark_warm_up(&mut recording);
    Ok(recording)
}

/// The arena's level at the end of each run. Where its peak rose during a run, a sample of that peak comes first.
fn arena_samples(node_runs: &[NodeRun], recording: &Recording) -> Vec<MemoryChange> {
    let mut samples = Vec::new();
    let mut earlier_peak = None;
    for run in node_runs {
        let ArenaReading { in_use, peak_so_far, reserved } = run.arena;
        let time_ns = recording.spans[run.span_index as usize].end_ns();
        let peak = peak_so_far.get();
        if peak > earlier_peak && peak > in_use.get() {
            samples.push(MemoryChange { time_ns, total: peak_so_far, reserved, ..MemoryChange::default() });
        }
        if in_use.get().is_some() {
            samples.push(MemoryChange { time_ns, total: in_use, reserved, ..MemoryChange::default() });
        }
        earlier_peak = earlier_peak.max(peak);
    }
    samples
}

/// Adds a graph without edges and an execution for each run, and renames each run's span after its op.
fn add_nodes(recording: &mut Recording, node_runs: Vec<NodeRun>) {
    let strings = &recording.strings;
    let mut nodes = Vec::new();
    let mut node_ids = HashMap::new();
    for NodeRun { span_index, op, provider, workload, outputs, .. } in node_runs {
        let span = &mut recording.spans[span_index as usize];
        let id = *node_ids.entry(span.name).or_insert_with(|| {
            let name = strings[span.name].trim_end_matches(NODE_SPAN_SUFFIX);
            nodes.push(Node { device: strings[provider].to_owned(), ..Node::new(name, &strings[op]) });
            recording.workloads.of_nodes.push(None);
            NodeId(nodes.len() as u32 - 1)
        });
        let node = &mut nodes[id.index()];
        for output in outputs.iter().skip(node.outputs.len()) {
            node.outputs.push(Output { dtype: output.dtype, shape: output.shape.clone() });
        }
        span.kind = SpanKind::Op;
        span.name = op;
        span.workload = Some(workload);
        recording.workloads.of_nodes[id.index()] = Some(workload);
        let mut execution =
            Execution { start_ns: Some(span.start_ns), outputs, ..Execution::lasting(span.duration_ns) };
        work::assign(&mut execution, Some(workload), &recording.workloads);
        recording.executions.push((id, execution));
    }
    recording.graph = Graph::new(nodes).ok();
}

fn add_steps(recording: &mut Recording) {
    for span in &recording.spans {
        if &recording.strings[span.name] == STEP_SPAN {
            let step = RecordedStep { start_ns: span.start_ns, duration_ns: span.duration_ns, is_warm_up: false };
            recording.steps.push(step);
        }
    }
    recording.steps.sort_by_key(|step| step.start_ns);
}

/// Leaves the first run out of the figures of time, if it is clearly slower than the median of the later ones.
fn mark_warm_up(recording: &mut Recording) {
    let [first, later @ ..] = &mut recording.steps[..] else { return };
    let mut later_ns: Vec<u64> = later.iter().map(|step| step.duration_ns).collect();
    later_ns.sort_unstable();
    let Some(&median_ns) = later_ns.get(later_ns.len() / 2) else { return };
    if first.duration_ns as f64 <= median_ns as f64 * WARM_UP_SLOWDOWN {
        return;
    }
    first.is_warm_up = true;
    // The run's last kernels may start after it has returned, so the warm-up lasts until the next run.
    let end_ns = later[0].start_ns.max(first.start_ns + first.duration_ns);
    for span in &mut recording.spans {
        span.is_warm_up = span.start_ns < end_ns;
    }
    for (_, execution) in &mut recording.executions {
        execution.is_warm_up = execution.start_ns.is_some_and(|start_ns| start_ns < end_ns);
    }
}
