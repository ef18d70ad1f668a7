//! cuDNN's convolutions. Every algorithm computes the plain result, and they differ in what they take and need.

use crate::arithmetic::{Call, Operand, Type};
use crate::*;
use std::ffi::c_char;

const BAD_PARAM: c_int = 2000;
const UNSUPPORTED: c_int = 3000;
const EXECUTION_FAILED: c_int = 5000;
const PRECOMPUTED_GEMM: c_int = 1;
const FMA_MATH: c_int = 3;
const IDENTITY: c_int = 5;

/// Of a tensor or of filters.
type Dense = Option<(Type, Vec<usize>)>;

#[derive(Clone, Default)]
struct Settings {
    /// Padding, stride and dilation for each axis.
    axes: Vec<[usize; 3]>,
    groups: usize,
    math: c_int,
}

/// Each with its stream.
static HANDLES: Table<usize> = Table::new();
static TENSORS: Table<Dense> = Table::new();
static FILTERS: Table<Dense> = Table::new();
static CONVOLUTIONS: Table<Settings> = Table::new();
static ACTIVATIONS: Table<c_int> = Table::new();

#[derive(Clone, Copy, PartialEq, Eq)]
enum Written {
    Input,
    Filters,
    Output,
}

struct Problem {
    stream: usize,
    of: Type,
    /// Of the input, the filters and the output.
    dims: [Vec<usize>; 3],
    settings: Settings,
}

fn list(values: *const c_int, count: c_int, least: c_int) -> Result<Vec<usize>, c_int> {
    // SAFETY: The caller passes that many.
    let values = unsafe { std::slice::from_raw_parts(values, count as usize) };
    values.iter().map(|value| require(*value >= least, BAD_PARAM).map(|()| *value as usize)).collect()
}

fn dense(dtype: c_int, rank: c_int, dims: *const c_int) -> Result<(Type, Vec<usize>), c_int> {
    let of = [(0, Type::Float), (2, Type::Half), (9, Type::Brain)].into_iter().find(|(number, _)| *number == dtype);
    require((4..=5).contains(&rank), UNSUPPORTED).and_then(|()| Ok((of.ok_or(UNSUPPORTED)?.1, list(dims, rank, 1)?)))
}

impl Problem {
    fn new(handle: usize, [x, w, y]: [usize; 3], convolution: usize) -> Result<Self, c_int> {
        let get = |table: &Table<Dense>, descriptor| table.get(descriptor, BAD_PARAM)?.ok_or(BAD_PARAM);
        let [(of, x), (w_type, w), (y_type, y)] = [get(&TENSORS, x)?, get(&FILTERS, w)?, get(&TENSORS, y)?];
        let settings = CONVOLUTIONS.get(convolution, BAD_PARAM)?;
        require([x.len(), w.len(), y.len()] == [settings.axes.len() + 2; 3] && [w_type, y_type] == [of; 2], BAD_PARAM)?;
        require(
            x[0] == y[0] && y[1] == w[0] && x[1] == w[1] * settings.groups && w[0] % settings.groups == 0,
            BAD_PARAM,
        )?;
        for (at, [pad, stride, dilation]) in (2..).zip(&settings.axes) {
            let room = (x[at] + 2 * pad).checked_sub((w[at] - 1) * dilation + 1);
            require(room.map(|room| room / stride + 1) == Some(y[at]), BAD_PARAM)?;
        }
        // TF32, which the real library would use otherwise, is not modelled.
        require(of != Type::Float || settings.math == FMA_MATH, UNSUPPORTED)?;
        Ok(Self { stream: HANDLES.get(handle, BAD_PARAM)?, of, dims: [x, w, y], settings })
    }

    fn count(&self, operand: usize) -> usize {
        self.dims[operand].iter().product()
    }

    fn workspace_bytes(&self, written: Written, algorithm: c_int) -> Result<usize, c_int> {
        let is_unit = self.settings.axes.iter().all(|axis| axis[1..] == [1, 1]);
        let (count, unimplemented, fft, winograd) = match written {
            Written::Output => (8, 3, [4, 5], [6, 7]),
            Written::Input => (6, -1, [2, 3], [4, 5]),
            Written::Filters => (7, 4, [2, 6], [4, 5]),
        };
        require((0..count).contains(&algorithm), BAD_PARAM)?;
        require(
            algorithm != unimplemented && (is_unit || !(fft.contains(&algorithm) || winograd.contains(&algorithm))),
            UNSUPPORTED,
        )?;
        require(!winograd.contains(&algorithm) || self.dims[1][2..] == [3, 3], UNSUPPORTED)?;
        Ok(algorithm as usize * (self.count(2) + 1))
    }

    /// Calls `visit` with the indices of the input, the weight and the output of each product.
    fn each_product(&self, mut visit: impl FnMut([usize; 3])) {
        let [x, w, y] = &self.dims;
        let [inputs, taps, outputs] = [x, w, y].map(|dims| dims[2..].iter().product::<usize>());
        let under = |mut tap: usize, mut output: usize| {
            let (mut input, mut step) = (0, 1);
            for (at, [pad, stride, dilation]) in (2..x.len()).zip(&self.settings.axes).rev() {
                let place = (output % y[at] * stride + tap % w[at] * dilation)
                    .checked_sub(*pad)
                    .filter(|place| *place < x[at])?;
                (input, step, tap, output) = (input + place * step, step * x[at], tap / w[at], output / y[at]);
            }
            Some(input)
        };
        for tap in 0..taps {
            let pairs: Vec<_> = (0..outputs).filter_map(|output| Some((under(tap, output)?, output))).collect();
            for (plane, channel) in (0..y[0] * y[1]).flat_map(|plane| (0..w[1]).map(move |channel| (plane, channel))) {
                let (image, filter) = (plane / y[1], plane % y[1]);
                let source = image * x[1] + filter / (w[0] / self.settings.groups) * w[1] + channel;
                let weight = (filter * w[1] + channel) * taps + tap;
                pairs
                    .iter()
                    .for_each(|(input, output)| visit([source * inputs + input, weight, plane * outputs + output]));
            }
        }
    }

    /// `extra` are further operands, which `finish` is given with the sums.
    fn run(
        self,
        (written, algorithm): (Written, c_int),
        addresses: [usize; 3],
        (workspace, given_bytes): (usize, usize),
        extra: &[(usize, usize)],
        finish: impl FnOnce(&mut [f32], &[Vec<f32>]) + Send + 'static,
    ) -> Status {
        let needed = self.workspace_bytes(written, algorithm)?;
        require(given_bytes >= needed, BAD_PARAM)?;
        let [a, b, c] = [[1, 2, 0], [0, 2, 1], [0, 1, 2]][written as usize];
        let operand = |(address, count)| Operand { address, count, of: self.of };
        let inputs = [a, b]
            .map(|at| (addresses[at], self.count(at)))
            .into_iter()
            .chain(extra.iter().copied())
            .map(operand)
            .collect();
        let call = Call {
            stream: self.stream,
            algorithm,
            inputs,
            output: operand((addresses[c], self.count(c))),
            workspace: (workspace, needed),
        };
        call.enqueue([BAD_PARAM, EXECUTION_FAILED], move |inputs| {
            let mut sums = vec![0.0; self.count(c)];
            self.each_product(|at| sums[at[c]] += inputs[0][at[a]] * inputs[1][at[b]]);
            finish(&mut sums, &inputs[2..]);
            sums
        })
    }

    fn run_plain(
        self,
        how: (Written, c_int),
        scales: [&f32; 2],
        addresses: [usize; 3],
        workspace: (usize, usize),
    ) -> Status {
        require(scales == [&1.0, &0.0], UNSUPPORTED).and_then(|()| self.run(how, addresses, workspace, &[], |_, _| ()))
    }
}

fn in_context() -> Status {
    context::in_context().map_err(|_| EXECUTION_FAILED)
}

use context::always;

#[unsafe(no_mangle)]
extern "C" fn cudnnGetVersion() -> usize {
    90_100
}

#[unsafe(no_mangle)]
extern "C" fn cudnnGetErrorString(status: c_int) -> *const c_char {
    match status {
        BAD_PARAM => c"CUDNN_STATUS_BAD_PARAM",
        UNSUPPORTED => c"CUDNN_STATUS_NOT_SUPPORTED",
        _ => c"CUDNN_STATUS_EXECUTION_FAILED",
    }
    .as_ptr()
}

handles! { BAD_PARAM;
    HANDLES: in_context cudnnCreate, cudnnDestroy;
    TENSORS: always cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor;
    FILTERS: always cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor;
    CONVOLUTIONS: always cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor;
    ACTIVATIONS: always cudnnCreateActivationDescriptor, cudnnDestroyActivationDescriptor;
}

driver! {
    in_context fn cudnnSetStream(handle: usize, stream: usize) {
        HANDLES.change(handle, BAD_PARAM, |own| *own = stream)
    }

    always fn cudnnSetTensorNdDescriptor(tensor: usize, dtype: c_int, rank: c_int, dims: *const c_int, strides: *const c_int) {
        let (of, dims) = dense(dtype, rank, dims)?;
        require(list(strides, rank, 1)?.into_iter().eq((1..=dims.len()).map(|next| dims[next..].iter().product())), UNSUPPORTED)?;
        TENSORS.change(tensor, BAD_PARAM, |it| *it = Some((of, dims)))
    }

    always fn cudnnSetFilterNdDescriptor(filters: usize, dtype: c_int, format: c_int, rank: c_int, dims: *const c_int) {
        let described = require(format == 0, UNSUPPORTED).and(dense(dtype, rank, dims))?;
        FILTERS.change(filters, BAD_PARAM, |it| *it = Some(described))
    }

    always fn cudnnSetConvolutionNdDescriptor(
        convolution: usize, rank: c_int, pads: *const c_int, strides: *const c_int, dilations: *const c_int, mode: c_int, sums: c_int,
    ) {
        // Cross-correlation, summed in float32.
        require((2..=3).contains(&rank) && mode == 1 && sums == 0, UNSUPPORTED)?;
        let lists = [list(pads, rank, 0)?, list(strides, rank, 1)?, list(dilations, rank, 1)?];
        let axes = (0..rank as usize).map(|axis| lists.each_ref().map(|list| list[axis])).collect();
        CONVOLUTIONS.change(convolution, BAD_PARAM, |it| *it = Settings { axes, groups: 1, math: 0 })
    }

    always fn cudnnSetConvolutionGroupCount(convolution: usize, groups: c_int) {
        require(groups > 0, BAD_PARAM).and_then(|()| CONVOLUTIONS.change(convolution, BAD_PARAM, |it| it.groups = groups as usize))
    }

    always fn cudnnSetConvolutionMathType(convolution: usize, math: c_int) {
        CONVOLUTIONS.change(convolution, BAD_PARAM, |it| it.math = math)
    }

    always fn cudnnSetActivationDescriptor(activation: usize, mode: c_int, _nans: c_int, _ceiling: f64) {
        require(mode == 1 || mode == IDENTITY, UNSUPPORTED).and_then(|()| ACTIVATIONS.change(activation, BAD_PARAM, |it| *it = mode))
    }

    in_context fn cudnnGetConvolutionForwardWorkspaceSize(handle: usize, x: usize, w: usize, how: usize, y: usize, algorithm: c_int, bytes: Out<usize>) {
        bytes.set(Problem::new(handle, [x, w, y], how)?.workspace_bytes(Written::Output, algorithm)?)
    }

    in_context fn cudnnGetConvolutionBackwardDataWorkspaceSize(handle: usize, w: usize, y: usize, how: usize, x: usize, algorithm: c_int, bytes: Out<usize>) {
        bytes.set(Problem::new(handle, [x, w, y], how)?.workspace_bytes(Written::Input, algorithm)?)
    }

    in_context fn cudnnGetConvolutionBackwardFilterWorkspaceSize(handle: usize, x: usize, y: usize, how: usize, w: usize, algorithm: c_int, bytes: Out<usize>) {
        bytes.set(Problem::new(handle, [x, w, y], how)?.workspace_bytes(Written::Filters, algorithm)?)
    }

    in_context fn cudnnConvolutionForward(
        handle: usize, alpha: &f32, x: usize, input: usize, w: usize, filters: usize, how: usize, algorithm: c_int,
        workspace: usize, bytes: usize, beta: &f32, y: usize, output: usize,
    ) {
        Problem::new(handle, [x, w, y], how)?.run_plain((Written::Output, algorithm), [alpha, beta], [input, filters, output], (workspace, bytes))
    }

    in_context fn cudnnConvolutionBackwardData(
        handle: usize, alpha: &f32, w: usize, filters: usize, y: usize, output: usize, how: usize, algorithm: c_int,
        workspace: usize, bytes: usize, beta: &f32, x: usize, input: usize,
    ) {
        Problem::new(handle, [x, w, y], how)?.run_plain((Written::Input, algorithm), [alpha, beta], [input, filters, output], (workspace, bytes))
    }

    in_context fn cudnnConvolutionBackwardFilter(
        handle: usize, alpha: &f32, x: usize, input: usize, y: usize, output: usize, how: usize, algorithm: c_int,
        workspace: usize, bytes: usize, beta: &f32, w: usize, filters: usize,
    ) {
        Problem::new(handle, [x, w, y], how)?.run_plain((Written::Filters, algorithm), [alpha, beta], [input, filters, output], (workspace, bytes))
    }

    in_context fn cudnnConvolutionBiasActivationForward(
        handle: usize, scale: &f32, x: usize, input: usize, w: usize, filters: usize, how: usize, algorithm: c_int,
        workspace: usize, bytes: usize, side_scale: &f32, z: usize, side: usize, b: usize, bias: usize, activation: usize,
        y: usize, output: usize,
    ) {
        let (problem, activation) = (Problem::new(handle, [x, w, y], how)?, ACTIVATIONS.get(activation, BAD_PARAM)?);
        let (channels, size) = (problem.dims[2][1], problem.dims[2][2..].iter().product::<usize>());
        let bias_dims = (0..problem.dims[2].len()).map(|at| if at == 1 { channels } else { 1 }).collect();
        require(TENSORS.get(z, BAD_PARAM)? == TENSORS.get(y, BAD_PARAM)? && TENSORS.get(b, BAD_PARAM)? == Some((problem.of, bias_dims)), BAD_PARAM)?;
        require(activation != IDENTITY || algorithm == PRECOMPUTED_GEMM, UNSUPPORTED)?;
        let (extra, scale, side_scale) = ([(bias, channels), (side, problem.count(2))], *scale, *side_scale);
        problem.run((Written::Output, algorithm), [input, filters, output], (workspace, bytes), &extra, move |sums, extra| {
            for (at, sum) in sums.iter_mut().enumerate() {
                *sum = scale * *sum + side_scale * extra[1][at] + extra[0][at / size % channels];
                *sum = if activation == IDENTITY { *sum } else { sum.max(0.0) };
            }
        })
    }
}
