//! Each tuned problem's candidates, as time against scratch.

use super::sheet::sheet;
use super::viewer::Viewer;
use crate::questions;
use highwater_core::tune::{Measurement, Tuning};
use highwater_core::units::{format_bytes, format_ns};
use highwater_core::view::tunings;
use leptos::prelude::*;

const SIZE: [f64; 2] = [560.0, 250.0];
const LEFT: f64 = 68.0;
const FLOOR: f64 = 208.0;
const LINE: f64 = 14.0;

pub(super) fn tuning(viewer: Viewer) -> impl IntoView {
    let (all, chosen) =
        (viewer.document.query(|| Some(questions::tunings())), viewer.navigator.watch(|place| place.problem));
    let problem = move || {
        let all = all.get()?;
        let tuning = chosen.get().and_then(|at| all.get(at)).or(all.first())?;
        Some(view! {
            <section>
                <h2>{tuning.problem.to_string()}</h2>
                <p class="quiet">{tunings::place(tuning)}</p>
                {scatter(tuning)}
                {(!tuning.votes.is_empty()).then(|| view! { <p>"Voting: " {tuning.votes.join("; ")}</p> })}
                {sheet(viewer, &tunings::candidates(tuning))}
            </section>
        })
    };
    view! { <main class="page"><div class="sheets tuning">{move || all.get().map(|all| sheet(viewer, &tunings::problems(&all)))} {problem}</div></main> }
}

/// Labels point to the middle, so two on opposite sides need twice the room.
fn reach(first_x: f64, second_x: f64) -> f64 {
    if (first_x > SIZE[0] / 2.0) == (second_x > SIZE[0] / 2.0) { 170.0 } else { 340.0 }
}

fn scatter(tuning: &Tuning) -> Option<impl IntoView + use<>> {
    let timed: Vec<(&Measurement, u64)> =
        tunings::fastest_first(tuning).into_iter().filter_map(|it| Some((it, it.time_ns?))).collect();
    let (slowest, most) = (timed.last()?.1.max(1), timed.iter().map(|(it, _)| it.scratch_bytes).max()?.max(4));
    let x = |bytes: u64| LEFT + 12.0 + (SIZE[0] - LEFT - 50.0) * bytes as f64 / most as f64;
    let y = |ns: u64| FLOOR - (FLOOR - 28.0) * ns as f64 / slowest as f64;
    let scales = [0, 1, 2].map(|half| {
        let (ns, bytes) = (slowest / 2 * half, most / 2 * half);
        view! {
            <line class="grid" x1=LEFT x2=SIZE[0] y1=y(ns) y2=y(ns) />
            <text x=LEFT - 6.0 y=y(ns) + 4.0 text-anchor="end">{format_ns(ns)}</text>
            <text x=x(bytes) y=FLOOR + 18.0 text-anchor="middle">{format_bytes(bytes)}</text>
        }
    });
    // The faster of two that lie close together keeps its label. The table names them all.
    let mut labelled = Vec::<[f64; 2]>::new();
    let dot = |(candidate, ns): &(&Measurement, u64)| {
        let (at, standing) = ([x(candidate.scratch_bytes), y(*ns)], tunings::standing(tuning, candidate));
        let has_room = labelled
            .iter()
            .all(|other| (other[1] - at[1]).abs() >= LINE || (other[0] - at[0]).abs() > reach(other[0], at[0]));
        labelled.extend(has_room.then_some(at));
        let (anchor, offset) = if at[0] > SIZE[0] / 2.0 { ("end", -9.0) } else { ("start", 9.0) };
        let label = super::controls::shorten(&candidate.name, 26) + if standing == "chosen" { " (chosen)" } else { "" };
        view! {
            <g class="candidate" class:chosen={standing == "chosen"}>
                <title>{format!("{}: {}, {} of scratch", candidate.name, format_ns(*ns), format_bytes(candidate.scratch_bytes))}</title>
                <circle cx=at[0] cy=at[1] r="5" />
                {has_room.then(|| view! { <text x=at[0] + offset y=at[1] + 4.0 text-anchor=anchor>{label}</text> })}
            </g>
        }
    };
    Some(view! {
        <svg class="chart scatter" viewBox=format!("0 0 {} {}", SIZE[0], SIZE[1]) role="img" aria-label="Time against scratch">
            {scales}
            <text x=LEFT - 6.0 y="12" text-anchor="end">"time"</text>
            <text x=(SIZE[0] + LEFT) / 2.0 y=SIZE[1] - 6.0 text-anchor="middle">"scratch memory"</text>
            {timed.iter().map(dot).collect_view()}
        </svg>
    })
}
