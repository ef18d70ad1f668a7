//! The functions that the hook calls. `native/hook/highwater_hook/pytorch/tracker.py` wraps each of them.

use crate::device::TrackedBlock;
use crate::json::{self, BlockList};
use crate::settings::{PyObject, Settings};
use crate::tables::NO_ROW;
use crate::tracker::{self, DeviceName};
use crate::{hooks, window};
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;

/// The error number for a failure that has none of its own.
const EIO: c_int = 5;

unsafe extern "C" {
    fn PyUnicode_FromStringAndSize(text: *const u8, bytes: usize) -> PyObject;
}

#[repr(C)]
#[derive(Default)]
struct TrackerStatus {
    cpu_live_bytes: u64,
    cpu_peak_bytes: u64,
    /// These two are of the GPU that has had the highest peak.
    gpu_peak_bytes: u64,
    gpu_events_since_peak: u64,
    window_events: u64,
    window_full_at_ns: u64,
}

/// The hook calls the functions that return a string with the interpreter's lock held.
fn python_string(text: &str) -> PyObject {
    // SAFETY: The text is UTF-8 of this length.
    unsafe { PyUnicode_FromStringAndSize(text.as_ptr(), text.len()) }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_start(settings: &Settings) {
    highwater_forget();
    tracker::start(*settings);
    hooks::install();
}

#[unsafe(no_mangle)]
extern "C" fn highwater_stop() {
    tracker::stop();
}

/// Forgets everything, so that one process can be recorded again.
#[unsafe(no_mangle)]
extern "C" fn highwater_forget() {
    window::close();
    tracker::lock().forget();
}

/// Adds a block that was live before the tracker started. `gpu` is negative for the CPU. `tensor` is PyTorch's number
/// for an element type followed by a shape, or is empty.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_add_older_block(gpu: i8, address: usize, bytes: u64, tensor: *const i64, count: usize) {
    let Some(settings) = tracker::running() else { return };
    let mut tracker = tracker::lock();
    let mut block = TrackedBlock { address, bytes, ..TrackedBlock::default() };
    if count > 0 {
        // SAFETY: The hook passes an array of this length.
        let row = unsafe { std::slice::from_raw_parts(tensor, count) };
        block.tensor = tracker.tensors.intern(row).unwrap_or(NO_ROW);
    }
    let name = if gpu < 0 { DeviceName::Cpu } else { DeviceName::Cuda(gpu) };
    tracker.device(name, settings).add_older(block);
}

/// The function that an allocator outside PyTorch's libraries calls in place of the one with this symbol, or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_memory_replacement(symbol: *const c_char) -> *const () {
    // SAFETY: The hook passes a C string.
    hooks::memory_replacement(unsafe { CStr::from_ptr(symbol) }).unwrap_or(std::ptr::null())
}

/// Forgets all that has happened so far, but for the blocks that are live.
#[unsafe(no_mangle)]
extern "C" fn highwater_restart() {
    window::close();
    let mut tracker = tracker::lock();
    tracker.devices.retain(|name, _| *name == DeviceName::Cpu);
    for device in tracker.devices.values_mut() {
        device.restart();
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_status() -> TrackerStatus {
    let mut status = TrackerStatus {
        window_events: window::event_count(),
        window_full_at_ns: window::full_at_ns(),
        ..TrackerStatus::default()
    };
    for (name, device) in &tracker::lock().devices {
        if *name == DeviceName::Cpu {
            status.cpu_live_bytes = device.live_bytes;
            status.cpu_peak_bytes = device.peak_bytes;
        } else if device.peak_bytes > status.gpu_peak_bytes {
            status.gpu_peak_bytes = device.peak_bytes;
            status.gpu_events_since_peak = device.events_since_peak;
        }
    }
    status
}

/// A null name says that the module is gone.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_name_module(module: PyObject, name: *const c_char) {
    let stacks = &mut tracker::lock().stacks;
    stacks.modules.remove(&module);
    if name.is_null() {
        return;
    }
    // SAFETY: The hook passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    if let Some(number) = stacks.module_names.intern(&*name) {
        stacks.modules.insert(module, number);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_set_weights(addresses: *const usize, count: usize) {
    // SAFETY: The hook passes an array of this length.
    let addresses = unsafe { std::slice::from_raw_parts(addresses, count) };
    tracker::lock().weights = addresses.iter().copied().collect();
}

#[unsafe(no_mangle)]
extern "C" fn highwater_open_window(max_events: u64, events_per_op: u64) {
    window::open(max_events, events_per_op);
}

#[unsafe(no_mangle)]
extern "C" fn highwater_close_window() {
    window::close();
    hooks::open_ranges::on_window_closed();
}

#[unsafe(no_mangle)]
extern "C" fn highwater_window_modules() -> PyObject {
    let text = json::window_modules(&tracker::lock());
    python_string(&text)
}

#[unsafe(no_mangle)]
extern "C" fn highwater_growing_blocks() -> PyObject {
    let blocks = tracker::lock().growing_blocks();
    python_string(&json::growing_blocks(&blocks))
}

/// The calling thread's stack, by which the hook checks that the frames are read rightly.
#[unsafe(no_mangle)]
extern "C" fn highwater_current_stack(settings: &Settings) -> PyObject {
    let mut scratch = tracker::Tracker::default();
    let place = scratch.stacks.current_place(settings);
    python_string(&json::stack(&scratch, place.stack))
}

/// Returns 0, or the number of the error.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_write_blocks(path: *const c_char) -> c_int {
    // SAFETY: The hook passes a C string.
    let path = OsStr::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    match write_blocks(path) {
        Ok(()) => 0,
        Err(error) => error.raw_os_error().unwrap_or(EIO),
    }
}

/// The text is complete before the file is opened, so that the file is open for as short a time as can be.
fn write_blocks(path: &OsStr) -> io::Result<()> {
    let blocks = BlockList::of(&tracker::lock());
    std::fs::write(path, blocks.to_string())
}
