//! Elementwise work on strided views.
//!
//! It goes a short run at a time. A run that is not already dense and of the right type is gathered into a small buffer,
//! so each function is written once, over slices, where the compiler can vectorise it.

use super::{elements, elements_mut, in_parallel, runs};
use crate::exec::data::Element;
use crate::exec::kernel::{Addresses, Scalar};
use crate::exec::view::{Source, View};
use num_traits::{AsPrimitive, Float, Zero};
use rten_simd::SimdUnaryOp;
use rten_vecmath as simd;

/// Four such buffers fit in the first-level cache.
const RUN: usize = 1024;

pub(super) trait Number:
    Copy + PartialOrd + Zero + AsPrimitive<f32> + AsPrimitive<i32> + AsPrimitive<i64> + Sync
{
    /// The type of element that is stored as it is computed.
    const STORED: Option<Element>;

    fn from_float(value: f32) -> Self;
    fn from_integer(value: i64) -> Self;
    fn plus(self, other: Self) -> Self;
    fn over(self, other: Self) -> Self;
    /// The functions that differ between floats and integers.
    fn compute(scalar: Scalar, output: &mut [Self], inputs: [&[Self]; 3]);
}

/// Sets each output from the inputs at its index.
macro_rules! each {
    ($output:expr, $inputs:expr, |$($input:ident),+| $value:expr) => {{
        let (output, [$($input),+, ..]) = ($output, $inputs);
        $(let $input = &$input[..output.len()];)+
        for (at, output) in output.iter_mut().enumerate() {
            $(let $input = $input[at];)+
            *output = $value;
        }
    }};
}

fn compute<T: Number>(scalar: Scalar, output: &mut [T], inputs: [&[T]; 3]) {
    let flag = |holds: bool| T::from_integer(holds.into());
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    match scalar {
        Scalar::Copy => output.copy_from_slice(inputs[0]),
        Scalar::IsNan => each!(output, inputs, |a| flag(is_nan(a))),
        Scalar::Add => each!(output, inputs, |a, b| a.plus(b)),
        Scalar::Div => each!(output, inputs, |a, b| a.over(b)),
        Scalar::Min => each!(output, inputs, |a, b| if (a <= b) | is_nan(a) { a } else { b }),
        Scalar::Max => each!(output, inputs, |a, b| if (a >= b) | is_nan(a) { a } else { b }),
        Scalar::Equal => each!(output, inputs, |a, b| flag(a == b)),
        Scalar::Less => each!(output, inputs, |a, b| flag(a < b)),
        Scalar::LessOrEqual => each!(output, inputs, |a, b| flag(a <= b)),
        Scalar::UnlessNegative => each!(output, inputs, |a, b| if b < T::zero() { T::zero() } else { a }),
        Scalar::Where => each!(output, inputs, |a, b, c| if a.is_zero() { c } else { b }),
        Scalar::Clip => each!(output, inputs, |a, low, high| {
            let raised = if a < low { low } else { a };
            if raised > high { high } else { raised }
        }),
        _ => T::compute(scalar, output, inputs),
    }
}

fn compute_float<T: Float>(scalar: Scalar, output: &mut [T], inputs: [&[T]; 3]) {
    let is_power = |power: u8| inputs[1].iter().fold(true, |all, b| all & (Some(*b) == T::from(power)));
    match scalar {
        Scalar::Neg => each!(output, inputs, |a| -a),
        Scalar::Abs => each!(output, inputs, |a| a.abs()),
        Scalar::Floor => each!(output, inputs, |a| a.floor()),
        Scalar::Ceil => each!(output, inputs, |a| a.ceil()),
        Scalar::Sqrt => each!(output, inputs, |a| a.sqrt()),
        Scalar::Log => each!(output, inputs, |a| a.ln()),
        Scalar::Sin => each!(output, inputs, |a| a.sin()),
        Scalar::Cos => each!(output, inputs, |a| a.cos()),
        Scalar::Sub => each!(output, inputs, |a, b| a - b),
        Scalar::Mul => each!(output, inputs, |a, b| a * b),
        Scalar::Pow if is_power(2) => each!(output, inputs, |a| a * a),
        Scalar::Pow if is_power(3) => each!(output, inputs, |a| a * a * a),
        Scalar::Pow => each!(output, inputs, |a, b| a.powf(b)),
        Scalar::MulAdd => each!(output, inputs, |a, b, c| a * b + c),
        _ => unreachable!("{scalar:?} is lowered only for other types"),
    }
}

macro_rules! float_conversions {
    () => {
        fn from_float(value: f32) -> Self {
            value.as_()
        }

        fn from_integer(value: i64) -> Self {
            value.as_()
        }

        fn plus(self, other: Self) -> Self {
            self + other
        }

        fn over(self, other: Self) -> Self {
            self / other
        }
    };
}

impl Number for f32 {
    const STORED: Option<Element> = Some(Element::F32);
    float_conversions!();

    fn compute(scalar: Scalar, output: &mut [Self], inputs: [&[Self]; 3]) {
        let in_place: fn(&mut [f32]) = match scalar {
            Scalar::Exp => |values| simd::Exp {}.map_mut(values),
            Scalar::Tanh => |values| simd::Tanh {}.map_mut(values),
            Scalar::Sigmoid => |values| simd::Sigmoid {}.map_mut(values),
            Scalar::Erf => |values| simd::Erf {}.map_mut(values),
            Scalar::Gelu => |values| simd::Gelu {}.map_mut(values),
            Scalar::GeluByTanh => |values| simd::ApproxGelu {}.map_mut(values),
            _ => return compute_float(scalar, output, inputs),
        };
        output.copy_from_slice(inputs[0]);
        in_place(output);
    }
}

impl Number for f64 {
    const STORED: Option<Element> = None;
    float_conversions!();

    fn compute(scalar: Scalar, output: &mut [Self], inputs: [&[Self]; 3]) {
        compute_float(scalar, output, inputs);
    }
}

impl Number for i64 {
    const STORED: Option<Element> = Some(Element::I64);

    fn from_float(value: f32) -> Self {
        value as Self
    }

    fn from_integer(value: i64) -> Self {
        value
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn over(self, other: Self) -> Self {
        if other == 0 { 0 } else { self.wrapping_div(other) }
    }

    fn compute(scalar: Scalar, output: &mut [Self], inputs: [&[Self]; 3]) {
        match scalar {
            Scalar::Neg => each!(output, inputs, |a| a.wrapping_neg()),
            Scalar::Abs => each!(output, inputs, |a| a.wrapping_abs()),
            Scalar::Sub => each!(output, inputs, |a, b| a.wrapping_sub(b)),
            Scalar::Mul => each!(output, inputs, |a, b| a.wrapping_mul(b)),
            Scalar::Pow => each!(output, inputs, |a, b| {
                let power = a.wrapping_pow(b.unsigned_abs() as u32);
                if b < 0 && a != 1 && a != -1 { 0 } else { power }
            }),
            Scalar::Hash => each!(output, inputs, |index, seed| {
                let mixed = (index as u64)
                    .wrapping_add((seed as u64) << 40)
                    .wrapping_add(1)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
                ((mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 40) as i64
            }),
            _ => unreachable!("{scalar:?} is lowered only for floats"),
        }
    }
}

/// Fills `values` from elements `stride` apart.
///
/// # Safety
/// Those must be in the buffer at `address`, if the source has one.
#[inline]
pub(super) unsafe fn gather<T: Number>(source: Source, address: u64, offset: i64, stride: i64, values: &mut [T]) {
    #[inline(always)]
    fn fill<T: Copy>(values: &mut [T], offset: i64, stride: i64, read: impl Fn(i64) -> T) {
        match stride {
            0 => values.fill(read(offset)),
            1 => values.iter_mut().enumerate().for_each(|(at, value)| *value = read(offset.wrapping_add(at as i64))),
            _ => {
                (0i64..).zip(values).for_each(|(at, value)| *value = read(offset.wrapping_add(at.wrapping_mul(stride))))
            }
        }
    }
    macro_rules! from {
        ($stored:ty, $convert:expr) => {
            // SAFETY: As the caller says.
            fill(values, offset, stride, |at| $convert(unsafe { *(address as *const $stored).offset(at as isize) }))
        };
    }
    match source {
        Source::Float(value) => values.fill(T::from_float(value)),
        Source::Position => fill(values, offset, stride, T::from_integer),
        Source::Buffer(_, Element::F32) => from!(f32, T::from_float),
        Source::Buffer(_, Element::I64) => from!(i64, T::from_integer),
        Source::Buffer(_, Element::I32) => from!(i32, |value: i32| T::from_integer(value.into())),
        Source::Buffer(_, Element::Bool) => from!(u8, |value: u8| T::from_integer((value != 0).into())),
    }
}

/// The reverse of [`gather`].
///
/// # Safety
/// The elements must be in the view's buffer, at `address`, and nothing else may be using them.
#[inline]
pub(super) unsafe fn scatter<T: Number>(view: &View, address: u64, offset: i64, stride: i64, values: &[T]) {
    macro_rules! to {
        ($stored:ty, $convert:expr) => {
            for (at, value) in (0i64..).zip(values) {
                // SAFETY: As the caller says.
                unsafe { *(address as *mut $stored).offset((offset + at * stride) as isize) = $convert(*value) }
            }
        };
    }
    match view.element() {
        Some(Element::F32) => to!(f32, T::as_),
        Some(Element::I32) => to!(i32, T::as_),
        Some(Element::I64) => to!(i64, T::as_),
        Some(Element::Bool) | None => to!(u8, |value: T| u8::from(!value.is_zero())),
    }
}

pub(super) fn last_stride(view: &View) -> i64 {
    view.strides().last().copied().unwrap_or(0)
}

/// # Safety
/// As for [`run`](super::run).
pub(super) unsafe fn map<T: Number>(scalar: Scalar, views: &[View], at: Addresses) {
    let (output, inputs) = (&views[0], &views[1..]);
    let is_direct = |view: &View| at.of(view) != 0 && last_stride(view) == 1 && view.element() == T::STORED;
    // An input that is being overwritten is read from a copy.
    let is_borrowed: Vec<bool> = inputs.iter().map(|input| is_direct(input) && at.of(input) != at.of(output)).collect();
    in_parallel(output.count(), 1, |part| {
        let longest = RUN.min(part.len());
        let mut storage = vec![T::zero(); 4 * longest];
        let (results, gathered) = storage.split_at_mut(longest);
        // Which run each buffer holds. A broadcast input is often the same from one run to the next.
        let mut held = [None; 3];
        for (first, length) in runs(output.dims(), part, longest) {
            let mut operands: [&[T]; 3] = [&[]; 3];
            for ((position, input), buffer) in inputs.iter().enumerate().zip(gathered.chunks_exact_mut(longest)) {
                let (offset, buffer) = (input.locate(first), &mut buffer[..length]);
                // SAFETY: The run is in the view. Threads write different elements, and an input that shares the
                // output's buffer is read only where this thread is about to write.
                operands[position] = unsafe {
                    if is_borrowed[position] {
                        elements(at.of(input), offset as usize, length)
                    } else {
                        if held[position].replace((offset, length)) != Some((offset, length)) {
                            gather(input.source(), at.of(input), offset, last_stride(input), buffer);
                        }
                        buffer
                    }
                };
            }
            let offset = output.locate(first);
            // SAFETY: The run is in the view, and no operand is borrowed from this buffer.
            unsafe {
                if is_direct(output) {
                    compute(scalar, elements_mut(at.of(output), offset as usize, length), operands);
                } else {
                    compute(scalar, &mut results[..length], operands);
                    scatter(output, at.of(output), offset, last_stride(output), &results[..length]);
                }
            }
        }
    });
}
