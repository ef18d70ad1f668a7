//! Follows the elements of small tensors, since a model computes its shapes with them.

use super::op::Op;
use super::tensor::Tensor;
use crate::tensor::DataType;
use highwater_proto::onnx::TensorProto;

/// Values are tracked only for shape arithmetic, which is on short lists of integers.
pub const MAX_VALUES: usize = 64;
/// Floats serve as a scale for each axis of an image.
const MAX_FLOATS: usize = 8;

impl Tensor {
    /// Keeps the integers or booleans if they are few, and there is one for each element.
    pub fn with_values(self, values: Option<Vec<i64>>) -> Self {
        let values = values.filter(|values| {
            values.len() <= MAX_VALUES
                && values.len() as i64 == self.element_count()
                && values.iter().all(|value| is_value_of(self.dtype, *value))
        });
        Self { values, ..self }
    }

    /// The same for floats.
    pub fn with_floats(self, floats: Option<Vec<f32>>) -> Self {
        let floats = floats.filter(|floats| {
            self.dtype == DataType::FLOAT32 && floats.len() <= MAX_FLOATS && floats.len() as i64 == self.element_count()
        });
        Self { floats, ..self }
    }

    pub(crate) fn without_values(&self) -> Self {
        Self { dtype: self.dtype, dims: self.dims.clone(), values: None, floats: None }
    }

    pub(super) fn with_stored_values(self, proto: &TensorProto) -> Self {
        if !self.is_small() {
            return self;
        }
        let integers = stored_integers(proto, self.dtype);
        self.with_values(Some(integers)).with_floats(Some(stored_floats(proto)))
    }

    pub(super) fn is_small(&self) -> bool {
        self.element_count() <= MAX_VALUES as i64
    }

    /// The index on each axis of each element, in order. A tensor that is not small has none.
    fn indices(&self) -> impl Iterator<Item = Vec<i64>> {
        let count = if self.is_small() { self.element_count() } else { 0 };
        (0..count).map(|mut position| {
            let mut index = vec![0; self.dims.len()];
            for (place, dim) in index.iter_mut().zip(&self.dims).rev() {
                *place = position % dim;
                position /= dim;
            }
            index
        })
    }

    /// Where an element lies among all of them. The index may be one of a shape to which this tensor broadcasts.
    fn position_of(&self, index: &[i64]) -> Option<usize> {
        let index = &index[index.len().checked_sub(self.dims.len())?..];
        let mut position = 0;
        for (place, dim) in index.iter().zip(&self.dims) {
            if *dim != 1 {
                position = position * dim + place;
            }
        }
        usize::try_from(position).ok()
    }

    pub(super) fn value_at(&self, index: &[i64]) -> Option<i64> {
        self.values.as_ref()?.get(self.position_of(index)?).copied()
    }

    fn float_at(&self, index: &[i64]) -> Option<f32> {
        self.floats.as_ref()?.get(self.position_of(index)?).copied()
    }

    /// Fills in the values of a tensor whose elements are copies. `source_of` is given the index of each, and returns the
    /// tensor that it comes from and its index there.
    pub(super) fn copied_from<'a>(self, source_of: impl Fn(Vec<i64>) -> Option<(&'a Tensor, Vec<i64>)>) -> Self {
        let Some(sources) = self.indices().map(source_of).collect::<Option<Vec<_>>>() else { return self };
        let values = sources.iter().map(|(source, index)| source.value_at(index)).collect();
        let floats = sources.iter().map(|(source, index)| source.float_at(index)).collect();
        self.with_values(values).with_floats(floats)
    }

    /// Fills in the values of an elementwise op's output.
    pub(super) fn computed_by(self, op: &Op) -> Self {
        let Some(inputs) = op.inputs.iter().copied().collect::<Option<Vec<&Tensor>>>() else { return self };
        let mut values = Vec::new();
        let mut floats = Vec::new();
        for index in self.indices() {
            let operands: Option<Vec<i64>> = inputs.iter().map(|input| input.value_at(&index)).collect();
            values.extend(operands.and_then(|operands| evaluate(&op.node.op_type, &operands)));
            let operands: Option<Vec<f32>> = inputs.iter().map(|input| input.float_at(&index)).collect();
            floats.extend(operands.and_then(|operands| evaluate_floats(&op.node.op_type, &operands)));
        }
        self.with_values(Some(values)).with_floats(Some(floats))
    }

    /// Fills in the values of a cast's output.
    pub(super) fn cast_from(self, input: &Tensor) -> Self {
        let is_boolean = self.dtype == DataType::BOOL;
        if let Some(values) = &input.values {
            let floats = values.iter().map(|value| *value as f32).collect();
            let values = values.iter().map(|value| if is_boolean { (*value != 0).into() } else { *value }).collect();
            return self.with_values(Some(values)).with_floats(Some(floats));
        }
        let Some(floats) = &input.floats else { return self };
        let values = floats.iter().map(|float| if is_boolean { (*float != 0.0).into() } else { *float as i64 });
        self.with_values(Some(values.collect())).with_floats(Some(floats.clone()))
    }
}

fn evaluate(op_type: &str, operands: &[i64]) -> Option<i64> {
    match (op_type, operands) {
        ("Add", [a, b]) => a.checked_add(*b),
        ("Sub", [a, b]) => a.checked_sub(*b),
        ("Mul", [a, b]) => a.checked_mul(*b),
        ("Div", [a, b]) => a.checked_div(*b),
        // The two kinds of remainder agree where neither operand is negative.
        ("Mod", [a, b]) if *a >= 0 && *b > 0 => Some(a % b),
        ("Neg", [a]) => a.checked_neg(),
        ("Abs", [a]) => a.checked_abs(),
        ("Min", _) => operands.iter().min().copied(),
        ("Max", _) => operands.iter().max().copied(),
        ("Where", [condition, a, b]) => Some(if *condition != 0 { *a } else { *b }),
        ("Equal", [a, b]) => Some((a == b).into()),
        ("Less", [a, b]) => Some((a < b).into()),
        ("LessOrEqual", [a, b]) => Some((a <= b).into()),
        ("Greater", [a, b]) => Some((a > b).into()),
        ("GreaterOrEqual", [a, b]) => Some((a >= b).into()),
        ("Not", [a]) => Some((*a == 0).into()),
        ("And", [a, b]) => Some(a & b),
        ("Or", [a, b]) => Some(a | b),
        _ => None,
    }
}

/// Only ops whose result is the same in every runtime are followed.
fn evaluate_floats(op_type: &str, operands: &[f32]) -> Option<f32> {
    match (op_type, operands) {
        ("Add", [a, b]) => Some(a + b),
        ("Sub", [a, b]) => Some(a - b),
        ("Mul", [a, b]) => Some(a * b),
        ("Div", [a, b]) => Some(a / b),
        ("Floor", [a]) => Some(a.floor()),
        ("Ceil", [a]) => Some(a.ceil()),
        ("Sqrt", [a]) => Some(a.sqrt()),
        _ => None,
    }
}

/// Reads a tensor's data as integers. The result means something only for the types whose values are tracked.
fn stored_integers(proto: &TensorProto, dtype: DataType) -> Vec<i64> {
    let raw = proto.raw_data.as_slice();
    if raw.is_empty() {
        let mut values: Vec<i64> = proto.int32_data.iter().map(|value| i64::from(*value)).collect();
        values.extend(&proto.int64_data);
        return values;
    }
    match dtype {
        DataType::INT64 => {
            let (elements, _) = raw.as_chunks();
            elements.iter().map(|bytes| i64::from_le_bytes(*bytes)).collect()
        }
        DataType::INT32 => {
            let (elements, _) = raw.as_chunks();
            elements.iter().map(|bytes| i32::from_le_bytes(*bytes).into()).collect()
        }
        _ => raw.iter().map(|byte| i64::from(*byte)).collect(),
    }
}

fn stored_floats(proto: &TensorProto) -> Vec<f32> {
    if proto.raw_data.is_empty() {
        return proto.float_data.clone();
    }
    let (elements, _) = proto.raw_data.as_chunks();
    elements.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

/// Whether the values of this type are tracked, and `value` is in the type's range.
fn is_value_of(dtype: DataType, value: i64) -> bool {
    match dtype {
        DataType::INT64 => true,
        DataType::INT32 => i32::try_from(value).is_ok(),
        DataType::BOOL => value == 0 || value == 1,
        _ => false,
    }
}
