//! The module tree of a Kineto trace, as a graph without edges. It has a node for each operator in each scope.

use crate::graph::{Graph, Node, NodeId, Output};
use crate::recording::{AllocationId, Execution, ExecutionId, Produced, ProfilerIds, Recording, SpanId, StackId};
use crate::strings::{Strings, Symbol};
use hashbrown::HashMap;

/// One call of an operator that no other operator made, or a launch that no operator made.
#[derive(Debug, Clone, Copy)]
pub(super) struct OutermostCall {
    pub(super) span: SpanId,
    /// The operator's name. For a launch it is the kernel's, unless it launches a whole graph.
    pub(super) op: Symbol,
    /// The path of the annotations and modules around the call.
    pub(super) scope: Option<Symbol>,
    pub(super) stack: Option<StackId>,
    pub(super) ids: ProfilerIds,
    /// The total time of the kernels and copies that the call launched.
    pub(super) gpu_ns: u64,
    /// The work of the operator and of those that it called, as far as their shapes are known.
    pub(super) flops: Option<u64>,
    pub(super) bytes_moved: Option<u64>,
}

/// Adds the graph, and one execution for each call, in order.
pub(super) fn add(recording: &mut Recording, calls: &[OutermostCall]) {
    if calls.is_empty() {
        return;
    }
    let mut nodes = Vec::new();
    let mut node_ids = HashMap::new();
    recording.executions.reserve_exact(calls.len());
    for call in calls {
        let span = recording.spans[call.span.index()];
        let node = *node_ids.entry((call.scope, call.op)).or_insert_with(|| {
            nodes.push(operator_node(call.scope, call.op, &recording.strings));
            NodeId(nodes.len() as u32 - 1)
        });
        // On a GPU the host only launches the work, so a node costs what its kernels took.
        let duration_ns = if call.gpu_ns > 0 { call.gpu_ns } else { span.duration_ns };
        let execution = Execution {
            start_ns: Some(span.start_ns),
            stack: call.stack,
            workload: span.workload,
            flops: call.flops,
            bytes_moved: call.bytes_moved,
            ..Execution::lasting(duration_ns)
        };
        recording.executions.push((node, execution));
    }
    recording.profiler_ids = calls.iter().map(|call| call.ids).collect();
    recording.graph = Graph::new(nodes).ok();

    if !recording.memory.is_empty() {
        attribute_blocks(recording, calls);
    }
}

fn operator_node(scope: Option<Symbol>, op: Symbol, strings: &Strings) -> Node {
    let op = &strings[op];
    let path = match scope {
        Some(scope) => format!("{}/{op}", &strings[scope]),
        None => op.to_owned(),
    };
    Node { outputs: vec![Output::default()], ..Node::new(path, op) }
}

/// Gives each block the node and the execution that made it. A block that outlives its call counts as the call's
/// output, and any other block as its scratch memory.
fn attribute_blocks(recording: &mut Recording, calls: &[OutermostCall]) {
    let mut output_bytes = vec![0u64; calls.len()];
    for memory in &mut recording.memory {
        for id in (0..memory.allocations.len()).map(AllocationId::from_index) {
            let block = memory.allocations[id];
            // The sweep left the index of the block's call in place of its node.
            let Some(call_index) = block.node.map(NodeId::index) else { continue };
            let (node, execution) = &mut recording.executions[call_index];
            memory.allocations[id].node = Some(*node);
            memory.allocations[id].execution = Some(ExecutionId::from_index(call_index));

            let call_end_ns = recording.spans[calls[call_index].span.index()].end_ns();
            let is_scratch = block.died.is_some() && memory.time_ns(block.died) <= Some(call_end_ns);
            if is_scratch {
                execution.temporary_bytes = execution.temporary_bytes.saturating_add(block.allocated);
            } else {
                output_bytes[call_index] = output_bytes[call_index].saturating_add(block.allocated);
            }
        }
    }
    for ((_, execution), bytes) in recording.executions.iter_mut().zip(output_bytes) {
        execution.outputs = vec![Produced::new(0, bytes)];
    }
}
