//! The Cost graph tab: boxes for scopes that open in place, coloured by a cost.

mod critical_path;
mod heat;
mod minimap;
mod pane;
mod picture;
mod search;
mod viewport;

use super::controls::{Labelled, select, switch};
use super::gestures::{Gesture, KeyBindings};
use super::viewer::Viewer;
use highwater_core::units::format_plural;
use highwater_core::view::Mark;
use leptos::prelude::*;
use pane::GraphPane;

pub(super) fn cost_graph(viewer: Viewer) -> impl IntoView {
    let pane = GraphPane::new(viewer);
    let is_path_marked = Memo::new(move |_| pane.mark.get() == Some(Mark::Critical));
    view! {
        <main class="graph">
            {toolbar(pane)}
            <div class="canvas">{canvas(pane)} {minimap::minimap(pane)}</div>
            {move || if is_path_marked.get() { Some(critical_path::walker(pane)) } else { None }}
            {footer(pane)}
        </main>
    }
}

fn toolbar(pane: GraphPane) -> impl IntoView {
    // The list is drawn only once, so that it keeps the keyboard's focus when the scene changes.
    let mark_labels = Memo::new(move |_| pane.scene.get().map(|scene| scene.mark_labels.clone()).unwrap_or_default());
    let close_all = move |_| {
        pane.viewer.navigator.go(|state| {
            state.set_open_scopes(Vec::new());
            state.clear_selection();
        });
    };
    view! {
        <div class="toolbar">
            {search::search_box(pane.viewer)}
            {move || metric_switch(pane)}
            {move || mark_chooser(pane, mark_labels.get())}
            {neighbours_button(pane)}
            <button on:click=move |_| pane.handle(Gesture::Reset)>"Fit"</button>
            <button on:click=close_all>"Close all"</button>
        </div>
    }
}

fn metric_switch(pane: GraphPane) -> impl IntoView {
    let metrics = heat::available_metrics(&pane.totals.get());
    let options = metrics.into_iter().map(|metric| Labelled::new(metric, metric.button_label())).collect();
    let choose = move |metric| pane.viewer.navigator.go(|state| state.heat_metric = Some(metric));
    switch("Colour by", options, pane.metric.into(), choose)
}

fn mark_chooser(pane: GraphPane, labels: Vec<String>) -> impl IntoView {
    let mut options = vec![Labelled::new(None, "Mark…")];
    for (mark, label) in Mark::ALL.into_iter().zip(labels) {
        options.push(Labelled::new(Some(mark), label));
    }
    select("Mark", options, pane.mark.into(), move |mark| pane.viewer.navigator.go(|state| state.mark = mark))
}

fn neighbours_button(pane: GraphPane) -> impl IntoView {
    let toggle = move |_| {
        let is_on = pane.isolated_node.get_untracked().is_some();
        pane.viewer.navigator.go(|state| state.only_neighbours = if is_on { None } else { Some(true) });
    };
    view! {
        <button
            class="last"
            disabled=move || pane.selected_node.get().is_none()
            aria-pressed=move || pane.isolated_node.get().is_some().to_string()
            title="Show only the selected node, its inputs and its readers"
            on:click=toggle
        >
            "Neighbours"
        </button>
    }
}

fn canvas(pane: GraphPane) -> impl IntoView {
    let is_far = Memo::new(move |_| pane.viewport.get().is_far());
    let content = view! {
        <svg width="100%" height="100%" class:far=is_far class:marking=move || pane.mark.get().is_some()>
            <g transform=move || pane.viewport.get().transform()>
                {move || pane.scene.get().map(|scene| picture::picture(pane, &scene))}
            </g>
        </svg>
    };
    pane.area.view("Cost graph", KeyBindings::Map, move |gesture| pane.handle(gesture), content)
}

fn footer(pane: GraphPane) -> impl IntoView {
    let hidden_note = move || match pane.scene.get()?.hidden_edges {
        0 => None,
        count => Some(format!("{} not shown.", format_plural(count as u64, "smaller edge"))),
    };
    view! {
        <div class="toolbar foot">
            {move || pane.heat.get().legend()}
            <span>{hidden_note}</span>
            <span class="quiet hint last">
                "Click a scope to open it. Drag or WASD to move; scroll or Q, E to zoom."
            </span>
        </div>
    }
}
