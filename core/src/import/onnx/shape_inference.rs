//! Goes through a graph's nodes in file order, as a plain runtime would, with shapes in place of data.

use super::control_flow::{ControlFlow, captured_names, subgraphs};
use super::inferred::{Amount, InferredGraph, InferredValue, ValueOrigin};
use crate::frameworks::onnx::WEIGHT_OP;
use crate::graph::{Node, NodeId, NodeKind, Output, Port};
use crate::import::Cause;
use crate::onnx_ops::{self, Op, Tensor, Unknown};
use crate::recording::{WarningKind, Warnings};
use hashbrown::HashMap;
use highwater_proto::onnx::{GraphProto, NodeProto, ValueInfoProto};
use std::collections::BTreeMap;

/// What holds for every graph of a model.
pub(super) struct ModelFacts<'a> {
    pub(super) opset: i64,
    /// The sizes that the user gave to named dimensions.
    pub(super) dims: &'a BTreeMap<String, u64>,
}

/// An input of a graph, or a value of an enclosing graph that it reads.
#[derive(Clone)]
pub(super) struct GivenValue<'a> {
    pub(super) name: &'a str,
    pub(super) tensor: Option<Tensor>,
    pub(super) origin: ValueOrigin,
}

pub(super) fn infer_graph<'a>(
    graph: &'a GraphProto,
    given: Vec<GivenValue<'a>>,
    facts: &ModelFacts,
    warnings: &mut Warnings,
) -> Result<InferredGraph, Cause> {
    let mut inference = ShapeInference {
        graph: InferredGraph {
            nodes: Vec::new(),
            values: Vec::new(),
            outputs: Vec::new(),
            macs: Amount::exactly(0),
            inner_peaks: BTreeMap::new(),
            inner_weights: Vec::new(),
        },
        value_by_name: HashMap::new(),
        declarations: graph.value_info.iter().chain(&graph.output).map(|info| (info.name.as_str(), info)).collect(),
        facts,
    };
    for tensor in &graph.initializer {
        inference.add_boundary(&tensor.name, WEIGHT_OP, Tensor::of_proto(tensor), ValueOrigin::Initializer);
    }
    for GivenValue { name, tensor, origin } in given {
        // Old models list their initializers among the inputs too.
        if !inference.value_by_name.contains_key(name) {
            inference.add_boundary(name, "input", tensor, origin);
        }
    }
    for (index, node) in graph.node.iter().enumerate() {
        inference.add_op(index as u64, node, warnings)?;
    }

    let mut inferred = inference.graph;
    for output in &graph.output {
        let value = inference.value_by_name.get(output.name.as_str()).map(|value| &mut inferred.values[*value]);
        inferred.outputs.push(value.and_then(|value| {
            value.is_graph_output = true;
            value.tensor.clone()
        }));
    }
    Ok(inferred)
}

struct ShapeInference<'a, 'facts> {
    graph: InferredGraph,
    /// Indices into the graph's values.
    value_by_name: HashMap<&'a str, usize>,
    /// The shapes that the file gives. They can be out of date, so they serve only where inference cannot tell.
    declarations: HashMap<&'a str, &'a ValueInfoProto>,
    facts: &'facts ModelFacts<'facts>,
}

/// What the rules make of one node.
struct NodeOutcome {
    outputs: Vec<Option<Tensor>>,
    macs: Amount,
    /// Why the node itself cannot be worked out. A node that merely reads an unknown value has no fault of its own.
    fault: Option<Unknown>,
}

impl<'a> ShapeInference<'a, '_> {
    /// Adds a node that stands for an input or an initializer.
    fn add_boundary(&mut self, name: &'a str, op: &str, tensor: Option<Tensor>, origin: ValueOrigin) {
        self.graph.nodes.push(Node { kind: NodeKind::Boundary, ..Node::new(name, op) });
        self.add_output(name, tensor, origin);
    }

    /// Adds an output to the latest node.
    fn add_output(&mut self, name: &'a str, tensor: Option<Tensor>, origin: ValueOrigin) {
        let node = NodeId(self.graph.nodes.len() as u32 - 1);
        let outputs = &mut self.graph.nodes[node.index()].outputs;
        let port = Port { node, slot: outputs.len() as u32 };
        outputs.push(Output {
            dtype: tensor.as_ref().map(|tensor| tensor.dtype),
            shape: tensor.as_ref().map(Tensor::shape),
        });
        self.value_by_name.insert(name, self.graph.values.len());
        self.graph.values.push(InferredValue { port, tensor, origin, last_reader: None, is_graph_output: false });
    }

    fn add_op(&mut self, index: u64, proto: &'a NodeProto, warnings: &mut Warnings) -> Result<(), Cause> {
        let name = onnx_ops::node_name(proto, index);
        let captured = captured_names(proto);
        let input_slots = self.look_up(proto.input.iter().map(String::as_str), &name)?;
        let captured_slots = self.look_up(captured.iter().copied(), &name)?;
        let NodeOutcome { outputs, macs, fault } = self.work_out(proto, &input_slots, &captured, warnings)?;
        self.graph.macs = self.graph.macs.plus(macs);

        let inputs: Vec<usize> = input_slots.into_iter().chain(captured_slots).flatten().collect();
        let origin = self.origin_of_outputs(proto, &inputs, fault);
        self.add_op_node(name.clone(), &proto.op_type, &inputs);
        let mut outputs = outputs.into_iter();
        let mut are_shapes_known = true;
        for output_name in &proto.output {
            let mut tensor = outputs.next().flatten();
            // A declared shape must not hide that the inputs do not suit the op.
            if tensor.is_none() && fault != Some(Unknown::Shape) {
                tensor = self.declared(output_name);
            }
            // An optional output that is left out has an empty name.
            if !output_name.is_empty() {
                are_shapes_known &= tensor.is_some();
                self.add_output(output_name, tensor, origin);
            }
        }

        let is_made_good =
            fault == Some(Unknown::Data) && are_shapes_known && macs.is_exact && subgraphs(proto).next().is_none();
        if let Some(fault) = fault
            && !is_made_good
        {
            warn(fault, &format!("{} (node \"{name}\")", proto.op_type), are_shapes_known, warnings);
        }
        Ok(())
    }

    /// The value of each name, or `None` for an optional input that is left out.
    fn look_up(&self, names: impl Iterator<Item = &'a str>, node_name: &str) -> Result<Vec<Option<usize>>, Cause> {
        let mut slots = Vec::new();
        for name in names {
            if name.is_empty() {
                slots.push(None);
                continue;
            }
            let slot = self.value_by_name.get(name).copied();
            if slot.is_none() {
                return Err(Cause::malformed(format!(
                    "node \"{node_name}\" reads \"{name}\", which is not an input, an initializer or the output of an \
                     earlier node"
                )));
            }
            slots.push(slot);
        }
        Ok(slots)
    }

    fn work_out(
        &mut self,
        proto: &NodeProto,
        input_slots: &[Option<usize>],
        captured_names: &[&'a str],
        warnings: &mut Warnings,
    ) -> Result<NodeOutcome, Cause> {
        let values = &self.graph.values;
        let inputs = input_slots.iter().map(|slot| slot.and_then(|value| values[value].tensor.as_ref())).collect();
        let op = Op { node: proto, opset: self.facts.opset, inputs };
        let are_inputs_known = input_slots.iter().flatten().all(|value| values[*value].tensor.is_some());
        if subgraphs(proto).next().is_none() {
            return Ok(apply_rules(&op, are_inputs_known));
        }

        let mut captured = Vec::new();
        for name in captured_names {
            let value = &values[self.value_by_name[name]];
            let origin = if value.origin.is_constant() { ValueOrigin::Derived } else { ValueOrigin::Borrowed };
            captured.push(GivenValue { name, tensor: value.tensor.clone(), origin });
        }
        let weights = &mut self.graph.inner_weights;
        let run = ControlFlow { op: &op, facts: self.facts, captured: &captured, weights }.run(warnings)?;
        let node = NodeId(self.graph.nodes.len() as u32);
        self.graph.inner_peaks.insert(node, run.as_ref().map_or(Amount::UNKNOWN, |run| run.peak_bytes));
        let Some(run) = run else {
            return Ok(NodeOutcome { outputs: Vec::new(), macs: Amount::UNKNOWN, fault: Some(Unknown::Op) });
        };
        let is_own_fault = run.depends_on_data && are_inputs_known && captured.iter().all(|it| it.tensor.is_some());
        let fault = if is_own_fault { Some(Unknown::Data) } else { None };
        Ok(NodeOutcome { outputs: run.outputs, macs: run.macs, fault })
    }

    fn declared(&self, name: &str) -> Option<Tensor> {
        onnx_ops::declared(self.declarations.get(name)?, |dim| self.facts.dims.get(&dim).copied())
    }

    fn origin_of_outputs(&self, proto: &NodeProto, inputs: &[usize], fault: Option<Unknown>) -> ValueOrigin {
        let may_be_random =
            fault == Some(Unknown::Op) || onnx_ops::is_random(&proto.op_type) || subgraphs(proto).next().is_some();
        if may_be_random || !inputs.iter().all(|input| self.graph.values[*input].origin.is_constant()) {
            return ValueOrigin::Activation;
        }
        match proto.op_type.as_str() {
            "ConstantOfShape" => ValueOrigin::Initializer,
            "Constant" => ValueOrigin::ConstantNode,
            _ => ValueOrigin::Derived,
        }
    }

    /// Adds a node without outputs, and makes it the last reader of its inputs.
    fn add_op_node(&mut self, name: String, op_type: &str, inputs: &[usize]) {
        let id = NodeId(self.graph.nodes.len() as u32);
        for input in inputs {
            self.graph.values[*input].last_reader = Some(id);
        }
        let kind = if op_type == "Constant" { NodeKind::Constant } else { NodeKind::Compute };
        let ports = inputs.iter().map(|input| self.graph.values[*input].port).collect();
        self.graph.nodes.push(Node { kind, inputs: ports, ..Node::new(name, op_type) });
    }
}

fn apply_rules(op: &Op, are_inputs_known: bool) -> NodeOutcome {
    let macs = onnx_ops::macs(op).map_or(Amount::UNKNOWN, Amount::exactly);
    match onnx_ops::infer(op) {
        Ok(outputs) => NodeOutcome { outputs: outputs.into_iter().map(Some).collect(), macs, fault: None },
        // A model that cannot run has no exact count.
        Err(Unknown::Shape) if are_inputs_known => {
            NodeOutcome { outputs: Vec::new(), macs: Amount::UNKNOWN, fault: Some(Unknown::Shape) }
        }
        Err(fault) => {
            let is_own_fault = fault == Unknown::Op || are_inputs_known;
            NodeOutcome { outputs: Vec::new(), macs, fault: if is_own_fault { Some(fault) } else { None } }
        }
    }
}

fn warn(fault: Unknown, node: &str, are_shapes_known: bool, warnings: &mut Warnings) {
    let kind = if fault == Unknown::Op { WarningKind::UnknownOp } else { WarningKind::UnknownShape };
    warnings.add(kind, || match (fault, are_shapes_known) {
        (Unknown::Op, true) => format!("Highwater does not know {node}, so its multiply-adds are not counted."),
        (Unknown::Op, false) => format!("Cannot infer the output shape of {node}, so later sizes are unknown."),
        (Unknown::Data, true) => format!("The data decide what {node} runs, so only its least cost is counted."),
        (Unknown::Data, false) => {
            format!("The output shape of {node} depends on the data, so later sizes are unknown.")
        }
        (Unknown::Shape, _) => format!(
            "The input shapes of {node} are incompatible, or of a form that Highwater does not know, so later sizes \
             are unknown."
        ),
    });
}
