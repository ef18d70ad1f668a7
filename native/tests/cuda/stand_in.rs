//! Tests that steer the stand-in driver. It has one device, so they need `--test-threads=1`.

use crate::support::{MIB, assert_filled, fill, status, synchronize, take};
use cudarc::driver::sys::{self, CUresult};
use highwater::alloc::{AllocError, Allocation, Allocator, Region, Request, Stream, SubAllocator};
use highwater::cuda::{DeviceMemory, Gpu};
use std::ffi::{CStr, c_char};
use std::sync::Arc;

macro_rules! control {
    ($name:literal, $type:ty, $($argument:expr),*) => {
        // SAFETY: The stand-in exports this function with this type.
        unsafe { cudarc::driver::sys::culib().get::<$type>($name).unwrap()($($argument),*) }
    };
}

pub(crate) use control;

/// Leaves the stand-in as it found it.
struct Reset;

impl Drop for Reset {
    fn drop(&mut self) {
        control!(b"standInReset", extern "C" fn(usize, bool), 1 << 30, true);
    }
}

fn device(capacity: u64, can_map: bool) -> (Reset, Arc<Gpu>) {
    control!(b"standInReset", extern "C" fn(usize, bool), capacity as usize, can_map);
    (Reset, Gpu::open(0).unwrap())
}

fn fail(function: &CStr, successes: u32, code: CUresult) {
    control!(b"standInFail", unsafe extern "C" fn(*const c_char, u32, CUresult), function.as_ptr(), successes, code);
}

fn calls() -> u64 {
    control!(b"standInCalls", extern "C" fn() -> u64,)
}

pub(crate) fn outstanding() -> usize {
    control!(b"standInOutstanding", extern "C" fn() -> usize,)
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_settled_workload_makes_no_driver_calls() {
    let (_reset, gpu) = device(256 * MIB, true);
    let (allocator, streams) = (gpu.allocator().unwrap(), [Stream::default(), gpu.create_stream().unwrap()]);
    let step = || {
        drop(Vec::from_iter((1..40).map(|index| take(&allocator, index * index * 3001, streams[index as usize % 2]))))
    };

    step();
    let settled = calls();
    (0..20).for_each(|_| step());
    assert_eq!(calls(), settled);
}

#[test]
#[ignore = "needs the stand-in driver"]
fn without_mapping_it_falls_back_to_bfc() {
    let (_reset, gpu) = device(64 * MIB, false);
    let allocator = gpu.allocator().unwrap();
    let block = take(&allocator, 3 * MIB, Stream::default());
    fill(&gpu, &block, 5, Stream::default());
    assert_filled(&gpu, &block, 5, Stream::default());
    assert_eq!((allocator.policy_name(), allocator.stats().unwrap().reserved_bytes), ("bfc", 4 * MIB));
}

#[test]
#[ignore = "needs the stand-in driver"]
fn idle_pages_move_when_another_program_has_taken_the_rest() {
    let (_reset, gpu) = device(64 * MIB, true);
    let (ours, theirs) = (gpu.allocator().unwrap(), gpu.allocator().unwrap());
    let mut blocks: Vec<_> = (0..4).map(|_| take(&ours, 8 * MIB, Stream::default())).collect();
    let _taken = take(&theirs, 32 * MIB, Stream::default());
    blocks.retain(|block| block.id().get() % 2 == 0);
    blocks.push(take(&ours, 16 * MIB, Stream::default()));
    assert_eq!(ours.stats().unwrap().reserved_bytes, 32 * MIB);
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_fault_in_any_call_is_named_and_leaks_nothing() {
    let faults = [
        (c"cuCtxPushCurrent_v2", 1),
        (c"cuMemAddressReserve", 0),
        (c"cuMemCreate", 2),
        (c"cuMemMap", 1),
        (c"cuMemSetAccess", 0),
    ];
    for (function, successes) in faults {
        let (_reset, gpu) = device(64 * MIB, true);
        let (before, allocator) = (outstanding(), gpu.allocator().unwrap());
        fail(function, successes, CUresult::CUDA_ERROR_UNKNOWN);
        let error = Allocation::new(&allocator, &Request::new(8 * MIB)).unwrap_err();
        assert!(matches!(&error, AllocError::Device(text) if text.starts_with(function.to_str().unwrap())), "{error}");

        let block = take(&allocator, 64 * MIB, Stream::default());
        fill(&gpu, &block, 3, Stream::default());
        assert_filled(&gpu, &block, 3, Stream::default());
        drop(block);
        drop(allocator);
        assert_eq!(outstanding(), before);
    }
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_page_that_would_not_unmap_is_used_again() {
    let (_reset, gpu) = device(16 * MIB, true);
    let (before, allocator) = (outstanding(), gpu.allocator().unwrap());
    drop(take(&allocator, 8 * MIB, Stream::default()));
    fail(c"cuMemUnmap", 1, CUresult::CUDA_ERROR_UNKNOWN);
    assert!(allocator.trim().unwrap_err().to_string().starts_with("cuMemUnmap failed"));
    let block = take(&allocator, 16 * MIB, Stream::default());
    fill(&gpu, &block, 3, Stream::default());
    assert_filled(&gpu, &block, 3, Stream::default());
    drop(block);
    drop(allocator);
    assert_eq!(outstanding(), before);
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_request_that_cannot_fit_leaves_the_driver_and_the_cache_alone() {
    let (_reset, gpu) = device(64 * MIB, true);
    let allocator = gpu.allocator().unwrap();
    let [_kept, freed] = [8, 8].map(|mib| take(&allocator, mib * MIB, Stream::default()));
    drop(freed);
    let before = calls();
    assert!(Allocation::new(&allocator, &Request::new(60 * MIB).without_retry()).is_err());
    assert_eq!((calls(), allocator.stats().unwrap().reserved_bytes), (before, 16 * MIB));
}

#[test]
#[ignore = "needs the stand-in driver"]
fn a_driver_with_no_gpu_is_one_line() {
    let _device = device(MIB, true);
    assert_eq!(Gpu::open(1).unwrap_err().to_string(), "there is no GPU 1: the driver sees 1");
    fail(c"cuInit", 0, CUresult::CUDA_ERROR_NO_DEVICE);
    assert_eq!(Gpu::open(0).unwrap_err().to_string(), "cuInit failed: refused by the stand-in (CUDA error 100)");
}

#[test]
#[ignore = "needs the stand-in driver"]
fn the_stand_in_refuses_what_cuda_refuses() {
    let (_reset, gpu) = device(64 * MIB, true);
    // SAFETY: The pointers are to temporaries, and both calls fail.
    let (no_context, odd_size) =
        unsafe { (sys::cuMemAlloc_v2(&mut 0, 1), status(&gpu, || sys::cuMemAddressReserve(&mut 0, 4096, 0, 0, 0))) };
    assert_eq!((no_context, odd_size), (CUresult::CUDA_ERROR_INVALID_CONTEXT, CUresult::CUDA_ERROR_INVALID_VALUE));

    // Unmapping without waiting for the stream, which is the mistake that the allocator must not make.
    let (mut memory, stream) = (DeviceMemory::new(&gpu).unwrap(), gpu.create_stream().unwrap());
    let page = Region { bytes: 2 * MIB, ..memory.reserve(4 * MIB).unwrap() };
    memory.map(page).unwrap();
    let (release, gate) = std::sync::mpsc::channel::<()>();
    extern "C" fn wait(gate: *mut std::ffi::c_void) {
        // SAFETY: It is the box made below.
        let _ = unsafe { Box::from_raw(gate.cast::<std::sync::mpsc::Receiver<()>>()) }.recv();
    }
    // SAFETY: The stand-in checks each access, and `wait` takes over the box.
    status(&gpu, || unsafe {
        sys::cuLaunchHostFunc(stream.0 as _, Some(wait), Box::into_raw(Box::new(gate)).cast());
        sys::cuMemsetD8Async(page.address, 1, 16, stream.0 as _)
    });
    memory.unmap(page).unwrap();
    drop(release);
    assert_eq!(synchronize(&gpu, stream), CUresult::CUDA_ERROR_ILLEGAL_ADDRESS);
}
