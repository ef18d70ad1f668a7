//! Shape inference and multiply-add counts for ONNX's ops. The importer and the executor both follow these rules.
#![allow(missing_docs)]

mod attention_ops;
mod einsum;
mod layout_ops;
mod math_ops;
mod microsoft_ops;
mod model;
mod op;
mod product_ops;
mod quantised_ops;
mod resizing_ops;
mod source_ops;
mod tensor;
mod values;
mod window_ops;

pub use layout_ops::{SliceRange, permutation, slice_ranges};
pub(crate) use microsoft_ops::MICROSOFT_DOMAIN;
pub use model::{declared, declared_shape, dim_name, is_standard_domain, node_name, standard_opset};
pub use op::Op;
pub use resizing_ops::{Padding, ResizedAxis, paddings, resized_axes};
pub use tensor::{Tensor, broadcast, dtype, resolve_axes, resolve_axis};
pub use values::MAX_VALUES;
pub use window_ops::{FIRST_SPATIAL_AXIS, WINDOW_SETTING_LIMIT};

use std::ops::Range;

/// The opset from which `Dropout`'s mask is boolean. Before it, the mask has the input's type.
pub const BOOLEAN_DROPOUT_MASK_OPSET: i64 = 10;

/// Why an op's outputs are not known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    /// There is no rule for this op.
    Op,
    /// The size of the result depends on the elements of an input.
    Data,
    /// The op is known, but a shape or a value that it needs is not, or they do not fit together.
    Shape,
}

/// What an op makes, and the multiply-adds of its matrix products and convolutions. Biases are not counted.
struct Computed {
    outputs: Vec<Tensor>,
    macs: u64,
}

impl Computed {
    /// One output, each element of which is a sum of `depth` products.
    fn sums(output: Tensor, depth: i64) -> Option<Self> {
        let macs = checked_product(&[output.element_count(), depth])?;
        Some(Self { outputs: vec![output], macs })
    }
}

fn checked_product(factors: &[i64]) -> Option<u64> {
    factors.iter().try_fold(1u64, |product, factor| product.checked_mul(u64::try_from(*factor).ok()?))
}

/// Infers an op's outputs. The function returns `None` if an input is unknown, or if the inputs do not fit together.
enum ShapeRule {
    OneOutput(fn(&Op) -> Option<Tensor>),
    ManyOutputs(fn(&Op) -> Option<Vec<Tensor>>),
    /// The only kind of op that has multiply-adds.
    Product(fn(&Op) -> Option<Computed>),
    DependsOnData,
}

fn find_rule(op: &Op) -> Option<ShapeRule> {
    let op_type = op.node.op_type.as_str();
    if op.node.domain == MICROSOFT_DOMAIN {
        return microsoft_ops::rule(op_type);
    }
    if !is_standard_domain(&op.node.domain) {
        return None;
    }
    let families = [
        math_ops::rule,
        layout_ops::rule,
        source_ops::rule,
        window_ops::rule,
        product_ops::rule,
        resizing_ops::rule,
        quantised_ops::rule,
    ];
    families.iter().find_map(|find_in_family| find_in_family(op_type))
}

/// Infers the type and shape of each output, and its values where they can be computed from shapes alone.
pub fn infer(op: &Op) -> Result<Vec<Tensor>, Unknown> {
    let outputs = match find_rule(op) {
        Some(ShapeRule::OneOutput(rule)) => rule(op).map(|output| vec![output]),
        Some(ShapeRule::ManyOutputs(rule)) => rule(op),
        Some(ShapeRule::Product(rule)) => rule(op).map(|computed| computed.outputs),
        Some(ShapeRule::DependsOnData) => return Err(Unknown::Data),
        None => return Err(Unknown::Op),
    };
    outputs.ok_or_else(|| if lacks_needed_values(op) { Unknown::Data } else { Unknown::Shape })
}

/// Returns `None` if there is no rule for the op, or if it has products whose shapes are unknown.
pub(crate) fn macs(op: &Op) -> Option<u64> {
    match find_rule(op)? {
        ShapeRule::Product(rule) => Some(rule(op)?.macs),
        _ => Some(0),
    }
}

/// The positions of the inputs from whose values the op takes its output's size.
pub(crate) fn sizing_inputs(op_type: &str) -> Range<usize> {
    match op_type {
        "ConstantOfShape" | "Range" => 0..3,
        "Reshape" | "Expand" | "Tile" | "Squeeze" | "Unsqueeze" | "Split" | "TopK" | "OneHot" | "Pad" => 1..2,
        "Slice" | "Resize" | "Upsample" => 1..5,
        reduction if reduction.starts_with("Reduce") => 1..2,
        _ => 0..0,
    }
}

/// Whether only the shape of such an input is known.
fn lacks_needed_values(op: &Op) -> bool {
    let mut inputs = sizing_inputs(&op.node.op_type).filter_map(|position| op.input(position));
    inputs.any(|input| input.values.is_none() && input.floats.is_none())
}

/// Whether the op's result differs from run to run, even if its inputs do not.
pub(crate) fn is_random(op_type: &str) -> bool {
    op_type.starts_with("Random") || op_type == "Bernoulli"
}
