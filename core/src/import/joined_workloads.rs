//! Gives a profile that lacks shapes the workloads of the file that it is joined with.

use crate::cost::work;
use crate::graph::NodeId;
use crate::recording::{Format, Recording, Span, SpanKind, Strings, Symbol, Workload, WorkloadId, Workloads};
use hashbrown::HashMap;
use std::cmp::Reverse;

/// The workloads of another file's nodes, under their ids in the profile. None of them is a collective.
pub(super) fn copy_node_workloads(
    graph_file: &Recording,
    strings: &mut Strings,
    workloads: &mut Workloads,
) -> Vec<Option<WorkloadId>> {
    let mut copy = |id: WorkloadId| {
        let workload = &graph_file.workloads[id];
        workloads.intern(Workload { op: strings.intern(&graph_file.strings[workload.op]), ..workload.clone() })
    };
    graph_file.workloads.of_nodes.iter().map(|id| id.map(&mut copy)).collect()
}

/// Gives the other file's workloads to the executions whose FLOPs the profile does not tell, and to their spans.
/// `other_workload` takes an execution's position and its node.
pub(super) fn add_missing_workloads(
    profile: &mut Recording,
    other_workload: impl Fn(usize, NodeId) -> Option<WorkloadId>,
) {
    let mut by_start_and_op = HashMap::new();
    for (index, (node, execution)) in profile.executions.iter_mut().enumerate() {
        if execution.flops.is_none()
            && let Some(id) = other_workload(index, *node)
            && profile.workloads[id].flops.is_some()
        {
            work::assign(execution, Some(id), &profile.workloads);
            by_start_and_op.insert((execution.start_ns, profile.workloads[id].op), id);
        }
    }
    add_to_spans(profile, &by_start_and_op);
}

/// An op that only chooses others, as `aten::linear` does, hands its workload to the first of them that is of its kind.
fn add_to_spans(profile: &mut Recording, by_start_and_op: &HashMap<(Option<u64>, Symbol), WorkloadId>) {
    let mut ops: Vec<&mut Span> = profile.spans.iter_mut().filter(|span| span.kind == SpanKind::Op).collect();
    ops.sort_by_key(|span| (span.track, span.start_ns, Reverse(span.duration_ns)));
    let mut unplaced: Option<Span> = None;
    for span in ops {
        let op = &profile.strings[span.name];
        if let Some(id) = by_start_and_op.get(&(Some(span.start_ns), span.name)) {
            unplaced = Some(Span { workload: Some(*id), ..*span });
        }
        let Some(outer) = unplaced.filter(|outer| outer.track == span.track && span.start_ns <= outer.end_ns()) else {
            continue;
        };
        let category = outer.workload.and_then(|id| profile.workloads[id].category);
        let does_the_work = work::owns_inner_work(op) && work::category_of(op) == category;
        if does_the_work || profile.format != Format::Kineto {
            if span.workload.is_none_or(|id| profile.workloads[id].flops.is_none()) {
                span.workload = outer.workload;
            }
            unplaced = None;
        }
    }
}
