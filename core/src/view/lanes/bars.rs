//! Turns the spans in a window into bars. Spans that are too narrow to see are drawn as one.

use super::{Lanes, MAX_ROWS, RowSpan, is_on_gpu, launch_of, launched_by, shown_name};
use crate::Recording;
use crate::recording::Span;
use crate::view::Window;
use serde::{Deserialize, Serialize};

/// A lane that has more rows than this starts folded.
const MAX_UNFOLDED_ROWS: usize = 12;
/// The lanes after this many start folded.
const MAX_UNFOLDED_LANES: usize = 8;
/// Spans that together are narrower than this many columns become one bar.
const MIN_BAR_COLUMNS: f64 = 3.0;
/// A narrower bar has no room for a name.
const MIN_NAMED_BAR_COLUMNS: f32 = 24.0;
const MAX_NAME_CHARACTERS: usize = 160;
/// If more kernels than this are in sight, only the selected span gets launch lines.
const MAX_LAUNCH_LINES: usize = 60;
/// A launch line or the selected bar may reach outside the window, but no further than to this column on either side.
const MAX_OFFSCREEN_COLUMN: f64 = 1e5;

/// What the Time tab draws for one window.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bars {
    pub window: Window,
    pub lanes: Vec<LaneBars>,
    pub launch_lines: Vec<LaunchLine>,
    pub selected: Option<SelectedBar>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaneBars {
    pub name: String,
    /// How many rows the lane has when it is not folded.
    pub depth: usize,
    pub rows: Vec<Vec<Bar>>,
}

/// One span, or several narrow ones. Its edges are in columns.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Bar {
    pub left: f32,
    pub right: f32,
    /// A position in [`SPAN_KINDS`](super::SPAN_KINDS).
    pub kind: u8,
    pub first_span: u32,
    pub span_count: u32,
    /// The name is empty if there is no room for it.
    pub name: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LanePoint {
    pub lane: usize,
    pub row: usize,
    pub column: f32,
}

/// A line from the start of a launch to the start of its kernel.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct LaunchLine {
    pub launch: LanePoint,
    pub kernel: LanePoint,
    /// Whether either end is the selected span.
    pub is_selected: bool,
}

/// Where the selected span lies.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SelectedBar {
    pub start: LanePoint,
    pub end_column: f32,
}

impl Lanes {
    /// Draws a window in `width` columns. `toggled_lanes` are those that the user has folded or unfolded.
    pub(crate) fn bars(
        &self,
        recording: &Recording,
        window: Window,
        width: usize,
        toggled_lanes: &[usize],
        selected_span: Option<usize>,
    ) -> Bars {
        let spans = &recording.spans;
        let selected_span = selected_span.filter(|id| *id < spans.len());
        let scale = TimeScale { window, width };

        let mut lanes = Vec::with_capacity(self.lanes.len());
        for (index, lane) in self.lanes.iter().enumerate() {
            let is_folded = self.starts_folded(index) != toggled_lanes.contains(&index);
            let shown_rows = lane.rows.iter().take(if is_folded { 1 } else { MAX_ROWS });
            let rows = shown_rows.map(|row| row_bars(recording, row, scale)).collect();
            lanes.push(LaneBars { name: lane.name.clone(), depth: lane.rows.len(), rows });
        }

        let start_of = |span_id: usize| self.point_in(&lanes, span_id, scale.column(spans[span_id].start_ns));
        let mut launch_lines = Vec::new();
        for kernel in launch_line_candidates(spans, &lanes, selected_span) {
            if let Some(launch) = launch_of(&spans[kernel]) {
                let is_selected = selected_span == Some(kernel) || selected_span == Some(launch);
                launch_lines.push(LaunchLine { launch: start_of(launch), kernel: start_of(kernel), is_selected });
            }
        }
        let selected =
            selected_span.map(|id| SelectedBar { start: start_of(id), end_column: scale.column(spans[id].end_ns()) });
        Bars { window, lanes, launch_lines, selected }
    }

    fn starts_folded(&self, index: usize) -> bool {
        let lane = &self.lanes[index];
        lane.rows.len() > MAX_UNFOLDED_ROWS || index >= MAX_UNFOLDED_LANES || (lane.is_python && index > 0)
    }

    /// A point in a span's row. If its lane is folded, the point is in the one row that shows.
    fn point_in(&self, drawn_lanes: &[LaneBars], span_id: usize, column: f32) -> LanePoint {
        let slot = self.slots[span_id];
        let lane = slot.lane as usize;
        let last_shown_row = drawn_lanes[lane].rows.len() - 1;
        LanePoint { lane, row: usize::from(slot.row).min(last_shown_row), column }
    }
}

/// The spans that get a line from their launch, if they have one: the kernels in sight if they are few, the selected
/// span, and whatever that launched.
fn launch_line_candidates(spans: &[Span], lanes: &[LaneBars], selected_span: Option<usize>) -> Vec<usize> {
    let bars = lanes.iter().flat_map(|lane| lane.rows.iter().flatten());
    let kernel_bars = bars.filter(|bar| is_on_gpu(&spans[bar.first_span as usize]));
    let kernels_in_sight: usize = kernel_bars.clone().map(|bar| bar.span_count as usize).sum();

    let mut candidates = Vec::new();
    if kernels_in_sight <= MAX_LAUNCH_LINES {
        candidates.extend(kernel_bars.map(|bar| bar.first_span as usize));
    }
    if let Some(selected) = selected_span {
        candidates.push(selected);
        if !is_on_gpu(&spans[selected]) {
            candidates.extend(launched_by(spans, selected).take(MAX_LAUNCH_LINES));
        }
    }
    candidates.sort_unstable();
    candidates.dedup();
    candidates
}

/// Converts times to the columns of a window.
#[derive(Clone, Copy)]
pub(super) struct TimeScale {
    pub(super) window: Window,
    pub(super) width: usize,
}

impl TimeScale {
    fn ns_per_column(self) -> f64 {
        self.window.width() / self.width.max(1) as f64
    }

    /// The column may be outside the window.
    fn column(self, time_ns: u64) -> f32 {
        let column = self.window.share(time_ns as f64) * self.width as f64;
        column.clamp(-MAX_OFFSCREEN_COLUMN, MAX_OFFSCREEN_COLUMN) as f32
    }

    /// A time outside the window gets the nearer edge.
    pub(super) fn visible_column(self, time_ns: u64) -> f32 {
        let column = (time_ns as f64 - self.window.from) / self.ns_per_column();
        column.clamp(0.0, self.width as f64) as f32
    }
}

/// Narrow spans are skipped by binary search, so the work grows with the width and not with the number of spans.
fn row_bars(recording: &Recording, row: &[RowSpan], scale: TimeScale) -> Vec<Bar> {
    let mut bars: Vec<Bar> = Vec::new();
    let mut is_last_bar_narrow = false;
    let mut remaining = &row[count_ending_before(row, scale.window.from)..];
    while let Some(first) = remaining.first() {
        let span = &recording.spans[first.id as usize];
        if span.start_ns as f64 >= scale.window.to {
            break;
        }
        let narrow_limit_ns = span.start_ns as f64 + MIN_BAR_COLUMNS * scale.ns_per_column();
        let narrow_spans = count_ending_before(remaining, narrow_limit_ns);
        let is_narrow = narrow_spans > 0;
        let span_count = narrow_spans.max(1);
        let left = scale.visible_column(span.start_ns);
        let right = scale.visible_column(remaining[span_count - 1].latest_end_ns);
        let kind = span.kind as u8;

        // Narrow bars of one kind merge if less than a column lies between them.
        if is_narrow
            && is_last_bar_narrow
            && let Some(last) = bars.last_mut()
            && last.kind == kind
            && left - last.right < 1.0
        {
            last.right = right;
            last.span_count += span_count as u32;
        } else {
            let name = bar_name(recording, span, right - left);
            bars.push(Bar { left, right, kind, first_span: first.id, span_count: span_count as u32, name });
        }
        remaining = &remaining[span_count..];
        is_last_bar_narrow = is_narrow;
    }
    bars
}

fn count_ending_before(row: &[RowSpan], time_ns: f64) -> usize {
    row.partition_point(|span| (span.latest_end_ns as f64) < time_ns)
}

fn bar_name(recording: &Recording, span: &Span, columns: f32) -> String {
    if columns >= MIN_NAMED_BAR_COLUMNS {
        shown_name(recording, span).chars().take(MAX_NAME_CHARACTERS).collect()
    } else {
        String::new()
    }
}
