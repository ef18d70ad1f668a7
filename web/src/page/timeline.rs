//! Memory over time, with the peak and any failures marked.

use super::document::Document;
use super::switch;
use crate::protocol::Request;
use highwater_core::report::Bytes;
use highwater_core::units::format_bytes;
use highwater_core::view::{Axis, Timeline};
use leptos::{ev, html, prelude::*};
use std::fmt::Write as _;

const HEIGHT: f64 = 190.0;
/// Room for the labels.
const LEFT: f64 = 72.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = 22.0;

#[component]
pub(super) fn MemoryTimeline(document: Document, device: usize) -> impl IntoView {
    let frame = NodeRef::<html::Div>::new();
    let (axis, resized, pointer) = (RwSignal::new(Axis::Time), Trigger::new(), RwSignal::new(None::<usize>));
    let listener = window_event_listener(ev::resize, move |_| resized.notify());
    on_cleanup(move || listener.remove());
    document.timeline.set(None);
    Effect::new(move || {
        resized.track();
        if let Some(frame) = frame.get() {
            let columns = (f64::from(frame.client_width()) - LEFT - 2.0).max(1.0) as usize;
            document.ask(&Request::Timeline { device, axis: axis.get(), columns });
        }
    });

    let on_move = move |event: ev::PointerEvent| {
        let x =
            frame.get_untracked().map(|frame| f64::from(event.client_x()) - frame.get_bounding_client_rect().left());
        pointer.set(x.filter(|x| *x >= LEFT).map(|x| (x - LEFT) as usize));
    };
    let readout = move || document.timeline.read().as_ref().and_then(|timeline| readout(timeline, pointer.get()?));
    let chart = move || {
        let timeline = document.timeline.read();
        let timeline = timeline.as_ref()?;
        let has_reserved = timeline.columns.iter().any(|column| column.reserved_bytes.is_some());
        Some(view! {
            {chart(timeline, pointer)}
            <div class="legend">
                <span><i class="used"></i>"in use"</span>
                {has_reserved.then(|| view! { <span><i class="reserved"></i>"reserved"</span> })}
                <span class="readout">{readout}</span>
                {timeline.has_clock.then(|| switch("Axis", [(Axis::Time, "By time"), (Axis::Events, "By event")], axis))}
            </div>
        })
    };
    view! {
        <div class="timeline" node_ref=frame on:pointermove=on_move on:pointerleave=move |_| pointer.set(None)>{chart}</div>
    }
}

fn position(timeline: &Timeline, column: usize) -> String {
    timeline.axis.label((timeline.length as f64 * column as f64 / timeline.columns.len() as f64) as u64)
}

fn readout(timeline: &Timeline, column: usize) -> Option<String> {
    let bytes = timeline.columns.get(column)?;
    let reserved = bytes.reserved_bytes.map(|bytes| format!(", {} reserved", format_bytes(bytes)));
    Some(format!(
        "{}: {} in use{}",
        position(timeline, column),
        format_bytes(bytes.in_use()?),
        reserved.unwrap_or_default()
    ))
}

fn chart(timeline: &Timeline, pointer: RwSignal<Option<usize>>) -> impl IntoView + use<> {
    let (width, floor) = (timeline.columns.len() as f64, TOP + HEIGHT);
    let y = |bytes: u64| floor - HEIGHT * bytes as f64 / timeline.top_bytes.max(1) as f64;
    let x = |column: usize| LEFT + column as f64;
    let area = |bytes: fn(&Bytes) -> Option<u64>| {
        let mut path = format!("M{LEFT} {floor}");
        for column in &timeline.columns {
            let _ = write!(path, "V{:.1}h1", y(bytes(column).unwrap_or(0)));
        }
        format!("{path}V{floor}z")
    };
    let anchor = |column: usize| match column as f64 {
        at if at < 60.0 => "start",
        at if at > width - 60.0 => "end",
        _ => "middle",
    };

    let gridline = |bytes: u64| {
        view! {
            <line class="grid" x1=LEFT x2=LEFT + width y1=y(bytes) y2=y(bytes) />
            <text x=LEFT - 8.0 y=y(bytes) + 4.0 text-anchor="end">{format_bytes(bytes)}</text>
        }
    };
    let step = (timeline.top_bytes / 4 + 1).next_power_of_two();
    let gridlines = (0..=timeline.top_bytes / step).map(|index| gridline(index * step)).collect_view();
    let tick = |quarter: usize| {
        let column = timeline.columns.len() * quarter / 4;
        view! { <text x=x(column) y=floor + 16.0 text-anchor=anchor(column)>{position(timeline, column)}</text> }
    };
    let failure = |(index, column): (usize, &usize)| {
        let (anchor, offset) = if anchor(*column) == "start" { ("start", 6.0) } else { ("end", -6.0) };
        let label = view! { <text x=x(*column) + offset y=TOP + 16.0 text-anchor=anchor>"out of memory"</text> };
        view! { <g class="failure"><line x1=x(*column) x2=x(*column) y1=TOP y2=floor /> {(index == 0).then_some(label)}</g> }
    };
    let peak_bytes = timeline.columns[timeline.peak_column].in_use().unwrap_or(0);
    let (peak_x, peak_y) = (x(timeline.peak_column) + 0.5, y(peak_bytes));
    let cursor = move || pointer.get().map(|at| view! { <line class="cursor" x1=x(at) x2=x(at) y1=TOP y2=floor /> });

    view! {
        <svg height=floor + BOTTOM width="100%" role="img" aria-label="Memory over time">
            <path class="reserved" d=area(|column| column.reserved_bytes) />
            {gridlines}
            <path class="used" d=area(Bytes::in_use) />
            {(0..=4).step_by(if timeline.length < 4 { 4 } else { 1 }).map(tick).collect_view()}
            {timeline.oom_columns.iter().enumerate().map(failure).collect_view()}
            <g class="peak-mark">
                <line x1=peak_x x2=peak_x y1=peak_y y2=floor />
                <circle cx=peak_x cy=peak_y r="4" />
                <text x=peak_x y=peak_y - 10.0 text-anchor=anchor(timeline.peak_column)>"peak " {format_bytes(peak_bytes)}</text>
            </g>
            {cursor}
        </svg>
    }
}
