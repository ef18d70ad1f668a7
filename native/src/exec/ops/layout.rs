//! Ops that make, rearrange or pick elements.

use super::lowering::Lowering;
use super::{OpCategory, OpDefinition};
use crate::exec::data::{Element, HostData, decode_floats};
use crate::exec::kernel::{GatherKernel, IndexedAxis, Kernel, ScalarOp};
use crate::exec::view::StridedView;
use highwater_core::onnx_ops;
use highwater_proto::onnx::TensorProto;
use std::ops::Range;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    let any_type = OpDefinition::for_any_type;
    Some(match op_type {
        "Identity" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => {
            any_type(|lowering| lowering.alias_output()).with_category(OpCategory::Aliases).with_host_inputs_from(1)
        }
        "Shape" | "Size" => any_type(shape_or_size).with_category(OpCategory::ReadsShape),
        "ConstantOfShape" => any_type(constant_of_shape).with_category(OpCategory::Expands).with_host_inputs_from(0),
        "Range" => any_type(range).with_category(OpCategory::Expands).with_host_inputs_from(0),
        "Expand" => any_type(expand).with_category(OpCategory::Expands).with_host_inputs_from(1),
        "Tile" => any_type(tile).with_category(OpCategory::Expands).with_host_inputs_from(1),
        "Transpose" => any_type(transpose),
        "DepthToSpace" => any_type(depth_to_space),
        "Slice" => any_type(slice).with_host_inputs_from(1),
        "Concat" => any_type(concat),
        "Split" => any_type(split).with_host_inputs_from(1),
        "Gather" => any_type(gather),
        "GatherElements" => any_type(gather_elements),
        "GatherND" => any_type(gather_nd),
        _ => return None,
    })
}

fn shape_or_size(lowering: &mut Lowering) -> Option<()> {
    let values = lowering.inferred_values()?;
    let output = lowering.output()?;
    if !output.is_empty() {
        lowering.add_kernel(Kernel::WriteIntegers { output, values });
    }
    Some(())
}

fn constant_of_shape(lowering: &mut Lowering) -> Option<()> {
    let value = match lowering.op.attribute("value") {
        Some(value) => first_element(value.t.clone()?)?,
        None => StridedView::float(0.0),
    };
    let output = lowering.output()?;
    lowering.copy(&output, &value)
}

/// The first element of a tensor, as a scalar constant.
fn first_element(tensor: TensorProto) -> Option<StridedView> {
    let data = HostData::of_proto(tensor).ok()?;
    match data.element {
        Element::F32 => decode_floats(&data.bytes).next().map(StridedView::float),
        element => element.decode_integers(&data.bytes).first().copied().map(StridedView::integer),
    }
}

fn range(lowering: &mut Lowering) -> Option<()> {
    if lowering.float_input(0).is_some() {
        return float_range(lowering);
    }
    let start = lowering.host_integer(0, 0)?;
    let step = lowering.host_integer(2, 0)?;
    let output = lowering.output()?;
    lowering.copy(&output, &StridedView::integer_range(start, output.dims(), &[step]))
}

fn float_range(lowering: &mut Lowering) -> Option<()> {
    let start = lowering.host_float(0)?;
    let step = lowering.host_float(2)?;
    let output = lowering.output()?;
    let indices = StridedView::flat_indices(output.dims());
    lowering.apply(ScalarOp::MulAdd, &output, &[&indices, &StridedView::float(step), &StridedView::float(start)])
}

/// Makes the output from a view of the first input. If that view is the whole input in order, nothing is copied.
fn output_from_view(lowering: &mut Lowering, view: &StridedView) -> Option<()> {
    if is_dense_from_start(view) && lowering.alias_output().is_some() {
        return Some(());
    }
    let output = lowering.output()?;
    lowering.copy(&output.reshaped(view.dims())?, view)
}

/// Whether a view reads its buffer from the start, in order and without gaps.
fn is_dense_from_start(view: &StridedView) -> bool {
    // Merging removes the axes of size 1, whose strides do not matter.
    let mut views = [view.clone(), StridedView::flat_indices(view.dims())];
    StridedView::merge_axes(&mut views);
    let [actual, dense] = views;
    actual.offset() == 0 && actual.strides() == dense.strides()
}

fn expand(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let dims = onnx_ops::broadcast(input.dims(), lowering.op.input_values(1)?)?;
    // The shape comes from the model's data, so it is checked before any arithmetic is done with it.
    if input.element()?.tensor_bytes(&dims).is_err() {
        return None;
    }
    output_from_view(lowering, &input.broadcast(&dims)?)
}

/// Splits each axis of the output into its repeats and the input's own axis, which makes tiling a broadcast.
fn tile(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    let mut output_dims = Vec::new();
    let mut input_dims = Vec::new();
    for (repeats, dim) in lowering.op.input_values(1)?.iter().zip(input.dims()) {
        output_dims.extend([*repeats, *dim]);
        input_dims.extend([1, *dim]);
    }
    if output.is_empty() {
        return Some(());
    }
    lowering.copy(&output.reshaped(&output_dims)?, &input.reshaped(&input_dims)?)
}

fn transpose(lowering: &mut Lowering) -> Option<()> {
    let order = onnx_ops::permutation(&lowering.op)?;
    let view = lowering.input(0)?.permuted(&order)?;
    output_from_view(lowering, &view)
}

fn depth_to_space(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let &[batch, _, height, width] = input.dims() else { return None };
    let channels = lowering.inferred_dims()?[1];
    let block = lowering.op.int_attribute("blocksize", 0);
    let view = if lowering.op.string_attribute("mode") == b"CRD" {
        input.reshaped(&[batch, channels, block, block, height, width])?.permuted(&[0, 1, 4, 2, 5, 3])?
    } else {
        input.reshaped(&[batch, block, block, channels, height, width])?.permuted(&[0, 3, 4, 1, 5, 2])?
    };
    output_from_view(lowering, &view)
}

fn slice(lowering: &mut Lowering) -> Option<()> {
    let mut view = lowering.input(0)?;
    for range in onnx_ops::slice_ranges(&lowering.op)? {
        view = view.sliced(range.axis, range.start, range.length, range.step)?;
    }
    output_from_view(lowering, &view)
}

fn concat(lowering: &mut Lowering) -> Option<()> {
    let output = lowering.output()?;
    let axis = lowering.axis_attribute(1)?;
    let mut start = 0;
    for input in lowering.all_inputs()? {
        let length = *input.dims().get(axis)?;
        lowering.copy(&output.sliced(axis, start, length, 1)?, &input)?;
        start += length;
    }
    Some(())
}

fn split(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let axis = lowering.axis_attribute(0)?;
    let mut start = 0;
    while lowering.wants_output() {
        let output = lowering.output()?;
        let length = output.dims()[axis];
        lowering.copy(&output, &input.sliced(axis, start, length, 1)?)?;
        start += length;
    }
    // The parts must cover the whole input.
    if start == input.dims()[axis] { Some(()) } else { None }
}

/// The data and the indices of a gather, with their axes lined up with the output's.
struct AlignedGatherInputs {
    data: StridedView,
    indices: StridedView,
}

/// Sets `output` to elements of `data`, picked along `indexed_axes`. `align` is given the data without those axes.
fn add_gather(
    lowering: &mut Lowering,
    output: &StridedView,
    data: &StridedView,
    indexed_axes: Range<usize>,
    align: impl FnOnce(StridedView) -> Option<AlignedGatherInputs>,
) -> Option<()> {
    if output.is_empty() {
        return Some(());
    }

    let mut unindexed_data = data.clone();
    let mut axes = Vec::new();
    for axis in indexed_axes.clone() {
        unindexed_data = unindexed_data.without_axis(indexed_axes.start)?;
        axes.push(IndexedAxis { size: data.dims()[axis], stride: data.strides()[axis] });
    }
    let aligned = align(unindexed_data)?;

    let mut views = [aligned.data.broadcast(output.dims())?, aligned.indices.broadcast(output.dims())?, output.clone()];
    StridedView::merge_axes(&mut views);
    let [data, indices, output] = views;
    lowering.add_kernel(Kernel::Gather(GatherKernel { output, data, indices, axes }));
    Some(())
}

/// A gather's indices, if they are integers.
fn index_input(lowering: &Lowering) -> Option<StridedView> {
    let indices = lowering.input(1)?;
    if matches!(indices.element(), Some(Element::I32 | Element::I64)) { Some(indices) } else { None }
}

fn gather(lowering: &mut Lowering) -> Option<()> {
    let output = lowering.output()?;
    add_gather_along(lowering, &output, &lowering.input(0)?, lowering.axis_attribute(0)?, &index_input(lowering)?)
}

/// The output has the axes of the indices in place of the data's indexed axis.
pub(super) fn add_gather_along(
    lowering: &mut Lowering,
    output: &StridedView,
    data: &StridedView,
    axis: usize,
    indices: &StridedView,
) -> Option<()> {
    add_gather(lowering, output, data, axis..axis + 1, |data| {
        let trailing_axes = data.rank() - axis;
        Some(AlignedGatherInputs {
            data: data.unsqueezed(axis, indices.rank()),
            indices: indices.unsqueezed(indices.rank(), trailing_axes),
        })
    })
}

/// The output has the shape of the indices, which may be smaller than the data along any axis.
fn gather_elements(lowering: &mut Lowering) -> Option<()> {
    let axis = lowering.axis_attribute(0)?;
    let indices = index_input(lowering)?;
    if indices.rank() != lowering.input(0)?.rank() {
        return None;
    }
    let output = lowering.output()?;
    add_gather(lowering, &output, &lowering.input(0)?, axis..axis + 1, |data| {
        let mut data = data.unsqueezed(axis, 1);
        for (other_axis, length) in indices.dims().iter().enumerate() {
            if other_axis != axis {
                data = data.sliced(other_axis, 0, *length, 1)?;
            }
        }
        Some(AlignedGatherInputs { data, indices })
    })
}

/// The last axis of the indices holds one index for each of several axes of the data, which follow the batch axes.
fn gather_nd(lowering: &mut Lowering) -> Option<()> {
    let indices = index_input(lowering)?;
    let batch_axes = usize::try_from(lowering.op.int_attribute("batch_dims", 0)).ok()?;
    let indexed_axis_count = *indices.dims().last()? as usize;
    let first_indices = indices.without_axis(indices.rank() - 1)?;
    let output = lowering.output()?;
    add_gather(
        lowering,
        &output,
        &lowering.input(0)?,
        batch_axes..batch_axes.checked_add(indexed_axis_count)?,
        |data| {
            let lookup_axes = first_indices.rank().checked_sub(batch_axes)?;
            Some(AlignedGatherInputs {
                data: data.unsqueezed(batch_axes, lookup_axes),
                indices: first_indices.unsqueezed(first_indices.rank(), data.rank() - batch_axes),
            })
        },
    )
}
