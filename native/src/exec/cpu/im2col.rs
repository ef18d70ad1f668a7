//! Convolution as a matrix product for each image and group.
//!
//! The input is unfolded into a matrix with a row for each channel and tap, and a column for each window. That is done
//! a tile at a time, where a tile is some lines of the output. A pointwise convolution's input is that matrix already.

use super::access::{elements_mut, plane, plane_mut};
use super::in_parallel;
use super::matrices::{HostMatrix, MatMulBackend, OutputMode, add_scaled};
use super::tap_runs::{TapRun, line_count, runs_by_tap};
use crate::exec::problem::{Convolution, ConvolutionKind, FILTERS, INPUT, OUTPUT, Operands, WindowAxis};
use std::ops::Range;

/// A tile has about this many floats, so that it is still in the cache when it is multiplied.
const TILE_FLOATS: usize = 1 << 18;
/// Narrower products spend their time on packing the filters again.
const MIN_TILE_COLUMNS: usize = 384;

/// Whether each element of the output depends only on the same position of the input.
pub(super) fn is_pointwise(shape: &Convolution) -> bool {
    let is_identity =
        |axis: &WindowAxis| axis.kernel == 1 && axis.stride == 1 && axis.before == 0 && axis.input == axis.output;
    shape.window.all_axes().iter().all(is_identity)
}

fn unfolded_rows(shape: &Convolution) -> usize {
    shape.channels_per_group() * shape.window.taps()
}

pub(super) fn lines_per_tile(shape: &Convolution, backend: MatMulBackend) -> usize {
    let lines = line_count(&shape.window);
    // This backend needs a dense output, which a tile of the output is not.
    if backend == MatMulBackend::Rten {
        return lines;
    }
    let max_columns = (TILE_FLOATS / unfolded_rows(shape)).max(MIN_TILE_COLUMNS);
    let max_lines = (max_columns / shape.window.width().output).max(1);
    // The lines are shared evenly, so that the last tile is not much narrower than the others.
    let tile_count = lines.div_ceil(max_lines);
    lines.div_ceil(tile_count)
}

pub(super) fn scratch_floats(shape: &Convolution, tile_lines: usize) -> usize {
    unfolded_rows(shape) * tile_lines * shape.window.width().output
}

/// One product: some windows of one image, with the channels and filters of one group.
struct GroupTile<'a> {
    shape: &'a Convolution,
    operands: &'a Operands<'a>,
    image: usize,
    group: usize,
    /// The windows, as indices within a plane of the output.
    columns: Range<usize>,
}

pub(super) fn convolve_pointwise(shape: &Convolution, backend: MatMulBackend, operands: &Operands) {
    let plane_size = shape.window.inputs();
    for image in 0..shape.batch {
        for group in 0..shape.groups {
            let tile = GroupTile { shape, operands, image, group, columns: 0..plane_size };
            let start = tile.first_input_plane() * plane_size;
            let input = HostMatrix::new(operands.address(INPUT), start, shape.channels_per_group(), plane_size);
            // SAFETY: The matrix is this group's part of the input.
            unsafe { tile.multiply(backend, input) };
        }
    }
}

pub(super) fn convolve(shape: &Convolution, backend: MatMulBackend, tile_lines: usize, operands: &Operands) {
    if shape.kind == ConvolutionKind::BackwardData {
        let element_count = shape.batch * shape.channels * shape.window.inputs();
        // SAFETY: The input's gradient is the operand that is written.
        unsafe { elements_mut::<f32>(operands.address(INPUT), 0, element_count) }.fill(0.0);
    }
    let lines = line_count(&shape.window);
    let line_length = shape.window.width().output;
    for first_line in (0..lines).step_by(tile_lines) {
        let end_line = lines.min(first_line + tile_lines);
        let runs = runs_by_tap(&shape.window, first_line..end_line);
        let columns = first_line * line_length..end_line * line_length;
        for image in 0..shape.batch {
            for group in 0..shape.groups {
                GroupTile { shape, operands, image, group, columns: columns.clone() }.convolve(backend, &runs);
            }
        }
    }
}

impl GroupTile<'_> {
    fn first_input_plane(&self) -> usize {
        self.image * self.shape.channels + self.group * self.shape.channels_per_group()
    }

    fn convolve(&self, backend: MatMulBackend, runs_by_tap: &[Vec<TapRun>]) {
        let unfolded = HostMatrix::new(self.operands.scratch(), 0, unfolded_rows(self.shape), self.columns.len());
        if self.shape.kind == ConvolutionKind::BackwardData {
            // SAFETY: The scratch has room for a tile.
            unsafe { self.multiply(backend, unfolded) };
            self.add_scratch_to_input(runs_by_tap);
        } else {
            self.unfold_input(runs_by_tap);
            // SAFETY: The scratch has room for a tile.
            unsafe { self.multiply(backend, unfolded) };
        }
    }

    /// Computes the output, the unfolded input or the weights from the other two, as the convolution's kind says.
    ///
    /// # Safety
    /// `unfolded` must be in the input or the scratch, with a row for each channel and tap and this tile's columns.
    unsafe fn multiply(&self, backend: MatMulBackend, unfolded: HostMatrix) {
        let filter_count = self.shape.filters_per_group();
        let first_filter = self.group * filter_count;
        let filter_size = unfolded_rows(self.shape);
        let weights_address = self.operands.address(FILTERS);
        let weights = HostMatrix::new(weights_address, first_filter * filter_size, filter_count, filter_size);

        let plane_size = self.shape.window.outputs();
        let output_start = (self.image * self.shape.filters + first_filter) * plane_size;
        let output_planes = HostMatrix::new(self.operands.address(OUTPUT), output_start, filter_count, plane_size);
        let output = output_planes.slice_columns(self.columns.clone());

        // SAFETY: The matrices are parts of the operands and the scratch. Only the result and the scratch are written.
        unsafe {
            match self.shape.kind {
                ConvolutionKind::Forward | ConvolutionKind::Fused { .. } => {
                    backend.multiply(output, weights, unfolded, OutputMode::Overwrite)
                }
                ConvolutionKind::BackwardData => {
                    backend.multiply(unfolded, weights.transposed(), output, OutputMode::Overwrite)
                }
                ConvolutionKind::BackwardFilter => {
                    let is_first_term = self.image == 0 && self.columns.start == 0;
                    let mode = if is_first_term { OutputMode::Overwrite } else { OutputMode::Accumulate };
                    backend.multiply(weights, output, unfolded.transposed(), mode);
                }
            }
        }
    }

    fn unfold_input(&self, runs_by_tap: &[Vec<TapRun>]) {
        let window = &self.shape.window;
        let floats_per_channel = window.taps() * self.columns.len();
        in_parallel(self.shape.channels_per_group(), floats_per_channel, |channels| {
            for channel in channels {
                let plane_index = self.first_input_plane() + channel;
                // SAFETY: The input has this plane.
                let input = unsafe { plane(self.operands.address(INPUT), plane_index, window.inputs()) };
                // SAFETY: Each channel's rows of the scratch are one thread's.
                let rows = unsafe { plane_mut(self.operands.scratch(), channel, floats_per_channel) };
                for (row, runs) in rows.chunks_exact_mut(self.columns.len()).zip(runs_by_tap) {
                    unfold_row(row, input, runs, window.width().stride);
                }
            }
        });
    }

    /// The reverse of unfolding, for the input's gradient: each element of the scratch is added where it came from.
    fn add_scratch_to_input(&self, runs_by_tap: &[Vec<TapRun>]) {
        let window = &self.shape.window;
        let stride = window.width().stride;
        let floats_per_channel = window.taps() * self.columns.len();
        in_parallel(self.shape.channels_per_group(), floats_per_channel, |channels| {
            for channel in channels {
                let plane_index = self.first_input_plane() + channel;
                // SAFETY: The input is the operand that is written, and each channel's plane is one thread's.
                let input = unsafe { plane_mut(self.operands.address(INPUT), plane_index, window.inputs()) };
                // SAFETY: The scratch has these rows.
                let rows = unsafe { plane(self.operands.scratch(), channel, floats_per_channel) };
                for (row, runs) in rows.chunks_exact(self.columns.len()).zip(runs_by_tap) {
                    for run in runs {
                        add_scaled(&mut input[run.input..], stride, 1.0, &row[run.output..], 1, run.length);
                    }
                }
            }
        });
    }
}

/// Fills one tap's row of the unfolded matrix from a plane of the input. Where the tap is in the padding, it gets 0.
#[inline]
fn unfold_row(row: &mut [f32], input: &[f32], runs: &[TapRun], stride: usize) {
    row.fill(0.0);
    for run in runs {
        let target = &mut row[run.output..][..run.length];
        let source = &input[run.input..];
        match stride {
            1 => target.copy_from_slice(&source[..run.length]),
            // With the common stride as a constant, the loop is vectorised.
            2 => copy_strided(target, source, 2),
            _ => copy_strided(target, source, stride),
        }
    }
}

#[inline(always)]
fn copy_strided(target: &mut [f32], source: &[f32], stride: usize) {
    // The last element may have no whole step after it.
    let Some((last, others)) = target.split_last_mut() else { return };
    *last = source[others.len() * stride];
    for (value, step) in others.iter_mut().zip(source.chunks_exact(stride)) {
        *value = step[0];
    }
}
