//! Reports each block as PyTorch's own allocator does. That is how it gets its source line, its module and its shape.

use crate::counters_of;
use crate::gpu_allocator::rounded_bytes;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

const CUDA_DEVICE_TYPE: i8 = 1;

/// PyTorch's `c10::Device`.
#[repr(C)]
struct TorchDevice {
    kind: i8,
    index: i8,
}

/// `c10::reportMemoryUsageToProfiler`. The size is negative for a free.
type ReportChange = extern "C" fn(address: *mut c_void, bytes: i64, allocated: u64, reserved: u64, device: TorchDevice);
/// `c10::reportOutOfMemoryToProfiler`.
type ReportFailure = extern "C" fn(bytes: i64, allocated: u64, reserved: u64, device: TorchDevice);

static REPORT_CHANGE: OnceLock<ReportChange> = OnceLock::new();
static REPORT_FAILURE: OnceLock<ReportFailure> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn highwater_torch_report_to(report_change: ReportChange, report_failure: ReportFailure) {
    REPORT_CHANGE.get_or_init(|| report_change);
    REPORT_FAILURE.get_or_init(|| report_failure);
}

pub(super) fn report_allocation(address: *mut c_void, bytes: usize, device: c_int) {
    report_change(address, rounded_bytes(bytes as u64) as i64, device);
}

pub(super) fn report_free(address: *mut c_void, bytes: usize, device: c_int) {
    report_change(address, -(rounded_bytes(bytes as u64) as i64), device);
}

fn report_change(address: *mut c_void, bytes: i64, device: c_int) {
    let Some(report) = REPORT_CHANGE.get() else { return };
    if address.is_null() {
        return;
    }
    let counters = counters_of(device);
    // A free is reported before it is counted.
    let allocated_bytes = counters.allocated_bytes.current.saturating_add_signed(bytes.min(0));
    report(address, bytes, allocated_bytes, counters.reserved_bytes.current, torch_device(device));
}

pub(super) fn report_failure(bytes: usize, device: c_int) {
    let Some(report) = REPORT_FAILURE.get() else { return };
    let counters = counters_of(device);
    report(bytes as i64, counters.allocated_bytes.current, counters.reserved_bytes.current, torch_device(device));
}

fn torch_device(device: c_int) -> TorchDevice {
    TorchDevice { kind: CUDA_DEVICE_TYPE, index: device as i8 }
}
