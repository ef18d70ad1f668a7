//! The memory that a model needs, from the shapes of its values.

use super::inferred::{Amount, InferredGraph, StoredValue, ValueOrigin};
use crate::graph::{NodeId, NodeKind};
use crate::recording::{Allocation, AllocationId, Basis, MemoryHistory, Strings};
use std::collections::BTreeMap;

/// Returns `None` if a weight's size is unknown.
pub(super) fn total_bytes(mut weights: impl Iterator<Item = StoredValue>) -> Option<u64> {
    weights.try_fold(0u64, |total, weight| total.checked_add(weight.bytes?))
}

/// A buffer that lives from the node that makes it through the last one that reads it.
struct Activation {
    bytes: u64,
    producer: NodeId,
    /// This is `None` for one of the graph's outputs.
    last_node: Option<NodeId>,
}

/// The activations of known size, in the order in which they are made.
pub(super) struct Activations {
    known: Vec<Activation>,
    are_all_known: bool,
}

enum ActivationEvent {
    Made(usize),
    Freed(usize),
}

impl Activations {
    pub(super) fn of(graph: &InferredGraph) -> Self {
        let first_op = graph.nodes.iter().position(|node| node.kind != NodeKind::Boundary).unwrap_or(0);
        let mut activations = Self { known: Vec::new(), are_all_known: true };
        let mut inner_peaks = graph.inner_peaks.clone();
        for value in graph.values.iter().filter(|value| value.origin == ValueOrigin::Activation) {
            let Some(tensor) = &value.tensor else {
                activations.are_all_known = false;
                continue;
            };
            let producer = value.port.node;
            // Even an input that nothing reads is live when the first op runs.
            let last_node = value.last_reader.unwrap_or(producer).max(NodeId(first_op as u32));
            let last_node = if value.is_graph_output { None } else { Some(last_node) };
            activations.known.push(Activation { bytes: tensor.bytes(), producer, last_node });
            if let Some(inner_peak) = inner_peaks.get_mut(&producer) {
                inner_peak.least = inner_peak.least.saturating_sub(tensor.bytes());
            }
        }

        // What a subgraph needs beyond its outputs counts as its node's scratch.
        for (node, scratch) in inner_peaks {
            activations.are_all_known &= scratch.is_exact;
            if scratch.least > 0 {
                activations.known.push(Activation { bytes: scratch.least, producer: node, last_node: Some(node) });
            }
        }
        activations.known.sort_by_key(|activation| activation.producer);
        activations
    }

    fn events(&self) -> Vec<ActivationEvent> {
        let mut events = Vec::new();
        let mut due_after: BTreeMap<NodeId, Vec<usize>> = BTreeMap::new();
        for (index, activation) in self.known.iter().enumerate() {
            while let Some(due) = due_after.first_entry()
                && *due.key() < activation.producer
            {
                events.extend(due.remove().into_iter().map(ActivationEvent::Freed));
            }
            events.push(ActivationEvent::Made(index));
            if let Some(last_node) = activation.last_node {
                due_after.entry(last_node).or_default().push(index);
            }
        }
        events.extend(due_after.into_values().flatten().map(ActivationEvent::Freed));
        events
    }

    pub(super) fn peak_bytes(&self) -> Amount {
        let mut live_bytes = 0u128;
        let mut peak_bytes = 0;
        for event in self.events() {
            match event {
                ActivationEvent::Made(index) => live_bytes += u128::from(self.known[index].bytes),
                ActivationEvent::Freed(index) => live_bytes -= u128::from(self.known[index].bytes),
            }
            peak_bytes = peak_bytes.max(live_bytes);
        }
        Amount { least: peak_bytes.try_into().unwrap_or(u64::MAX), is_exact: self.are_all_known }
    }

    /// Returns `None` if there is no activation, or if the size of any is unknown.
    pub(super) fn history(&self, graph: &InferredGraph, strings: &mut Strings) -> Option<MemoryHistory> {
        if !self.are_all_known || self.known.is_empty() {
            return None;
        }
        let mut memory = MemoryHistory {
            device: "activations".to_owned(),
            requested_basis: Some(Basis::Estimated),
            ..Default::default()
        };
        let mut blocks: Vec<AllocationId> = Vec::new();
        for event in self.events() {
            match event {
                ActivationEvent::Made(index) => {
                    let Activation { bytes, producer, .. } = self.known[index];
                    let op = Some(strings.intern(&graph.nodes[producer.index()].op));
                    let node = Some(producer);
                    let allocation = Allocation { requested: bytes, allocated: bytes, op, node, ..Default::default() };
                    blocks.push(memory.allocate(allocation, None));
                }
                ActivationEvent::Freed(index) => memory.free(blocks[index], None),
            }
        }
        Some(memory)
    }
}
