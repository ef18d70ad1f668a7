//! The cost graph: scopes that open in place, coloured by time or memory.

use super::detail::DetailPanel;
use super::document::Document;
use super::switch;
use super::viewport::Viewport;
use crate::protocol::Request;
use highwater_core::units::{format_bytes, format_ns, format_plural};
use highwater_core::view::{Item, Scene, SceneBox, SceneEdge, Totals};
use leptos::{ev, html, prelude::*};
use std::fmt::Write as _;

/// As many as the style sheet has.
const HEAT_STEPS: u32 = 6;
const LABEL_CHARACTERS: usize = 22;
/// A pointer that moves further than this is dragging, not clicking.
const CLICK_SLOP: f32 = 4.0;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Colour {
    Time,
    Memory,
}

impl Colour {
    fn amount(self, totals: &Totals) -> Option<u64> {
        if self == Self::Time { totals.time_ns } else { totals.bytes }
    }

    fn top(self, scene: &Scene) -> u64 {
        if self == Self::Time { scene.top_ns } else { scene.top_bytes }
    }

    fn format(self, amount: u64) -> String {
        if self == Self::Time { format_ns(amount) } else { format_bytes(amount) }
    }
}

#[derive(Clone, Copy)]
struct Pane {
    document: Document,
    frame: NodeRef<html::Div>,
    viewport: RwSignal<Viewport>,
    colour: RwSignal<Colour>,
    selected: Memo<Option<Item>>,
    /// What to bring into view when the next scene arrives; `None` is the whole graph.
    focus: StoredValue<Option<Item>>,
    /// Whether the next detail was reached by a link, so that its node may be hidden.
    is_revealing: StoredValue<bool>,
    dragged: StoredValue<f32>,
}

impl Pane {
    fn screen(self) -> [f32; 2] {
        self.frame.get_untracked().map_or([0.0; 2], |frame| [frame.client_width() as f32, frame.client_height() as f32])
    }

    fn activate(self, item: Item) {
        self.document.ask(&Request::Detail(Some(item)));
        if let Item::Scope(scope) = item {
            self.focus.set_value(Some(item));
            let mut open = self.document.open_scopes.write();
            match open.iter().position(|other| *other == scope) {
                Some(at) => drop(open.remove(at)),
                None => open.push(scope),
            }
        }
    }

    fn reveal(self, item: Item) {
        self.is_revealing.set_value(true);
        self.document.ask(&Request::Detail(Some(item)));
    }

    fn close_all(self) {
        self.focus.set_value(None);
        self.document.open_scopes.set(Vec::new());
        self.document.ask(&Request::Detail(None));
    }

    fn follow_worker(self) {
        let Self { document, .. } = self;
        document.ask(&Request::Detail(None));
        Effect::new(move || document.ask(&Request::Scene { open: document.open_scopes.get() }));
        Effect::new(move || {
            let scene = document.scene.read();
            let focus = scene.boxes.iter().find(|each| Some(each.item) == self.focus.get_value());
            let (corner, size) = focus.map_or(([0.0; 2], scene.size), |each| (each.corner, each.size));
            self.viewport.set(Viewport::reading(corner, size, self.screen()));
        });
        Effect::new(move || {
            let detail = document.detail.read();
            if let Some(detail) = detail.as_ref().filter(|_| std::mem::take(&mut *self.is_revealing.write_value())) {
                self.focus.set_value(Some(detail.item));
                let mut open = document.open_scopes.write();
                open.retain(|scope| !detail.ancestors.contains(scope));
                open.extend(&detail.ancestors);
            }
        });
    }
}

#[component]
pub(super) fn CostGraph(document: Document) -> impl IntoView {
    let pane = Pane {
        document,
        frame: NodeRef::new(),
        viewport: RwSignal::new(Viewport::START),
        colour: RwSignal::new(Colour::Time),
        selected: Memo::new(move |_| document.detail.read().as_ref().map(|detail| detail.item)),
        focus: StoredValue::new(None),
        is_revealing: StoredValue::new(false),
        dragged: StoredValue::new(0.0),
    };
    pane.follow_worker();
    // A graph that has not run has no times to colour by.
    let is_untimed = Memo::new(move |_| document.scene.with(|scene| scene.top_ns == 0 && scene.top_bytes > 0));
    Effect::new(move || pane.colour.set(if is_untimed.get() { Colour::Memory } else { Colour::Time }));

    let on_move = move |event: ev::PointerEvent| {
        if event.buttons() == 1 {
            let by = [event.movement_x() as f32, event.movement_y() as f32];
            *pane.dragged.write_value() += by[0].abs() + by[1].abs();
            pane.viewport.write().pan(by);
        }
    };
    let on_wheel = move |event: ev::WheelEvent| {
        event.prevent_default();
        let Some(frame) = pane.frame.get_untracked().map(|frame| frame.get_bounding_client_rect()) else { return };
        let at = [f64::from(event.client_x()) - frame.left(), f64::from(event.client_y()) - frame.top()];
        pane.viewport.write().zoom((-event.delta_y() as f32 / 600.0).exp(), at.map(|pixels| pixels as f32));
    };
    let fit = move |_| pane.viewport.set(Viewport::fitting([0.0; 2], document.scene.read().size, pane.screen()));
    let picture = move || {
        let (scene, colour) = (document.scene.read(), pane.colour.get());
        let boxes = |is_open| {
            let drawn = scene.boxes.iter().filter(|each| each.is_open == is_open);
            drawn.map(|each| scene_box(pane, each, colour, colour.top(&scene))).collect_view()
        };
        view! { {boxes(true)} {scene.edges.iter().map(|each| edge(pane, each)).collect_view()} {boxes(false)} }
    };
    let top = move || pane.colour.get().format(pane.colour.get().top(&document.scene.read()));

    view! {
        <main class="graph">
            <div class="toolbar">
                {switch("Colour by", [(Colour::Time, "Time"), (Colour::Memory, "Memory")], pane.colour)}
                <span class="legend" title="Each step is four times the one before">
                    "0" <span>{(0..HEAT_STEPS).map(|step| view! { <i class=format!("heat{step}")></i> }).collect_view()}</span> {top}
                </span>
                <span class="quiet last">"Click a scope to open it. Drag to move, scroll to zoom."</span>
                <button on:click=fit>"Fit"</button>
                <button on:click=move |_| pane.close_all()>"Close all"</button>
            </div>
            <div class="canvas" node_ref=pane.frame on:pointerdown=move |_| pane.dragged.set_value(0.0) on:pointermove=on_move on:wheel=on_wheel>
                <svg width="100%" height="100%" aria-label="Cost graph">
                    <g transform=move || pane.viewport.get().transform()>{picture}</g>
                </svg>
            </div>
            <DetailPanel detail=document.detail on_link=Callback::new(move |item| pane.reveal(item)) />
        </main>
    }
}

fn scene_box(pane: Pane, each: &SceneBox, colour: Colour, top: u64) -> impl IntoView + use<> {
    let (item, [x, y], [width, height]) = (each.item, each.corner, each.size);
    let amount = colour.amount(&each.totals);
    // Costs span orders of magnitude, so each step is a quarter of the one above.
    let steps_down = top.checked_div(amount.unwrap_or(0)).map_or(HEAT_STEPS, |ratio| ratio.max(1).ilog(4));
    let heat = (HEAT_STEPS - 1).saturating_sub(steps_down);
    let amount = amount.map(|amount| colour.format(amount)).unwrap_or_default();
    let is_scope = matches!(item, Item::Scope(_));
    let (class, mark) = match (is_scope, each.is_open) {
        (_, true) => ("box scope open".to_owned(), "− "),
        (true, _) => (format!("box scope heat{heat}"), "+ "),
        _ => (format!("box node heat{heat}"), ""),
    };
    let kind = if is_scope { format_plural(each.totals.nodes, "node") } else { each.op.clone() };
    let room =
        if each.is_open { (width / 7.5) as usize - amount.len() - 3 } else { LABEL_CHARACTERS - mark.len().min(2) };
    let second_line = (!each.is_open)
        .then(|| view! { <text class="kind" x="9" y="35">{shorten(&kind, 23 - amount.chars().count())}</text> });

    let on_click = move |_| {
        if pane.dragged.get_value() <= CLICK_SLOP {
            pane.activate(item);
        }
    };
    let on_key = move |event: ev::KeyboardEvent| {
        if event.key() == "Enter" {
            pane.activate(item);
        }
    };
    view! {
        <g
            class=class
            transform=format!("translate({x} {y})")
            role="button"
            tabindex="0"
            aria-label=each.label.clone()
            aria-expanded=is_scope.then(|| each.is_open.to_string())
            aria-current=move || (pane.selected.get() == Some(item)).to_string()
            on:click=on_click
            on:keydown=on_key
        >
            <title>{format!("{} ({kind})", each.label)}</title>
            <rect width=width height=height rx=if is_scope { 9 } else { 3 } />
            {each.is_open.then(|| view! { <rect class="handle" width=width height="28" /> })}
            <text class="label" x="9" y="18">{mark} {shorten(&each.label, room)}</text>
            {second_line}
            <text class="amount" x=width - 9.0 y=if each.is_open { 18 } else { 35 }>{amount.clone()}</text>
        </g>
    }
}

/// Names differ most at their ends.
fn shorten(text: &str, room: usize) -> String {
    let characters: Vec<char> = text.chars().collect();
    if characters.len() <= room {
        return text.to_owned();
    }
    let (head, tail) = (room / 2, room.saturating_sub(room / 2 + 1));
    characters[..head].iter().chain(&['…']).chain(&characters[characters.len() - tail..]).collect()
}

fn edge(pane: Pane, edge: &SceneEdge) -> impl IntoView + use<> {
    let [[start_x, start_y], .., [end_x, end_y]] = edge.points[..] else { return None };
    let mut path = format!("M{start_x} {start_y}");
    for pair in edge.points.windows(2) {
        let ([x0, y0], [x1, y1]) = (pair[0], pair[1]);
        let middle = (y0 + y1) / 2.0;
        let _ = write!(path, "C{x0} {middle} {x1} {middle} {x1} {y1}");
    }
    let back = if end_y > start_y { -6.0 } else { 6.0 };
    let width = 1.0 + (edge.bytes.unwrap_or(0) as f64 / 1e4).max(1.0).log10() / 2.5;
    let ends = [edge.from, edge.to];
    Some(view! {
        <g class="edge" class:control=edge.bytes.is_none() class:lit=move || pane.selected.get().is_some_and(|item| ends.contains(&item))>
            <title>{edge.bytes.map_or("control edge".to_owned(), format_bytes)}</title>
            <path d=path stroke-width=width />
            <path class="head" d=format!("M{end_x} {end_y}l-3.5 {back}h7z") />
        </g>
    })
}
