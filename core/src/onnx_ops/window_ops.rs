//! Shapes of convolution and pooling, which slide a window over the spatial dimensions.

use super::ShapeRule::{self, ManyOutputs, OneOutput, Product};
use super::op::Op;
use super::tensor::Tensor;
use super::{Computed, checked_product};
use crate::tensor::DataType;

/// The spatial dimensions come after the batch and the channels.
pub const FIRST_SPATIAL_AXIS: usize = 2;
/// A kernel size, stride, dilation or padding this large is damage. Refusing it keeps the arithmetic from overflowing.
pub const WINDOW_SETTING_LIMIT: i64 = 1 << 31;

pub(super) fn rule(op_type: &str) -> Option<ShapeRule> {
    Some(match op_type {
        "Conv" => Product(convolution),
        "ConvTranspose" => Product(transposed_convolution),
        "MaxPool" | "AveragePool" | "LpPool" => ManyOutputs(pool),
        "GlobalAveragePool" | "GlobalMaxPool" | "GlobalLpPool" => OneOutput(global_pool),
        _ => return None,
    })
}

pub(super) fn convolution(op: &Op) -> Option<Computed> {
    let input_channels = *op.input(0)?.dims.get(1)?;
    let [filters, channels_per_group, kernel @ ..] = op.input(1)?.dims.as_slice() else { return None };
    if channels_per_group.checked_mul(op.int_attribute("group", 1))? != input_channels {
        return None;
    }
    Computed::sums(windowed_output(op, *filters, kernel)?, channels_per_group * kernel.iter().product::<i64>())
}

/// Each element of the input is spread over a window of every filter in its group.
fn transposed_convolution(op: &Op) -> Option<Computed> {
    let input = op.input(0)?;
    let [batch, channels, input_lengths @ ..] = input.dims.as_slice() else { return None };
    let [weight_channels, filters_per_group, kernel @ ..] = op.input(1)?.dims.as_slice() else { return None };
    if channels != weight_channels || input_lengths.len() != kernel.len() {
        return None;
    }
    let mut dims = vec![*batch, filters_per_group.checked_mul(op.int_attribute("group", 1))?];
    for (axis, input_length) in input_lengths.iter().enumerate() {
        dims.push(transposed_length(op, kernel, axis, *input_length)?);
    }
    let macs = checked_product(&[input.element_count(), *filters_per_group, kernel.iter().product()])?;
    Some(Computed { outputs: vec![Tensor::new(input.dtype, dims)?], macs })
}

fn transposed_length(op: &Op, kernel: &[i64], axis: usize, input_length: i64) -> Option<i64> {
    let stride = window_setting(op, "strides", axis, 1)?;
    let beyond_last_start = window_length(op, kernel, axis)? + window_setting(op, "output_padding", axis, 0)?;
    let unpadded_length = (input_length - 1).checked_mul(stride)?.checked_add(beyond_last_start)?;
    if let Some(shape) = op.attribute("output_shape") {
        // Some exporters put the batch and the channels in front.
        return Some(shape.ints[shape.ints.len().checked_sub(kernel.len())? + axis]);
    }
    let padding = match op.string_attribute("auto_pad") {
        b"SAME_UPPER" | b"SAME_LOWER" => return input_length.checked_mul(stride),
        b"VALID" => 0,
        _ => window_setting(op, "pads", axis, 0)? + window_setting(op, "pads", axis + kernel.len(), 0)?,
    };
    Some(unpadded_length - padding)
}

pub(super) fn pool(op: &Op) -> Option<Vec<Tensor>> {
    let channels = *op.input(0)?.dims.get(1)?;
    let output = windowed_output(op, channels, &op.attribute("kernel_shape")?.ints)?;
    let indices = Tensor::new(DataType::INT64, output.dims.clone())?;
    Some(vec![output, indices])
}

pub(super) fn global_pool(op: &Op) -> Option<Tensor> {
    let input = op.input(0)?;
    let mut dims = input.dims.clone();
    dims.get_mut(FIRST_SPATIAL_AXIS..)?.fill(1);
    Tensor::new(input.dtype, dims)
}

/// An output with `channels` channels, each of which has an element for each position of the window.
fn windowed_output(op: &Op, channels: i64, kernel: &[i64]) -> Option<Tensor> {
    let input = op.input(0)?;
    let [batch, _, input_lengths @ ..] = input.dims.as_slice() else { return None };
    if input_lengths.len() != kernel.len() {
        return None;
    }
    let mut dims = vec![*batch, channels];
    for (axis, input_length) in input_lengths.iter().enumerate() {
        dims.push(output_length(op, kernel, axis, *input_length)?);
    }
    Tensor::new(input.dtype, dims)
}

/// The number of positions that the window takes along one spatial axis.
fn output_length(op: &Op, kernel: &[i64], axis: usize, input_length: i64) -> Option<i64> {
    let stride = window_setting(op, "strides", axis, 1)?;
    let window_length = window_length(op, kernel, axis)?;

    let mut pad_before = 0;
    let mut pad_after = 0;
    match op.string_attribute("auto_pad") {
        b"SAME_UPPER" | b"SAME_LOWER" => return Some((input_length + stride - 1) / stride),
        b"VALID" => {}
        _ => {
            pad_before = window_setting(op, "pads", axis, 0)?;
            pad_after = window_setting(op, "pads", axis + kernel.len(), 0)?;
        }
    }

    let rounds_up = op.has_flag("ceil_mode");
    let mut last_start = pad_before + input_length + pad_after - window_length;
    if rounds_up {
        last_start += stride - 1;
    }
    if last_start < 0 {
        return None;
    }
    let last_window = last_start / stride;
    // Rounding up must not add a window that starts in the padding after the input.
    let starts_after_input = last_window * stride >= pad_before + input_length;
    if rounds_up && starts_after_input { Some(last_window) } else { Some(last_window + 1) }
}

/// How many elements the window spans along one spatial axis.
fn window_length(op: &Op, kernel: &[i64], axis: usize) -> Option<i64> {
    let dilation = window_setting(op, "dilations", axis, 1)?;
    Some((checked_setting(kernel[axis], 1)? - 1) * dilation + 1)
}

/// One entry of a list attribute such as `strides`. Its smallest valid value is also its default.
fn window_setting(op: &Op, name: &str, index: usize, minimum: i64) -> Option<i64> {
    match op.attribute(name) {
        Some(list) => checked_setting(*list.ints.get(index)?, minimum),
        None => Some(minimum),
    }
}

fn checked_setting(value: i64, minimum: i64) -> Option<i64> {
    if (minimum..WINDOW_SETTING_LIMIT).contains(&value) { Some(value) } else { None }
}
