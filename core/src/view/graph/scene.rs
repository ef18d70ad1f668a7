//! The cost graph as boxes and lines. Only the scopes that are open are laid out.

use super::edges::EdgeBundles;
use super::layers::LayoutEdge;
use super::layout::{ScenePoint, SceneSize, ScopeLayout, lay_out};
use super::{BoxTotals, GraphItem, GraphView, Mark, MarkCounts};
use crate::graph::{Graph, NodeId};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The size of a node, and of a closed scope, in pixels.
const CLOSED_BOX_SIZE: SceneSize = SceneSize { width: 192.0, height: 44.0 };
/// The space beside and below the contents of an open scope.
const SCOPE_PADDING: f32 = 14.0;
/// The space above the contents of an open scope, which holds its title.
const SCOPE_TITLE_HEIGHT: f32 = 32.0;
/// A node that is shown with only its neighbours has at most this many inputs, and this many readers.
const MAX_NEIGHBOURS_PER_SIDE: usize = 24;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Scene {
    pub size: SceneSize,
    /// A scope comes before the boxes inside it.
    pub boxes: Vec<SceneBox>,
    pub edges: Vec<SceneEdge>,
    /// The totals of the whole graph.
    pub totals: BoxTotals,
    /// How many edges to a node's neighbours there was no room for.
    pub hidden_edges: usize,
    /// The scopes that [`Scene::INITIAL_SCOPES`] stands for.
    pub initial_scopes: Vec<u32>,
    /// What each of [`Mark::ALL`] is called, with how many have it.
    pub mark_labels: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SceneBox {
    pub item: GraphItem,
    pub label: String,
    /// A node's op. It is empty for a scope.
    pub op: String,
    /// How many repeated layers the box stands for. It is 1 for any other box.
    pub repeats: u32,
    pub is_open: bool,
    /// The top left corner.
    pub corner: ScenePoint,
    pub size: SceneSize,
    pub totals: BoxTotals,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SceneEdge {
    pub from: GraphItem,
    pub to: GraphItem,
    pub points: Vec<ScenePoint>,
    /// This is `None` for a control edge.
    pub bytes: Option<u64>,
    pub marks: MarkCounts,
}

/// A box that has yet to be given a position.
struct UnplacedBox {
    item: GraphItem,
    label: String,
    /// What is inside an open scope.
    contents: Option<Scene>,
}

impl UnplacedBox {
    fn size(&self) -> SceneSize {
        match &self.contents {
            Some(contents) => SceneSize {
                width: contents.size.width + 2.0 * SCOPE_PADDING,
                height: contents.size.height + SCOPE_TITLE_HEIGHT + SCOPE_PADDING,
            },
            None => CLOSED_BOX_SIZE,
        }
    }
}

impl GraphView {
    /// Draws the whole graph.
    pub(crate) fn scene(&self, graph: &Graph, open_scopes: &[u32]) -> Scene {
        let mut open_scopes = open_scopes.to_vec();
        if open_scopes.contains(&Scene::INITIAL_SCOPES) {
            open_scopes.extend(self.scopes.initially_open());
        }
        self.with_whole_graph(self.scope_scene(graph, self.scopes.root(), &open_scopes))
    }

    /// Adds what a scene tells about the whole graph, whichever part of it is drawn.
    fn with_whole_graph(&self, scene: Scene) -> Scene {
        let totals = self.totals(GraphItem::Scope(self.scopes.root()));
        let mark_labels = Mark::ALL.map(|mark| self.marks.label(mark, totals.marks.count(mark))).into();
        Scene { totals, mark_labels, initial_scopes: self.scopes.initially_open(), ..scene }
    }

    /// Draws only a node, its inputs and its readers. If there are too many, those with the largest tensors are kept.
    ///
    /// Returns `None` if there is no such node.
    pub(crate) fn neighbours(&self, graph: &Graph, node: u32) -> Option<Scene> {
        graph.try_node(NodeId(node))?;
        let centre = GraphItem::Node(node);
        let mut bundles: Vec<_> = self.bundle_edges_around(graph, NodeId(node)).into_iter().collect();
        bundles.sort_by_key(|(_, bundle)| Reverse(bundle.bytes));
        let incoming = bundles.iter().filter(|(ends, _)| ends.to == centre).take(MAX_NEIGHBOURS_PER_SIDE);
        let outgoing = bundles.iter().filter(|(ends, _)| ends.to != centre).take(MAX_NEIGHBOURS_PER_SIDE);
        let shown: EdgeBundles = incoming.chain(outgoing).copied().collect();

        let mut items = vec![centre];
        for ends in shown.keys() {
            items.extend([ends.from, ends.to]);
        }
        items.sort_unstable();
        items.dedup();
        let mut boxes = Vec::with_capacity(items.len());
        for item in items {
            // No scopes are drawn, so each node is labelled with its whole name.
            if let GraphItem::Node(id) = item {
                boxes.push(UnplacedBox { item, label: graph.node(NodeId(id)).name.to_owned(), contents: None });
            }
        }

        let mut scene = self.place_boxes(graph, boxes, &shown);
        scene.hidden_edges = bundles.len() - shown.len();
        Some(self.with_whole_graph(scene))
    }

    fn scope_scene(&self, graph: &Graph, scope: u32, open_scopes: &[u32]) -> Scene {
        let mut boxes = Vec::new();
        for &item in &self.scopes.scope(scope).children {
            let contents = match item {
                GraphItem::Scope(id) if open_scopes.contains(&id) => Some(self.scope_scene(graph, id, open_scopes)),
                _ => None,
            };
            boxes.push(UnplacedBox { item, label: self.scopes.label(item).to_owned(), contents });
        }
        self.place_boxes(graph, boxes, &self.scope_edges[scope as usize])
    }

    fn place_boxes(&self, graph: &Graph, boxes: Vec<UnplacedBox>, bundles: &EdgeBundles) -> Scene {
        let layout = self.lay_out_boxes(&boxes, bundles);
        let mut scene = Scene { size: layout.size, ..Scene::default() };
        for ((ends, bundle), points) in bundles.iter().zip(layout.routes) {
            scene.edges.push(SceneEdge {
                from: ends.from,
                to: ends.to,
                points,
                bytes: bundle.bytes,
                marks: bundle.marks,
            });
        }
        for (unplaced, corner) in boxes.into_iter().zip(layout.corners) {
            self.add_box(&mut scene, graph, unplaced, corner);
        }
        scene
    }

    fn lay_out_boxes(&self, boxes: &[UnplacedBox], bundles: &EdgeBundles) -> ScopeLayout {
        let sizes: Vec<SceneSize> = boxes.iter().map(UnplacedBox::size).collect();
        let depths: Vec<u32> = boxes.iter().map(|unplaced| self.totals(unplaced.item).depth).collect();
        let positions: HashMap<GraphItem, usize> =
            boxes.iter().enumerate().map(|(position, unplaced)| (unplaced.item, position)).collect();
        let edges: Vec<LayoutEdge> =
            bundles.keys().map(|ends| LayoutEdge { from: positions[&ends.from], to: positions[&ends.to] }).collect();
        lay_out(&sizes, &depths, &edges)
    }

    /// Adds a box to a scene, together with its contents if it is open.
    fn add_box(&self, scene: &mut Scene, graph: &Graph, unplaced: UnplacedBox, corner: ScenePoint) {
        let size = unplaced.size();
        let UnplacedBox { item, label, contents } = unplaced;
        let op = match item {
            GraphItem::Node(id) => graph.node(NodeId(id)).op.to_owned(),
            GraphItem::Scope(_) => String::new(),
        };
        let repeats = match item {
            GraphItem::Node(_) => 1,
            GraphItem::Scope(id) => self.scopes.scope(id).repeats,
        };
        let is_open = contents.is_some();
        scene.boxes.push(SceneBox { item, label, op, repeats, is_open, corner, size, totals: self.totals(item) });
        if let Some(contents) = contents {
            scene.embed(contents, ScenePoint { x: corner.x + SCOPE_PADDING, y: corner.y + SCOPE_TITLE_HEIGHT });
        }
    }
}

impl Scene {
    /// In a list of open scopes, this stands for those that are open at first.
    pub const INITIAL_SCOPES: u32 = u32::MAX;

    /// Adds the boxes and edges of another scene, with its top left corner at `origin`.
    fn embed(&mut self, mut inner: Self, origin: ScenePoint) {
        let corners = inner.boxes.iter_mut().map(|scene_box| &mut scene_box.corner);
        let edge_points = inner.edges.iter_mut().flat_map(|edge| &mut edge.points);
        for point in corners.chain(edge_points) {
            point.x += origin.x;
            point.y += origin.y;
        }
        self.boxes.append(&mut inner.boxes);
        self.edges.append(&mut inner.edges);
    }
}
