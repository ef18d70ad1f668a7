//! How many outputs an op has, and of which types. A `GraphDef` does not say.

use crate::tensor::DataType;
use hashbrown::HashMap;
use highwater_proto::tensorflow::{NodeDef, attr_value::Value};
use std::sync::LazyLock;

/// A count above this is damage, and the node is then treated like one of an unknown op.
const MAX_REPEATS: usize = 1 << 16;

/// The table's header explains its notation.
static OUTPUTS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let lines = include_str!("../../../data/tensorflow_ops.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split_once(' ').unwrap_or((line, ""))).collect()
});

/// `None` if the op is not in the table, or the node lacks an attribute that gives a count.
pub(super) fn output_types(node: &NodeDef) -> Option<Vec<Option<DataType>>> {
    let mut types = Vec::new();
    for output in OUTPUTS.get(node.op.as_str())?.split_whitespace() {
        let is_reference = output.starts_with('&');
        let output = output.trim_start_matches('&');
        let (dtype, count) = output.split_once('*').unwrap_or((output, "1"));
        let count = usize::try_from(*numbers(node, count)?.first()?).ok().filter(|count| *count <= MAX_REPEATS)?;
        // Hand-written graphs often leave the type out, which leaves one output of unknown type.
        for number in numbers(node, dtype).unwrap_or(vec![0]).into_iter().take(MAX_REPEATS / count.max(1)) {
            let dtype = DataType::from_tensorflow(number as i32);
            types.extend(std::iter::repeat_n(if is_reference { dtype.map(DataType::reference) } else { dtype }, count));
        }
    }
    Some(types)
}

/// The value of a literal, or of an attribute with an optional default.
fn numbers(node: &NodeDef, term: &str) -> Option<Vec<i64>> {
    if let Ok(literal) = term.parse() {
        return Some(vec![literal]);
    }
    let (name, default) = term.split_once('=').map_or((term, None), |(name, default)| (name, Some(default)));
    match node.attr.get(name).and_then(|attr| attr.value.as_ref()) {
        Some(Value::I(number)) => Some(vec![*number]),
        Some(Value::Type(number)) => Some(vec![(*number).into()]),
        Some(Value::List(list)) => Some(list.r#type.iter().map(|number| (*number).into()).collect()),
        _ => Some(default?.split(',').filter_map(|number| number.parse().ok()).collect()),
    }
}
