//! The entry points for PyTorch's `CUDAPluggableAllocator`.

mod pools;
mod profiler;

use crate::errors::{self, catch_failure};
use crate::gpu_allocator::GpuAllocator;
use crate::{allocate, on_every_gpu};
use highwater_device::alloc::AllocError;
use std::ffi::{CStr, c_char, c_int, c_void};

/// `CUDAPluggableAllocator::cacheInfo`, which only raises an error.
const CACHE_INFO: &CStr = c"_ZN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator9cacheInfoEaPm";

unsafe extern "C-unwind" {
    /// Throws a C++ exception. It is defined in `raise.cpp`.
    fn highwater_raise(message: *const c_char, is_out_of_memory: bool) -> !;
}

unsafe extern "C" {
    /// It is defined in `objects.cpp`.
    fn highwater_override_method(method_symbol: *const c_char, replacement: *const ()) -> bool;
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn highwater_torch_allocate(bytes: usize, device: c_int, stream: *mut c_void) -> *mut c_void {
    let result = catch_failure(|| {
        let pool = pools::chosen_for(device, stream)?;
        let result = allocate(bytes, device, stream, pool);
        // The failure is reported before the callback that saves the recording runs.
        match result {
            Ok(address) => profiler::report_allocation(address, bytes, device),
            Err(AllocError::OutOfMemory(_)) => profiler::report_failure(bytes, device),
            Err(_) => {}
        }
        result
    });
    match result {
        Ok(address) => address,
        // SAFETY: The message is a C string. This frame has nothing to drop, and PyTorch catches the exception.
        Err(failure) => unsafe { highwater_raise(errors::last_error(), failure.is_out_of_memory) },
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_torch_free(address: *mut c_void, bytes: usize, device: c_int, _stream: *mut c_void) {
    // Once the block is free, another thread may be given its address.
    profiler::report_free(address, bytes, device);
    on_every_gpu(|allocator| allocator.free(address as u64));
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn highwater_torch_refuse_pool() {
    let message = c"This allocator was set up without private pools, which CUDA graphs need";
    let is_out_of_memory = false;
    // SAFETY: The message is a C string. This frame has nothing to drop, and PyTorch catches the exception.
    unsafe { highwater_raise(message.as_ptr(), is_out_of_memory) }
}

/// With `cudnn.benchmark`, PyTorch asks this for the largest workspace that is worth trying.
extern "C" fn cache_info(_allocator: *mut c_void, device: i8, largest_bytes: &mut usize) {
    if let Ok(bytes) = catch_failure(|| GpuAllocator::open(device.into())?.largest_available_bytes()) {
        *largest_bytes = (*largest_bytes).max(bytes as usize);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_torch_answer_cache_info() -> c_int {
    // SAFETY: The symbol spells out the method's parameters, which `cache_info` has after the object itself.
    let is_overridden = unsafe { highwater_override_method(CACHE_INFO.as_ptr(), cache_info as *const ()) };
    if is_overridden { 0 } else { -1 }
}
