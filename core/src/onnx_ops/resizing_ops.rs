//! Shapes of the ops that pad, stretch or sample a tensor.

use super::FIRST_SPATIAL_AXIS;
use super::ShapeRule::{self, OneOutput};
use super::op::Op;
use super::tensor::{Tensor, resolve_axes};

/// The opset from which `Resize` takes a region of interest before its scales, and sizes after them.
const RESIZE_WITH_REGION_OPSET: i64 = 11;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(OneOutput(match op_type {
        "Pad" => pad,
        "Resize" | "Upsample" => resize,
        "DepthToSpace" => depth_to_space,
        "SpaceToDepth" => space_to_depth,
        "GridSample" => grid_sample,
        "RoiAlign" => roi_align,
        _ => return None,
    }))
}

/// The axes that an op lists, or all of them if it lists none.
fn listed_axes(listed: &[i64], rank: usize) -> Option<Vec<usize>> {
    if listed.is_empty() { Some((0..rank).collect()) } else { resolve_axes(listed, rank) }
}

/// How many elements a `Pad` adds to one axis. A negative number removes elements.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub before: i64,
    pub after: i64,
}

/// The padding of every axis.
pub fn paddings(op: &Op) -> Option<Vec<Padding>> {
    let rank = op.input(0)?.dims.len();
    let axes = listed_axes(op.attribute_or_input("axes", 3)?, rank)?;
    let (befores, afters) = op.attribute_or_input("pads", 1)?.split_at_checked(axes.len())?;
    if afters.len() != axes.len() {
        return None;
    }
    let mut paddings = vec![Padding::default(); rank];
    for (index, axis) in axes.into_iter().enumerate() {
        paddings[axis] = Padding { before: befores[index], after: afters[index] };
    }
    Some(paddings)
}

fn pad(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let mut dims = input.dims.clone();
    for (dim, padding) in dims.iter_mut().zip(paddings(op)?) {
        *dim = dim.checked_add(padding.before)?.checked_add(padding.after)?;
    }
    Tensor::new(input.dtype, dims)
}

/// What a `Resize` makes of one axis.
#[derive(Clone, Copy)]
pub struct ResizedAxis {
    pub length: i64,
    /// The factor between the positions in the output and in the input. Lengths are rounded, so theirs may differ.
    pub scale: f32,
}

/// What a `Resize` or an `Upsample` makes of every axis.
pub fn resized_axes(op: &Op) -> Option<Vec<ResizedAxis>> {
    let dims = &op.input(0)?.dims;
    let listed = op.attribute("axes").map_or(&[][..], |axes| &axes.ints);
    let axes = listed_axes(listed, dims.len())?;
    let old_lengths: Vec<i64> = axes.iter().map(|axis| dims[*axis]).collect();

    let sizes = op.attribute_or_input("sizes", 3)?;
    let changes = if sizes.is_empty() { by_scales(op, &old_lengths)? } else { by_sizes(op, &old_lengths, sizes)? };
    let mut resized: Vec<_> = dims.iter().map(|length| ResizedAxis { length: *length, scale: 1.0 }).collect();
    for (axis, change) in axes.into_iter().zip(changes) {
        resized[axis] = change;
    }
    Some(resized)
}

fn by_scales(op: &Op, old_lengths: &[i64]) -> Option<Vec<ResizedAxis>> {
    let position = if op.opset < RESIZE_WITH_REGION_OPSET || op.node.op_type == "Upsample" { 1 } else { 2 };
    let scales = match op.attribute("scales") {
        Some(attribute) => &attribute.floats,
        None => op.input(position)?.floats.as_ref()?,
    };
    if scales.len() != old_lengths.len() || !scales.iter().all(|scale| *scale > 0.0) {
        return None;
    }
    let scaled = |(old, scale): (&i64, &f32)| ResizedAxis { length: (*old as f32 * scale) as i64, scale: *scale };
    Some(old_lengths.iter().zip(scales).map(scaled).collect())
}

fn by_sizes(op: &Op, old_lengths: &[i64], sizes: &[i64]) -> Option<Vec<ResizedAxis>> {
    if sizes.len() != old_lengths.len() {
        return None;
    }
    let stretch = |(old, size): (&i64, &i64)| ResizedAxis { length: *size, scale: *size as f32 / *old as f32 };
    let stretched = old_lengths.iter().zip(sizes).map(stretch);
    let scale = match op.string_attribute("keep_aspect_ratio_policy") {
        b"not_larger" => stretched.map(|axis| axis.scale).reduce(f32::min)?,
        b"not_smaller" => stretched.map(|axis| axis.scale).reduce(f32::max)?,
        _ => return Some(stretched.collect()),
    };
    Some(old_lengths.iter().map(|old| ResizedAxis { length: (*old as f32 * scale).round() as i64, scale }).collect())
}

fn resize(op: &Op) -> Option<Tensor> {
    Tensor::new(op.input(0)?.dtype, resized_axes(op)?.iter().map(|axis| axis.length).collect())
}

fn depth_to_space(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let &[batch, channels, height, width] = input.dims.as_slice() else { return None };
    let block = op.int_attribute("blocksize", 0);
    let channels = channels.checked_div(block.checked_mul(block)?)?;
    input.without_values().reshaped(vec![batch, channels, height.checked_mul(block)?, width.checked_mul(block)?])
}

fn space_to_depth(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let &[batch, channels, height, width] = input.dims.as_slice() else { return None };
    let block = op.int_attribute("blocksize", 0);
    let channels = channels.checked_mul(block.checked_mul(block)?)?;
    input.without_values().reshaped(vec![batch, channels, height.checked_div(block)?, width.checked_div(block)?])
}

fn grid_sample(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let [_, grid_lengths @ .., _] = op.input(1)?.dims.as_slice() else { return None };
    Tensor::new(input.dtype, [input.dims.get(..FIRST_SPATIAL_AXIS)?, grid_lengths].concat())
}

fn roi_align(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let regions = *op.input(1)?.dims.first()?;
    let height = op.int_attribute("output_height", 1);
    let width = op.int_attribute("output_width", 1);
    Tensor::new(input.dtype, vec![regions, *input.dims.get(1)?, height, width])
}
