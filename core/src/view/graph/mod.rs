//! The cost graph: a graph's costs, summed scope by scope and laid out as boxes that open in place.

mod copies;
mod describe;
mod edges;
mod folds;
mod layers;
mod layout;
mod marks;
mod modules;
mod outputs;
mod repeats;
mod scene;
mod scopes;
mod search;

pub use layout::{ScenePoint, SceneSize};
pub use marks::{Mark, MarkCounts};
pub use scene::{Scene, SceneBox, SceneEdge};
pub use scopes::GraphItem;
pub use search::SearchResults;

use super::call_rates::CallRates;
use super::window::last_event;
use crate::Recording;
use crate::analysis::Analysis;
use crate::analysis::time::critical_path::sources_first;
use crate::cost::{LocalCostModel, NodeCost};
use crate::graph::{Graph, NodeId, Port};
use crate::recording::{MemoryHistory, Workload};
use crate::units::add_known;
use edges::EdgeBundles;
use marks::GraphMarks;
use modules::Modules;
use scopes::ScopeTree;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;

/// The costs of one node, or the sums over all the nodes in a scope.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BoxTotals {
    pub nodes: u64,
    /// This is `None` if none of the nodes ran.
    pub time_ns: Option<u64>,
    /// Scratch memory and the outputs that are not aliases, each at its largest. This is `None` if no size is known.
    pub bytes: Option<u64>,
    /// What the nodes allocated that is live at the device's peak. This is `None` if blocks do not name their nodes.
    pub peak_bytes: Option<u64>,
    /// The arithmetic of all runs, or of one if the graph never ran. This is `None` if no shapes are known.
    pub flops: Option<u64>,
    /// The time of the nodes that can be held against the card's rates.
    pub rated_ns: u64,
    /// The time that those nodes would take at the card's rates.
    pub least_ns: u64,
    /// The length of the longest chain of nodes that leads to one of these.
    pub depth: u32,
    /// How many of the nodes have each mark.
    pub marks: MarkCounts,
}

impl BoxTotals {
    /// How near the nodes come to the card's rates, in whole percent.
    pub fn efficiency_percent(&self) -> Option<u64> {
        if self.rated_ns == 0 {
            return None;
        }
        Some((self.least_ns as f64 * 100.0 / self.rated_ns as f64).round() as u64)
    }

    fn add(&mut self, other: Self) {
        self.nodes += other.nodes;
        self.time_ns = add_known(self.time_ns, other.time_ns);
        self.bytes = add_known(self.bytes, other.bytes);
        self.peak_bytes = add_known(self.peak_bytes, other.peak_bytes);
        self.flops = add_known(self.flops, other.flops);
        self.rated_ns = self.rated_ns.saturating_add(other.rated_ns);
        self.least_ns = self.least_ns.saturating_add(other.least_ns);
        self.depth = self.depth.max(other.depth);
        self.marks.add(other.marks);
    }
}

/// All that is needed to draw a recording's graph. It is computed once for each device.
pub(crate) struct GraphView {
    costs: LocalCostModel,
    scopes: ScopeTree,
    marks: GraphMarks,
    node_totals: Vec<BoxTotals>,
    scope_totals: Vec<BoxTotals>,
    /// For each scope, the edges between its children.
    scope_edges: Vec<EdgeBundles>,
    /// These are found when the user first searches.
    modules: OnceCell<Modules>,
}

impl GraphView {
    /// `peak_events` is the count of events at the device's peak, or `None` if the recording has no memory for it.
    ///
    /// Returns `None` if the recording has no graph.
    pub(crate) fn of(analysis: Analysis, rates: &CallRates, device: usize, peak_events: Option<u64>) -> Option<Self> {
        let recording = analysis.recording;
        let graph = recording.graph()?;
        let costs = if recording.has_run() {
            LocalCostModel::from_recording(recording)
        } else {
            LocalCostModel::from_graph(graph)
        };
        let depths = node_depths(graph);
        let mut view = Self {
            scopes: ScopeTree::of(graph, &depths),
            marks: GraphMarks::of(analysis, graph, &costs),
            costs,
            node_totals: Vec::with_capacity(graph.node_count()),
            scope_totals: Vec::new(),
            scope_edges: Vec::new(),
            modules: OnceCell::new(),
        };

        let peak_bytes = peak_events.and_then(|events| live_bytes_by_node(&recording.memory[device], graph, events));
        for (id, _) in graph.iter() {
            view.node_totals.push(BoxTotals {
                nodes: 1,
                time_ns: if recording.is_untimed { None } else { view.total_time_ns(id) },
                bytes: view.own_bytes(graph, id),
                peak_bytes: peak_bytes.as_ref().map(|by_node| by_node[id.index()]),
                flops: view.flops(recording, id),
                rated_ns: rates.of_node(id).rated_ns,
                least_ns: rates.of_node(id).least_ns,
                depth: depths[id.index()],
                marks: view.marks.of_node(id),
            });
        }
        // Children come before their parents, so their totals are ready.
        for scope in view.scopes.all() {
            let mut totals = BoxTotals::default();
            for child in &scope.children {
                totals.add(view.totals(*child));
            }
            view.scope_totals.push(totals);
        }
        view.scope_edges = view.bundle_edges_by_scope(graph);
        Some(view)
    }

    /// The scopes that must be open for an item to show, innermost first.
    pub(crate) fn ancestors(&self, item: GraphItem) -> Vec<u32> {
        self.scopes.ancestors(item).filter(|scope| *scope != self.scopes.root()).collect()
    }

    fn totals(&self, item: GraphItem) -> BoxTotals {
        match item {
            GraphItem::Node(id) => self.node_totals[id as usize],
            GraphItem::Scope(id) => self.scope_totals[id as usize],
        }
    }

    /// Returns `None` if the node never ran.
    fn total_time_ns(&self, node: NodeId) -> Option<u64> {
        let cost = self.costs.node(node)?;
        if cost.count() > 0 { Some(cost.total_ns()) } else { None }
    }

    fn flops(&self, recording: &Recording, node: NodeId) -> Option<u64> {
        self.total_amount(recording, node, NodeCost::flops, |workload| workload.flops)
    }

    fn bytes_moved(&self, recording: &Recording, node: NodeId) -> Option<u64> {
        self.total_amount(recording, node, NodeCost::bytes_moved, |workload| workload.bytes)
    }

    /// What a node's runs have counted, or else the graph's own figure for each run. A graph that never ran counts one.
    fn total_amount(
        &self,
        recording: &Recording,
        node: NodeId,
        of_runs: fn(&NodeCost) -> Option<u64>,
        of_workload: fn(&Workload) -> Option<u64>,
    ) -> Option<u64> {
        let cost = self.costs.node(node);
        if let Some(amount) = cost.and_then(of_runs) {
            return Some(amount);
        }
        let runs = if recording.has_run() { cost?.count() } else { 1 };
        Some(of_workload(&recording.workloads[recording.workloads.of_node(node)?])?.saturating_mul(runs))
    }

    fn max_output_bytes(&self, output: Port) -> Option<u64> {
        self.costs.node(output.node)?.output(output.slot)?.max_bytes
    }

    /// A node's scratch memory and its outputs, leaving out those that are aliases of its inputs.
    ///
    /// Returns `None` if the node has outputs and none of them has a known size.
    fn own_bytes(&self, graph: &Graph, node: NodeId) -> Option<u64> {
        let output_count = graph.node(node).outputs.len() as u32;
        let mut bytes = self.costs.node(node).map_or(0, |cost| cost.temporary_bytes());
        let mut is_known = output_count == 0;
        for slot in 0..output_count {
            let output = Port { node, slot };
            let Some(output_bytes) = self.max_output_bytes(output) else { continue };
            is_known = true;
            if self.costs.aliased_input(graph, output).is_none() {
                bytes = bytes.saturating_add(output_bytes);
            }
        }
        if is_known { Some(bytes) } else { None }
    }
}

/// For each node, the bytes that it allocated and that are live after `events` events. Returns `None` if all are 0.
fn live_bytes_by_node(memory: &MemoryHistory, graph: &Graph, events: u64) -> Option<Vec<u64>> {
    let moment = last_event(memory, events);
    let mut live_bytes = vec![0; graph.node_count()];
    for block in memory.allocations.rows() {
        if block.is_live_after(moment)
            && let Some(node) = block.node
        {
            live_bytes[node.index()] += block.requested;
        }
    }
    if live_bytes.iter().any(|bytes| *bytes > 0) { Some(live_bytes) } else { None }
}

/// For each node, the length of the longest chain of inputs behind it, not counting an edge that closes a loop.
///
/// A node that has no inputs, such as a constant, is moved down to just before its first reader.
fn node_depths(graph: &Graph) -> Vec<u32> {
    const NO_READER: u32 = u32::MAX;

    let mut depths = vec![0; graph.node_count()];
    for id in sources_first(graph) {
        depths[id.index()] = graph.node(id).sources().map(|source| depths[source.index()] + 1).max().unwrap_or(0);
    }
    let mut first_reader_depths = vec![NO_READER; depths.len()];
    for (reader, node) in graph.iter() {
        for source in node.sources() {
            let first_reader_depth = &mut first_reader_depths[source.index()];
            *first_reader_depth = depths[reader.index()].min(*first_reader_depth);
        }
    }
    for (depth, first_reader_depth) in depths.iter_mut().zip(first_reader_depths) {
        if *depth == 0 && first_reader_depth != NO_READER {
            *depth = first_reader_depth.saturating_sub(1);
        }
    }
    depths
}
