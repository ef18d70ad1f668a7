//! The stacked chart of memory, with the peak, the failures, the moment and the picked thing marked.

use super::controls::switch;
use super::document::Answer;
use super::plot::{Frame, LEFT, TOP, Zoom, swatch};
use super::surface::{Gesture, Point};
use super::viewer::Viewer;
use crate::questions;
use highwater_core::units::{format_bytes, format_count};
use highwater_core::view::tables::Grouping;
use highwater_core::view::{Band, Chart, Choice, Column};
use leptos::prelude::*;

#[derive(Clone, Copy)]
pub(super) struct MemoryChart {
    viewer: Viewer,
    pub(super) zoom: Zoom,
    height: f64,
    chart: Answer<Chart>,
    /// The moment in words, and its position.
    moment: Answer<(String, f64)>,
    pub(super) capacity: Signal<Option<u64>>,
    pub(super) shows_moment: bool,
}

impl MemoryChart {
    pub(super) fn new(viewer: Viewer, zoom: Zoom, height: f64, replay: Signal<Option<Choice>>) -> Self {
        let Viewer { document, lens, at, device, .. } = viewer;
        let chart = document
            .query(move || Some(questions::chart(lens.get(), zoom.window.get(), zoom.width.get()?, replay.get())));
        let moment = document.query(move || Some(questions::locate(device.get(), at.get(), zoom.window.get().axis)));
        Self { viewer, zoom, height, chart, moment, capacity: None.into(), shows_moment: true }
    }

    /// With the shared zoom, and no replay.
    pub(super) fn plain(viewer: Viewer, height: f64) -> Self {
        Self::new(viewer, Zoom::new(viewer.navigator, viewer.whole), height, None.into())
    }

    pub(super) fn column_at(self, [x, y]: Point) -> Option<Column> {
        let is_inside = x >= LEFT && y < Frame::outer_height(self.height);
        self.chart.read().as_ref()?.columns.get((x - LEFT) as usize).filter(|_| is_inside).cloned()
    }

    /// A peak or a failure is one column wide, so a click that is near it means it.
    pub(super) fn moment_at(self, at: Point) -> Option<u64> {
        let chart = self.chart.get_untracked()?;
        let distance = |column: &usize| (LEFT + *column as f64 - at[0]).abs() as u64;
        let near =
            chart.ooms.iter().chain(&chart.peak).copied().filter(|column| distance(column) <= 3).min_by_key(distance);
        untrack(|| self.column_at([near.map_or(at[0], |column| LEFT + column as f64), at[1]]))
            .map(|column| column.events)
    }

    pub(super) fn act(self, gesture: Gesture) {
        match gesture {
            Gesture::Click(at) => self
                .moment_at(at)
                .into_iter()
                .for_each(|events| self.viewer.navigator.go(|place| place.at = Some(events))),
            _ => self.zoom.act(gesture),
        }
    }

    pub(super) fn interactive(self) -> impl IntoView {
        (self.zoom.surface.view("Memory chart", false, move |gesture| self.act(gesture), self.picture()), self.legend())
    }

    pub(super) fn picture(self) -> impl IntoView {
        let frame = Memo::new_with_compare(
            move |_| {
                let chart = self.chart.get()?;
                let tops = chart.columns.iter().flat_map(|it| [Some(it.in_use()), it.reserved, it.replayed]).flatten();
                let top_bytes = tops.max().unwrap_or(0);
                // A capacity far above the curves would flatten them.
                let capacity = self.capacity.get().filter(|bytes| *bytes / 3 <= top_bytes);
                Some(Frame {
                    window: chart.window,
                    width: chart.width,
                    height: self.height,
                    top_bytes: top_bytes.max(capacity.unwrap_or(0)),
                })
            },
            |_, _| true,
        );
        let layers =
            move || Some(layers(frame.get()?, self.chart.get_untracked()?.as_ref(), self.capacity.get_untracked()));
        let picked = move || {
            let (frame, focus) = (frame.get().filter(|_| self.shows_moment)?, self.viewer.focus.read());
            let [from, to] = focus.during(frame.window.axis, self.viewer.device.get())?;
            let (x, width) = (frame.x(from), (frame.x(to) - frame.x(from)).max(2.0));
            (from <= frame.window.to && to >= frame.window.from).then(|| view! {
                <g class="during"><rect x=x y=TOP width=width height=frame.height /> <rect x=x y=frame.floor() width=width height="5" /></g>
            })
        };
        let cursor = move || {
            let (frame, position) = (frame.get().filter(|_| self.shows_moment)?, self.moment.get()?.1);
            let (x, is_in_sight) =
                (frame.x(position).floor() + 0.5, (frame.window.from..frame.window.to).contains(&position));
            is_in_sight
                .then(|| view! { <path class="cursor" d=format!("M{x} {TOP}V{}l-5 7h10l-5 -7", frame.floor()) /> })
        };
        view! {
            <svg class="chart" height=Frame::outer_height(self.height) width="100%" role="img" aria-label="Memory over time">
                <g>{layers}</g> <g>{picked}</g> <g>{cursor}</g>
            </svg>
            {self.zoom.surface.tooltip(move |at| Some(readout(&self.column_at(at)?, &self.chart.get()?.legend)))}
        }
    }

    pub(super) fn legend(self) -> impl IntoView {
        let keys = Memo::new(move |_| {
            let Some(chart) = self.chart.get() else { return Vec::new() };
            let capacity = self.capacity.get().map(|bytes| format!("capacity, {}", format_bytes(bytes)));
            let has = |value: fn(&Column) -> Option<u64>| chart.columns.first().and_then(value).is_some();
            let lines = [
                ("reserved", "reserved", has(|it| it.reserved)),
                ("replayed line", "reserved in the replay", has(|it| it.replayed)),
                ("capacity line", &capacity.unwrap_or_default(), self.capacity.get().is_some()),
                ("step line", &chart.step_meaning, !chart.steps.is_empty()),
            ];
            let lines =
                lines.into_iter().filter(|line| line.2).map(|(class, label, _)| (class.to_owned(), label.to_owned()));
            chart.legend.iter().map(|band| (format!("band{}", band.index), band.name.clone())).chain(lines).collect()
        });
        view! { <div class="legend">{move || keys.get().into_iter().map(|(class, label)| swatch(class, label)).collect_view()}</div> }
    }

    pub(super) fn toolbar(self) -> impl IntoView {
        let Viewer { navigator, lens, .. } = self.viewer;
        let groupings = [Grouping::Role, Grouping::Module, Grouping::Line, Grouping::Op].map(|by| (by, by.heading()));
        let has_clock = move || self.viewer.memory().is_some_and(|memory| memory.duration_ns.is_some());
        view! {
            <div class="toolbar">
                {switch("Colour by", groupings.into(), Signal::derive(move || lens.get().by), move |by| navigator.go(|place| place.by = Some(by)))}
                {move || has_clock().then(|| self.zoom.axis_switch())}
                {self.zoom.hint()}
            </div>
        }
    }

    /// Reaches every event without a pointer.
    pub(super) fn moment_controls(self) -> impl IntoView {
        let (viewer, navigator) = (self.viewer, self.viewer.navigator);
        let jump = move |(label, events): (&'static str, Option<u64>)| {
            let is_pressed = move || (Some(viewer.at.get()) == events).to_string();
            events.map(|_| view! { <button aria-pressed=is_pressed on:click=move |_| navigator.go(|place| place.at = events)>{label}</button> })
        };
        let controls = move || {
            let memory = viewer.memory()?;
            let jumps = [("Peak", Some(memory.peak_at)), ("Failure", memory.last_oom_at), ("End", Some(memory.events))];
            let on_input = move |event| navigator.adjust(|place| place.at = event_target_value(&event).parse().ok());
            Some(view! {
                <div class="switch" role="group" aria-label="Go to">{jumps.map(jump)}</div>
                <input type="range" aria-label="Moment" min="0" max=memory.events prop:value=move || viewer.at.get().to_string() on:input=on_input />
            })
        };
        let when = move || self.moment.get().map(|moment| moment.0.clone());
        view! { <div class="toolbar moment"><strong>"Moment"</strong> {controls} <output>{when}</output></div> }
    }
}

fn layers(frame: Frame, chart: &Chart, capacity: Option<u64>) -> impl IntoView + use<> {
    let (columns, floor, x) = (&chart.columns, frame.floor(), |column: usize| LEFT + column as f64 + 0.5);
    // Each band is drawn down to the floor, the uppermost first, so no seam shows between two.
    let mut tops: Vec<u64> = columns.iter().map(Column::in_use).collect();
    let band = |band: &Band| {
        let path = frame.area(tops.iter().copied());
        tops.iter_mut().zip(columns).for_each(|(top, column)| *top -= column.bands[usize::from(band.index)]);
        view! { <path class=format!("band{}", band.index) d=path /> }
    };
    let bands = chart.legend.iter().rev().map(band).collect_view();
    let upright = |xs: &mut dyn Iterator<Item = f64>| xs.map(|x| format!("M{x} {TOP}V{floor}")).collect::<String>();
    let failures = |class: &'static str, label: &'static str, columns: &[usize], y: f64| {
        let at = x(*columns.last()?);
        let (anchor, offset) = if at < LEFT + 150.0 { ("start", 6.0) } else { ("end", -6.0) };
        let path = upright(&mut columns.iter().map(|column| x(*column)));
        Some(view! { <g class=class><path d=path /> <text x=at + offset y=y text-anchor=anchor>{label}</text></g> })
    };
    let peak = chart.peak.map(|column| {
        let (x, bytes) = (x(column), columns[column].in_use());
        view! {
            <g class="peak-mark">
                <path d=format!("M{x} {}V{}", TOP - 4.0, frame.y(bytes)) />
                <circle cx=x cy=frame.y(bytes) r="4" />
                <text x=x y=TOP - 8.0 text-anchor=frame.anchor(x)>"peak " {format_bytes(bytes)}</text>
            </g>
        }
    });
    let capacity = capacity.filter(|bytes| *bytes <= frame.top_bytes).map(|bytes| {
        view! { <g class="capacity"><path d=format!("M{LEFT} {}H{}", frame.y(bytes), frame.right()) /></g> }
    });
    view! {
        <path class="reserved" d=frame.area(columns.iter().map_while(|column| column.reserved)) />
        {frame.grid()}
        {bands}
        <path class="step" d=upright(&mut chart.steps.iter().map(|(share, _)| x((share * chart.width as f64) as usize))) />
        {capacity}
        <path class="replayed" d=frame.line(columns.iter().map_while(|column| column.replayed)) />
        {failures("failure", "out of memory", &chart.ooms, floor - 8.0)}
        {failures("failure replay", "the replay runs out", chart.replay_oom.as_slice(), floor - 26.0)}
        {peak}
    }
}

fn readout(column: &Column, legend: &[Band]) -> impl IntoView + use<> {
    let held = legend
        .iter()
        .rev()
        .map(|band| (format!("band{}", band.index), band.name.clone(), column.bands[usize::from(band.index)]));
    let lines = [("replayed line", "in the replay", column.replayed), ("reserved", "reserved", column.reserved)];
    let lines = lines.into_iter().filter_map(|(class, name, bytes)| Some((class.to_owned(), name.to_owned(), bytes?)));
    let row = |(class, name, bytes)| view! { {swatch(class, name)} <span class="number">{format_bytes(bytes)}</span> };
    view! {
        <strong>{format_bytes(column.in_use())} " in use"</strong>
        <span class="number quiet">"event " {format_count(column.events)}</span>
        {lines.chain(held.filter(|row| row.2 > 0)).map(row).collect_view()}
    }
}
