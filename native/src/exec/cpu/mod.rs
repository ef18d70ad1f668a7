//! The kernels on the host. They use the threads of the rayon pool that they are called in.

mod convolution;
mod lookup;
mod map;
mod matrices;
mod pool;
mod rows;
mod winograd;

use super::data::Element;
use super::kernel::{Addresses, Arithmetic, Kernel};
use super::problem::{Candidate, Precision, Problem, Work};
use anyhow::{Result, ensure};
use rayon::prelude::*;
use std::ops::Range;

/// Below about this many elements, waking a thread costs more than it saves.
const LEAST_SHARED_WORK: usize = 1 << 16;

/// # Safety
/// The addresses must be of host buffers with the shapes that the kernel was lowered for, which nothing else uses.
pub(super) unsafe fn run(kernel: &Kernel, at: Addresses) -> Result<()> {
    // SAFETY: Views stay inside their buffers, which the caller vouches for.
    unsafe {
        match kernel {
            Kernel::Map { scalar, views } => match Arithmetic::of(&views[1..]) {
                Arithmetic::Float => map::map::<f32>(*scalar, views, at),
                Arithmetic::Integer => map::map::<i64>(*scalar, views, at),
                Arithmetic::Double => map::map::<f64>(*scalar, views, at),
            },
            Kernel::Sum { output, starts, terms, divisor } => match output.element() {
                Some(Element::F32) => rows::sum::<f32>(output, starts, terms, *divisor, at),
                _ => rows::sum::<i64>(output, starts, terms, *divisor, at),
            },
            Kernel::RunningSum { output, input, is_exclusive, is_reversed } => match output.element() {
                Some(Element::F32) => rows::running_sum::<f32>(output, input, *is_exclusive, *is_reversed, at),
                _ => rows::running_sum::<i64>(output, input, *is_exclusive, *is_reversed, at),
            },
            Kernel::Softmax { output, input } => rows::softmax(output, input, at),
            Kernel::Standardise { output, input, statistics, epsilon } => {
                rows::standardise(output, input, statistics, *epsilon, at)
            }
            Kernel::Lookup { views, axes } => return lookup::lookup(views, axes, at),
            Kernel::Pool { output, input, window, pooling, winners } => {
                pool::pool(output, input, window, *pooling, winners.as_ref(), at)
            }
            Kernel::Write { output, values } => elements_mut(at.of(output), 0, values.len()).copy_from_slice(values),
            Kernel::Product { .. } => unreachable!("a product is run by one of its candidates"),
        }
    }
    Ok(())
}

/// The likeliest to be fast comes first, and the plainest last.
pub(crate) fn candidates(problem: &Problem) -> Result<Vec<Candidate>> {
    ensure!(problem.precision == Precision::F32, "the CPU computes only in float32");
    Ok(match problem.work {
        Work::Convolution(shape) => convolution::candidates(shape),
        Work::MatMul(shape) => matrices::candidates(shape),
    })
}

/// Gives `work` parts of `0..count`, where each item is about `cost` elements' worth of work.
fn in_parallel(count: usize, cost: usize, work: impl Fn(Range<usize>) + Sync) {
    let parts = rayon::current_num_threads().min(count.saturating_mul(cost) / LEAST_SHARED_WORK).min(count);
    match parts {
        0 | 1 => work(0..count),
        _ => (0..parts).into_par_iter().for_each(|part| work(count * part / parts..count * (part + 1) / parts)),
    }
}

/// # Safety
/// The elements must exist, and nothing may write to them while the slice is used.
unsafe fn elements<'a, T>(address: u64, start: usize, count: usize) -> &'a [T] {
    // SAFETY: As the caller says. An empty tensor has no address.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts((address as *const T).add(start), count) } }
}

/// # Safety
/// The elements must exist, and nothing else may touch them while the slice is used.
unsafe fn elements_mut<'a, T>(address: u64, start: usize, count: usize) -> &'a mut [T] {
    // SAFETY: As the caller says. An empty tensor has no address.
    if count == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut((address as *mut T).add(start), count) } }
}

/// Cuts part of a shape's elements into runs along its last dimension: each one's first index and its length.
fn runs(dims: &[i64], part: Range<usize>, longest: usize) -> impl Iterator<Item = (usize, usize)> {
    let (row, mut next) = (dims.last().map_or(1, |row| *row as usize), part.start);
    std::iter::from_fn(move || {
        let length = (row - next % row).min(part.end - next).min(longest);
        next += length;
        (length > 0).then_some((next - length, length))
    })
}
