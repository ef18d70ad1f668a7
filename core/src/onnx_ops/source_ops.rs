//! Shapes of the ops that make a tensor from attributes, from a few numbers or from another tensor's shape.
//!
//! A model computes its shapes with these ops, so their rules track values too.

use super::ShapeRule::{self, OneOutput};
use super::op::Op;
use super::tensor::{Tensor, broadcast, dtype, from_start, range_length, resolve_axis};
use super::values::MAX_VALUES;
use crate::tensor::DataType;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    let rule = match op_type {
        "Constant" => constant,
        "ConstantOfShape" => constant_of_shape,
        "Expand" => expand,
        "Shape" => shape,
        "Size" => size,
        "Range" => range,
        "OneHot" => one_hot,
        "RandomNormal" | "RandomUniform" => random,
        "RandomNormalLike" | "RandomUniformLike" | "Bernoulli" | "EyeLike" => shaped_like_input,
        _ => return None,
    };
    Some(OneOutput(rule))
}

fn constant(op: &Op) -> Option<Tensor> {
    let value = op.node.attribute.first()?;
    match value.name.as_str() {
        "value" => Tensor::of_proto(value.t.as_ref()?),
        "value_int" => Tensor::int64_scalar(value.i),
        "value_ints" => Tensor::int64_vector(value.ints.clone()),
        "value_float" => Some(Tensor::new(DataType::FLOAT32, Vec::new())?.with_floats(Some(vec![value.f]))),
        "value_floats" => {
            let vector = Tensor::new(DataType::FLOAT32, vec![value.floats.len() as i64])?;
            Some(vector.with_floats(Some(value.floats.clone())))
        }
        _ => None,
    }
}

/// A tensor of this shape, to which `input` broadcasts.
fn broadcast_to(input: &Tensor, dims: Vec<i64>) -> Option<Tensor> {
    Some(Tensor::new(input.dtype, dims)?.copied_from(|index| Some((input, index))))
}

fn constant_of_shape(op: &Op) -> Option<Tensor> {
    let element = match op.attribute("value") {
        Some(value) => Tensor::of_proto(value.t.as_ref()?)?.reshaped(Vec::new())?,
        None => Tensor::new(DataType::FLOAT32, Vec::new())?.with_floats(Some(vec![0.0])),
    };
    broadcast_to(&element, op.input_values(0)?.to_vec())
}

fn expand(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    broadcast_to(input, broadcast(&input.dims, op.input_values(1)?)?)
}

/// A tensor with the shape of the input, and with its type unless an attribute names another.
fn shaped_like_input(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    Tensor::new(dtype(op.int_attribute("dtype", 0)).unwrap_or(input.dtype), input.dims.clone())
}

fn random(op: &Op) -> Option<Tensor> {
    let dtype = dtype(op.int_attribute("dtype", 0)).unwrap_or(DataType::FLOAT32);
    Tensor::new(dtype, op.attribute("shape")?.ints.clone())
}

fn one_hot(op: &Op) -> Option<Tensor> {
    let depth = op.input(1)?;
    let depth = Tensor::new(DataType::INT64, depth.dims.clone())?.cast_from(depth);
    let mut dims = op.input(0)?.dims.clone();
    let axis = resolve_axis(op.int_attribute("axis", -1), dims.len() + 1)?;
    dims.insert(axis, *depth.values?.first()?);
    Tensor::new(op.input(2)?.dtype, dims)
}

fn shape(op: &Op) -> Option<Tensor> {
    let dims = &op.input(0)?.dims;
    let rank = dims.len() as i64;
    let start = from_start(op.int_attribute("start", 0), rank).clamp(0, rank);
    let end = from_start(op.int_attribute("end", rank), rank).clamp(start, rank);
    Tensor::int64_vector(dims[start as usize..end as usize].to_vec())
}

fn size(op: &Op) -> Option<Tensor> {
    Tensor::int64_scalar(op.input(0)?.element_count())
}

fn range(op: &Op) -> Option<Tensor> {
    if op.input(0)?.dtype == DataType::FLOAT32 {
        return float_range(op);
    }
    let &[start] = op.input_values(0)? else { return None };
    let &[end] = op.input_values(1)? else { return None };
    let &[step] = op.input_values(2)? else { return None };
    let length = range_length(start, end, step)?;
    let sequence = std::iter::successors(Some(start), |value| value.checked_add(step));
    let values = sequence.take(length.min(MAX_VALUES as i64) as usize).collect();
    Some(Tensor::new(op.input(0)?.dtype, vec![length])?.with_values(Some(values)))
}

fn float_range(op: &Op) -> Option<Tensor> {
    let scalar = |position| op.input(position)?.floats.as_ref()?.first().copied();
    // ONNX Runtime divides in doubles, which can give one element more.
    let length = (f64::from(scalar(1)? - scalar(0)?) / f64::from(scalar(2)?)).ceil();
    if length.is_finite() { Tensor::new(DataType::FLOAT32, vec![length.max(0.0) as i64]) } else { None }
}
