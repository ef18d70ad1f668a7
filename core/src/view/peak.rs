//! The peaks of a report in words.

use super::sentences;
use crate::Basis;
use crate::report::{Live, Memory, Phase, Report, Role};
use crate::units::format_bytes;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

const MAX_OTHER_DEVICES: usize = 8;
const MAX_PHASES: usize = 8;
/// A role with less than this fraction of the live bytes is left out of a one-line summary.
const NEGLIGIBLE_ROLE_DIVISOR: u64 = 1000;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeakSummary {
    pub title: String,
    pub figures: Vec<PeakFigure>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeakFigure {
    /// `requested`, `allocated` or `reserved`.
    pub kind: String,
    pub meaning: String,
    pub bytes: u64,
    pub basis: Basis,
}

impl PeakSummary {
    pub(super) fn of(memory: &Memory) -> Self {
        let mut figures = Vec::new();
        let mut add_if_known = |kind: &str, meaning: &str, bytes: Option<u64>, basis: Option<Basis>| {
            if let (Some(bytes), Some(basis)) = (bytes, basis) {
                figures.push(PeakFigure { kind: kind.to_owned(), meaning: meaning.to_owned(), bytes, basis });
            }
        };
        let peak = memory.peak;
        add_if_known("requested", "what the program asked for", peak.requested_bytes, Some(memory.basis));
        add_if_known("allocated", "the whole blocks it was given", peak.allocated_bytes, memory.allocated_basis);
        add_if_known("reserved", "taken from the device, cache included", peak.reserved_bytes, memory.reserved_basis);
        let mut title = format!("Peak on {}, {}", memory.device, sentences::moment(memory, memory.peak_at));
        if let Some(phase) = &memory.peak_phase {
            title += &format!(", in the phase \"{phase}\"");
        }
        Self { title, figures }
    }
}

/// A phrase that says which moment `live_at_peak` is of. Without a peak, no title above it names the device.
pub(super) fn when(memory: &Memory) -> String {
    if memory.has_peak() {
        return "at the peak".to_owned();
    }
    format!("on {} {}", memory.device, sentences::moment(memory, memory.peak_at))
}

/// The peak of each phase, in one line. Of many phases it lists the highest. Returns `None` if there are none.
pub(super) fn phase_peaks(memory: &Memory) -> Option<String> {
    if memory.phases.is_empty() {
        return None;
    }
    let shown = highest_phases(memory);
    let describe = |phase: &&Phase| format!("{} {}", phase.name, format_bytes(phase.peak.in_use().unwrap_or(0)));
    let mut peaks: Vec<String> = shown.iter().map(describe).collect();
    if memory.phases.len() > shown.len() {
        peaks.push(format!("{} more", memory.phases.len() - shown.len()));
    }
    Some(peaks.join(", "))
}

/// As many of the phases as one line has room for, in their own order.
pub(super) fn highest_phases(memory: &Memory) -> Vec<&Phase> {
    let mut numbered: Vec<(usize, &Phase)> = memory.phases.iter().enumerate().collect();
    numbered.sort_by_key(|(_, phase)| Reverse(phase.peak.in_use()));
    numbered.truncate(MAX_PHASES);
    numbered.sort_by_key(|(number, _)| *number);
    numbered.into_iter().map(|(_, phase)| phase).collect()
}

/// The live bytes by role, in one line. Returns `None` if no role was recognised.
pub(super) fn roles_in_brief(live: &Live) -> Option<String> {
    if live.roles.iter().all(|role| matches!(role.role, Role::Unknown | Role::Temporaries)) {
        return None;
    }
    let is_partly_measured = live.roles.iter().any(|role| role.basis == Basis::Measured);
    let basis = if is_partly_measured { "partly estimated" } else { "estimated" };
    let notable = live.roles.iter().filter(|role| role.bytes >= live.bytes / NEGLIGIBLE_ROLE_DIVISOR);
    let amounts: Vec<String> = notable.map(|role| format!("{} {}", format_bytes(role.bytes), role.role)).collect();
    Some(format!("{} ({basis})", amounts.join(", ")))
}

/// The peaks of the devices that are not shown, the most urgent first. Returns `None` if there is no other device.
pub(super) fn other_peaks(report: &Report, shown_device: usize) -> Option<String> {
    let mut others: Vec<&Memory> = report.memory.iter().collect();
    others.remove(shown_device);
    if others.is_empty() {
        return None;
    }
    others.sort_by_key(|memory| Reverse((memory.fatal_failure().is_some(), memory.most_bytes_seen())));

    let mut peaks = Vec::new();
    for memory in others.iter().take(MAX_OTHER_DEVICES) {
        let failure = if memory.fatal_failure().is_none() { "" } else { " (ran out)" };
        peaks.push(format!("{} {}{failure}", memory.device, format_bytes(memory.most_bytes_seen())));
    }
    if others.len() > MAX_OTHER_DEVICES {
        peaks.push(format!("{} more", others.len() - MAX_OTHER_DEVICES));
    }
    Some(peaks.join(", "))
}
