//! Bundles the edges between nodes into one line for each pair of boxes.

use super::{GraphItem, GraphView, MarkCounts, add_known};
use crate::graph::{Graph, NodeId, Port};
use hashbrown::HashSet;
use std::collections::BTreeMap;

/// The two boxes that a line joins.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BundleEnds {
    pub(super) from: GraphItem,
    pub(super) to: GraphItem,
}

/// All the edges that lead from one box to another.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct EdgeBundle {
    /// This is `None` if they are all control edges.
    pub(super) bytes: Option<u64>,
    pub(super) marks: MarkCounts,
}

pub(super) type EdgeBundles = BTreeMap<BundleEnds, EdgeBundle>;

struct IncomingEdge {
    source: NodeId,
    /// This is `None` for a control edge.
    tensor: Option<Port>,
    marks: MarkCounts,
}

impl GraphView {
    /// Returns each scope's bundles. An edge is drawn in the innermost scope that holds both of its ends.
    pub(super) fn bundle_edges_by_scope(&self, graph: &Graph) -> Vec<EdgeBundles> {
        let mut bundles_by_scope = vec![EdgeBundles::new(); self.scopes.all().len()];
        let mut counted_tensors = HashSet::new();
        for (reader, _) in graph.iter_ops() {
            let reader_path = self.path_from_root(reader);
            for edge in self.edges_into(graph, reader) {
                let source_path = self.path_from_root(edge.source);
                // The paths do not fork if a node reads itself. They share no root if the source has no box.
                let fork = source_path.iter().zip(&reader_path).position(|(a, b)| a != b);
                let Some(fork @ 1..) = fork else { continue };
                let GraphItem::Scope(common_scope) = reader_path[fork - 1] else { continue };

                let ends = BundleEnds { from: source_path[fork], to: reader_path[fork] };
                let bundle = bundles_by_scope[common_scope as usize].entry(ends).or_default();
                bundle.marks.add(edge.marks);
                // A tensor that several nodes in one box read crosses into that box only once.
                if let Some(tensor) = edge.tensor
                    && counted_tensors.insert((tensor, ends.to))
                {
                    self.add_tensor(graph, bundle, tensor);
                }
            }
        }
        bundles_by_scope
    }

    /// Bundles the edges between one node and each of its neighbours.
    pub(super) fn bundle_edges_around(&self, graph: &Graph, centre: NodeId) -> EdgeBundles {
        let mut bundles = EdgeBundles::new();
        for (reader, node) in graph.iter() {
            if reader != centre && node.sources().all(|source| source != centre) {
                continue;
            }
            for edge in self.edges_into(graph, reader) {
                let has_one_end_at_centre = (edge.source == centre) != (reader == centre);
                if !has_one_end_at_centre {
                    continue;
                }
                let ends = BundleEnds { from: GraphItem::Node(edge.source.0), to: GraphItem::Node(reader.0) };
                let bundle = bundles.entry(ends).or_default();
                bundle.marks.add(edge.marks);
                if let Some(tensor) = edge.tensor {
                    self.add_tensor(graph, bundle, tensor);
                }
            }
        }
        bundles
    }

    /// A tensor of unknown size counts as 0 bytes, which still sets its bundle apart from control edges.
    fn add_tensor(&self, graph: &Graph, bundle: &mut EdgeBundle, tensor: Port) {
        let bytes = self.tensor_bytes(graph, tensor).unwrap_or(0);
        bundle.bytes = add_known(bundle.bytes, Some(bytes));
    }

    /// A node's data edges, and then its control edges.
    fn edges_into(&self, graph: &Graph, reader: NodeId) -> impl Iterator<Item = IncomingEdge> {
        let node = graph.node(reader);
        let data_edges = node.inputs.iter().enumerate().map(move |(input, tensor)| IncomingEdge {
            source: tensor.node,
            tensor: Some(*tensor),
            marks: self.marks.of_edge(tensor.node, reader, Some(input as u32)),
        });
        let control_edges = node.control_inputs.iter().map(move |source| IncomingEdge {
            source: *source,
            tensor: None,
            marks: self.marks.of_edge(*source, reader, None),
        });
        data_edges.chain(control_edges)
    }

    /// The scopes around a node from the outermost on, and then the node itself.
    fn path_from_root(&self, node: NodeId) -> Vec<GraphItem> {
        let item = GraphItem::Node(node.0);
        let mut path = vec![item];
        path.extend(self.scopes.ancestors(item).map(GraphItem::Scope));
        path.reverse();
        path
    }
}
