//! The workloads of a graph's nodes, whose inputs are the outputs of other nodes.

use super::{NodeCall, node_workload};
use crate::graph::{Graph, NodeId, NodeKind};
use crate::recording::{Execution, Operand, Produced, Strings, WorkloadId, Workloads};

/// What each node last produced, or else what the graph declares.
pub(crate) struct NodeOutputs {
    by_node: Vec<Vec<Option<Operand>>>,
}

impl NodeOutputs {
    pub(crate) fn declared_in(graph: &Graph) -> Self {
        let mut by_node = Vec::with_capacity(graph.node_count());
        for (_, node) in graph.iter() {
            let outputs = node.outputs.iter();
            by_node.push(
                outputs.map(|output| Some(Operand { dtype: output.dtype, shape: output.shape.clone()? })).collect(),
            );
        }
        Self { by_node }
    }

    pub(crate) fn observe(&mut self, node: NodeId, outputs: &[Produced]) {
        for output in outputs {
            if let Some(known) = self.by_node[node.index()].get_mut(output.slot as usize)
                && let Some(shape) = &output.shape
            {
                *known = Some(Operand { dtype: output.dtype, shape: shape.clone() });
            }
        }
    }

    /// Returns `None` for a node that is no op.
    pub(crate) fn workload(
        &self,
        graph: &Graph,
        id: NodeId,
        strings: &mut Strings,
        workloads: &mut Workloads,
    ) -> Option<WorkloadId> {
        let node = graph.node(id);
        if node.kind == NodeKind::Boundary {
            return None;
        }
        let inputs = node.inputs.iter().map(|port| self.by_node[port.node.index()][port.slot as usize].clone());
        let call = NodeCall { op: node.op, inputs: inputs.collect(), outputs: self.by_node[id.index()].clone() };
        Some(workloads.intern(node_workload(&call, strings)))
    }

    /// Gives every node the workload that follows from these outputs.
    pub(crate) fn describe_nodes(&self, graph: &Graph, strings: &mut Strings, workloads: &mut Workloads) {
        workloads.of_nodes = graph.iter().map(|(id, _)| self.workload(graph, id, strings, workloads)).collect();
    }
}

/// Makes an execution a call with this workload.
pub(crate) fn assign(execution: &mut Execution, workload: Option<WorkloadId>, workloads: &Workloads) {
    execution.workload = workload;
    execution.flops = workload.and_then(|id| workloads[id].flops);
    execution.bytes_moved = workload.and_then(|id| workloads[id].bytes);
}
