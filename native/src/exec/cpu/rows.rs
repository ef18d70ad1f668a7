//! Kernels that work along one dimension. Each has the safety conditions of [`run`](super::run).

use super::map::{Number, gather, last_stride, scatter};
use super::{elements, elements_mut, in_parallel, runs};
use crate::exec::kernel::Addresses;
use crate::exec::view::View;
use rten_simd::SimdOp;
use rten_vecmath as simd;

/// Separate sums can be vectorised, and lose less precision than one.
const LANES: usize = 16;
const RUN: usize = 64 * LANES;

pub(super) unsafe fn sum<T: Number>(output: &View, starts: &View, terms: &View, divisor: i64, at: Addresses) {
    in_parallel(starts.count(), terms.count(), |part| {
        let mut buffer = vec![T::zero(); RUN.min(terms.count())];
        for index in part {
            let (start, mut total) = (starts.locate(index), T::zero());
            for (first, length) in runs(terms.dims(), 0..terms.count(), RUN) {
                let values = &mut buffer[..length];
                // SAFETY: A start and a term together are an element of the input.
                unsafe {
                    gather(starts.source(), at.of(starts), start + terms.locate(first), last_stride(terms), values)
                };
                let (whole, rest) = values.as_chunks::<LANES>();
                let lanes = whole
                    .iter()
                    .fold([T::zero(); LANES], |sums, next| std::array::from_fn(|lane| sums[lane].plus(next[lane])));
                total = total.plus(lanes.iter().chain(rest).fold(T::zero(), |sum, value| sum.plus(*value)));
            }
            // SAFETY: The output is dense, with an element for each start.
            unsafe { scatter(output, at.of(output), index as i64, 1, &[total.over(T::from_integer(divisor))]) };
        }
    });
}

/// Lets `change` turn each line along the middle of three dense dimensions into the output's.
unsafe fn along_lines<T: Number>(output: &View, input: &View, at: Addresses, change: impl Fn(&mut [T]) + Sync) {
    let (length, inner) = (input.dims()[1], input.dims()[2]);
    in_parallel(input.count() / length as usize, length as usize, |part| {
        let mut line = vec![T::zero(); length as usize];
        for index in part.map(|index| index as i64) {
            let offset = index / inner * length * inner + index % inner;
            // SAFETY: The output is as large as the input, and each line is one thread's.
            unsafe {
                gather(input.source(), at.of(input), offset, inner, &mut line);
                change(&mut line);
                if inner == 1 && output.element() == T::STORED {
                    elements_mut(at.of(output), offset as usize, line.len()).copy_from_slice(&line);
                } else {
                    scatter(output, at.of(output), offset, inner, &line);
                }
            }
        }
    });
}

pub(super) unsafe fn softmax(output: &View, input: &View, at: Addresses) {
    let change = |line: &mut [f32]| {
        simd::Softmax::new_mut(line).dispatch();
    };
    // SAFETY: As the caller says.
    unsafe { along_lines(output, input, at, change) }
}

pub(super) unsafe fn running_sum<T: Number>(
    output: &View,
    input: &View,
    is_exclusive: bool,
    is_reversed: bool,
    at: Addresses,
) {
    let add = |before: T, value: &mut T| {
        let after = before.plus(*value);
        *value = if is_exclusive { before } else { after };
        after
    };
    let change = |line: &mut [T]| {
        let _total =
            if is_reversed { line.iter_mut().rfold(T::zero(), add) } else { line.iter_mut().fold(T::zero(), add) };
    };
    // SAFETY: As the caller says.
    unsafe { along_lines(output, input, at, change) }
}

pub(super) unsafe fn standardise(
    output: &View,
    input: &View,
    statistics: &[Option<View>; 2],
    epsilon: f32,
    at: Addresses,
) {
    let length = input.dims()[1] as usize;
    in_parallel(input.dims()[0] as usize, length, |part| {
        for row in part {
            // SAFETY: The output is a new buffer as large as the input, and each row is one thread's.
            let (from, to) = unsafe {
                (elements(at.of(input), row * length, length), elements_mut::<f32>(at.of(output), row * length, length))
            };
            let mean = simd::Sum::new(from).dispatch() / length as f32;
            let scale = (simd::SumSquareSub::new(from, mean).dispatch() / length as f32 + epsilon).sqrt().recip();
            to.iter_mut().zip(from).for_each(|(to, from)| *to = (from - mean) * scale);
            for (view, value) in
                statistics.iter().zip([mean, scale]).filter_map(|(view, value)| Some((view.as_ref()?, value)))
            {
                // SAFETY: A statistic has an element for each row.
                unsafe { scatter(view, at.of(view), row as i64, 1, &[value]) };
            }
        }
    });
}
