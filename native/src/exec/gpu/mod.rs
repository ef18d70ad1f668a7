//! A GPU as the executor's device: one stream, our own kernels, and NVIDIA's libraries where they are found.

mod cublaslt;
mod cudnn;
mod launch;
pub mod libraries;

pub use crate::cuda::Event;

use super::problem::{Candidate, Problem, Work};
use crate::alloc::{Allocation, PoolAllocator, Request, Stream};
use crate::cuda::driver::{self, call};
use crate::cuda::{CudaError, Events, Gpu, PinnedMemory};
use anyhow::Result;
use cudarc::driver::sys;
use highwater_core::graph::NodeId;
use std::rc::Rc;
use std::sync::Arc;

/// Beyond what the allocators need.
const REQUIRED: [&str; 11] = [
    "cuDriverGetVersion",
    "cuEventElapsedTime",
    "cuEventQuery",
    "cuLaunchKernel",
    "cuMemcpyDtoHAsync_v2",
    "cuMemcpyHtoDAsync_v2",
    "cuMemsetD8Async",
    "cuModuleGetFunction",
    "cuModuleLoadData",
    "cuModuleUnload",
    "cuStreamSynchronize",
];

pub struct GpuDevice {
    cudnn: Result<Rc<cudnn::Cudnn>, String>,
    cublaslt: Result<Rc<cublaslt::CublasLt>, String>,
    kernels: Rc<launch::Kernels>,
    events: Events,
    /// A pinned word, to which a kernel writes 1 more than its node's id if it meets an index that is out of range.
    fault: Allocation<Arc<PoolAllocator<PinnedMemory>>>,
    stream: Stream,
    gpu: Arc<Gpu>,
}

impl GpuDevice {
    pub fn open() -> Result<Rc<Self>> {
        let gpu = Gpu::open(0)?;
        driver::first_missing(&REQUIRED).map_or(Ok(()), |name| Err(CudaError::OldDriver(name)))?;
        let stream = gpu.create_stream()?;
        let reason = |error: anyhow::Error| format!("{error:#}");
        let device = Self {
            kernels: Rc::new(launch::Kernels::load(&gpu, stream)?),
            // cuDNN needs cuBLASLt, and finds it among what is loaded.
            cublaslt: cublaslt::CublasLt::new(&gpu, stream).map(Rc::new).map_err(reason),
            cudnn: cudnn::Cudnn::new(&gpu, stream).map(Rc::new).map_err(reason),
            events: Events::timed(&gpu, stream),
            fault: Allocation::new(Arc::new(gpu.pinned_allocator(2 << 20)), &Request::new(8).on(stream))?,
            stream,
            gpu,
        };
        device.take_bad_lookup();
        Ok(Rc::new(device))
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    pub fn stream(&self) -> Stream {
        self.stream
    }

    /// The driver and each library: its version, or why it cannot be used.
    pub fn versions(&self) -> [(&'static str, Result<String, String>); 3] {
        let mut version = 0;
        // SAFETY: The pointer is to a local.
        let driver = unsafe { call!(cuDriverGetVersion(&mut version)) }.map_err(|error| error.to_string());
        [
            ("CUDA driver", driver.map(|()| format!("{}.{}", version / 1000, version % 1000 / 10))),
            ("cuDNN", self.cudnn.as_ref().map(|cudnn| cudnn.version.clone()).map_err(String::clone)),
            ("cuBLASLt", self.cublaslt.as_ref().map(|cublaslt| cublaslt.version.clone()).map_err(String::clone)),
        ]
    }

    /// The likeliest to be fast comes first, and our own plain kernel last.
    pub(crate) fn candidates(&self, problem: &Problem) -> Vec<Candidate> {
        let (library, offered) = match (problem.work, &self.cudnn, &self.cublaslt) {
            (Work::Convolution(shape), Ok(cudnn), _) => ("cudnn", cudnn.candidates(&shape, problem.precision)),
            (Work::MatMul(shape), _, Ok(cublaslt)) => ("cublaslt", cublaslt.candidates(&shape, problem.precision)),
            _ => ("", Ok(Vec::new())),
        };
        let refused =
            |error| vec![Candidate { name: library.to_owned(), scratch_bytes: 0, launch: Err(format!("{error:#}")) }];
        let (mut candidates, kernels, problem) = (offered.unwrap_or_else(refused), self.kernels.clone(), *problem);
        candidates.push(Candidate::new("plain", 0, move |operands| kernels.plain(&problem, operands)));
        candidates
    }

    /// An event at the end of what the stream has now.
    pub fn mark(&self) -> Result<Event> {
        Ok(self.events.record()?)
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: The stream is this GPU's.
        Ok(self.gpu.in_context(|| unsafe { call!(cuStreamSynchronize(self.raw_stream())) })?)
    }

    /// # Safety
    /// One address must be pinned and the other on the GPU, and both must have these bytes until the copy is done.
    pub(crate) unsafe fn copy(&self, to: u64, from: u64, bytes: u64, is_to_gpu: bool) -> Result<()> {
        // SAFETY: As the caller says.
        Ok(self.gpu.in_context(|| unsafe {
            match is_to_gpu {
                true => call!(cuMemcpyHtoDAsync_v2(to, from as _, bytes as usize, self.raw_stream())),
                false => call!(cuMemcpyDtoHAsync_v2(to as _, from, bytes as usize, self.raw_stream())),
            }
        })?)
    }

    /// # Safety
    /// The GPU's memory must have these bytes until the stream has set them.
    pub(crate) unsafe fn fill(&self, address: u64, bytes: u64, value: u8) -> Result<()> {
        // SAFETY: As the caller says.
        Ok(self
            .gpu
            .in_context(|| unsafe { call!(cuMemsetD8Async(address, value, bytes as usize, self.raw_stream())) })?)
    }

    /// The stream must be idle.
    pub(super) fn take_bad_lookup(&self) -> Option<NodeId> {
        // SAFETY: The word is ours, and no kernel is running.
        let word = unsafe { (self.fault.address() as *mut u64).replace(0) };
        word.checked_sub(1).map(|node| NodeId(node as u32))
    }

    fn raw_stream(&self) -> sys::CUstream {
        self.stream.0 as _
    }
}
