//! Memory along the axis, and all that is live at one moment.

use super::chart::MemoryChart;
use super::sheet::sheet;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::{Flame, Instant};
use leptos::prelude::*;
use std::sync::Arc;

const FLAME_ROW: usize = 21;

pub(super) fn memory(viewer: Viewer) -> impl IntoView {
    let chart = MemoryChart::plain(viewer, 200.0);
    // A cell of the flame graph belongs to the device and the moment at which it was chosen.
    let (chosen, now) = (RwSignal::new(((0, 0), 0)), move || (viewer.device.get(), viewer.at.get()));
    let cell = move || Some(chosen.get()).filter(|(then, _)| *then == now()).map_or(0, |(_, cell)| cell);
    let instant = viewer.document.query(move || Some(questions::instant(viewer.lens.get(), viewer.at.get(), cell())));

    let flame = move |flame: &Flame| {
        let (id, size) = (flame.id, format_bytes(flame.bytes));
        view! {
            <button
                class=flame.band.map_or("mixed".to_owned(), |band| format!("band{band}"))
                title=format!("{}: {size} in {}", flame.label, format_plural(flame.blocks, "block"))
                style:left=format!("{}%", flame.left * 100.0)
                style:width=format!("{}%", flame.width * 100.0)
                style:top=format!("{}px", flame.depth * FLAME_ROW)
                tabindex=(flame.width < 0.02).then_some(-1)
                on:click=move |_| chosen.set((untrack(now), id))
            >
                {(flame.width > 0.02).then(|| format!("{} ({size})", flame.label))}
            </button>
        }
    };
    let content = move |instant: Arc<Instant>| {
        let Some(depth) = instant.flames.iter().map(|flame| flame.depth).max() else {
            return view! { <section>"Nothing is live at this moment."</section> }.into_any();
        };
        view! {
            <section>
                <div class="head"><h2>"Who made what is live"</h2> <span class="quiet hint">"Callers are above. Click one for its blocks."</span></div>
                <div class="flames" role="group" aria-label="Flame graph" style:height=format!("{}px", (depth + 1) * FLAME_ROW)>
                    {instant.flames.iter().map(flame).collect_view()}
                </div>
            </section>
            <div class="sheets">{sheet(viewer, &instant.blocks)} {sheet(viewer, &instant.holders)}</div>
        }
        .into_any()
    };
    view! {
        <main class="page">
            <section>{chart.toolbar()} {chart.interactive()} {chart.moment_controls()}</section>
            {move || instant.get().map(content)}
        </main>
    }
}
