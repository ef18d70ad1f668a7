//! `Pad`, which copies its input into the middle of its output and then fills the borders.

use super::OpDefinition;
use super::lowering::Lowering;
use crate::exec::data::Element;
use crate::exec::view::StridedView;
use highwater_core::onnx_ops::{self, Padding};

pub(super) fn define(op_type: &str) -> Option<OpDefinition> {
    if op_type == "Pad" { Some(OpDefinition::for_any_type(pad).with_host_inputs_from(1)) } else { None }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Border {
    Edge,
    Reflect,
    Wrap,
}

fn pad(lowering: &mut Lowering) -> Option<()> {
    let mut input = lowering.input(0)?;
    let output = lowering.output()?;
    if output.is_empty() {
        return Some(());
    }
    let paddings = onnx_ops::paddings(&lowering.op)?;
    let mut interior = output.clone();
    for (axis, &Padding { before, after }) in paddings.iter().enumerate() {
        // A negative padding removes elements.
        let length = input.dims()[axis].checked_add(before.min(0))?.checked_add(after.min(0))?.max(0);
        input = input.sliced(axis, before.min(0).checked_neg()?, length, 1)?;
        interior = interior.sliced(axis, before.max(0), length, 1)?;
    }

    let border = match lowering.op.string_attribute("mode") {
        b"edge" => Border::Edge,
        b"reflect" => Border::Reflect,
        b"wrap" => Border::Wrap,
        b"constant" | b"" => {
            lowering.copy(&output, &constant(lowering, &input)?)?;
            return lowering.copy(&interior, &input);
        }
        _ => return None,
    };
    if input.is_empty() {
        return None;
    }
    lowering.copy(&interior, &input)?;
    for axis in 0..output.rank() {
        // The earlier axes have their borders already, and the later ones do not.
        let mut lines = output.clone();
        for (later_axis, padding) in paddings.iter().enumerate().skip(axis + 1) {
            lines = lines.sliced(later_axis, padding.before.max(0), input.dims()[later_axis], 1)?;
        }
        let start = paddings[axis].before.max(0);
        let length = input.dims()[axis];
        let to_end = lines.sliced(axis, start, lines.dims()[axis] - start, 1)?;
        let to_start = lines.sliced(axis, start + length - 1, start + length, -1)?;
        extend(lowering, border, &to_end, axis, length)?;
        extend(lowering, border, &to_start, axis, length)?;
    }
    Some(())
}

fn constant(lowering: &Lowering, input: &StridedView) -> Option<StridedView> {
    if input.element() != Some(Element::F32) {
        return lowering.host_integer(2, 0).map(StridedView::integer);
    }
    Some(StridedView::float(lowering.host_float(2).unwrap_or(lowering.op.float_attribute("value", 0.0))))
}

/// Fills the rest of each line along `axis` from its first `length` elements. A long border is filled in doubling parts.
fn extend(lowering: &mut Lowering, border: Border, lines: &StridedView, axis: usize, length: i64) -> Option<()> {
    let mut filled = length;
    while filled < lines.dims()[axis] {
        let missing = lines.dims()[axis] - filled;
        let source = match border {
            Border::Reflect if length > 1 => lines.sliced(axis, filled - 2, missing.min(filled - 1), -1)?,
            Border::Wrap => lines.sliced(axis, 0, missing.min(filled), 1)?,
            _ => lines.sliced(axis, filled - 1, missing, 0)?,
        };
        let count = source.dims()[axis];
        lowering.copy(&lines.sliced(axis, filled, count, 1)?, &source)?;
        filled += count;
    }
    Some(())
}
