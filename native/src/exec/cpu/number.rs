//! The scalar functions, over slices of each type that the host computes in.

use crate::exec::data::Element;
use crate::exec::kernel::{HASH_BITS, MAX_SCALAR_INPUTS, ScalarOp};
use num_traits::{AsPrimitive, Float, Zero};
use rten_simd::SimdUnaryOp;
use rten_vecmath as simd;

/// The inputs of a scalar function. Those that it takes are as long as its output, and the rest are empty.
pub(super) type InputSlices<'a, T> = [&'a [T]; MAX_SCALAR_INPUTS];

/// A type in which the host's kernels compute.
pub(super) trait ComputeNumber:
    Copy + PartialOrd + Zero + AsPrimitive<f32> + AsPrimitive<i32> + AsPrimitive<i64> + Sync
{
    /// The element type that is stored as this type, and so needs no conversion.
    const ELEMENT: Option<Element>;

    fn from_float(value: f32) -> Self;
    fn from_integer(value: i64) -> Self;
    /// Adds. Integers wrap around.
    fn plus(self, other: Self) -> Self;
    /// Divides. An integer divided by 0 gives 0.
    fn divided_by(self, other: Self) -> Self;
    /// Computes the functions that differ between floats and integers.
    fn compute_type_specific(op: ScalarOp, output: &mut [Self], inputs: InputSlices<Self>);
}

/// Sets each element of the output to an expression of the inputs' elements at the same index. The inputs are first cut
/// to the output's length, so that the loop has no bounds checks and is vectorised.
macro_rules! map_slices {
    ($output:expr, $inputs:expr, |$($input:ident),+| $value:expr) => {{
        let output = $output;
        let [$($input),+, ..] = $inputs;
        let length = output.len();
        $(let $input = &$input[..length];)+
        // With an iterator the compiler keeps a bounds check, and then does the last elements one at a time.
        for index in 0..length {
            $(let $input = $input[index];)+
            output[index] = $value;
        }
    }};
}

#[inline(always)]
pub(super) fn compute<T: ComputeNumber>(op: ScalarOp, output: &mut [T], inputs: InputSlices<T>) {
    let from_bool = |value: bool| T::from_integer(value.into());
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    match op {
        ScalarOp::Copy => output.copy_from_slice(inputs[0]),
        ScalarOp::IsNan => map_slices!(output, inputs, |a| from_bool(is_nan(a))),
        ScalarOp::Add => map_slices!(output, inputs, |a, b| a.plus(b)),
        ScalarOp::Div => map_slices!(output, inputs, |a, b| a.divided_by(b)),
        // These two propagate a NaN from either input. Unlike `||`, `|` adds no branch to the loop.
        ScalarOp::Min => map_slices!(output, inputs, |a, b| if (a <= b) | is_nan(a) { a } else { b }),
        ScalarOp::Max => map_slices!(output, inputs, |a, b| if (a >= b) | is_nan(a) { a } else { b }),
        ScalarOp::Equal => map_slices!(output, inputs, |a, b| from_bool(a == b)),
        ScalarOp::Less => map_slices!(output, inputs, |a, b| from_bool(a < b)),
        ScalarOp::LessOrEqual => map_slices!(output, inputs, |a, b| from_bool(a <= b)),
        ScalarOp::UnlessNegative => map_slices!(output, inputs, |a, b| if b < T::zero() { T::zero() } else { a }),
        ScalarOp::Where => map_slices!(output, inputs, |condition, a, b| if condition.is_zero() { b } else { a }),
        ScalarOp::Clip => map_slices!(output, inputs, |a, low, high| {
            let raised = if a < low { low } else { a };
            if raised > high { high } else { raised }
        }),
        _ => T::compute_type_specific(op, output, inputs),
    }
}

#[inline(always)]
fn compute_float<T: Float>(op: ScalarOp, output: &mut [T], inputs: InputSlices<T>) {
    match op {
        ScalarOp::Neg => map_slices!(output, inputs, |a| -a),
        ScalarOp::Abs => map_slices!(output, inputs, |a| a.abs()),
        ScalarOp::Floor => map_slices!(output, inputs, |a| a.floor()),
        ScalarOp::Ceil => map_slices!(output, inputs, |a| a.ceil()),
        ScalarOp::Sqrt => map_slices!(output, inputs, |a| a.sqrt()),
        ScalarOp::Log => map_slices!(output, inputs, |a| a.ln()),
        ScalarOp::Sin => map_slices!(output, inputs, |a| a.sin()),
        ScalarOp::Cos => map_slices!(output, inputs, |a| a.cos()),
        ScalarOp::Sub => map_slices!(output, inputs, |a, b| a - b),
        ScalarOp::Mul => map_slices!(output, inputs, |a, b| a * b),
        // Squares and cubes are common, and far cheaper than `powf`.
        ScalarOp::Pow if all_equal(inputs[1], 2) => map_slices!(output, inputs, |a| a * a),
        ScalarOp::Pow if all_equal(inputs[1], 3) => map_slices!(output, inputs, |a| a * a * a),
        ScalarOp::Pow => map_slices!(output, inputs, |a, b| a.powf(b)),
        ScalarOp::MulAdd => map_slices!(output, inputs, |a, b, c| a * b + c),
        _ => unreachable!("{op:?} is lowered only for other types"),
    }
}

/// Whether every value equals `expected`. The loop does not stop early, so that it is vectorised.
#[inline(always)]
fn all_equal<T: Float>(values: &[T], expected: u8) -> bool {
    let Some(expected) = T::from(expected) else { return false };
    let mut are_equal = true;
    for value in values {
        are_equal &= *value == expected;
    }
    are_equal
}

/// The methods of [`ComputeNumber`] that `f32` and `f64` have in common.
macro_rules! float_arithmetic {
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

        fn divided_by(self, other: Self) -> Self {
            self / other
        }
    };
}

impl ComputeNumber for f32 {
    const ELEMENT: Option<Element> = Some(Element::F32);
    float_arithmetic!();

    #[inline(always)]
    fn compute_type_specific(op: ScalarOp, output: &mut [Self], inputs: InputSlices<Self>) {
        let apply_in_place: fn(&mut [f32]) = match op {
            ScalarOp::Exp => |values| simd::Exp {}.map_mut(values),
            ScalarOp::Tanh => |values| simd::Tanh {}.map_mut(values),
            ScalarOp::Sigmoid => |values| simd::Sigmoid {}.map_mut(values),
            ScalarOp::Erf => |values| simd::Erf {}.map_mut(values),
            ScalarOp::Gelu => |values| simd::Gelu {}.map_mut(values),
            ScalarOp::GeluByTanh => |values| simd::ApproxGelu {}.map_mut(values),
            _ => return compute_float(op, output, inputs),
        };
        output.copy_from_slice(inputs[0]);
        apply_in_place(output);
    }
}

impl ComputeNumber for f64 {
    const ELEMENT: Option<Element> = None;
    float_arithmetic!();

    fn compute_type_specific(op: ScalarOp, output: &mut [Self], inputs: InputSlices<Self>) {
        compute_float(op, output, inputs);
    }
}

impl ComputeNumber for i64 {
    const ELEMENT: Option<Element> = Some(Element::I64);

    fn from_float(value: f32) -> Self {
        value as Self
    }

    fn from_integer(value: i64) -> Self {
        value
    }

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn divided_by(self, other: Self) -> Self {
        if other == 0 { 0 } else { self.wrapping_div(other) }
    }

    fn compute_type_specific(op: ScalarOp, output: &mut [Self], inputs: InputSlices<Self>) {
        match op {
            ScalarOp::Neg => map_slices!(output, inputs, |a| a.wrapping_neg()),
            ScalarOp::Abs => map_slices!(output, inputs, |a| a.wrapping_abs()),
            ScalarOp::Sub => map_slices!(output, inputs, |a, b| a.wrapping_sub(b)),
            ScalarOp::Mul => map_slices!(output, inputs, |a, b| a.wrapping_mul(b)),
            ScalarOp::Pow => map_slices!(output, inputs, |base, exponent| integer_power(base, exponent)),
            ScalarOp::Hash => map_slices!(output, inputs, |position, seed| hash(position, seed)),
            _ => unreachable!("{op:?} is lowered only for floats"),
        }
    }
}

#[inline]
fn integer_power(base: i64, exponent: i64) -> i64 {
    // A negative exponent gives a fraction, which rounds to 0.
    if exponent < 0 && base != 1 && base != -1 {
        return 0;
    }
    base.wrapping_pow(exponent.unsigned_abs() as u32)
}

/// Mixes an element's index and a seed into [`HASH_BITS`] bits. `kernels.cu` has the same function.
#[inline]
fn hash(index: i64, seed: i64) -> i64 {
    /// The seed goes above the bits that an index uses.
    const SEED_SHIFT: u32 = 40;
    // Multiplying by a large odd number spreads each bit over the higher ones.
    const FIRST_MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    const SECOND_MULTIPLIER: u64 = 0xd6e8_feb8_6659_fd93;

    let key = (index as u64).wrapping_add((seed as u64) << SEED_SHIFT).wrapping_add(1);
    let spread = key.wrapping_mul(FIRST_MULTIPLIER);
    let mixed = (spread ^ (spread >> (u64::BITS / 2))).wrapping_mul(SECOND_MULTIPLIER);
    (mixed >> (u64::BITS - HASH_BITS)) as i64
}
