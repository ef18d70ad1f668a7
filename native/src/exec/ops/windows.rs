//! Ops that slide a window over the spatial dimensions.

use super::OpDefinition;
use super::lowering::Lowering;
use super::products::add_product;
use super::transposed::transposed_convolution;
use crate::exec::data::Element;
use crate::exec::kernel::{Kernel, MaxIndices, PoolKernel, Pooling, ScalarOp};
use crate::exec::problem::{Convolution, ConvolutionKind, ProductShape, SlidingWindow, WindowAxis};
use crate::exec::view::StridedView;
use highwater_core::onnx_ops::{FIRST_SPATIAL_AXIS, Op, WINDOW_SETTING_LIMIT};

// ONNX's defaults for the attributes of `LRN`.
const DEFAULT_LRN_ALPHA: f32 = 1e-4;
const DEFAULT_LRN_BETA: f32 = 0.75;
const DEFAULT_LRN_BIAS: f32 = 1.0;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    let lower_fn = match op_type {
        "Conv" => convolution,
        "ConvTranspose" => transposed_convolution,
        "MaxPool" => max_pool,
        "AveragePool" => average_pool,
        "LRN" => local_response_normalization,
        _ => return None,
    };
    Some(OpDefinition::for_floats(lower_fn))
}

/// How the window slides along each spatial axis. The shape rules made the output, so they have checked the settings.
fn window_axes(op: &Op, input: &StridedView, output: &StridedView, kernel: &[i64]) -> Option<Vec<WindowAxis>> {
    let mut axes = Vec::new();
    for (index, kernel_size) in kernel.iter().enumerate() {
        let mut axis = WindowAxis {
            input: input.dims()[FIRST_SPATIAL_AXIS + index] as usize,
            output: output.dims()[FIRST_SPATIAL_AXIS + index] as usize,
            kernel: *kernel_size as usize,
            stride: list_entry(op, "strides", index, 1)?,
            dilation: list_entry(op, "dilations", index, 1)?,
            before: 0,
            after: 0,
        };
        let needed_padding = axis.reach().saturating_sub(axis.input);
        match op.string_attribute("auto_pad") {
            b"SAME_UPPER" => {
                axis.before = needed_padding / 2;
                axis.after = needed_padding - axis.before;
            }
            b"SAME_LOWER" => {
                axis.after = needed_padding / 2;
                axis.before = needed_padding - axis.after;
            }
            b"VALID" => {}
            _ => {
                axis.before = list_entry(op, "pads", index, 0)?;
                axis.after = list_entry(op, "pads", index + kernel.len(), 0)?;
            }
        }
        axes.push(axis);
    }
    Some(axes)
}

/// One entry of a list attribute, or `default` if the attribute is absent.
pub(super) fn list_entry(op: &Op, name: &str, index: usize, default: usize) -> Option<usize> {
    match op.attribute(name) {
        Some(list) => usize::try_from(*list.ints.get(index)?).ok(),
        None => Some(default),
    }
}

fn convolution(lowering: &mut Lowering) -> Option<()> {
    let mut input = lowering.float_input(0)?;
    let weights = lowering.float_input(1)?;
    let output = lowering.output()?;
    let mut axes = window_axes(&lowering.op, &input, &output, &weights.dims()[FIRST_SPATIAL_AXIS..])?;
    // cuDNN can only pad both ends of an axis alike.
    if lowering.is_on_gpu && axes.iter().any(|axis| axis.before != axis.after) {
        input = pad_into_temporary(lowering, &input, &mut axes)?;
    }

    let shape = convolution_shape(&lowering.op, ConvolutionKind::Forward, &input, &output, &axes)?;
    add_product(lowering, ProductShape::Convolution(shape), &input, &weights, &output)?;
    add_bias(lowering, &output)
}

pub(super) fn convolution_shape(
    op: &Op,
    kind: ConvolutionKind,
    input: &StridedView,
    output: &StridedView,
    axes: &[WindowAxis],
) -> Option<Convolution> {
    let filters = output.dims()[1] as usize;
    let groups = usize::try_from(op.int_attribute("group", 1)).ok()?;
    if filters.checked_rem(groups)? != 0 {
        return None;
    }
    let batch = input.dims()[0] as usize;
    let channels = input.dims()[1] as usize;
    Some(Convolution { kind, batch, channels, filters, groups, window: SlidingWindow::new(axes)? })
}

pub(super) fn add_bias(lowering: &mut Lowering, output: &StridedView) -> Option<()> {
    let Some(bias) = lowering.input(2) else { return Some(()) };
    let bias_per_plane = bias.unsqueezed(bias.rank(), output.rank() - FIRST_SPATIAL_AXIS);
    lowering.apply(ScalarOp::Add, output, &[output, &bias_per_plane])
}

/// Returns a copy of the input that includes its padding, and changes `axes` to describe that copy.
fn pad_into_temporary(lowering: &mut Lowering, input: &StridedView, axes: &mut [WindowAxis]) -> Option<StridedView> {
    let mut padded_dims = input.dims()[..FIRST_SPATIAL_AXIS].to_vec();
    padded_dims.extend(axes.iter().map(|axis| axis.padded_input() as i64));
    let padded = lowering.compute(ScalarOp::Copy, &padded_dims, &[&StridedView::float(0.0)])?;

    let mut interior = padded.clone();
    for (index, axis) in axes.iter_mut().enumerate() {
        interior = interior.sliced(FIRST_SPATIAL_AXIS + index, axis.before as i64, axis.input as i64, 1)?;
        *axis = WindowAxis { input: axis.padded_input(), before: 0, after: 0, ..*axis };
    }
    lowering.copy(&interior, input)?;
    Some(padded)
}

fn max_pool(lowering: &mut Lowering) -> Option<()> {
    pool(lowering, Pooling::Max)
}

fn average_pool(lowering: &mut Lowering) -> Option<()> {
    let counts_padding = lowering.op.has_flag("count_include_pad");
    pool(lowering, if counts_padding { Pooling::MeanWithPadding } else { Pooling::Mean })
}

fn pool(lowering: &mut Lowering, pooling: Pooling) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    let kernel_shape = &lowering.op.attribute("kernel_shape")?.ints;
    let window = SlidingWindow::new(&window_axes(&lowering.op, &input, &output, kernel_shape)?)?;

    let mut max_indices = None;
    if pooling == Pooling::Max
        && let Some(indices) = lowering.output()
    {
        max_indices = Some(MaxIndices { output: indices, is_column_major: lowering.op.has_flag("storage_order") });
    }
    if !output.is_empty() {
        lowering.add_kernel(Kernel::Pool(PoolKernel { output, input, window, pooling, max_indices }));
    }
    Some(())
}

/// Computes `input / (bias + alpha * m) ^ beta`, where `m` is the mean square over neighbouring channels.
fn local_response_normalization(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output_in_place(1)?;
    let window = channel_window(&input, lowering.op.int_attribute("size", 0))?;
    let alpha = StridedView::float(lowering.op.float_attribute("alpha", DEFAULT_LRN_ALPHA));
    let beta = StridedView::float(lowering.op.float_attribute("beta", DEFAULT_LRN_BETA));
    let bias = StridedView::float(lowering.op.float_attribute("bias", DEFAULT_LRN_BIAS));

    let squares = lowering.compute(ScalarOp::Mul, input.dims(), &[&input, &input])?;
    let divisor = lowering.temporary(Element::F32, input.dims())?;
    if !divisor.is_empty() {
        let pooling = Pooling::MeanWithPadding;
        let mean_squares = PoolKernel { output: divisor.clone(), input: squares, window, pooling, max_indices: None };
        lowering.add_kernel(Kernel::Pool(mean_squares));
    }
    lowering.apply(ScalarOp::MulAdd, &divisor, &[&divisor, &alpha, &bias])?;
    lowering.apply(ScalarOp::Pow, &divisor, &[&divisor, &beta])?;
    lowering.apply(ScalarOp::Div, &output, &[&input, &divisor])
}

/// A window over `size` neighbouring channels. It sees each image as one plane, with a row for each channel.
fn channel_window(input: &StridedView, size: i64) -> Option<SlidingWindow> {
    if !(1..WINDOW_SETTING_LIMIT).contains(&size) {
        return None;
    }
    let size = size as usize;
    let channels = *input.dims().get(1)? as usize;
    let positions = input.dims()[FIRST_SPATIAL_AXIS..].iter().product::<i64>() as usize;
    let along_channels = WindowAxis {
        input: channels,
        output: channels,
        kernel: size,
        before: (size - 1) / 2,
        after: size / 2,
        ..WindowAxis::UNIT
    };
    let along_positions = WindowAxis { input: positions, output: positions, ..WindowAxis::UNIT };
    SlidingWindow::new(&[along_channels, along_positions])
}
