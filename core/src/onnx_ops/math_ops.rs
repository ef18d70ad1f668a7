//! Shapes of the ops that compute: elementwise ones, reductions and normalisations.

use super::BOOLEAN_DROPOUT_MASK_OPSET;
use super::ShapeRule::{self, DependsOnData, ManyOutputs, OneOutput};
use super::op::Op;
use super::tensor::{Tensor, broadcast, dtype, resolve_axes, resolve_axis};
use crate::tensor::DataType;

/// ONNX's number for float32, in which `LayerNormalization` keeps its statistics by default.
const ONNX_FLOAT: i64 = 1;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(match op_type {
        "Acos" | "Asin" | "Atan" | "Celu" | "Clip" | "Cos" | "Cosh" | "CumSum" | "Elu" | "Erf" | "Exp" | "Gelu"
        | "HardSigmoid" | "HardSwish" | "LRN" | "LeakyRelu" | "Log" | "LogSoftmax" | "Mish" | "PRelu"
        | "Reciprocal" | "Relu" | "Round" | "ScatterElements" | "ScatterND" | "Selu" | "Sigmoid" | "Sign" | "Sin"
        | "Sinh" | "Softmax" | "Softplus" | "Softsign" | "Tan" | "Tanh" | "Trilu" => OneOutput(like_first_input),
        "Acosh" | "Asinh" | "Atanh" | "BitwiseNot" | "Hardmax" | "ReverseSequence" | "RotaryEmbedding" | "Scatter"
        | "Shrink" | "Swish" | "TensorScatter" | "ThresholdedRelu" => OneOutput(like_first_input),
        "InstanceNormalization" | "GroupNormalization" | "LpNormalization" | "MeanVarianceNormalization" => {
            OneOutput(like_first_input)
        }
        "RMSNormalization" => OneOutput(|op| Tensor::new(op.input(1)?.dtype, op.input(0)?.dims.clone())),
        "Add" | "Sub" | "Mul" | "Div" | "Mod" | "Pow" | "Sum" | "Mean" | "Min" | "Max" | "Neg" | "Abs" | "Floor"
        | "Ceil" | "Sqrt" | "BitShift" | "BitwiseAnd" | "BitwiseOr" | "BitwiseXor" => {
            OneOutput(|op| elementwise(op, op.input(0)?.dtype))
        }
        "Where" => OneOutput(|op| elementwise(op, op.input(1)?.dtype)),
        "Equal" | "Less" | "Greater" | "LessOrEqual" | "GreaterOrEqual" | "And" | "Or" | "Xor" | "Not" | "IsNaN"
        | "IsInf" => OneOutput(|op| elementwise(op, DataType::BOOL)),
        "ReduceMean" | "ReduceSum" | "ReduceMax" | "ReduceMin" | "ReduceProd" | "ReduceL1" | "ReduceL2"
        | "ReduceLogSum" | "ReduceLogSumExp" | "ReduceSumSquare" => OneOutput(reduce),
        "ArgMax" | "ArgMin" => OneOutput(arg_reduce),
        "Cast" => OneOutput(|op| cast(op, dtype(op.int_attribute("to", 0))?)),
        "CastLike" => OneOutput(|op| cast(op, op.input(1)?.dtype)),
        "Dropout" => ManyOutputs(dropout),
        "BatchNormalization" => ManyOutputs(batch_normalization),
        "LayerNormalization" => ManyOutputs(layer_normalization),
        // ONNX Runtime defines this op of its own in the standard domain. It has no mean.
        "SimplifiedLayerNormalization" => ManyOutputs(layer_normalization),
        "TopK" => ManyOutputs(top_k),
        "NonZero" | "NonMaxSuppression" | "Unique" | "Compress" => DependsOnData,
        _ => return None,
    })
}

pub(super) fn like_first_input(op: &Op) -> Option<Tensor> {
    Some(op.input(0)?.without_values())
}

pub(super) fn elementwise(op: &Op, dtype: DataType) -> Option<Tensor> {
    let mut dims = Vec::new();
    for position in 0..op.inputs.len() {
        dims = broadcast(&dims, &op.input(position)?.dims)?;
    }
    Some(Tensor::new(dtype, dims)?.computed_by(op))
}

fn cast(op: &Op, dtype: DataType) -> Option<Tensor> {
    let input = op.input(0)?;
    Some(Tensor::new(dtype, input.dims.clone())?.cast_from(input))
}

fn reduce(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let axes = op.attribute_or_input("axes", 1)?;
    let dims = if axes.is_empty() && !op.has_flag("noop_with_empty_axes") {
        let all_axes: Vec<i64> = (0..input.dims.len() as i64).collect();
        reduced_dims(op, &all_axes)?
    } else {
        reduced_dims(op, axes)?
    };
    Some(Tensor::new(input.dtype, dims)?.with_values(reduced_value(op).map(|value| vec![value])))
}

/// The reduction of all the input's values to one.
fn reduced_value(op: &Op) -> Option<i64> {
    let mut values = op.input_values(0)?.iter().copied();
    match op.node.op_type.as_str() {
        "ReduceSum" => values.try_fold(0, i64::checked_add),
        "ReduceProd" => values.try_fold(1, i64::checked_mul),
        "ReduceMax" => values.max(),
        "ReduceMin" => values.min(),
        _ => None,
    }
}

fn top_k(op: &Op) -> Option<Vec<Tensor>> {
    let input = op.input(0)?;
    let count = match op.attribute("k") {
        Some(attribute) => attribute.i,
        None => *op.input_values(1)?.first()?,
    };
    let mut dims = input.dims.clone();
    dims[resolve_axis(op.int_attribute("axis", -1), input.dims.len())?] = count;
    Some(vec![Tensor::new(input.dtype, dims.clone())?, Tensor::new(DataType::INT64, dims)?])
}

fn arg_reduce(op: &Op) -> Option<Tensor> {
    let axis = op.int_attribute("axis", 0);
    Tensor::new(DataType::INT64, reduced_dims(op, &[axis])?)
}

/// The first input's dimensions after a reduction along `axes`.
fn reduced_dims(op: &Op, axes: &[i64]) -> Option<Vec<i64>> {
    let input = op.input(0)?;
    let reduced_axes = resolve_axes(axes, input.dims.len())?;
    let keeps_dims = op.int_attribute("keepdims", 1) != 0;
    let mut dims = Vec::new();
    for (axis, dim) in input.dims.iter().enumerate() {
        if !reduced_axes.contains(&axis) {
            dims.push(*dim);
        } else if keeps_dims {
            dims.push(1);
        }
    }
    Some(dims)
}

fn dropout(op: &Op) -> Option<Vec<Tensor>> {
    let input = op.input(0)?;
    let mask_dtype = if op.opset < BOOLEAN_DROPOUT_MASK_OPSET { input.dtype } else { DataType::BOOL };
    let mask = Tensor::new(mask_dtype, input.dims.clone())?;
    Some(vec![input.without_values(), mask])
}

fn batch_normalization(op: &Op) -> Option<Vec<Tensor>> {
    let input = like_first_input(op)?;
    let mean = op.input(3)?.without_values();
    // In training, the op also returns up to four statistics, each of which is like the mean that it takes.
    Some(vec![input, mean.clone(), mean.clone(), mean.clone(), mean])
}

fn layer_normalization(op: &Op) -> Option<Vec<Tensor>> {
    let input = op.input(0)?;
    let first_normalized_axis = resolve_axis(op.int_attribute("axis", -1), input.dims.len())?;
    let mut statistic_dims = input.dims.clone();
    statistic_dims[first_normalized_axis..].fill(1);
    let statistic = Tensor::new(dtype(op.int_attribute("stash_type", ONNX_FLOAT))?, statistic_dims)?;
    Some(vec![input.without_values(), statistic.clone(), statistic])
}
