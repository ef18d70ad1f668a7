//! ONNX models, without running them: shapes are inferred, and weights are skipped unread.
//!
//! This module is public only for Highwater's executor.
#![allow(missing_docs)]

mod costs;
mod model_file;
mod shape_inference;

use super::error::Fault;
use super::{Cause, ImportError, Importer, Input, Options};
use crate::cost::work::NodeOutputs;
use crate::graph::Graph;
use crate::recording::{ModelCosts, levels};
use crate::{Format, Recording};
use highwater_proto::onnx::ModelProto;
use model_file::WeightHandling;
use std::io::Read;

pub(super) struct OnnxImporter;

impl Importer for OnnxImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        if model_file::is_model(head) { Some(Format::Onnx) } else { None }
    }

    fn read(&self, input: &mut Input<'_>, format: Format, options: &Options) -> Result<Recording, Fault> {
        let model = model_file::read(input, WeightHandling::Skip)?;
        let mut recording = Recording::new(format);
        let inferred = shape_inference::infer_model(&model, options, &mut recording)?;

        let mut peak_activation_bytes = None;
        if let Some(activations) = costs::activation_history(&inferred, &mut recording.strings) {
            activations.check_sizes()?;
            peak_activation_bytes = Some(levels::peak(&activations).level.requested);
            recording.memory.push(activations);
        }
        let parameter_bytes = costs::parameter_bytes(&inferred);
        recording.model_costs = Some(ModelCosts { macs: inferred.macs, parameter_bytes, peak_activation_bytes });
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
