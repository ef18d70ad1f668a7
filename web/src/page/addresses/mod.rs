//! The Address map tab: each segment with its blocks and holes, at the chosen moment.

mod map;
mod places;
mod segment;

use super::chart::MemoryChart;
use super::plot::swatch;
use super::table::table;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::view::{AddressPicture, SegmentRow};
use leptos::prelude::*;

const CHART_HEIGHT: f64 = 70.0;

pub(super) fn addresses(viewer: Viewer) -> impl IntoView {
    let chart = MemoryChart::plain(viewer, CHART_HEIGHT);
    let picture = viewer.recording.query(move || Some(questions::addresses(viewer.options.get(), viewer.moment.get())));
    view! {
        <main class="page">
            <section>{chart.toolbar()} {chart.interactive()} {chart.moment_controls()}</section>
            <section>
                {move || picture.get().map(|picture| summary(&picture))}
                {map::segment_map(viewer, picture)}
            </section>
            {move || picture.get().map(|picture| table(viewer, &picture.pins))}
        </main>
    }
}

fn summary(picture: &AddressPicture) -> impl IntoView + use<> {
    view! {
        <div class="head">
            <p class="summary">{picture.summary.clone()}</p>
            {legend(&picture.rows)}
        </div>
    }
}

fn legend(rows: &[SegmentRow]) -> Option<impl IntoView + use<>> {
    if rows.is_empty() {
        return None;
    }
    let has_pinned = rows.iter().any(|row| row.is_pinned);
    let pin_key = if has_pinned { Some(swatch("pin", "pins its segment")) } else { None };
    Some(view! { <div class="legend">{swatch("hole", "hole")} {pin_key}</div> })
}
