//! A scene's boxes and edges.

use super::Pane;
use super::viewport::Area;
use crate::page::controls::shorten;
use crate::page::place::Colour;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::{Item, Marks, Scene, SceneBox, SceneEdge, Totals, Unit};
use leptos::{ev, prelude::*};
use std::fmt::Write as _;

/// As many as the style sheet has.
pub(super) const HEAT_STEPS: u32 = 6;
const LABEL_CHARACTERS: usize = 22;

impl Colour {
    pub(super) fn amount(self, totals: &Totals) -> Option<u64> {
        [totals.time_ns, totals.bytes, totals.peak_bytes][self as usize]
    }

    fn format(self, amount: u64) -> String {
        if self == Self::Time { Unit::Ns } else { Unit::Bytes }.format(amount)
    }
}

/// A cost, and the most of it in any box that is not open.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Heat {
    colour: Colour,
    top: u64,
}

impl Heat {
    pub(super) fn of(colour: Colour, scene: Option<&Scene>) -> Self {
        let closed = scene.into_iter().flat_map(|scene| &scene.boxes).filter(|each| !each.is_open);
        Self { colour, top: closed.filter_map(|each| colour.amount(&each.totals)).max().unwrap_or(0) }
    }

    /// Costs span orders of magnitude, so each step is a quarter of the one above.
    pub(super) fn step(self, totals: &Totals) -> u32 {
        let ratio = self.top.checked_div(self.colour.amount(totals).unwrap_or(0));
        (HEAT_STEPS - 1).saturating_sub(ratio.map_or(HEAT_STEPS, |ratio| ratio.max(1).ilog(4)))
    }

    pub(super) fn legend(self) -> impl IntoView {
        let step = |step: u32| {
            let most = self.colour.format(self.top >> (2 * (HEAT_STEPS - 1 - step)));
            view! { <i class=format!("heat{step}") title=format!("Up to {most}")></i> }
        };
        let what = ["Time", "Outputs and scratch", "Live at the peak"][self.colour as usize];
        (self.top > 0).then(|| view! {
            <span class="legend scale">{what} ": 0" <span>{(0..HEAT_STEPS).map(step).collect_view()}</span> {self.colour.format(self.top)}</span>
        })
    }
}

pub(super) fn picture(pane: Pane, scene: &Scene) -> impl IntoView + use<> {
    let (picked, heat, mark) = (Memo::new(move |_| pane.viewer.focus.read().item), pane.heat.get(), pane.mark.get());
    let marked = |marks: Marks| mark.map_or(0, |mark| marks.count(mark));
    let boxes = |is_open| {
        let drawn = scene.boxes.iter().filter(|each| each.is_open == is_open);
        drawn.map(|each| scene_box(pane, each, heat, marked(each.totals.marks), picked)).collect_view()
    };
    let most = scene.edges.iter().filter_map(|edge| edge.bytes).max().unwrap_or(0);
    (
        boxes(true),
        scene.edges.iter().map(|each| edge(each, most, marked(each.marks) > 0, picked)).collect_view(),
        boxes(false),
    )
}

fn scene_box(
    pane: Pane,
    each: &SceneBox,
    heat: Heat,
    marked: u32,
    picked: Memo<Option<Item>>,
) -> impl IntoView + use<> {
    let (item, [x, y], [width, height]) = (each.item, each.corner, each.size);
    let amount = heat.colour.amount(&each.totals).map(|amount| heat.colour.format(amount)).unwrap_or_default();
    let is_scope = matches!(item, Item::Scope(_));
    let (class, sign) = match (is_scope, each.is_open) {
        (_, true) => ("box scope open".to_owned(), "− "),
        (true, _) => (format!("box scope heat{}", heat.step(&each.totals)), "+ "),
        _ => (format!("box node heat{}", heat.step(&each.totals)), ""),
    };
    let prefix = if each.repeats > 1 { format!("{sign}×{} ", each.repeats) } else { sign.to_owned() };
    let kind = match (is_scope, marked) {
        (false, _) => each.op.clone(),
        (true, 0) => format_plural(each.totals.nodes, "node"),
        (true, marked) => format!("{marked} of {}", format_plural(each.totals.nodes, "node")),
    };
    let room = if each.is_open { (width / 7.5) as usize - amount.len() - 2 } else { LABEL_CHARACTERS };
    let second_line =
        (!each.is_open).then(|| view! { <text x="9" y="35">{shorten(&kind, 25 - amount.chars().count())}</text> });
    let stack = (each.repeats > 1 && !each.is_open)
        .then(|| view! { <rect class="behind" x="5" y="5" width=width height=height rx="9" /> });

    let on_key = move |event: ev::KeyboardEvent| {
        if matches!(event.key().as_str(), "Enter" | " ") {
            event.prevent_default();
            pane.activate(item);
        }
    };
    let area = Area::new(each.corner, [width, 44.0]);
    let on_tab = move |event: ev::KeyboardEvent| {
        if event.key() == "Tab" {
            pane.viewport.write().bring(area, pane.surface.size.get_untracked());
        }
    };
    view! {
        <g
            class=class
            class:marked={marked > 0}
            transform=format!("translate({x} {y})")
            role="button"
            tabindex="0"
            aria-label=each.label.clone()
            aria-expanded=is_scope.then(|| each.is_open.to_string())
            aria-current=move || (picked.get() == Some(item)).to_string()
            on:click=move |_| pane.activate(item)
            on:keydown=on_key
            on:keyup=on_tab
        >
            <title>{format!("{} ({kind})", each.label)}</title>
            {stack}
            <rect class="face" width=width height=height rx=if is_scope { 9 } else { 3 } />
            {each.is_open.then(|| view! { <rect class="handle" width=width height="28" /> })}
            <text class="label" x="9" y="18">{prefix.clone()} {shorten(&without_second_stem(&each.label), room.saturating_sub(prefix.chars().count()))}</text>
            {second_line}
            <text class="amount" x=width - 9.0 y=if each.is_open { 18 } else { 35 }>{amount.clone()}</text>
        </g>
    }
}

/// `most` is the bytes of the scene's thickest edge.
fn edge(edge: &SceneEdge, most: u64, is_marked: bool, picked: Memo<Option<Item>>) -> impl IntoView + use<> {
    let [[start_x, start_y], .., [end_x, end_y]] = edge.points[..] else { return None };
    let mut path = format!("M{start_x:.0} {start_y:.0}");
    for pair in edge.points.windows(2) {
        let ([x0, y0], [x1, y1]) = (pair[0], pair[1]);
        let middle = (y0 + y1) / 2.0;
        let _ = write!(path, "C{x0:.0} {middle:.0} {x1:.0} {middle:.0} {x1:.0} {y1:.0}");
    }
    let width = 1.0 + 5.0 * (edge.bytes.unwrap_or(0) as f64 / most.max(1) as f64).sqrt();
    let (ends, half, back) = ([edge.from, edge.to], 3.0 + width / 2.0, if end_y > start_y { -7.0 } else { 7.0 });
    Some(view! {
        <g class="edge" class:control=edge.bytes.is_none() class:marked=is_marked class:lit=move || picked.get().is_some_and(|item| ends.contains(&item))>
            <title>{edge.bytes.map_or("control edge".to_owned(), format_bytes)}</title>
            <path d=path stroke-width=format!("{width:.1}") />
            <path class="head" d=format!("M{end_x:.0} {end_y:.0}l-{half:.1} {back}h{:.1}z", 2.0 * half) />
        </g>
    })
}

/// Makes "layer_0 … 23" of "layer_0 … layer_23", so that the numbers are not what is cut.
fn without_second_stem(label: &str) -> String {
    let stem = |name: &str| name.trim_end_matches(|it: char| it.is_ascii_digit()).to_owned();
    match label.split_once(" … ") {
        Some((first, last)) if stem(first) == stem(last) && stem(last) != last => {
            format!("{first} … {}", &last[stem(last).len()..])
        }
        _ => label.to_owned(),
    }
}
