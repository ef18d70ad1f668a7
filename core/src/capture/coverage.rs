//! Works out which parts of a run its recording covers.

use super::blocks::BlockList;
use super::notes::{Notes, ProfilerWindow};
use crate::recording::{Coverage, MemoryCoverage, Recording, WarningKind, levels};
use crate::statistics::median;
use std::collections::BTreeMap;

/// Equal steps get blocks that are rounded differently, so their peaks differ by up to one part in this many.
const ROUNDING_PARTS: u64 = 200;

const LEAST_COVERED_FIRST: [MemoryCoverage; 4] =
    [MemoryCoverage::Latest, MemoryCoverage::BetweenSteps, MemoryCoverage::PeakAndLatest, MemoryCoverage::WholeRun];

/// What is known of one device's whole run, before its sources are merged.
#[derive(Clone, Copy, Default)]
pub(super) struct DeviceExtent {
    /// From this Unix time on, no event is missing. It is 0 if none is missing at all.
    pub(super) complete_since_ns: u64,
    /// The highest allocated bytes of the whole run.
    peak_bytes: Option<u64>,
    pub(super) is_sampled: bool,
}

/// The devices that have more than a profile.
#[derive(Default)]
pub(super) struct Extents(pub(super) BTreeMap<String, DeviceExtent>);

impl Extents {
    pub(super) fn add_blocks(&mut self, blocks: &BlockList, tracked: &Recording) {
        for device in &blocks.devices {
            let Some(memory) = tracked.memory.iter().find(|memory| memory.device == device.name) else { continue };
            let extent = DeviceExtent {
                complete_since_ns: device.complete_since_ns,
                peak_bytes: Some(levels::peak(memory).level.allocated),
                is_sampled: device.is_sampled,
            };
            self.0.insert(device.name.clone(), extent);
        }
    }

    pub(super) fn add_history(&mut self, history: &Recording) {
        for memory in &history.memory {
            let is_about_device = |warning: &&crate::Warning| warning.applies_to(Some(&memory.device));
            let mut warnings = history.warnings().iter().filter(is_about_device);
            let starts_late = warnings.any(|warning| warning.is(WarningKind::HistoryStartsLate));
            let start_ns = history.origin_unix_ns.unwrap_or(0) + memory.time_ns(None).unwrap_or(0);

            let extent = self.0.entry(memory.device.clone()).or_default();
            if starts_late || extent.complete_since_ns > 0 {
                extent.complete_since_ns = start_ns;
            }
        }
    }

    /// The recording's time from which every device has all its events, and at least one has any.
    pub(super) fn complete_from_ns(&self, recording: &Recording) -> u64 {
        let unix_ns = self.0.values().map(|extent| extent.complete_since_ns).max().unwrap_or(0);
        let first_event_ns = recording.memory.iter().filter_map(|memory| memory.time_ns(None)).min().unwrap_or(0);
        first_event_ns.max(unix_ns.saturating_sub(recording.origin_unix_ns.unwrap_or(unix_ns)))
    }

    /// The coverage of the device that is covered least.
    fn least_coverage(&self, recording: &Recording) -> MemoryCoverage {
        let coverages: Vec<_> = self.0.iter().map(|(device, extent)| extent.coverage(device, recording)).collect();
        let least = LEAST_COVERED_FIRST.into_iter().find(|coverage| coverages.contains(coverage));
        least.unwrap_or(MemoryCoverage::WhileProfiled)
    }

    /// A history's own warning says that an earlier peak cannot be seen, which the tracker knows better.
    pub(super) fn withdraw_warnings(&self, recording: &mut Recording) {
        for (device, extent) in &self.0 {
            if extent.peak_bytes.is_some() {
                recording.warnings.remove(device, &[WarningKind::HistoryStartsLate]);
            }
        }
    }
}

impl DeviceExtent {
    fn coverage(self, device: &str, recording: &Recording) -> MemoryCoverage {
        if self.is_sampled {
            MemoryCoverage::BetweenSteps
        } else if self.complete_since_ns == 0 {
            MemoryCoverage::WholeRun
        } else if self.peak_bytes.is_none() || self.higher_peak_bytes(device, recording).is_some() {
            MemoryCoverage::Latest
        } else {
            MemoryCoverage::PeakAndLatest
        }
    }

    /// The whole run's peak, if the recording no longer reaches back to it.
    fn higher_peak_bytes(self, device: &str, recording: &Recording) -> Option<u64> {
        let memory = recording.memory.iter().find(|memory| memory.device == device)?;
        let shown_bytes = levels::peak(memory).level.allocated;
        let is_higher = self.peak_bytes? > shown_bytes + shown_bytes / ROUNDING_PARTS;
        if is_higher && self.complete_since_ns > 0 { self.peak_bytes } else { None }
    }
}

pub(super) fn coverage(
    recording: &Recording,
    notes: &Notes,
    window: Option<&ProfilerWindow>,
    extents: &Extents,
) -> Coverage {
    let timed = window.filter(|window| !window.steps.is_empty());
    let higher_peaks = extents.0.iter().filter_map(|(device, extent)| extent.higher_peak_bytes(device, recording));
    Coverage {
        memory: extents.least_coverage(recording),
        higher_peak_bytes: higher_peaks.max(),
        steps: notes.step_count,
        has_time: window.is_some(),
        first_timed_step: timed.map(|window| window.first_step),
        last_timed_step: timed.map(|window| (window.first_step + window.steps.len() as u64).saturating_sub(1)),
        unprofiled_step_ns: unprofiled_step_ns(notes),
    }
}

/// The median of the steps that began after the last window had closed.
fn unprofiled_step_ns(notes: &Notes) -> Option<u64> {
    let last_window = notes.windows.last()?;
    let profiled_until_ns = last_window.closed_ns.or(last_window.steps.last().map(|step| step.end_ns))?;
    let later_steps = notes.steps.iter().skip(1).filter(|step| step.start_ns > profiled_until_ns);
    let mut durations_ns: Vec<u64> = later_steps.map(|step| step.end_ns.saturating_sub(step.start_ns)).collect();
    median(&mut durations_ns)
}
