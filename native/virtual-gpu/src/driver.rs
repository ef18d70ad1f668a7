//! The CUDA driver, as PyTorch's expandable segments, its run-time compiler, Triton and our allocator use it.

use crate::card::{CARD, DRIVER_VERSION};
use crate::device_properties::MAX_THREADS_PER_BLOCK;
use crate::export::{In, NOT_SUPPORTED, OUT_OF_MEMORY, Out, SUCCESS, Status, create_handle, do_nothing, exported};
use crate::memory::{Owner, PAGE_BYTES, memory};
use crate::runtime::{self, REGISTERS_PER_THREAD};
use crate::{contexts, devices, streams, system, unsupported};
use std::ffi::{c_char, c_int, c_uint};

const INVALID_VALUE: Status = 1;
const NOT_FOUND: Status = 500;
/// A result of `cuGetProcAddress`.
const SYMBOL_NOT_FOUND: c_int = 1;

// Values of `CUfunction_attribute`.
const KERNEL_MAX_THREADS: c_int = 0;
const KERNEL_REGISTERS: c_int = 4;
const KERNEL_PTX_VERSION: c_int = 5;
const KERNEL_BINARY_VERSION: c_int = 6;

// Values of `CUpointer_attribute`.
const POINTER_DEVICE_ADDRESS: c_int = 3;
const POINTER_DEVICE_ORDINAL: c_int = 9;

/// The start of `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct AllocationProperties {
    kind: c_int,
    handle_types: c_int,
    location: Location,
}

/// `CUmemLocation`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Location {
    kind: c_int,
    device: c_int,
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub(crate) struct Access {
    location: Location,
    flags: c_int,
}

/// A value of `CUmemAccess_flags`.
const READ_AND_WRITE: u64 = 3;

/// A context's handle must not be null, so it is its device's ordinal plus this.
const FIRST_CONTEXT: usize = 1 << 12;
const NO_CONTEXT: usize = 0;

fn refuse_real_libraries() -> Status {
    if unsupported::is_called_by_real_library() { NOT_SUPPORTED } else { SUCCESS }
}

// Starting up.
exported! {
    fn cuInit() -> Status {
        contexts::start_driver();
        refuse_real_libraries()
    }

    // These tables are NVIDIA's private interface between its own libraries and its driver.
    fn cuGetExportTable(table: Out<usize>) -> Status {
        table.set(0);
        unsupported::is_called_by_real_library();
        NOT_SUPPORTED
    }

    fn cuDriverGetVersion(version: Out<c_int>) -> Status {
        version.set(DRIVER_VERSION);
        refuse_real_libraries()
    }

    fn cuGetProcAddress_v2(name: In<c_char>, function: Out<usize>, _version: c_int, _flags: u64, result: Out<c_int>) {
        let address = system::own_function(name.to_c_str());
        function.set(address.unwrap_or(0));
        result.set(if address.is_some() { SUCCESS } else { SYMBOL_NOT_FOUND });
    }

    fn cuGetProcAddress(name: In<c_char>, function: Out<usize>) -> Status {
        let Some(address) = system::own_function(name.to_c_str()) else {
            function.set(0);
            return NOT_FOUND;
        };
        function.set(address);
        SUCCESS
    }

    fn cuGetErrorString(_status: Status, text: Out<*const c_char>) {
        text.set(unsupported::last_message());
    }

    fn cuGetErrorName(_status: Status, text: Out<*const c_char>) {
        text.set(c"CUDA_ERROR_NOT_SUPPORTED".as_ptr());
    }
}

// The driver's log of errors, which stays empty.
do_nothing![cuLogsRegisterCallback, cuLogsUnregisterCallback, cuLogsCurrent];

exported! {
    fn cuLogsDumpToMemory(_position: usize, _buffer: usize, bytes: Out<usize>) {
        bytes.set(0);
    }
}

// Devices and contexts.
exported! {
    fn cuDeviceGetCount(count: Out<c_int>) -> Status {
        contexts::once_started(|| count.set(contexts::start_driver()))
    }

    fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Status {
        contexts::once_started(|| device.set(ordinal))
    }

    fn cuDeviceGetName(name: Out<u8>, buffer_bytes: c_int) -> Status {
        contexts::once_started(|| name.set_text(&CARD.properties.name, buffer_bytes))
    }

    fn cuDeviceGetAttribute(value: Out<c_int>, attribute: c_int) -> Status {
        contexts::once_started(|| value.set(CARD.properties.attribute(attribute)))
    }

    fn cuDeviceTotalMem_v2(bytes: Out<usize>) -> Status {
        contexts::once_started(|| bytes.set(CARD.properties.total_bytes))
    }

    fn cuDevicePrimaryCtxGetState(device: c_int, flags: Out<c_uint>, is_active: Out<c_int>) -> Status {
        contexts::once_started(|| {
            flags.set(0);
            is_active.set(contexts::exists(device).into());
        })
    }

    fn cuDevicePrimaryCtxRetain(context: Out<usize>, device: c_int) -> Status {
        contexts::once_started(|| {
            contexts::create(device);
            context.set(FIRST_CONTEXT + device as usize);
        })
    }

    fn cuCtxGetCurrent(context: Out<usize>) -> Status {
        let device = devices::current();
        let handle = if contexts::exists(device) { FIRST_CONTEXT + device as usize } else { NO_CONTEXT };
        contexts::once_started(|| context.set(handle))
    }

    fn cuCtxSetCurrent(context: usize) -> Status {
        devices::make_current(context.saturating_sub(FIRST_CONTEXT) as i32)
    }

    fn cuCtxPushCurrent_v2(context: usize) -> Status {
        devices::push(context.saturating_sub(FIRST_CONTEXT) as i32)
    }

    fn cuCtxPopCurrent_v2(context: Out<usize>) {
        context.set(FIRST_CONTEXT + devices::pop() as usize);
    }

    fn cuDeviceCanAccessPeer(can_access: Out<c_int>) {
        runtime::cudaDeviceCanAccessPeer(can_access);
    }

    fn cuCtxGetDevice(device: Out<c_int>) -> Status {
        contexts::once_started(|| device.set(devices::current()))
    }

    fn cuStreamIsCapturing(stream: usize, is_capturing: Out<c_uint>) {
        streams::cudaStreamIsCapturing(stream, is_capturing);
    }

    fn cuCtxGetLimit(limit: Out<usize>) {
        limit.set(0);
    }
}

do_nothing![cuCtxSetLimit, cuCtxSynchronize, cuStreamSynchronize, cuDevicePrimaryCtxRelease_v2];

// Streams and events.
create_handle![cuStreamCreate, cuEventCreate];
do_nothing![cuStreamDestroy_v2, cuStreamWaitEvent, cuEventRecord, cuEventQuery, cuEventSynchronize, cuEventDestroy_v2];

// Memory.
exported! {
    fn cuMemGetInfo_v2(free_bytes: Out<usize>, total_bytes: Out<usize>) {
        runtime::cudaMemGetInfo(free_bytes, total_bytes);
    }

    fn cuMemAlloc_v2(address: Out<usize>, bytes: usize) -> Status {
        runtime::allocate(&address, bytes, Owner::Device(devices::current()))
    }

    fn cuMemFree_v2(address: usize) {
        memory().free(address);
    }

    fn cuMemHostAlloc(address: Out<usize>, bytes: usize) -> Status {
        runtime::allocate(&address, bytes, Owner::PinnedHost)
    }

    fn cuMemFreeHost(address: usize) {
        memory().free(address);
    }

    fn cuMemAddressReserve(address: Out<usize>, bytes: usize) -> Status {
        runtime::allocate(&address, bytes, Owner::Reservation(devices::current()))
    }

    fn cuMemAddressFree(address: usize) {
        memory().free(address);
    }

    fn cuMemCreate(handle: Out<usize>, bytes: usize, properties: In<AllocationProperties>) -> Status {
        let Some(pages) = memory().create_pages(bytes, properties.first().location.device) else { return OUT_OF_MEMORY };
        handle.set(pages);
        SUCCESS
    }

    fn cuMemRelease(handle: usize) {
        memory().release_pages(handle);
    }

    fn cuMemUnmap(address: usize, bytes: usize) {
        memory().unmap(address, bytes);
    }

    fn cuMemMap(address: usize, _bytes: usize, _offset: usize, handle: usize) {
        memory().map(address, handle);
    }

    fn cuMemSetAccess(address: usize, bytes: usize, accesses: In<Access>, count: usize) {
        for access in accesses.to_vec(count) {
            memory().grant_access(address, bytes, access.location.device);
        }
    }

    fn cuMemGetAccess(flags: Out<u64>, location: In<Location>, address: usize) {
        flags.set(if memory().has_access(address, location.first().device) { READ_AND_WRITE } else { 0 });
    }

    fn cuMemGetAllocationGranularity(bytes: Out<usize>) {
        bytes.set(PAGE_BYTES);
    }

    fn cuPointerGetAttribute(value: Out<u8>, attribute: c_int, address: usize) -> Status {
        let device = match memory().owner_of(address) {
            Some(Owner::Device(device) | Owner::Reservation(device)) => device,
            Some(Owner::PinnedHost) => 0,
            None => return INVALID_VALUE,
        };
        match attribute {
            POINTER_DEVICE_ADDRESS => value.set_all(&address.to_ne_bytes()),
            POINTER_DEVICE_ORDINAL => value.set_all(&device.to_ne_bytes()),
            _ => return unsupported::refuse(&format!("cuPointerGetAttribute (attribute {attribute})")),
        }
        SUCCESS
    }
}

// Kernels.
create_handle![
    cuModuleLoad,
    cuModuleLoadData,
    cuModuleLoadDataEx,
    cuModuleGetFunction,
    cuLibraryLoadData,
    cuLibraryGetKernel,
];

do_nothing![
    cuModuleUnload,
    cuLibraryUnload,
    cuFuncSetAttribute,
    cuFuncSetCacheConfig,
    cuLaunchCooperativeKernel,
    cuTensorMapEncodeTiled,
    cuTensorMapEncodeIm2col,
];

exported! {
    fn cuLaunchKernel() {
        memory().note_work();
    }

    fn cuLaunchKernelEx() {
        memory().note_work();
    }

    fn cuFuncGetAttribute(value: Out<c_int>, attribute: c_int) {
        value.set(match attribute {
            KERNEL_MAX_THREADS => MAX_THREADS_PER_BLOCK,
            KERNEL_REGISTERS => REGISTERS_PER_THREAD,
            KERNEL_PTX_VERSION | KERNEL_BINARY_VERSION => CARD.kernel_architecture(),
            _ => 0,
        });
    }

    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: Out<c_int>) {
        runtime::cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks);
    }

    fn cuOccupancyMaxActiveClusters(clusters: Out<c_int>) {
        runtime::cudaOccupancyMaxActiveClusters(clusters);
    }
}
