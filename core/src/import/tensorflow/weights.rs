//! Adds up the weights of a graph: the variables and constants that its nodes read, in its functions too.

use super::graph::Library;
use super::{shape, signatures};
use crate::frameworks::tensorflow;
use crate::graph::NodeKind;
use crate::recording::MAX_BYTES;
use crate::tensor::DataType;
use hashbrown::HashSet;
use highwater_proto::tensorflow::{NodeDef, attr_value::Value};

/// What is known of the weights of one graph or one function, from the nodes that were added so far.
#[derive(Default)]
pub(super) struct Weights {
    candidates: Vec<Weight>,
    read_nodes: HashSet<String>,
    /// The names in the nodes that may be those of functions.
    called_names: HashSet<String>,
    has_variables: bool,
}

struct Weight {
    node: String,
    /// `None` if the node does not declare its type and its whole shape.
    bytes: Option<u64>,
}

impl Weights {
    pub(super) fn add_node(&mut self, node: &NodeDef) {
        let kind = tensorflow::node_kind(&node.op);
        if matches!(kind, NodeKind::Constant | NodeKind::Variable) {
            self.candidates.push(Weight { node: node.name.clone(), bytes: declared_bytes(node) });
        }
        // The graph of a `tf.function` is handed its variables as inputs.
        let is_variable_input = node.op == tensorflow::INPUT_OP && declared_dtype(node) == Some(DataType::RESOURCE);
        self.has_variables |= kind == NodeKind::Variable || is_variable_input;

        for input in &node.input {
            self.mark_as_read(input);
        }
        self.called_names.insert(node.op.clone());
        for attribute in node.attr.values() {
            let functions = match &attribute.value {
                Some(Value::Func(function)) => std::slice::from_ref(function),
                Some(Value::List(list)) => &list.func,
                _ => continue,
            };
            self.called_names.extend(functions.iter().map(|function| function.name.clone()));
        }
    }

    /// `tensor` is written as a node's input is. A control input keeps its `^`, and so matches no node.
    pub(super) fn mark_as_read(&mut self, tensor: &str) {
        let (node, _) = tensor.split_once(':').unwrap_or((tensor, ""));
        self.read_nodes.insert(node.to_owned());
    }

    pub(super) fn has_variables(&self) -> bool {
        self.has_variables
    }

    /// Each function counts once, however often it is called. Returns `None` if the size of any weight is unknown.
    pub(super) fn total_bytes(self, library: &Library) -> Option<u64> {
        let mut total: u64 = 0;
        let mut seen_names = HashSet::new();
        let mut pending = vec![self];
        while let Some(weights) = pending.pop() {
            for weight in weights.candidates.iter().filter(|weight| weights.read_nodes.contains(&weight.node)) {
                total = total.saturating_add(weight.bytes?);
            }
            for name in weights.called_names {
                if let Some(function) = library.get(&name)
                    && seen_names.insert(name)
                {
                    let mut inner = Self::default();
                    for node in &function.node_def {
                        inner.add_node(node);
                    }
                    for tensor in function.ret.values() {
                        inner.mark_as_read(tensor);
                    }
                    pending.push(inner);
                }
            }
        }
        if total <= MAX_BYTES { Some(total) } else { None }
    }
}

/// Strings count as nothing, since their contents are not read.
fn declared_bytes(node: &NodeDef) -> Option<u64> {
    let declared = match signatures::attribute(node, "value").or(signatures::attribute(node, "shape"))? {
        // A scalar may leave its shape out.
        Value::Tensor(tensor) => shape(&tensor.tensor_shape.clone().unwrap_or_default())?,
        Value::Shape(declared) => shape(declared)?,
        _ => return None,
    };
    if declared.dims().any(|dim| dim.is_none()) {
        return None;
    }
    Some(declared.least_bytes(declared_dtype(node)?))
}

fn declared_dtype(node: &NodeDef) -> Option<DataType> {
    match signatures::attribute(node, "dtype")? {
        Value::Type(number) => DataType::from_tensorflow(*number),
        _ => None,
    }
}
