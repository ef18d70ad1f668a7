//! The longest chain of nodes that wait for one another, and how much later each node could end without lengthening it.

use super::nodes::{self, NodeStepTimes};
use crate::analysis::results::{CriticalPath, PathNode};
use crate::cost::LocalCostModel;
use crate::frameworks::tensorflow;
use crate::graph::{Graph, NodeId, NodeKind};
use crate::{Basis, Recording};

/// The times that the nodes would have in one step if any number of them could run at once.
pub(crate) struct Schedule {
    times: NodeStepTimes,
    /// For each node, the time of the longest chain that ends with it.
    finish_ns: Vec<u64>,
    /// For each node, the time of the longest chain that follows it.
    remaining_ns: Vec<u64>,
    /// The time of the critical path.
    pub(crate) length_ns: u64,
    /// The ops of the critical path, in order.
    pub(crate) path: Vec<NodeId>,
}

impl Schedule {
    /// Returns `None` if the recording has no edges or no times.
    pub(crate) fn of(recording: &Recording, costs: &LocalCostModel) -> Option<Self> {
        let graph = recording.graph()?;
        let has_times = recording.has_run() && !recording.is_untimed;
        if !has_times || graph.iter_ops().all(|(_, node)| node.sources().next().is_none()) {
            return None;
        }

        let times = NodeStepTimes::of(recording, graph, costs);
        let order = NodeOrder::of(graph);
        let finish_ns = order.finish_times(&times.own_ns);
        let last = order.nodes.iter().copied().max_by_key(|id| finish_ns[id.index()])?;
        let length_ns = finish_ns[last.index()];
        if length_ns == 0 {
            return None;
        }

        let remaining_ns = order.remaining_times(&times.own_ns);
        let mut path = order.longest_path_to(last, &finish_ns);
        path.retain(|id| !times.is_of_other_step[id.index()]);
        Some(Self { times, finish_ns, remaining_ns, length_ns, path })
    }

    /// A node's time in one step.
    pub(crate) fn step_ns(&self, id: NodeId) -> u64 {
        self.times.own_ns[id.index()]
    }

    /// How much longer a node could take before the critical path does. Returns `None` for a node of another step.
    pub(crate) fn slack_ns(&self, id: NodeId) -> Option<u64> {
        if self.times.is_of_other_step[id.index()] {
            return None;
        }
        let longest_chain_ns = self.finish_ns[id.index()].saturating_add(self.remaining_ns[id.index()]);
        Some(self.length_ns.saturating_sub(longest_chain_ns))
    }

    pub(super) fn describe(&self, recording: &Recording) -> Option<CriticalPath> {
        let graph = recording.graph()?;
        let places = nodes::timed_on(recording, self.path.iter().copied());
        let mut nodes = Vec::with_capacity(self.path.len());
        for id in &self.path {
            nodes.push(PathNode {
                name: graph.node(*id).name.to_owned(),
                total_ns: self.times.own_ns[id.index()],
                timed_on: places.get(id).copied(),
            });
        }
        Some(CriticalPath {
            length_ns: self.length_ns,
            all_nodes_ns: self.times.own_ns.iter().copied().fold(0, u64::saturating_add),
            basis: Basis::Estimated,
            nodes,
        })
    }
}

/// A graph's nodes in the order of [`sources_first`]. Leaving out the edges that point backwards removes every cycle.
struct NodeOrder<'a> {
    graph: &'a Graph,
    nodes: Vec<NodeId>,
    /// For each node, its position in `nodes`.
    positions: Vec<usize>,
}

impl<'a> NodeOrder<'a> {
    fn of(graph: &'a Graph) -> Self {
        let nodes = sources_first(graph);
        let mut positions = vec![0; graph.node_count()];
        for (position, id) in nodes.iter().enumerate() {
            positions[id.index()] = position;
        }
        Self { graph, nodes, positions }
    }

    fn earlier_sources(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let position = self.positions[id.index()];
        self.graph.node(id).sources().filter(move |source| self.positions[source.index()] < position)
    }

    fn finish_times(&self, own_ns: &[u64]) -> Vec<u64> {
        let mut finish_ns = vec![0u64; own_ns.len()];
        for id in &self.nodes {
            let start_ns = self.earlier_sources(*id).map(|source| finish_ns[source.index()]).max().unwrap_or(0);
            finish_ns[id.index()] = start_ns.saturating_add(own_ns[id.index()]);
        }
        finish_ns
    }

    fn remaining_times(&self, own_ns: &[u64]) -> Vec<u64> {
        let mut remaining_ns = vec![0u64; own_ns.len()];
        for id in self.nodes.iter().rev() {
            let chain_ns = remaining_ns[id.index()].saturating_add(own_ns[id.index()]);
            for source in self.earlier_sources(*id) {
                remaining_ns[source.index()] = remaining_ns[source.index()].max(chain_ns);
            }
        }
        remaining_ns
    }

    /// Walks back from `last`, always to the source that finishes latest.
    fn longest_path_to(&self, last: NodeId, finish_ns: &[u64]) -> Vec<NodeId> {
        let mut path = Vec::new();
        let mut current = Some(last);
        while let Some(id) = current {
            if self.graph.node(id).kind != NodeKind::Boundary {
                path.push(id);
            }
            current = self.earlier_sources(id).max_by_key(|source| finish_ns[source.index()]);
        }
        path.reverse();
        path
    }
}

/// What a depth-first walk has yet to do. A graph may be too deep for recursion.
enum PendingVisit {
    VisitSources(NodeId),
    /// The node's sources have all been added to the order.
    AddToOrder(NodeId),
}

/// Orders the nodes so that each comes after its sources, except along an edge that closes a loop.
pub(crate) fn sources_first(graph: &Graph) -> Vec<NodeId> {
    let mut is_read = vec![false; graph.node_count()];
    for (_, node) in graph.iter() {
        for source in node.sources() {
            is_read[source.index()] = true;
        }
    }
    // The results, which no node reads, go on top of the stack. A walk that starts from them goes round a loop's body
    // before it reaches the edge that closes the loop.
    let mut starts: Vec<NodeId> = graph.iter().map(|(id, _)| id).collect();
    starts.sort_by_key(|id| !is_read[id.index()]);
    let mut pending: Vec<PendingVisit> = starts.into_iter().map(PendingVisit::VisitSources).collect();

    let mut order = Vec::new();
    let mut is_visited = vec![false; graph.node_count()];
    while let Some(visit) = pending.pop() {
        match visit {
            PendingVisit::AddToOrder(id) => order.push(id),
            PendingVisit::VisitSources(id) if is_visited[id.index()] => {}
            PendingVisit::VisitSources(id) => {
                is_visited[id.index()] = true;
                pending.push(PendingVisit::AddToOrder(id));
                for source in graph.node(id).sources() {
                    if !tensorflow::closes_loop(graph.node(source).op) {
                        pending.push(PendingVisit::VisitSources(source));
                    }
                }
            }
        }
    }
    order
}
