//! The stacked chart of memory that several tabs show, with its legend and its controls.

use super::chart_layers::{self, LegendKey};
use super::controls::{Labelled, switch};
use super::geometry::Vec2;
use super::gestures::{Gesture, KeyBindings};
use super::plot::{LEFT_MARGIN, PlotArea, swatch};
use super::recording::LatestAnswer;
use super::viewer::Viewer;
use super::zoom::AxisZoom;
use crate::questions;
use highwater_core::report::Phase;
use highwater_core::view::Grouping;
use highwater_core::view::{Chart, ChartColumn, LocatedMoment, ReplayChoice};
use leptos::prelude::*;

/// The peak and the failures are one column wide, so a click within this many pixels of one counts as a click on it.
const SNAP_DISTANCE: u64 = 3;
/// A capacity or a replay that is more than this many times the highest curve is left above the plot, as it would flatten
/// the curves. The legend gives its size.
const MAX_LINE_RATIO: u64 = 3;

#[derive(Clone, Copy)]
pub(super) struct MemoryChart {
    viewer: Viewer,
    pub(super) zoom: AxisZoom,
    height: f64,
    chart: LatestAnswer<Chart>,
    moment: LatestAnswer<LocatedMoment>,
    /// The size of the device, which is drawn as a line.
    pub(super) capacity: Signal<Option<u64>>,
    /// Whether to mark the chosen moment and the lifetime of the selection.
    pub(super) shows_moment: bool,
}

impl MemoryChart {
    /// `replay` chooses an allocator whose reserved memory is drawn over the recording.
    pub(super) fn new(viewer: Viewer, zoom: AxisZoom, height: f64, replay: Signal<Option<ReplayChoice>>) -> Self {
        let chart = viewer.recording.query(move || {
            Some(questions::chart(viewer.options.get(), zoom.window.get(), zoom.width.get()?, replay.get()))
        });
        let moment = viewer
            .recording
            .query(move || Some(questions::locate(viewer.device.get(), viewer.moment.get(), zoom.window.get().axis)));
        Self { viewer, zoom, height, chart, moment, capacity: None.into(), shows_moment: true }
    }

    /// A chart with the shared zoom and no replay.
    pub(super) fn plain(viewer: Viewer, height: f64) -> Self {
        Self::new(viewer, AxisZoom::new(viewer.navigator, viewer.whole_axis), height, None.into())
    }

    fn column_at(self, position: Vec2) -> Option<ChartColumn> {
        let chart = self.chart.get()?;
        if position.x < LEFT_MARGIN || position.y >= PlotArea::outer_height(self.height) {
            return None;
        }
        chart.columns.get((position.x - LEFT_MARGIN) as usize).cloned()
    }

    /// The moment that a click at this position chooses, as a count of events.
    pub(super) fn moment_at(self, mut position: Vec2) -> Option<u64> {
        let chart = self.chart.get_untracked()?;
        let distance = |column: &usize| (LEFT_MARGIN + *column as f64 - position.x).abs() as u64;
        let marked_columns = chart.ooms.iter().copied().chain(chart.peak);
        if let Some(nearest) = marked_columns.min_by_key(distance)
            && distance(&nearest) <= SNAP_DISTANCE
        {
            position.x = LEFT_MARGIN + nearest as f64;
        }
        let column = untrack(|| self.column_at(position))?;
        Some(column.events)
    }

    /// A click chooses a moment, and every other gesture zooms or pans.
    pub(super) fn handle(self, gesture: Gesture) {
        let Gesture::Click(position) = gesture else {
            self.zoom.handle(gesture);
            return;
        };
        if let Some(events) = self.moment_at(position) {
            self.viewer.navigator.go(|state| state.moment = Some(events));
        }
    }

    /// The picture in an area that takes gestures, and the legend below it.
    pub(super) fn interactive(self) -> impl IntoView {
        let handle = move |gesture| self.handle(gesture);
        view! {
            {self.zoom.area.view("Memory chart", KeyBindings::Timeline, handle, self.picture())}
            {self.legend()}
        }
    }

    pub(super) fn picture(self) -> impl IntoView {
        // This memo counts as changed every time, so it alone redraws the layers for a new chart or capacity.
        let plot = Memo::new_with_compare(move |_| self.plot_area(), |_, _| true);
        let layers = move || {
            let plot = plot.get()?;
            let chart = self.chart.get_untracked()?;
            Some(chart_layers::layers(plot, &chart, self.capacity.get_untracked()))
        };
        let tooltip = self.zoom.area.tooltip(move |pointer| {
            let column = self.column_at(pointer)?;
            Some(chart_layers::column_readout(&column, &self.chart.get()?.legend))
        });
        let height = PlotArea::outer_height(self.height);
        view! {
            <svg class="chart" height=height width="100%" role="img" aria-label="Memory over time">
                <g>{layers}</g>
                <g>{move || self.selection_highlight(plot.get()?)}</g>
                <g>{move || self.moment_cursor(plot.get()?)}</g>
            </svg>
            {tooltip}
        }
    }

    /// Scales the plot to the highest curve in the window.
    fn plot_area(self) -> Option<PlotArea> {
        let chart = self.chart.get()?;
        let mut top_bytes = 0;
        for column in &chart.columns {
            top_bytes = top_bytes.max(column.in_use()).max(column.reserved.unwrap_or(0));
        }
        let replayed_bytes = chart.columns.iter().filter_map(|column| column.replayed).max();
        for line_bytes in [replayed_bytes, self.capacity.get()].into_iter().flatten() {
            if line_bytes / MAX_LINE_RATIO <= top_bytes {
                top_bytes = top_bytes.max(line_bytes);
            }
        }
        Some(PlotArea { window: chart.window, width: chart.width, height: self.height, top_bytes })
    }

    fn selection_highlight(self, plot: PlotArea) -> Option<impl IntoView> {
        if !self.shows_moment {
            return None;
        }
        let during = self.viewer.focus.read().during(plot.window.axis, self.viewer.device.get())?;
        chart_layers::highlight(plot, during)
    }

    fn moment_cursor(self, plot: PlotArea) -> Option<impl IntoView> {
        if !self.shows_moment {
            return None;
        }
        chart_layers::cursor(plot, self.moment.get()?.position)
    }

    pub(super) fn legend(self) -> impl IntoView {
        let keys = Memo::new(move |_| match self.chart.get() {
            Some(chart) => chart_layers::legend_keys(&chart, self.capacity.get()),
            None => Vec::<LegendKey>::new(),
        });
        let swatches = move || keys.get().into_iter().map(|key| swatch(key.class, key.label)).collect_view();
        view! { <div class="legend">{swatches}</div> }
    }

    /// The switches for the grouping and the axis.
    pub(super) fn toolbar(self) -> impl IntoView {
        let viewer = self.viewer;
        let options = Grouping::OF_ALL_BLOCKS.map(|grouping| Labelled::new(grouping, grouping.heading())).into();
        let current = Signal::derive(move || viewer.options.get().by);
        let choose = move |grouping| viewer.navigator.go(|state| state.grouping = Some(grouping));
        view! {
            <div class="toolbar">
                {switch("Colour by", options, current, choose)}
                {move || if viewer.has_clock() { Some(self.zoom.axis_switch()) } else { None }}
                {self.single_holder_notice()}
                {self.zoom.hint()}
            </div>
        }
    }

    /// Says whose memory is shown if that is not everyone's, and offers the way back.
    fn single_holder_notice(self) -> impl IntoView {
        let viewer = self.viewer;
        let name = Memo::new(move |_| {
            let Grouping::Only(_) = viewer.options.get().by else { return None };
            self.chart.get()?.single_holder.clone()
        });
        let show_all = move |_| viewer.navigator.go(|state| state.grouping = state.grouping.map(Grouping::widened));
        move || {
            let name = name.get()?;
            let tooltip = name.clone();
            Some(view! {
                <strong class="only" title=tooltip>"Only " {name}</strong>
                <button on:click=show_all>"Show all memory"</button>
            })
        }
    }

    /// Buttons and a slider that choose the moment. With them, every event can be reached without a pointer.
    pub(super) fn moment_controls(self) -> impl IntoView {
        let description = move || self.moment.get().map(|moment| moment.description.clone());
        view! {
            <div class="toolbar moment">
                <strong>"Moment"</strong>
                {move || moment_inputs(self.viewer)}
                <output>{description}</output>
            </div>
        }
    }
}

fn moment_inputs(viewer: Viewer) -> Option<impl IntoView> {
    let memory = viewer.memory()?;
    let slider_value = move || viewer.moment.get().to_string();
    let on_input = move |event| viewer.navigator.adjust(|state| state.moment = event_target_value(&event).parse().ok());
    Some(view! {
        <div class="switch" role="group" aria-label="Go to">
            {moment_button(viewer, "Peak", memory.peak_at)}
            {memory.last_oom_at.map(|events| moment_button(viewer, "Failure", events))}
            {moment_button(viewer, "End", memory.events)}
        </div>
        {phase_buttons(viewer, &memory.phases)}
        <input type="range" aria-label="Moment" min="0" max=memory.events prop:value=slider_value on:input=on_input />
    })
}

fn phase_buttons(viewer: Viewer, phases: &[Phase]) -> Option<impl IntoView + use<>> {
    if phases.is_empty() {
        return None;
    }
    let buttons = phases.iter().map(|phase| moment_button(viewer, &phase.name, phase.peak_at.events)).collect_view();
    Some(view! {
        <span class="quiet">"Peak of"</span>
        <div class="switch phases" role="group" aria-label="Go to the peak of a phase">{buttons}</div>
    })
}

fn moment_button(viewer: Viewer, label: &str, events: u64) -> impl IntoView + use<> {
    let is_pressed = move || (viewer.moment.get() == events).to_string();
    let choose = move |_| viewer.navigator.go(|state| state.moment = Some(events));
    view! { <button aria-pressed=is_pressed on:click=choose>{label.to_owned()}</button> }
}
