//! What a `GraphDef` does not say of an op: its inputs, its outputs, and which of them its GPU kernel keeps on the host.

use crate::memory_types::{MemoryType, NodeTypes};
use crate::tensor::DataType;
use hashbrown::HashMap;
use highwater_proto::tensorflow::{NodeDef, attr_value::Value};
use std::sync::LazyLock;

/// A count above this is damage, and the node is then treated like one of an unknown op.
const MAX_REPEATS: usize = 1 << 16;
/// Their kernels only run a function, so they say nothing of where its arguments are.
const CALLS: [&str; 5] = ["SymbolicGradient", "PartitionedCall", "StatefulPartitionedCall", "While", "StatelessWhile"];

/// Inputs, outputs and kernels. The table's header explains its notation.
static OPS: LazyLock<HashMap<&str, [&str; 3]>> = LazyLock::new(|| {
    let lines = include_str!("../../../data/tensorflow_ops.txt").lines().filter(|line| !line.starts_with('#'));
    let entry = |line: &'static str| {
        let mut columns = line.split('|');
        Some((columns.next()?, [columns.next()?, columns.next()?, columns.next()?]))
    };
    lines.filter_map(entry).collect()
});

pub(super) struct Signature {
    pub(super) outputs: Vec<Option<DataType>>,
    pub(super) memory_types: NodeTypes,
}

/// `None` if the op is not in the table, or the node lacks an attribute that gives the number of outputs.
pub(super) fn signature(node: &NodeDef) -> Option<Signature> {
    let [inputs, outputs, kernels] = OPS.get(node.op.as_str())?;
    let inputs: Vec<_> = inputs.split_whitespace().map(|input| expand(node, input).unwrap_or_default()).collect();
    let outputs: Vec<_> = outputs.split_whitespace().map(|output| expand(node, output)).collect::<Option<_>>()?;
    let on_host = host_arguments(node, kernels).filter(|_| !CALLS.contains(&node.op.as_str()));

    let side = |arguments: &[Vec<Option<DataType>>], first: usize, forced: &str| {
        let is_listed = |argument: usize| on_host.as_ref().map(|listed| listed.contains(&(argument as i64)));
        let each =
            (first..).zip(arguments).flat_map(|(argument, dtypes)| dtypes.iter().map(move |dtype| (argument, *dtype)));
        let mut types: Vec<_> = each.map(|(argument, dtype)| memory_type(dtype, is_listed(argument))).collect();
        if let Some(Value::List(list)) = attribute(node, forced) {
            for index in list.i.iter().filter_map(|index| usize::try_from(*index).ok()) {
                types.get_mut(index).into_iter().for_each(|forced| *forced = MemoryType::Host);
            }
        }
        types
    };
    let memory_types = NodeTypes {
        inputs: side(&inputs, 0, "_input_hostmem"),
        outputs: side(&outputs, inputs.len(), "_output_hostmem"),
    };
    Some(Signature { outputs: outputs.concat(), memory_types })
}

/// Strings and resources are always on the host. So is an int32, unless there is a kernel to say otherwise.
pub(super) fn memory_type(dtype: Option<DataType>, kernel_wants_host: Option<bool>) -> MemoryType {
    let is_always = [DataType::STRING, DataType::STRING.reference(), DataType::RESOURCE].map(Some).contains(&dtype);
    if is_always || kernel_wants_host.unwrap_or(dtype == Some(DataType::INT32)) {
        MemoryType::Host
    } else {
        MemoryType::Device
    }
}

/// The host arguments of the best kernel that accepts the node, if any does.
fn host_arguments(node: &NodeDef, kernels: &str) -> Option<Vec<i64>> {
    let wanted_label: &[u8] = if let Some(Value::S(label)) = attribute(node, "_kernel") { label } else { b"" };
    let is_met = |constraint: &str| {
        let Some((term, allowed)) = constraint.split_once(':') else { return false };
        numbers(node, term)
            .is_some_and(|types| types.iter().all(|dtype| list(allowed).any(|allowed| allowed == *dtype)))
    };
    kernels.split_whitespace().find_map(|kernel| {
        let (label, (constraints, host)) =
            kernel.split_once('/').and_then(|(label, rest)| Some((label, rest.split_once('/')?)))?;
        (label.as_bytes() == wanted_label && constraints.split_terminator(';').all(is_met))
            .then(|| list(host).collect())
    })
}

/// The types of the tensors that one argument stands for.
fn expand(node: &NodeDef, argument: &str) -> Option<Vec<Option<DataType>>> {
    let (is_reference, argument) = (argument.starts_with('&'), argument.trim_start_matches('&'));
    let (dtype, count) = argument.split_once('*').unwrap_or((argument, "1"));
    let count = usize::try_from(*numbers(node, count)?.first()?).ok().filter(|count| *count <= MAX_REPEATS)?;
    // Hand-written graphs often leave the type out, which leaves one tensor of unknown type.
    let dtypes =
        numbers(node, dtype).unwrap_or(vec![0]).into_iter().map(|number| DataType::from_tensorflow(number as i32));
    let dtypes = dtypes.map(|dtype| if is_reference { dtype.map(DataType::reference) } else { dtype });
    Some(dtypes.flat_map(|dtype| std::iter::repeat_n(dtype, count)).take(MAX_REPEATS).collect())
}

pub(super) fn attribute<'a>(node: &'a NodeDef, name: &str) -> Option<&'a Value> {
    node.attr.get(name)?.value.as_ref()
}

fn list(text: &str) -> impl Iterator<Item = i64> {
    text.split(',').filter_map(|number| number.parse().ok())
}

/// The value of a literal, or of an attribute with an optional default.
fn numbers(node: &NodeDef, term: &str) -> Option<Vec<i64>> {
    if let Ok(literal) = term.parse() {
        return Some(vec![literal]);
    }
    let (name, default) = term.split_once('=').map_or((term, None), |(name, default)| (name, Some(default)));
    match attribute(node, name) {
        Some(Value::I(number)) => Some(vec![*number]),
        Some(Value::Type(number)) => Some(vec![(*number).into()]),
        Some(Value::List(list)) => Some(list.r#type.iter().map(|number| (*number).into()).collect()),
        _ => Some(list(default?).collect()),
    }
}
