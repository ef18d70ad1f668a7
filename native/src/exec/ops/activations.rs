//! Activation functions that are put together from several elementwise kernels.

use super::OpDefinition;
use super::lowering::Lowering;
use crate::exec::kernel::ScalarOp;
use crate::exec::view::StridedView;

// ONNX's defaults for the ops' attributes.
const DEFAULT_HARD_SIGMOID_ALPHA: f32 = 0.2;
const DEFAULT_HARD_SIGMOID_BETA: f32 = 0.5;
const DEFAULT_LEAKY_RELU_ALPHA: f32 = 0.01;
const HARD_SWISH_ALPHA: f32 = 1.0 / 6.0;

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    Some(OpDefinition::for_floats(match op_type {
        "HardSigmoid" => hard_sigmoid,
        "HardSwish" => hard_swish,
        "LeakyRelu" => |lowering| {
            let slope = lowering.op.float_attribute("alpha", DEFAULT_LEAKY_RELU_ALPHA);
            leaky_relu(lowering, &StridedView::float(slope))
        },
        "PRelu" => |lowering| leaky_relu(lowering, &lowering.float_input(1)?),
        "Elu" => elu,
        "Softplus" => |lowering| softplus(lowering).map(drop),
        "Mish" => mish,
        _ => return None,
    }))
}

/// Sets `output` to `alpha * input + beta`, clipped to between 0 and 1.
fn add_ramp(lowering: &mut Lowering, output: &StridedView, input: &StridedView, alpha: f32, beta: f32) -> Option<()> {
    lowering.apply(ScalarOp::MulAdd, output, &[input, &StridedView::float(alpha), &StridedView::float(beta)])?;
    lowering.apply(ScalarOp::Clip, output, &[output, &StridedView::float(0.0), &StridedView::float(1.0)])
}

fn hard_sigmoid(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output_in_place(1)?;
    let alpha = lowering.op.float_attribute("alpha", DEFAULT_HARD_SIGMOID_ALPHA);
    let beta = lowering.op.float_attribute("beta", DEFAULT_HARD_SIGMOID_BETA);
    add_ramp(lowering, &output, &input, alpha, beta)
}

fn hard_swish(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    add_ramp(lowering, &output, &input, HARD_SWISH_ALPHA, DEFAULT_HARD_SIGMOID_BETA)?;
    lowering.apply(ScalarOp::Mul, &output, &[&output, &input])
}

/// Sets the output to the input's positive part, plus `factor` times `negative_part`.
fn join_parts(lowering: &mut Lowering, negative_part: &StridedView, factor: &StridedView) -> Option<()> {
    let input = lowering.input(0)?;
    let output = lowering.output_in_place(1)?;
    lowering.apply(ScalarOp::Max, &output, &[&input, &StridedView::float(0.0)])?;
    lowering.apply(ScalarOp::MulAdd, &output, &[negative_part, factor, &output])
}

fn negative_part(lowering: &mut Lowering) -> Option<StridedView> {
    let input = lowering.input(0)?;
    lowering.compute(ScalarOp::Min, input.dims(), &[&input, &StridedView::float(0.0)])
}

fn leaky_relu(lowering: &mut Lowering, slope: &StridedView) -> Option<()> {
    let negative = negative_part(lowering)?;
    join_parts(lowering, &negative, slope)
}

fn elu(lowering: &mut Lowering) -> Option<()> {
    let negative = negative_part(lowering)?;
    lowering.apply(ScalarOp::Exp, &negative, &[&negative])?;
    lowering.apply(ScalarOp::Sub, &negative, &[&negative, &StridedView::float(1.0)])?;
    let alpha = lowering.op.float_attribute("alpha", 1.0);
    join_parts(lowering, &negative, &StridedView::float(alpha))
}

/// Computes `ln(1 + exp(x))` as `x - ln(sigmoid(x))` for a positive `x`, where the exponential would overflow.
fn softplus(lowering: &mut Lowering) -> Option<StridedView> {
    let input = lowering.input(0)?;
    let output = lowering.output()?;
    let excess = lowering.compute(ScalarOp::Abs, input.dims(), &[&input])?;
    lowering.apply(ScalarOp::Sigmoid, &excess, &[&excess])?;
    lowering.apply(ScalarOp::Log, &excess, &[&excess])?;
    lowering.apply(ScalarOp::Max, &output, &[&input, &StridedView::float(0.0)])?;
    lowering.apply(ScalarOp::Sub, &output, &[&output, &excess])?;
    Some(output)
}

fn mish(lowering: &mut Lowering) -> Option<()> {
    let input = lowering.input(0)?;
    let output = softplus(lowering)?;
    lowering.apply(ScalarOp::Tanh, &output, &[&output])?;
    lowering.apply(ScalarOp::Mul, &output, &[&output, &input])
}
