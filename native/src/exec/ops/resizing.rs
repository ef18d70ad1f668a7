//! `Resize`, one axis at a time. Each element is a weighted sum of a few taps around its position in the input.

use super::OpDefinition;
use super::layout::add_gather_along;
use super::lowering::Lowering;
use crate::exec::data::Element;
use crate::exec::kernel::ScalarOp;
use crate::exec::view::StridedView;
use anyhow::{Result, bail};
use highwater_core::onnx_ops::{self, Op, ResizedAxis};
use highwater_proto::onnx::NodeProto;

/// Before this opset, positions were simply divided by the scale and rounded down.
const TRANSFORMATION_MODES_OPSET: i64 = 11;
const DEFAULT_CUBIC_COEFFICIENT: f32 = -0.75;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    match op_type {
        "Resize" | "Upsample" => Some(OpDefinition::for_floats(resize).with_host_inputs_from(1)),
        _ => None,
    }
}

pub(super) fn check_supported(node: &NodeProto) -> Result<()> {
    for attribute in &node.attribute {
        if matches!(attribute.name.as_str(), "antialias" | "exclude_outside") && attribute.i != 0 {
            bail!("{}", attribute.name);
        }
        if attribute.name == "coordinate_transformation_mode" && attribute.s.starts_with(b"tf_") {
            bail!("{}", attribute.s.escape_ascii());
        }
    }
    Ok(())
}

/// One of the input's elements around a position.
struct Tap {
    /// How far it is from the last element at or before the position.
    offset: i64,
    /// Its weight, as a polynomial in its distance from the position. The highest power comes first.
    coefficients: Vec<f32>,
}

fn taps(op: &Op) -> Option<Vec<Tap>> {
    let a = op.float_attribute("cubic_coeff_a", DEFAULT_CUBIC_COEFFICIENT);
    let linear = |offset| Tap { offset, coefficients: vec![-1.0, 1.0] };
    let near = |offset| Tap { offset, coefficients: vec![a + 2.0, -(a + 3.0), 0.0, 1.0] };
    let far = |offset| Tap { offset, coefficients: vec![a, -5.0 * a, 8.0 * a, -4.0 * a] };
    match op.string_attribute("mode") {
        b"linear" => Some(vec![linear(0), linear(1)]),
        b"cubic" => Some(vec![far(-1), near(0), near(1), far(2)]),
        _ => None,
    }
}

fn resize(lowering: &mut Lowering) -> Option<()> {
    let mut source = lowering.input(0)?;
    let output = lowering.output()?;
    if output.is_empty() {
        return Some(());
    }
    // The innermost axis is the slowest to pick from, so it goes first, while an enlarged image is still small.
    let axes = onnx_ops::resized_axes(&lowering.op)?.into_iter().enumerate().rev();
    let changed: Vec<_> = axes.filter(|(_, resized)| resized.scale != 1.0).collect();
    let Some(&(last_axis, _)) = changed.last() else { return lowering.copy(&output, &source) };

    for (axis, resized) in changed {
        let mut dims = source.dims().to_vec();
        dims[axis] = resized.length;
        let target = if axis == last_axis { output.clone() } else { lowering.temporary(Element::F32, &dims)? };
        let positions = positions_in_input(lowering, source.dims()[axis], resized)?;
        match lowering.op.string_attribute("mode") {
            b"nearest" | b"" => pick_nearest(lowering, &target, &source, axis, &positions)?,
            _ => interpolate(lowering, &target, &source, axis, &positions)?,
        }
        source = target;
    }
    Some(())
}

/// Each position is `((index + shift) * factor) / divisor + offset`. The steps round as ONNX Runtime's do, which decides
/// the ties between two nearest elements.
fn positions_in_input(lowering: &mut Lowering, old_length: i64, resized: ResizedAxis) -> Option<StridedView> {
    let old = old_length as f32;
    let new = resized.length as f32;
    let has_modes = lowering.op.opset >= TRANSFORMATION_MODES_OPSET;
    let (shift, factor, divisor, offset) = match lowering.op.string_attribute("coordinate_transformation_mode") {
        mode if mode == b"asymmetric" || !has_modes => (0.0, 1.0, resized.scale, 0.0),
        b"align_corners" | b"pytorch_half_pixel" if resized.length == 1 => (0.0, 0.0, 1.0, 0.0),
        b"align_corners" => (0.0, old - 1.0, new - 1.0, 0.0),
        b"half_pixel" | b"pytorch_half_pixel" | b"" => (0.5, 1.0, resized.scale, -0.5),
        b"half_pixel_symmetric" => (0.5, 1.0, resized.scale, (old - new / resized.scale) / 2.0 - 0.5),
        _ => return None,
    };
    let dims = [resized.length];
    let positions = lowering.compute(ScalarOp::Copy, &dims, &[&StridedView::flat_indices(&dims)])?;
    for (op, operand) in
        [(ScalarOp::Add, shift), (ScalarOp::Mul, factor), (ScalarOp::Div, divisor), (ScalarOp::Add, offset)]
    {
        lowering.apply(op, &positions, &[&positions, &StridedView::float(operand)])?;
    }
    Some(positions)
}

/// Sets `target` to the source's elements at whole positions. One beyond an edge gives the element at that edge.
fn pick(
    lowering: &mut Lowering,
    target: &StridedView,
    source: &StridedView,
    axis: usize,
    positions: &StridedView,
) -> Option<()> {
    let indices = lowering.temporary(Element::I64, positions.dims())?;
    let last_index = StridedView::integer(source.dims()[axis] - 1);
    lowering.apply(ScalarOp::Clip, &indices, &[positions, &StridedView::integer(0), &last_index])?;
    add_gather_along(lowering, target, source, axis, &indices)
}

fn pick_nearest(
    lowering: &mut Lowering,
    target: &StridedView,
    source: &StridedView,
    axis: usize,
    positions: &StridedView,
) -> Option<()> {
    let has_modes = lowering.op.opset >= TRANSFORMATION_MODES_OPSET;
    let (shift, rounding) = match lowering.op.string_attribute("nearest_mode") {
        _ if !has_modes && target.dims()[axis] < source.dims()[axis] => (0.0, ScalarOp::Ceil),
        mode if mode == b"floor" || !has_modes => (0.0, ScalarOp::Floor),
        b"ceil" => (0.0, ScalarOp::Ceil),
        b"round_prefer_ceil" => (0.5, ScalarOp::Floor),
        b"round_prefer_floor" | b"" => (-0.5, ScalarOp::Ceil),
        _ => return None,
    };
    lowering.apply(ScalarOp::Add, positions, &[positions, &StridedView::float(shift)])?;
    lowering.apply(rounding, positions, &[positions])?;
    pick(lowering, target, source, axis, positions)
}

fn interpolate(
    lowering: &mut Lowering,
    target: &StridedView,
    source: &StridedView,
    axis: usize,
    positions: &StridedView,
) -> Option<()> {
    let dims = positions.dims();
    let floors = lowering.compute(ScalarOp::Floor, dims, &[positions])?;
    let picked = lowering.temporary(Element::F32, target.dims())?;
    lowering.copy(target, &StridedView::float(0.0))?;
    for Tap { offset, coefficients } in taps(&lowering.op)? {
        let tap_positions = lowering.compute(ScalarOp::Add, dims, &[&floors, &StridedView::float(offset as f32)])?;
        pick(lowering, &picked, source, axis, &tap_positions)?;

        let distances = lowering.compute(ScalarOp::Sub, dims, &[&tap_positions, positions])?;
        lowering.apply(ScalarOp::Abs, &distances, &[&distances])?;
        let weights = lowering.compute(ScalarOp::Copy, dims, &[&StridedView::float(0.0)])?;
        for coefficient in coefficients {
            lowering.apply(ScalarOp::MulAdd, &weights, &[&weights, &distances, &StridedView::float(coefficient)])?;
        }
        let weights = weights.unsqueezed(1, target.rank() - axis - 1);
        lowering.apply(ScalarOp::MulAdd, target, &[&picked, &weights, target])?;
    }
    Some(())
}
