//! The calls of CUDA 13's runtime that PyTorch needs to hand out memory. Preloaded, they hide the real runtime's.

use crate::context::{always, primary};
use crate::control::CONTROL;
use crate::memory::{cuMemAlloc_v2, cuMemFree_v2, cuMemGetInfo_v2};
use crate::streams::*;
use crate::*;
use std::ffi::{c_char, c_int, c_uint, c_void};

/// The size of `cudaDeviceProp`, and where its memory and its major version are.
const PROPERTY_BYTES: usize = 1008;
const TOTAL_MEMORY_AT: usize = 288;
const MAJOR_AT: usize = 360;

/// The runtime's codes for what the driver refuses here are the driver's own.
macro_rules! through_driver {
    ($(fn $name:ident($($argument:ident: $type:ty),*) = $call:expr;)*) => {
        driver! {$(
            primary fn $name($($argument: $type),*) {
                // SAFETY: The caller has met the same conditions for the runtime's function.
                let code = unsafe { $call };
                require(code == 0, code)
            }
        )*}
    };
}

through_driver! {
    fn cudaMalloc(address: Out<usize>, bytes: usize) = cuMemAlloc_v2(address, bytes);
    fn cudaMemGetInfo(free: Out<usize>, total: Out<usize>) = cuMemGetInfo_v2(free, total);
    fn cudaStreamCreateWithPriority(stream: Out<usize>, flags: c_uint, _priority: c_int) = cuStreamCreate(stream, flags);
    fn cudaStreamSynchronize(stream: usize) = cuStreamSynchronize(stream);
    fn cudaStreamWaitEvent(stream: usize, event: usize, flags: c_uint) = cuStreamWaitEvent(stream, event, flags);
    fn cudaEventCreateWithFlags(event: Out<usize>, flags: c_uint) = cuEventCreate(event, flags);
    fn cudaEventRecord(event: usize, stream: usize) = cuEventRecord(event, stream);
    fn cudaEventQuery(event: usize) = cuEventQuery(event);
    fn cudaEventSynchronize(event: usize) = cuEventSynchronize(event);
    fn cudaEventDestroy(event: usize) = cuEventDestroy_v2(event);
}

driver! {
    primary fn cudaFree(address: usize) {
        // SAFETY: It takes no pointers.
        require(address == 0 || unsafe { cuMemFree_v2(address) } == 0, INVALID_VALUE)
    }

    primary fn cudaDeviceSynchronize() {
        finish_all()
    }

    primary fn cudaGetDeviceProperties(properties: Out<[u8; PROPERTY_BYTES]>, _device: c_int) {
        let (mut bytes, capacity) = ([0; PROPERTY_BYTES], CONTROL.lock().unwrap().capacity);
        bytes[..8].copy_from_slice(b"stand-in");
        bytes[TOTAL_MEMORY_AT..][..8].copy_from_slice(&capacity.to_ne_bytes());
        bytes[MAJOR_AT..][..4].copy_from_slice(&9i32.to_ne_bytes());
        properties.set(bytes)
    }

    always fn cudaGetDeviceCount(count: Out<c_int>) {
        count.set(1)
    }

    always fn cudaGetDevice(device: Out<c_int>) {
        device.set(0)
    }

    primary fn cudaSetDevice(device: c_int) {
        require(device == 0, INVALID_DEVICE)
    }

    always fn cudaDriverGetVersion(version: Out<c_int>) {
        version.set(13_000)
    }

    always fn cudaGetLastError() {
        Ok(())
    }

    always fn cudaDeviceGetStreamPriorityRange(least: Out<c_int>, greatest: Out<c_int>) {
        least.set(0).and(greatest.set(-1))
    }

    always fn cudaStreamIsCapturing(_stream: usize, status: Out<c_int>) {
        status.set(0)
    }

    always fn cudaThreadExchangeStreamCaptureMode(_mode: *mut c_int) {
        Ok(())
    }

    // PyTorch looks up many functions that it never calls here, and refuses a null.
    always fn cudaGetDriverEntryPointByVersion(name: *const c_char, function: Out<*mut c_void>, _version: c_uint, _flags: u64, found: Out<c_int>) {
        // SAFETY: The caller passes a C string.
        let symbol = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name) };
        function.set(if symbol.is_null() { unsupported as _ } else { symbol }).and(found.set(0))
    }

    always fn cuDevicePrimaryCtxGetState(_device: c_int, flags: Out<c_uint>, is_active: Out<c_int>) {
        flags.set(0).and(is_active.set(1))
    }
}

extern "C" fn unsupported() -> c_int {
    NOT_SUPPORTED
}
