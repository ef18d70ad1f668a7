//! A layered, top-down layout for the children of one scope, of which there are only a few dozen.
//!
//! An edge that skips layers gets a waypoint in each of them. The long edges that leave one box share their waypoints,
//! so the forward-to-backward edges of a training graph cost one line for each source instead of one for each edge.

use super::layers::{Layering, LayoutEdge};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

/// The vertical space between layers, in pixels.
const LAYER_GAP: f32 = 38.0;
/// The horizontal space between boxes, in pixels.
const BOX_GAP: f32 = 18.0;
/// The first sweeps over the layers settle the order within each.
const ORDERING_SWEEPS: usize = 8;
/// The remaining sweeps keep that order, and straighten the edges.
const STRAIGHTENING_SWEEPS: usize = 16;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct ScenePoint {
    pub x: f32,
    pub y: f32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct SceneSize {
    pub width: f32,
    pub height: f32,
}

pub(super) struct ScopeLayout {
    pub(super) size: SceneSize,
    /// The top left corner of each box.
    pub(super) corners: Vec<ScenePoint>,
    /// For each edge, the points that it passes through, starting at its source.
    pub(super) routes: Vec<Vec<ScenePoint>>,
}

/// A box, or a waypoint of a long edge. A waypoint has no size.
struct Vertex {
    layer: usize,
    size: SceneSize,
    centre_x: f32,
    /// The vertices in the layers above and below that an edge joins to this one.
    neighbours: Vec<usize>,
}

impl Vertex {
    fn new(layer: usize, size: SceneSize) -> Self {
        Self { layer, size, centre_x: 0.0, neighbours: Vec::new() }
    }

    fn left(&self) -> f32 {
        self.centre_x - self.size.width / 2.0
    }

    fn right(&self) -> f32 {
        self.centre_x + self.size.width / 2.0
    }

    /// The width that the vertex takes up in its layer, with the space around it.
    fn outer_width(&self) -> f32 {
        if self.size.width > 0.0 { self.size.width + BOX_GAP } else { BOX_GAP / 2.0 }
    }
}

struct LayerExtent {
    top: f32,
    bottom: f32,
}

/// `sizes` and `depths` have an entry for each box. In a cycle, the box of least depth comes first.
pub(super) fn lay_out(sizes: &[SceneSize], depths: &[u32], edges: &[LayoutEdge]) -> ScopeLayout {
    let widths: Vec<f32> = sizes.iter().map(|size| size.width).collect();
    let Layering { layers, downward_edges } = Layering::of(&widths, depths, edges);
    let mut vertices: Vec<Vertex> = layers.iter().zip(sizes).map(|(layer, size)| Vertex::new(*layer, *size)).collect();
    let chains = add_waypoints(&mut vertices, &downward_edges);

    let layer_count = vertices.iter().map(|vertex| vertex.layer + 1).max().unwrap_or(0);
    let mut rows = vec![Vec::new(); layer_count];
    for (index, vertex) in vertices.iter().enumerate() {
        rows[vertex.layer].push(index);
    }
    arrange_rows(&mut vertices, &mut rows);
    let left = vertices.iter().map(Vertex::left).fold(f32::MAX, f32::min);
    for vertex in &mut vertices {
        vertex.centre_x -= left;
    }
    let extents = stack_layers(&vertices, &rows);

    let mut routes = Vec::with_capacity(edges.len());
    for (chain, edge) in chains.iter().zip(edges) {
        let mut points = route(chain, &vertices, &extents);
        // An edge that closes a cycle was laid out backwards.
        if chain[0] != edge.from {
            points.reverse();
        }
        routes.push(points);
    }
    let boxes = &vertices[..sizes.len()];
    ScopeLayout {
        size: SceneSize {
            width: vertices.iter().map(Vertex::right).fold(0.0, f32::max),
            height: extents.last().map_or(0.0, |extent| extent.bottom),
        },
        corners: boxes.iter().map(|vertex| ScenePoint { x: vertex.left(), y: extents[vertex.layer].top }).collect(),
        routes,
    }
}

/// Adds a waypoint in each layer that an edge skips. Returns the chain of vertices that each edge passes through.
fn add_waypoints(vertices: &mut Vec<Vertex>, edges: &[LayoutEdge]) -> Vec<Vec<usize>> {
    let mut waypoints_by_source_and_layer = HashMap::new();
    let mut chains = Vec::with_capacity(edges.len());
    for edge in edges {
        let mut chain = vec![edge.from];
        for layer in vertices[edge.from].layer + 1..vertices[edge.to].layer {
            let waypoint = waypoints_by_source_and_layer.entry((edge.from, layer)).or_insert_with(|| {
                vertices.push(Vertex::new(layer, SceneSize::default()));
                vertices.len() - 1
            });
            chain.push(*waypoint);
        }
        chain.push(edge.to);
        for &[upper, lower] in chain.array_windows() {
            if !vertices[upper].neighbours.contains(&lower) {
                vertices[upper].neighbours.push(lower);
                vertices[lower].neighbours.push(upper);
            }
        }
        chains.push(chain);
    }
    chains
}

/// Sweeps down and up the layers in turn, and moves each vertex towards its neighbours.
fn arrange_rows(vertices: &mut [Vertex], rows: &mut [Vec<usize>]) {
    for row in rows.iter() {
        place_row(vertices, row, &vec![0.0; row.len()]);
    }
    for sweep in 0..ORDERING_SWEEPS + STRAIGHTENING_SWEEPS {
        let is_downward = sweep % 2 == 0;
        let is_ordering = sweep < ORDERING_SWEEPS;
        let pull = if !is_ordering {
            NeighbourSide::Both
        } else if is_downward {
            NeighbourSide::Above
        } else {
            NeighbourSide::Below
        };
        for step in 0..rows.len() {
            let layer = if is_downward { step } else { rows.len() - 1 - step };
            let row = &mut rows[layer];
            let wanted_x = |index: &usize| mean_neighbour_x(vertices, *index, pull);
            if is_ordering {
                row.sort_by(|a, b| wanted_x(a).total_cmp(&wanted_x(b)));
            }
            let wanted_xs: Vec<f32> = row.iter().map(wanted_x).collect();
            place_row(vertices, row, &wanted_xs);
        }
    }
}

#[derive(Clone, Copy)]
enum NeighbourSide {
    Above,
    Below,
    Both,
}

/// Returns the vertex's own position if it has no neighbours on that side.
fn mean_neighbour_x(vertices: &[Vertex], index: usize, side: NeighbourSide) -> f32 {
    let vertex = &vertices[index];
    let mut sum = 0.0;
    let mut count = 0;
    for neighbour in &vertex.neighbours {
        let neighbour = &vertices[*neighbour];
        let is_on_side = match side {
            NeighbourSide::Above => neighbour.layer < vertex.layer,
            NeighbourSide::Below => neighbour.layer >= vertex.layer,
            NeighbourSide::Both => true,
        };
        if is_on_side {
            sum += neighbour.centre_x;
            count += 1;
        }
    }
    if count > 0 { sum / count as f32 } else { vertex.centre_x }
}

/// Vertices that are next to each other in a row, and that move as one because they would overlap otherwise.
#[derive(Clone, Copy)]
struct TouchingVertices {
    count: usize,
    /// How far they move from their tightly packed positions.
    shift: f32,
}

impl TouchingVertices {
    fn merged_with(self, other: Self) -> Self {
        let count = self.count + other.count;
        let shift = (self.shift * self.count as f32 + other.shift * other.count as f32) / count as f32;
        Self { count, shift }
    }
}

/// Puts a row's vertices as near to `wanted_xs` as their order and their widths allow.
///
/// The row is packed tightly, and then each vertex is shifted. Two overlap if the left one is shifted further than the
/// right one, so such neighbours take the mean of their shifts. This is the pool-adjacent-violators algorithm.
fn place_row(vertices: &mut [Vertex], row: &[usize], wanted_xs: &[f32]) {
    let mut packed_width = 0.0;
    let mut groups: Vec<TouchingVertices> = Vec::new();
    for (index, wanted_x) in row.iter().zip(wanted_xs) {
        let vertex = &mut vertices[*index];
        packed_width += vertex.outer_width();
        vertex.centre_x = packed_width - vertex.outer_width() / 2.0;

        let mut group = TouchingVertices { count: 1, shift: wanted_x - vertex.centre_x };
        while let Some(previous) = groups.pop_if(|previous| previous.shift > group.shift) {
            group = group.merged_with(previous);
        }
        groups.push(group);
    }
    let shifts = groups.into_iter().flat_map(|group| std::iter::repeat_n(group.shift, group.count));
    for (index, shift) in row.iter().zip(shifts) {
        vertices[*index].centre_x += shift;
    }
}

/// Puts the layers below one another. Each is as tall as its tallest box.
fn stack_layers(vertices: &[Vertex], rows: &[Vec<usize>]) -> Vec<LayerExtent> {
    let mut extents = Vec::with_capacity(rows.len());
    let mut top = 0.0;
    for row in rows {
        let height = row.iter().map(|index| vertices[*index].size.height).fold(0.0, f32::max);
        let bottom = top + height;
        extents.push(LayerExtent { top, bottom });
        top = bottom + LAYER_GAP;
    }
    extents
}

/// An edge runs straight down within a layer and bends only between layers, so it crosses no box.
fn route(chain: &[usize], vertices: &[Vertex], extents: &[LayerExtent]) -> Vec<ScenePoint> {
    let mut points = Vec::new();
    for (step, index) in chain.iter().enumerate() {
        let vertex = &vertices[*index];
        let extent = &extents[vertex.layer];
        let is_first = step == 0;
        let is_last = step + 1 == chain.len();
        let entry_y = if is_first { extent.top + vertex.size.height } else { extent.top };
        points.push(ScenePoint { x: vertex.centre_x, y: entry_y });
        if !is_last {
            points.push(ScenePoint { x: vertex.centre_x, y: extent.bottom });
        }
    }
    points.dedup();
    points
}
