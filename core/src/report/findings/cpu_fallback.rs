//! The finding that ONNX Runtime runs some of a model's nodes on the CPU, and the rest on an accelerator.

use super::{Finding, FindingKind};
use crate::frameworks::onnx;
use crate::graph::NodeRef;
use crate::units::{format_ns, format_plural};
use crate::{Basis, Recording};
use hashbrown::HashSet;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The nodes on the CPU and the copies are reported from this share of all nodes' time on.
const NOTABLE_SHARE: f64 = 0.02;

/// The message names no more ops than this.
const MAX_NAMED_OPS: usize = 3;

/// A tensor of no more integers than this is taken to be a shape or a part of one.
const MAX_SHAPE_ELEMENTS: u64 = 16;

/// The times of all runs together.
#[derive(Default)]
struct Fallback<'a> {
    nodes: HashSet<&'a str>,
    ns_by_op: BTreeMap<&'a str, u64>,
    cpu_ns: u64,
    copy_ns: u64,
    all_nodes_ns: u64,
}

pub(super) fn finding(recording: &Recording) -> Option<Finding> {
    let graph = recording.graph()?;
    let provider = graph.iter().map(|(_, node)| node.device).find(|device| onnx::is_accelerator_provider(device))?;
    let fallback = Fallback::of(recording)?;
    let lost_ns = fallback.cpu_ns.saturating_add(fallback.copy_ns);
    if fallback.nodes.is_empty() || (lost_ns as f64) < fallback.all_nodes_ns as f64 * NOTABLE_SHARE {
        return None;
    }

    let run_count = recording.steps.iter().filter(|step| !step.is_warm_up).count() as u64;
    let per_run = |ns: u64| ns / run_count.max(1);
    let ops = fallback.costliest_ops();
    let mut message = format!(
        "ONNX Runtime runs {} ({ops}) on the CPU instead of {provider}, for {}{}.",
        format_plural(fallback.nodes.len() as u64, "node"),
        format_ns(per_run(fallback.cpu_ns)),
        if run_count > 0 { " in each run" } else { "" },
    );
    if fallback.copy_ns > 0 {
        message += &format!(
            " Copies to and from the CPU take another {}, which includes any wait for the accelerator.",
            format_ns(per_run(fallback.copy_ns))
        );
    }
    let remedy = format!(
        "Export the model with an opset and element types for which {provider} has {ops}, or upgrade ONNX Runtime, or \
         use other ops there. With log_severity_level = 0, the session logs each node that it finds no kernel for."
    );
    Some(Finding {
        remedy: Some(remedy),
        cost_ns: Some(per_run(lost_ns)),
        ..Finding::new(FindingKind::CpuFallback, None, message, Basis::Measured)
    })
}

impl<'a> Fallback<'a> {
    fn of(recording: &'a Recording) -> Option<Self> {
        let graph = recording.graph()?;
        let mut fallback = Self::default();
        for (id, execution) in recording.executions() {
            let node = graph.node(id);
            if onnx::runs_subgraph(node.op) {
                continue;
            }
            let add_to = |total_ns: &mut u64| *total_ns = total_ns.saturating_add(execution.duration_ns);
            add_to(&mut fallback.all_nodes_ns);
            if onnx::is_copy_op(node.op) {
                add_to(&mut fallback.copy_ns);
            } else if node.device == onnx::CPU_PROVIDER && !computes_shape(node) {
                add_to(&mut fallback.cpu_ns);
                add_to(fallback.ns_by_op.entry(node.op).or_default());
                fallback.nodes.insert(node.name);
            }
        }
        Some(fallback)
    }

    fn costliest_ops(&self) -> String {
        let mut ops: Vec<&str> = self.ns_by_op.keys().copied().collect();
        ops.sort_by_key(|op| Reverse(self.ns_by_op[op]));
        let named = ops[..ops.len().min(MAX_NAMED_OPS)].join(", ");
        if ops.len() > MAX_NAMED_OPS { format!("{named} and others") } else { named }
    }
}

/// ONNX Runtime keeps the arithmetic on shapes on the CPU on purpose, because the CPU reads its results.
fn computes_shape(node: NodeRef) -> bool {
    let Some(output) = node.outputs.first() else { return onnx::is_used_on_shapes(node.op) };
    let Some(shape) = &output.shape else { return onnx::is_used_on_shapes(node.op) };
    let elements = shape.dims().map(|dim| dim.unwrap_or(u64::MAX)).fold(1, u64::saturating_mul);
    // A size may pass through a float, as when it is scaled, but only as a scalar or a list.
    let may_hold_sizes = shape.dims().len() <= 1 || !output.dtype.is_some_and(|dtype| dtype.is_float());
    elements <= MAX_SHAPE_ELEMENTS && may_hold_sizes && onnx::is_used_on_shapes(node.op)
}
