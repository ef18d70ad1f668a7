//! Kernels that sum along axes. Each unsafe function has the safety conditions of [`run`](super::run).

use super::access::{elements_mut, innermost_runs, load, plane, plane_mut, store};
use super::in_parallel;
use super::number::ComputeNumber;
use crate::exec::data::Element;
use crate::exec::kernel::{BufferAddresses, CumSumKernel, LayerNormKernel, ReduceKernel, SoftmaxKernel};
use crate::exec::view::StridedView;
use rten_simd::SimdOp;
use rten_vecmath as simd;

/// The number of partial sums. Separate sums can be vectorised, and lose less precision than one.
const LANES: usize = 16;
/// The most terms that are loaded at a time.
const MAX_RUN_LENGTH: usize = 64 * LANES;

pub(super) unsafe fn reduce<T: ComputeNumber>(kernel: &ReduceKernel, addresses: BufferAddresses) {
    let ReduceKernel { output, starts, terms, divisor } = kernel;
    let term_count = terms.element_count();
    in_parallel(starts.element_count(), term_count, |output_indices| {
        let mut buffer = vec![T::zero(); MAX_RUN_LENGTH.min(term_count)];
        for index in output_indices {
            let start = starts.offset_of(index);
            let mut total = T::zero();
            for run in innermost_runs(terms.dims(), 0..term_count, MAX_RUN_LENGTH) {
                let values = &mut buffer[..run.len()];
                let offset = start + terms.offset_of(run.start);
                // SAFETY: A start and a term together are the offset of an element of the input.
                unsafe { load(starts.source(), addresses.of(starts), offset, terms.last_stride(), values) };
                total = total.plus(sum_in_lanes(values));
            }
            let result = total.divided_by(T::from_integer(*divisor));
            // SAFETY: The output is dense, with an element for each start.
            unsafe { store(output, addresses.of(output), index as i64, 1, &[result]) };
        }
    });
}

#[inline]
fn sum_in_lanes<T: ComputeNumber>(values: &[T]) -> T {
    let (chunks, remainder) = values.as_chunks::<LANES>();
    let mut partial_sums = [T::zero(); LANES];
    for chunk in chunks {
        partial_sums = std::array::from_fn(|lane| partial_sums[lane].plus(chunk[lane]));
    }
    partial_sums.iter().chain(remainder).fold(T::zero(), |sum, value| sum.plus(*value))
}

pub(super) unsafe fn softmax(kernel: &SoftmaxKernel, addresses: BufferAddresses) {
    if let [row_count, length, 1] = *kernel.input.dims()
        && kernel.input.element() == Some(Element::F32)
    {
        // SAFETY: The caller vouches for the addresses.
        return unsafe { softmax_of_rows(kernel, addresses, row_count as usize, length as usize) };
    }
    let transform = |line: &mut [f32]| {
        simd::Softmax::new_mut(line).dispatch();
    };
    // SAFETY: The caller vouches for the addresses.
    unsafe { transform_lines(&kernel.output, &kernel.input, addresses, transform) }
}

/// The usual softmax is along the last axis, and needs no buffer.
unsafe fn softmax_of_rows(kernel: &SoftmaxKernel, addresses: BufferAddresses, row_count: usize, length: usize) {
    let input = addresses.of(&kernel.input);
    let output = addresses.of(&kernel.output);
    in_parallel(row_count, length, |rows| {
        for row in rows {
            // SAFETY: Both buffers have this row, which is one thread's. It is borrowed twice only from two buffers.
            let softmax = unsafe {
                if input == output {
                    simd::Softmax::new_mut(plane_mut(output, row, length))
                } else {
                    simd::Softmax::new(plane(input, row, length), elements_mut(output, row * length, length))
                }
            };
            softmax.dispatch();
        }
    });
}

pub(super) unsafe fn cum_sum<T: ComputeNumber>(kernel: &CumSumKernel, addresses: BufferAddresses) {
    let transform = |line: &mut [T]| {
        if kernel.is_reversed {
            accumulate(line.iter_mut().rev(), kernel.is_exclusive);
        } else {
            accumulate(line.iter_mut(), kernel.is_exclusive);
        }
    };
    // SAFETY: The caller vouches for the addresses.
    unsafe { transform_lines(&kernel.output, &kernel.input, addresses, transform) }
}

/// Replaces each value with the sum of the values so far. An exclusive sum leaves out the value itself.
fn accumulate<'a, T: ComputeNumber>(values: impl Iterator<Item = &'a mut T>, is_exclusive: bool) {
    let mut total = T::zero();
    for value in values {
        let total_before = total;
        total = total.plus(*value);
        *value = if is_exclusive { total_before } else { total };
    }
}

/// Loads each line along the middle of the input's three dense axes, transforms it, and stores it in the output.
unsafe fn transform_lines<T: ComputeNumber>(
    output: &StridedView,
    input: &StridedView,
    addresses: BufferAddresses,
    transform: impl Fn(&mut [T]) + Sync,
) {
    let length = input.dims()[1];
    let stride = input.dims()[2];
    let line_count = input.element_count() / length as usize;
    in_parallel(line_count, length as usize, |line_indices| {
        let mut line = vec![T::zero(); length as usize];
        for index in line_indices {
            let outer_index = index as i64 / stride;
            let inner_index = index as i64 % stride;
            let offset = outer_index * length * stride + inner_index;
            // SAFETY: The output is as large as the input, and each line is one thread's.
            unsafe {
                load(input.source(), addresses.of(input), offset, stride, &mut line);
                transform(&mut line);
                if stride == 1 && output.element() == T::ELEMENT {
                    elements_mut(addresses.of(output), offset as usize, line.len()).copy_from_slice(&line);
                } else {
                    store(output, addresses.of(output), offset, stride, &line);
                }
            }
        }
    });
}

pub(super) unsafe fn layer_norm(kernel: &LayerNormKernel, addresses: BufferAddresses) {
    let row_count = kernel.input.dims()[0] as usize;
    let length = kernel.input.dims()[1] as usize;
    in_parallel(row_count, length, |rows| {
        for row in rows {
            // SAFETY: The input has this row.
            let input = unsafe { plane(addresses.of(&kernel.input), row, length) };
            // SAFETY: The output is a new buffer as large as the input, and each row is one thread's.
            let output = unsafe { plane_mut(addresses.of(&kernel.output), row, length) };
            let mean = simd::Sum::new(input).dispatch() / length as f32;
            let variance = simd::SumSquareSub::new(input, mean).dispatch() / length as f32;
            let inverse_deviation = (variance + kernel.epsilon).sqrt().recip();
            for (result, value) in output.iter_mut().zip(input) {
                *result = (value - mean) * inverse_deviation;
            }
            if let Some(means) = &kernel.means {
                // SAFETY: The means have an element for each row.
                unsafe { store(means, addresses.of(means), row as i64, 1, &[mean]) };
            }
            if let Some(deviations) = &kernel.inverse_deviations {
                // SAFETY: The deviations have an element for each row.
                unsafe { store(deviations, addresses.of(deviations), row as i64, 1, &[inverse_deviation]) };
            }
        }
    });
}
