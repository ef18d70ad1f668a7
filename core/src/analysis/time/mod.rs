//! Where the time went: by step, by device, by op, by kernel and by graph node.
//!
//! [`DeviceWork`] sorts and classifies each accelerator's work once, and the other analyses here start from it.

pub(crate) mod calls;
mod categories;
mod collectives;
mod communication;
mod covered;
pub(crate) mod critical_path;
mod devices;
mod gaps;
mod host;
mod idle;
mod intervals;
mod loading;
mod nodes;
pub(crate) mod roofline;
mod steps;
mod syncs;
mod totals;
pub(crate) mod unfused_attention;
mod work;

use super::Analysis;
use super::results::{CategoryTime, GpuTime, NodeTime, OpTime, Steps, Time, TimedOn};
use crate::Recording;
use crate::cards::Card;
use crate::cost::LocalCostModel;
use crate::graph::NodeId;
use crate::recording::{SpanId, SpanKind};
use calls::TimedCalls;
use critical_path::Schedule;
use std::cmp::Reverse;
use totals::TimeByName;
use work::DeviceWork;

/// The lists of the costliest ops, kernels, runtime calls and nodes are cut after `rows` entries.
pub(crate) fn time(analysis: Analysis, rows: usize) -> Time {
    let recording = analysis.recording;
    let costs = LocalCostModel::from_recording(recording);
    let schedule = Schedule::of(recording, &costs);
    let work = DeviceWork::of_each_device(recording);
    let mut host = host::HostWaits::of(recording, &work);
    let devices: Vec<GpuTime> = devices::of_each(recording, &work, &mut host);
    let busiest = devices.iter().min_by_key(|device| Reverse(device.busy_ns)).cloned();

    let ops = TimeByName::on_host(recording, SpanKind::Op);
    let runtime_calls = TimeByName::on_host(recording, SpanKind::Launch);
    let kernels = TimeByName::of_kernels(recording, &work);
    Time {
        steps: steps::summarise(recording, &work),
        op_ns: ops.own_ns(),
        runtime_call_ns: runtime_calls.own_ns(),
        kernel_ns: kernels.own_ns(),
        gpu_busy_ns: busiest.as_ref().map(|device| device.busy_ns),
        gpu: busiest,
        devices,
        communication: communication::communication(analysis, &work, rows),
        critical_path: schedule.as_ref().and_then(|schedule| schedule.describe(recording)),
        top_ops: top_ops(ops, rows),
        top_runtime_calls: runtime_calls.costliest(rows),
        top_kernels: totals::describe_kernels(analysis, kernels.costliest(rows)),
        top_nodes: top_nodes(recording, &costs, schedule.as_ref(), rows),
        categories: Vec::new(),
        top_op_shapes: Vec::new(),
        top_modules: Vec::new(),
        roofline: None,
        syncs: syncs::by_line(analysis, &host, rows),
        data_loading: loading::data_loading(recording, &host),
    }
}

/// Adds what the timed work computes, and how that compares with the card.
pub(crate) fn add_work(time: &mut Time, analysis: Analysis, calls: &TimedCalls, card: Option<&Card>, rows: usize) {
    let recording = analysis.recording;
    time.categories = categories::categories(calls);
    time.top_op_shapes = roofline::op_shapes(&calls.groups[..rows.min(calls.groups.len())], card);
    time.top_modules = categories::modules(analysis, calls, rows);
    time.roofline = if recording.workloads.of_step.is_empty() {
        roofline::of_timed_step(recording, calls, card, time.step_or_whole_ns())
    } else {
        roofline::of_counted_step(recording, card)
    };
}

/// The time of each kind of work, the costliest first.
pub(crate) fn categories(analysis: Analysis) -> Vec<CategoryTime> {
    categories::categories(&TimedCalls::of(analysis))
}

/// Every span in which the host waits for a device, in order of time.
pub(crate) fn sync_spans(recording: &Recording) -> Vec<SpanId> {
    let host = host::HostWaits::of(recording, &DeviceWork::of_each_device(recording));
    host.syncs.iter().map(|sync| sync.id).collect()
}

/// How long the steps took. Returns `None` if the recording marks none outside warm-up.
pub(crate) fn steps(recording: &Recording) -> Option<Steps> {
    steps::summarise(recording, &DeviceWork::of_each_device(recording))
}

/// How long each of the recording's steps took, the accelerators' work included.
pub(crate) fn step_durations_ns(recording: &Recording) -> Vec<u64> {
    steps::durations_ns(recording, &DeviceWork::of_each_device(recording))
}

fn top_ops(ops: TimeByName, rows: usize) -> Vec<OpTime> {
    ops.costliest(rows).into_iter().map(|op| OpTime { name: op.name, count: op.count, self_ns: op.total_ns }).collect()
}

/// The `rows` nodes that took the longest.
fn top_nodes(recording: &Recording, costs: &LocalCostModel, schedule: Option<&Schedule>, rows: usize) -> Vec<NodeTime> {
    let Some(graph) = recording.graph() else { return Vec::new() };
    if recording.is_untimed {
        return Vec::new();
    }
    let mut executed: Vec<_> = graph.iter_ops().filter_map(|(id, _)| Some((id, costs.node(id)?))).collect();
    executed.sort_by_cached_key(|(id, cost)| (Reverse(cost.total_ns()), graph.node(*id).name));
    executed.truncate(rows);
    let places = nodes::timed_on(recording, executed.iter().map(|(id, _)| *id));

    let mut top = Vec::new();
    for (id, cost) in executed {
        top.push(NodeTime {
            name: graph.node(id).name.to_owned(),
            count: if recording.has_every_execution { Some(cost.count()) } else { None },
            total_ns: cost.total_ns(),
            timed_on: places.get(&id).copied(),
            slack_ns: schedule.and_then(|schedule| schedule.slack_ns(id)),
        });
    }
    top
}

/// Where one node's time was measured, if the recording shows it.
pub(crate) fn node_timed_on(recording: &Recording, node: NodeId) -> Option<TimedOn> {
    nodes::timed_on(recording, std::iter::once(node)).remove(&node)
}
