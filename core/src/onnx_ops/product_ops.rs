//! Shapes and multiply-adds of matrix products and recurrent layers.

use super::ShapeRule::{self, Product};
use super::op::Op;
use super::tensor::{Tensor, broadcast};
use super::{Computed, attention_ops, checked_product, einsum};

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(Product(match op_type {
        "MatMul" => |op| mat_mul(op.input(0)?, op.input(1)?),
        "Gemm" => gemm,
        "Einsum" => einsum::einsum,
        "Attention" => attention_ops::standard_attention,
        "LSTM" | "GRU" | "RNN" => recurrent,
        _ => return None,
    }))
}

pub(super) fn mat_mul(left: &Tensor, right: &Tensor) -> Option<Computed> {
    // A vector stands for a matrix of one row on the left, or one column on the right. The result lacks that axis.
    let left_dims = if let &[length] = left.dims.as_slice() { &[1, length] } else { left.dims.as_slice() };
    let right_dims = if let &[length] = right.dims.as_slice() { &[length, 1] } else { right.dims.as_slice() };
    let [left_batch @ .., rows, left_inner] = left_dims else { return None };
    let [right_batch @ .., right_inner, columns] = right_dims else { return None };
    if left_inner != right_inner {
        return None;
    }
    let mut dims = broadcast(left_batch, right_batch)?;
    if left.dims.len() > 1 {
        dims.push(*rows);
    }
    if right.dims.len() > 1 {
        dims.push(*columns);
    }
    Computed::sums(Tensor::new(left.dtype, dims)?, *left_inner)
}

/// An input with its last two axes swapped if the op has this flag.
fn factor(op: &Op, position: usize, transposing_flag: &str) -> Option<Tensor> {
    let mut factor = op.input(position)?.without_values();
    if op.has_flag(transposing_flag)
        && let Some(matrix_dims) = factor.dims.last_chunk_mut::<2>()
    {
        matrix_dims.reverse();
    }
    Some(factor)
}

pub(super) fn transposing_mat_mul(op: &Op) -> Option<Computed> {
    mat_mul(&factor(op, 0, "transA")?, &factor(op, 1, "transB")?)
}

/// From opset 29 on, the left factor may have any rank.
pub(super) fn gemm(op: &Op) -> Option<Computed> {
    if op.input(1)?.dims.len() == 2 { transposing_mat_mul(op) } else { None }
}

/// Each token meets every element of the input weights and of the recurrent ones.
pub(super) fn recurrent(op: &Op) -> Option<Computed> {
    let input = op.input(0)?;
    let input_weights = op.input(1)?;
    let recurrent_weights = op.input(2)?;
    let &[first, second, _] = input.dims.as_slice() else { return None };
    // The quantised op has these weights transposed. The longer axis holds all the gates.
    let &[directions, rows, columns] = recurrent_weights.dims.as_slice() else { return None };
    let hidden = rows.min(columns);
    let (sequence_dims, state_dims) = if op.has_flag("layout") {
        (vec![first, second, directions, hidden], vec![first, directions, hidden])
    } else {
        (vec![first, directions, second, hidden], vec![directions, second, hidden])
    };
    let state = Tensor::new(input.dtype, state_dims)?;
    Some(Computed {
        outputs: vec![Tensor::new(input.dtype, sequence_dims)?, state.clone(), state],
        macs: checked_product(&[first, second, input_weights.element_count() + recurrent_weights.element_count()])?,
    })
}
