//! Works out what a call of an op computes, from its arguments, and the least time in which a card could do that.
//!
//! An importer describes a call as an [`OpCall`]. Where it knows the outputs too, it makes a [`NodeCall`]. The table
//! in [`rules`] gives the op's category and its formula.

mod bound;
mod call;
mod graph;
mod nodes;
mod products;
mod rules;
mod traffic;

pub(crate) use bound::{Precision, RooflineTimes, least_ns, needed_flops};
pub(crate) use call::{Argument, OpCall, Tensor};
pub(crate) use graph::{NodeOutputs, assign};
pub(crate) use nodes::NodeCall;

use crate::recording::{Category, ProductSize, Strings, Symbol, Workload};
use crate::tensor::DataType;
use rules::Formula;

/// What a formula finds out about one call.
#[derive(Default)]
struct Amounts {
    flops: u64,
    /// It is `None` if the type of a tensor is unknown.
    bytes: Option<u64>,
    dtype: Option<DataType>,
    product: Option<ProductSize>,
    is_causal: bool,
}

/// The kind of work that an op does, if a rule knows it.
pub(crate) fn category_of(op: &str) -> Option<Category> {
    Some(rules::find(op)?.category)
}

/// Whether the work of the ops that this one calls is its own. It is not for an op that only chooses other ops, as
/// `aten::linear` does, or that no rule knows.
pub(crate) fn owns_inner_work(op: &str) -> bool {
    rules::find(op).is_some_and(|rule| !matches!(rule.formula, Formula::Composite))
}

/// The FLOPs and the bytes stay unknown if no rule has a formula for the op, or if the call lacks what that needs.
pub(crate) fn workload(call: &OpCall, strings: &mut Strings) -> Workload {
    let mut workload = Workload::of_op(strings.intern(call.op));
    workload.inputs = call.tensors().map(|tensor| tensor.operand.clone()).collect();
    let Some(rule) = rules::find(call.op) else { return workload };
    workload.category = Some(rule.category);
    with_amounts(workload, apply(rule.formula, call))
}

/// The same for a node of ONNX or TensorFlow.
pub(crate) fn node_workload(call: &NodeCall, strings: &mut Strings) -> Workload {
    let mut workload = Workload::of_op(strings.intern(call.op));
    workload.inputs = call.inputs.iter().flatten().cloned().collect();
    let Some(rule) = rules::find_node(call.op) else { return workload };
    workload.category = Some(rule.category);
    let Formula::Node(formula) = rule.formula else { return workload };
    with_amounts(workload, nodes::apply(formula, call))
}

/// A run of such a node of which only the op is known.
pub(crate) fn workload_without_shapes(op: Symbol, strings: &Strings) -> Workload {
    Workload { category: category_of_node(&strings[op]), ..Workload::of_op(op) }
}

pub(crate) fn category_of_node(op: &str) -> Option<Category> {
    Some(rules::find_node(op)?.category)
}

/// The kind of work of one of XLA's opcodes, or of the target of a custom call.
pub(crate) fn category_of_instruction(op: &str) -> Option<Category> {
    Some(rules::find_instruction(op)?.category)
}

fn with_amounts(workload: Workload, amounts: Option<Amounts>) -> Workload {
    let Some(Amounts { flops, bytes, dtype, product, is_causal }) = amounts else { return workload };
    Workload { flops: Some(flops), bytes, dtype, product, is_causal, ..workload }
}

fn apply(formula: Formula, call: &OpCall) -> Option<Amounts> {
    match formula {
        Formula::Composite | Formula::Uncounted | Formula::Node(_) | Formula::Instruction => None,
        Formula::Product { left } => products::matrix_product(call, left),
        Formula::Convolution => products::convolution(call),
        Formula::ConvolutionBackward => products::convolution_backward(call),
        Formula::Attention { layout, causal } => products::attention(call, layout, causal),
        Formula::AttentionBackward { layout, causal } => products::attention_backward(call, layout, causal),
        Formula::Pointwise { inputs } => traffic::pointwise(call, inputs, None),
        Formula::Predicate => traffic::pointwise(call, 2, Some(DataType::BOOL)),
        Formula::Fill => traffic::fill(call),
        Formula::Assign => traffic::assign(call),
        Formula::Reads => traffic::reads(call),
        Formula::ReadsAndRewrites => traffic::reads_and_rewrites(call),
        Formula::Lookup { indices, dim } => traffic::lookup(call, indices, dim),
        Formula::InductorKernel => traffic::inductor_kernel(call),
    }
}
