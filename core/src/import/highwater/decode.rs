//! Turns each kind of stored message back into a row of a recording.

use super::rows::{KnownRows, missing_row, optional_index, required_index};
use crate::alloc::Policy;
use crate::graph::{Node, NodeKind, Output, Port};
use crate::import::Cause;
use crate::recording::tuning::Tuning;
use crate::recording::{
    Accelerator, Allocation, AllocationId, Annotation, AnnotationId, Basis, Buffer, Execution, FailedRequest,
    MemoryEvent, MemoryHistory, MemoryType, ModelCosts, NodeNumber, NodeTypes, Produced, PytorchSettings, RecordedStep,
    Recording, Reference, Role, Segment, Span, SpanId, SpanKind, TensorCounts, Warning,
};
use crate::storage::recorded_run;
use crate::tensor::{DataType, Shape};
use highwater_proto::highwater::{self as proto, allocation::Label};
use std::num::NonZeroU64;

/// A link may lead to a span that is not yet read, so at first it only has to fit an id.
const MAX_SPANS: usize = u32::MAX as usize - 1;

/// Replaces whatever an earlier summary said.
pub(super) fn apply_summary(summary: proto::Summary, rows: &KnownRows, recording: &mut Recording) -> Result<(), Cause> {
    recording.tracks.clear();
    for name in summary.tracks {
        recording.tracks.push(rows.string(name)?);
    }
    recording.warnings = summary.warnings.into_iter().map(warning).collect();
    recording.pytorch_settings = summary.pytorch_settings.as_deref().and_then(pytorch_settings);
    recording.model_costs = summary.model_costs.map(|costs| ModelCosts {
        macs: costs.macs,
        parameter_bytes: costs.parameter_bytes,
        peak_activation_bytes: costs.peak_activation_bytes,
        weight_bytes: costs.weight_bytes,
        macs_at_least: costs.macs_at_least,
        peak_activation_bytes_at_least: costs.peak_activation_bytes_at_least,
    });
    recording.tensor_counts = summary.tensor_counts.map(|counts| TensorCounts {
        tensors: counts.tensors,
        storages: counts.storages,
        storage_bytes: counts.storage_bytes,
    });
    recording.dry_run = summary.dry_run.map(crate::storage::dry_run::decode);
    recording.coverage = summary.coverage.map(recorded_run::decode_coverage);
    recording.accelerator = summary.accelerator.map(|stored| Accelerator {
        name: stored.name,
        multiprocessors: stored.multiprocessors,
        memory_bytes: stored.memory_bytes,
    });
    recording.workloads.of_step.clear();
    for counted in &summary.step_workloads {
        recording.workloads.of_step.push(super::workloads::counted(counted, rows)?);
    }
    recording.rank = summary.rank;
    recording.plan = summary.plan;
    recording.world_size = summary.world_size;
    recording.origin_unix_ns = summary.origin_unix_ns;
    recording.is_untimed = summary.is_untimed;
    recording.has_every_execution = !summary.has_only_largest_executions;
    Ok(())
}

fn warning(stored: proto::summary::Warning) -> Warning {
    Warning { device: stored.device, count: stored.count, ..Warning::with_code(stored.code, stored.message) }
}

fn pytorch_settings(conf: &str) -> Option<PytorchSettings> {
    match Policy::parse("pytorch", conf) {
        Ok(Policy::Pytorch(settings)) => Some(settings),
        _ => None,
    }
}

fn shape(stored: proto::Shape) -> Shape {
    Shape::new(stored.dims)
}

pub(super) fn annotation(stored: proto::Annotation) -> Annotation {
    Annotation {
        op: stored.op.map(Into::into),
        step: stored.step,
        region: stored.region.map(Into::into),
        dtype: DataType::from_tensorflow(stored.dtype),
        shape: stored.shape.map(shape),
    }
}

pub(super) fn node(stored: proto::Node, rows: &KnownRows) -> Result<Node, Cause> {
    use proto::node::Kind;
    let kind = match stored.kind() {
        Kind::Compute => NodeKind::Compute,
        Kind::Constant => NodeKind::Constant,
        Kind::Variable => NodeKind::Variable,
        Kind::Send => NodeKind::Send,
        Kind::Boundary => NodeKind::Boundary,
    };
    let mut inputs = Vec::with_capacity(stored.inputs.len());
    for input in stored.inputs {
        inputs.push(Port { node: rows.node(input.node)?, slot: input.slot });
    }
    let mut control_inputs = Vec::with_capacity(stored.control_inputs.len());
    for number in stored.control_inputs {
        control_inputs.push(rows.node(number)?);
    }
    let outputs = stored.outputs.into_iter().map(declared_output).collect();
    Ok(Node { name: stored.name, op: stored.op, device: stored.device, kind, inputs, control_inputs, outputs })
}

fn declared_output(stored: proto::node::Output) -> Output {
    Output { dtype: DataType::from_tensorflow(stored.dtype), shape: stored.shape.map(shape) }
}

pub(super) fn memory_types(stored: &proto::Node) -> NodeTypes {
    NodeTypes {
        inputs: stored.inputs_on_host.iter().copied().map(memory_type).collect(),
        outputs: stored.outputs_on_host.iter().copied().map(memory_type).collect(),
    }
}

fn memory_type(is_on_host: bool) -> MemoryType {
    if is_on_host { MemoryType::Host } else { MemoryType::Device }
}

/// The device's history before its first event.
pub(super) fn device(stored: proto::Device, rows: &KnownRows) -> Result<MemoryHistory, Cause> {
    let mut memory = MemoryHistory {
        requested_basis: basis(stored.requested()),
        allocated_basis: basis(stored.allocated()),
        reserved_basis: basis(stored.reserved()),
        end_ns: stored.end_ns,
        size_bytes: stored.size_bytes,
        outside_bytes: stored.outside_bytes,
        step_ends: stored.step_ends,
        later_step_ends: stored.later_step_ends,
        phase_marks: stored.phase_marks.into_iter().map(recorded_run::decode_phase_mark).collect(),
        device: stored.name,
        ..MemoryHistory::default()
    };
    for block in &stored.allocations_at_start {
        memory.allocations.push(allocation(block, rows)?);
    }
    for keeper in stored.keepers {
        let stack = rows.optional_stack(keeper.stack)?.ok_or_else(missing_row)?;
        memory.keepers.extend(recorded_run::decode_keeper(keeper, stack));
    }
    for held in &stored.segments_at_start {
        memory.hold_at_start(segment(held, rows)?);
    }
    Ok(memory)
}

fn basis(stored: proto::Basis) -> Option<Basis> {
    match stored {
        proto::Basis::Unknown => None,
        proto::Basis::Measured => Some(Basis::Measured),
        proto::Basis::Replayed => Some(Basis::Replayed),
        proto::Basis::Estimated => Some(Basis::Estimated),
        proto::Basis::DryRun => Some(Basis::DryRun),
    }
}

pub(super) fn add_events(stored: proto::Events, rows: &KnownRows, memory: &mut MemoryHistory) -> Result<(), Cause> {
    let mut delays_ns = stored.delays_ns.iter();
    for event in stored.events {
        let previous_ns = memory.times_ns.last().copied().unwrap_or(0);
        let time_ns = delays_ns.next().map(|delay_ns| delay_ns.saturating_add(previous_ns));
        add_event(event, time_ns, rows, memory)?;
    }
    if !memory.times_ns.is_empty() && memory.times_ns.len() != memory.events.len() {
        return Err(Cause::malformed("only some of a device's events have a time"));
    }
    Ok(())
}

fn add_event(
    stored: proto::Event,
    time_ns: Option<u64>,
    rows: &KnownRows,
    memory: &mut MemoryHistory,
) -> Result<(), Cause> {
    use proto::event::Kind;
    match stored.kind {
        Some(Kind::Allocate(block)) => {
            memory.allocate(allocation(&block, rows)?, time_ns);
        }
        Some(Kind::Free(number)) => {
            let id = AllocationId::from_index(required_index(number, memory.allocations.len())?);
            if memory.allocations[id].died.is_some() {
                return Err(missing_row());
            }
            memory.free(id, time_ns);
        }
        Some(Kind::Reserve(reserved)) => memory.reserve(segment(&reserved, rows)?, time_ns),
        Some(Kind::Release(released)) => memory.release(segment(&released, rows)?, time_ns),
        Some(Kind::Oom(oom)) => memory.fail(failed_request(&oom, rows)?, time_ns),
        Some(Kind::EmptyCache(_)) => {
            memory.log(MemoryEvent::EmptyCache, time_ns);
        }
        None => return Err(Cause::malformed("a memory event is of an unknown kind")),
    }
    Ok(())
}

fn allocation(stored: &proto::Allocation, rows: &KnownRows) -> Result<Allocation, Cause> {
    let label = match stored.label() {
        Label::Unseen => None,
        Label::Other => Some(Role::Unknown),
        Label::Parameters => Some(Role::Parameters),
        Label::Gradients => Some(Role::Gradients),
        Label::OptimizerState => Some(Role::OptimizerState),
        Label::Activations => Some(Role::Activations),
        Label::Workspace => Some(Role::Temporaries),
        Label::KvCache => Some(Role::KvCache),
        Label::WeightCopies => Some(Role::WeightCopies),
    };
    Ok(Allocation {
        address: stored.address,
        requested: stored.requested_bytes,
        allocated: stored.allocated_bytes,
        stream: stored.stream,
        stack: rows.optional_stack(stored.stack)?,
        op: rows.optional_string(stored.op)?,
        module: rows.optional_string(stored.module)?,
        node: rows.optional_node(stored.node)?,
        annotation: optional_index(stored.annotation, rows.annotation_count)?.map(AnnotationId::from_index),
        is_aggregate: stored.is_aggregate,
        label,
        execution: None,
        born: None,
        died: None,
    })
}

fn segment(stored: &proto::Segment, rows: &KnownRows) -> Result<Segment, Cause> {
    Ok(Segment {
        address: stored.address,
        bytes: stored.bytes,
        stream: stored.stream,
        expandable: stored.is_expandable,
        small: stored.is_small,
        private: stored.is_private,
        stack: rows.optional_stack(stored.stack)?,
    })
}

fn failed_request(stored: &proto::Oom, rows: &KnownRows) -> Result<FailedRequest, Cause> {
    Ok(FailedRequest {
        requested: stored.requested_bytes,
        reserved: stored.reserved_bytes,
        device_free: stored.device_free_bytes,
        stream: stored.stream,
        stack: rows.optional_stack(stored.stack)?,
        module: rows.optional_string(stored.module)?,
    })
}

pub(super) fn tuning(json: &str) -> Result<Tuning, Cause> {
    serde_json::from_str(json).map_err(|error| Cause::malformed(error.to_string()))
}

pub(super) fn step(stored: &proto::Step) -> RecordedStep {
    RecordedStep { start_ns: stored.start_ns, duration_ns: stored.duration_ns, is_warm_up: stored.is_warm_up }
}

pub(super) fn span(stored: &proto::Span, rows: &KnownRows) -> Result<Span, Cause> {
    Ok(Span {
        kind: SpanKind::ALL.get(stored.kind as usize).copied().unwrap_or(SpanKind::Other),
        name: rows.string(stored.name)?,
        start_ns: stored.start_ns,
        duration_ns: stored.duration_ns,
        self_ns: stored.duration_ns.saturating_sub(stored.nested_ns),
        device: rows.optional_string(stored.device)?,
        track: u16::try_from(stored.track).map_err(|_| missing_row())?,
        link: optional_index(stored.link, MAX_SPANS)?.map(SpanId::from_index),
        node: optional_index(stored.node, rows.node_count)?.map(NodeNumber::from_index),
        workload: rows.optional_workload(stored.workload)?,
        is_warm_up: stored.is_warm_up,
    })
}

pub(super) fn execution(stored: proto::Execution, rows: &KnownRows) -> Result<Execution, Cause> {
    Ok(Execution {
        start_ns: stored.start_ns,
        duration_ns: stored.duration_ns,
        outputs: stored.outputs.into_iter().map(produced_output).collect(),
        references: stored.references.iter().map(reference).collect(),
        temporary_bytes: stored.temporary_bytes,
        persistent_bytes: stored.persistent_bytes,
        persistent_ids: stored.persistent_ids.into_iter().filter_map(NonZeroU64::new).collect(),
        flops: stored.flops,
        bytes_moved: stored.bytes_moved,
        workload: rows.optional_workload(stored.workload)?,
        tensorflow_cost_us: stored.tensorflow_cost_us,
        is_inside_function: stored.is_inside_function,
        is_warm_up: stored.is_warm_up,
        stack: rows.optional_stack(stored.stack)?,
    })
}

fn produced_output(stored: proto::execution::Output) -> Produced {
    Produced {
        slot: stored.slot,
        requested_bytes: stored.requested_bytes,
        allocated_bytes: stored.allocated_bytes,
        dtype: DataType::from_tensorflow(stored.dtype),
        shape: stored.shape.map(shape),
        buffer: buffer(stored.buffer.unwrap_or_default()),
    }
}

fn reference(stored: &proto::execution::Reference) -> Reference {
    Reference::new(buffer(stored.buffer.unwrap_or_default()), stored.requested_bytes, stored.is_last)
}

fn buffer(stored: proto::execution::Buffer) -> Buffer {
    Buffer {
        allocation_id: NonZeroU64::new(stored.allocation_id),
        allocator: stored.allocator,
        address: stored.address,
    }
}
