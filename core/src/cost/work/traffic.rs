//! The formulas for ops whose cost is the memory that they move. Each counts one FLOP for an element.
//!
//! Where a call does not show the size of an output, that output is left out, so the bytes are never too high.

use super::Amounts;
use super::call::{Argument, Dims, OpCall, Tensor, bytes_of, product, sum};
use crate::tensor::DataType;

fn read_bytes(call: &OpCall) -> Option<u64> {
    sum(call.tensors().map(Tensor::bytes))
}

fn amounts(call: &OpCall, flops: u64, bytes: Option<u64>) -> Option<Amounts> {
    Some(Amounts { flops, bytes, dtype: call.tensors().next()?.operand.dtype, ..Amounts::default() })
}

/// It reads the tensors among its first arguments, and writes one of their broadcast shape. A later tensor is `out`.
pub(super) fn pointwise(call: &OpCall, input_count: usize, output_type: Option<DataType>) -> Option<Amounts> {
    let inputs = || call.arguments.iter().take(input_count).flat_map(Argument::tensors);
    let mut innermost_first = Dims::new();
    for tensor in inputs() {
        for (axis, size) in tensor.dims()?.into_iter().rev().enumerate() {
            match innermost_first.get_mut(axis) {
                None => innermost_first.push(size),
                Some(broadcast @ 1) => *broadcast = size,
                Some(_) => {}
            }
        }
    }
    let elements = product(&innermost_first);
    let written_bytes = output_type.or_else(|| result_type(call)).and_then(|dtype| bytes_of(elements, dtype));
    amounts(call, elements, sum(inputs().map(Tensor::bytes).chain([written_bytes])))
}

/// The widest type among the tensors, with floats before integers. A tensor of no dimensions yields to the others.
fn result_type(call: &OpCall) -> Option<DataType> {
    let rank = |tensor: &&Tensor| {
        let dtype = tensor.operand.dtype;
        (tensor.operand.shape.dims().len() > 0, dtype.is_some_and(DataType::is_float), dtype.and_then(DataType::bits))
    };
    call.tensors().max_by_key(rank)?.operand.dtype
}

/// It only writes its first argument.
pub(super) fn fill(call: &OpCall) -> Option<Amounts> {
    amounts(call, 0, sum(call.arguments.first()?.tensors().iter().map(Tensor::bytes)))
}

/// It reads its second argument, and writes its first.
pub(super) fn assign(call: &OpCall) -> Option<Amounts> {
    amounts(call, 0, read_bytes(call))
}

/// It reads every tensor, and writes little.
pub(super) fn reads(call: &OpCall) -> Option<Amounts> {
    amounts(call, sum(call.tensors().map(Tensor::elements))?, read_bytes(call))
}

/// It reads every tensor, and writes as much as its first argument holds.
pub(super) fn reads_and_rewrites(call: &OpCall) -> Option<Amounts> {
    let first = call.arguments.first()?.tensors();
    let written_bytes = sum(first.iter().map(|tensor| tensor.bytes_of(tensor.elements()?)));
    amounts(call, sum(first.iter().map(Tensor::elements))?, sum([read_bytes(call), written_bytes]))
}

/// It writes one slice of its first argument for each index. The slices may all be the same, so reading them is not
/// counted. Without a position for `dim`, the slices are rows.
pub(super) fn lookup(call: &OpCall, indices: usize, dim: Option<usize>) -> Option<Amounts> {
    let table = call.tensor(0)?;
    let indices = call.tensor(indices)?;
    let mut dims = table.dims()?;
    let axis = match dim {
        Some(position) => call.integers(position)?.first()?.checked_rem_euclid(dims.len() as i64)?,
        None => 0,
    };
    *dims.get_mut(axis as usize)? = indices.elements()?;
    amounts(call, 0, sum([indices.bytes(), table.bytes_of(product(&dims))]))
}

/// A kernel of Inductor's takes its outputs as arguments, and ends with the sizes of its loops. It may touch only a
/// part of a tensor, as when it looks up embeddings.
pub(super) fn inductor_kernel(call: &OpCall) -> Option<Amounts> {
    let mut loop_sizes = Vec::new();
    for argument in &call.arguments {
        if let Argument::Integers(values) = argument {
            loop_sizes.push(u64::try_from(*values.first()?).ok()?);
        }
    }
    // Sizes that vary come first. A pointwise kernel has one loop, and a reduction two.
    let loops = if call.op.starts_with("triton_poi") { 1 } else { 2 };
    let iterations = product(loop_sizes.get(loop_sizes.len().checked_sub(loops)?..)?);
    let touched_bytes = |tensor: &Tensor| tensor.bytes_of(tensor.elements()?.min(iterations));
    amounts(call, iterations, sum(call.tensors().map(touched_bytes)))
}
