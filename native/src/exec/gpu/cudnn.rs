//! Convolutions by cuDNN.

use super::libraries;
use crate::alloc::Stream;
use crate::cuda::Gpu;
use crate::cuda::Handle;
use crate::exec::problem::{Axis, Candidate, Convolution, Kind, Operands, Precision};
use anyhow::{Result, anyhow, ensure};
use cudarc::cudnn::sys::{
    self, cudnnConvolutionBwdDataAlgo_t as Data, cudnnConvolutionBwdFilterAlgo_t as Filter,
    cudnnConvolutionFwdAlgo_t as Forward,
};
use std::ffi::{CStr, c_void};
use std::rc::Rc;
use std::sync::Arc;

pub(super) const REQUIRED: [&str; 8] = [
    "cudnnGetVersion",
    "cudnnGetConvolutionForwardWorkspaceSize",
    "cudnnGetConvolutionBackwardDataWorkspaceSize",
    "cudnnGetConvolutionBackwardFilterWorkspaceSize",
    "cudnnConvolutionForward",
    "cudnnConvolutionBackwardData",
    "cudnnConvolutionBackwardFilter",
    "cudnnConvolutionBiasActivationForward",
];

/// It needs an `unsafe` block, as the function does.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            sys::cudnnStatus_t::CUDNN_STATUS_SUCCESS => Ok(()),
            status => Err(anyhow!("{}: {}", stringify!($function), CStr::from_ptr(sys::cudnnGetErrorString(status)).to_string_lossy())),
        }
    };
}

#[derive(Clone, Copy)]
enum Algorithm {
    Forward(Forward),
    Data(Data),
    Filter(Filter),
}

fn algorithms(kind: Kind) -> Vec<(&'static str, Algorithm)> {
    let forward = [
        ("implicit-precomp-gemm", Forward::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM),
        ("implicit-gemm", Forward::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM),
        ("gemm", Forward::CUDNN_CONVOLUTION_FWD_ALGO_GEMM),
        ("direct", Forward::CUDNN_CONVOLUTION_FWD_ALGO_DIRECT),
        ("fft", Forward::CUDNN_CONVOLUTION_FWD_ALGO_FFT),
        ("fft-tiling", Forward::CUDNN_CONVOLUTION_FWD_ALGO_FFT_TILING),
        ("winograd", Forward::CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD),
        ("winograd-nonfused", Forward::CUDNN_CONVOLUTION_FWD_ALGO_WINOGRAD_NONFUSED),
    ];
    let data = [
        ("algo-1", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_1),
        ("algo-0", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_0),
        ("fft", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT),
        ("fft-tiling", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_FFT_TILING),
        ("winograd", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD),
        ("winograd-nonfused", Data::CUDNN_CONVOLUTION_BWD_DATA_ALGO_WINOGRAD_NONFUSED),
    ];
    let filter = [
        ("algo-1", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1),
        ("algo-0", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0),
        ("algo-3", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_3),
        ("fft", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT),
        ("fft-tiling", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_FFT_TILING),
        ("winograd", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD),
        ("winograd-nonfused", Filter::CUDNN_CONVOLUTION_BWD_FILTER_ALGO_WINOGRAD_NONFUSED),
    ];
    match kind {
        // cuDNN documents that only this one may go without an activation.
        Kind::Fused { has_relu: false, .. } => vec![(forward[0].0, Algorithm::Forward(forward[0].1))],
        Kind::Forward | Kind::Fused { .. } => forward.map(|(name, id)| (name, Algorithm::Forward(id))).into(),
        Kind::BackwardData => data.map(|(name, id)| (name, Algorithm::Data(id))).into(),
        Kind::BackwardFilter => filter.map(|(name, id)| (name, Algorithm::Filter(id))).into(),
    }
}

pub(super) struct Cudnn {
    pub(super) version: String,
    handle: Handle<sys::cudnnContext>,
}

/// One problem, in cuDNN's terms.
struct Described {
    kind: Kind,
    input: Handle<sys::cudnnTensorStruct>,
    filters: Handle<sys::cudnnFilterStruct>,
    output: Handle<sys::cudnnTensorStruct>,
    bias: Handle<sys::cudnnTensorStruct>,
    convolution: Handle<sys::cudnnConvolutionStruct>,
    activation: Handle<sys::cudnnActivationStruct>,
    cudnn: Rc<Cudnn>,
}

impl Cudnn {
    pub(super) fn new(gpu: &Arc<Gpu>, stream: Stream) -> Result<Self> {
        let (version, _) = libraries::cudnn()?;
        // SAFETY: The functions make and destroy a handle, and the stream is this GPU's.
        unsafe {
            let handle = Handle::new(gpu, |handle| call!(cudnnCreate(handle)), sys::cudnnDestroy)?;
            gpu.in_context(|| call!(cudnnSetStream(handle.raw(), stream.0 as _)))?;
            Ok(Self { version, handle })
        }
    }

    pub(super) fn candidates(self: &Rc<Self>, shape: &Convolution, precision: Precision) -> Result<Vec<Candidate>> {
        let described = Rc::new(self.describe(shape, precision)?);
        let candidate = |(name, algorithm)| {
            let (name, described) = (format!("cudnn-{name}"), described.clone());
            match described.scratch_bytes(algorithm) {
                Ok(bytes) => Candidate::new(name, bytes, move |operands| described.launch(algorithm, bytes, operands)),
                Err(refusal) => Candidate { name, scratch_bytes: 0, launch: Err(refusal.to_string()) },
            }
        };
        Ok(algorithms(shape.kind).into_iter().map(candidate).collect())
    }

    fn describe(self: &Rc<Self>, shape: &Convolution, precision: Precision) -> Result<Described> {
        use sys::{cudnnActivationMode_t as Activation, cudnnDataType_t as Type, cudnnMathType_t as Math};
        let (gpu, axes) = (self.handle.gpu(), shape.window.axes());
        ensure!(axes.iter().all(|axis| axis.before == axis.after), "cuDNN pads both ends alike");
        let list = |outer: &[usize], side: fn(&Axis) -> usize| -> Result<Vec<i32>> {
            let sizes: Vec<usize> = outer.iter().copied().chain(axes.iter().map(side)).collect();
            let count = sizes.iter().fold(1usize, |count, size| count.saturating_mul(*size));
            ensure!(outer.is_empty() || i32::try_from(count).is_ok(), "cuDNN takes at most 2^31 elements");
            sizes.into_iter().map(|size| Ok(size.try_into()?)).collect()
        };
        // By default, newer cards would round float32 inputs to TF32.
        let (dtype, math) = match precision {
            Precision::F32 => (Type::CUDNN_DATA_FLOAT, Math::CUDNN_FMA_MATH),
            Precision::F16 => (Type::CUDNN_DATA_HALF, Math::CUDNN_TENSOR_OP_MATH),
            Precision::Bf16 => (Type::CUDNN_DATA_BFLOAT16, Math::CUDNN_TENSOR_OP_MATH),
        };
        let rank = axes.len() as i32 + 2;
        // SAFETY: Each handle is made and destroyed by a pair of functions, and each list is as long as it is said to be.
        unsafe {
            let tensor = |dims: Vec<i32>| {
                let strides: Vec<i32> = (1..=dims.len()).map(|next| dims[next..].iter().product()).collect();
                let tensor =
                    Handle::new(gpu, |it| call!(cudnnCreateTensorDescriptor(it)), sys::cudnnDestroyTensorDescriptor)?;
                call!(cudnnSetTensorNdDescriptor(tensor.raw(), dtype, rank, dims.as_ptr(), strides.as_ptr()))
                    .map(|()| tensor)
            };
            let filters =
                Handle::new(gpu, |it| call!(cudnnCreateFilterDescriptor(it)), sys::cudnnDestroyFilterDescriptor)?;
            let dims = list(&[shape.filters, shape.channels / shape.groups], |axis| axis.kernel)?;
            call!(cudnnSetFilterNdDescriptor(
                filters.raw(),
                dtype,
                sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW,
                rank,
                dims.as_ptr()
            ))?;

            let convolution = Handle::new(
                gpu,
                |it| call!(cudnnCreateConvolutionDescriptor(it)),
                sys::cudnnDestroyConvolutionDescriptor,
            )?;
            let (pads, strides, dilations) =
                (list(&[], |axis| axis.before)?, list(&[], |axis| axis.stride)?, list(&[], |axis| axis.dilation)?);
            let (raw, mode) = (convolution.raw(), sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION);
            call!(cudnnSetConvolutionNdDescriptor(
                raw,
                rank - 2,
                pads.as_ptr(),
                strides.as_ptr(),
                dilations.as_ptr(),
                mode,
                Type::CUDNN_DATA_FLOAT
            ))?;
            call!(cudnnSetConvolutionGroupCount(raw, shape.groups.try_into()?))?;
            call!(cudnnSetConvolutionMathType(raw, math))?;

            let activation = Handle::new(
                gpu,
                |it| call!(cudnnCreateActivationDescriptor(it)),
                sys::cudnnDestroyActivationDescriptor,
            )?;
            let has_relu = matches!(shape.kind, Kind::Fused { has_relu: true, .. });
            let mode = if has_relu { Activation::CUDNN_ACTIVATION_RELU } else { Activation::CUDNN_ACTIVATION_IDENTITY };
            call!(cudnnSetActivationDescriptor(
                activation.raw(),
                mode,
                sys::cudnnNanPropagation_t::CUDNN_NOT_PROPAGATE_NAN,
                0.0
            ))?;
            Ok(Described {
                kind: shape.kind,
                input: tensor(list(&[shape.batch, shape.channels], |axis| axis.input)?)?,
                output: tensor(list(&[shape.batch, shape.filters], |axis| axis.output)?)?,
                bias: tensor(list(&[1, shape.filters], |_| 1)?)?,
                filters,
                convolution,
                activation,
                cudnn: self.clone(),
            })
        }
    }
}

impl Described {
    fn scratch_bytes(&self, algorithm: Algorithm) -> Result<usize> {
        let (cudnn, how, mut bytes) = (self.cudnn.handle.raw(), self.convolution.raw(), 0);
        let (x, w, y) = (self.input.raw(), self.filters.raw(), self.output.raw());
        // SAFETY: The handles are alive, and the pointer is to a local.
        self.input.gpu().in_context(|| unsafe {
            match algorithm {
                Algorithm::Forward(id) => {
                    call!(cudnnGetConvolutionForwardWorkspaceSize(cudnn, x, w, how, y, id, &mut bytes))
                }
                Algorithm::Data(id) => {
                    call!(cudnnGetConvolutionBackwardDataWorkspaceSize(cudnn, w, y, how, x, id, &mut bytes))
                }
                Algorithm::Filter(id) => {
                    call!(cudnnGetConvolutionBackwardFilterWorkspaceSize(cudnn, x, y, how, w, id, &mut bytes))
                }
            }
        })?;
        Ok(bytes)
    }

    fn launch(&self, algorithm: Algorithm, bytes: usize, at: &Operands) -> Result<()> {
        let (cudnn, how, scratch) = (self.cudnn.handle.raw(), self.convolution.raw(), at.scratch() as *mut c_void);
        let (x, w, y) = (self.input.raw(), self.filters.raw(), self.output.raw());
        let [input, filters, output, bias, side] = std::array::from_fn(|operand| at.address(operand) as *mut c_void);
        let scales: [f32; 2] =
            if let Kind::Fused { scale, side_scale, .. } = self.kind { [scale, side_scale] } else { [1.0, 0.0] };
        let [alpha, beta] = scales.each_ref().map(|scale| std::ptr::from_ref(scale).cast::<c_void>());
        // SAFETY: The operands are those that were described, the scratch has its bytes, and the scales are locals.
        self.input.gpu().in_context(|| unsafe {
            match (algorithm, self.kind) {
                (Algorithm::Forward(id), Kind::Fused { .. }) => {
                    let (b, activation) = (self.bias.raw(), self.activation.raw());
                    call!(cudnnConvolutionBiasActivationForward(
                        cudnn, alpha, x, input, w, filters, how, id, scratch, bytes, beta, y, side, b, bias,
                        activation, y, output
                    ))
                }
                (Algorithm::Forward(id), _) => {
                    call!(cudnnConvolutionForward(
                        cudnn, alpha, x, input, w, filters, how, id, scratch, bytes, beta, y, output
                    ))
                }
                (Algorithm::Data(id), _) => {
                    call!(cudnnConvolutionBackwardData(
                        cudnn, alpha, w, filters, y, output, how, id, scratch, bytes, beta, x, input
                    ))
                }
                (Algorithm::Filter(id), _) => {
                    call!(cudnnConvolutionBackwardFilter(
                        cudnn, alpha, x, input, y, output, how, id, scratch, bytes, beta, w, filters
                    ))
                }
            }
        })
    }
}
