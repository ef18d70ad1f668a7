//! The whole graph in small, while only a part of it is on the screen.

use super::Pane;
use super::picture::HEAT_STEPS;
use leptos::{ev, prelude::*};
use std::fmt::Write as _;

const MOST: [f64; 2] = [150.0, 170.0];
const LEAST: f64 = 44.0;

pub(super) fn minimap(pane: Pane) -> impl IntoView {
    let whole = Memo::new(move |_| {
        pane.scene.get().map_or([1.0; 2], |scene| scene.size.map(|length| f64::from(length).max(1.0)))
    });
    // A very long graph is drawn wider than it is.
    let size = Memo::new(move |_| {
        let scale = (MOST[0] / whole.get()[0]).min(MOST[1] / whole.get()[1]);
        whole.get().map(|length| (length * scale).max(LEAST))
    });
    let visible = Memo::new(move |_| pane.viewport.get().visible(pane.surface.size.get()));
    let is_needed = Memo::new(move |_| {
        let visible = visible.get();
        (0..2).any(|axis| {
            visible.corner[axis] > 1.0 || visible.corner[axis] + visible.size[axis] + 1.0 < whole.get()[axis]
        })
    });
    let boxes = move || {
        let (scene, heat, mut paths) = (pane.scene.get()?, pane.heat.get(), vec![String::new(); HEAT_STEPS as usize]);
        for each in scene.boxes.iter().filter(|each| !each.is_open) {
            let ([x, y], [width, height]) = (each.corner, each.size);
            let _ = write!(paths[heat.step(&each.totals) as usize], "M{x:.0} {y:.0}h{width}v{height}h-{width}z");
        }
        Some((0..).zip(paths).map(|(step, path)| view! { <path class=format!("heat{step}") d=path /> }).collect_view())
    };
    let on_point = move |event: ev::PointerEvent| {
        if event.buttons() == 1 {
            let at = [event.offset_x(), event.offset_y()].map(f64::from);
            let point = [0, 1].map(|axis| at[axis] / size.get_untracked()[axis] * whole.get_untracked()[axis]);
            pane.viewport.write().pin(point, pane.surface.size.get_untracked().map(|length| length / 2.0));
        }
    };
    let sight =
        move || visible.with(|it| format!("M{} {}h{2}v{3}h-{2}z", it.corner[0], it.corner[1], it.size[0], it.size[1]));
    view! {
        <div class="minimap" role="img" aria-label="Minimap" hidden=move || !is_needed.get() on:pointerdown=on_point on:pointermove=on_point>
            <svg width=move || size.get()[0] height=move || size.get()[1] viewBox=move || format!("0 0 {} {}", whole.get()[0], whole.get()[1]) preserveAspectRatio="none">
                {boxes} <path class="sight" d=sight />
            </svg>
        </div>
    }
}
