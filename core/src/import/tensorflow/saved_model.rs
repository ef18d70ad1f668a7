//! Reads a `SavedModel`, and finds its computation among the nodes that only initialise, save and restore it.

use super::graph::{self, InputName, Library, Partition};
use super::weights::Weights;
use super::{fields, inlining};
use crate::frameworks::tensorflow;
use crate::graph::NodeKind;
use crate::import::protobuf::Fields;
use crate::import::{Cause, limits};
use crate::recording::{WarningKind, Warnings};
use hashbrown::HashMap;
use highwater_proto::tensorflow::meta_graph_def::{MetaInfoDef, NamedSignature};
use highwater_proto::tensorflow::{NodeDef, OpDef, TensorInfo};
use std::collections::BTreeMap;

const DEFAULT_SIGNATURE: &str = "serving_default";
/// Keras exports its default signature under this name too.
const KERAS_SIGNATURE: &str = "serve";
/// The signatures that start with this are TensorFlow's own, such as the one that fills lookup tables.
const INTERNAL_SIGNATURE_PREFIX: &str = "__saved_model_";

pub(super) struct SavedModel {
    /// The nodes of one signature, with its calls expanded.
    pub(super) graph: Partition,
    /// The weights that any signature reads.
    pub(super) weight_bytes: Option<u64>,
}

/// A model nearly always has one meta graph. Any further ones are variants of the first, and are skipped.
pub(super) fn read(message: &mut dyn Fields, warnings: &mut Warnings) -> Result<SavedModel, Cause> {
    let mut first = None;
    message.each(fields::saved_model::META_GRAPHS, |meta_graph| {
        if first.is_some() {
            return meta_graph.skip();
        }
        meta_graph.enter()?;
        first = Some(MetaGraph::read(meta_graph)?);
        Ok(())
    })?;
    first.unwrap_or_default().into_model(warnings)
}

#[derive(Default)]
struct MetaGraph {
    ops: Vec<OpDef>,
    nodes: Vec<NodeDef>,
    library: Library,
    /// The tensors that each signature returns.
    signatures: BTreeMap<String, Vec<String>>,
}

impl MetaGraph {
    fn read(message: &mut dyn Fields) -> Result<Self, Cause> {
        let mut meta_graph = Self::default();
        while let Some(number) = message.next()? {
            match number {
                fields::meta_graph::META_INFO => {
                    let info: MetaInfoDef = message.decode()?;
                    meta_graph.ops = info.stripped_op_list.unwrap_or_default().op;
                }
                fields::meta_graph::GRAPH => {
                    message.enter()?;
                    meta_graph.library = graph::read_graph(message, |node| {
                        meta_graph.nodes.push(node);
                        limits::check_nodes(meta_graph.nodes.len())
                    })?;
                }
                fields::meta_graph::SIGNATURES => meta_graph.add_signature(message.decode()?),
                _ => message.skip()?,
            }
        }
        Ok(meta_graph)
    }

    fn add_signature(&mut self, signature: NamedSignature) {
        let mut tensors = Vec::new();
        for output in signature.value.unwrap_or_default().outputs.into_values() {
            add_tensor_names(output, &mut tensors);
        }
        if !tensors.is_empty() && !signature.key.starts_with(INTERNAL_SIGNATURE_PREFIX) {
            self.signatures.insert(signature.key, tensors);
        }
    }

    fn into_model(self, warnings: &mut Warnings) -> Result<SavedModel, Cause> {
        let Some(signature) = self.choose_signature(warnings) else {
            let weights = self.nodes.iter().filter(|node| self.is_weight_without_signature(node));
            let names: Vec<String> = weights.map(|node| node.name.clone()).collect();
            return self.model_of(&names, &names);
        };
        let all_outputs: Vec<String> = self.signatures.values().flatten().cloned().collect();
        self.model_of(&self.signatures[signature], &all_outputs)
    }

    /// In TensorFlow 2 the outermost constants are those that functions capture. In TensorFlow 1, which has no
    /// functions, they include the initial values of the variables.
    fn is_weight_without_signature(&self, node: &NodeDef) -> bool {
        match tensorflow::node_kind(&node.op) {
            NodeKind::Variable => true,
            NodeKind::Constant => !self.library.is_empty() && !node.name.contains("/Initializer/"),
            _ => false,
        }
    }

    /// Warns of what the graph will then lack.
    fn choose_signature(&self, warnings: &mut Warnings) -> Option<&str> {
        let Some(first) = self.signatures.keys().next() else {
            warnings.add(WarningKind::NoSignature, || {
                "The model has no signature, so the graph has only its weights, which include any optimizer's state. \
                 To see its computation, pass signatures= to tf.saved_model.save."
                    .into()
            });
            return None;
        };
        let chosen = if self.signatures.contains_key(DEFAULT_SIGNATURE) { DEFAULT_SIGNATURE } else { first };
        if let Some(other) = self.signatures.keys().find(|name| *name != chosen && *name != KERAS_SIGNATURE) {
            warnings.add(WarningKind::OtherSignatures, || {
                format!(
                    "The graph shows the signature \"{chosen}\". The model has others, such as \"{other}\", whose \
                     weights are counted too."
                )
            });
        }
        Some(chosen)
    }

    /// The graph that computes `shown_outputs`, and the weights behind `all_outputs`.
    fn model_of(&self, shown_outputs: &[String], all_outputs: &[String]) -> Result<SavedModel, Cause> {
        let mut weights = Weights::default();
        for node in self.nodes_behind(all_outputs)? {
            weights.add_node(node);
        }
        for tensor in all_outputs {
            weights.mark_as_read(tensor);
        }
        let graph = inlining::expand_calls(&self.nodes_behind(shown_outputs)?, &self.library, &self.ops)?;
        Ok(SavedModel { graph, weight_bytes: weights.total_bytes(&self.library) })
    }

    /// The nodes that must run to compute these tensors, in the file's order.
    fn nodes_behind(&self, tensors: &[String]) -> Result<Vec<&NodeDef>, Cause> {
        let positions: HashMap<&str, usize> =
            self.nodes.iter().enumerate().map(|(position, node)| (node.name.as_str(), position)).collect();
        let mut is_needed = vec![false; self.nodes.len()];
        let mut pending: Vec<&String> = tensors.iter().collect();
        while let Some(tensor) = pending.pop() {
            let name = InputName::parse(tensor).node;
            let Some(&position) = positions.get(name) else {
                return Err(Cause::malformed(format!(
                    "the model needs the node \"{name}\", which is not in its graph"
                )));
            };
            if !is_needed[position] {
                is_needed[position] = true;
                pending.extend(&self.nodes[position].input);
            }
        }
        Ok(self.nodes.iter().zip(is_needed).filter(|(_, is_needed)| *is_needed).map(|(node, _)| node).collect())
    }
}

/// A sparse or a ragged output is several tensors.
fn add_tensor_names(output: TensorInfo, names: &mut Vec<String>) {
    if let Some(sparse) = output.coo_sparse {
        names.extend([sparse.values_tensor_name, sparse.indices_tensor_name]);
    } else if let Some(composite) = output.composite_tensor {
        for component in composite.components {
            add_tensor_names(component, names);
        }
    } else if !output.name.is_empty() {
        names.push(output.name);
    }
}
