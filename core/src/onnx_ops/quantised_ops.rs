//! Shapes of the ops on quantised tensors. Most are a plain op whose inputs have scales and zero points between them.

use super::Computed;
use super::ShapeRule::{self, ManyOutputs, OneOutput, Product};
use super::op::Op;
use super::product_ops::mat_mul;
use super::tensor::{Tensor, dtype};
use super::window_ops::convolution;
use crate::tensor::DataType;

/// Where a `QLinear` op has its two operands. Each is followed by its scale and its zero point.
pub(super) const QLINEAR_OPERANDS: [usize; 2] = [0, 3];
const QLINEAR_OUTPUT_ZERO_POINT: usize = 7;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(match op_type {
        "QuantizeLinear" => OneOutput(quantise),
        "DequantizeLinear" => OneOutput(dequantise),
        "DynamicQuantizeLinear" => ManyOutputs(quantise_dynamically),
        "MatMulInteger" => Product(|op| with_dtype(mat_mul(op.input(0)?, op.input(1)?)?, DataType::INT32)),
        "ConvInteger" => Product(|op| with_dtype(convolution(op)?, DataType::INT32)),
        "QLinearMatMul" => Product(|op| qlinear(op, |op| mat_mul(op.input(0)?, op.input(1)?))),
        "QLinearConv" => Product(|op| qlinear(op, convolution)),
        _ => return None,
    })
}

pub(super) fn with_dtype(computed: Computed, dtype: DataType) -> Option<Computed> {
    let outputs = computed.outputs.into_iter().map(|output| Tensor::new(dtype, output.dims));
    Some(Computed { outputs: outputs.collect::<Option<_>>()?, ..computed })
}

fn qlinear(op: &Op, plain_rule: fn(&Op) -> Option<Computed>) -> Option<Computed> {
    with_dtype(plain_rule(&op.with_inputs(QLINEAR_OPERANDS))?, op.input(QLINEAR_OUTPUT_ZERO_POINT)?.dtype)
}

fn requested_dtype(op: &Op) -> Option<DataType> {
    dtype(op.int_attribute("output_dtype", 0))
}

fn quantise(op: &Op) -> Option<Tensor> {
    let zero_point_dtype = if op.has_input(2) { op.input(2)?.dtype } else { DataType::UINT8 };
    Tensor::new(requested_dtype(op).unwrap_or(zero_point_dtype), op.input(0)?.dims.clone())
}

fn dequantise(op: &Op) -> Option<Tensor> {
    let scale = op.input(1)?;
    Tensor::new(requested_dtype(op).unwrap_or(scale.dtype), op.input(0)?.dims.clone())
}

fn quantise_dynamically(op: &Op) -> Option<Vec<Tensor>> {
    let quantised = Tensor::new(DataType::UINT8, op.input(0)?.dims.clone())?;
    let scale = Tensor::new(DataType::FLOAT32, Vec::new())?;
    let zero_point = Tensor::new(DataType::UINT8, Vec::new())?;
    Some(vec![quantised, scale, zero_point])
}
