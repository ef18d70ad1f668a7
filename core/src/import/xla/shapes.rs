//! XLA's shapes as a node's outputs. A tuple, however it is nested, gives one output for each array in it.

use crate::graph::Output;
use crate::recording::Operand;
use crate::tensor::{DataType, Shape};
use highwater_proto::xla;

/// XLA's number for the element type of a tuple.
const TUPLE: i32 = 13;

/// TensorFlow's number for each of XLA's element types, or 0 where it has none.
const TENSORFLOW_DTYPES: [i32; 33] = [
    0, 10, 6, 5, 3, 9, 4, 17, 22, 23, 19, 1, 2, 0, 0, 8, 14, 0, 18, 24, 25, 29, 30, 27, 28, 26, 31, 32, 25, 25, 0, 0,
    33,
];

/// An instruction has at least one output, so that others can read from it even if its shape is absent or empty.
pub(super) fn outputs(shape: Option<&xla::Shape>) -> Vec<Output> {
    let mut outputs = Vec::new();
    if let Some(shape) = shape {
        add_arrays(shape, &mut outputs);
    }
    if outputs.is_empty() {
        outputs.push(Output::default());
    }
    outputs
}

fn add_arrays(shape: &xla::Shape, outputs: &mut Vec<Output>) {
    if let Some(Operand { dtype, shape }) = array(shape) {
        outputs.push(Output { dtype, shape: Some(shape) });
        return;
    }
    for element in &shape.tuple_shapes {
        add_arrays(element, outputs);
    }
}

/// The slot of the first array in one element of a tuple. Returns `None` if there is no such element or no array in it.
pub(super) fn slot_of_element(tuple: &xla::Shape, tuple_index: i64) -> Option<u32> {
    let index = usize::try_from(tuple_index).ok()?;
    if array_count(tuple.tuple_shapes.get(index)?) == 0 {
        return None;
    }
    Some(tuple.tuple_shapes[..index].iter().map(array_count).sum())
}

fn array_count(shape: &xla::Shape) -> u32 {
    if shape.element_type == TUPLE { shape.tuple_shapes.iter().map(array_count).sum() } else { 1 }
}

/// Returns `None` for a tuple.
pub(super) fn array(shape: &xla::Shape) -> Option<Operand> {
    if shape.element_type == TUPLE {
        return None;
    }
    let dtype = TENSORFLOW_DTYPES.get(shape.element_type as usize).copied().and_then(DataType::from_tensorflow);
    Some(Operand { dtype, shape: Shape::new(shape.dimensions.iter().copied()) })
}
