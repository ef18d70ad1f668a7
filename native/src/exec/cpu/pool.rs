//! The maximum or the mean of each window.

use super::{elements, elements_mut, in_parallel};
use crate::exec::kernel::{Addresses, Pooling};
use crate::exec::problem::{Axis, Window};
use crate::exec::view::View;

/// For each window along an axis, the inputs under it, and how many taps its mean divides by.
fn windows(axis: &Axis, pooling: Pooling) -> Vec<(std::iter::StepBy<std::ops::Range<usize>>, usize)> {
    let window = |output| {
        let taps = axis.taps_inside(output);
        let inputs =
            if taps.is_empty() { 0..0 } else { axis.source(output, taps.start)..axis.source(output, taps.end - 1) + 1 };
        (
            inputs.step_by(axis.dilation),
            if pooling == Pooling::MeanWithPadding { axis.taps_padded(output) } else { taps.len() },
        )
    };
    (0..axis.output).map(window).collect()
}

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn pool(
    output: &View,
    input: &View,
    window: &Window,
    pooling: Pooling,
    winners: Option<&(View, bool)>,
    at: Addresses,
) {
    let [depths, heights, widths] = window.0.each_ref().map(|axis| windows(axis, pooling));
    let ([depth, height, width], inputs, outputs) =
        (window.0.map(|axis| axis.input), window.inputs(), window.outputs());
    let column_major = |at: usize| at / (height * width) + (at / width % height + at % width * height) * depth;
    in_parallel(output.count() / outputs, inputs, |part| {
        for plane in part {
            // SAFETY: The outputs are new buffers, all are dense, and each plane is one thread's.
            let (from, to, won) = unsafe {
                let won =
                    winners.map_or(&mut [][..], |(view, _)| elements_mut::<i64>(at.of(view), plane * outputs, outputs));
                (
                    elements::<f32>(at.of(input), plane * inputs, inputs),
                    elements_mut::<f32>(at.of(output), plane * outputs, outputs),
                    won,
                )
            };
            let lines = depths.iter().flat_map(|depth| heights.iter().map(move |height| (depth, height)));
            for (line, ((zs, z_taps), (ys, y_taps))) in lines.enumerate() {
                let span = line * widths.len()..(line + 1) * widths.len();
                let to = &mut to[span.clone()];
                to.fill(if pooling == Pooling::Max { f32::NEG_INFINITY } else { 0.0 });
                let won = won.get_mut(span).unwrap_or_default();
                won.fill((plane * inputs) as i64);
                for start in zs.clone().flat_map(|z| ys.clone().map(move |y| (z * height + y) * width)) {
                    let row = &from[start..start + width];
                    for (column, (result, (xs, _))) in to.iter_mut().zip(&widths).enumerate() {
                        match (pooling, winners) {
                            (Pooling::Max, None) => {
                                *result = xs.clone().fold(*result, |best, x| if row[x] > best { row[x] } else { best })
                            }
                            (Pooling::Max, Some((_, is_column_major))) => xs.clone().for_each(|x| {
                                if row[x] > *result {
                                    let winner = if *is_column_major { column_major(start + x) } else { start + x };
                                    (*result, won[column]) = (row[x], (plane * inputs + winner) as i64);
                                }
                            }),
                            _ => *result += xs.clone().map(|x| row[x]).sum::<f32>(),
                        }
                    }
                }
                if pooling != Pooling::Max {
                    to.iter_mut()
                        .zip(&widths)
                        .for_each(|(sum, (_, x_taps))| *sum /= *z_taps as f32 * *y_taps as f32 * *x_taps as f32);
                }
            }
        }
    });
}
