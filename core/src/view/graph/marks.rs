//! What the user can highlight in the cost graph: the critical path, aliases, copies and cycles.

use super::copies::{RecordedCopies, transferred_input};
use crate::Recording;
use crate::analysis::Analysis;
use crate::analysis::time::critical_path::Schedule;
use crate::cost::LocalCostModel;
use crate::frameworks::is_copy_op;
use crate::graph::{Graph, NodeId, Port};
use crate::memory_types::DeviceKind;
use crate::units::{format_count, format_plural};
use hashbrown::HashSet;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mark {
    Critical,
    Alias,
    Copy,
    Cycle,
}

impl Mark {
    pub const ALL: [Self; 4] = [Self::Critical, Self::Alias, Self::Copy, Self::Cycle];

    pub fn title(self) -> &'static str {
        match self {
            Self::Critical => "Critical path",
            Self::Alias => "Aliases",
            Self::Copy => "Host and device copies",
            Self::Cycle => "Cycles",
        }
    }

    /// Completes a sentence that begins with "This node".
    pub(super) fn meaning(self) -> &'static str {
        match self {
            Self::Critical => "is on the critical path",
            Self::Alias => "has an output that shares an input's memory",
            Self::Copy => "copies a tensor, or on a GPU would read one that must be copied between host and device",
            Self::Cycle => "is part of a cycle",
        }
    }
}

/// How many nodes, or edges, have each [`Mark`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MarkCounts {
    counts: [u32; Mark::ALL.len()],
}

impl MarkCounts {
    pub fn count(self, mark: Mark) -> u32 {
        self.counts[mark as usize]
    }

    pub(super) fn add(&mut self, other: Self) {
        for (count, other_count) in self.counts.iter_mut().zip(other.counts) {
            *count = count.saturating_add(other_count);
        }
    }

    /// Gives a mark to a single node or edge.
    fn set(&mut self, mark: Mark) {
        self.counts[mark as usize] = 1;
    }
}

/// One input of one node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct InputSlot {
    node: NodeId,
    input: u32,
}

/// The marks of all the nodes and edges of a graph.
pub(super) struct GraphMarks {
    pub(super) schedule: Option<Schedule>,
    pub(super) copies: RecordedCopies,
    has_edges: bool,
    node_marks: Vec<MarkCounts>,
    /// The source and the reader of each edge on the critical path.
    critical_edges: HashSet<[NodeId; 2]>,
    aliased_inputs: HashSet<InputSlot>,
    copied_inputs: HashSet<InputSlot>,
    cycle_of_node: Vec<Option<usize>>,
}

impl GraphMarks {
    pub(super) fn of(analysis: Analysis, graph: &Graph, costs: &LocalCostModel) -> Self {
        let recording = analysis.recording;
        let copies = RecordedCopies::of(analysis);
        let has_edges = graph.iter_ops().any(|(_, node)| node.sources().next().is_some());
        let schedule = Schedule::of(recording, costs);
        let critical_path: &[NodeId] = match &schedule {
            Some(schedule) => &schedule.path,
            None => &[],
        };
        let aliased_inputs = find_aliased_inputs(graph, costs);
        let copied_inputs = find_copied_inputs(recording, graph);
        let cycle_of_node = find_cycles(graph);

        let mut node_marks = vec![MarkCounts::default(); graph.node_count()];
        for node in critical_path {
            node_marks[node.index()].set(Mark::Critical);
        }
        for slot in &aliased_inputs {
            node_marks[slot.node.index()].set(Mark::Alias);
        }
        for slot in &copied_inputs {
            node_marks[slot.node.index()].set(Mark::Copy);
        }
        for node in copies.count_by_node.keys() {
            node_marks[node.index()].set(Mark::Copy);
        }
        for (marks, cycle) in node_marks.iter_mut().zip(&cycle_of_node) {
            if cycle.is_some() {
                marks.set(Mark::Cycle);
            }
        }
        let critical_edges = critical_path.array_windows().copied().collect();
        Self { schedule, copies, has_edges, node_marks, critical_edges, aliased_inputs, copied_inputs, cycle_of_node }
    }

    /// Names a mark, and says how many nodes have it. Where the recording cannot show a mark, 0 would be false.
    pub(super) fn label(&self, mark: Mark, marked_nodes: u32) -> String {
        let extent = match mark {
            Mark::Critical | Mark::Alias | Mark::Cycle if !self.has_edges => "no edges recorded".to_owned(),
            Mark::Critical if self.schedule.is_none() => "no times recorded".to_owned(),
            // One node stands for all the calls of an op, so it may have made many copies.
            Mark::Copy if self.copies.count > 0 => {
                format!("{}; {} marked", format_count(self.copies.count), format_plural(marked_nodes.into(), "node"))
            }
            Mark::Copy if marked_nodes == 0 => "none recorded".to_owned(),
            _ => format_count(marked_nodes.into()),
        };
        format!("{} ({extent})", mark.title())
    }

    pub(super) fn of_node(&self, node: NodeId) -> MarkCounts {
        self.node_marks[node.index()]
    }

    /// `input` says which of the reader's inputs the edge feeds. It is `None` for a control edge.
    pub(super) fn of_edge(&self, source: NodeId, reader: NodeId, input: Option<u32>) -> MarkCounts {
        let mut marks = MarkCounts::default();
        if self.critical_edges.contains(&[source, reader]) {
            marks.set(Mark::Critical);
        }
        if let Some(input) = input {
            let slot = InputSlot { node: reader, input };
            if self.aliased_inputs.contains(&slot) {
                marks.set(Mark::Alias);
            }
            if self.copied_inputs.contains(&slot) {
                marks.set(Mark::Copy);
            }
        }
        let cycle = self.cycle_of_node[reader.index()];
        if cycle.is_some() && cycle == self.cycle_of_node[source.index()] {
            marks.set(Mark::Cycle);
        }
        marks
    }
}

/// The inputs whose memory an output of the same node shares.
fn find_aliased_inputs(graph: &Graph, costs: &LocalCostModel) -> HashSet<InputSlot> {
    let mut aliased = HashSet::new();
    for (id, node) in graph.iter_ops() {
        for slot in 0..node.outputs.len() as u32 {
            if let Some(input) = costs.aliased_input(graph, Port { node: id, slot }) {
                aliased.insert(InputSlot { node: id, input: input as u32 });
            }
        }
    }
    aliased
}

/// The inputs that a GPU would need copied between host and device, and the first input of each op that copies.
fn find_copied_inputs(recording: &Recording, graph: &Graph) -> HashSet<InputSlot> {
    let mut copied = HashSet::new();
    let transfers = recording.typed_graph(DeviceKind::Gpu).map(|typed| typed.transfers()).unwrap_or_default();
    for transfer in &transfers {
        for consumer in &transfer.consumers {
            copied.insert(InputSlot { node: consumer.node, input: consumer.input });
        }
    }
    for (id, node) in graph.iter_ops() {
        if is_copy_op(node) {
            copied.insert(InputSlot { node: id, input: 0 });
        } else if let Some(input) = transferred_input(graph, node) {
            copied.insert(InputSlot { node: id, input: input as u32 });
        }
    }
    copied
}

/// Gives each node that is on a cycle a number, which it shares with the other nodes on that cycle.
fn find_cycles(graph: &Graph) -> Vec<Option<usize>> {
    let edges = graph.iter().flat_map(|(id, node)| node.sources().map(move |source| (source.0, id.0)));
    let components = petgraph::algo::kosaraju_scc(&petgraph::Graph::<(), ()>::from_edges(edges));

    let mut cycle_of_node = vec![None; graph.node_count()];
    for (number, members) in components.iter().enumerate() {
        let first = NodeId(members[0].index() as u32);
        // A component of one node is a cycle only if the node reads from itself.
        let is_cycle = members.len() > 1 || graph.node(first).sources().any(|source| source == first);
        if is_cycle {
            for member in members {
                cycle_of_node[member.index()] = Some(number);
            }
        }
    }
    cycle_of_node
}
