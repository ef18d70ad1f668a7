//! `ConvTranspose`.

use super::lowering::Lowering;
use super::products::add_product;
use super::windows::{add_bias, convolution_shape, list_entry};
use crate::exec::data::Element;
use crate::exec::problem::{ConvolutionKind, ProductShape, WindowAxis};
use crate::exec::view::StridedView;
use highwater_core::onnx_ops::{FIRST_SPATIAL_AXIS, Op};

/// This is the gradient of a convolution's input, so the op's input is that convolution's output.
pub(super) fn transposed_convolution(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.float_input(0)?;
    let weights = lowering.float_input(1)?;
    let output = lowering.output()?;
    let mut axes = Vec::new();
    for index in 0..input.rank() - FIRST_SPATIAL_AXIS {
        axes.push(transposed_axis(&lowering.op, &input, &weights, &output, index)?);
    }

    // cuDNN pads both ends alike, and takes no input with room for one more window.
    let is_plain = |axis: &WindowAxis| {
        axis.before == axis.after
            && axis.padded_input().checked_sub(axis.reach()).is_some_and(|extra| extra < axis.stride)
    };
    if axes.iter().all(is_plain) {
        spread(lowering, &output, &input, &weights, &axes)?;
    } else {
        spread_and_crop(lowering, &output, &input, &weights, &axes)?;
    }
    add_bias(lowering, &output)
}

fn transposed_axis(
    op: &Op,
    input: &StridedView,
    weights: &StridedView,
    output: &StridedView,
    index: usize,
) -> Option<WindowAxis> {
    let spatial_axes = input.rank() - FIRST_SPATIAL_AXIS;
    let mut axis = WindowAxis {
        input: output.dims()[FIRST_SPATIAL_AXIS + index] as usize,
        output: input.dims()[FIRST_SPATIAL_AXIS + index] as usize,
        kernel: weights.dims()[FIRST_SPATIAL_AXIS + index] as usize,
        stride: list_entry(op, "strides", index, 1)?,
        dilation: list_entry(op, "dilations", index, 1)?,
        before: list_entry(op, "pads", index, 0)?,
        after: list_entry(op, "pads", index + spatial_axes, 0)?,
    };
    let auto_pad = op.string_attribute("auto_pad");
    if op.attribute("output_shape").is_some() || !matches!(auto_pad, b"" | b"NOTSET") {
        let padding = (axis.reach() + list_entry(op, "output_padding", index, 0)?).saturating_sub(axis.input);
        axis.before = if auto_pad == b"SAME_UPPER" { padding / 2 } else { padding.div_ceil(2) };
        axis.after = padding - axis.before;
    }
    Some(axis)
}

/// Spreads each element of the input over its window in the output.
fn spread(
    lowering: &mut Lowering,
    output: &StridedView,
    input: &StridedView,
    weights: &StridedView,
    axes: &[WindowAxis],
) -> Option<()> {
    if input.is_empty() || weights.is_empty() || output.is_empty() {
        return lowering.copy(output, &StridedView::float(0.0));
    }
    let shape = convolution_shape(&lowering.op, ConvolutionKind::BackwardData, output, input, axes)?;
    add_product(lowering, ProductShape::Convolution(shape), output, weights, input)
}

/// Spreads the input into a temporary that has room for every window, and copies the part that the output keeps.
fn spread_and_crop(
    lowering: &mut Lowering,
    output: &StridedView,
    input: &StridedView,
    weights: &StridedView,
    axes: &[WindowAxis],
) -> Option<()> {
    let unpadded = |axis: &WindowAxis| WindowAxis { input: axis.reach(), before: 0, after: 0, ..*axis };
    let whole_axes: Vec<WindowAxis> = axes.iter().map(unpadded).collect();
    let mut dims = output.dims()[..FIRST_SPATIAL_AXIS].to_vec();
    dims.extend(whole_axes.iter().map(|axis| axis.input as i64));
    let mut kept = lowering.temporary(Element::F32, &dims)?;
    spread(lowering, &kept, input, weights, &whole_axes)?;

    let mut reached = output.clone();
    for (index, axis) in axes.iter().enumerate() {
        let length = axis.reach().saturating_sub(axis.before).min(axis.input) as i64;
        kept = kept.sliced(FIRST_SPATIAL_AXIS + index, axis.before as i64, length, 1)?;
        reached = reached.sliced(FIRST_SPATIAL_AXIS + index, 0, length, 1)?;
    }
    lowering.copy(output, &StridedView::float(0.0))?;
    lowering.copy(&reached, &kept)
}
