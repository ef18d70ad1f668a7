//! What a profile's events tell of their own work, for where the file has no program.

use super::stats::{EventStats, StatKind};
use crate::cost::work::{self, NodeCall};
use crate::frameworks::xla;
use crate::graph::NodeId;
use crate::recording::{Accelerator, Category, Collective, Operand, Recording, SpanKind, Strings, Symbol, Workload};
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;

/// `text` is the event's name, which on a TPU is the whole instruction: `%add.1 = f32[8] add(f32[8] %a, f32[8] %b)`.
pub(super) fn of_instruction(name: &str, text: &str, stats: &EventStats, strings: &mut Strings) -> Workload {
    let stat_text = |kind| String::from_utf8_lossy(stats.bytes(kind).unwrap_or_default());
    let kind = xla::instruction_kind(name);
    let mut workload = Workload::of_op(strings.intern(kind));
    workload.category = work::category_of_instruction(&stat_text(StatKind::HloCategory).replace(' ', "_"))
        .or_else(|| work::category_of_instruction(kind))
        .or_else(|| xla::fusion_leader(kind).and_then(work::category_of_instruction));
    if workload.category == Some(Category::Convolution) && xla::is_matrix_product(&stat_text(StatKind::FrameworkOp)) {
        workload.category = Some(Category::Matmul);
    }
    let (outputs, inputs) = arrays_of_instruction(text).unwrap_or_default();
    workload.dtype = inputs.first().and_then(|input| input.dtype);
    if workload.category == Some(Category::Communication) && !kind.ends_with("done") {
        let sizes = inputs.iter().chain(&outputs).map(|array| Some(array.shape.least_bytes(array.dtype?)));
        workload.collective =
            Some(Collective { name: workload.op, bytes: sizes.max().flatten(), ranks: None, group: None });
    }
    workload.inputs = inputs;

    // The figures of a loop or a call are those of its body, whose instructions have events too.
    if !xla::is_control_flow(kind) {
        let amount = |kind| u64::try_from(stats.integer(kind)?).ok();
        workload.flops = amount(StatKind::ModelFlops).or(amount(StatKind::Flops));
        if !kind.ends_with("-start") && !kind.ends_with("-done") {
            workload.bytes = amount(StatKind::BytesAccessed);
        }
    }
    workload
}

/// The results and the operands of an instruction's text. Only an operand is followed by a name.
fn arrays_of_instruction(text: &str) -> Option<(Vec<Operand>, Vec<Operand>)> {
    let (_, call) = text.split_once(" = ")?;
    let mut outputs = Vec::new();
    let mut inputs = Vec::new();
    let mut words = call.split(' ').peekable();
    while let Some(word) = words.next() {
        let Some((before, after)) = word.split_once('[') else { continue };
        let type_name = before.rsplit('(').next()?;
        let Some(dtype) = xla::element_type(type_name) else { continue };
        let array = Operand { dtype: Some(dtype), shape: parse_shape(after)? };
        if words.peek().is_some_and(|next| next.starts_with('%')) {
            inputs.push(array);
        } else if inputs.is_empty() {
            outputs.push(array);
        }
    }
    Some((outputs, inputs))
}

/// Reads the sizes in `2,3]`, and ignores whatever follows them.
fn parse_shape(text: &str) -> Option<Shape> {
    let (sizes, _) = text.split_once(']')?;
    Some(Shape::new(sizes.split_terminator(',').map(|size| size.trim().parse().unwrap_or(-1))))
}

/// At its most detailed level TensorFlow lists an op's inputs, as in `(float[4,8];float[8,16])`, but never its outputs.
pub(super) fn of_tensorflow_op(op: Symbol, stats: &EventStats, strings: &mut Strings) -> Workload {
    let op = strings[op].to_owned();
    let listed = String::from_utf8_lossy(stats.bytes(StatKind::Shape).unwrap_or_default());
    let parse = |tensor: &str| {
        let (type_name, sizes) = tensor.split_once('[')?;
        Some(Operand { dtype: DataType::named(type_name), shape: parse_shape(sizes)? })
    };
    let inputs = listed.trim_matches(['(', ')']).split_terminator(';').map(parse).collect();
    work::node_workload(&NodeCall { op: &op, inputs, outputs: vec![None] }, strings)
}

/// Returns `None` if the stats of a device's plane say nothing of the device.
pub(super) fn accelerator(stats: &EventStats) -> Option<Accelerator> {
    // AMD's cards that have no name are told apart by their size, and another vendor's must not be taken for one.
    let other_vendor = stats.bytes(StatKind::DeviceVendor).filter(|vendor| *vendor != b"AMD");
    let name = stats.bytes(StatKind::DeviceName).or(other_vendor);
    let accelerator = Accelerator {
        name: String::from_utf8_lossy(name.unwrap_or_default()).into_owned(),
        multiprocessors: stats.integer(StatKind::CoreCount).and_then(|count| count.try_into().ok()),
        memory_bytes: stats.integer(StatKind::MemorySize).and_then(|bytes| bytes.try_into().ok()),
    };
    if accelerator == Accelerator::default() { None } else { Some(accelerator) }
}

/// One run of a node may launch several kernels and copies, and the profile does not say which belong together. So only
/// the node's costliest kernel keeps the FLOPs and the bytes.
pub(super) fn count_each_run_once(recording: &mut Recording) {
    let Recording { spans, workloads, .. } = recording;
    let mut totals_ns = HashMap::<_, u64>::new();
    for span in spans.iter().filter(|span| span.kind.is_on_gpu()) {
        let total_ns = totals_ns.entry((span.node, span.name, span.kind == SpanKind::Kernel)).or_default();
        *total_ns = total_ns.saturating_add(span.duration_ns);
    }
    let mut main_kernels = HashMap::new();
    for ((node, name, is_kernel), total_ns) in totals_ns {
        let candidate = (is_kernel, total_ns, name);
        let main = main_kernels.entry(node).or_insert(candidate);
        *main = candidate.max(*main);
    }

    for span in spans.iter_mut().filter(|span| span.kind.is_on_gpu()) {
        let (_, _, main_name) = main_kernels[&span.node];
        if span.name != main_name
            && let Some(id) = span.node.and_then(|node| workloads.of_node(NodeId(node.index() as u32)))
        {
            let part = Workload { flops: None, bytes: None, collective: None, ..workloads[id].clone() };
            span.workload = Some(workloads.intern(part));
        }
    }
}
