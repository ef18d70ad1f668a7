//! Draws the parts of the memory chart. Nothing here reads a signal, and all lengths are in pixels.

use super::plot::{HALF_PIXEL, LEFT_MARGIN, PlotArea, TOP_MARGIN, band_class, swatch};
use highwater_core::units::{format_bytes, format_count};
use highwater_core::view::{Band, Chart, ChartColumn, ChartPhase};
use leptos::prelude::*;
use std::ops::Range;

/// The peak's line and its label lie this far above the plot.
const PEAK_LINE_RISE: f64 = 4.0;
const PEAK_LABEL_RISE: f64 = 8.0;
/// A failure's label goes to the left of its line if there is this much room there.
const FAILURE_LABEL_WIDTH: f64 = 150.0;
const FAILURE_LABEL_GAP: f64 = 6.0;
/// A phase's name lies this far to the right of its line, and this far below the top of the plot.
const PHASE_LABEL_GAP: f64 = 5.0;
const PHASE_LABEL_DROP: f64 = 13.0;
/// The highlight of a brief selection is widened to this, so that it can be seen.
const MIN_HIGHLIGHT_WIDTH: f64 = 2.0;
/// The SVG path of the triangle at the foot of the cursor.
const CURSOR_FOOT: &str = "l-5 7h10l-5 -7";

struct FailureStyle {
    class: &'static str,
    label: &'static str,
    /// How far above the axis the label is. The two kinds differ, so that their labels do not overlap.
    label_rise: f64,
}

const RECORDED_FAILURE: FailureStyle = FailureStyle { class: "failure", label: "out of memory", label_rise: 8.0 };
const REPLAY_FAILURE: FailureStyle =
    FailureStyle { class: "failure replay", label: "the replay runs out", label_rise: 26.0 };

/// Draws all that does not depend on the chosen moment or the selection, from the back to the front.
pub(super) fn layers(plot: PlotArea, chart: &Chart, capacity: Option<u64>) -> impl IntoView + use<> {
    let reserved = plot.area(chart.columns.iter().map_while(|column| column.reserved));
    let replayed = plot.line(chart.columns.iter().map_while(|column| column.replayed));
    let step_columns = chart.step_marks.iter().map(|share| (share * chart.width as f64) as usize);
    let steps = vertical_lines(plot, step_columns);
    view! {
        <path class="reserved" d=reserved />
        {plot.grid()}
        {stacked_bands(plot, chart)}
        <path class="step" d=steps />
        {chart.phases.iter().map(|phase| phase_mark(plot, phase)).collect_view()}
        {capacity.and_then(|bytes| capacity_line(plot, bytes))}
        <path class="replayed" d=replayed />
        {failure_marks(plot, &chart.ooms, RECORDED_FAILURE)}
        {failure_marks(plot, chart.replay_oom.as_slice(), REPLAY_FAILURE)}
        {peak_mark(plot, chart)}
    }
}

/// Each band is drawn all the way down to the axis, the uppermost first, so that no seam shows between two bands.
fn stacked_bands(plot: PlotArea, chart: &Chart) -> impl IntoView + use<> {
    let mut tops: Vec<u64> = chart.columns.iter().map(ChartColumn::in_use).collect();
    let mut paths = Vec::new();
    for band in chart.legend.iter().rev() {
        let path = plot.area(tops.iter().copied());
        paths.push(view! { <path class=band_class(band.index) d=path /> });
        for (top, column) in tops.iter_mut().zip(&chart.columns) {
            *top -= column.bands[usize::from(band.index)];
        }
    }
    paths
}

fn column_x(column: usize) -> f64 {
    LEFT_MARGIN + column as f64 + HALF_PIXEL
}

/// An SVG path with a line over the plot's whole height in each of these columns.
fn vertical_lines(plot: PlotArea, columns: impl Iterator<Item = usize>) -> String {
    columns.map(|column| format!("M{} {TOP_MARGIN}V{}", column_x(column), plot.bottom())).collect()
}

/// Draws a line where a phase begins, and its name. The inner `svg` cuts the name off where the phase ends.
fn phase_mark(plot: PlotArea, phase: &ChartPhase) -> impl IntoView + use<> {
    let line = vertical_lines(plot, std::iter::once(phase.columns.start));
    view! {
        <g class="phase">
            <path d=line />
            <svg x=column_x(phase.columns.start) y=TOP_MARGIN width=phase.columns.len() height=plot.height>
                <text x=PHASE_LABEL_GAP y=PHASE_LABEL_DROP>{phase.name.clone()}</text>
            </svg>
        </g>
    }
}

fn capacity_line(plot: PlotArea, bytes: u64) -> Option<impl IntoView> {
    if bytes > plot.top_bytes {
        return None;
    }
    let path = format!("M{LEFT_MARGIN} {}H{}", plot.y(bytes), plot.right());
    Some(view! { <g class="capacity"><path d=path /></g> })
}

/// Draws a line for each failure, and labels the last.
fn failure_marks(plot: PlotArea, columns: &[usize], style: FailureStyle) -> Option<impl IntoView + use<>> {
    let last_x = column_x(*columns.last()?);
    let has_room_on_left = last_x >= LEFT_MARGIN + FAILURE_LABEL_WIDTH;
    let label_x = if has_room_on_left { last_x - FAILURE_LABEL_GAP } else { last_x + FAILURE_LABEL_GAP };
    let anchor = if has_room_on_left { "end" } else { "start" };
    let lines = vertical_lines(plot, columns.iter().copied());
    Some(view! {
        <g class=style.class>
            <path d=lines />
            <text x=label_x y=plot.bottom() - style.label_rise text-anchor=anchor>{style.label}</text>
        </g>
    })
}

fn peak_mark(plot: PlotArea, chart: &Chart) -> Option<impl IntoView + use<>> {
    let column = chart.peak?;
    let bytes = chart.columns[column].in_use();
    let x = column_x(column);
    let y = plot.y(bytes);
    Some(view! {
        <g class="peak-mark">
            <path d=format!("M{x} {}V{y}", TOP_MARGIN - PEAK_LINE_RISE) />
            <circle cx=x cy=y r="4" />
            <text x=x y=TOP_MARGIN - PEAK_LABEL_RISE text-anchor=plot.text_anchor(x)>
                "peak " {format_bytes(bytes)}
            </text>
        </g>
    })
}

/// Shades a range of the axis. Returns `None` if it is outside the window.
pub(super) fn highlight(plot: PlotArea, range: Range<f64>) -> Option<impl IntoView> {
    if range.start > plot.window.to || range.end < plot.window.from {
        return None;
    }
    let x = plot.x(range.start);
    let width = (plot.x(range.end) - x).max(MIN_HIGHLIGHT_WIDTH);
    Some(view! {
        <g class="during">
            <rect x=x y=TOP_MARGIN width=width height=plot.height />
            <rect x=x y=plot.bottom() width=width height="5" />
        </g>
    })
}

/// Marks a position on the axis. Returns `None` if it is outside the window.
pub(super) fn cursor(plot: PlotArea, position: f64) -> Option<impl IntoView> {
    if !(plot.window.from..plot.window.to).contains(&position) {
        return None;
    }
    let x = plot.x(position).floor() + HALF_PIXEL;
    Some(view! { <path class="cursor" d=format!("M{x} {TOP_MARGIN}V{}{CURSOR_FOOT}", plot.bottom()) /> })
}

#[derive(Clone, PartialEq)]
pub(super) struct LegendKey {
    pub(super) class: String,
    pub(super) label: String,
}

impl LegendKey {
    fn new(class: &str, label: &str) -> Self {
        Self { class: class.to_owned(), label: label.to_owned() }
    }

    fn of_band(band: &Band) -> Self {
        Self { class: band_class(band.index), label: band.name.clone() }
    }
}

/// The keys of the bands, and then those of the lines that this chart has.
pub(super) fn legend_keys(chart: &Chart, capacity: Option<u64>) -> Vec<LegendKey> {
    let mut keys: Vec<LegendKey> = chart.legend.iter().map(LegendKey::of_band).collect();
    if chart.columns.first().is_some_and(|column| column.reserved.is_some()) {
        keys.push(LegendKey::new("reserved", "reserved"));
    }
    if let Some(bytes) = chart.columns.iter().filter_map(|column| column.replayed).max() {
        keys.push(LegendKey::new("replayed line", &format!("reserved in the replay, up to {}", format_bytes(bytes))));
    }
    if let Some(bytes) = capacity {
        keys.push(LegendKey::new("capacity line", &format!("capacity, {}", format_bytes(bytes))));
    }
    if !chart.step_marks.is_empty() {
        keys.push(LegendKey::new("step line", &chart.step_meaning));
    }
    keys
}

/// The tooltip of one column. Its rows are in the order in which they are stacked.
pub(super) fn column_readout(column: &ChartColumn, legend: &[Band]) -> impl IntoView + use<> {
    let mut rows = Vec::new();
    if let Some(bytes) = column.replayed {
        rows.push(readout_row(LegendKey::new("replayed line", "in the replay"), bytes));
    }
    if let Some(bytes) = column.reserved {
        rows.push(readout_row(LegendKey::new("reserved", "reserved"), bytes));
    }
    for band in legend.iter().rev() {
        let bytes = column.bands[usize::from(band.index)];
        if bytes > 0 {
            rows.push(readout_row(LegendKey::of_band(band), bytes));
        }
    }
    view! {
        <strong>{format_bytes(column.in_use())} " in use"</strong>
        <span class="number quiet">"event " {format_count(column.events)}</span>
        {rows}
    }
}

fn readout_row(key: LegendKey, bytes: u64) -> impl IntoView {
    view! { {swatch(key.class, key.label)} <span class="number">{format_bytes(bytes)}</span> }
}
