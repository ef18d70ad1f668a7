//! Ops that slide a window over the dimensions after batch and channels.

use super::products::product;
use super::program::Builder;
use super::{Definition, Role};
use crate::exec::data::Element;
use crate::exec::kernel::{Kernel, Pooling, Scalar};
use crate::exec::problem::{Axis, Convolution, Kind, Window, Work};
use crate::exec::view::View;

pub(super) fn define(name: &str) -> Option<Definition> {
    Some(Definition::on_floats(match name {
        "Conv" => convolution,
        "MaxPool" => |b| pool(b, Pooling::Max),
        "AveragePool" => {
            |b| pool(b, [Pooling::Mean, Pooling::MeanWithPadding][usize::from(b.op.int("count_include_pad", 0) != 0)])
        }
        "LRN" => local_response,
        _ => return None,
    }))
}

/// The shape rules have made the output, so they have checked the settings' ranges.
fn axes(b: &Builder, input: &View, output: &View, kernel: &[i64]) -> Option<Vec<Axis>> {
    let setting = |name, at: usize, default| {
        b.op.attribute(name).map_or(Some(default), |list| usize::try_from(*list.ints.get(at)?).ok())
    };
    let axis = |at: usize| {
        let [input, output, size] = [input.dims()[at + 2], output.dims()[at + 2], kernel[at]].map(|size| size as usize);
        let (stride, dilation) = (setting("strides", at, 1)?, setting("dilations", at, 1)?);
        let same = (output.saturating_sub(1) * stride + (size - 1) * dilation + 1).saturating_sub(input);
        let (before, after) = match b.op.attribute("auto_pad").map_or(&b""[..], |mode| &mode.s) {
            b"SAME_UPPER" => (same / 2, same.div_ceil(2)),
            b"SAME_LOWER" => (same.div_ceil(2), same / 2),
            b"VALID" => (0, 0),
            _ => (setting("pads", at, 0)?, setting("pads", at + kernel.len(), 0)?),
        };
        Some(Axis { input, output, kernel: size, stride, dilation, before, after })
    };
    (0..kernel.len()).map(axis).collect()
}

fn convolution(b: &mut Builder) -> Option<()> {
    let (mut input, weights, output) = (b.float_input(0)?, b.float_input(1)?, b.output(Role::Output)?);
    let mut axes = axes(b, &input, &output, &weights.dims()[2..])?;
    // cuDNN pads both ends alike.
    if b.is_on_gpu && axes.iter().any(|axis| axis.before != axis.after) {
        let lengths = axes.iter().map(|axis| (axis.before + axis.input + axis.after) as i64);
        let padded = b.compute(
            Scalar::Copy,
            &Vec::from_iter(input.dims()[..2].iter().copied().chain(lengths)),
            &[&View::float(0.0)],
        )?;
        let mut inside = padded.clone();
        for (at, axis) in (2..).zip(&mut axes) {
            inside = inside.narrowed(at, axis.before as i64, axis.input as i64, 1)?;
            *axis = Axis { input: padded.dims()[at] as usize, before: 0, after: 0, ..*axis };
        }
        b.copy(&inside, &input)?;
        input = padded;
    }
    let [batch, channels, filters] = [input.dims()[0], input.dims()[1], output.dims()[1]].map(|size| size as usize);
    let groups = usize::try_from(b.op.int("group", 1)).ok().filter(|groups| filters.checked_rem(*groups) == Some(0))?;
    let shape = Convolution { kind: Kind::Forward, batch, channels, filters, groups, window: Window::new(&axes)? };
    product(b, Work::Convolution(shape), [&input, &weights, &output])?;
    let bias = b.input(2).map(|bias| bias.unsqueezed(bias.dims().len(), axes.len()));
    bias.map_or(Some(()), |bias| b.map(Scalar::Add, &output, &[&output, &bias]))
}

fn pool(b: &mut Builder, pooling: Pooling) -> Option<()> {
    let (input, output) = (b.input(0)?, b.output(Role::Output)?);
    let window = Window::new(&axes(b, &input, &output, &b.op.attribute("kernel_shape")?.ints)?)?;
    let winners = (pooling == Pooling::Max).then(|| b.output(Role::Output)).flatten();
    let winners = winners.map(|winners| (winners, b.op.int("storage_order", 0) != 0));
    b.push(&output, |output| Some(Kernel::Pool { output, input, window, pooling, winners }))
}

/// The mean square of neighbouring channels is a pooling along the channels.
fn local_response(b: &mut Builder) -> Option<()> {
    let (input, output) = (b.input(0)?, b.output(Role::OutputInPlace(1))?);
    let &[_, channels, positions] = input.around(1..2)?.dims() else { return None };
    let size = usize::try_from(b.op.int("size", 0)).ok().filter(|size| (1..1 << 31).contains(size))?;
    let along = |length: i64| Axis { input: length as usize, output: length as usize, ..Axis::UNIT };
    let window = Window::new(&[
        Axis { kernel: size, before: (size - 1) / 2, after: size / 2, ..along(channels) },
        along(positions),
    ])?;

    let squares = b.compute(Scalar::Mul, input.dims(), &[&input, &input])?;
    let scale = b.temporary(Element::F32, input.dims())?;
    b.push(&scale, |output| {
        Some(Kernel::Pool { output, input: squares, window, pooling: Pooling::MeanWithPadding, winners: None })
    })?;
    let [alpha, beta, bias] =
        [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)].map(|(name, default)| View::float(b.op.float(name, default)));
    b.map(Scalar::MulAdd, &scale, &[&scale, &alpha, &bias])?;
    b.map(Scalar::Pow, &scale, &[&scale, &beta])?;
    b.map(Scalar::Div, &output, &[&input, &scale])
}
