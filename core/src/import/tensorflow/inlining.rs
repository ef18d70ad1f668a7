//! Puts the nodes of each called function into the graph that calls it.
//!
//! The call itself becomes an `IdentityN` of the function's results, so the nodes that read it need no change. Loops
//! and branches stay single nodes, since how often their functions run depends on the data.

use super::graph::{Library, Partition};
use super::signatures;
use crate::frameworks::tensorflow;
use crate::graph::Node;
use crate::import::Cause;
use hashbrown::HashMap;
use highwater_proto::tensorflow::attr_value::{ListValue, Value};
use highwater_proto::tensorflow::{AttrValue, FunctionDef, NodeDef, OpDef, op_def::ArgDef};
use prost::Message;

/// A deeper call stays a single node, and so does a recursive one.
const MAX_CALL_DEPTH: usize = 64;
/// Functions that each call the next one twice would make a graph of any size from a small file.
const MAX_EXPANSION: usize = 50;
/// Any library may expand to this much, however small it is.
const ALWAYS_ALLOWED_BYTES: usize = 16 << 20;

/// `ops` declares the ops that the functions use.
pub(super) fn expand_calls(nodes: &[&NodeDef], library: &Library, ops: &[OpDef]) -> Result<Partition, Cause> {
    let function_signatures = library.values().filter_map(|function| function.signature.as_ref());
    let library_bytes: usize = library.values().map(Message::encoded_len).sum();
    let mut inliner = Inliner {
        library,
        ops: ops.iter().chain(function_signatures).map(|op| (op.name.as_str(), op)).collect(),
        partition: Partition::default(),
        name_counts: nodes.iter().map(|node| (node.name.clone(), 1)).collect(),
        open_calls: Vec::new(),
        remaining_bytes: ALWAYS_ALLOWED_BYTES.max(library_bytes.saturating_mul(MAX_EXPANSION)),
    };
    for node in nodes {
        inliner.add_node(NodeDef::clone(node))?;
    }
    inliner.partition.declare_functions(library);
    Ok(inliner.partition)
}

struct Inliner<'a> {
    library: &'a Library,
    ops: HashMap<&'a str, &'a OpDef>,
    partition: Partition,
    name_counts: HashMap<String, u32>,
    /// The functions that are being expanded, outermost first.
    open_calls: Vec<&'a str>,
    remaining_bytes: usize,
}

/// What the names inside a function stand for in one call of it.
#[derive(Default)]
struct CallNames<'a> {
    /// The caller's tensor for each argument.
    arguments: HashMap<&'a str, String>,
    /// Each node, with its name in the whole graph.
    nodes: HashMap<&'a str, (&'a NodeDef, String)>,
}

impl<'a> Inliner<'a> {
    /// The node's name and inputs are those that it has in the whole graph.
    fn add_node(&mut self, mut node: NodeDef) -> Result<(), Cause> {
        if let Some((name, function)) = self.function_to_expand(&node) {
            self.open_calls.push(name);
            self.expand(&mut node, function)?;
            self.open_calls.pop();
        }
        self.partition.add_node(node)
    }

    fn function_to_expand(&self, node: &NodeDef) -> Option<(&'a str, &'a FunctionDef)> {
        let name = match signatures::attribute(node, "f") {
            Some(Value::Func(function)) if tensorflow::is_plain_call(&node.op) => &function.name,
            _ => &node.op,
        };
        let (name, function) = self.library.get_key_value(name)?;
        if self.open_calls.len() == MAX_CALL_DEPTH || self.open_calls.contains(&name.as_str()) {
            return None;
        }
        Some((name, function))
    }

    fn expand(&mut self, call: &mut NodeDef, function: &'a FunctionDef) -> Result<(), Cause> {
        self.spend(function.encoded_len())?;
        let signature = function.signature.as_ref().expect("the library has only functions with a signature");
        let (control_inputs, data_inputs): (Vec<_>, Vec<_>) =
            call.input.drain(..).partition(|input| input.starts_with('^'));

        let mut names = CallNames::default();
        names.arguments.extend(signature.input_arg.iter().map(|argument| argument.name.as_str()).zip(data_inputs));
        // The nodes join the scope that the call is in. The call's own name says nothing about the model.
        let scope = call.name.trim_end_matches(|character| character != '/');
        for node in &function.node_def {
            self.spend(scope.len())?;
            let name = Node::numbered(format!("{scope}{}", node.name), &mut self.name_counts);
            names.nodes.insert(&node.name, (node, name));
        }

        for node in &function.node_def {
            let mut copy = node.clone();
            let (_, name) = &names.nodes[node.name.as_str()];
            copy.name.clone_from(name);
            for input in &mut copy.input {
                *input = self.resolve(input, &names)?;
            }
            self.add_node(copy)?;
        }

        for output in &signature.output_arg {
            let tensor = function.ret.get(&output.name).ok_or_else(|| unknown_tensor(&output.name))?;
            call.input.push(self.resolve(tensor, &names)?);
        }
        call.input.extend(control_inputs);
        call.op = "IdentityN".to_owned();
        let dtypes = ListValue {
            r#type: signature.output_arg.iter().map(|output| output.r#type).collect(),
            ..ListValue::default()
        };
        call.attr.insert("T".to_owned(), AttrValue { value: Some(Value::List(dtypes)) });
        Ok(())
    }

    /// Turns an input as a function writes it into one as a graph writes it.
    fn resolve(&mut self, input: &str, names: &CallNames) -> Result<String, Cause> {
        let unknown = || unknown_tensor(input);
        let resolved = if let Some(awaited) = input.strip_prefix('^') {
            let name = match names.nodes.get(awaited) {
                Some((_, name)) => name,
                None => names.arguments.get(awaited).ok_or_else(unknown)?,
            };
            let (node, _) = name.split_once(':').unwrap_or((name, ""));
            format!("^{node}")
        } else if let Some((node, output)) = input.split_once(':') {
            let (node, name) = names.nodes.get(node).ok_or_else(unknown)?;
            let declared = self.ops.get(node.op.as_str()).map_or(&[][..], |op| &op.output_arg);
            self.spend(declared.len())?;
            let slot = slot_of(node, declared, output).ok_or_else(unknown)?;
            format!("{name}:{slot}")
        } else {
            names.arguments.get(input).ok_or_else(unknown)?.clone()
        };
        self.spend(resolved.len())?;
        Ok(resolved)
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Cause> {
        let Some(remaining_bytes) = self.remaining_bytes.checked_sub(bytes) else {
            return Err(Cause::Limit(format!("its functions expand to over {MAX_EXPANSION} times their size")));
        };
        self.remaining_bytes = remaining_bytes;
        Ok(())
    }
}

/// The slot of an output that is written as `name:index`. `declared` has the outputs of the node's op.
fn slot_of(node: &NodeDef, declared: &[ArgDef], output: &str) -> Option<u32> {
    let (name, index) = output.split_once(':').unwrap_or((output, "0"));
    let mut slot: u32 = index.parse().ok()?;
    // A model need not declare its ops, and most ops have one output.
    for earlier in declared.iter().take_while(|argument| argument.name != name) {
        slot = slot.checked_add(tensor_count(node, earlier)?)?;
    }
    Some(slot)
}

/// How many tensors an argument stands for. A saved model leaves out an attribute that has its default value.
fn tensor_count(node: &NodeDef, argument: &ArgDef) -> Option<u32> {
    let count_attribute =
        if argument.number_attr.is_empty() { &argument.type_list_attr } else { &argument.number_attr };
    if count_attribute.is_empty() {
        return Some(1);
    }
    match signatures::attribute(node, count_attribute) {
        Some(Value::I(count)) => u32::try_from(*count).ok(),
        Some(Value::List(list)) => u32::try_from(list.r#type.len()).ok(),
        _ => Some(0),
    }
}

fn unknown_tensor(name: &str) -> Cause {
    Cause::malformed(format!("a function uses the tensor \"{name}\", which it does not have"))
}
