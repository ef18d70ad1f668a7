//! Draws a scene's boxes and edges. Lengths are in the scene's pixels.

use super::heat::{HeatScale, heat_class};
use super::pane::GraphPane;
use super::viewport::SceneRect;
use crate::page::controls::{focus_after_drawing, has_focus_within, is_repeated_click, shorten};
use crate::page::geometry::Vec2;
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::{GraphItem, Mark, MarkCounts, Scene, SceneBox, SceneEdge, ScenePoint, SceneSize, Selection};
use leptos::{ev, prelude::*};
use std::fmt::Write as _;

const TEXT_INDENT: f32 = 9.0;
const FIRST_BASELINE: u32 = 18;
const SECOND_BASELINE: u32 = 35;
const CHARACTER_WIDTH: f32 = 7.5;
/// How many characters fit on each line of a closed box.
const FIRST_LINE_CHARACTERS: usize = 22;
const SECOND_LINE_CHARACTERS: usize = 25;
/// An open scope has its label and its cost on one line, with room for this many characters between them.
const GAP_CHARACTERS: usize = 2;
const SCOPE_CORNER_RADIUS: u32 = 9;
const NODE_CORNER_RADIUS: u32 = 3;
/// When the Tab key reaches a box, this much of its top is brought into sight.
const FOCUSED_HEIGHT: f64 = 44.0;

const MIN_EDGE_WIDTH: f64 = 1.0;
const MAX_EDGE_WIDTH: f64 = 6.0;
const ARROW_LENGTH: f64 = 7.0;
/// How far an arrowhead sticks out on either side of its edge.
const ARROW_OVERHANG: f64 = 3.0;

/// Open scopes are drawn first, so the edges lie on top of them and below the closed boxes.
pub(super) fn picture(pane: GraphPane, scene: &Scene) -> impl IntoView + use<> {
    // A scope that opens or closes changes the order of the boxes, so the focus would end up on another.
    if has_focus_within(".box:focus-visible") {
        let selection = pane.viewer.selection.get_untracked().map(String::from).unwrap_or_default();
        focus_after_drawing(format!("[data-box='{selection}']"));
    }
    let painter = ScenePainter {
        pane,
        heat: pane.heat.get(),
        mark: pane.mark.get(),
        selected: Memo::new(move |_| pane.viewer.focus.read().item),
        max_edge_bytes: scene.edges.iter().filter_map(|edge| edge.bytes).max().unwrap_or(0),
    };
    let open_boxes = scene.boxes.iter().filter(|scene_box| scene_box.is_open);
    let closed_boxes = scene.boxes.iter().filter(|scene_box| !scene_box.is_open);
    view! {
        {open_boxes.map(|scene_box| painter.draw_box(scene_box)).collect_view()}
        {scene.edges.iter().map(|edge| painter.draw_edge(edge)).collect_view()}
        {closed_boxes.map(|scene_box| painter.draw_box(scene_box)).collect_view()}
    }
}

/// What all the boxes and edges of one picture share.
#[derive(Clone, Copy)]
struct ScenePainter {
    pane: GraphPane,
    heat: HeatScale,
    mark: Option<Mark>,
    selected: Memo<Option<GraphItem>>,
    max_edge_bytes: u64,
}

impl ScenePainter {
    /// How many nodes or edges have the mark that the user has chosen.
    fn count_marked(self, counts: MarkCounts) -> u32 {
        self.mark.map_or(0, |mark| counts.count(mark))
    }

    fn draw_box(self, scene_box: &SceneBox) -> impl IntoView + use<> {
        let Self { pane, selected, .. } = self;
        let item = scene_box.item;
        let ScenePoint { x, y } = scene_box.corner;
        let marked_nodes = self.count_marked(scene_box.totals.marks);
        let is_marked = marked_nodes > 0;
        let contents = describe_contents(scene_box, marked_nodes);
        let metric = self.heat.metric;
        let cost = metric.amount(&scene_box.totals).map(|amount| metric.format(amount)).unwrap_or_default();
        let aria_expanded = if is_scope(scene_box) { Some(scene_box.is_open.to_string()) } else { None };
        let top_of_box =
            SceneRect { corner: scene_box.corner.into(), size: Vec2::new(scene_box.size.width.into(), FOCUSED_HEIGHT) };
        view! {
            <g
                class=self.box_class(scene_box)
                class:marked=is_marked
                transform=format!("translate({x} {y})")
                data-box=String::from(Selection::Box(item))
                role="button"
                tabindex="0"
                aria-label=scene_box.label.clone()
                aria-expanded=aria_expanded
                aria-current=move || (selected.get() == Some(item)).to_string()
                on:click=move |event| activate_by_click(pane, item, &event)
                on:keydown=move |event| activate_by_key(pane, item, &event)
                on:keyup=move |event| reveal_after_tab(pane, top_of_box, &event)
            >
                <title>{format!("{} ({contents})", scene_box.label)}</title>
                {box_shapes(scene_box)}
                {box_texts(scene_box, &contents, cost)}
            </g>
        }
    }

    fn box_class(self, scene_box: &SceneBox) -> String {
        if scene_box.is_open {
            return "box scope open".to_owned();
        }
        let kind = if is_scope(scene_box) { "scope" } else { "node" };
        format!("box {kind} {}", heat_class(self.heat.step(&scene_box.totals)))
    }

    /// The more bytes an edge carries, the thicker it is.
    fn draw_edge(self, edge: &SceneEdge) -> Option<impl IntoView + use<>> {
        let [start, .., end] = edge.points[..] else { return None };
        let share = edge.bytes.unwrap_or(0) as f64 / self.max_edge_bytes.max(1) as f64;
        let width = MIN_EDGE_WIDTH + (MAX_EDGE_WIDTH - MIN_EDGE_WIDTH) * share.sqrt();
        let tooltip = match edge.bytes {
            Some(0) => "empty, or of unknown size".to_owned(),
            Some(bytes) => format_bytes(bytes),
            None => "control edge".to_owned(),
        };
        let is_marked = self.count_marked(edge.marks) > 0;
        let ends = [edge.from, edge.to];
        let selected = self.selected;
        let touches_selection = move || selected.get().is_some_and(|item| ends.contains(&item));
        Some(view! {
            <g class="edge" class:control=edge.bytes.is_none() class:marked=is_marked class:lit=touches_selection>
                <title>{tooltip}</title>
                <path d=curve_path(&edge.points) stroke-width=format!("{width:.1}") />
                <path class="head" d=arrowhead_path(start, end, width) />
            </g>
        })
    }
}

fn is_scope(scene_box: &SceneBox) -> bool {
    matches!(scene_box.item, GraphItem::Scope(_))
}

/// A double click opens a scope just as a single one does, and does not close it again.
fn activate_by_click(pane: GraphPane, item: GraphItem, event: &ev::MouseEvent) {
    if !is_repeated_click(event) {
        pane.activate(item);
    }
}

fn activate_by_key(pane: GraphPane, item: GraphItem, event: &ev::KeyboardEvent) {
    if matches!(event.key().as_str(), "Enter" | " ") {
        event.prevent_default();
        pane.activate(item);
    }
}

/// The Tab key is released on the box that it has moved the focus to, which may be off the screen.
fn reveal_after_tab(pane: GraphPane, rect: SceneRect, event: &ev::KeyboardEvent) {
    if event.key() == "Tab" {
        pane.viewport.write().bring_into_sight(rect, pane.area.size.get_untracked());
    }
}

/// Gives a node's op, or the number of nodes in a scope.
fn describe_contents(scene_box: &SceneBox, marked_nodes: u32) -> String {
    if !is_scope(scene_box) {
        return scene_box.op.clone();
    }
    let nodes = format_plural(scene_box.totals.nodes, "node");
    if marked_nodes > 0 { format!("{marked_nodes} of {nodes}") } else { nodes }
}

/// Draws a box's face. Folded layers have a second box behind it, and an open scope has a title bar to click on.
fn box_shapes(scene_box: &SceneBox) -> impl IntoView + use<> {
    let SceneSize { width, height } = scene_box.size;
    let radius = if is_scope(scene_box) { SCOPE_CORNER_RADIUS } else { NODE_CORNER_RADIUS };
    let box_behind = if scene_box.repeats > 1 && !scene_box.is_open {
        Some(view! { <rect class="behind" x="5" y="5" width=width height=height rx=SCOPE_CORNER_RADIUS /> })
    } else {
        None
    };
    let title_bar =
        if scene_box.is_open { Some(view! { <rect class="handle" width=width height="28" /> }) } else { None };
    view! {
        {box_behind}
        <rect class="face" width=width height=height rx=radius />
        {title_bar}
    }
}

/// An open scope has its label and its cost on one line. A closed box has its contents and its cost on a second line.
fn box_texts(scene_box: &SceneBox, contents: &str, cost: String) -> impl IntoView + use<> {
    let width = scene_box.size.width;
    let label_characters = if scene_box.is_open {
        (width / CHARACTER_WIDTH) as usize - cost.len() - GAP_CHARACTERS
    } else {
        FIRST_LINE_CHARACTERS
    };
    let second_line = if scene_box.is_open {
        None
    } else {
        let text = shorten(contents, SECOND_LINE_CHARACTERS - cost.chars().count());
        Some(view! { <text x=TEXT_INDENT y=SECOND_BASELINE>{text}</text> })
    };
    let cost_baseline = if scene_box.is_open { FIRST_BASELINE } else { SECOND_BASELINE };
    view! {
        <text class="label" x=TEXT_INDENT y=FIRST_BASELINE>{box_label(scene_box, label_characters)}</text>
        {second_line}
        <text class="amount" x=width - TEXT_INDENT y=cost_baseline>{cost}</text>
    }
}

/// An example is "+ ×24 layer_0 … 23", for a closed scope of 24 repeated layers.
fn box_label(scene_box: &SceneBox, max_characters: usize) -> String {
    let mut prefix = String::new();
    if is_scope(scene_box) {
        prefix += if scene_box.is_open { "− " } else { "+ " };
    }
    if scene_box.repeats > 1 {
        prefix += &format!("×{} ", scene_box.repeats);
    }
    let room = max_characters.saturating_sub(prefix.chars().count());
    let mut name = abbreviate_range(&scene_box.label);
    // The outermost of several scopes says more than the two ends of them all.
    if is_scope(scene_box)
        && name.chars().count() > room
        && let Some((outermost, _)) = name.split_once('/')
    {
        name = format!("{outermost}/…");
    }
    format!("{prefix}{}", shorten(&name, room))
}

/// Turns "layer_0 … layer_23" into "layer_0 … 23", so that shortening the label does not cut out the numbers.
fn abbreviate_range(label: &str) -> String {
    if let Some((first, last)) = label.split_once(" … ") {
        let stem = without_trailing_digits(last);
        let last_number = &last[stem.len()..];
        if !last_number.is_empty() && without_trailing_digits(first) == stem {
            return format!("{first} … {last_number}");
        }
    }
    label.to_owned()
}

fn without_trailing_digits(name: &str) -> &str {
    name.trim_end_matches(|character: char| character.is_ascii_digit())
}

/// An SVG path of curves that leave and reach each point vertically. `points` must not be empty.
fn curve_path(points: &[ScenePoint]) -> String {
    let mut path = format!("M{:.0} {:.0}", points[0].x, points[0].y);
    for [from, to] in points.array_windows() {
        let middle_y = (from.y + to.y) / 2.0;
        let _ = write!(path, "C{:.0} {middle_y:.0} {:.0} {middle_y:.0} {:.0} {:.0}", from.x, to.x, to.x, to.y);
    }
    path
}

/// An SVG path of a triangle with its tip at `end`. It points down, unless the edge runs up the page.
fn arrowhead_path(start: ScenePoint, end: ScenePoint, edge_width: f64) -> String {
    let half_width = ARROW_OVERHANG + edge_width / 2.0;
    let base_offset = if end.y > start.y { -ARROW_LENGTH } else { ARROW_LENGTH };
    format!("M{:.0} {:.0}l-{half_width:.1} {base_offset}h{:.1}z", end.x, end.y, 2.0 * half_width)
}
