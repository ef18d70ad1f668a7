//! What the page needs to know of a recording before it asks for any view.

use super::tunings::Shortage;
use super::{Axis, Grouping, StepBar, Window};
use crate::plan::Plan;
use crate::report::{Live, Memory, Phase, Report, Role};
use crate::{Recording, Warning, WarningKind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    pub file: String,
    pub format: String,
    pub rank: Option<u32>,
    pub devices: Vec<DeviceOutline>,
    pub main_device: usize,
    pub has_graph: bool,
    /// When the last span ends, or `None` if there are no spans.
    pub spans_end_ns: Option<u64>,
    pub step: Option<StepBar>,
    /// For each tuned problem, whether a lack of memory kept its fastest algorithm from running.
    pub shortages: Vec<Shortage>,
    pub has_tuning: bool,
    pub has_plan: bool,
    /// An ONNX model's named dimensions.
    pub dims: BTreeMap<String, Option<u64>>,
    /// Where the sizes of a model's tensors were lost.
    pub shape_errors: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct DeviceOutline {
    pub name: String,
    pub peak_bytes: u64,
    /// How many events the device has. `peak_at` and `last_oom_at` are counts of events too.
    pub events: u64,
    pub peak_at: u64,
    pub last_oom_at: Option<u64>,
    /// The phases with the highest peaks.
    pub phases: Vec<Phase>,
    /// `None` if the events have no times.
    pub duration_ns: Option<u64>,
    /// The grouping that says most about this device's memory.
    pub by: Grouping,
    /// The recording's warnings that bear on this device.
    pub warnings: Vec<String>,
}

/// Whose memory is shown, and how its blocks are coloured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ViewOptions {
    pub device: usize,
    pub by: Grouping,
}

impl Outline {
    pub(crate) fn of(recording: &Recording, report: &Report, spans_end_ns: Option<u64>) -> Self {
        let is_shape_error = |it: &&Warning| it.is(WarningKind::UnknownOp) || it.is(WarningKind::UnknownShape);
        Self {
            file: report.file.clone(),
            format: report.format.to_string(),
            rank: report.rank,
            devices: report.memory.iter().map(|memory| DeviceOutline::of(memory, recording.warnings())).collect(),
            main_device: report.main_device().unwrap_or(0),
            has_graph: report.graph.as_ref().is_some_and(|graph| graph.nodes > 0),
            spans_end_ns,
            step: StepBar::of(&report.time),
            shortages: Shortage::of_each_problem(recording),
            has_tuning: !report.tuning.is_empty(),
            has_plan: Plan::attached_to(recording).is_some(),
            dims: recording.dims.clone(),
            shape_errors: recording.warnings().iter().filter(is_shape_error).map(ToString::to_string).collect(),
        }
    }

    /// The window that shows all of an axis, or all of the other axis if the recording lacks this one.
    pub fn whole(&self, device: usize, axis: Axis) -> Window {
        let device = self.devices.get(device);
        let duration_ns = device.and_then(|device| device.duration_ns);
        if let Some(device) = device
            && (axis == Axis::Events || duration_ns.is_none())
        {
            return Window::whole(Axis::Events, device.events);
        }
        Window::whole(Axis::Time, duration_ns.max(self.spans_end_ns).unwrap_or(0))
    }
}

impl DeviceOutline {
    fn of(memory: &Memory, warnings: &[Warning]) -> Self {
        let warnings = warnings.iter().filter(|warning| warning.applies_to(Some(&memory.device)));
        let has_clock = memory.end.events > 0 && memory.end.time_ns.is_some_and(|end_ns| end_ns > 0);
        Self {
            name: memory.device.clone(),
            peak_bytes: memory.most_bytes_seen(),
            events: memory.end.events,
            peak_at: memory.peak_at.events,
            last_oom_at: memory.ooms.last().map(|oom| oom.events),
            phases: super::peak::highest_phases(memory).into_iter().cloned().collect(),
            duration_ns: if has_clock { memory.end.time_ns } else { None },
            by: most_telling_grouping(&memory.live_at_peak),
            warnings: warnings.map(ToString::to_string).collect(),
        }
    }
}

/// Roles say most if they explain more than half of the memory. Otherwise source lines do.
fn most_telling_grouping(live: &Live) -> Grouping {
    let known_roles = live.roles.iter().filter(|share| !matches!(share.role, Role::Unknown | Role::Temporaries));
    let explained_bytes: u64 = known_roles.map(|share| share.bytes).sum();
    if explained_bytes > live.bytes / 2 { Grouping::Role } else { Grouping::Line }
}
