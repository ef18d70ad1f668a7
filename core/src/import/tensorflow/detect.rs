//! Tells which of TensorFlow's messages a file holds.

use super::fields;
use crate::import::Input;
use crate::import::protobuf::{Fields, Probe, Text};
use crate::recording::Format;
use highwater_proto::tensorflow::NodeDef;

/// A binary `SavedModel` starts with its schema version, which is field 1 and has the value 1.
const SAVED_MODEL_START: [u8; 2] = [8, 1];

pub(super) fn message_name(format: Format) -> &'static str {
    match format {
        Format::TensorflowStepStats => ".tensorflow.StepStats",
        Format::TensorflowCostGraph => ".tensorflow.CostGraphDef",
        Format::TensorflowGraph => ".tensorflow.GraphDef",
        Format::TensorflowSavedModel => ".tensorflow.SavedModel",
        _ => ".tensorflow.RunMetadata",
    }
}

pub(super) fn detect_binary(head: &[u8]) -> Option<Format> {
    let message = Probe::of_head(head);
    let conforms = |format| message.conforms_to(message_name(format));
    if is_saved_model(head) && conforms(Format::TensorflowSavedModel) {
        Some(Format::TensorflowSavedModel)
    } else if is_run_metadata(message) && conforms(Format::TensorflowRunMetadata) {
        Some(Format::TensorflowRunMetadata)
    } else if is_step_stats(message) && conforms(Format::TensorflowStepStats) {
        Some(Format::TensorflowStepStats)
    } else if is_graph(message) && conforms(Format::TensorflowGraph) {
        Some(Format::TensorflowGraph)
    } else if is_cost_graph(message) && conforms(Format::TensorflowCostGraph) {
        Some(Format::TensorflowCostGraph)
    } else {
        None
    }
}

fn is_run_metadata(run: Probe) -> bool {
    use fields::run_metadata::{COST_GRAPH, FUNCTION_GRAPHS, PARTITION_GRAPHS, STEP_STATS};
    run.all(STEP_STATS).any(is_step_stats)
        || run.all(COST_GRAPH).any(is_cost_graph)
        || run.all(PARTITION_GRAPHS).any(is_graph)
        || run.all(FUNCTION_GRAPHS).any(is_function_graphs)
}

fn is_function_graphs(function: Probe) -> bool {
    function.all(fields::function_graphs::PARTITION_GRAPHS).any(is_graph)
}

fn is_step_stats(stats: Probe) -> bool {
    stats.all(fields::step_stats::DEVICES).any(is_device_stats)
}

fn is_device_stats(device: Probe) -> bool {
    has_name(device) && device.all(fields::device_stats::NODE_STATS).any(is_node_stats)
}

fn is_node_stats(node: Probe) -> bool {
    use fields::node_stats::{ALL_START_MICROS, ALL_START_NANOS};
    has_name(node) && (node.has(ALL_START_MICROS) || node.has(ALL_START_NANOS))
}

/// Whether the first node has a name and an op.
fn is_graph(graph: Probe) -> bool {
    let Some(node) = graph.all(fields::graph::NODES).next() else { return false };
    has_name(node) && node.text(fields::node::OP).is_some_and(is_op_name)
}

fn is_op_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_>.-".contains(&byte))
}

fn is_cost_graph(graph: Probe) -> bool {
    graph.all(fields::cost_graph::NODES).any(is_cost_node)
}

fn is_cost_node(node: Probe) -> bool {
    use fields::cost_node::{COMPUTE_COST, ID, OUTPUT_INFO};
    has_name(node) && (node.has(ID) || node.has(OUTPUT_INFO) || node.has(COMPUTE_COST))
}

fn has_name(message: Probe) -> bool {
    message.text(fields::NAME).is_some_and(|name| !name.is_empty() && !name.contains(char::is_control))
}

pub(super) fn detect_text(head: &[u8]) -> Option<Format> {
    if head.starts_with(b"saved_model_schema_version") {
        return Some(Format::TensorflowSavedModel);
    }
    match Text::first_name(head)?.as_slice() {
        b"step_stats" | b"cost_graph" | b"partition_graphs" | b"function_graphs" => Some(Format::TensorflowRunMetadata),
        b"dev_stats" => Some(Format::TensorflowStepStats),
        // Both kinds of graph start with "node", but a cost graph's nodes have no op.
        b"node" if first_text_node(head).is_some_and(|node| node.op.is_empty()) => Some(Format::TensorflowCostGraph),
        b"node" | b"library" | b"versions" => Some(Format::TensorflowGraph),
        _ => None,
    }
}

fn first_text_node(head: &[u8]) -> Option<NodeDef> {
    let mut input = Input::new(head);
    let graph: &mut dyn Fields = &mut Text::new(&mut input, message_name(Format::TensorflowGraph));
    match graph.next() {
        Ok(Some(_)) => graph.decode().ok(),
        _ => None,
    }
}

fn is_saved_model(head: &[u8]) -> bool {
    head.starts_with(&SAVED_MODEL_START)
        && Probe::of_head(head)
            .all(fields::saved_model::META_GRAPHS)
            .any(|meta_graph| lists_its_ops(meta_graph) || meta_graph.all(fields::meta_graph::GRAPH).any(is_graph))
}

/// Whether a file is a `MetaGraphDef` on its own, such as a checkpoint's `.meta`, which users often take for a graph.
pub(in crate::import) fn is_meta_graph_file(head: &[u8]) -> bool {
    lists_its_ops(Probe::of_head(head)) || head.starts_with(b"meta_info_def")
}

/// A meta graph begins with a list of the ops that it uses.
fn lists_its_ops(meta_graph: Probe) -> bool {
    let infos = meta_graph.all(fields::meta_graph::META_INFO);
    let op_lists = infos.flat_map(|info| info.all(fields::meta_info::OP_LIST));
    op_lists.flat_map(|list| list.all(fields::op_list::OPS)).any(has_name)
}
