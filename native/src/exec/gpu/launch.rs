//! Launches the kernels of `kernels.cu`, whose parameters are words in the order of its structs.

use super::GpuDevice;
use crate::alloc::{Region, Stream};
use crate::cuda::Gpu;
use crate::cuda::Handle;
use crate::cuda::driver::call;
use crate::exec::kernel::{Addresses, Arithmetic, Kernel};
use crate::exec::problem::{Axis, Convolution, Kind, MatMul, Operands, Problem, Window, Work};
use crate::exec::view::{Source, View};
use anyhow::{Context, Result, ensure};
use cudarc::driver::sys;
use highwater_core::graph::NodeId;
use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::io::Read;
use std::ptr::null_mut;
use std::sync::Arc;

/// The driver compiles it for the card that it finds, so no CUDA toolkit is needed.
const PTX: &[u8] = include_bytes!("../../../assets/kernels.ptx.gz");
const MAX_RANK: usize = 8;
const WARP: usize = 32;
const BLOCK: usize = 256;
/// More blocks than this for each multiprocessor only add work for the scheduler. The kernels loop over the rest.
const BLOCKS_EACH: usize = 16;

pub(super) struct Kernels {
    functions: RefCell<HashMap<&'static str, sys::CUfunction>>,
    module: Handle<sys::CUmod_st>,
    most_blocks: usize,
    stream: Stream,
}

#[derive(Default)]
struct Words(Vec<u64>);

impl Words {
    fn of(words: impl IntoIterator<Item = u64>) -> Self {
        Self(words.into_iter().collect())
    }

    fn sizes(mut self, sizes: impl IntoIterator<Item = usize>) -> Self {
        self.0.extend(sizes.into_iter().map(|size| size as u64));
        self
    }

    fn array(mut self, values: impl ExactSizeIterator<Item = i64>) -> Result<Self> {
        ensure!(values.len() <= MAX_RANK, "the GPU's kernels take at most {MAX_RANK} dimensions that cannot be merged");
        self.0.extend(values.map(|value| value as u64).chain([0; MAX_RANK]).take(MAX_RANK));
        Ok(self)
    }

    /// Their one shape, and then each view.
    fn views<'a>(self, views: impl IntoIterator<Item = &'a View>, at: Addresses) -> Result<Self> {
        let mut views = views.into_iter().peekable();
        let first = views.peek().context("a kernel has no view")?;
        let words = self.sizes([first.count(), first.dims().len()]).array(first.dims().iter().rev().copied())?;
        views.try_fold(words, |mut words, view| {
            words.0.extend(match view.source() {
                Source::Position => [0, 0],
                Source::Float(value) => [2, value.to_bits().into()],
                Source::Buffer(_, element) => [element as u64, at.of(view)],
            });
            words.0.push(view.offset() as u64);
            words.array(view.strides().iter().rev().copied())
        })
    }

    fn window(self, window: &Window) -> Self {
        let words = |Axis { input, output, kernel, stride, dilation, before, after }| {
            [input, output, kernel, stride, dilation, before, after]
        };
        self.sizes(window.0.into_iter().flat_map(words))
    }
}

impl Kernels {
    pub(super) fn load(gpu: &Arc<Gpu>, stream: Stream) -> Result<Self> {
        let (mut text, mut multiprocessors) = (Vec::new(), 0);
        flate2::read::GzDecoder::new(PTX).read_to_end(&mut text)?;
        let text = CString::new(text)?;
        let attribute = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        // SAFETY: The pointer is to a local, the text ends in a 0, and the functions load and unload a module.
        let module = unsafe {
            call!(cuDeviceGetAttribute(&mut multiprocessors, attribute, gpu.device))?;
            Handle::new(gpu, |module| call!(cuModuleLoadData(module, text.as_ptr().cast())), sys::cuModuleUnload)
        };
        let module = module.context("our kernels cannot be loaded; they need a driver for CUDA 12 or later")?;
        Ok(Self {
            functions: RefCell::default(),
            module,
            most_blocks: multiprocessors.max(1) as usize * BLOCKS_EACH,
            stream,
        })
    }

    /// # Safety
    /// The words must be the kernel's parameters, and the memory that they name must last until it has run.
    unsafe fn launch(&self, name: &'static str, threads: usize, words: &[u64]) -> Result<()> {
        let (blocks, mut bytes) = (self.blocks(threads), size_of_val(words));
        let mut parameters: [*mut c_void; 5] = [
            sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT as usize as _,
            words.as_ptr().cast_mut().cast(),
            sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT as usize as _,
            (&raw mut bytes).cast(),
            sys::CU_LAUNCH_PARAM_END_AS_INT as usize as _,
        ];
        // SAFETY: As the caller says. The driver copies the parameters before it returns.
        self.module.gpu().in_context(|| unsafe {
            let mut functions = self.functions.borrow_mut();
            let function = functions.entry(name).or_insert(null_mut());
            if function.is_null() {
                call!(cuModuleGetFunction(function, self.module.raw(), CString::new(name)?.as_ptr()))?;
            }
            let (blocks, stream, extra) = (blocks as u32, self.stream.0 as _, parameters.as_mut_ptr());
            Ok(call!(cuLaunchKernel(*function, blocks, 1, 1, BLOCK as u32, 1, 1, 0, stream, null_mut(), extra))?)
        })
    }

    fn blocks(&self, threads: usize) -> usize {
        threads.div_ceil(BLOCK).clamp(1, self.most_blocks)
    }

    pub(super) fn plain(&self, problem: &Problem, at: &Operands) -> Result<()> {
        let (name, words) = match problem.work {
            Work::Convolution(Convolution { kind, batch, channels, filters, groups, window }) => {
                let (kind, fusion) = match kind {
                    Kind::Forward => (0, [0; 3]),
                    Kind::BackwardData => (1, [0; 3]),
                    Kind::BackwardFilter => (2, [0; 3]),
                    Kind::Fused { scale, side_scale, has_relu } => {
                        (3, [scale.to_bits(), side_scale.to_bits(), has_relu.into()])
                    }
                };
                let words = Words::of((0..5).map(|operand| at.address(operand)));
                let words = words.sizes([problem.precision as usize, kind, batch, channels, filters, groups]);
                ("convolve", words.sizes(fusion.map(|word| word as usize)).window(&window))
            }
            Work::MatMul(shape @ MatMul { batch, rows, inner, columns, .. }) => {
                let words = Words::of([at.address(2)]).sizes([problem.precision as usize, batch, rows, inner, columns]);
                let factor = |words: Words, (side, strides)| words.sizes([at.address(side) as usize]).sizes(strides);
                ("multiply", shape.strides().into_iter().enumerate().fold(words, factor))
            }
        };
        // SAFETY: The operands have the problem's sizes.
        unsafe { self.launch(name, problem.counts()[problem.written()], &words.0) }
    }
}

impl GpuDevice {
    /// How many of a region's bytes are not `value`. It waits for the stream.
    ///
    /// # Safety
    /// The region must be on the GPU, and `counts` pinned memory with a float for each warp of the largest grid.
    pub(crate) unsafe fn count_others(&self, region: Region, value: u8, counts: u64) -> Result<u64> {
        // Several bytes for each thread keep the counts few.
        let threads = region.bytes as usize / 64;
        let warps = self.kernels.blocks(threads) * BLOCK / WARP;
        // SAFETY: As the caller says, and the counts are read once the kernel has written them.
        unsafe {
            self.kernels.launch("count_others", threads, &[counts, region.address, region.bytes, value.into()])?;
            self.synchronize()?;
            Ok(std::slice::from_raw_parts(counts as *const f32, warps).iter().map(|count| *count as u64).sum())
        }
    }

    /// Gives the name of what it launched.
    ///
    /// # Safety
    /// The addresses must be of buffers on the GPU with the shapes that the kernel was lowered for, until it has run.
    pub(in crate::exec) unsafe fn launch(&self, kernel: &Kernel, at: Addresses, node: NodeId) -> Result<&'static str> {
        let sizes = |view: &View| Vec::from_iter(view.dims().iter().map(|dim| *dim as usize));
        let (name, threads, words) = match kernel {
            Kernel::Map { scalar, views } if views[0].dims().len() > MAX_RANK => {
                return (0..views[0].dims()[0]).try_fold("", |_, index| {
                    let views = views.iter().map(|view| view.narrowed(0, index, 1, 1)?.without(0));
                    let part = Kernel::Map {
                        scalar: *scalar,
                        views: views.collect::<Option<_>>().context("a view is empty")?,
                    };
                    // SAFETY: It is a part of the same work.
                    unsafe { self.launch(&part, at, node) }
                });
            }
            Kernel::Map { scalar, views } => {
                let name = match Arithmetic::of(&views[1..]) {
                    Arithmetic::Float => "map_float",
                    Arithmetic::Integer => "map_integer",
                    Arithmetic::Double => "map_double",
                };
                let unused = View::integer(0);
                (
                    name,
                    views[0].count(),
                    Words::of([*scalar as u64]).views(views.iter().chain([&unused; 2]).take(4), at)?,
                )
            }
            Kernel::Sum { output, starts, terms, divisor } => {
                let words = Words::of([at.of(output), *divisor as u64]).views([starts], at)?.views([terms], at)?;
                ("sum", starts.count() * WARP, words)
            }
            Kernel::Softmax { output, input } => {
                let lines = input.count() / input.dims()[1] as usize;
                ("softmax", lines * WARP, Words::of([at.of(output), at.of(input)]).sizes(sizes(input)))
            }
            Kernel::Standardise { output, input, statistics, epsilon } => {
                let [means, scales] = statistics.each_ref().map(|view| view.as_ref().map_or(0, |view| at.of(view)));
                let (words, sizes) = (Words::of([at.of(output), at.of(input), means, scales]), sizes(input));
                ("standardise", sizes[0] * WARP, words.sizes([sizes[0], sizes[1], epsilon.to_bits() as usize]))
            }
            Kernel::Lookup { views, axes } => {
                let words = Words::of([self.fault.address(), u64::from(node.0) + 1, axes.len() as u64]);
                let words =
                    words.array(axes.iter().map(|(size, _)| *size))?.array(axes.iter().map(|(_, stride)| *stride))?;
                ("lookup", views[0].count(), words.views(views, at)?)
            }
            Kernel::Pool { output, input, window, pooling, winners: None } => {
                let words = Words::of([at.of(output), at.of(input)]).sizes([output.count(), *pooling as usize]);
                ("pool", output.count(), words.window(window))
            }
            _ => unreachable!("nodes with other kernels are placed on the host"),
        };
        // SAFETY: Views stay inside their buffers, which the caller vouches for.
        unsafe { self.kernels.launch(name, threads, &words.0) }.map(|()| name)
    }
}
