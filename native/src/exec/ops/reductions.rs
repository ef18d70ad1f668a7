//! Ops that sum along axes: reductions and normalisations.

use super::OpDefinition;
use super::lowering::Lowering;
use crate::exec::data::Element;
use crate::exec::kernel::{CumSumKernel, Kernel, LayerNormKernel, ReduceKernel, ScalarOp, SoftmaxKernel};
use crate::exec::view::StridedView;
use highwater_core::onnx_ops::{self, FIRST_SPATIAL_AXIS};

const CHANNEL_AXIS: usize = 1;
/// ONNX's default for what a normalisation adds to the variance.
const DEFAULT_EPSILON: f32 = 1e-5;
/// ONNX's default for the weight of the old value in a running statistic.
const DEFAULT_MOMENTUM: f32 = 0.9;
/// From this opset on, `Softmax` works along one axis. Before it, the op flattened all the axes from that one on.
const SINGLE_AXIS_SOFTMAX_OPSET: i64 = 13;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    let any_type = OpDefinition::for_any_type;
    let floats = OpDefinition::for_floats;
    Some(match op_type {
        "ReduceMean" => any_type(|lowering| reduce(lowering, Reduction::Mean)).with_host_inputs_from(1),
        "ReduceSum" => any_type(|lowering| reduce(lowering, Reduction::Sum)).with_host_inputs_from(1),
        "CumSum" => any_type(cum_sum).with_host_inputs_from(1),
        "GlobalAveragePool" => floats(global_average_pool),
        "ReduceMax" => any_type(|lowering| reduce_by_halves(lowering, ScalarOp::Max)).with_host_inputs_from(1),
        "ReduceMin" => any_type(|lowering| reduce_by_halves(lowering, ScalarOp::Min)).with_host_inputs_from(1),
        "InstanceNormalization" => floats(instance_normalization),
        "Softmax" => floats(softmax),
        "LayerNormalization" => floats(layer_normalization),
        "BatchNormalization" => floats(batch_normalization),
        _ => return None,
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reduction {
    Sum,
    Mean,
}

/// Sets `output` to the sum or the mean of `input` over the axes for which `is_reduced` holds.
fn add_reduction(
    lowering: &mut Lowering,
    reduction: Reduction,
    output: &StridedView,
    input: &StridedView,
    is_reduced: impl Fn(usize) -> bool,
) -> Option<()> {
    if input.is_empty() {
        let value = if reduction == Reduction::Mean { f32::NAN } else { 0.0 };
        return lowering.copy(output, &StridedView::float(value));
    }
    let mut starts = input.clone();
    let mut terms = StridedView::flat_indices(input.dims());
    for axis in (0..input.rank()).rev() {
        if is_reduced(axis) {
            starts = starts.without_axis(axis)?;
        } else {
            terms = terms.without_axis(axis)?;
        }
    }
    StridedView::merge_axes(std::slice::from_mut(&mut starts));
    StridedView::merge_axes(std::slice::from_mut(&mut terms));
    if output.element_count() != starts.element_count() {
        return None;
    }
    let divisor = if reduction == Reduction::Mean { terms.element_count() as i64 } else { 1 };
    lowering.add_kernel(Kernel::Reduce(ReduceKernel { output: output.clone(), starts, terms, divisor }));
    Some(())
}

/// The axes that the op lists. If it lists none, that means all of them, or none with `noop_with_empty_axes`.
fn reduced_axes(op: &onnx_ops::Op, rank: usize) -> Option<Vec<usize>> {
    let listed = op.attribute_or_input("axes", 1)?;
    if listed.is_empty() && !op.has_flag("noop_with_empty_axes") {
        return Some((0..rank).collect());
    }
    onnx_ops::resolve_axes(listed, rank)
}

fn reduce(lowering: &mut Lowering, reduction: Reduction) -> Option<()> {
    let input = lowering.input(0)?;
    let axes = reduced_axes(&lowering.op, input.rank())?;
    if axes.is_empty() && lowering.op.has_flag("noop_with_empty_axes") {
        return lowering.alias_output();
    }
    let output = lowering.output()?;
    add_reduction(lowering, reduction, &output, &input, |axis| axes.contains(&axis))
}

/// Finds the least or the greatest element by folding each reduced axis onto itself, until one element is left.
fn reduce_by_halves(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let input = lowering.input(0)?;
    let axes = reduced_axes(&lowering.op, input.rank())?;
    let output = lowering.output()?;
    if input.is_empty() {
        return lowering.copy(&output, &neutral_element(op, input.element()?));
    }

    let mut left = lowering.temporary(input.element()?, input.dims())?;
    lowering.copy(&left, &input)?;
    for axis in axes {
        while let length @ 2.. = left.dims()[axis] {
            let half = length / 2;
            let front = left.sliced(axis, 0, half, 1)?;
            lowering.apply(op, &front, &[&front, &left.sliced(axis, length - half, half, 1)?])?;
            left = left.sliced(axis, 0, length - half, 1)?;
        }
    }
    lowering.copy(&output.reshaped(left.dims())?, &left)
}

/// The greatest or the least of no elements.
fn neutral_element(op: ScalarOp, element: Element) -> StridedView {
    let is_max = op == ScalarOp::Max;
    match element {
        Element::F32 => StridedView::float(if is_max { f32::NEG_INFINITY } else { f32::INFINITY }),
        Element::I64 => StridedView::integer(if is_max { i64::MIN } else { i64::MAX }),
        Element::I32 => StridedView::integer(if is_max { i32::MIN } else { i32::MAX }.into()),
        Element::Bool => StridedView::integer((!is_max).into()),
    }
}

fn global_average_pool(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    add_reduction(lowering, Reduction::Mean, &output, &input, |axis| axis >= FIRST_SPATIAL_AXIS)
}

fn cum_sum(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    let axis = onnx_ops::resolve_axis(lowering.host_integer(1, 0)?, input.rank())?;
    let input = input.flattened_around(axis..axis + 1)?;
    if !output.is_empty() {
        let is_exclusive = lowering.op.has_flag("exclusive");
        let is_reversed = lowering.op.has_flag("reverse");
        lowering.add_kernel(Kernel::CumSum(CumSumKernel { output, input, is_exclusive, is_reversed }));
    }
    Some(())
}

fn softmax(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    let axes = if lowering.op.opset < SINGLE_AXIS_SOFTMAX_OPSET {
        lowering.axis_attribute(1)?..input.rank()
    } else {
        let axis = lowering.axis_attribute(-1)?;
        axis..axis + 1
    };
    if !output.is_empty() {
        lowering.add_kernel(Kernel::Softmax(SoftmaxKernel { output, input: input.flattened_around(axes)? }));
    }
    Some(())
}

fn layer_normalization(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let scale = lowering.input(1)?;
    let bias = lowering.input(2).unwrap_or(StridedView::float(0.0));
    let rows = input.flattened_around(lowering.axis_attribute(-1)?..input.rank())?;
    let epsilon = lowering.op.float_attribute("epsilon", DEFAULT_EPSILON);

    let output = lowering.output()?;
    let means = lowering.output();
    let inverse_deviations = lowering.output();
    if output.is_empty() {
        // Rows without elements have no statistics.
        let undefined = StridedView::float(f32::NAN);
        if let Some(means) = &means {
            lowering.copy(means, &undefined)?;
        }
        if let Some(inverse_deviations) = &inverse_deviations {
            lowering.copy(inverse_deviations, &undefined)?;
        }
        return Some(());
    }
    let kernel = LayerNormKernel { output: output.clone(), input: rows, means, inverse_deviations, epsilon };
    lowering.add_kernel(Kernel::LayerNorm(kernel));
    lowering.apply(ScalarOp::MulAdd, &output, &[&output, &scale, &bias])
}

fn instance_normalization(lowering: &mut Lowering) -> Option<()> {
    let [input, scale, bias] = lowering.all_inputs()?.try_into().ok()?;
    let planes = input.flattened_around(FIRST_SPATIAL_AXIS..input.rank())?;
    let epsilon = lowering.op.float_attribute("epsilon", DEFAULT_EPSILON);
    let output = lowering.output()?;
    if output.is_empty() {
        return Some(());
    }
    let kernel =
        LayerNormKernel { output: output.clone(), input: planes, means: None, inverse_deviations: None, epsilon };
    lowering.add_kernel(Kernel::LayerNorm(kernel));
    let scale = along_channels(&scale, &input)?;
    lowering.apply(ScalarOp::MulAdd, &output, &[&output, &scale, &along_channels(&bias, &input)?])
}

/// The mean and the variance of each channel.
struct ChannelStatistics {
    mean: StridedView,
    variance: StridedView,
}

fn batch_normalization(lowering: &mut Lowering) -> Option<()> {
    let [input, scale, bias, mean, variance] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(1)?;
    let mut statistics = ChannelStatistics { mean, variance };
    if lowering.op.has_flag("training_mode") {
        let batch = batch_statistics(lowering, &input)?;
        output_running_statistic(lowering, &statistics.mean, &batch.mean)?;
        output_running_statistic(lowering, &statistics.variance, &batch.variance)?;
        statistics = batch;
    }

    // The output is `input * factor + shift`, where `factor = scale / sqrt(variance + epsilon)` and
    // `shift = bias - mean * factor` have one value for each channel.
    let channel_dims = [channel_count(&input)];
    let epsilon = StridedView::float(lowering.op.float_attribute("epsilon", DEFAULT_EPSILON));
    let factor = lowering.compute(ScalarOp::Add, &channel_dims, &[&statistics.variance, &epsilon])?;
    lowering.apply(ScalarOp::Sqrt, &factor, &[&factor])?;
    lowering.apply(ScalarOp::Div, &factor, &[&scale, &factor])?;
    let shift = lowering.compute(ScalarOp::Mul, &channel_dims, &[&statistics.mean, &factor])?;
    lowering.apply(ScalarOp::Sub, &shift, &[&bias, &shift])?;
    let factor = along_channels(&factor, &input)?;
    let shift = along_channels(&shift, &input)?;
    lowering.apply(ScalarOp::MulAdd, &output, &[&input, &factor, &shift])
}

fn batch_statistics(lowering: &mut Lowering, input: &StridedView) -> Option<ChannelStatistics> {
    let channel_dims = [channel_count(input)];
    let mean = lowering.temporary(Element::F32, &channel_dims)?;
    let variance = lowering.temporary(Element::F32, &channel_dims)?;
    add_reduction(lowering, Reduction::Mean, &mean, input, |axis| axis != CHANNEL_AXIS)?;
    let squares = lowering.compute(ScalarOp::Sub, input.dims(), &[input, &along_channels(&mean, input)?])?;
    lowering.apply(ScalarOp::Mul, &squares, &[&squares, &squares])?;
    add_reduction(lowering, Reduction::Mean, &variance, &squares, |axis| axis != CHANNEL_AXIS)?;
    Some(ChannelStatistics { mean, variance })
}

/// Sets the next output, if the node has one, to the moving average of a statistic.
fn output_running_statistic(lowering: &mut Lowering, old: &StridedView, of_batch: &StridedView) -> Option<()> {
    let Some(running) = lowering.output() else { return Some(()) };
    let momentum = lowering.op.float_attribute("momentum", DEFAULT_MOMENTUM);
    lowering.apply(ScalarOp::Mul, &running, &[of_batch, &StridedView::float(1.0 - momentum)])?;
    lowering.apply(ScalarOp::MulAdd, &running, &[old, &StridedView::float(momentum), &running])
}

/// An input without a channel axis counts as one channel.
fn channel_count(input: &StridedView) -> i64 {
    input.dims().get(CHANNEL_AXIS).copied().unwrap_or(1)
}

/// Shapes one value for each channel so that it broadcasts along the channel axis of `input`.
fn along_channels(values: &StridedView, input: &StridedView) -> Option<StridedView> {
    let spatial_axes = input.rank().saturating_sub(FIRST_SPATIAL_AXIS);
    Some(values.broadcast(&[channel_count(input)])?.unsqueezed(1, spatial_axes))
}
