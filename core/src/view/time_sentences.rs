//! A report's facts about time, in sentences. Each function returns `None` if the recording does not tell its fact.

use crate::report::{CriticalPath, GpuTime, Report, Steps, Time, TimedOn};
use crate::units::{format_ns, format_percent, format_plural};
use std::cmp::Reverse;

/// The host's own time for a step is mentioned if it differs from the step's by more than one part in this many.
const NOTABLE_DIFFERENCE_PARTS: u64 = 10;

/// Copies are mentioned if they take more than one part in this many of a device's busy time.
const NOTABLE_COPY_PARTS: u64 = 10;

/// A cause of idle time is mentioned if it accounts for more than one part in this many.
const NOTABLE_CAUSE_PARTS: u64 = 50;

pub(super) fn step_time(report: &Report) -> Option<String> {
    let steps = report.time.steps.as_ref()?;
    let mut text = format!("A step takes {}", format_ns(steps.median_ns));
    if steps.count > 1 {
        let fastest = format_ns(steps.fastest_ns);
        let slowest = format_ns(steps.slowest_ns);
        text += &format!(" (the median of {}, from {fastest} to {slowest})", steps.count);
    }
    text.push('.');
    if let Some(sentence) = host_step_time(&report.time, steps) {
        text += &format!(" {sentence}");
    }
    if let Some(step_ns) = report.coverage.as_ref().and_then(|coverage| coverage.unprofiled_step_ns) {
        text += &format!(" The later steps, which no profiler slowed down, take {}.", format_ns(step_ns));
    }
    if steps.warm_up_count > 0 {
        text += &format!(" Warm-up took {}, and counts for memory only.", format_ns(steps.warm_up_ns));
    }
    Some(text)
}

fn host_step_time(time: &Time, steps: &Steps) -> Option<String> {
    let noun = time.gpu.as_ref()?.noun();
    if steps.host_median_ns.abs_diff(steps.median_ns) <= steps.median_ns / NOTABLE_DIFFERENCE_PARTS {
        return None;
    }
    let host = format_ns(steps.host_median_ns);
    if steps.host_median_ns < steps.median_ns {
        Some(format!("The host runs ahead of the {noun}, and enqueues a step in {host}."))
    } else {
        Some(format!("On the host it lasts {host}, which includes a wait for the {noun}'s earlier work."))
    }
}

/// How one accelerator's time divides.
pub(super) fn device_time(time: &Time, device: &GpuTime) -> String {
    let busy = format_ns(device.busy_ns);
    let idle = format_ns(device.idle_ns);
    let mut text = format!("{} is busy for {busy} and idle for {idle}", time.subject_for(device));
    if let Some(causes) = idle_causes(device) {
        text += &format!(" ({causes})");
    }
    text.push('.');
    if device.left_over_ns > 0 {
        let left_over = format_ns(device.left_over_ns);
        text += &format!(" Of the busy time, {left_over} is left over from before the recording began.");
    }
    if device.copy_ns > device.busy_ns / NOTABLE_COPY_PARTS {
        text += &format!(" Copies take {}.", format_ns(device.copy_ns));
    }
    if device.communication_ns > 0 {
        text += &format!(
            " Communication takes {}, of which {} does not overlap with compute.",
            format_ns(device.communication_ns),
            format_ns(device.exposed_communication_ns)
        );
    }
    text
}

/// Writes the notable causes of a device's idle time, as in "80% data loading, 18% launch overhead".
fn idle_causes(device: &GpuTime) -> Option<String> {
    let mut parts = device.idle?.parts();
    parts.sort_by_key(|(_, part_ns)| Reverse(*part_ns));
    let mut causes = Vec::new();
    for (cause, part_ns) in parts {
        if part_ns > device.idle_ns / NOTABLE_CAUSE_PARTS {
            causes.push(format!("{} {cause}", format_percent(part_ns as f64 / device.idle_ns as f64)));
        }
    }
    if causes.is_empty() { None } else { Some(causes.join(", ")) }
}

pub(super) fn host_communication(report: &Report) -> Option<String> {
    let communication = report.time.communication.as_ref()?;
    if !communication.is_on_host {
        return None;
    }
    let amount = match report.time.steps {
        Some(_) => format!("{} of a step", format_ns(communication.step_ns)),
        None => format_ns(communication.total_ns),
    };
    Some(format!("Collectives on the host take {amount}, which includes waiting for other ranks."))
}

pub(super) fn critical_path(report: &Report) -> Option<String> {
    let path = report.time.critical_path.as_ref()?;
    let extent = if report.time.steps.is_some() { "a step" } else { "one run" };
    let mut text = format!(
        "The critical path of {extent} has {} and takes {}, while all nodes together take {} ({}).",
        format_plural(path.nodes.len() as u64, "node"),
        format_ns(path.length_ns),
        format_ns(path.all_nodes_ns),
        path.basis
    );
    if report.time.gpu.is_some() {
        text += &match (time_on(path, TimedOn::Device), time_on(path, TimedOn::Host)) {
            (_, 0) => " The path is all kernel time.".to_owned(),
            (kernel_ns, host_ns) => format!(
                " Of the path, {} is kernel time, and {} is host time in ops that launch nothing.",
                format_ns(kernel_ns),
                format_ns(host_ns)
            ),
        };
    }
    Some(text)
}

fn time_on(path: &CriticalPath, place: TimedOn) -> u64 {
    let nodes = path.nodes.iter().filter(|node| node.timed_on == Some(place));
    nodes.map(|node| node.total_ns).fold(0, u64::saturating_add)
}
