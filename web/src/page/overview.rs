//! The first view: what is wrong, the peak and who holds it, and where the time goes.

use super::chart::MemoryChart;
use super::controls::link;
use super::plot::Zoom;
use super::sheet::sheet;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::units::{format_bytes, format_count};
use highwater_core::view::{Claim, Overview, PeakFigure, Tab};
use leptos::{ev, prelude::*};
use std::sync::Arc;

pub(super) fn overview(viewer: Viewer) -> impl IntoView {
    let overview = viewer.document.query(move || Some(questions::overview(viewer.device.get())));
    let claims = move |class: &'static str, claims: &[Claim]| {
        let claim = |claim: &Claim| {
            let links = claim.links.iter().map(|each| link(viewer.navigator, each)).collect_view();
            view! { <p class=class><strong>{claim.title.clone()}</strong> " " {claim.text.clone()} " " <span class="links">{links}</span></p> }
        };
        claims.iter().map(claim).collect_view()
    };
    let content = move |overview: Arc<Overview>| {
        let missing = view! { <p class="quiet"><strong>"Not recorded. "</strong> {overview.missing.join(" ")}</p> };
        view! {
            {claims("problem", &overview.findings)}
            {claims("warning", &overview.warnings)}
            {(!overview.peaks.is_empty()).then(|| peak_section(viewer, &overview))}
            {(!overview.facts.is_empty()).then(|| view! { <section>{claims("fact", &overview.facts)}</section> })}
            <div class="sheets">{overview.sheets.iter().map(|each| sheet(viewer, each)).collect_view()}</div>
            {(!overview.missing.is_empty()).then_some(missing)}
        }
    };
    view! { <main class="page">{move || overview.get().map(content)}</main> }
}

/// Its chart leaves the wheel to the page, and leads to the one that zooms.
fn peak_section(viewer: Viewer, overview: &Overview) -> impl IntoView + use<> {
    let mut zoom = Zoom::new(viewer.navigator, viewer.whole);
    zoom.window = viewer.whole;
    let mut chart = MemoryChart::new(viewer, zoom, 130.0, None.into());
    chart.shows_moment = false;
    let explore = move |at| {
        viewer.navigator.go(|place| (place.view, place.at, place.from, place.to) = (Some(Tab::Memory), at, None, None))
    };
    let peak = move || untrack(|| viewer.memory()).map(|memory| memory.peak_at);
    let on_click =
        move |event: ev::MouseEvent| explore(chart.moment_at([event.offset_x(), event.offset_y()].map(f64::from)));
    let figure = |peak: &PeakFigure| {
        view! {
            <div class="peak" data-kind=peak.kind.clone() title=format!("{} bytes", format_count(peak.bytes))>
                <strong>{format_bytes(peak.bytes)}</strong> " " {peak.kind.clone()} <small>{peak.meaning.clone()}</small>
            </div>
        }
    };
    view! {
        <section>
            <div class="head">
                <h2>{overview.peak_title.clone()}</h2>
                <button class="link" on:click=move |_| explore(peak())>"See what is live then"</button>
            </div>
            <div class="peaks">{overview.peaks.iter().map(figure).collect_view()}</div>
            <div class="preview" node_ref=zoom.surface.frame on:click=on_click>{chart.picture()}</div>
            {chart.legend()}
        </section>
    }
}
