//! What is known of a tensor before the model runs.

use crate::recording::MAX_BYTES;
use crate::tensor::{DataType, Shape};
use highwater_proto::onnx::TensorProto;

/// A tensor with more dimensions than this is taken to be damaged.
const MAX_RANK: usize = 32;

/// A tensor's type and shape. No dimension is negative and the size is plausible, so a sum of a few cannot overflow.
#[derive(Debug, Clone, PartialEq)]
pub struct Tensor {
    pub dtype: DataType,
    pub dims: Vec<i64>,
    /// The elements of a small tensor of integers or booleans, if they are known before the model runs.
    pub values: Option<Vec<i64>>,
    /// The same for floats.
    pub floats: Option<Vec<f32>>,
}

impl Tensor {
    /// Returns `None` if the type has no fixed size, or if the shape is not plausible.
    pub fn new(dtype: DataType, dims: Vec<i64>) -> Option<Self> {
        if dims.len() > MAX_RANK || dims.iter().any(|dim| *dim < 0) || dtype.bits().is_none() {
            return None;
        }
        // An empty dimension counts as 1 here, or it would hide huge sizes in the others.
        let nonempty_shape = Shape::new(dims.iter().map(|dim| (*dim).max(1)));
        if nonempty_shape.least_bytes(dtype) > MAX_BYTES {
            return None;
        }
        Some(Self { dtype, dims, values: None, floats: None })
    }

    pub(crate) fn of_proto(proto: &TensorProto) -> Option<Self> {
        let tensor = Self::new(dtype(proto.data_type.into())?, proto.dims.clone())?;
        Some(tensor.with_stored_values(proto))
    }

    pub(super) fn int64_vector(values: Vec<i64>) -> Option<Self> {
        let vector = Self::new(DataType::INT64, vec![values.len() as i64])?;
        Some(vector.with_values(Some(values)))
    }

    pub(super) fn int64_scalar(value: i64) -> Option<Self> {
        let scalar = Self::new(DataType::INT64, Vec::new())?;
        Some(scalar.with_values(Some(vec![value])))
    }

    /// The same elements in another shape.
    pub(super) fn reshaped(&self, dims: Vec<i64>) -> Option<Self> {
        let reshaped = Self::new(self.dtype, dims)?;
        if reshaped.element_count() != self.element_count() {
            return None;
        }
        Some(reshaped.with_values(self.values.clone()).with_floats(self.floats.clone()))
    }

    pub fn element_count(&self) -> i64 {
        self.dims.iter().product()
    }

    pub fn shape(&self) -> Shape {
        Shape::new(self.dims.iter().copied())
    }

    pub fn bytes(&self) -> u64 {
        self.shape().least_bytes(self.dtype)
    }
}

/// The type that ONNX denotes by this number.
pub fn dtype(onnx_number: i64) -> Option<DataType> {
    /// TensorFlow's number for each type, indexed by ONNX's number.
    const TENSORFLOW_NUMBERS: [i32; 27] =
        [0, 1, 4, 6, 17, 5, 3, 9, 7, 10, 19, 2, 22, 23, 8, 18, 14, 25, 26, 24, 28, 30, 29, 33, 0, 32, 31];
    let index = usize::try_from(onnx_number).ok()?;
    DataType::from_tensorflow(*TENSORFLOW_NUMBERS.get(index)?)
}

/// Resolves an index that counts from the end if it is negative. The result may be out of range.
pub(super) fn from_start(index: i64, length: i64) -> i64 {
    if index < 0 { index + length } else { index }
}

/// Resolves an axis that counts from the end if it is negative. Returns `None` if it is out of range.
pub fn resolve_axis(axis: i64, rank: usize) -> Option<usize> {
    let axis = usize::try_from(from_start(axis, rank as i64)).ok()?;
    if axis < rank { Some(axis) } else { None }
}

/// Applies [`resolve_axis`] to each axis.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Option<Vec<usize>> {
    axes.iter().map(|axis| resolve_axis(*axis, rank)).collect()
}

/// The shape to which two shapes broadcast, by NumPy's rules.
pub fn broadcast(left: &[i64], right: &[i64]) -> Option<Vec<i64>> {
    if left.len() < right.len() {
        return broadcast(right, left);
    }
    let mut dims = left.to_vec();
    for (dim, other) in dims.iter_mut().rev().zip(right.iter().rev()) {
        if *dim == 1 {
            *dim = *other;
        } else if *other != 1 && *other != *dim {
            return None;
        }
    }
    Some(dims)
}

/// The length of Python's `range(start, end, step)`. Returns `None` if the step is 0 or the length overflows.
pub(super) fn range_length(start: i64, end: i64, step: i64) -> Option<i64> {
    if step == 0 {
        return None;
    }
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    let length = (distance.max(0) as u128).div_ceil(step.unsigned_abs().into());
    length.try_into().ok()
}
