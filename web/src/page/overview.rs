//! The first view: what is wrong, the peak and who holds it, and where the time goes.

use super::chart::MemoryChart;
use super::controls::link;
use super::geometry::Vec2;
use super::step_bar::step_bar;
use super::table::table;
use super::viewer::Viewer;
use super::zoom::AxisZoom;
use crate::questions;
use highwater_core::units::{format_bytes, format_count};
use highwater_core::view::{Grouping, Overview, PeakFigure, PeakSummary, Statement, Tab};
use leptos::{ev, prelude::*};

const PREVIEW_HEIGHT: f64 = 130.0;

pub(super) fn overview(viewer: Viewer) -> impl IntoView {
    let overview = viewer.recording.query(move || Some(questions::overview(viewer.device.get())));
    view! { <main class="page">{move || overview.get().map(|overview| content(viewer, &overview))}</main> }
}

fn content(viewer: Viewer, overview: &Overview) -> impl IntoView + use<> {
    let step = viewer.outline.read_value().step.as_ref().map(step_bar);
    let tables = overview.breakdowns().map(|breakdown| table(viewer, &breakdown.to_table())).collect_view();
    view! {
        {statements(viewer, "verdict", overview.verdict.as_slice())}
        {statements(viewer, "problem", &overview.findings)}
        {statements(viewer, "warning", &overview.warnings)}
        {overview.peak.as_ref().map(|peak| peak_section(viewer, peak))}
        {step}
        {facts_section(viewer, &overview.facts)}
        <div class="sheets">{tables}</div>
        {advice_on_recording(&overview.missing)}
    }
}

pub(super) fn statements(viewer: Viewer, class: &'static str, statements: &[Statement]) -> impl IntoView + use<> {
    let mut paragraphs = Vec::new();
    for statement in statements {
        let title = if statement.title.is_empty() { String::new() } else { format!("{}:", statement.title) };
        let links = statement.links.iter().map(|evidence| link(viewer.navigator, evidence)).collect_view();
        paragraphs.push(view! {
            <p class=class><strong>{title}</strong> " " {statement.text.clone()} " " <span class="links">{links}</span></p>
        });
    }
    paragraphs
}

fn facts_section(viewer: Viewer, facts: &[Statement]) -> Option<impl IntoView + use<>> {
    if facts.is_empty() {
        return None;
    }
    Some(view! { <section>{statements(viewer, "fact", facts)}</section> })
}

fn advice_on_recording(missing: &[String]) -> Option<impl IntoView + use<>> {
    if missing.is_empty() {
        return None;
    }
    Some(view! { <p class="quiet"><strong>"Not recorded. "</strong> {missing.join(" ")}</p> })
}

/// The peak's figures, over a preview of the chart. The preview does not zoom, so that the wheel scrolls the page; a
/// click on it leads to the chart that does.
fn peak_section(viewer: Viewer, peak: &PeakSummary) -> impl IntoView + use<> {
    let mut zoom = AxisZoom::new(viewer.navigator, viewer.whole_axis);
    zoom.window = viewer.whole_axis;
    let mut chart = MemoryChart::new(viewer, zoom, PREVIEW_HEIGHT, None.into());
    chart.shows_moment = false;

    let show_peak = move |_| show_moment(viewer, untrack(|| viewer.memory()).map(|memory| memory.peak_at));
    let show_clicked_moment = move |event: ev::MouseEvent| {
        show_moment(viewer, chart.moment_at(Vec2::from_pixels(event.offset_x(), event.offset_y())));
    };
    view! {
        <section>
            <div class="head">
                <h2>{peak.title.clone()}</h2>
                <button class="link" on:click=show_peak>"See what is live then"</button>
            </div>
            <div class="peaks">{peak.figures.iter().map(peak_figure).collect_view()}</div>
            <div class="preview" node_ref=zoom.area.element on:click=show_clicked_moment>{chart.picture()}</div>
            {chart.legend()}
        </section>
    }
}

fn peak_figure(figure: &PeakFigure) -> impl IntoView + use<> {
    view! {
        <div class="peak" data-kind=figure.kind.clone() title=format!("{} bytes", format_count(figure.bytes))>
            <strong>{format_bytes(figure.bytes)}</strong> " " {figure.kind.clone()}
            <small>{format!("{}; {}", figure.meaning, figure.basis)}</small>
        </div>
    }
}

/// Opens the memory view, zoomed out, after this many events.
fn show_moment(viewer: Viewer, events: Option<u64>) {
    viewer.navigator.go(|state| {
        state.tab = Some(Tab::Memory);
        state.moment = events;
        state.grouping = state.grouping.map(Grouping::widened);
        state.clear_zoom();
    });
}
