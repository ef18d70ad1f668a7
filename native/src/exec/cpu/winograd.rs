//! Winograd's F(4x4, 3x3): each 4 by 4 tile of the output takes 36 products for a channel, in place of 144.

use super::matrices::{Engine, Matrix};
use super::{elements, elements_mut, in_parallel};
use crate::exec::problem::{Axis, Convolution, Operands};

/// This many tiles, or filters, are transformed side by side, which the compiler vectorises.
const LANES: usize = 8;
type Lanes = [f32; LANES];

// The transforms that interpolate at 0, 1, -1, 2, -2 and infinity.
const INPUT: [[f32; 6]; 6] = [
    [4.0, 0.0, -5.0, 0.0, 1.0, 0.0],
    [0.0, -4.0, -4.0, 1.0, 1.0, 0.0],
    [0.0, 4.0, -4.0, -1.0, 1.0, 0.0],
    [0.0, -2.0, -1.0, 2.0, 1.0, 0.0],
    [0.0, 2.0, -1.0, -2.0, 1.0, 0.0],
    [0.0, 4.0, 0.0, -5.0, 0.0, 1.0],
];
const FILTER: [[f32; 3]; 6] = [
    [1.0 / 4.0, 0.0, 0.0],
    [-1.0 / 6.0, -1.0 / 6.0, -1.0 / 6.0],
    [-1.0 / 6.0, 1.0 / 6.0, -1.0 / 6.0],
    [1.0 / 24.0, 1.0 / 12.0, 1.0 / 6.0],
    [1.0 / 24.0, -1.0 / 12.0, 1.0 / 6.0],
    [0.0, 0.0, 1.0],
];
const OUTPUT: [[f32; 6]; 4] = [
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0],
    [0.0, 1.0, -1.0, 2.0, -2.0, 0.0],
    [0.0, 1.0, 1.0, 4.0, 4.0, 0.0],
    [0.0, 1.0, -1.0, 8.0, -8.0, 1.0],
];

pub(super) fn applies(shape: &Convolution) -> bool {
    let [depth, sides @ ..] = shape.window.0;
    shape.groups == 1
        && depth == Axis::UNIT
        && sides.iter().all(|axis| (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1))
}

/// The tiles across an image, and in all.
fn tiles(shape: &Convolution) -> (usize, usize) {
    let [_, down, across] = shape.window.0.map(|axis| axis.output.div_ceil(4));
    (across, down * across)
}

/// The sizes of the transformed filters, inputs and outputs, for each of the 36 points.
fn sizes(shape: &Convolution) -> [usize; 3] {
    let columns = tiles(shape).1.next_multiple_of(LANES);
    // An odd number of cache lines keeps the 36 points from evicting one another.
    [shape.filters * shape.channels, shape.channels * columns, shape.filters * columns]
        .map(|size| size.next_multiple_of(32) + 16)
}

pub(super) fn scratch_floats(shape: &Convolution) -> usize {
    36 * sizes(shape).iter().sum::<usize>()
}

/// `matrix * tile * transposed matrix`
#[inline(always)]
fn transform<const FROM: usize, const TO: usize>(
    matrix: &[[f32; FROM]; TO],
    tile: &[[Lanes; FROM]; FROM],
) -> [[Lanes; TO]; TO] {
    #[inline(always)]
    fn apply<const FROM: usize, const TO: usize>(matrix: &[[f32; FROM]; TO], line: [&Lanes; FROM]) -> [Lanes; TO] {
        let mut sums = [[-0.0; LANES]; TO];
        for to in 0..TO {
            for from in 0..FROM {
                if matrix[to][from] != 0.0 {
                    sums[to].iter_mut().zip(line[from]).for_each(|(sum, value)| *sum += matrix[to][from] * value);
                }
            }
        }
        sums
    }
    let (mut half, mut whole) = ([[[0.0; LANES]; TO]; FROM], [[[0.0; LANES]; TO]; TO]);
    for (column, half) in half.iter_mut().enumerate() {
        *half = apply(matrix, std::array::from_fn(|row| &tile[row][column]));
    }
    for (row, whole) in whole.iter_mut().enumerate() {
        *whole = apply(matrix, std::array::from_fn(|column| &half[column][row]));
    }
    whole
}

pub(super) fn convolve(shape: &Convolution, at: &Operands) {
    let Convolution { batch, channels, filters, window, .. } = *shape;
    let ([_, height, width], (across, tiles), sizes) = (window.0, tiles(shape), sizes(shape));
    let (columns, starts) = (tiles.next_multiple_of(LANES), [0, 36 * sizes[0], 36 * (sizes[0] + sizes[1])]);
    // SAFETY: The scratch has each table's 36 points, and threads are given different parts of them.
    let lanes = |table: usize, point: usize, start: usize| unsafe {
        elements_mut::<f32>(at.scratch(), starts[table] + point * sizes[table] + start, LANES)
    };
    let store = |table, start, tile: [[Lanes; 6]; 6]| {
        tile.as_flattened()
            .iter()
            .enumerate()
            .for_each(|(point, values)| lanes(table, point, start).copy_from_slice(values));
    };
    let corners =
        |first: usize| (first..tiles.min(first + LANES)).map(|tile| (tile / across * 4, tile % across * 4)).enumerate();

    // SAFETY: The filters have the problem's size.
    let weights = unsafe { elements::<[[f32; 3]; 3]>(at.address(1), 0, filters * channels) };
    in_parallel(weights.len().div_ceil(LANES), 36 * LANES, |part| {
        for first in part.map(|group| group * LANES) {
            let mut tile = [[[0.0; LANES]; 3]; 3];
            for (lane, filter) in weights[first..].iter().take(LANES).enumerate() {
                tile.as_flattened_mut()
                    .iter_mut()
                    .zip(filter.as_flattened())
                    .for_each(|(lanes, weight)| lanes[lane] = *weight);
            }
            store(0, first, transform(&FILTER, &tile));
        }
    });

    for image in 0..batch {
        in_parallel(channels, 36 * tiles, |part| {
            for (channel, first) in
                part.flat_map(|channel| (0..tiles).step_by(LANES).map(move |first| (channel, first)))
            {
                // SAFETY: The input has this plane.
                let plane = unsafe {
                    elements::<f32>(at.address(0), (image * channels + channel) * window.inputs(), window.inputs())
                };
                let mut tile = [[[0.0; LANES]; 6]; 6];
                for (lane, (top, left)) in corners(first) {
                    // In the padding before the image, an index wraps around and so is out of range too.
                    for (row, y) in tile
                        .iter_mut()
                        .zip((top..).map(|y| y.wrapping_sub(height.before)))
                        .filter(|(_, y)| *y < height.input)
                    {
                        let line = &plane[y * width.input..][..width.input];
                        for (x, lanes) in row.iter_mut().enumerate() {
                            lanes[lane] = line.get((left + x).wrapping_sub(width.before)).copied().unwrap_or(0.0);
                        }
                    }
                }
                store(1, channel * columns + first, transform(&INPUT, &tile));
            }
        });
        in_parallel(36, filters * channels * columns / 16, |part| {
            for point in part {
                let table = |table: usize, rows, columns| {
                    Matrix::new(at.scratch(), starts[table] + point * sizes[table], rows, columns)
                };
                // SAFETY: The three are different parts of the scratch, and each point is one thread's.
                unsafe {
                    Engine::Gemm.multiply(
                        table(2, filters, columns),
                        table(0, filters, channels),
                        table(1, channels, columns),
                        false,
                    )
                };
            }
        });
        in_parallel(filters, 36 * tiles, |part| {
            for (filter, first) in part.flat_map(|filter| (0..tiles).step_by(LANES).map(move |first| (filter, first))) {
                // SAFETY: Each plane of the output is one thread's.
                let plane = unsafe {
                    elements_mut::<f32>(at.address(2), (image * filters + filter) * window.outputs(), window.outputs())
                };
                let mut tile = [[[0.0; LANES]; 6]; 6];
                tile.as_flattened_mut()
                    .iter_mut()
                    .enumerate()
                    .for_each(|(point, to)| to.copy_from_slice(lanes(2, point, filter * columns + first)));
                let tile = transform(&OUTPUT, &tile);
                for (lane, (top, left)) in corners(first) {
                    for (line, row) in plane[top * width.output..].chunks_exact_mut(width.output).zip(&tile) {
                        line[left..].iter_mut().zip(row).for_each(|(to, lanes)| *to = lanes[lane]);
                    }
                }
            }
        });
    }
}
