//! A `CostGraphDef`, read as a graph in which each node ran once at its recorded cost.

use super::graph::{SINK, SOURCE};
use super::{shape, unsigned};
use crate::cost::{Buffer, Execution, Produced};
use crate::graph::{Node, NodeId, NodeKind, Output, Port};
use crate::import::Cause;
use crate::tensor::DataType;
use hashbrown::HashMap;
use highwater_proto::tensorflow::cost_graph_def::Node as CostNode;

pub(super) fn nodes(costs: &[CostNode]) -> Result<Vec<Node>, Cause> {
    let ids: HashMap<i32, NodeId> = (0..).zip(costs).map(|(index, cost)| (cost.id, NodeId(index))).collect();
    if ids.len() < costs.len() {
        return Err(Cause::malformed("two nodes of the cost graph have the same id"));
    }
    let node = |cost: &CostNode| {
        let dangling = || Cause::malformed(format!("node \"{}\" has an input that is not in the graph", cost.name));
        let resolve = |id: &i32| ids.get(id).copied().ok_or_else(dangling);
        let inputs = cost
            .input_info
            .iter()
            .map(|input| resolve(&input.preceding_node).map(|node| Port { node, slot: input.preceding_port as u32 }));
        let outputs =
            cost.output_info.iter().map(|info| Output { dtype: DataType::from_tensorflow(info.dtype), shape: None });
        let kind = match cost.name.as_str() {
            SOURCE | SINK => NodeKind::Boundary,
            _ if cost.is_final => NodeKind::Send,
            _ => NodeKind::Compute,
        };
        Ok(Node {
            device: cost.device.clone(),
            kind,
            inputs: inputs.collect::<Result<_, _>>()?,
            control_inputs: cost.control_input.iter().map(resolve).collect::<Result<_, _>>()?,
            outputs: outputs.collect(),
            ..Node::new(&cost.name, "")
        })
    };
    costs.iter().map(node).collect()
}

/// Matches by name, since `nodes` may come from the partition graphs instead.
pub(super) fn executions(costs: &[CostNode], nodes: &[Node]) -> Vec<(NodeId, Execution)> {
    let mut by_name = HashMap::<&str, Vec<&CostNode>>::new();
    costs.iter().rev().for_each(|cost| by_name.entry(&cost.name).or_default().push(cost));
    let costs: Vec<_> = nodes.iter().map(|node| by_name.get_mut(node.name.as_str()).and_then(Vec::pop)).collect();
    let mut buffers = Buffers { costs: &costs, nodes, ids: HashMap::new() };

    let mut executions = Vec::new();
    for (node, cost) in (0..).map(NodeId).zip(&costs).filter_map(|(node, cost)| Some((node, (*cost)?))) {
        let measured = (0..).zip(&cost.output_info).filter(|(_, info)| info.size >= 0);
        let outputs = measured.map(|(slot, info)| Produced {
            slot,
            requested_bytes: None,
            allocated_bytes: Some(unsigned(info.size)),
            dtype: DataType::from_tensorflow(info.dtype),
            shape: info.shape.as_ref().and_then(shape),
            buffer: Buffer::with_id(buffers.id(Port { node, slot })),
        });
        let execution = Execution {
            outputs: outputs.collect(),
            temporary_bytes: unsigned(cost.temporary_memory_size),
            persistent_bytes: unsigned(cost.persistent_memory_size),
            ..Execution::lasting(unsigned(cost.compute_cost).saturating_mul(1_000))
        };
        executions.push((node, execution));
    }
    executions
}

/// A cost graph has aliases but no allocation ids, so each chain of aliases is given one.
struct Buffers<'a> {
    costs: &'a [Option<&'a CostNode>],
    nodes: &'a [Node],
    ids: HashMap<Port, u64>,
}

impl Buffers<'_> {
    fn id(&mut self, output: Port) -> u64 {
        let fresh = self.ids.len() as u64 + 1;
        let (mut chain, mut next) = (Vec::new(), Some(output));
        // Marking each port on the way stops the walk in a loop.
        while let Some(port) = next.filter(|port| !self.ids.contains_key(port)) {
            self.ids.insert(port, fresh);
            chain.push(port);
            next = self.aliased(port);
        }
        let id = next.map_or(fresh, |known| self.ids[&known]);
        self.ids.extend(chain.into_iter().map(|port| (port, id)));
        id
    }

    fn aliased(&self, port: Port) -> Option<Port> {
        let info = self.costs[port.node.index()]?.output_info.get(port.slot as usize).filter(|info| info.size >= 0)?;
        self.nodes[port.node.index()].inputs.get(usize::try_from(info.alias_input_port).ok()?).copied()
    }
}
