//! The time that a process spends in collectives, on an accelerator or on the host.

use super::covered::CoveredTime;
use super::steps::step_at;
use super::work::DeviceWork;
use crate::Recording;
use crate::analysis::results::Communication;
use crate::frameworks::gpu_libraries;
use crate::recording::Span;

/// One run of a collective.
struct Collective<'a> {
    span: &'a Span,
    /// When the host asked for it, which tells its step.
    issued_ns: u64,
}

/// The collectives of the accelerator that communicates most, or else those of the host. Returns `None` if there are
/// none.
pub(super) fn communication(recording: &Recording, devices: &[DeviceWork]) -> Option<Communication> {
    let on_devices = devices.iter().filter_map(|device| summarise(recording, on_device(device), false));
    on_devices.max_by_key(|summary| summary.total_ns).or_else(|| summarise(recording, on_host(recording), true))
}

fn on_device<'a>(device: &DeviceWork<'a>) -> Vec<Collective<'a>> {
    let collectives = device.iter().filter(|work| work.communicates && !work.is_left_over);
    collectives
        .map(|work| Collective { span: work.span, issued_ns: work.launch.unwrap_or(work.span).start_ns })
        .collect()
}

fn on_host(recording: &Recording) -> Vec<Collective<'_>> {
    let mut is_collective_by_name = vec![None; recording.strings.rows().len()];
    let mut collectives = Vec::new();
    for span in recording.spans.iter().filter(|span| !span.kind.is_on_gpu() && !span.is_warm_up) {
        let is_collective = *is_collective_by_name[span.name.index()]
            .get_or_insert_with(|| gpu_libraries::is_host_collective(&recording.strings[span.name]));
        if is_collective {
            collectives.push(Collective { span, issued_ns: span.start_ns });
        }
    }
    collectives.sort_by_key(|collective| collective.span.start_ns);
    collectives
}

/// The collectives must be in order of their start.
fn summarise(recording: &Recording, collectives: Vec<Collective>, is_on_host: bool) -> Option<Communication> {
    let mut all = CoveredTime::default();
    let mut by_step = vec![CoveredTime::default(); recording.steps.len()];
    for collective in collectives {
        all.add(collective.span);
        if let Some(step) = step_at(&recording.steps, collective.issued_ns) {
            by_step[step].add(collective.span);
        }
    }
    if all.total_ns == 0 {
        return None;
    }

    let timed_steps = recording.steps.iter().zip(by_step).filter(|(step, _)| !step.is_warm_up);
    let steps_ns: Vec<u64> = timed_steps.map(|(_, covered)| covered.total_ns).collect();
    let mean_ns = all.total_ns / steps_ns.len().max(1) as u64;
    // Ranks start their profilers at different moments, which the first collective pays for, so the median tells more.
    // It is 0 where gradients are accumulated over several steps.
    let step_ns = match median(steps_ns) {
        None | Some(0) => mean_ns,
        Some(median_ns) => median_ns,
    };
    Some(Communication { total_ns: all.total_ns, step_ns, is_on_host, collectives: Vec::new(), series: Vec::new() })
}

fn median(mut values: Vec<u64>) -> Option<u64> {
    values.sort_unstable();
    let upper = *values.get(values.len() / 2)?;
    let lower = values[(values.len() - 1) / 2];
    Some(lower.midpoint(upper))
}
