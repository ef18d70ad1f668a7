//! How long each step takes. The host only enqueues an accelerator's work, and may be several steps ahead of it.

use super::work::DeviceWork;
use crate::Recording;
use crate::analysis::results::Steps;
use crate::recording::{RecordedStep, Span, SpanKind, Symbol};
use crate::statistics::median;
use hashbrown::HashMap;

/// Kernels without launches are shared out among the steps only if this much of their time repeats in every step.
const LEAST_REPEATING_SHARE: f64 = 0.9;

/// When the accelerators finish the work around one step.
#[derive(Clone, Copy, Default)]
struct DeviceEnds {
    /// The end of all that was launched before the step began.
    earlier_ns: u64,
    /// The end of what the step launched, if it launched anything.
    own_ns: Option<u64>,
}

/// The position of the step during which the host was at `time_ns`.
pub(super) fn step_at(steps: &[RecordedStep], time_ns: u64) -> Option<usize> {
    StepFinder::new(steps).step_at(time_ns)
}

/// Finds the steps of many times, which is fastest if they mostly follow each other.
pub(super) struct StepFinder<'a> {
    steps: &'a [RecordedStep],
    /// How many steps had begun by the time that was last asked about.
    begun_count: usize,
}

impl<'a> StepFinder<'a> {
    pub(super) fn new(steps: &'a [RecordedStep]) -> Self {
        Self { steps, begun_count: 0 }
    }

    pub(super) fn step_at(&mut self, time_ns: u64) -> Option<usize> {
        let has_begun = |step: &RecordedStep| step.start_ns <= time_ns;
        let (earlier, later) = self.steps.split_at(self.begun_count);
        if !earlier.last().is_none_or(has_begun) || later.first().is_some_and(has_begun) {
            self.begun_count = self.steps.partition_point(has_begun);
        }
        let position = self.begun_count.checked_sub(1)?;
        if time_ns < host_end_ns(&self.steps[position]) { Some(position) } else { None }
    }
}

fn host_end_ns(step: &RecordedStep) -> u64 {
    step.start_ns.saturating_add(step.duration_ns)
}

/// The length of each of the recording's steps: from when the host has begun it and the accelerators have finished all
/// earlier work, until both have finished it.
pub(super) fn durations_ns(recording: &Recording, devices: &[DeviceWork]) -> Vec<u64> {
    let ends = device_ends(&recording.steps, devices);
    let waits_ns = waits_for_earlier_work_ns(recording, &ends);
    let mut durations_ns = Vec::with_capacity(ends.len());
    for ((step, ends), wait_ns) in recording.steps.iter().zip(ends).zip(waits_ns) {
        let Some(own_end_ns) = ends.own_ns else {
            durations_ns.push(step.duration_ns);
            continue;
        };
        let start_ns = step.start_ns.max(ends.earlier_ns);
        let end_ns = host_end_ns(step).max(own_end_ns);
        // The host's own work may overlap with the step before, but no step can be shorter than it.
        let host_work_ns = step.duration_ns.saturating_sub(wait_ns);
        durations_ns.push(end_ns.saturating_sub(start_ns).max(host_work_ns));
    }
    durations_ns
}

fn device_ends(steps: &[RecordedStep], devices: &[DeviceWork]) -> Vec<DeviceEnds> {
    let mut ends = vec![DeviceEnds::default(); steps.len()];
    if steps.is_empty() {
        return ends;
    }
    let mut add = |launch_ns: Option<u64>, span: &Span| {
        if let Some(own) = launch_ns.and_then(|launch_ns| step_at(steps, launch_ns)) {
            ends[own].own_ns = ends[own].own_ns.max(Some(span.end_ns()));
        }
        let next = steps.partition_point(|step| Some(step.start_ns) <= launch_ns);
        if let Some(next) = ends.get_mut(next) {
            next.earlier_ns = next.earlier_ns.max(span.end_ns());
        }
    };
    for device in devices {
        for work in device.iter().filter(|work| work.launch.is_some() || work.is_left_over) {
            add(work.launch.map(|launch| launch.start_ns), work.span);
        }
        for (step, kernel) in last_kernels_by_repetition(steps, device).unwrap_or_default() {
            add(Some(step.start_ns), kernel);
        }
    }

    let mut earlier_ns = 0;
    for step_ends in &mut ends {
        earlier_ns = step_ends.earlier_ns.max(earlier_ns);
        step_ends.earlier_ns = earlier_ns;
    }
    ends
}

/// How often a kernel runs, and how many of those runs have been given to a step.
#[derive(Default)]
struct KernelRuns {
    count: usize,
    total_ns: u64,
    assigned: usize,
}

/// Finds the last kernel of each step where the source has no launches, as in XLA's profiles. Every step runs the same
/// kernels, so each gets an equal share of a kernel's runs. Returns `None` if the kernels do not divide that way.
fn last_kernels_by_repetition<'a>(
    steps: &'a [RecordedStep],
    device: &DeviceWork<'a>,
) -> Option<Vec<(&'a RecordedStep, &'a Span)>> {
    let steps: Vec<&RecordedStep> = steps.iter().filter(|step| !step.is_warm_up).collect();
    if steps.len() < 2 || device.iter().any(|work| work.launch.is_some()) {
        return None;
    }
    let kernels = || device.iter().map(|work| work.span).filter(|span| span.kind == SpanKind::Kernel);
    let mut runs_by_name = HashMap::<Symbol, KernelRuns>::new();
    for kernel in kernels() {
        let runs = runs_by_name.entry(kernel.name).or_default();
        runs.count += 1;
        runs.total_ns = runs.total_ns.saturating_add(kernel.duration_ns);
    }
    let all_ns: f64 = runs_by_name.values().map(|runs| runs.total_ns as f64).sum();
    runs_by_name.retain(|_, runs| runs.count.is_multiple_of(steps.len()));
    let repeating_ns: f64 = runs_by_name.values().map(|runs| runs.total_ns as f64).sum();
    if repeating_ns < all_ns * LEAST_REPEATING_SHARE {
        return None;
    }

    let mut last_kernels: Vec<Option<&Span>> = vec![None; steps.len()];
    for kernel in kernels() {
        let Some(runs) = runs_by_name.get_mut(&kernel.name) else { continue };
        let position = runs.assigned / (runs.count / steps.len());
        runs.assigned += 1;
        if kernel.start_ns < steps[position].start_ns {
            return None;
        }
        if last_kernels[position].is_none_or(|last| kernel.end_ns() > last.end_ns()) {
            last_kernels[position] = Some(kernel);
        }
    }
    steps.into_iter().zip(last_kernels).map(|(step, kernel)| Some((step, kernel?))).collect()
}

/// For each step, the host's time in runtime calls while earlier work still runs. That is where the host waits for it.
fn waits_for_earlier_work_ns(recording: &Recording, ends: &[DeviceEnds]) -> Vec<u64> {
    let mut waits_ns = vec![0u64; ends.len()];
    for call in recording.spans.iter().filter(|span| span.kind == SpanKind::Launch) {
        if let Some(step) = step_at(&recording.steps, call.start_ns) {
            let wait_ns = call.self_ns.min(ends[step].earlier_ns.saturating_sub(call.start_ns));
            waits_ns[step] = waits_ns[step].saturating_add(wait_ns);
        }
    }
    waits_ns
}

/// Returns `None` if the recording marks no steps outside warm-up.
pub(super) fn summarise(recording: &Recording, devices: &[DeviceWork]) -> Option<Steps> {
    let mut timed_ns = Vec::new();
    let mut host_ns = Vec::new();
    let mut warm_up_count = 0;
    let mut warm_up_ns = 0u64;
    for (step, duration_ns) in recording.steps.iter().zip(durations_ns(recording, devices)) {
        if step.is_warm_up {
            warm_up_count += 1;
            warm_up_ns = warm_up_ns.saturating_add(duration_ns);
        } else {
            timed_ns.push(duration_ns);
            host_ns.push(step.duration_ns);
        }
    }
    Some(Steps {
        count: timed_ns.len() as u64,
        median_ns: median(&mut timed_ns)?,
        fastest_ns: *timed_ns.iter().min()?,
        slowest_ns: *timed_ns.iter().max()?,
        host_median_ns: median(&mut host_ns)?,
        warm_up_count,
        warm_up_ns,
    })
}
