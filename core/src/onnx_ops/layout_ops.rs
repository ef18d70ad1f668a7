//! Shapes of the ops that rearrange tensors or pick elements from them.
//!
//! A model computes its shapes with these ops, so their rules track values too.

use super::ShapeRule::{self, ManyOutputs, OneOutput};
use super::op::Op;
use super::tensor::{Tensor, from_start, range_length, resolve_axes, resolve_axis};
use super::values::MAX_VALUES;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(match op_type {
        "Identity" => OneOutput(|op| op.input(0).cloned()),
        "Reshape" => OneOutput(reshape),
        "Flatten" => OneOutput(flatten),
        "Squeeze" => OneOutput(squeeze),
        "Unsqueeze" => OneOutput(unsqueeze),
        "Transpose" => OneOutput(transpose),
        "Tile" => OneOutput(tile),
        "Concat" => OneOutput(concat),
        "Split" => ManyOutputs(split),
        "Slice" => OneOutput(slice),
        "Gather" => OneOutput(gather),
        "GatherElements" => OneOutput(gather_elements),
        "GatherND" => OneOutput(gather_nd),
        _ => return None,
    })
}

fn reshape(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let mut dims = op.input_values(1)?.to_vec();
    // A size of 0 stands for the input's size on the same axis.
    for (axis, dim) in dims.iter_mut().enumerate() {
        if *dim == 0 && !op.has_flag("allowzero") {
            *dim = *input.dims.get(axis)?;
        }
    }
    // A size of -1 stands for whatever the other sizes leave.
    if let Some(inferred_axis) = dims.iter().position(|dim| *dim == -1) {
        dims[inferred_axis] = 1;
        let known_count = dims.iter().try_fold(1i64, |count, dim| count.checked_mul(*dim))?;
        dims[inferred_axis] = input.element_count().checked_div(known_count)?;
    }
    input.reshaped(dims)
}

fn flatten(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let rank = input.dims.len();
    let axis = op.int_attribute("axis", 1);
    // Unlike in other ops, the axis may equal the rank.
    let axis = if axis == rank as i64 { rank } else { resolve_axis(axis, rank)? };
    let (outer, inner) = input.dims.split_at(axis);
    input.reshaped(vec![outer.iter().product(), inner.iter().product()])
}

fn squeeze(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let axes = resolve_axes(op.attribute_or_input("axes", 1)?, input.dims.len())?;
    let mut dims = Vec::new();
    for (axis, dim) in input.dims.iter().enumerate() {
        let is_removed = if axes.is_empty() { *dim == 1 } else { axes.contains(&axis) };
        if !is_removed {
            dims.push(*dim);
        }
    }
    input.reshaped(dims)
}

fn unsqueeze(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let new_axes = op.attribute_or_input("axes", 1)?;
    if new_axes.len() > MAX_VALUES {
        return None;
    }
    let rank = input.dims.len() + new_axes.len();
    let new_axes = resolve_axes(new_axes, rank)?;
    let mut input_dims = input.dims.iter();
    let mut dims = Vec::with_capacity(rank);
    for axis in 0..rank {
        let dim = if new_axes.contains(&axis) { 1 } else { *input_dims.next()? };
        dims.push(dim);
    }
    input.reshaped(dims)
}

/// For each axis of a `Transpose`'s output, the axis of the input that it comes from.
pub fn permutation(op: &Op) -> Option<Vec<usize>> {
    let rank = op.input(0)?.dims.len();
    match op.attribute("perm") {
        Some(order) => resolve_axes(&order.ints, rank),
        None => Some((0..rank).rev().collect()),
    }
}

fn transpose(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let order = permutation(op)?;
    let output = input.without_values().reshaped(order.iter().map(|axis| input.dims[*axis]).collect())?;
    Some(output.copied_from(|index| {
        let mut source = vec![0; input.dims.len()];
        for (axis, place) in order.iter().zip(index) {
            source[*axis] = place;
        }
        Some((input, source))
    }))
}

fn tile(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let repeats = op.input_values(1)?;
    if repeats.len() != input.dims.len() {
        return None;
    }
    let mut dims = input.dims.clone();
    for (dim, repeat) in dims.iter_mut().zip(repeats) {
        *dim = dim.checked_mul(*repeat)?;
    }
    let within_input = |index: Vec<i64>| index.iter().zip(&input.dims).map(|(place, dim)| place % dim).collect();
    Some(Tensor::new(input.dtype, dims)?.copied_from(|index| Some((input, within_input(index)))))
}

pub(super) fn concat(op: &Op) -> Option<Tensor> {
    let parts = op.inputs.iter().copied().collect::<Option<Vec<&Tensor>>>()?;
    let first = parts.first()?;
    let axis = resolve_axis(op.int_attribute("axis", 1), first.dims.len())?;
    let mut dims = first.dims.clone();
    for part in &parts[1..] {
        let other_axes_match = part.dims.len() == dims.len()
            && part.dims[..axis] == dims[..axis]
            && part.dims[axis + 1..] == dims[axis + 1..];
        if !other_axes_match {
            return None;
        }
        dims[axis] = dims[axis].checked_add(part.dims[axis])?;
    }
    Some(Tensor::new(first.dtype, dims)?.copied_from(|mut index| {
        for part in &parts {
            if index[axis] < part.dims[axis] {
                return Some((*part, index));
            }
            index[axis] -= part.dims[axis];
        }
        None
    }))
}

/// The part of a tensor that lies in a range.
fn part_of(input: &Tensor, SliceRange { axis, start, length, step }: SliceRange) -> Option<Tensor> {
    let mut dims = input.dims.clone();
    dims[axis] = length;
    Some(Tensor::new(input.dtype, dims)?.copied_from(|mut index| {
        index[axis] = start + index[axis] * step;
        Some((input, index))
    }))
}

fn split(op: &Op) -> Option<Vec<Tensor>> {
    let input = op.input(0)?;
    let axis = resolve_axis(op.int_attribute("axis", 0), input.dims.len())?;
    let length = input.dims[axis];
    let sizes = op.attribute_or_input("split", 1)?;
    let part_count = op.node.output.len();

    let mut parts = Vec::with_capacity(part_count);
    let mut start = 0;
    for index in 0..part_count {
        let remaining = length - start;
        // Without sizes, the parts are equal, except that the last may be shorter.
        let size = if sizes.is_empty() {
            ((length as u64).div_ceil(part_count as u64) as i64).min(remaining)
        } else {
            *sizes.get(index)?
        };
        if size < 0 || size > remaining {
            return None;
        }
        parts.push(part_of(input, SliceRange { axis, start, length: size, step: 1 })?);
        start += size;
    }
    Some(parts)
}

/// What a `Slice` keeps of one axis: `length` elements, from `start` and `step` apart.
pub struct SliceRange {
    pub axis: usize,
    pub start: i64,
    pub length: i64,
    pub step: i64,
}

/// The ranges of a `Slice`, in the order in which they apply.
pub fn slice_ranges(op: &Op) -> Option<Vec<SliceRange>> {
    let mut dims = op.input(0)?.dims.clone();
    let starts = op.attribute_or_input("starts", 1)?;
    let ends = op.attribute_or_input("ends", 2)?;
    let axes = op.attribute_or_input("axes", 3)?;
    let steps = op.attribute_or_input("steps", 4)?;

    let mut ranges = Vec::new();
    for (index, start) in starts.iter().enumerate() {
        let axis = resolve_axis(axes.get(index).copied().unwrap_or(index as i64), dims.len())?;
        let step = steps.get(index).copied().unwrap_or(1);
        let size = dims[axis];
        let mut start = from_start(*start, size);
        let mut end = from_start(*ends.get(index)?, size);
        if step >= 0 {
            start = start.clamp(0, size);
            end = end.clamp(0, size);
        } else {
            // `clamp` would panic on an empty axis, where the upper limit is below the lower.
            start = start.max(0).min(size - 1);
            end = end.clamp(-1, size - 1);
        }
        let length = range_length(start, end, step)?;
        dims[axis] = length;
        ranges.push(SliceRange { axis, start, length, step });
    }
    Some(ranges)
}

fn slice(op: &Op) -> Option<Tensor> {
    let mut output = op.input(0)?.clone();
    for range in slice_ranges(op)? {
        output = part_of(&output, range)?;
    }
    Some(output)
}

/// The shape that results if the second input picks from the first along an axis.
pub(super) fn gathered_dims(op: &Op, axis: i64) -> Option<Vec<i64>> {
    let dims = &op.input(0)?.dims;
    let axis = resolve_axis(axis, dims.len())?;
    Some([&dims[..axis], &op.input(1)?.dims, &dims[axis + 1..]].concat())
}

fn gather(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let indices = op.input(1)?;
    let axis = resolve_axis(op.int_attribute("axis", 0), input.dims.len())?;
    Some(Tensor::new(input.dtype, gathered_dims(op, axis as i64)?)?.copied_from(|mut index| {
        let axes_of_indices = axis..axis + indices.dims.len();
        let picked = from_start(indices.value_at(&index[axes_of_indices.clone()])?, input.dims[axis]);
        index.splice(axes_of_indices, [picked]);
        if (0..input.dims[axis]).contains(&picked) { Some((input, index)) } else { None }
    }))
}

fn gather_elements(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let indices = op.input(1)?;
    Tensor::new(input.dtype, indices.dims.clone())
}

fn gather_nd(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let (index_length, outer_dims) = op.input(1)?.dims.split_last()?;
    let first_kept_axis = op.int_attribute("batch_dims", 0).checked_add(*index_length)?;
    let kept_dims = input.dims.get(usize::try_from(first_kept_axis).ok()?..)?;
    Tensor::new(input.dtype, [outer_dims, kept_dims].concat())
}
