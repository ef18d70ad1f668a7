//! The allocator's C interface. `include/highwater_allocator.h` describes each function and its safety conditions.
#![cfg(unix)]

mod blocks;
mod errors;
mod gpu_allocator;
mod history;
mod ledger;
mod memory;
mod private_pool;
mod torch;

use errors::{catch_failure, device_error};
use gpu_allocator::GpuAllocator;
use highwater_device::alloc::AllocError;
use ledger::Counters;
use private_pool::PoolId;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};

const DEFAULT_STREAM: *mut c_void = null_mut();

/// The header's `highwater_stats`.
#[repr(C)]
struct CStats {
    requested_bytes: u64,
    allocated_bytes: u64,
    reserved_bytes: u64,
    peak_requested_bytes: u64,
    peak_allocated_bytes: u64,
    peak_reserved_bytes: u64,
}

/// Ignores poisoning, because a panic is reported as a failed call and the program may go on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn allocate(bytes: usize, device: c_int, stream: *mut c_void, pool: Option<PoolId>) -> Result<*mut c_void, AllocError> {
    if bytes == 0 {
        return Ok(null_mut());
    }
    let address = GpuAllocator::open(device)?.allocate(bytes as u64, stream, pool)?;
    Ok(address as *mut c_void)
}

/// Every counter is 0 for a GPU that is not open.
fn counters_of(device: c_int) -> Counters {
    GpuAllocator::if_open(device).map(|allocator| allocator.ledger.counters()).unwrap_or_default()
}

/// Calls `action` for each GPU that is open, until it fails. The failure is kept as the thread's last error.
fn on_every_gpu(action: impl Fn(&GpuAllocator) -> Result<(), AllocError>) {
    let _ = catch_failure(|| {
        for allocator in GpuAllocator::all_open() {
            action(allocator)?;
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_allocate(bytes: usize, device: c_int, stream: *mut c_void) -> *mut c_void {
    catch_failure(|| allocate(bytes, device, stream, None)).unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn highwater_free(address: *mut c_void, _bytes: usize, _device: c_int, _stream: *mut c_void) {
    on_every_gpu(|allocator| allocator.free(address as u64));
}

#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_record_stream(address: *mut c_void, stream: *mut c_void) {
    on_every_gpu(|allocator| allocator.record_stream(address as u64, stream));
}

#[unsafe(no_mangle)]
extern "C" fn highwater_empty_cache() {
    on_every_gpu(GpuAllocator::empty_cache);
}

#[unsafe(no_mangle)]
extern "C" fn highwater_last_error() -> *const c_char {
    errors::last_error()
}

#[unsafe(no_mangle)]
extern "C" fn highwater_get_stats(device: c_int, output: Option<&mut MaybeUninit<CStats>>) {
    let Some(output) = output else {
        return;
    };
    let Counters { requested_bytes, allocated_bytes, reserved_bytes, .. } = counters_of(device);
    output.write(CStats {
        requested_bytes: requested_bytes.current,
        allocated_bytes: allocated_bytes.current,
        reserved_bytes: reserved_bytes.current,
        peak_requested_bytes: requested_bytes.peak,
        peak_allocated_bytes: allocated_bytes.peak,
        peak_reserved_bytes: reserved_bytes.peak,
    });
}

#[unsafe(no_mangle)]
extern "C" fn highwater_get_counters(device: c_int, output: Option<&mut MaybeUninit<Counters>>) {
    if let Some(output) = output {
        output.write(counters_of(device));
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_reset_peaks(device: c_int) {
    if let Some(allocator) = GpuAllocator::if_open(device) {
        allocator.ledger.reset_peaks();
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_reset_totals(device: c_int) {
    if let Some(allocator) = GpuAllocator::if_open(device) {
        allocator.ledger.reset_totals();
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_start_recording(max_events: usize, on_out_of_memory: Option<extern "C" fn()>) {
    errors::set_out_of_memory_callback(on_out_of_memory);
    history::start(max_events);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_write_recording(path: *const c_char) -> c_int {
    // SAFETY: The caller passes a C string.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    match catch_failure(|| write_recording(path)) {
        Ok(()) => 0,
        Err(_) => -1,
    }
}

fn write_recording(path: &OsStr) -> Result<(), AllocError> {
    let Some(bytes) = history::encode() else {
        return Err(device_error("nothing has been recorded. Call highwater_start_recording first."));
    };
    std::fs::write(path, bytes).map_err(device_error)
}

#[unsafe(no_mangle)]
extern "C" fn highwater_cupy_allocate(_unused: *mut c_void, bytes: usize, device: c_int) -> *mut c_void {
    match catch_failure(|| allocate(bytes, device, DEFAULT_STREAM, None)) {
        Ok(address) => address,
        Err(_) => {
            // CuPy ignores a null result, so the user would never see the reason otherwise.
            errors::print_last_error();
            null_mut()
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_cupy_free(_unused: *mut c_void, address: *mut c_void, _device: c_int) {
    on_every_gpu(|allocator| allocator.free(address as u64));
}
