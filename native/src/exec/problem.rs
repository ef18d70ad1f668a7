//! Convolutions and matrix products: the work for which there is more than one algorithm.

use anyhow::Result;
use std::ops::Range;

/// How a window slides along one dimension.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Axis {
    pub input: usize,
    pub output: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
}

impl Axis {
    /// Stands in for a dimension that a tensor lacks.
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, before: 0, after: 0 };

    /// The input's index under one tap of one window, which must not be in the padding.
    #[inline]
    pub(super) fn source(&self, output: usize, tap: usize) -> usize {
        output * self.stride + tap * self.dilation - self.before
    }

    /// The taps of one window that are not in the padding.
    #[inline]
    pub(super) fn taps_inside(&self, output: usize) -> Range<usize> {
        self.inside(output * self.stride, self.dilation, self.kernel)
    }

    /// The windows for which one tap is not in the padding.
    #[inline]
    pub(super) fn outputs_inside(&self, tap: usize) -> Range<usize> {
        self.inside(tap * self.dilation, self.stride, self.output)
    }

    /// How many taps of one window are in the input or its padding. The last window may reach beyond both.
    pub(super) fn taps_padded(&self, output: usize) -> usize {
        (self.before + self.input + self.after)
            .saturating_sub(output * self.stride)
            .div_ceil(self.dilation)
            .min(self.kernel)
    }

    #[inline]
    fn inside(&self, first: usize, step: usize, count: usize) -> Range<usize> {
        let [start, end] =
            [self.before, self.before + self.input].map(|edge| edge.saturating_sub(first).div_ceil(step).min(count));
        start..end
    }
}

/// Depth, height and width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window(pub [Axis; 3]);

impl Window {
    /// With fewer axes, the outer ones are of length 1.
    pub fn new(axes: &[Axis]) -> Option<Self> {
        let mut all = [Axis::UNIT; 3];
        all[3usize.checked_sub(axes.len())?..].copy_from_slice(axes);
        Some(Self(all))
    }

    /// Height and width, and depth too if there is any.
    pub fn axes(&self) -> &[Axis] {
        &self.0[usize::from(self.0[0] == Axis::UNIT)..]
    }

    pub fn inputs(&self) -> usize {
        self.0.iter().map(|axis| axis.input).product()
    }

    pub fn outputs(&self) -> usize {
        self.0.iter().map(|axis| axis.output).product()
    }

    pub fn taps(&self) -> usize {
        self.0.iter().map(|axis| axis.kernel).product()
    }
}

/// Channels come before the spatial dimensions, in images and in filters.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Convolution {
    pub kind: Kind,
    pub batch: usize,
    pub channels: usize,
    pub filters: usize,
    pub groups: usize,
    pub window: Window,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Forward,
    /// The input's gradient, from the output's.
    BackwardData,
    /// The filters' gradient, from the output's.
    BackwardFilter,
    /// `activation(scale * convolution + side_scale * side input + bias)`
    Fused {
        scale: f32,
        side_scale: f32,
        has_relu: bool,
    },
}

/// `batch` products of a `rows` by `inner` matrix and an `inner` by `columns` one, all row-major.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MatMul {
    pub batch: usize,
    pub rows: usize,
    pub inner: usize,
    pub columns: usize,
    /// Whether each factor is stored transposed.
    pub is_transposed: [bool; 2],
    /// Whether each factor is one matrix for the whole batch.
    pub is_shared: [bool; 2],
}

impl MatMul {
    /// The batch, row and column strides of each factor.
    pub(super) fn strides(&self) -> [[usize; 3]; 2] {
        [(0, self.rows, self.inner), (1, self.inner, self.columns)].map(|(side, rows, columns)| {
            let batch = if self.is_shared[side] { 0 } else { rows * columns };
            if self.is_transposed[side] { [batch, 1, rows] } else { [batch, columns, 1] }
        })
    }
}

/// How the operands are stored. Sums are always in float32.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F32,
    F16,
    Bf16,
}

impl Precision {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Work {
    Convolution(Convolution),
    MatMul(MatMul),
}

/// None of its operands is empty.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Problem {
    pub work: Work,
    pub precision: Precision,
}

impl Problem {
    /// The elements of each operand: a convolution's input, filters and output, and then any bias and side input; or a
    /// product's two factors and its result.
    pub fn counts(&self) -> Vec<usize> {
        match self.work {
            Work::Convolution(Convolution { kind, batch, channels, filters, groups, window }) => {
                let output = batch * filters * window.outputs();
                let plain = [batch * channels * window.inputs(), filters * (channels / groups) * window.taps(), output];
                plain
                    .into_iter()
                    .chain([filters, output].into_iter().filter(|_| matches!(kind, Kind::Fused { .. })))
                    .collect()
            }
            Work::MatMul(MatMul { batch, rows, inner, columns, is_shared, .. }) => {
                let [left, right] = is_shared.map(|is_shared| if is_shared { 1 } else { batch });
                vec![left * rows * inner, right * inner * columns, batch * rows * columns]
            }
        }
    }

    /// Which operand is the result.
    pub fn written(&self) -> usize {
        match self.work {
            Work::Convolution(Convolution { kind: Kind::BackwardData, .. }) => 0,
            Work::Convolution(Convolution { kind: Kind::BackwardFilter, .. }) => 1,
            _ => 2,
        }
    }
}

/// The addresses of a problem's operands and of a candidate's scratch, on the candidate's device.
pub struct Operands<'a> {
    addresses: &'a [u64],
    scratch: u64,
}

impl<'a> Operands<'a> {
    /// # Safety
    /// Each must be aligned to 256 bytes on a GPU and to 4 on the host, be as large as the problem or the candidate
    /// says, and stay allocated until the work is done. What is written may overlap nothing else.
    pub unsafe fn new(addresses: &'a [u64], scratch: u64) -> Self {
        Self { addresses, scratch }
    }

    pub fn address(&self, operand: usize) -> u64 {
        self.addresses.get(operand).copied().unwrap_or(0)
    }

    pub fn scratch(&self) -> u64 {
        self.scratch
    }
}

type Launch = Box<dyn Fn(&Operands) -> Result<()>>;

/// One algorithm for one problem.
pub struct Candidate {
    pub name: String,
    pub scratch_bytes: u64,
    /// Or why its library will not run it.
    pub launch: Result<Launch, String>,
}

impl Candidate {
    pub fn new(
        name: impl Into<String>,
        scratch_bytes: usize,
        launch: impl Fn(&Operands) -> Result<()> + 'static,
    ) -> Self {
        Self { name: name.into(), scratch_bytes: scratch_bytes as u64, launch: Ok(Box::new(launch)) }
    }

    pub fn run(&self, operands: &Operands) -> Result<()> {
        self.launch.as_ref().map_err(|refusal| anyhow::anyhow!("{refusal}"))?(operands)
    }
}
