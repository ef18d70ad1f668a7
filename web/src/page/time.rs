//! The Time tab: a lane for each thread and stream below the chart of memory, and a table of what ran.

use super::chart::MemoryChart;
use super::controls::{is_repeated_click, shorten};
use super::geometry::Vec2;
use super::gestures::{Arrow, Gesture, KeyBindings};
use super::lanes::{self, ROW_HEIGHT, RowPositions, TITLE_HEIGHT};
use super::plot::{PlotArea, TOP_MARGIN, swatch};
use super::recording::LatestAnswer;
use super::table::table;
use super::url_state::UrlState;
use super::viewer::Viewer;
use super::wait_marks::wait_marks;
use super::zoom::AxisZoom;
use crate::questions;
use highwater_core::units::{format_ns, format_plural};
use highwater_core::view::{Axis, Bars, LaneBars, SPAN_KINDS, Selection, Target, Window};
use leptos::{ev, html, prelude::*};

const CHART_HEIGHT: f64 = 56.0;
/// A recording that has no memory to draw gets only an axis, this many pixels from the top.
const RULER_AXIS_Y: f64 = 2.0;
/// A click on a bar that stands for several spans zooms in by this factor.
const CLICK_ZOOM_FACTOR: f64 = 8.0;
const MAX_TOOLTIP_CHARACTERS: usize = 120;

pub(super) fn time(viewer: Viewer) -> impl IntoView {
    let tab = TimeTab::new(viewer);
    let costs = viewer.recording.query(|| Some(questions::op_costs()));
    tab.keep_selection_in_sight();

    let chart_or_ruler = move || {
        if tab.has_chart.get() { tab.chart.picture().into_any() } else { tab.ruler().into_any() }
    };
    let content = view! {
        {chart_or_ruler}
        <div class="lanes" node_ref=tab.scroller>
            {tab.lane_titles()}
            <svg width="100%" role="img" aria-label="Spans">
                {move || tab.bars.get().map(|bars| lanes::picture(&bars))}
            </svg>
        </div>
        {move || tab.gap_band()}
        {tab.tooltip()}
    };
    let handle = move |gesture| tab.handle(gesture);
    view! {
        <main class="page timeline">
            <section>
                <div class="toolbar">
                    {move || if tab.has_chart.get() { Some(tab.chart.legend()) } else { None }}
                    {tab.zoom.hint()}
                </div>
                <div on:keydown=move |event| tab.select_by_key(&event)>
                    {tab.zoom.area.view("Threads and streams", KeyBindings::Timeline, handle, content)}
                </div>
                {wait_marks(viewer, tab.zoom)}
                <div class="legend">
                    {tab.kind_keys()}
                    <span class="hint last">"In the lanes, Shift and an arrow key select a span"</span>
                </div>
            </section>
            {move || costs.get().map(|costs| table(viewer, &costs))}
        </main>
    }
}

#[derive(Clone, Copy)]
struct TimeTab {
    viewer: Viewer,
    zoom: AxisZoom,
    /// Memory can be drawn above the lanes only if its events have times.
    has_chart: Memo<bool>,
    chart: MemoryChart,
    bars: LatestAnswer<Bars>,
    /// The element in which the lanes scroll up and down.
    scroller: NodeRef<html::Div>,
}

/// The spans of the bar under the pointer.
#[derive(Clone, Copy, PartialEq)]
struct PointedSpans {
    first: u32,
    count: u32,
}

/// What a lane's title shows. It does not change with the zoom, so the titles are seldom drawn again.
#[derive(Clone, PartialEq)]
struct LaneTitle {
    name: String,
    all_rows: usize,
    shown_rows: usize,
}

impl LaneTitle {
    fn of(lane: &LaneBars) -> Self {
        Self { name: lane.name.clone(), all_rows: lane.depth, shown_rows: lane.rows.len() }
    }
}

impl TimeTab {
    fn new(viewer: Viewer) -> Self {
        let has_chart = Memo::new(move |_| viewer.has_clock());
        let whole_axis = Memo::new(move |_| {
            let outline = viewer.outline.read_value();
            if has_chart.get() {
                outline.whole(viewer.device.get(), Axis::Time)
            } else {
                Window::whole(Axis::Time, outline.spans_end_ns.unwrap_or(0))
            }
        });
        let zoom = AxisZoom::new(viewer.navigator, whole_axis);
        let chart = MemoryChart::new(viewer, zoom, CHART_HEIGHT, None.into());
        let toggled_lanes = viewer.navigator.watch(UrlState::toggled_lanes);
        let bars = viewer.recording.query(move || {
            Some(questions::bars(zoom.window.get(), zoom.width.get()?, toggled_lanes.get(), viewer.focus.read().span))
        });
        Self { viewer, zoom, has_chart, chart, bars, scroller: NodeRef::new() }
    }

    /// `position` is in the gesture area, which holds the chart and, below it, the lanes.
    fn spans_at(self, position: Vec2) -> Option<PointedSpans> {
        let scroller = self.scroller.get_untracked()?;
        let area = self.zoom.area.element.get_untracked()?;
        let bars = self.bars.get()?;
        let y_in_scroller =
            position.y + area.get_bounding_client_rect().top() - scroller.get_bounding_client_rect().top();
        if y_in_scroller < 0.0 {
            return None;
        }
        let bar = lanes::find_bar(&bars, Vec2::new(position.x, y_in_scroller + f64::from(scroller.scroll_top())))?;
        Some(PointedSpans { first: bar.first_span, count: bar.span_count })
    }

    fn handle(self, gesture: Gesture) {
        match gesture {
            Gesture::Click(position) => self.click(position),
            Gesture::Pan(distance) => {
                if let Some(scroller) = self.scroller.get_untracked() {
                    scroller.set_scroll_top(scroller.scroll_top() - distance.y as i32);
                }
                self.zoom.handle(gesture);
            }
            Gesture::Zoom { .. } | Gesture::Reset => self.zoom.handle(gesture),
        }
    }

    /// Selects a single span, zooms in on several, and otherwise passes the click on to the chart.
    fn click(self, position: Vec2) {
        match untrack(|| self.spans_at(position)) {
            Some(spans) if spans.count > 1 => {
                self.zoom.handle(Gesture::Zoom { factor: CLICK_ZOOM_FACTOR, centre: position });
            }
            Some(spans) => self.viewer.navigator.follow(Target::selection(Selection::Span(spans.first))),
            None => self.chart.handle(Gesture::Click(position)),
        }
    }

    fn select_by_key(self, event: &ev::KeyboardEvent) {
        if event.shift_key()
            && let Some(arrow) = Arrow::of(event)
            && let Some(bars) = self.bars.get_untracked()
        {
            event.prevent_default();
            if let Some(bar) = lanes::next_bar(&bars, self.viewer.focus.read_untracked().span, arrow) {
                self.viewer.navigator.adjust(|state| state.selection = Some(Selection::Span(bar.first_span)));
            }
        }
    }

    /// Shades the selected idle gap across all the lanes, since a gap has no bar of its own.
    fn gap_band(self) -> Option<impl IntoView> {
        let Selection::Gap { start_ns, end_ns } = self.viewer.selection.get()? else { return None };
        let plot =
            PlotArea { window: self.zoom.window.get(), width: self.zoom.width.get()?, height: 0.0, top_bytes: 0 };
        if start_ns as f64 > plot.window.to || (end_ns as f64) < plot.window.from {
            return None;
        }
        let left = plot.x(start_ns as f64);
        let width = plot.x(end_ns as f64) - left;
        Some(view! {
            <div class="gap" style:left=format!("{left:.0}px") style:width=format!("{width:.0}px")>
                <span>"idle for " {format_ns(end_ns.saturating_sub(start_ns))}</span>
            </div>
        })
    }

    fn tooltip(self) -> impl IntoView {
        let hovered = Memo::new(move |_| self.spans_at(self.zoom.area.pointer.get()?));
        let label = self.viewer.recording.query(move || Some(questions::span_label(hovered.get()?.first)));
        self.zoom.area.tooltip(move |_| {
            let label = label.get()?;
            Some(match hovered.get()?.count {
                1 => tooltip_text(shorten(&label.name, MAX_TOOLTIP_CHARACTERS), format_ns(label.duration_ns)),
                count => tooltip_text(format_plural(count.into(), "span"), "click to zoom in".to_owned()),
            })
        })
    }

    /// The axis of time, without a chart above it.
    fn ruler(self) -> impl IntoView {
        move || {
            let height = RULER_AXIS_Y - TOP_MARGIN;
            let plot = PlotArea { window: self.zoom.window.get(), width: self.zoom.width.get()?, height, top_bytes: 0 };
            Some(view! { <svg class="chart" height="24" width="100%">{plot.ticks()}</svg> })
        }
    }

    fn lane_titles(self) -> impl IntoView {
        let titles = Memo::new(move |_| match self.bars.get() {
            Some(bars) => bars.lanes.iter().map(LaneTitle::of).collect(),
            None => Vec::new(),
        });
        move || titles.get().into_iter().enumerate().map(|(lane, title)| self.lane_title(lane, title)).collect_view()
    }

    /// A title is a button that folds and unfolds its lane. Its element is as tall as the whole lane.
    fn lane_title(self, lane: usize, title: LaneTitle) -> impl IntoView {
        let can_fold = title.all_rows > 1;
        let hidden_rows = title.all_rows - title.shown_rows;
        let aria_expanded = if can_fold { Some((hidden_rows == 0).to_string()) } else { None };
        let note = match hidden_rows {
            0 => None,
            _ => Some(view! { <span class="quiet">" " {format_plural(hidden_rows as u64, "more row")}</span> }),
        };
        let toggle = move |event| {
            if !is_repeated_click(&event) {
                self.viewer.navigator.go(|state| state.toggle_lane(lane));
            }
        };
        view! {
            <div class="lane" style:height=format!("{}px", TITLE_HEIGHT + title.shown_rows * ROW_HEIGHT)>
                <button disabled=!can_fold aria-expanded=aria_expanded on:click=toggle>
                    {title.name} {note}
                </button>
            </div>
        }
    }

    /// A legend of the kinds of span that have been in sight so far. Keys are never removed, so it does not flicker.
    fn kind_keys(self) -> impl IntoView {
        let is_seen = Memo::new(move |previous: Option<&[bool; SPAN_KINDS.len()]>| {
            let mut is_seen = previous.copied().unwrap_or_default();
            if let Some(bars) = self.bars.get() {
                for bar in bars.lanes.iter().flat_map(|lane| &lane.rows).flatten() {
                    is_seen[usize::from(bar.kind)] = true;
                }
            }
            is_seen
        });
        move || {
            let seen_kinds = (0..SPAN_KINDS.len()).filter(|kind| is_seen.get()[*kind]);
            seen_kinds.map(|kind| swatch(lanes::kind_class(kind), SPAN_KINDS[kind])).collect_view()
        }
    }

    /// Whenever the selected span's row changes, scrolls just far enough to show it with some room above and below.
    fn keep_selection_in_sight(self) {
        let selected_top = Memo::new(move |_| {
            let bars = self.bars.get()?;
            let start = bars.selected?.start;
            Some(RowPositions::of(&bars).row_top(start.lane, start.row))
        });
        Effect::new(move || {
            if let Some((top, scroller)) = selected_top.get().zip(self.scroller.get()) {
                let min_scroll = (top + 2 * ROW_HEIGHT) as i32 - scroller.client_height();
                let max_scroll = (top - TITLE_HEIGHT) as i32;
                scroller.set_scroll_top(scroller.scroll_top().max(min_scroll).min(max_scroll));
            }
        });
    }
}

fn tooltip_text(name: String, figure: String) -> impl IntoView {
    view! { <strong>{name}</strong> <span class="number">{figure}</span> }
}
