//! One GPU: its context and its streams.

use super::CudaError;
use super::driver::{self, call};
use super::{DeviceMemory, PinnedMemory};
use crate::alloc::{DeviceError, Policy, Pool, PoolAllocator, Region, Stream};
use cudarc::driver::{result, sys};
use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A GPU's primary context, which is the one that the CUDA runtime and the frameworks use.
///
/// Each method makes the context current only while it runs, so it works on any thread and leaves that thread's own
/// context in place.
#[derive(Debug)]
pub struct Gpu {
    ordinal: u32,
    #[doc(hidden)]
    pub device: sys::CUdevice,
    /// The `CUcontext`, as a number so that threads can share it.
    context: usize,
    name: String,
    total_bytes: u64,
    /// Only these streams may be given to the driver.
    streams: Mutex<HashMap<Stream, StreamOrigin>>,
}

#[derive(Debug, PartialEq, Eq)]
enum StreamOrigin {
    /// `create_stream` made the stream, so it is destroyed with the `Gpu`.
    Created,
    /// The stream is the default one, or was made elsewhere.
    Adopted,
}

/// Restores the thread's own context when it is dropped, so that a panic restores it too.
struct ContextGuard;

impl Drop for ContextGuard {
    fn drop(&mut self) {
        // SAFETY: The pointer is to a temporary. The call can fail only if the driver is shutting down.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
    }
}

impl Gpu {
    /// Loads the driver and opens a GPU, counted from 0.
    pub fn open(ordinal: u32) -> Result<Arc<Self>, CudaError> {
        driver::load()?;
        let device = find_device(ordinal)?;
        let mut total_bytes = 0;
        // SAFETY: The pointer is to a local.
        unsafe { call!(cuDeviceTotalMem_v2(&mut total_bytes, device)) }?;
        let name = result::device::get_name(device).map_err(|error| driver::failure("cuDeviceGetName", error))?;

        // The context is retained last, so that no failure can leave it retained.
        let mut context = null_mut();
        // SAFETY: The pointer is to a local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device)) }?;

        let streams = Mutex::new(HashMap::from([(Stream::default(), StreamOrigin::Adopted)]));
        Ok(Arc::new(Self {
            ordinal,
            device,
            context: context as usize,
            name,
            total_bytes: total_bytes as u64,
            streams,
        }))
    }

    /// The card's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The size of its memory, some of which the driver and other programs use.
    pub fn total_bytes(&self) -> u64 {
        self.total_bytes
    }

    /// How much of its memory no program holds.
    pub fn free_bytes(&self) -> Result<u64, CudaError> {
        let mut free = 0;
        let mut total = 0;
        // SAFETY: The context is current, and the pointers are to locals.
        self.in_context(|| unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) })?;
        Ok(free as u64)
    }

    /// An allocator of its memory, with Highwater's policy, or with BFC where the driver cannot map pages.
    pub fn allocator(self: &Arc<Self>) -> Result<PoolAllocator<DeviceMemory>, CudaError> {
        let pool = Pool::new(&Policy::Highwater, DeviceMemory::new(self)?);
        Ok(PoolAllocator::new(format!("cuda:{}", self.ordinal), pool))
    }

    /// An allocator of at most `capacity` bytes of page-locked host memory, which copies need to run on a stream.
    ///
    /// The host does not wait for streams, so keep a block until the copies that use it are done.
    pub fn pinned_allocator(self: &Arc<Self>, capacity: u64) -> PoolAllocator<PinnedMemory> {
        let pool = Pool::new(&Policy::Bfc { allow_growth: true }, PinnedMemory::new(self, capacity));
        PoolAllocator::new("pinned", pool)
    }

    /// Makes a stream that does not wait for the default one, and lives as long as the `Gpu`.
    /// Its number is its `CUstream`.
    pub fn create_stream(&self) -> Result<Stream, CudaError> {
        let mut handle = null_mut();
        // SAFETY: The context is current, and the pointer is to a local.
        self.in_context(|| unsafe {
            call!(cuStreamCreate(&mut handle, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32))
        })?;
        let stream = Stream(handle as u64);
        self.lock_streams().insert(stream, StreamOrigin::Created);
        Ok(stream)
    }

    /// Lets requests name a stream that was made elsewhere.
    ///
    /// # Safety
    /// `handle` must be a `CUstream` of this GPU's primary context, and outlive every allocator that it is used with.
    /// It must not be `CU_STREAM_PER_THREAD`, which is a different stream on each thread.
    pub unsafe fn adopt_stream(&self, handle: *mut std::ffi::c_void) -> Stream {
        let stream = Stream(handle as u64);
        self.lock_streams().entry(stream).or_insert(StreamOrigin::Adopted);
        stream
    }

    /// Runs `work` with this GPU's context current, as calls to the driver need, and restores the thread's own after.
    pub fn in_context<T, E: From<CudaError>>(&self, work: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        // SAFETY: The context is retained for as long as `self` lives.
        unsafe { call!(cuCtxPushCurrent_v2(self.context as sys::CUcontext)) }?;
        let _guard = ContextGuard;
        work()
    }

    /// Waits for the work of every stream.
    #[doc(hidden)]
    pub fn synchronize(&self) -> Result<(), CudaError> {
        // SAFETY: The context is current.
        self.in_context(|| unsafe { call!(cuCtxSynchronize()) })
    }

    /// Whether the stream's work goes into a CUDA graph instead of being run.
    #[doc(hidden)]
    pub fn is_capturing(&self, stream: Stream) -> Result<bool, DeviceError> {
        let stream = self.raw_stream(stream)?;
        let not_capturing = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = not_capturing;
        // SAFETY: The context is current, the stream belongs to it, and the pointer is to a local.
        self.in_context(|| unsafe { call!(cuStreamIsCapturing(stream, &mut status)) })?;
        Ok(status != not_capturing)
    }

    /// Whether this GPU's kernels can be given access to the memory of `owner`.
    #[doc(hidden)]
    pub fn can_access(&self, owner: &Self) -> Result<bool, CudaError> {
        let mut can_access = 0;
        // SAFETY: The pointer is to a local.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can_access, self.device, owner.device)) }?;
        Ok(can_access != 0)
    }

    /// Lets this GPU read and write mapped pages, which may be another GPU's. Others keep the access that they have.
    #[doc(hidden)]
    pub fn gain_access(&self, pages: Region) -> Result<(), CudaError> {
        let access = sys::CUmemAccessDesc {
            location: self.location(),
            flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: There is one descriptor, and the driver refuses addresses that are not mapped.
        self.in_context(|| unsafe { call!(cuMemSetAccess(pages.address, pages.bytes as usize, &access, 1)) })
    }

    pub(super) fn location(&self) -> sys::CUmemLocation {
        sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: self.device }
    }

    /// Makes `later` wait for the work that is queued on `earlier` now.
    pub(super) fn order_streams(&self, earlier: Stream, later: Stream) -> Result<(), DeviceError> {
        let earlier = self.raw_stream(earlier)?;
        let later = self.raw_stream(later)?;
        // SAFETY: The context is current, and the event and both streams belong to it.
        unsafe { self.with_recorded_event(earlier, |event| call!(cuStreamWaitEvent(later, event, 0))) }?;
        Ok(())
    }

    /// Makes the calling thread wait for the work that is queued on `stream` now.
    pub(super) fn wait_for_stream(&self, stream: Stream) -> Result<(), DeviceError> {
        let stream = self.raw_stream(stream)?;
        // SAFETY: The context is current, and the event and the stream belong to it.
        unsafe { self.with_recorded_event(stream, |event| call!(cuEventSynchronize(event))) }?;
        Ok(())
    }

    /// Records a temporary event on `stream`, and passes it to `wait` with the context current.
    ///
    /// # Safety
    /// The stream must belong to this GPU's context.
    unsafe fn with_recorded_event(
        &self,
        stream: sys::CUstream,
        wait: impl FnOnce(sys::CUevent) -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        let mut event = null_mut();
        // SAFETY: The context is current. The driver keeps an event that is destroyed while a stream waits for it.
        self.in_context(|| unsafe {
            call!(cuEventCreate(&mut event, sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))?;
            let waited = call!(cuEventRecord(event, stream)).and_then(|()| wait(event));
            let destroyed = call!(cuEventDestroy_v2(event));
            waited.and(destroyed)
        })
    }

    /// The driver's handle for a stream. An unknown stream is an error, since the driver would follow a bad pointer.
    pub(super) fn raw_stream(&self, stream: Stream) -> Result<sys::CUstream, DeviceError> {
        let Stream(handle) = stream;
        if !self.lock_streams().contains_key(&stream) {
            return Err(DeviceError::Fault(format!("stream {handle:#x} is not from create_stream or adopt_stream")));
        }
        Ok(handle as sys::CUstream)
    }

    fn lock_streams(&self) -> MutexGuard<'_, HashMap<Stream, StreamOrigin>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The context must be current.
    fn destroy_created_streams(&self) -> Result<(), CudaError> {
        for (Stream(handle), origin) in self.lock_streams().drain() {
            if origin == StreamOrigin::Created {
                // SAFETY: `create_stream` made this stream, and it has just left the table, so it is destroyed once.
                unsafe { call!(cuStreamDestroy_v2(handle as sys::CUstream)) }?;
            }
        }
        Ok(())
    }
}

/// The driver must have been loaded.
fn find_device(ordinal: u32) -> Result<sys::CUdevice, CudaError> {
    let mut count = 0;
    // SAFETY: The pointer is to a local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }?;
    if ordinal >= count as u32 {
        return Err(CudaError::NoDevice(ordinal, count as u32));
    }
    let mut device = 0;
    // SAFETY: The pointer is to a local.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }?;
    Ok(device)
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // Failures are ignored, because `drop` has no way to report them.
        let _ = self.in_context(|| self.destroy_created_streams());
        // SAFETY: `open` retained the context once.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}
