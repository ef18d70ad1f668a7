//! Elementwise work on strided views.
//!
//! The work goes a short run at a time. A run that is not already dense and of the right type is loaded into a small
//! buffer, so each function is written once, over slices, where the compiler can vectorise it.

use super::access::{elements, elements_mut, innermost_runs, load, store};
use super::in_parallel;
use super::number::{ComputeNumber, InputSlices, compute};
use crate::exec::kernel::{BufferAddresses, ElementwiseKernel, MAX_SCALAR_INPUTS};
use crate::exec::view::StridedView;
use std::ops::Range;

/// Buffers of this length for the inputs and the result fit in the first-level cache together.
const MAX_RUN_LENGTH: usize = 1024;

/// The run of an input that its buffer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
struct LoadedRun {
    offset: i64,
    length: usize,
}

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn run<T: ComputeNumber>(kernel: &ElementwiseKernel, addresses: BufferAddresses) {
    in_parallel(kernel.output.element_count(), 1, |indices| {
        // All that is inlined into this closure is compiled once more, for the widest vectors that the CPU has.
        pulp::Arch::new().dispatch(
            #[inline(always)]
            // SAFETY: The caller vouches for the addresses, and each thread has its own part of the output.
            || unsafe { compute_part::<T>(kernel, addresses, indices) },
        );
    });
}

/// Whether the runs of a view are slices of `T` in memory already.
fn has_direct_runs<T: ComputeNumber>(view: &StridedView, addresses: BufferAddresses) -> bool {
    addresses.of(view) != 0 && view.last_stride() == 1 && view.element() == T::ELEMENT
}

/// # Safety
/// As for [`run`](super::run), and no other thread may be given any of these indices.
#[inline(always)]
unsafe fn compute_part<T: ComputeNumber>(
    kernel: &ElementwiseKernel,
    addresses: BufferAddresses,
    indices: Range<usize>,
) {
    let ElementwiseKernel { op, output, inputs } = kernel;
    let output_address = addresses.of(output);
    let is_output_direct = has_direct_runs::<T>(output, addresses);
    // An input that is being overwritten must be read from a copy.
    let mut is_input_direct = [false; MAX_SCALAR_INPUTS];
    for (is_direct, input) in is_input_direct.iter_mut().zip(inputs) {
        *is_direct = has_direct_runs::<T>(input, addresses) && addresses.of(input) != output_address;
    }

    let max_length = MAX_RUN_LENGTH.min(indices.len());
    let mut storage = vec![T::zero(); (1 + MAX_SCALAR_INPUTS) * max_length];
    let (result_buffer, input_buffers) = storage.split_at_mut(max_length);
    // A broadcast input is often the same from one run to the next, and then it is not loaded again.
    let mut loaded_runs = [None; MAX_SCALAR_INPUTS];

    for run in innermost_runs(output.dims(), indices, max_length) {
        let length = run.len();
        let mut operands: InputSlices<T> = [&[]; MAX_SCALAR_INPUTS];
        for ((position, input), buffer) in inputs.iter().enumerate().zip(input_buffers.chunks_exact_mut(max_length)) {
            let offset = input.offset_of(run.start);
            if is_input_direct[position] {
                // SAFETY: The run is in the view, and nothing writes to this buffer.
                operands[position] = unsafe { elements(addresses.of(input), offset as usize, length) };
                continue;
            }
            let buffer = &mut buffer[..length];
            let needed_run = Some(LoadedRun { offset, length });
            if loaded_runs[position] != needed_run {
                // SAFETY: The run is in the view. An input that shares the output's buffer is read only where this
                // thread is about to write, or where no thread writes.
                unsafe { load(input.source(), addresses.of(input), offset, input.last_stride(), buffer) };
                loaded_runs[position] = needed_run;
            }
            operands[position] = buffer;
        }

        let offset = output.offset_of(run.start);
        let results = if is_output_direct {
            // SAFETY: The run is in the view, and no operand is borrowed from this buffer.
            unsafe { elements_mut(output_address, offset as usize, length) }
        } else {
            &mut result_buffer[..length]
        };
        compute(*op, results, operands);
        if !is_output_direct {
            // SAFETY: The run is in the view, and only this thread writes it.
            unsafe { store(output, output_address, offset, output.last_stride(), results) };
        }
    }
}
