//! Turns each kind of row of a recording into its stored message.

use super::source;
use crate::graph::{Graph, NodeId, NodeKind, NodeRef, Output};
use crate::id_vec::Id;
use crate::recording::tuning::Tuning;
use crate::recording::{
    Allocation, Annotation, Basis, Buffer, Execution, FailedRequest, Frame, MemoryType, NodeTypes, Produced,
    RecordedStep, Recording, Reference, Role, Segment, Span, StackNode, Warning, Workloads,
};
use crate::tensor::{DataType, Shape};
use highwater_proto::highwater::{self as proto, allocation::Label};
use std::num::NonZeroU64;

/// A reference to a row counts from 1, so that 0 can stand for none.
const NO_ROW: u32 = 0;
const UNKNOWN_DTYPE: i32 = 0;
const UNKNOWN_DIM: i64 = -1;

pub(super) fn row_number(id: impl Id) -> u32 {
    id.index() as u32 + 1
}

pub(super) fn optional_row_number(id: Option<impl Id>) -> u32 {
    id.map_or(NO_ROW, row_number)
}

fn node_number(node: NodeId) -> u32 {
    node.0 + 1
}

pub(super) fn summary(recording: &Recording) -> proto::Summary {
    let model_costs = recording.model_costs.map(|costs| proto::summary::ModelCosts {
        macs: costs.macs,
        parameter_bytes: costs.parameter_bytes,
        peak_activation_bytes: costs.peak_activation_bytes,
        weight_bytes: costs.weight_bytes,
        macs_at_least: costs.macs_at_least,
        peak_activation_bytes_at_least: costs.peak_activation_bytes_at_least,
    });
    let tensor_counts = recording.tensor_counts.map(|counts| proto::summary::TensorCounts {
        tensors: counts.tensors,
        storages: counts.storages,
        storage_bytes: counts.storage_bytes,
    });
    let accelerator = recording.accelerator.as_ref().map(|accelerator| proto::summary::Accelerator {
        name: accelerator.name.clone(),
        multiprocessors: accelerator.multiprocessors,
        memory_bytes: accelerator.memory_bytes,
    });
    proto::Summary {
        warnings: recording.warnings().iter().map(warning).collect(),
        pytorch_settings: recording.pytorch_settings.as_ref().map(ToString::to_string),
        model_costs,
        has_only_largest_executions: !recording.has_every_execution,
        source: Some(source::encode(recording)),
        dry_run: recording.dry_run.as_ref().map(super::dry_run::encode),
        coverage: recording.coverage.as_ref().map(super::recorded_run::encode_coverage),
        rank: recording.rank,
        plan: recording.plan.clone(),
        world_size: recording.world_size,
        origin_unix_ns: recording.origin_unix_ns,
        is_untimed: recording.is_untimed,
        tracks: recording.tracks.iter().copied().map(row_number).collect(),
        tensor_counts,
        accelerator,
        step_workloads: super::workloads::of_step(&recording.workloads),
    }
}

fn warning(warning: &Warning) -> proto::summary::Warning {
    proto::summary::Warning {
        code: warning.code.clone(),
        message: warning.message.clone(),
        device: warning.device.clone(),
        count: warning.count,
    }
}

pub(super) fn frame(frame: &Frame) -> proto::Frame {
    proto::Frame { file: row_number(frame.file), line: frame.line, function: row_number(frame.function) }
}

pub(super) fn call(stack: &StackNode) -> proto::Call {
    proto::Call { caller: optional_row_number(stack.caller), frame: row_number(stack.frame) }
}

pub(super) fn dtype(dtype: Option<DataType>) -> i32 {
    dtype.map_or(UNKNOWN_DTYPE, DataType::to_tensorflow)
}

pub(super) fn shape(shape: &Shape) -> proto::Shape {
    let dims = shape.dims().map(|dim| dim.map_or(UNKNOWN_DIM, |size| size as i64));
    proto::Shape { dims: dims.collect() }
}

pub(super) fn annotation(annotation: &Annotation) -> proto::Annotation {
    proto::Annotation {
        op: annotation.op.as_deref().map(str::to_owned),
        step: annotation.step,
        region: annotation.region.as_deref().map(str::to_owned),
        dtype: dtype(annotation.dtype),
        shape: annotation.shape.as_ref().map(shape),
    }
}

pub(super) fn graph(graph: &Graph, memory_types: Option<&[NodeTypes]>, workloads: &Workloads) -> proto::Graph {
    let mut nodes = Vec::with_capacity(graph.node_count());
    for (id, graph_node) in graph.iter() {
        let mut stored = node(graph_node);
        if let Some(memory_types) = memory_types {
            stored.inputs_on_host = host_flags(&memory_types[id.index()].inputs);
            stored.outputs_on_host = host_flags(&memory_types[id.index()].outputs);
        }
        nodes.push(stored);
    }
    proto::Graph { nodes, has_memory_types: memory_types.is_some(), workloads: super::workloads::of_nodes(workloads) }
}

fn host_flags(memory_types: &[MemoryType]) -> Vec<bool> {
    memory_types.iter().map(|memory_type| *memory_type == MemoryType::Host).collect()
}

fn node(node: NodeRef<'_>) -> proto::Node {
    use proto::node::{Input, Kind};
    let kind = match node.kind {
        NodeKind::Compute => Kind::Compute,
        NodeKind::Constant => Kind::Constant,
        NodeKind::Variable => Kind::Variable,
        NodeKind::Send => Kind::Send,
        NodeKind::Boundary => Kind::Boundary,
    };
    proto::Node {
        name: node.name.to_owned(),
        op: node.op.to_owned(),
        device: node.device.to_owned(),
        kind: kind as i32,
        inputs: node.inputs.iter().map(|port| Input { node: node_number(port.node), slot: port.slot }).collect(),
        control_inputs: node.control_inputs.iter().copied().map(node_number).collect(),
        outputs: node.outputs.iter().map(declared_output).collect(),
        inputs_on_host: Vec::new(),
        outputs_on_host: Vec::new(),
    }
}

fn declared_output(output: &Output) -> proto::node::Output {
    proto::node::Output { dtype: dtype(output.dtype), shape: output.shape.as_ref().map(shape) }
}

pub(super) fn basis(basis: Option<Basis>) -> proto::Basis {
    match basis {
        None => proto::Basis::Unknown,
        Some(Basis::Measured) => proto::Basis::Measured,
        Some(Basis::Replayed) => proto::Basis::Replayed,
        Some(Basis::Estimated) => proto::Basis::Estimated,
        Some(Basis::DryRun) => proto::Basis::DryRun,
    }
}

pub(super) fn allocation(block: &Allocation) -> proto::Allocation {
    let label = match block.label {
        None => Label::Unseen,
        Some(Role::Parameters) => Label::Parameters,
        Some(Role::Gradients) => Label::Gradients,
        Some(Role::OptimizerState) => Label::OptimizerState,
        Some(Role::Activations) => Label::Activations,
        Some(Role::KvCache) => Label::KvCache,
        Some(Role::WeightCopies) => Label::WeightCopies,
        Some(Role::Temporaries) => Label::Workspace,
        Some(_) => Label::Other,
    };
    proto::Allocation {
        address: block.address,
        requested_bytes: block.requested,
        allocated_bytes: block.allocated,
        stream: block.stream,
        stack: optional_row_number(block.stack),
        op: optional_row_number(block.op),
        module: optional_row_number(block.module),
        node: block.node.map_or(NO_ROW, node_number),
        annotation: optional_row_number(block.annotation),
        is_aggregate: block.is_aggregate,
        label: label as i32,
    }
}

pub(super) fn segment(segment: &Segment) -> proto::Segment {
    proto::Segment {
        address: segment.address,
        bytes: segment.bytes,
        stream: segment.stream,
        is_expandable: segment.expandable,
        is_small: segment.small,
        is_private: segment.private,
        stack: optional_row_number(segment.stack),
    }
}

pub(super) fn failed_request(request: &FailedRequest) -> proto::Oom {
    proto::Oom {
        requested_bytes: request.requested,
        reserved_bytes: request.reserved,
        device_free_bytes: request.device_free,
        stream: request.stream,
        stack: optional_row_number(request.stack),
        module: optional_row_number(request.module),
    }
}

pub(super) fn tuning(tuning: &Tuning) -> String {
    serde_json::to_string(tuning).expect("every key is a string")
}

pub(super) fn step(step: &RecordedStep) -> proto::Step {
    proto::Step { start_ns: step.start_ns, duration_ns: step.duration_ns, is_warm_up: step.is_warm_up }
}

pub(super) fn span(span: &Span) -> proto::Span {
    proto::Span {
        kind: span.kind as i32,
        name: row_number(span.name),
        start_ns: span.start_ns,
        duration_ns: span.duration_ns,
        nested_ns: span.duration_ns.saturating_sub(span.self_ns),
        track: span.track.into(),
        device: optional_row_number(span.device),
        link: optional_row_number(span.link),
        node: optional_row_number(span.node),
        workload: optional_row_number(span.workload),
        is_warm_up: span.is_warm_up,
    }
}

pub(super) fn execution(node: NodeId, execution: &Execution) -> proto::Execution {
    proto::Execution {
        node: node_number(node),
        start_ns: execution.start_ns,
        duration_ns: execution.duration_ns,
        outputs: execution.outputs.iter().map(produced_output).collect(),
        references: execution.references.iter().map(reference).collect(),
        temporary_bytes: execution.temporary_bytes,
        persistent_bytes: execution.persistent_bytes,
        persistent_ids: execution.persistent_ids.iter().map(|id| id.get()).collect(),
        flops: execution.flops,
        bytes_moved: execution.bytes_moved,
        workload: optional_row_number(execution.workload),
        tensorflow_cost_us: execution.tensorflow_cost_us,
        stack: optional_row_number(execution.stack),
        is_inside_function: execution.is_inside_function,
        is_warm_up: execution.is_warm_up,
    }
}

fn produced_output(output: &Produced) -> proto::execution::Output {
    proto::execution::Output {
        slot: output.slot,
        requested_bytes: output.requested_bytes,
        allocated_bytes: output.allocated_bytes,
        dtype: dtype(output.dtype),
        shape: output.shape.as_ref().map(shape),
        buffer: Some(buffer(output.buffer)),
    }
}

fn reference(reference: &Reference) -> proto::execution::Reference {
    proto::execution::Reference {
        buffer: Some(buffer(reference.buffer)),
        requested_bytes: reference.requested_bytes,
        is_last: reference.is_last,
    }
}

fn buffer(buffer: Buffer) -> proto::execution::Buffer {
    proto::execution::Buffer {
        allocation_id: buffer.allocation_id.map_or(0, NonZeroU64::get),
        allocator: buffer.allocator,
        address: buffer.address,
    }
}
