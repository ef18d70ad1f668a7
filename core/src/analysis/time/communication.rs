//! The time that a process spends in collectives, on an accelerator or on the host.

use super::collectives::{self, CollectiveRun};
use super::covered::CoveredTime;
use super::steps::step_at;
use super::work::DeviceWork;
use crate::Recording;
use crate::analysis::Analysis;
use crate::analysis::results::Communication;
use crate::frameworks::gpu_libraries;
use crate::recording::SpanId;
use crate::statistics::typical_of_steps;

/// The collectives of the accelerator that communicates most, or else those of the host. Returns `None` if there are
/// none.
pub(super) fn communication(analysis: Analysis, devices: &[DeviceWork], rows: usize) -> Option<Communication> {
    let recording = analysis.recording;
    let on_devices = devices.iter().map(on_device).filter(|runs| covered_ns(runs) > 0);
    let on_device = on_devices.max_by_key(|runs| covered_ns(runs));
    let is_on_host = on_device.is_none();
    let runs = on_device.unwrap_or_else(|| on_host(recording));
    let total_ns = covered_ns(&runs);
    if total_ns == 0 {
        return None;
    }
    let described = collectives::describe(analysis, &runs);
    Some(Communication {
        total_ns,
        step_ns: typical_of_steps(&mut time_of_each_step(recording, &runs), total_ns),
        is_on_host,
        collectives: collectives::by_size(recording, &described, rows),
        series: collectives::series(recording, &described),
    })
}

fn on_device<'a>(device: &DeviceWork<'a>) -> Vec<CollectiveRun<'a>> {
    let mut runs = Vec::new();
    for work in device.iter().filter(|work| work.communicates && !work.is_left_over) {
        let issued_ns = work.launch.unwrap_or(work.span).start_ns;
        runs.push(CollectiveRun { span: work.span, request: work.span.link, issued_ns });
    }
    runs
}

fn on_host(recording: &Recording) -> Vec<CollectiveRun<'_>> {
    let mut is_collective_by_name = vec![None; recording.strings.rows().len()];
    let mut runs = Vec::new();
    for (index, span) in recording.spans.iter().enumerate() {
        if span.kind.is_on_gpu() || span.is_warm_up {
            continue;
        }
        let is_collective = *is_collective_by_name[span.name.index()]
            .get_or_insert_with(|| gpu_libraries::is_host_collective(&recording.strings[span.name]));
        if is_collective {
            runs.push(CollectiveRun { span, request: Some(SpanId::from_index(index)), issued_ns: span.start_ns });
        }
    }
    runs.sort_by_key(|run| run.span.start_ns);
    runs
}

/// The runs must be in order of their start.
fn covered_ns(runs: &[CollectiveRun]) -> u64 {
    let mut covered = CoveredTime::default();
    for run in runs {
        covered.add(run.span);
    }
    covered.total_ns
}

/// Warm-up is left out.
fn time_of_each_step(recording: &Recording, runs: &[CollectiveRun]) -> Vec<u64> {
    let mut by_step = vec![CoveredTime::default(); recording.steps.len()];
    for run in runs {
        if let Some(step) = step_at(&recording.steps, run.issued_ns) {
            by_step[step].add(run.span);
        }
    }
    let timed_steps = recording.steps.iter().zip(by_step).filter(|(step, _)| !step.is_warm_up);
    timed_steps.map(|(_, covered)| covered.total_ns).collect()
}
