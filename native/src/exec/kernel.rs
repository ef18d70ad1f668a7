//! The few general kernels that every op is made of. None is ever given an empty output.

use super::data::Element;
use super::problem::{Problem, Window};
use super::view::{Slot, Source, View};

/// A function of one element from each input. `kernels.cu` lists them in the same order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    Copy,
    Neg,
    Abs,
    IsNan,
    Floor,
    Ceil,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tanh,
    Sigmoid,
    Erf,
    Gelu,
    GeluByTanh,
    /// 24 well-mixed bits.
    Hash,
    Add,
    Sub,
    Mul,
    /// An integer divided by 0 gives 0.
    Div,
    Pow,
    Min,
    Max,
    Equal,
    Less,
    LessOrEqual,
    /// The first, or 0 where the second is negative.
    UnlessNegative,
    Where,
    MulAdd,
    Clip,
}

/// What a `Map` computes in. Its inputs are converted to that, and its result to the output's type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Float,
    Integer,
    /// Floats together with integers.
    Double,
}

impl Arithmetic {
    pub(super) fn of(inputs: &[View]) -> Self {
        let has = |element| inputs.iter().any(|input| input.element() == Some(element));
        match (has(Element::F32), has(Element::I32) || has(Element::I64)) {
            (true, true) => Self::Double,
            (true, false) => Self::Float,
            (false, _) => Self::Integer,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pooling {
    Max,
    Mean,
    MeanWithPadding,
}

#[derive(Debug, Clone)]
pub(super) enum Kernel {
    /// The output comes first, and all have its shape. An input may be the very same elements as the output.
    Map { scalar: Scalar, views: Vec<View> },
    /// `output[i]` is the sum of the elements at `starts[i] + terms[j]`, divided by `divisor`.
    Sum { output: View, starts: View, terms: View, divisor: i64 },
    /// Along the middle one of three dense dimensions.
    Softmax { output: View, input: View },
    /// Likewise. Only the host has it.
    RunningSum { output: View, input: View, is_exclusive: bool, is_reversed: bool },
    /// Gives each dense row a mean of 0 and a variance of 1. The statistics are each row's mean and inverse deviation.
    Standardise { output: View, input: View, statistics: [Option<View>; 2], epsilon: f32 },
    /// The views are the output, the data and the indices, in one shape. Each element has an index for each of `axes`,
    /// side by side, and moves that many strides on in the data. The axes are lengths and strides.
    Lookup { views: [View; 3], axes: Vec<(i64, i64)> },
    /// Over dense planes. Only the host gives the winners, with whether they count in column-major order.
    Pool { output: View, input: View, window: Window, pooling: Pooling, winners: Option<(View, bool)> },
    /// The views are dense, and in the order of [`Problem::counts`].
    Product { problem: Problem, views: [View; 3] },
    /// int64 values. Only the host has it.
    Write { output: View, values: Vec<i64> },
}

/// Where each of an op's buffers starts, by slot.
#[derive(Clone, Copy)]
pub(super) struct Addresses<'a>(pub(super) &'a [u64]);

impl Addresses<'_> {
    /// Where the view's buffer starts; 0 if it has none.
    pub(super) fn of(self, view: &View) -> u64 {
        if let Source::Buffer(Slot(slot), _) = view.source() { self.0[slot] } else { 0 }
    }
}
