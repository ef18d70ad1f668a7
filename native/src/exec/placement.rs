//! Which nodes are folded, and which run on the GPU. The memory-type pass then adds the copies between the two sides.

use super::ops::{self, Nature};
use super::plan::Action;
use anyhow::Result;
use highwater_core::graph::{Graph, Node, NodeId, NodeKind};
use highwater_core::memory_types::{DeviceKind, MemoryType, NodeTypes, TypedGraph};

pub(super) const HOST: &str = "cpu";
pub(super) const GPU: &str = "cuda:0";

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Place {
    /// Whether it follows from weights alone, and so runs once, before the first step.
    pub(super) is_folded: bool,
    /// Whether its outputs are in the GPU's memory. For a send, whether the copy will be.
    pub(super) is_on_gpu: bool,
}

/// Adds the actions of the copies that it inserts.
pub(super) fn place(
    mut nodes: Vec<Node>,
    actions: &mut Vec<Action>,
    device: DeviceKind,
) -> Result<(Graph, Vec<Place>)> {
    let mut places = folding(&nodes, actions);
    if device == DeviceKind::Gpu {
        move_to_gpu(&nodes, actions, &mut places);
    }
    for (node, place) in nodes.iter_mut().zip(&places) {
        node.device = if place.is_on_gpu { GPU } else { HOST }.to_owned();
        if place.is_folded && node.kind == NodeKind::Compute {
            node.kind = NodeKind::Constant;
        }
    }

    let side = |id: NodeId| if places[id.0 as usize].is_on_gpu { MemoryType::Device } else { MemoryType::Host };
    let typed = TypedGraph::new(Graph::new(nodes)?, device, |id, node| {
        let inputs = match &actions[id.0 as usize] {
            // A shape can be read wherever the tensor is.
            Action::Op(op) if op.definition.nature == Nature::Measures => {
                node.inputs.iter().map(|port| side(port.node)).collect()
            }
            Action::Op(op) => op
                .positions()
                .map(|at| if op.definition.reads_on_host(at) { MemoryType::Host } else { side(id) })
                .collect(),
            _ => vec![MemoryType::Host; node.inputs.len()],
        };
        NodeTypes { inputs, outputs: vec![side(id); node.outputs.len()] }
    });
    for transfer in typed.transfers() {
        let place = Place { is_on_gpu: transfer.to == MemoryType::Device, ..places[transfer.source.node.0 as usize] };
        places.extend([place; 2]);
        actions.extend([Action::Send, Action::Receive]);
    }
    let mended = typed.with_transfers();
    mended.validate()?;
    Ok((mended.graph().clone(), places))
}

fn folding(nodes: &[Node], actions: &[Action]) -> Vec<Place> {
    let mut places: Vec<Place> = Vec::new();
    for (node, action) in nodes.iter().zip(actions) {
        let is_folded = match action {
            Action::Weight(_) => true,
            Action::Op(_) => node.inputs.iter().all(|port| places[port.node.0 as usize].is_folded),
            _ => false,
        };
        places.push(Place { is_folded, is_on_gpu: false });
    }
    places
}

/// What stays on the host is shape arithmetic, and ops that the GPU has no kernels for.
fn move_to_gpu(nodes: &[Node], actions: &[Action], places: &mut [Place]) {
    let ops = || {
        nodes.iter().zip(actions).enumerate().filter_map(|(at, (node, action))| match action {
            Action::Op(op) => {
                Some((at, op, Vec::from_iter(op.positions().zip(node.inputs.iter().map(|port| port.node.0 as usize)))))
            }
            _ => None,
        })
    };

    // Whether the host needs a node's result in order to launch something.
    let mut steers = vec![false; nodes.len()];
    for (at, op, inputs) in ops().rev().filter(|(_, op, _)| op.definition.nature != Nature::Measures) {
        inputs
            .into_iter()
            .for_each(|(position, source)| steers[source] |= steers[at] || op.definition.reads_on_host(position));
    }

    let mut is_shape = vec![false; nodes.len()];
    for (at, op, inputs) in ops() {
        let is_from_shapes = inputs.iter().all(|(_, source)| is_shape[*source] || places[*source].is_folded);
        let computes_on_shape =
            inputs.iter().any(|(position, source)| is_shape[*source] && !op.definition.reads_on_host(*position));
        is_shape[at] = match op.definition.nature {
            Nature::Measures => true,
            nature => is_from_shapes && (steers[at] || (computes_on_shape && nature != Nature::Expands)),
        };
        let renames_host_tensor = op.definition.nature == Nature::Aliases
            && inputs.first().is_some_and(|(_, source)| !places[*source].is_on_gpu && !places[*source].is_folded);
        places[at].is_on_gpu = !(places[at].is_folded || is_shape[at] || renames_host_tensor)
            && ops::has_gpu_kernels(&op.proto, &op.outputs);
    }
}
