//! A dataflow graph: nodes, and the data and control edges between them. It may have cycles.

use crate::tensor::{DataType, Shape};

/// A node's position in its [`Graph`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

impl NodeId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One output of one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Port {
    /// The node that produces it.
    pub node: NodeId,
    /// Which of that node's outputs it is.
    pub slot: u32,
}

/// What sets a node apart, whatever its framework calls the op.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeKind {
    /// An ordinary op.
    #[default]
    Compute,
    /// A value fixed in the graph.
    Constant,
    /// State that outlives a step.
    Variable,
    /// Hands a tensor to another device or to the caller.
    Send,
    /// Where the graph begins or ends: a partition's source or sink, or a model's input or weight. It is not an op.
    Boundary,
}

/// What the graph declares about an output.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// Its element type, if declared.
    pub dtype: Option<DataType>,
    /// Its shape, if at least the rank is declared.
    pub shape: Option<Shape>,
}

/// One node. Start from [`Node::new`] and fill in the rest.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Node {
    /// Its name; slashes separate the scopes.
    pub name: String,
    /// Its op type, or empty if the source does not tell.
    pub op: String,
    /// The device it is placed on, or empty.
    pub device: String,
    /// What sets it apart.
    pub kind: NodeKind,
    /// The tensors it reads, in order.
    pub inputs: Vec<Port>,
    /// The nodes it waits for without reading from them.
    pub control_inputs: Vec<NodeId>,
    /// The tensors it produces, by slot.
    pub outputs: Vec<Output>,
}

impl Node {
    /// A node with no edges and no outputs.
    pub fn new(name: impl Into<String>, op: impl Into<String>) -> Self {
        Self { name: name.into(), op: op.into(), ..Self::default() }
    }

    /// The nodes that it reads from or waits for.
    pub(crate) fn sources(&self) -> impl Iterator<Item = NodeId> {
        self.inputs.iter().map(|port| port.node).chain(self.control_inputs.iter().copied())
    }

    /// Tells repeated names apart. `counts` has how often each was given so far.
    pub(crate) fn numbered(name: String, counts: &mut hashbrown::HashMap<String, u32>) -> String {
        match *counts.entry_ref(&name).and_modify(|count| *count += 1).or_default() {
            0 => name,
            count => format!("{name}#{}", count + 1),
        }
    }
}

/// An edge that starts at a node or an output that does not exist.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("node \"{node}\" has an input that is not in the graph")]
#[non_exhaustive]
pub struct DanglingEdge {
    /// The name of the node at which the edge ends.
    pub node: String,
}

/// A graph in which every edge starts at a node and an output that exist.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Graph {
    nodes: Vec<Node>,
}

impl Graph {
    /// Checks the edges. A node's id is its position in `nodes`.
    pub fn new(nodes: Vec<Node>) -> Result<Self, DanglingEdge> {
        let exists = |port: &Port| nodes.get(port.node.index()).is_some_and(|n| (port.slot as usize) < n.outputs.len());
        let sound = |node: &&Node| {
            node.inputs.iter().all(exists) && node.control_inputs.iter().all(|id| id.index() < nodes.len())
        };
        match nodes.iter().find(|node| !sound(node)) {
            Some(node) => Err(DanglingEdge { node: node.name.clone() }),
            None => Ok(Self { nodes }),
        }
    }

    /// The node with this id, if the graph has one.
    pub fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id.index())
    }

    /// Every node, in order of id.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// Every node but the boundaries.
    pub fn ops(&self) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes().filter(|(_, node)| node.kind != NodeKind::Boundary)
    }
}

impl std::ops::Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id.index()]
    }
}
