//! The marks under the timeline: an accelerator's longest idle gaps, and the host's waits for a device.

use super::bars::TimeScale;
use crate::Recording;
use crate::recording::SpanId;
use crate::report::{Gap, GpuTime, Time};
use crate::units::{format_ns, format_plural};
use crate::view::op_costs::span_target;
use crate::view::time_costs::gap_target;
use crate::view::{Tab, Target, Window};
use serde::{Deserialize, Serialize};

/// Marks that begin within this many columns of each other become one.
const MIN_MARK_COLUMNS: f32 = 4.0;

/// The marks that lie in one window. A kind that the recording does not have at all is `None`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitMarks {
    pub gaps: Option<Vec<WaitMark>>,
    pub syncs: Option<Vec<WaitMark>>,
}

/// One wait, or several that lie close together. Its edges are in columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WaitMark {
    pub left: f32,
    pub right: f32,
    pub label: String,
    pub target: Target,
}

/// All of a recording's waits. Each list is in order of time.
pub(crate) struct Waits {
    gaps: Vec<Wait>,
    syncs: Vec<Wait>,
}

struct Wait {
    start_ns: u64,
    end_ns: u64,
    label: String,
    target: Target,
}

impl Waits {
    /// `sync_spans` are the spans in which the host waits for a device.
    pub(crate) fn of(recording: &Recording, time: &Time, sync_spans: &[SpanId]) -> Self {
        let mut gaps = Vec::new();
        for device in &time.devices {
            gaps.extend(device.gaps.iter().map(|gap| Wait::of_gap(time, device, gap)));
        }
        let mut syncs: Vec<Wait> = sync_spans.iter().map(|span| Wait::of_sync(recording, span.index())).collect();
        gaps.sort_by_key(|wait| wait.start_ns);
        syncs.sort_by_key(|wait| wait.start_ns);
        Self { gaps, syncs }
    }

    pub(crate) fn marks(&self, window: Window, width: usize) -> WaitMarks {
        let scale = TimeScale { window, width };
        WaitMarks { gaps: marks(&self.gaps, scale, "idle gap"), syncs: marks(&self.syncs, scale, "host sync") }
    }
}

impl Wait {
    fn of_gap(time: &Time, device: &GpuTime, gap: &Gap) -> Self {
        let mut label = format!("{} is idle for {}", time.subject_for(device), format_ns(gap.duration_ns));
        if let Some(cause) = gap.cause {
            label += &format!(" ({cause})");
        }
        if let Some(host) = &gap.host {
            label += &format!(", while the host is in {host}");
        }
        let end_ns = gap.start_ns.saturating_add(gap.duration_ns);
        Self { start_ns: gap.start_ns, end_ns, label, target: gap_target(gap) }
    }

    fn of_sync(recording: &Recording, span_id: usize) -> Self {
        let span = &recording.spans[span_id];
        let label = format!("The host waits for {} in {}", format_ns(span.duration_ns), &recording.strings[span.name]);
        Self { start_ns: span.start_ns, end_ns: span.end_ns(), label, target: span_target(recording, span_id) }
    }
}

fn marks(waits: &[Wait], scale: TimeScale, noun: &str) -> Option<Vec<WaitMark>> {
    if waits.is_empty() {
        return None;
    }
    let is_in_sight = |wait: &&Wait| wait.end_ns as f64 >= scale.window.from && wait.start_ns as f64 <= scale.window.to;
    let in_sight: Vec<&Wait> = waits.iter().filter(is_in_sight).collect();

    let mut marks = Vec::new();
    let mut remaining = &in_sight[..];
    while let Some(first) = remaining.first() {
        let left = scale.visible_column(first.start_ns);
        let count = remaining.partition_point(|wait| scale.visible_column(wait.start_ns) < left + MIN_MARK_COLUMNS);
        let (together, later) = remaining.split_at(count.max(1));
        let end_ns = together.iter().map(|wait| wait.end_ns).max().unwrap_or(first.end_ns);
        let right = scale.visible_column(end_ns);
        marks.push(if together.len() == 1 {
            WaitMark { left, right, label: first.label.clone(), target: first.target }
        } else {
            let target = Target { around_ns: Some([first.start_ns, end_ns]), ..Target::tab(Tab::Time) };
            WaitMark { left, right, label: format_plural(together.len() as u64, noun), target }
        });
        remaining = later;
    }
    Some(marks)
}
