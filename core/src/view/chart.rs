//! The viewer's chart of memory along an axis. Each column shows its fullest moment, so the peak shows at every zoom.
//!
//! A moment is given as a count of events: moment 0 is the start, and moment `n` is just after the `n`th event.

use super::bands::{Band, BandLevels, Bands};
use super::step_function::StepFunction;
use super::window::{Axis, Window};
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::phases;
use crate::analysis::steps::{self, StepEnds};
use crate::recording::MemoryHistory;
use crate::recording::levels::{events_until, levels};
use crate::report::StepSource;
use serde::{Deserialize, Serialize};
use std::ops::{Range, RangeInclusive};

/// Step marks that are closer together than this would only make a grey wall.
const MIN_COLUMNS_PER_STEP_MARK: usize = 8;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    pub window: Window,
    pub legend: Vec<Band>,
    /// The name of the holder, if only one is shown.
    pub single_holder: Option<String>,
    /// The columns stop where the recording does, so there may be fewer than `width`.
    pub columns: Vec<ChartColumn>,
    /// The number of columns in the whole window.
    pub width: usize,
    /// The column of the recording's peak, if that is in the window.
    pub peak: Option<usize>,
    /// The columns that hold an out-of-memory error.
    pub ooms: Vec<usize>,
    /// Where steps end, as shares of the window.
    pub step_marks: Vec<f64>,
    /// What the step marks stand for, in the words of the legend.
    pub step_meaning: String,
    /// The column in which the replay ran out of memory.
    pub replay_oom: Option<usize>,
    /// The stretches of the program's phases that are wide enough to see.
    pub phases: Vec<ChartPhase>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartPhase {
    pub name: String,
    pub columns: Range<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ChartColumn {
    /// The moment that a click chooses. It is the column's fullest, unless the column holds an out-of-memory error and
    /// not the peak: then it is the last such error.
    pub events: u64,
    /// What each band holds at the column's fullest moment.
    pub bands: BandLevels,
    /// The most that the recorded allocator had reserved.
    pub reserved: Option<u64>,
    /// The most that the replayed allocator had reserved.
    pub replayed: Option<u64>,
}

impl ChartColumn {
    pub fn in_use(&self) -> u64 {
        self.bands.iter().sum()
    }
}

/// What an allocator reserves in a replay, at each of the recording's moments.
#[derive(Default)]
pub(crate) struct ReplayCurve {
    pub(super) reserved: StepFunction,
    /// The moment at which the replay ran out of memory.
    pub(super) failed_at: Option<usize>,
}

impl ReplayCurve {
    /// Returns `None` if the replay had already failed before these moments.
    fn max_reserved(&self, moments: &RangeInclusive<usize>) -> Option<u64> {
        if self.failed_at.is_some_and(|failure| failure < *moments.start()) {
            return None;
        }
        Some(self.reserved.max_during(moments))
    }
}

/// One device's levels at every moment. They are computed once, and every chart is cut from them.
pub(crate) struct ChartSeries {
    /// The requested bytes at each moment.
    in_use: Vec<u64>,
    reserved: StepFunction,
    peak_moment: usize,
    oom_moments: Vec<usize>,
    step_ends: Option<StepEnds>,
    /// When the last span ends, or `None` if the recording has no spans.
    spans_end_ns: Option<u64>,
}

impl ChartSeries {
    pub(crate) fn of(device: DeviceAnalysis, peak_events: u64, spans_end_ns: Option<u64>) -> Self {
        let mut in_use = Vec::with_capacity(device.memory.events.len() + 1);
        let mut reserved = StepFunction::default();
        for (moment, (_, level)) in levels(device.memory).enumerate() {
            reserved.push(moment, level.reserved);
            in_use.push(level.requested);
        }
        Self {
            in_use,
            reserved,
            peak_moment: peak_events as usize,
            oom_moments: device.memory.failures().map(|(event, _)| events_until(Some(event)) as usize).collect(),
            step_ends: steps::find(device),
            spans_end_ns,
        }
    }

    /// Draws a window in `width` columns.
    pub(crate) fn chart(
        &self,
        memory: &MemoryHistory,
        bands: &Bands,
        window: Window,
        width: usize,
        replay: Option<&ReplayCurve>,
    ) -> Chart {
        let grid = ColumnGrid::new(memory, window, width, self.spans_end_ns);
        // The device's peak and its reserved memory are no part of a single holder's curve, and would flatten it.
        let shows_device = bands.single_holder.is_none();
        let has_reserved = shows_device && memory.reserved_basis.is_some();
        let in_use = bands.single_holder.as_ref().map_or(&self.in_use, |holder| &holder.in_use);
        let mut columns = Vec::with_capacity(grid.moments.len());
        for moments in &grid.moments {
            let fullest = fullest_moment(in_use, moments);
            columns.push(ChartColumn {
                events: fullest as u64,
                bands: bands.levels_after(memory, fullest),
                reserved: if has_reserved { Some(self.reserved.max_during(moments)) } else { None },
                replayed: replay.and_then(|curve| curve.max_reserved(moments)),
            });
        }

        let peak = if shows_device { grid.column_of(self.peak_moment) } else { None };
        let mut ooms = Vec::new();
        for &moment in &self.oom_moments {
            let Some(column) = grid.column_of(moment) else { continue };
            if Some(column) != peak {
                columns[column].events = moment as u64;
            }
            if ooms.last() != Some(&column) {
                ooms.push(column);
            }
        }
        let replay_failure = replay.and_then(|curve| curve.failed_at);
        Chart {
            window,
            legend: bands.legend.clone(),
            single_holder: bands.single_holder.as_ref().map(|holder| holder.name.clone()),
            columns,
            width,
            peak,
            ooms,
            step_marks: self.step_marks(&grid),
            step_meaning: self.step_meaning().to_owned(),
            replay_oom: replay_failure.and_then(|moment| grid.column_of(moment)),
            phases: grid.phases(),
        }
    }

    /// Marks every step in the window, or every second, fourth and so on if they are too close together.
    fn step_marks(&self, grid: &ColumnGrid) -> Vec<f64> {
        let Some(step_ends) = &self.step_ends else { return Vec::new() };
        let shares = step_ends.events.iter().map(|moment| grid.share_of(*moment));
        let visible: Vec<(usize, f64)> = (1..).zip(shares).filter(|(_, share)| (0.0..=1.0).contains(share)).collect();
        let columns_needed = visible.len() * MIN_COLUMNS_PER_STEP_MARK;
        let stride = columns_needed.div_ceil(grid.width.max(1)).next_power_of_two();
        visible.into_iter().filter(|(step, _)| step % stride == 0).map(|(_, share)| share).collect()
    }

    fn step_meaning(&self) -> &'static str {
        match self.step_ends.as_ref().map(|steps| steps.source) {
            Some(StepSource::BackwardPasses) => "end of a backward pass",
            Some(StepSource::Repetition) => "the allocations repeat",
            _ => "end of a step",
        }
    }
}

/// The first of these moments at which the most is in use.
fn fullest_moment(in_use: &[u64], moments: &RangeInclusive<usize>) -> usize {
    let levels = &in_use[moments.clone()];
    let highest = levels.iter().max();
    let offset = levels.iter().position(|level| Some(level) == highest).unwrap_or(0);
    moments.start() + offset
}

/// How a window's moments fall into columns.
struct ColumnGrid<'a> {
    memory: &'a MemoryHistory,
    window: Window,
    width: usize,
    /// The moments of each column, up to the end of the recording.
    moments: Vec<RangeInclusive<usize>>,
}

impl<'a> ColumnGrid<'a> {
    fn new(memory: &'a MemoryHistory, window: Window, width: usize, spans_end_ns: Option<u64>) -> Self {
        let last_moment = memory.events.len();
        let mut moments = Vec::with_capacity(width);
        for column in 0..width {
            let left = window.position_at(column as f64 / width as f64);
            let right = window.position_at((column + 1) as f64 / width as f64);
            if let Some(between) = window.axis.moments_between(memory, left, right) {
                moments.push(between);
            } else if window.axis == Axis::Time && spans_end_ns.is_some_and(|end_ns| left <= end_ns as f64) {
                // Spans may go on after the last allocation, while the memory stays as it is.
                moments.push(last_moment..=last_moment);
            }
        }
        Self { memory, window, width, moments }
    }

    fn share_of(&self, moment: usize) -> f64 {
        self.window.share(self.window.axis.position(self.memory, moment as u64))
    }

    /// Each stretch is drawn from its first event up to the first event after it.
    fn phases(&self) -> Vec<ChartPhase> {
        let column_after = |events: u64| {
            if events >= self.memory.events.len() as u64 {
                return self.moments.len();
            }
            let column = self.share_of(events as usize + 1).max(0.0) * self.width as f64;
            self.moments.len().min(column as usize)
        };
        let mut visible = Vec::new();
        for stretch in phases::stretches(self.memory) {
            let columns = column_after(stretch.start)..column_after(stretch.end);
            if columns.len() >= MIN_COLUMNS_PER_STEP_MARK {
                visible.push(ChartPhase { name: stretch.name.to_owned(), columns });
            }
        }
        visible
    }

    /// Returns `None` if the moment is outside the window.
    fn column_of(&self, moment: usize) -> Option<usize> {
        let share = self.share_of(moment);
        if !(0.0..1.0).contains(&share) {
            return None;
        }
        // Rounding may put the estimate one column off.
        let estimate = (share * self.width as f64) as usize;
        let candidates = [estimate, estimate + 1, estimate.saturating_sub(1)];
        candidates.into_iter().find(|column| self.moments.get(*column).is_some_and(|moments| moments.contains(&moment)))
    }
}
