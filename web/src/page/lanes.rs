//! Draws the lanes of the Time tab, and finds the bar at a position. Lengths are in pixels.

use super::geometry::Vec2;
use super::gestures::Arrow;
use super::plot::LEFT_MARGIN;
use highwater_core::view::{Bar, Bars, LanePoint, SPAN_KINDS, SelectedBar};
use leptos::prelude::*;
use std::fmt::Write as _;

pub(super) const TITLE_HEIGHT: usize = 22;
pub(super) const ROW_HEIGHT: usize = 17;
/// This leaves a gap between one row and the next.
const BAR_HEIGHT: usize = ROW_HEIGHT - 1;
/// A bar that is wider than this leaves a gap of one pixel before the next.
const MAX_GAPLESS_WIDTH: i32 = 2;
const MIN_SELECTED_WIDTH: f32 = 2.0;
/// A pointer that misses a bar by no more than this still counts as being on it.
const HIT_TOLERANCE: f32 = 2.0;

const CHARACTER_WIDTH: f32 = 6.6;
/// Where a bar's name begins, from the bar's top left corner.
const NAME_INDENT: i32 = 3;
const NAME_BASELINE: usize = 12;
/// The part of a bar's width that its name may not use.
const NAME_PADDING: i32 = 4;

/// The style table's class for the colour of a kind of span.
pub(super) fn kind_class(kind: usize) -> String {
    format!("kind{kind}")
}

/// Where the rows of the lanes lie.
pub(super) struct RowPositions {
    /// The top of each lane's first row, just below the lane's title.
    lane_tops: Vec<usize>,
}

impl RowPositions {
    pub(super) fn of(bars: &Bars) -> Self {
        let mut lane_tops = Vec::with_capacity(bars.lanes.len());
        let mut top = TITLE_HEIGHT;
        for lane in &bars.lanes {
            lane_tops.push(top);
            top += lane.rows.len() * ROW_HEIGHT + TITLE_HEIGHT;
        }
        Self { lane_tops }
    }

    pub(super) fn row_top(&self, lane: usize, row: usize) -> usize {
        self.lane_tops[lane] + row * ROW_HEIGHT
    }

    /// The coordinates of a point in the middle of its row, as an SVG path spells them.
    fn path_point(&self, point: LanePoint) -> String {
        format!("{} {}", column_x(point.column), self.row_top(point.lane, point.row) + ROW_HEIGHT / 2)
    }
}

fn column_x(column: f32) -> f32 {
    LEFT_MARGIN as f32 + column
}

/// Finds the bar at a position, which is measured from the top left corner of the picture of all the lanes.
pub(super) fn find_bar(bars: &Bars, position: Vec2) -> Option<&Bar> {
    let lane_tops = RowPositions::of(bars).lane_tops;
    let lane = lane_tops.iter().rposition(|top| *top as f64 <= position.y)?;
    let row = bars.lanes[lane].rows.get((position.y as usize - lane_tops[lane]) / ROW_HEIGHT)?;

    let column = (position.x - LEFT_MARGIN) as f32;
    nearest_bar(row, column).filter(|bar| distance_to(bar, column) <= HIT_TOLERANCE)
}

fn distance_to(bar: &Bar, column: f32) -> f32 {
    (bar.left - column).max(column - bar.right).max(0.0)
}

fn nearest_bar(row: &[Bar], column: f32) -> Option<&Bar> {
    row.iter().min_by(|a, b| distance_to(a, column).total_cmp(&distance_to(b, column)))
}

/// The bar in sight that an arrow key moves the selection to. With nothing selected, it is the first.
pub(super) fn next_bar(bars: &Bars, selected_span: Option<usize>, arrow: Arrow) -> Option<&Bar> {
    let rows: Vec<&Vec<Bar>> = bars.lanes.iter().flat_map(|lane| &lane.rows).collect();
    let Some(SelectedBar { start, .. }) = bars.selected else {
        return rows.into_iter().find_map(|row| row.first());
    };
    let own_row = bars.lanes[..start.lane].iter().map(|lane| lane.rows.len()).sum::<usize>() + start.row;
    let mut others = rows[own_row].iter().filter(|bar| Some(bar.first_span as usize) != selected_span);
    match arrow {
        Arrow::Left => others.rfind(|bar| bar.left < start.column),
        Arrow::Right => others.find(|bar| bar.left > start.column),
        Arrow::Up => rows[..own_row].iter().rev().find_map(|row| nearest_bar(row, start.column)),
        Arrow::Down => rows[own_row + 1..].iter().find_map(|row| nearest_bar(row, start.column)),
    }
}

/// Draws all the bars of one kind as a single path, because thousands of elements would be slow.
pub(super) fn picture(bars: &Bars) -> impl IntoView + use<> {
    let positions = RowPositions::of(bars);
    let mut path_of_kind = vec![String::new(); SPAN_KINDS.len()];
    let mut names = Vec::new();
    for (lane_index, lane) in bars.lanes.iter().enumerate() {
        for (row_index, row) in lane.rows.iter().enumerate() {
            let top = positions.row_top(lane_index, row_index);
            for bar in row {
                let shape = BarShape::of(bar, top);
                shape.append_to(&mut path_of_kind[usize::from(bar.kind)]);
                if !bar.name.is_empty() {
                    names.push(shape.name_text(&bar.name));
                }
            }
        }
    }
    let paths =
        path_of_kind.into_iter().enumerate().map(|(kind, path)| view! { <path class=kind_class(kind) d=path /> });
    view! {
        {paths.collect_view()}
        {launch_lines(bars, &positions, false)}
        {launch_lines(bars, &positions, true)}
        {bars.selected.map(|selected| selection_outline(selected, &positions))}
        {names}
    }
}

/// A bar's rectangle in whole pixels.
struct BarShape {
    left: i32,
    top: usize,
    width: i32,
}

impl BarShape {
    fn of(bar: &Bar, top: usize) -> Self {
        let left = column_x(bar.left) as i32;
        let full_width = column_x(bar.right) as i32 - left;
        let width = if full_width > MAX_GAPLESS_WIDTH { full_width - 1 } else { full_width.max(1) };
        Self { left, top, width }
    }

    fn append_to(&self, path: &mut String) {
        let Self { left, top, width } = self;
        let _ = write!(path, "M{left} {top}h{width}v{BAR_HEIGHT}h-{width}z");
    }

    /// Draws as much of a name as fits in the bar.
    fn name_text(&self, name: &str) -> impl IntoView + use<> {
        let max_characters = ((self.width - NAME_PADDING) as f32 / CHARACTER_WIDTH) as usize;
        let text: String = name.chars().take(max_characters).collect();
        view! { <text x=self.left + NAME_INDENT y=self.top + NAME_BASELINE>{text}</text> }
    }
}

/// Draws either the launch lines of the selected span, or all the others.
fn launch_lines(bars: &Bars, positions: &RowPositions, is_selected: bool) -> impl IntoView + use<> {
    let mut path = String::new();
    for line in &bars.launch_lines {
        if line.is_selected == is_selected {
            let _ = write!(path, "M{}L{}", positions.path_point(line.launch), positions.path_point(line.kernel));
        }
    }
    view! { <path class="join" class:picked=is_selected d=path /> }
}

fn selection_outline(selected: SelectedBar, positions: &RowPositions) -> impl IntoView + use<> {
    let start = selected.start;
    let top = positions.row_top(start.lane, start.row);
    let width = (selected.end_column - start.column).max(MIN_SELECTED_WIDTH);
    view! { <rect class="picked" x=column_x(start.column) y=top width=width height=BAR_HEIGHT /> }
}
