//! ONNX models, without running them: shapes are inferred, and weights are skipped unread.

mod layout_ops;
mod math_ops;
mod tensor;
mod walk;
mod window_ops;

use super::error::Fault;
use super::protobuf::{Fields, Probe, Wire};
use super::{Cause, Input, Options};
use crate::Recording;
use highwater_proto::onnx::{GraphProto, ModelProto, NodeProto, TensorProto};
use prost::Message;
use tensor::{Op, Tensor};

/// A field of an initializer that is longer than this holds weights, not a shape or a name.
const MAX_KEPT_BYTES: u64 = 4096;

pub(super) fn detect(head: &[u8]) -> bool {
    let model = Probe::of_head(head);
    let has_nodes = |graph: Probe| graph.all(1).any(|node| node.has(2) || node.has(4));
    model.has(1) && model.all(7).any(has_nodes) && model.conforms_to(".onnx.ModelProto")
}

pub(super) fn read(input: &mut Input<'_>, options: &Options) -> Result<Recording, Fault> {
    let mut wire = Wire::new(input);
    let model = read_model(&mut wire).map_err(|cause| cause.at(wire.place()))?;
    Ok(walk::analyse(&model, options)?)
}

fn read_model(wire: &mut Wire) -> Result<ModelProto, Cause> {
    let mut model = ModelProto::default();
    while let Some(number) = wire.next()? {
        match number {
            7 => read_graph(wire, model.graph.get_or_insert_default())?,
            8 => model.opset_import.push((wire as &mut dyn Fields).decode()?),
            _ => wire.skip()?,
        }
    }
    Ok(model)
}

fn read_graph(wire: &mut Wire, graph: &mut GraphProto) -> Result<(), Cause> {
    wire.enter()?;
    while let Some(number) = wire.next()? {
        let fields: &mut dyn Fields = wire;
        match number {
            1 => graph.node.push(fields.decode::<NodeProto>().map(without_weights)?),
            11 => graph.input.push(fields.decode()?),
            12 => graph.output.push(fields.decode()?),
            5 => {
                let header = TensorProto::decode(wire.short_fields(MAX_KEPT_BYTES)?.as_slice());
                graph.initializer.push(header.map_err(|error| Cause::malformed(error.to_string()))?);
            }
            _ => fields.skip()?,
        }
    }
    Ok(())
}

fn without_weights(mut node: NodeProto) -> NodeProto {
    let tensors = node.attribute.iter_mut().filter_map(|attribute| attribute.t.as_mut());
    tensors
        .filter(|tensor| tensor.raw_data.len() as u64 > MAX_KEPT_BYTES)
        .for_each(|tensor| tensor.raw_data = Vec::new());
    node
}

/// Why an op's outputs are not known.
enum Unknown {
    Op,
    /// The op is known, but a shape or a value that it needs is not, or they do not fit together.
    Shape,
}

type Rule = fn(&Op) -> Option<Vec<Tensor>>;

fn infer(op: &Op) -> Result<Vec<Tensor>, Unknown> {
    let name = Some(op.node.op_type.as_str()).filter(|_| matches!(op.node.domain.as_str(), "" | "ai.onnx"));
    let rule = name.and_then(|name| math_ops::rule(name).or(layout_ops::rule(name)).or(window_ops::rule(name)));
    rule.ok_or(Unknown::Op)?(op).ok_or(Unknown::Shape)
}
