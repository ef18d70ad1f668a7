//! The Memory tab: the chart of memory, and all that is live at the chosen moment.

use super::chart::MemoryChart;
use super::controls::{focus_after_drawing, has_focus_within, is_repeated_click, move_focus_by_arrow};
use super::plot::band_class;
use super::table::keyed_table;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::{FlameCell, Grouping, LiveBlocks, ROOT_CELL};
use leptos::prelude::*;

const CHART_HEIGHT: f64 = 200.0;
const FLAME_ROW_HEIGHT: usize = 21;
/// A cell that is less than this share of the width has no text, and only the arrow keys move the focus to it.
const MIN_LABELLED_WIDTH: f64 = 0.02;

pub(super) fn memory(viewer: Viewer) -> impl IntoView {
    let chart = MemoryChart::plain(viewer, CHART_HEIGHT);
    let chosen = viewer.navigator.watch(|state| state.flame_cell.unwrap_or(ROOT_CELL));
    let live = viewer
        .recording
        .query(move || Some(questions::live_blocks(viewer.options.get(), viewer.moment.get(), chosen.get())));
    view! {
        <main class="page">
            <section>{chart.toolbar()} {chart.interactive()} {chart.moment_controls()}</section>
            {move || live.get().map(|live| live_blocks(viewer, &live, chosen.get_untracked()))}
        </main>
    }
}

fn live_blocks(viewer: Viewer, live: &LiveBlocks, chosen: usize) -> AnyView {
    if has_focus_within(".flames") {
        focus_after_drawing(".flames [aria-current=true]".to_owned());
    }
    let Some(max_depth) = live.flame_cells.iter().map(|cell| cell.depth).max() else {
        let text = match viewer.options.get_untracked().by {
            Grouping::Only(_) => "None of this holder's blocks is live at this moment.",
            _ => "Nothing is live at this moment.",
        };
        return view! { <section>{text}</section> }.into_any();
    };
    let height = format!("{}px", (max_depth + 1) * FLAME_ROW_HEIGHT);
    let cells = live.flame_cells.iter().map(|cell| flame_cell(viewer, cell, chosen));
    view! {
        <section>
            <div class="head">
                <h2>"Live memory by call stack"</h2>
                <span class="quiet hint">"Callers are above. Click a call to list its blocks."</span>
            </div>
            <div
                class="flames"
                role="group"
                aria-label="Flame graph"
                style:height=height
                on:keydown=|event| move_focus_by_arrow(&event)
            >
                {cells.collect_view()}
            </div>
        </section>
        <div class="sheets">
            {keyed_table(viewer, &live.blocks, "blocks".to_owned())}
            {keyed_table(viewer, &live.holders, "holders".to_owned())}
        </div>
    }
    .into_any()
}

fn flame_cell(viewer: Viewer, cell: &FlameCell, chosen: usize) -> impl IntoView + use<> {
    let id = cell.id;
    let choose = move |event| {
        if !is_repeated_click(&event) {
            viewer.navigator.go(|state| state.flame_cell = if id == ROOT_CELL { None } else { Some(id) });
        }
    };
    let class = match cell.band {
        Some(band) => band_class(band),
        None => "mixed".to_owned(),
    };
    let size = format_bytes(cell.bytes);
    let text = if cell.width > MIN_LABELLED_WIDTH { Some(format!("{} ({size})", cell.label)) } else { None };
    let tab_index = if cell.width < MIN_LABELLED_WIDTH { Some(-1) } else { None };
    view! {
        <button
            class=class
            title=format!("{}: {size} in {}", cell.label, format_plural(cell.blocks, "block"))
            style:left=format!("{}%", cell.left * 100.0)
            style:width=format!("{}%", cell.width * 100.0)
            style:top=format!("{}px", cell.depth * FLAME_ROW_HEIGHT)
            tabindex=tab_index
            aria-current=(id == chosen).to_string()
            on:click=choose
        >
            {text}
        </button>
    }
}
