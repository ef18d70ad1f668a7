//! The copies between the host and a device that a profile has recorded, and the nodes that made them.

use crate::analysis::Analysis;
use crate::frameworks::{pytorch, waits};
use crate::graph::{Graph, NodeId, NodeRef};
use crate::recording::{SpanId, SpanKind};
use hashbrown::HashMap;

#[derive(Default)]
pub(super) struct RecordedCopies {
    /// This includes the copies that no node is known to have made.
    pub(super) count: u64,
    pub(super) count_by_node: HashMap<NodeId, u64>,
}

impl RecordedCopies {
    pub(super) fn of(analysis: Analysis) -> Self {
        let recording = analysis.recording;
        let mut copies = Self::default();
        for (index, span) in recording.spans.iter().enumerate() {
            if span.kind != SpanKind::Copy || !waits::is_copy_between_host_and_device(&recording.strings[span.name]) {
                continue;
            }
            copies.count += 1;
            let node = match span.node {
                Some(number) => Some(NodeId(number.index() as u32)),
                None => {
                    let execution = analysis.callers().execution(SpanId::from_index(index));
                    execution.map(|id| recording.executions[id.index()].0)
                }
            };
            if let Some(node) = node {
                *copies.count_by_node.entry(node).or_default() += 1;
            }
        }
        copies
    }
}

/// The input that a PyTorch op moves between the host and a device. An Execution Trace has no kernels to show such a
/// copy, but tells each tensor's device.
pub(super) fn transferred_input(graph: &Graph, node: NodeRef) -> Option<usize> {
    if !waits::is_transfer_op(node.op) || node.device.is_empty() {
        return None;
    }
    let is_on_host = |device: &str| device == pytorch::CPU_DEVICE;
    node.inputs.iter().position(|input| {
        let source = graph.node(input.node);
        // A node's device is that of its first output only.
        input.slot == 0 && !source.device.is_empty() && is_on_host(source.device) != is_on_host(node.device)
    })
}
