//! The cost graph as boxes and lines, with only the open scopes laid out.

use super::layout::{Point, lay_out};
use super::scopes::{Item, Scopes};
use crate::Recording;
use crate::analysis::critical_path::sources_first;
use crate::cost::LocalCostModel;
use crate::graph::{Graph, NodeId, Port};
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const CLOSED_SIZE: Point = [192.0, 44.0];
const PADDING: f32 = 14.0;
const TITLE_HEIGHT: f32 = 32.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scene {
    pub size: Point,
    /// A scope comes before what it holds.
    pub boxes: Vec<SceneBox>,
    pub edges: Vec<SceneEdge>,
    /// The largest among the boxes that are not open.
    pub top_ns: u64,
    pub top_bytes: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SceneBox {
    pub item: Item,
    pub label: String,
    /// A node's op; empty for a scope.
    pub op: String,
    pub is_open: bool,
    pub corner: Point,
    pub size: Point,
    pub totals: Totals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SceneEdge {
    pub from: Item,
    pub to: Item,
    pub points: Vec<Point>,
    /// `None` if it only orders its ends.
    pub bytes: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub nodes: u64,
    /// `None` if nothing here ran.
    pub time_ns: Option<u64>,
    /// Scratch, and the outputs that are no aliases, each at its largest. `None` if no size here is known.
    pub bytes: Option<u64>,
    /// The longest chain of nodes that leads to one here.
    pub depth: u32,
}

/// Bytes by source and target; `None` for control edges alone.
type Edges = BTreeMap<(Item, Item), Option<u64>>;

/// What a recording's graph needs to be drawn, computed once.
pub struct GraphView {
    pub(super) costs: LocalCostModel,
    pub(super) scopes: Scopes,
    pub(super) totals: HashMap<Item, Totals>,
    /// For each scope, the edges between its children.
    edges: Vec<Edges>,
}

impl GraphView {
    pub fn of(recording: &Recording) -> Option<Self> {
        let graph = recording.graph()?;
        let has_run = recording.has_run();
        let costs = if has_run { LocalCostModel::from_recording(recording) } else { LocalCostModel::from_graph(graph) };
        let scopes = Scopes::of(graph);
        let mut view = Self { costs, totals: HashMap::new(), edges: vec![Edges::new(); scopes.scopes.len()], scopes };
        view.add_up(graph, !recording.is_untimed);
        view.lift_edges(graph);
        Some(view)
    }

    pub(super) fn max_bytes(&self, port: Port) -> Option<u64> {
        self.costs.node(port.node)?.output(port.slot)?.max_bytes
    }

    fn add_up(&mut self, graph: &Graph, is_timed: bool) {
        let depths = depths(graph);
        for (id, node) in graph.ops() {
            let cost = self.costs.node(id);
            let outputs = (0..node.outputs.len() as u32).map(|slot| Port { node: id, slot });
            let own = outputs.clone().filter(|port| self.costs.aliased_input(graph, *port).is_none());
            let scratch = cost.map_or(0, |cost| cost.temporary_bytes());
            let is_sized = node.outputs.is_empty() || outputs.clone().any(|port| self.max_bytes(port).is_some());
            let bytes =
                is_sized.then(|| own.filter_map(|port| self.max_bytes(port)).fold(scratch, u64::saturating_add));
            let time_ns = cost.filter(|cost| is_timed && cost.count() > 0).map(|cost| cost.total_ns());

            let item = Item::Node(id.0);
            for item in std::iter::once(item).chain(self.scopes.ancestors(item).map(Item::Scope)) {
                let totals = self.totals.entry(item).or_default();
                totals.nodes += 1;
                totals.depth = totals.depth.max(depths[id.index()]);
                totals.bytes = known_sum(totals.bytes, bytes);
                totals.time_ns = known_sum(totals.time_ns, time_ns);
            }
        }
    }

    /// An edge is drawn in the innermost scope that holds both of its ends.
    fn lift_edges(&mut self, graph: &Graph) {
        let from_root = |node: NodeId| {
            let mut path = vec![Item::Node(node.0)];
            path.extend(self.scopes.ancestors(path[0]).map(Item::Scope));
            path.reverse();
            path
        };
        let mut counted = HashSet::new();
        for (id, node) in graph.ops() {
            let to_path = from_root(id);
            let data = node.inputs.iter().map(|port| (port.node, Some(*port)));
            for (source, port) in data.chain(node.control_inputs.iter().map(|source| (*source, None))) {
                let from_path = from_root(source);
                let Some(fork @ 1..) = from_path.iter().zip(&to_path).position(|(a, b)| a != b) else { continue };
                let Item::Scope(scope) = to_path[fork - 1] else { continue };
                // A tensor that several nodes of one box read crosses into it once.
                let fresh = port.filter(|port| counted.insert((*port, to_path[fork])));
                let bytes = fresh.map(|port| self.max_bytes(port).unwrap_or(0));
                let total = self.edges[scope as usize].entry((from_path[fork], to_path[fork])).or_default();
                *total = known_sum(*total, bytes);
            }
        }
    }

    pub fn scene(&self, recording: &Recording, open: &[u32]) -> Scene {
        let Some(graph) = recording.graph() else { return Scene::default() };
        let mut scene = self.contents(graph, self.scopes.root(), open);
        for closed in scene.boxes.iter().filter(|each| !each.is_open) {
            scene.top_ns = scene.top_ns.max(closed.totals.time_ns.unwrap_or(0));
            scene.top_bytes = scene.top_bytes.max(closed.totals.bytes.unwrap_or(0));
        }
        scene
    }

    fn contents(&self, graph: &Graph, scope: u32, open: &[u32]) -> Scene {
        let children = &self.scopes.scopes[scope as usize].children;
        let inside = |child: &Item| match child {
            Item::Scope(scope) if open.contains(scope) => Some(self.contents(graph, *scope, open)),
            _ => None,
        };
        let insides: Vec<Option<Scene>> = children.iter().map(inside).collect();
        let around = |inside: &Scene| [inside.size[0] + 2.0 * PADDING, inside.size[1] + TITLE_HEIGHT + PADDING];
        let sizes: Vec<Point> = insides.iter().map(|inside| inside.as_ref().map_or(CLOSED_SIZE, around)).collect();

        let positions: HashMap<Item, usize> = children.iter().copied().zip(0..).collect();
        let edges = &self.edges[scope as usize];
        let depths: Vec<u32> = children.iter().map(|child| self.totals[child].depth).collect();
        let layout = lay_out(
            &sizes,
            &depths,
            &edges.keys().map(|(from, to)| (positions[from], positions[to])).collect::<Vec<_>>(),
        );
        let edge = |((&(from, to), &bytes), points)| SceneEdge { from, to, points, bytes };
        let edges = edges.iter().zip(layout.routes).map(edge).collect();

        let mut scene = Scene { size: layout.size, edges, ..Scene::default() };
        for (((&item, inside), size), corner) in children.iter().zip(insides).zip(sizes).zip(layout.corners) {
            let op = if let Item::Node(id) = item { graph[NodeId(id)].op.clone() } else { String::new() };
            let (label, totals) = (self.scopes.label(item).to_owned(), self.totals[&item]);
            scene.boxes.push(SceneBox { item, label, op, is_open: inside.is_some(), corner, size, totals });
            if let Some(inside) = inside {
                scene.embed(inside, [corner[0] + PADDING, corner[1] + TITLE_HEIGHT]);
            }
        }
        scene
    }
}

fn known_sum(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).reduce(u64::saturating_add)
}

/// For each node, the longest chain of inputs behind it, short of the edge that closes a loop.
fn depths(graph: &Graph) -> Vec<u32> {
    let mut depths = vec![0; graph.nodes().len()];
    for id in sources_first(graph) {
        depths[id.index()] = graph[id].sources().map(|source| depths[source.index()] + 1).max().unwrap_or(0);
    }
    depths
}

impl Scene {
    fn embed(&mut self, mut inner: Self, [dx, dy]: Point) {
        let corners = inner.boxes.iter_mut().map(|each| &mut each.corner);
        for [x, y] in corners.chain(inner.edges.iter_mut().flat_map(|edge| &mut edge.points)) {
            (*x, *y) = (*x + dx, *y + dy);
        }
        self.boxes.append(&mut inner.boxes);
        self.edges.append(&mut inner.edges);
    }
}
