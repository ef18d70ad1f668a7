//! Recognises and decodes a `ModelProto`, with or without its weights.

use crate::import::error::Fault;
use crate::import::protobuf::{Fields, Probe, Wire};
use crate::import::{Cause, Input, limits};
use highwater_proto::onnx::{GraphProto, ModelProto, NodeProto, TensorProto};
use prost::Message;

// The numbers of the fields in onnx.proto.
const MODEL_IR_VERSION: u32 = 1;
const MODEL_GRAPH: u32 = 7;
const MODEL_OPSET_IMPORT: u32 = 8;
const GRAPH_NODE: u32 = 1;
const GRAPH_INITIALIZER: u32 = 5;
const GRAPH_INPUT: u32 = 11;
const GRAPH_OUTPUT: u32 = 12;
const GRAPH_VALUE_INFO: u32 = 13;
const NODE_OUTPUT: u32 = 2;
const NODE_OP_TYPE: u32 = 4;

/// A field of a tensor that is longer than this holds weights, not a shape or a name.
const MAX_KEPT_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WeightHandling {
    Keep,
    Skip,
}

pub(super) fn is_model(head: &[u8]) -> bool {
    let model = Probe::of_head(head);
    model.has(MODEL_IR_VERSION) && model.all(MODEL_GRAPH).any(has_nodes) && model.conforms_to(".onnx.ModelProto")
}

fn has_nodes(graph: Probe) -> bool {
    graph.all(GRAPH_NODE).any(|node| node.has(NODE_OUTPUT) || node.has(NODE_OP_TYPE))
}

pub(super) fn read(input: &mut Input<'_>, weights: WeightHandling) -> Result<ModelProto, Fault> {
    let mut wire = Wire::new(input);
    let model = read_model(&mut wire, weights).map_err(|cause| cause.at(wire.place()))?;
    // The opsets come after the graph, so a file that is cut between its fields lacks them.
    if model.opset_import.is_empty() {
        return Err(Cause::Truncated.into());
    }
    Ok(model)
}

fn read_model(wire: &mut Wire, weights: WeightHandling) -> Result<ModelProto, Cause> {
    let mut model = ModelProto::default();
    while let Some(number) = wire.next()? {
        match number {
            MODEL_GRAPH => read_graph(wire, model.graph.get_or_insert_default(), weights)?,
            MODEL_OPSET_IMPORT => model.opset_import.push(decode_field(wire)?),
            _ => wire.skip()?,
        }
    }
    Ok(model)
}

fn read_graph(wire: &mut Wire, graph: &mut GraphProto, weights: WeightHandling) -> Result<(), Cause> {
    wire.enter()?;
    while let Some(number) = wire.next()? {
        match number {
            GRAPH_NODE => graph.node.push(read_node(wire, weights)?),
            GRAPH_INITIALIZER => graph.initializer.push(read_initializer(wire, weights)?),
            GRAPH_INPUT => graph.input.push(decode_field(wire)?),
            GRAPH_OUTPUT => graph.output.push(decode_field(wire)?),
            GRAPH_VALUE_INFO => graph.value_info.push(decode_field(wire)?),
            _ => wire.skip()?,
        }
        limits::check_nodes(graph.node.len() + graph.initializer.len() + graph.input.len() + graph.output.len())?;
        limits::check_nodes(graph.value_info.len())?;
    }
    Ok(())
}

fn read_node(wire: &mut Wire, weights: WeightHandling) -> Result<NodeProto, Cause> {
    let mut node: NodeProto = decode_field(wire)?;
    if weights == WeightHandling::Skip {
        drop_large_data(&mut node);
    }
    Ok(node)
}

/// A node can hold weights in an attribute, or in a subgraph.
fn drop_large_data(node: &mut NodeProto) {
    for attribute in &mut node.attribute {
        let mut tensors: Vec<&mut TensorProto> = attribute.t.iter_mut().collect();
        if let Some(graph) = &mut attribute.g {
            graph.node.iter_mut().for_each(drop_large_data);
            tensors.extend(&mut graph.initializer);
        }
        for tensor in tensors {
            if (tensor.raw_data.len() + size_of_val(tensor.float_data.as_slice())) as u64 > MAX_KEPT_BYTES {
                tensor.raw_data = Vec::new();
                tensor.float_data = Vec::new();
            }
        }
    }
}

fn read_initializer(wire: &mut Wire, weights: WeightHandling) -> Result<TensorProto, Cause> {
    if weights == WeightHandling::Keep {
        return decode_field(wire);
    }
    let without_weights = wire.short_fields(MAX_KEPT_BYTES)?;
    TensorProto::decode(without_weights.as_slice()).map_err(|error| Cause::malformed(error.to_string()))
}

fn decode_field<M: Message + Default>(fields: &mut dyn Fields) -> Result<M, Cause> {
    fields.decode()
}
