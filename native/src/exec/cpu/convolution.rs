//! The algorithms for convolutions. Each function needs operands of its problem's sizes, as [`Operands`] promises.

use super::matrices::{Engine, Matrix};
use super::{elements, elements_mut, in_parallel, winograd};
use crate::exec::problem::{Axis, Candidate, Convolution, Kind, Operands, Window};
use std::ops::Range;

/// Columns are unfolded about this many floats at a time, so that they are still in the cache when they are multiplied.
const UNFOLDED_FLOATS: usize = 1 << 18;
/// Narrower products spend their time on packing the filters again.
const LEAST_COLUMNS: usize = 384;

pub(super) fn candidates(shape: Convolution) -> Vec<Candidate> {
    let Convolution { kind, channels, filters, groups, window, .. } = shape;
    let mut found = Vec::new();
    let mut add = |name: String, scratch_floats: usize, run: Box<dyn Fn(&Operands)>| {
        found.push(Candidate::new(name, 4 * scratch_floats, move |operands| {
            run(operands);
            finish(&shape, operands);
            Ok(())
        }));
    };
    let (is_forward, [depth, height, width]) = (matches!(kind, Kind::Forward | Kind::Fused { .. }), window.0);
    if is_forward && channels == groups && depth == Axis::UNIT && height.stride == width.stride {
        let pieces = rayon::current_num_threads().min(shape.batch * filters);
        add("depthwise".into(), pieces * 2 * padded_plane(&window), Box::new(move |at| depthwise(&shape, pieces, at)));
    }
    let is_pointwise =
        window.0.iter().all(|axis| (axis.kernel, axis.stride, axis.before, axis.input) == (1, 1, 0, axis.output));
    let (taps, lines) = (channels / groups * window.taps(), depth.output * height.output);
    for engine in [Engine::Gemm, Engine::Rten] {
        if is_pointwise {
            add(format!("pointwise-{}", engine.name()), 0, Box::new(move |at| by_products(&shape, engine, None, at)));
        } else {
            let most_columns =
                if engine == Engine::Rten { usize::MAX } else { (UNFOLDED_FLOATS / taps).max(LEAST_COLUMNS) };
            let tile = lines.div_ceil(lines.div_ceil((most_columns / width.output).max(1)));
            add(
                format!("im2col-{}", engine.name()),
                taps * tile * width.output,
                Box::new(move |at| by_products(&shape, engine, Some(tile), at)),
            );
        }
    }
    if is_forward && winograd::applies(&shape) {
        add("winograd".into(), winograd::scratch_floats(&shape), Box::new(move |at| winograd::convolve(&shape, at)));
    }
    add("direct".into(), 0, Box::new(move |at| direct(&shape, at)));
    found
}

/// What a fused convolution does after the convolution itself.
fn finish(shape: &Convolution, at: &Operands) {
    let Kind::Fused { scale, side_scale, has_relu } = shape.kind else { return };
    let (size, floor) = (shape.window.outputs(), if has_relu { 0.0 } else { f32::NEG_INFINITY });
    in_parallel(shape.batch * shape.filters, size, |part| {
        for plane in part {
            // SAFETY: The operands have these planes, and each is one thread's.
            let (output, bias, side) = unsafe {
                let bias = elements::<f32>(at.address(3), plane % shape.filters, 1)[0];
                (
                    elements_mut::<f32>(at.address(2), plane * size, size),
                    bias,
                    elements::<f32>(at.address(4), plane * size, size),
                )
            };
            output
                .iter_mut()
                .zip(side)
                .for_each(|(value, side)| *value = (scale * *value + side_scale * side + bias).max(floor));
        }
    });
}

/// Where one tap meets one line of the output, outside the padding. The input moves by the width's stride.
struct Run {
    input: usize,
    /// From the start of the first line that was asked for.
    output: usize,
    length: usize,
}

/// By tap. A line is one depth and height of the output.
fn runs(window: &Window, lines: Range<usize>) -> Vec<Vec<Run>> {
    let [depth, height, width] = window.0;
    let of_tap = |tap: usize| {
        let (z_tap, y_tap, x_tap) =
            (tap / width.kernel / height.kernel, tap / width.kernel % height.kernel, tap % width.kernel);
        let (zs, ys, xs) = (depth.outputs_inside(z_tap), height.outputs_inside(y_tap), width.outputs_inside(x_tap));
        let run = |line: usize| {
            let (z, y) = (line / height.output, line % height.output);
            (zs.contains(&z) && ys.contains(&y) && !xs.is_empty()).then(|| Run {
                input: (depth.source(z, z_tap) * height.input + height.source(y, y_tap)) * width.input
                    + width.source(xs.start, x_tap),
                output: (line - lines.start) * width.output + xs.start,
                length: xs.len(),
            })
        };
        lines.clone().filter_map(run).collect()
    };
    (0..window.taps()).map(of_tap).collect()
}

/// `to += factor * from`, over `length` elements that are these strides apart.
#[inline]
pub(super) fn add_scaled(
    to: &mut [f32],
    to_stride: usize,
    factor: f32,
    from: &[f32],
    from_stride: usize,
    length: usize,
) {
    match (to_stride, from_stride) {
        (1, 1) => to[..length].iter_mut().zip(from).for_each(|(to, from)| *to += factor * from),
        _ => (0..length).for_each(|at| to[at * to_stride] += factor * from[at * from_stride]),
    }
}

/// The definition itself, one plane of the result at a time.
fn direct(shape: &Convolution, at: &Operands) {
    let Convolution { kind, batch, channels, filters, groups, window } = *shape;
    let (inputs, taps, outputs, stride) = (window.inputs(), window.taps(), window.outputs(), window.0[2].stride);
    let (runs, depth, share) = (runs(&window, 0..outputs / window.0[2].output), channels / groups, filters / groups);
    let each_run = || runs.iter().enumerate().flat_map(|(tap, runs)| runs.iter().map(move |run| (tap, run)));
    let (written, planes, size) = match kind {
        Kind::BackwardData => (0, batch * channels, inputs),
        Kind::BackwardFilter => (1, filters * depth, taps),
        _ => (2, batch * filters, outputs),
    };
    // SAFETY: Only planes that the operand has are asked for, and never of the operand that is written.
    let plane =
        |operand, index: usize, size: usize| unsafe { elements::<f32>(at.address(operand), index * size, size) };
    in_parallel(planes, taps * outputs, |part| {
        for index in part {
            // SAFETY: Each plane of the result is one thread's.
            let result = unsafe { elements_mut::<f32>(at.address(written), index * size, size) };
            result.fill(0.0);
            match kind {
                Kind::BackwardData => {
                    let (image, channel) = (index / channels, index % channels);
                    for filter in channel / depth * share..(channel / depth + 1) * share {
                        let (weights, output) = (
                            plane(1, filter * depth + channel % depth, taps),
                            plane(2, image * filters + filter, outputs),
                        );
                        each_run().for_each(|(tap, run)| {
                            add_scaled(
                                &mut result[run.input..],
                                stride,
                                weights[tap],
                                &output[run.output..],
                                1,
                                run.length,
                            )
                        });
                    }
                }
                Kind::BackwardFilter => {
                    let (filter, channel) = (index / depth, index / depth / share * depth + index % depth);
                    for image in 0..batch {
                        let (input, output) =
                            (plane(0, image * channels + channel, inputs), plane(2, image * filters + filter, outputs));
                        each_run().for_each(|(tap, run)| {
                            result[tap] += (0..run.length)
                                .map(|x| input[run.input + x * stride] * output[run.output + x])
                                .sum::<f32>();
                        });
                    }
                }
                _ => {
                    let (image, filter) = (index / filters, index % filters);
                    for channel in 0..depth {
                        let (input, weights) = (
                            plane(0, image * channels + filter / share * depth + channel, inputs),
                            plane(1, filter * depth + channel, taps),
                        );
                        each_run().for_each(|(tap, run)| {
                            add_scaled(
                                &mut result[run.output..],
                                1,
                                weights[tap],
                                &input[run.input..],
                                stride,
                                run.length,
                            )
                        });
                    }
                }
            }
        }
    });
}

/// A matrix product for each image and group. The input is unfolded into a column for each window, `tile` lines of the
/// output at a time; with no tile, it is that matrix already.
fn by_products(shape: &Convolution, engine: Engine, tile: Option<usize>, at: &Operands) {
    let Convolution { kind, batch, channels, filters, groups, window } = *shape;
    let (depth, share, inputs, outputs, width) =
        (channels / groups, filters / groups, window.inputs(), window.outputs(), window.0[2].output);
    let (rows, lines) = (depth * window.taps(), outputs / width);
    if kind == Kind::BackwardData && tile.is_some() {
        // SAFETY: It is the operand that is written.
        unsafe { elements_mut::<f32>(at.address(0), 0, batch * channels * inputs) }.fill(0.0);
    }
    for first in (0..lines).step_by(tile.unwrap_or(lines)) {
        let last = lines.min(first + tile.unwrap_or(lines));
        let (runs, columns) = (tile.map(|_| runs(&window, first..last)), (last - first) * width);
        for (image, group) in (0..batch).flat_map(|image| (0..groups).map(move |group| (image, group))) {
            let start = (image * channels + group * depth) * inputs;
            let unfolded = if tile.is_some() {
                Matrix::new(at.scratch(), 0, rows, columns)
            } else {
                Matrix::new(at.address(0), start, rows, columns)
            };
            let weights = Matrix::new(at.address(1), group * share * rows, share, rows);
            let output = Matrix::new(at.address(2), (image * filters + group * share) * outputs, share, outputs)
                .columns(first * width..last * width);
            let fold = || runs.iter().for_each(|runs| fold(shape, runs, start, columns, at));
            // SAFETY: The matrices are parts of the operands and the scratch, and only the result and the scratch are written.
            unsafe {
                if kind == Kind::BackwardData {
                    engine.multiply(unfolded, weights.transposed(), output, false);
                }
                fold();
                match kind {
                    Kind::BackwardData => {}
                    Kind::BackwardFilter => {
                        engine.multiply(weights, output, unfolded.transposed(), image > 0 || first > 0)
                    }
                    _ => engine.multiply(output, weights, unfolded, false),
                }
            }
        }
    }
}

/// Unfolds one group's input, from element `start`, into the scratch. For the input's gradient, it adds the scratch back.
fn fold(shape: &Convolution, runs: &[Vec<Run>], start: usize, columns: usize, at: &Operands) {
    let (inputs, stride, size) = (shape.window.inputs(), shape.window.0[2].stride, runs.len() * columns);
    in_parallel(shape.channels / shape.groups, size, |part| {
        for channel in part {
            // SAFETY: Each channel's rows of the scratch, and its plane of the input, are one thread's.
            let rows =
                unsafe { elements_mut::<f32>(at.scratch(), channel * size, size) }.chunks_exact_mut(columns).zip(runs);
            if shape.kind == Kind::BackwardData {
                // SAFETY: As above, and the input is what is written.
                let input = unsafe { elements_mut::<f32>(at.address(0), start + channel * inputs, inputs) };
                for (row, runs) in rows {
                    runs.iter().for_each(|run| {
                        add_scaled(&mut input[run.input..], stride, 1.0, &row[run.output..], 1, run.length)
                    });
                }
                continue;
            }
            // SAFETY: The input has this plane.
            let input = unsafe { elements::<f32>(at.address(0), start + channel * inputs, inputs) };
            for (row, runs) in rows {
                row.fill(0.0);
                for run in runs {
                    let (to, from) = (&mut row[run.output..][..run.length], &input[run.input..]);
                    match stride {
                        1 => to.copy_from_slice(&from[..run.length]),
                        _ => to.iter_mut().zip(from.chunks(stride)).for_each(|(to, from)| *to = from[0]),
                    }
                }
            }
        }
    });
}

/// The height and width of an input with all the padding that any window reaches.
fn padded_sides(window: &Window) -> [usize; 2] {
    [window.0[1], window.0[2]].map(|axis| {
        (axis.before + axis.input).max((axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1)
    })
}

fn padded_plane(window: &Window) -> usize {
    padded_sides(window).iter().product()
}

/// For filters that each see one channel. With the output as wide as the padded input, a tap is one long run over the
/// whole plane, and not a short one for each line.
fn depthwise(shape: &Convolution, pieces: usize, at: &Operands) {
    let Convolution { batch, channels, filters, window, .. } = *shape;
    let ([_, height, width], pitch, size) = (window.0, padded_sides(&window)[1], padded_plane(&window));
    let (planes, length) = (batch * filters, (height.output - 1) * pitch + width.output);
    in_parallel(pieces, planes / pieces * length * window.taps(), |part| {
        // SAFETY: The scratch has two planes for each piece.
        let (padded, wide) =
            unsafe { elements_mut::<f32>(at.scratch(), part.start * 2 * size, 2 * size) }.split_at_mut(size);
        padded.fill(0.0);
        for plane in planes * part.start / pieces..planes * part.end / pieces {
            // SAFETY: The operands have these planes, and each of the output's is one thread's.
            let (input, weights, output) = unsafe {
                (
                    elements::<f32>(at.address(0), plane / (filters / channels) * window.inputs(), window.inputs()),
                    elements::<f32>(at.address(1), plane % filters * window.taps(), window.taps()),
                    elements_mut::<f32>(at.address(2), plane * window.outputs(), window.outputs()),
                )
            };
            for (line, to) in
                input.chunks_exact(width.input).zip(padded[height.before * pitch..].chunks_exact_mut(pitch))
            {
                to[width.before..][..width.input].copy_from_slice(line);
            }
            wide[..length].fill(0.0);
            for (tap, weight) in weights.iter().enumerate() {
                let start = tap / width.kernel * height.dilation * pitch + tap % width.kernel * width.dilation;
                add_scaled(wide, 1, *weight, &padded[start..], width.stride, length);
            }
            output
                .chunks_exact_mut(width.output)
                .zip(wide.chunks(pitch))
                .for_each(|(to, from)| to.copy_from_slice(&from[..width.output]));
        }
    });
}
