//! ONNX models, without running them: shapes are inferred, and weights are skipped unread.
//!
//! This module is public only for Highwater's executor.
#![allow(missing_docs)]

mod control_flow;
mod costs;
mod inferred;
mod inputs;
mod model_file;
mod shape_inference;
mod without_weights;

pub(crate) use without_weights::strip_weights;

use super::error::Fault;
use super::{Cause, ImportError, Importer, Input, Options};
use crate::cost::work::NodeOutputs;
use crate::graph::Graph;
use crate::onnx_ops;
use crate::recording::ModelCosts;
use crate::{Format, Recording};
use costs::Activations;
use highwater_proto::onnx::ModelProto;
use model_file::WeightHandling;
use shape_inference::ModelFacts;
use std::io::Read;

pub(super) struct OnnxImporter;

impl Importer for OnnxImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        if model_file::is_model(head) { Some(Format::Onnx) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, format: Format, options: &Options) -> Result<Recording, Fault> {
        let model = model_file::read(input, WeightHandling::Skip)?;
        let mut recording = Recording::new(format);
        let proto = model.graph.as_ref().ok_or(Cause::NoContent(format))?;
        let inputs = inputs::sized_inputs(proto, options, &mut recording);
        let facts = ModelFacts { opset: onnx_ops::standard_opset(&model), dims: &options.dims };
        let inferred = shape_inference::infer_graph(proto, inputs, &facts, &mut recording.warnings)?;

        let activations = Activations::of(&inferred);
        let peak_bytes = activations.peak_bytes();
        if let Some(history) = activations.history(&inferred, &mut recording.strings) {
            history.check_sizes()?;
            recording.memory.push(history);
        }
        // Until the inputs have sizes, next to nothing is known, and a bound would only mislead.
        let are_inputs_sized = recording.dims.values().all(Option::is_some);
        recording.model_costs = Some(ModelCosts {
            macs: inferred.macs.exact(),
            macs_at_least: if are_inputs_sized { inferred.macs.bound() } else { None },
            parameter_bytes: costs::total_bytes(inferred.weights().filter(|weight| weight.is_parameter)),
            weight_bytes: costs::total_bytes(inferred.weights()),
            peak_activation_bytes: if recording.memory.is_empty() { None } else { peak_bytes.exact() },
            peak_activation_bytes_at_least: if are_inputs_sized { peak_bytes.bound() } else { None },
        });
        let graph = Graph::new(inferred.nodes).expect("every input was looked up");
        NodeOutputs::declared_in(&graph).describe_nodes(&graph, &mut recording.strings, &mut recording.workloads);
        recording.graph = Some(graph);
        Ok(recording)
    }
}

/// Reads a model whole, so that it can be run.
pub fn read_with_weights(file: &str, source: impl Read) -> Result<ModelProto, ImportError> {
    let mut opened = super::open(file, source)?;
    if opened.format != Format::Onnx {
        let format = opened.exact_format().map_err(|fault| fault.in_file(file))?;
        return Err(Fault::from(Cause::NotAModel(format)).in_file(file));
    }
    model_file::read(&mut opened.input, WeightHandling::Keep).map_err(|fault| fault.in_file(file))
}
