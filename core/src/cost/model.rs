//! The costs of many nodes, and the estimates drawn from them.

use super::{NodeCost, OutputCost};
use crate::Recording;
use crate::graph::{Graph, Node, NodeId, NodeKind, NodeRef, Output, Port};
use crate::recording::{Buffer, Execution, Produced};
use crate::units::format_ns;
use hashbrown::hash_map::Entry;
use hashbrown::{HashMap, HashSet};
use std::collections::BTreeMap;
use std::fmt::{self, Debug};
use std::num::NonZeroU64;

/// Schedulers divide by estimates and add them along paths, so no estimate is below a microsecond.
const MIN_TIME_NS: u64 = 1_000;

/// A node's identity across graphs and steps.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CostId(pub u32);

/// The costs of one graph's nodes.
pub type LocalCostModel = CostModel<NodeId>;

/// Costs gathered from several graphs or steps.
pub type GlobalCostModel = CostModel<CostId>;

/// Costs by node. `Display` gives a summary, a line for each node.
#[derive(Debug, Clone, PartialEq)]
pub struct CostModel<Key> {
    nodes: BTreeMap<Key, NodeCost>,
    persistent_ids: HashSet<NonZeroU64>,
    /// A node that ran fewer times than this is infrequent, and is left out of the estimates.
    min_frequent_count: u64,
    updates: u64,
}

impl<Key> Default for CostModel<Key> {
    fn default() -> Self {
        Self { nodes: BTreeMap::new(), persistent_ids: HashSet::new(), min_frequent_count: 0, updates: 0 }
    }
}

impl<Key: Copy + Ord> CostModel<Key> {
    /// Adds one execution. The first one replaces the node's initial guess.
    pub fn record(&mut self, node: Key, execution: &Execution) {
        self.add(node, &NodeCost::of(execution));
    }

    fn add(&mut self, node: Key, cost: &NodeCost) {
        self.persistent_ids.extend(cost.persistent_ids());
        self.nodes.entry(node).or_default().merge(cost);
    }

    /// What is known of one node.
    pub fn node(&self, node: Key) -> Option<&NodeCost> {
        self.nodes.get(&node)
    }

    /// Every node of which something is known, in order.
    pub fn nodes(&self) -> impl Iterator<Item = (Key, &NodeCost)> {
        self.nodes.iter().map(|(node, cost)| (*node, cost))
    }

    /// The node's mean time, and at least a microsecond, which is also what an infrequent or unknown node gets.
    pub fn time_estimate_ns(&self, node: Key) -> u64 {
        match self.node(node) {
            Some(cost) if cost.count() > self.min_frequent_count => (cost.total_ns() / cost.count()).max(MIN_TIME_NS),
            _ => MIN_TIME_NS,
        }
    }

    /// The mean requested bytes of an output; 0 for an infrequent node, `None` for an output never produced.
    pub fn size_estimate(&self, node: Key, slot: u32) -> Option<u64> {
        let cost = self.node(node)?;
        let output = cost.output(slot)?;
        if cost.count() < self.min_frequent_count {
            return Some(0);
        }
        Some(output.total_bytes / cost.count().max(1))
    }

    /// From now on, treats as infrequent the nodes that ran less than half as often as the median node that ran.
    ///
    /// This keeps set-up and rare branches out of the estimates. A node at exactly half keeps its sizes only.
    pub fn suppress_infrequent(&mut self) {
        let mut counts: Vec<u64> = self.nodes.values().map(NodeCost::count).filter(|count| *count > 0).collect();
        if counts.is_empty() {
            // Any nodes that the model has are guesses, and they all become infrequent.
            self.min_frequent_count = if self.nodes.is_empty() { 0 } else { 1 };
            return;
        }
        let middle = counts.len() / 2;
        let (_, median_count, _) = counts.select_nth_unstable(middle);
        self.min_frequent_count = *median_count / 2;
    }

    /// Whether some node keeps the memory with this allocation id between steps.
    pub fn is_persistent(&self, allocation_id: NonZeroU64) -> bool {
        self.persistent_ids.contains(&allocation_id)
    }

    /// Counts one more step as recorded. Merging adds these counts up.
    pub fn count_update(&mut self) {
        self.updates += 1;
    }

    /// How many steps the model holds.
    pub fn updates(&self) -> u64 {
        self.updates
    }
}

/// The first thing that a model lacks for a graph.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Incomplete {
    /// Nothing is known of the node with this name.
    #[error("node \"{0}\" has no time estimate")]
    Node(String),
    /// Nothing is known of this output of the node with this name.
    #[error("output {1} of node \"{0}\" has no size estimate")]
    Output(String, u32),
}

impl LocalCostModel {
    /// The costs that a recording measured for its own graph.
    pub fn from_recording(recording: &Recording) -> Self {
        let step_count = recording.steps.iter().filter(|step| !step.is_warm_up).count() as u64;
        // A run that is not divided into steps counts as one step.
        let updates = if step_count == 0 && recording.has_run() { 1 } else { step_count };
        let mut model = Self { updates, ..Self::default() };
        for (node, execution) in recording.executions() {
            model.record(node, execution);
        }
        for (node, cost) in &costs_from_spans(recording) {
            model.add(*node, cost);
        }
        model
    }

    /// Initial guesses for a graph that has not run.
    ///
    /// Constants and variables take no time, and other ops a microsecond. An output takes the least that its declared
    /// shape needs; with no shape it takes one byte and one more for each consumer, so that busy outputs weigh more.
    pub fn from_graph(graph: &Graph) -> Self {
        let mut consumer_counts = HashMap::<Port, u64>::new();
        for (_, node) in graph.iter() {
            for input in node.inputs {
                *consumer_counts.entry(*input).or_default() += 1;
            }
        }
        let nodes = graph.iter_ops().map(|(id, node)| (id, guess_cost(id, node, &consumer_counts))).collect();
        Self { nodes, ..Self::default() }
    }

    /// Checks that every op of `graph` has a time and every output a size.
    pub fn check_complete(&self, graph: &Graph) -> Result<(), Incomplete> {
        for (id, node) in graph.iter_ops() {
            let Some(cost) = self.node(id) else { return Err(Incomplete::Node(node.name.to_owned())) };
            for slot in 0..node.outputs.len() as u32 {
                if cost.output(slot).is_none() {
                    return Err(Incomplete::Output(node.name.to_owned(), slot));
                }
            }
        }
        Ok(())
    }

    /// The position of the first input whose memory this output shares, if it shares any.
    pub fn aliased_input(&self, graph: &Graph, output: Port) -> Option<usize> {
        let output_buffer = self.buffer(output)?;
        let inputs = graph.try_node(output.node)?.inputs;
        inputs.iter().position(|input| self.buffer(*input).is_some_and(|buffer| output_buffer.is_same_as(buffer)))
    }

    /// The memory behind an output in its node's latest execution.
    pub(crate) fn buffer(&self, port: Port) -> Option<&Buffer> {
        let output = self.node(port.node)?.output(port.slot)?;
        Some(&output.buffer)
    }
}

/// The costs of the nodes that spans name. A span tells only its time, so its outputs are taken as declared.
fn costs_from_spans(recording: &Recording) -> HashMap<NodeId, NodeCost> {
    let mut costs = HashMap::<NodeId, NodeCost>::new();
    let Some(graph) = recording.graph() else { return costs };
    for span in recording.spans.iter().filter(|span| !span.is_warm_up) {
        let Some(number) = span.node else { continue };
        let node = NodeId(number.index() as u32);
        match costs.entry(node) {
            Entry::Occupied(cost) => cost.into_mut().add_time(span.self_ns),
            Entry::Vacant(place) => {
                let declared = (0..).zip(graph.node(node).outputs).map(|(slot, output)| as_declared(slot, output));
                place.insert(NodeCost::of(&Execution {
                    outputs: declared.collect(),
                    ..Execution::lasting(span.self_ns)
                }));
            }
        }
    }
    for cost in costs.values_mut() {
        cost.repeat_outputs();
    }
    costs
}

/// The initial guess for one op, as [`LocalCostModel::from_graph`] describes it.
fn guess_cost(id: NodeId, node: NodeRef<'_>, consumer_counts: &HashMap<Port, u64>) -> NodeCost {
    let mut outputs = BTreeMap::new();
    for (slot, output) in (0..).zip(node.outputs) {
        let mut cost = OutputCost::of(&as_declared(slot, output));
        if cost.max_bytes.is_none() {
            let consumer_count = consumer_counts.get(&Port { node: id, slot }).copied().unwrap_or(0);
            cost.total_bytes = 1 + consumer_count;
        }
        outputs.insert(slot, cost);
    }
    let time_ns = match node.kind {
        NodeKind::Constant | NodeKind::Variable => 0,
        _ => MIN_TIME_NS,
    };
    NodeCost::guessed(time_ns, outputs)
}

/// A tensor of which nothing is known but what the graph declares.
fn as_declared(slot: u32, output: &Output) -> Produced {
    Produced { slot, dtype: output.dtype, shape: output.shape.clone(), ..Produced::default() }
}

impl GlobalCostModel {
    /// Adds a local model. Nodes for which `cost_id` gives `None` are left out.
    pub fn merge_local(&mut self, local: &LocalCostModel, mut cost_id: impl FnMut(NodeId) -> Option<CostId>) {
        for (node, cost) in local.nodes() {
            if let Some(id) = cost_id(node) {
                self.add(id, cost);
            }
        }
        self.updates += local.updates;
    }

    /// Adds another global model, whatever nodes either holds.
    pub fn merge_global(&mut self, other: &Self) {
        for (id, cost) in other.nodes() {
            self.add(id, cost);
        }
        self.updates += other.updates;
    }

    /// Adds the executions of one recorded step. Nodes for which `cost_id` gives `None` are left out.
    pub fn merge_step(&mut self, step: &Recording, mut cost_id: impl FnMut(&Node) -> Option<CostId>) {
        let Some(graph) = step.graph() else { return };
        let local = LocalCostModel::from_recording(step);
        self.merge_local(&local, |node| cost_id(&graph.node(node).to_node()));
    }

    /// The costs of one graph's nodes: the reverse of [`GlobalCostModel::merge_local`].
    pub fn to_local(&self, graph: &Graph, mut cost_id: impl FnMut(NodeId) -> Option<CostId>) -> LocalCostModel {
        let mut local =
            LocalCostModel { min_frequent_count: self.min_frequent_count, updates: self.updates, ..Default::default() };
        for (node, _) in graph.iter() {
            if let Some(id) = cost_id(node)
                && let Some(cost) = self.node(id)
            {
                local.add(node, cost);
            }
        }
        local
    }
}

impl<Key: Debug> fmt::Display for CostModel<Key> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} nodes, {} updates, infrequent below {} runs",
            self.nodes.len(),
            self.updates,
            self.min_frequent_count
        )?;
        for (node, cost) in &self.nodes {
            let total = format_ns(cost.total_ns());
            let mean = format_ns(cost.total_ns() / cost.count().max(1));
            let longest = format_ns(cost.max_ns());
            writeln!(f, "{node:?}: {} runs, total {total}, mean {mean}, longest {longest}", cost.count())?;
        }
        Ok(())
    }
}
