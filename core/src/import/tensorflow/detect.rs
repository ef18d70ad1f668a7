//! Which of TensorFlow's messages a file holds.

use crate::Format;
use crate::import::Input;
use crate::import::protobuf::{Fields, Probe, Text};
use highwater_proto::tensorflow::NodeDef;

pub(in crate::import) fn message_name(format: Format) -> &'static str {
    match format {
        Format::TensorflowStepStats => ".tensorflow.StepStats",
        Format::TensorflowCostGraph => ".tensorflow.CostGraphDef",
        Format::TensorflowGraph => ".tensorflow.GraphDef",
        _ => ".tensorflow.RunMetadata",
    }
}

pub(in crate::import) fn detect_binary(head: &[u8]) -> Option<Format> {
    let probe = Probe::of_head(head);
    let is = |format, has_content: fn(Probe) -> bool| {
        (has_content(probe) && probe.conforms_to(message_name(format))).then_some(format)
    };
    is(Format::TensorflowRunMetadata, is_run_metadata)
        .or_else(|| is(Format::TensorflowStepStats, is_step_stats))
        .or_else(|| is(Format::TensorflowGraph, is_graph))
        .or_else(|| is(Format::TensorflowCostGraph, is_cost_graph))
}

fn is_run_metadata(run: Probe) -> bool {
    run.all(1).any(is_step_stats)
        || run.all(2).any(is_cost_graph)
        || run.all(3).any(is_graph)
        || run.all(4).any(|function| function.all(1).any(is_graph))
}

/// Some device has a node with a name and a start time.
fn is_step_stats(stats: Probe) -> bool {
    stats
        .all(1)
        .any(|device| is_named(device) && device.all(2).any(|node| is_named(node) && (node.has(2) || node.has(13))))
}

/// The first node has a name and an op.
fn is_graph(graph: Probe) -> bool {
    let is_op =
        |op: &str| !op.is_empty() && op.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_>.-".contains(&byte));
    graph.all(1).next().is_some_and(|node| is_named(node) && node.text(2).is_some_and(is_op))
}

/// Some node has a name, and an id, an output or a cost.
fn is_cost_graph(graph: Probe) -> bool {
    graph.all(1).any(|node| is_named(node) && [3, 5, 9].into_iter().any(|field| node.has(field)))
}

fn is_named(message: Probe) -> bool {
    message.text(1).is_some_and(|name| !name.is_empty() && !name.contains(char::is_control))
}

pub(in crate::import) fn detect_text(head: &[u8]) -> Option<Format> {
    match Text::first_name(head)?.as_slice() {
        b"step_stats" | b"cost_graph" | b"partition_graphs" | b"function_graphs" => Some(Format::TensorflowRunMetadata),
        b"dev_stats" => Some(Format::TensorflowStepStats),
        b"node" if first_node(head).is_some_and(|node| node.op.is_empty()) => Some(Format::TensorflowCostGraph),
        b"node" | b"library" | b"versions" => Some(Format::TensorflowGraph),
        _ => None,
    }
}

/// Whether it is a `SavedModel` or a `MetaGraphDef`, which users often take for a graph.
pub(in crate::import) fn is_saved_model(head: &[u8]) -> bool {
    let is_meta_graph = |graph: Probe| graph.all(1).any(|info| info.all(2).any(|ops| ops.all(1).any(is_named)));
    let probe = Probe::of_head(head);
    is_meta_graph(probe)
        || (head.starts_with(&[8, 1]) && probe.all(2).any(is_meta_graph))
        || head.starts_with(b"meta_info_def")
        || head.starts_with(b"saved_model_schema_version")
}

fn first_node(head: &[u8]) -> Option<NodeDef> {
    let mut input = Input::new(head);
    let fields: &mut dyn Fields = &mut Text::new(&mut input, message_name(Format::TensorflowGraph));
    fields.next().ok()??;
    fields.decode().ok()
}
