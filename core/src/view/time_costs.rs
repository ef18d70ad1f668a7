//! Where a report's time went: the costliest kernels, ops, runtime calls and nodes, and an accelerator's idle gaps.

use super::{Breakdown, BreakdownPart, PartCount, Selection, Tab, Target};
use crate::report::{Gap, NodeTime, Time, TimedOn};
use crate::units::format_ns;
use std::cmp::Reverse;

const NAME_HEADING: &str = "Name";

/// A runtime call stands out if it takes at least one part in this many of the run.
const NOTABLE_CALL_PARTS: u64 = 10;

/// Kernels overlap, on one device and across several, so their shares are of their sum and not of the busy time.
pub(super) fn kernels(time: &Time) -> Breakdown {
    let kernel_ns = time.kernel_ns.unwrap_or(0);
    let mut title = format!("Costliest kernels, of {} in all", format_ns(kernel_ns));
    if time.devices.len() > 1 {
        title += &format!(" on {} devices", time.devices.len());
    }
    if time.devices.iter().any(|device| device.left_over_ns > 0) {
        title += ", without the left-over work";
    }
    let mut parts = Vec::new();
    for kernel in time.top_kernels.iter().filter(|kernel| kernel.count > kernel.left_over_count) {
        let part = BreakdownPart::new(&kernel.name, kernel.own_ns()).out_of(kernel_ns);
        let name = kernel.short_name.clone().unwrap_or_else(|| kernel.name.clone());
        let note = kernel.op.clone().filter(|op| *op != kernel.name).unwrap_or_default();
        parts.push(BreakdownPart { name, note, count: PartCount::Runs(kernel.count - kernel.left_over_count), ..part });
    }
    parts.sort_by_key(|part| Reverse(part.amount));
    Breakdown::of_time(title, NAME_HEADING, parts)
}

pub(super) fn ops(time: &Time) -> Breakdown {
    let op_ns = time.op_ns.unwrap_or(0);
    let extent = if time.devices.is_empty() { "in all" } else { "on the host" };
    let mut parts = Vec::new();
    for op in &time.top_ops {
        let part = BreakdownPart::new(&op.name, op.self_ns).out_of(op_ns);
        parts.push(BreakdownPart { count: PartCount::Runs(op.count), ..part });
    }
    Breakdown::of_time(format!("Costliest ops, of {} {extent}", format_ns(op_ns)), NAME_HEADING, parts)
}

pub(super) fn runtime_calls(time: &Time) -> Breakdown {
    let all_calls_ns = time.runtime_call_ns.unwrap_or(0);
    let mut parts = Vec::new();
    for call in &time.top_runtime_calls {
        let part = BreakdownPart::new(&call.name, call.total_ns).out_of(all_calls_ns);
        parts.push(BreakdownPart { count: PartCount::Runs(call.count), ..part });
    }
    let title = format!("Costliest runtime calls, of {} on the host", format_ns(all_calls_ns));
    Breakdown::of_time(title, NAME_HEADING, parts)
}

/// Only the runtime calls that take a notable part of the host's time, or of the busiest device's if that is longer.
pub(super) fn notable_runtime_calls(time: &Time) -> Breakdown {
    let host_ns = time.op_ns.unwrap_or(0).saturating_add(time.runtime_call_ns.unwrap_or(0));
    let device_ns = time.gpu.as_ref().map_or(0, |device| device.busy_ns + device.idle_ns);
    let mut calls = runtime_calls(time);
    calls.parts.retain(|part| part.amount > host_ns.max(device_ns) / NOTABLE_CALL_PARTS);
    calls
}

pub(super) fn nodes(time: &Time) -> Breakdown {
    // Where there are kernels, some nodes have the time of those and others the host's, which make up no one whole.
    let whole_ns = if time.devices.is_empty() { time.op_ns.unwrap_or(0) } else { 0 };
    let mut parts = Vec::new();
    for node in &time.top_nodes {
        let note = node_note(time, node);
        let count = node.count.map_or(PartCount::LongestRun, PartCount::Runs);
        parts.push(BreakdownPart { count, note, ..BreakdownPart::new(&node.name, node.total_ns).out_of(whole_ns) });
    }
    Breakdown::of_time("Costliest nodes".to_owned(), NAME_HEADING, parts)
}

fn node_note(time: &Time, node: &NodeTime) -> String {
    let mut notes = Vec::new();
    if !time.devices.is_empty()
        && let Some(place) = node.timed_on
    {
        notes.push(time_kind(place).to_owned());
    }
    let in_step = if time.steps.is_some() { " in a step" } else { "" };
    match node.slack_ns {
        None => {}
        Some(0) => notes.push("on the critical path".to_owned()),
        Some(slack_ns) => notes.push(format!("{} of slack{in_step}", format_ns(slack_ns))),
    }
    notes.join(", ")
}

pub(super) fn time_kind(place: TimedOn) -> &'static str {
    match place {
        TimedOn::Host => "host time",
        TimedOn::Device => "kernel time",
    }
}

pub(super) fn gap_target(gap: &Gap) -> Target {
    let end_ns = gap.start_ns.saturating_add(gap.duration_ns);
    let selection = Some(Selection::Gap { start_ns: gap.start_ns, end_ns });
    Target { selection, around_ns: Some([gap.start_ns, end_ns]), ..Target::tab(Tab::Time) }
}
