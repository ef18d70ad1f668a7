//! Ops in which each element of the output follows from the same element of each input.

use super::OpDefinition;
use super::lowering::Lowering;
use crate::exec::data::Element;
use crate::exec::kernel::{HASH_BITS, ScalarOp};
use crate::exec::view::StridedView;

/// ONNX's default for the share of elements that `Dropout` drops.
const DEFAULT_DROPOUT_RATIO: f32 = 0.5;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    let any_type = OpDefinition::for_any_type;
    let floats = OpDefinition::for_floats;
    Some(match op_type {
        "Neg" => any_type(|lowering| unary(lowering, ScalarOp::Neg)),
        "Abs" => any_type(|lowering| unary(lowering, ScalarOp::Abs)),
        "IsNaN" => floats(|lowering| unary(lowering, ScalarOp::IsNan)),
        "Floor" => floats(|lowering| unary(lowering, ScalarOp::Floor)),
        "Ceil" => floats(|lowering| unary(lowering, ScalarOp::Ceil)),
        "Sqrt" => floats(|lowering| unary(lowering, ScalarOp::Sqrt)),
        "Exp" => floats(|lowering| unary(lowering, ScalarOp::Exp)),
        "Log" => floats(|lowering| unary(lowering, ScalarOp::Log)),
        "Sin" => floats(|lowering| unary(lowering, ScalarOp::Sin)),
        "Cos" => floats(|lowering| unary(lowering, ScalarOp::Cos)),
        "Tanh" => floats(|lowering| unary(lowering, ScalarOp::Tanh)),
        "Sigmoid" => floats(|lowering| unary(lowering, ScalarOp::Sigmoid)),
        "Erf" => floats(|lowering| unary(lowering, ScalarOp::Erf)),
        "Add" => any_type(|lowering| binary(lowering, ScalarOp::Add)),
        // Any result other than 0 is stored as true, so the difference of two booleans is their exclusive or.
        "Sub" | "Xor" => any_type(|lowering| binary(lowering, ScalarOp::Sub)),
        "Mul" => any_type(|lowering| binary(lowering, ScalarOp::Mul)),
        "Div" => any_type(|lowering| binary(lowering, ScalarOp::Div)),
        "Pow" => any_type(|lowering| binary(lowering, ScalarOp::Pow)),
        "Equal" => any_type(|lowering| binary(lowering, ScalarOp::Equal)),
        "Less" => any_type(|lowering| binary(lowering, ScalarOp::Less)),
        "LessOrEqual" => any_type(|lowering| binary(lowering, ScalarOp::LessOrEqual)),
        "Greater" => any_type(|lowering| binary_swapped(lowering, ScalarOp::Less)),
        "GreaterOrEqual" => any_type(|lowering| binary_swapped(lowering, ScalarOp::LessOrEqual)),
        "Relu" => any_type(|lowering| binary_with_zero(lowering, ScalarOp::Max)),
        "Not" => any_type(|lowering| binary_with_zero(lowering, ScalarOp::Equal)),
        "Sum" => any_type(|lowering| variadic(lowering, ScalarOp::Add)),
        "Min" | "And" => any_type(|lowering| variadic(lowering, ScalarOp::Min)),
        "Max" | "Or" => any_type(|lowering| variadic(lowering, ScalarOp::Max)),
        "Mod" => any_type(remainder),
        "Where" => any_type(select),
        "Reciprocal" => floats(reciprocal),
        "Gelu" => floats(gelu),
        "Clip" => any_type(clip),
        "Cast" | "CastLike" => any_type(cast),
        "Trilu" => any_type(trilu).with_host_inputs_from(1),
        "Dropout" => floats(dropout).with_host_inputs_from(1),
        _ => return None,
    })
}

fn unary(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let [input] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(1)?;
    lowering.apply(op, &output, &[&input])
}

fn binary(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let [left, right] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(2)?;
    lowering.apply(op, &output, &[&left, &right])
}

fn binary_swapped(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let [left, right] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(2)?;
    lowering.apply(op, &output, &[&right, &left])
}

/// Lowers an op of one input to `op(input, 0)`.
fn binary_with_zero(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let [input] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(1)?;
    lowering.apply(op, &output, &[&input, &StridedView::integer(0)])
}

/// Combines any number of inputs, two at a time.
fn variadic(lowering: &mut Lowering, op: ScalarOp) -> Option<()> {
    let inputs = lowering.all_inputs()?;
    let [first, second, rest @ ..] = inputs.as_slice() else { return lowering.alias_output() };
    // The later inputs are read after the output has first been written, so it may overwrite only the first two.
    let output = lowering.output_in_place(2)?;
    lowering.apply(op, &output, &[first, second])?;
    for input in rest {
        lowering.apply(op, &output, &[&output, input])?;
    }
    Some(())
}

/// The remainder of integers has the dividend's sign with `fmod`, and otherwise the divisor's.
fn remainder(lowering: &mut Lowering) -> Option<()> {
    let [dividend, divisor] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output()?;
    lowering.apply(ScalarOp::Div, &output, &[&dividend, &divisor])?;
    lowering.apply(ScalarOp::Mul, &output, &[&output, &divisor])?;
    lowering.apply(ScalarOp::Sub, &output, &[&dividend, &output])?;
    if lowering.op.has_flag("fmod") {
        return Some(());
    }
    // Where the two signs differ, the divisor is added once.
    let signs = lowering.temporary(Element::I64, output.dims())?;
    lowering.apply(ScalarOp::Clip, &signs, &[&divisor, &StridedView::integer(-1), &StridedView::integer(1)])?;
    lowering.apply(ScalarOp::Mul, &signs, &[&signs, &output])?;
    lowering.apply(ScalarOp::Less, &signs, &[&signs, &StridedView::integer(0)])?;
    lowering.apply(ScalarOp::Mul, &signs, &[&signs, &divisor])?;
    lowering.apply(ScalarOp::Add, &output, &[&output, &signs])
}

fn select(lowering: &mut Lowering) -> Option<()> {
    let [condition, if_true, if_false] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(3)?;
    lowering.apply(ScalarOp::Where, &output, &[&condition, &if_true, &if_false])
}

fn reciprocal(lowering: &mut Lowering) -> Option<()> {
    let [input] = lowering.all_inputs()?.try_into().ok()?;
    let output = lowering.output_in_place(1)?;
    lowering.apply(ScalarOp::Div, &output, &[&StridedView::float(1.0), &input])
}

fn gelu(lowering: &mut Lowering) -> Option<()> {
    let is_approximate = lowering.op.string_attribute("approximate") == b"tanh";
    unary(lowering, if is_approximate { ScalarOp::GeluByTanh } else { ScalarOp::Gelu })
}

fn clip(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    // Older opsets give the limits as attributes, and newer ones as optional inputs.
    let is_float = input.element() == Some(Element::F32);
    let low = match lowering.input(1) {
        Some(low) => low.reshaped(&[])?,
        None if is_float => StridedView::float(lowering.op.float_attribute("min", f32::MIN)),
        None => StridedView::integer(i64::MIN),
    };
    let high = match lowering.input(2) {
        Some(high) => high.reshaped(&[])?,
        None if is_float => StridedView::float(lowering.op.float_attribute("max", f32::MAX)),
        None => StridedView::integer(i64::MAX),
    };
    let output = lowering.output_in_place(1)?;
    lowering.apply(ScalarOp::Clip, &output, &[&input, &low, &high])
}

fn cast(lowering: &mut Lowering) -> Option<()> {
    // A cast to the input's own type needs no copy.
    if lowering.alias_output().is_some() {
        return Some(());
    }
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    lowering.copy(&output, &input)
}

/// Keeps the upper or the lower triangle of each matrix, and sets the rest to 0.
fn trilu(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output_in_place(1)?;
    let &[.., rows, columns] = input.dims() else { return None };
    let diagonal = lowering.host_integer(1, 0)?.clamp(-rows, columns);
    // Each element's distance from the diagonal is `sign * (column - row - diagonal)`, and is negative where it is cut.
    let sign = if lowering.op.int_attribute("upper", 1) != 0 { 1 } else { -1 };
    let distance = StridedView::integer_range(-sign * diagonal, &[rows, columns], &[-sign, sign]);
    lowering.apply(ScalarOp::UnlessNegative, &output, &[&input, &distance])
}

fn dropout(lowering: &mut Lowering) -> Option<()> {
    let ratio = lowering.host_float(1).unwrap_or(DEFAULT_DROPOUT_RATIO);
    let is_training = lowering.host_integer(2, 0)? != 0;
    if is_training && ratio != 0.0 {
        return training_dropout(lowering, ratio);
    }
    lowering.alias_output()?;
    if let Some(mask) = lowering.output() {
        lowering.copy(&mask, &StridedView::integer(1))?;
    }
    Some(())
}

/// Drops each element whose index hashes to less than `ratio` of the hash's range, and scales the others up.
fn training_dropout(lowering: &mut Lowering, ratio: f32) -> Option<()> {
    if !(0.0..1.0).contains(&ratio) {
        return None;
    }
    let input = lowering.input(0)?;
    let output = lowering.output_in_place(1)?;
    let mask = match lowering.output() {
        Some(mask) => mask,
        None => lowering.temporary(Element::Bool, input.dims())?,
    };
    let noise = lowering.temporary(Element::I32, input.dims())?;
    let seed = StridedView::integer(lowering.op.int_attribute("seed", 0));
    let threshold = StridedView::integer((f64::from(ratio) * f64::from(1 << HASH_BITS)) as i64);

    lowering.apply(ScalarOp::Hash, &noise, &[&StridedView::flat_indices(input.dims()), &seed])?;
    lowering.apply(ScalarOp::LessOrEqual, &mask, &[&threshold, &noise])?;
    lowering.apply(ScalarOp::Where, &output, &[&mask, &input, &StridedView::float(0.0)])?;
    lowering.apply(ScalarOp::Mul, &output, &[&output, &StridedView::float(1.0 / (1.0 - ratio))])
}
