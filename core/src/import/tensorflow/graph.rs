//! Reads a `GraphDef`, whose edges are still names. `linker` turns those into ids.

use super::{fields, shape, signatures};
use crate::frameworks::tensorflow;
use crate::graph::{Node, Output};
use crate::import::protobuf::Fields;
use crate::import::{Cause, limits};
use crate::recording::NodeTypes;
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;
use highwater_proto::tensorflow::{FunctionDef, NodeDef, attr_value::Value};

/// A slot number or a count takes a few bytes in a file, but each output that it implies takes memory here.
const MAX_OUTPUTS: usize = 1 << 22;

/// A graph's functions, by name.
pub(super) type Library = HashMap<String, FunctionDef>;

/// The part of a graph that runs on one device, or a whole graph that was not partitioned.
#[derive(Default)]
pub(super) struct Partition {
    pub(super) nodes: Vec<UnlinkedNode>,
    /// The outputs of the graph's own functions, which nodes may use as ops.
    pub(super) function_outputs: HashMap<String, Vec<Output>>,
    budget: OutputBudget,
}

/// A node whose inputs are still names.
pub(super) struct UnlinkedNode {
    pub(super) node: Node,
    pub(super) inputs: Vec<String>,
    /// `None` if the signature of the node's op is unknown.
    pub(super) memory_types: Option<NodeTypes>,
}

impl Partition {
    pub(super) fn read(message: &mut dyn Fields) -> Result<Self, Cause> {
        let mut partition = Self::default();
        let library = read_graph(message, |node| partition.add_node(node))?;
        partition.declare_functions(&library);
        Ok(partition)
    }

    pub(super) fn add_node(&mut self, node: NodeDef) -> Result<(), Cause> {
        let unlinked = UnlinkedNode::new(node)?;
        self.budget.spend(unlinked.node.outputs.len())?;
        self.nodes.push(unlinked);
        limits::check_nodes(self.nodes.len())
    }

    pub(super) fn declare_functions(&mut self, library: &Library) {
        for (name, function) in library {
            let arguments = function.signature.iter().flat_map(|signature| &signature.output_arg);
            let outputs =
                arguments.map(|output| Output { dtype: DataType::from_tensorflow(output.r#type), shape: None });
            self.function_outputs.insert(name.clone(), outputs.collect());
        }
    }
}

/// Hands each node of a `GraphDef` to `visit`, and returns the graph's functions.
pub(super) fn read_graph(
    message: &mut dyn Fields,
    mut visit: impl FnMut(NodeDef) -> Result<(), Cause>,
) -> Result<Library, Cause> {
    let mut library = Library::new();
    while let Some(number) = message.next()? {
        match number {
            fields::graph::NODES => visit(message.decode()?)?,
            fields::graph::LIBRARY => {
                message.enter()?;
                message.each(fields::library::FUNCTIONS, |function| {
                    let function: FunctionDef = function.decode()?;
                    if let Some(signature) = &function.signature {
                        library.insert(signature.name.clone(), function);
                    }
                    Ok(())
                })?;
            }
            _ => message.skip()?,
        }
    }
    Ok(library)
}

impl UnlinkedNode {
    fn new(def: NodeDef) -> Result<Self, Cause> {
        if def.name.is_empty() || def.op.is_empty() {
            return Err(Cause::malformed("a node lacks its name or its op"));
        }
        let shapes = declared_shapes(&def);
        let mut dtypes = vec![None; shapes.len()];
        let mut memory_types = None;
        if let Some(mut signature) = signatures::signature(&def) {
            // An attribute may claim far more inputs than the node has, and nothing else bounds their memory.
            signature.memory_types.inputs.truncate(def.input.len());
            signature.memory_types.inputs.shrink_to_fit();
            dtypes = signature.outputs;
            memory_types = Some(signature.memory_types);
        }

        let mut shapes = shapes.into_iter();
        let outputs = dtypes.into_iter().map(|dtype| Output { dtype, shape: shapes.next().flatten() }).collect();
        let kind = tensorflow::node_kind(&def.op);
        let node = Node { device: def.device, kind, outputs, ..Node::new(def.name, def.op) };
        Ok(Self { node, inputs: def.input, memory_types })
    }
}

/// The shapes of a node's outputs, as far as its attributes tell them.
fn declared_shapes(def: &NodeDef) -> Vec<Option<Shape>> {
    if let Some(Value::List(list)) = signatures::attribute(def, "_output_shapes") {
        return list.shape.iter().map(shape).collect();
    }
    let value_or_shape = signatures::attribute(def, "value").or(signatures::attribute(def, "shape"));
    match (def.op.as_str(), value_or_shape) {
        ("Const", Some(Value::Tensor(tensor))) => vec![tensor.tensor_shape.as_ref().and_then(shape)],
        ("Placeholder" | "VariableV2", Some(Value::Shape(declared))) => vec![shape(declared)],
        _ => Vec::new(),
    }
}

/// Counts the outputs that have been made against [`MAX_OUTPUTS`].
#[derive(Default)]
pub(super) struct OutputBudget {
    spent: usize,
}

impl OutputBudget {
    pub(super) fn spend(&mut self, outputs: usize) -> Result<(), Cause> {
        self.spent = self.spent.saturating_add(outputs);
        if self.spent > MAX_OUTPUTS {
            return Err(Cause::Limit(format!("more than {MAX_OUTPUTS} outputs")));
        }
        Ok(())
    }

    /// Adds outputs of unknown type to a node until it has this slot.
    pub(super) fn ensure_slot(&mut self, node: &mut Node, slot: u32) -> Result<(), Cause> {
        let needed = (slot as usize).saturating_add(1);
        if needed > node.outputs.len() {
            self.spend(needed - node.outputs.len())?;
            node.outputs.resize(needed, Output::default());
        }
        Ok(())
    }
}

/// One entry of a node's inputs, which reads `node`, `node:1` or `^node`.
pub(super) struct InputName<'a> {
    pub(super) node: &'a str,
    /// `None` for a control input.
    pub(super) slot: Option<u32>,
}

impl<'a> InputName<'a> {
    pub(super) fn parse(input: &'a str) -> Self {
        if let Some(node) = input.strip_prefix('^') {
            return Self { node, slot: None };
        }
        if let Some((node, slot)) = input.rsplit_once(':')
            && let Ok(slot) = slot.parse()
        {
            return Self { node, slot: Some(slot) };
        }
        Self { node: input, slot: Some(0) }
    }
}
