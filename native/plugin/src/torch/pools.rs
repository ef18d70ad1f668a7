//! Routes PyTorch's requests to the private pools of CUDA graphs.

use crate::errors::{catch_failure, device_error};
use crate::gpu_allocator::GpuAllocator;
use crate::lock;
use crate::private_pool::PoolId;
use highwater_device::alloc::AllocError;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

// These are defined in `objects.cpp`.
unsafe extern "C" {
    fn highwater_copy_filter(filter: *const c_void) -> *mut c_void;
    fn highwater_delete_filter(filter: *mut c_void);
    fn highwater_call_filter(filter: *const c_void, stream: *mut c_void) -> c_int;
}

/// While this exists, the requests that PyTorch's filter accepts go to a pool.
struct Route {
    device: c_int,
    pool: PoolId,
    /// The address of a C++ `std::function`.
    filter: usize,
}

impl Drop for Route {
    fn drop(&mut self) {
        // SAFETY: The filter is from `highwater_copy_filter`.
        unsafe { highwater_delete_filter(self.filter as *mut c_void) }
    }
}

static ROUTES: Mutex<Vec<Arc<Route>>> = Mutex::new(Vec::new());

/// The pool that serves this thread's request on a stream. The latest route that accepts it wins.
pub(super) fn chosen_for(device: c_int, stream: *mut c_void) -> Result<Option<PoolId>, AllocError> {
    // The filters call CUDA, so they run with no lock held.
    let routes = lock(&ROUTES).clone();
    for route in routes.iter().rev().filter(|route| route.device == device) {
        // SAFETY: The route keeps its filter alive, and the stream is the one that PyTorch has just passed in.
        match unsafe { highwater_call_filter(route.filter as *const c_void, stream) } {
            0 => {}
            1 => return Ok(Some(route.pool)),
            _ => return Err(device_error("CUDA cannot tell whether the stream is capturing a graph")),
        }
    }
    Ok(None)
}

/// C++ passes the filter, which is a `std::function`, by its address.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_torch_begin_pool(device: c_int, pool: PoolId, filter: *const c_void) {
    // If the GPU cannot be opened, its first request will say why.
    let Ok(allocator) = catch_failure(|| GpuAllocator::open(device)) else { return };
    allocator.begin_pool(pool);
    // SAFETY: The filter lives until this call returns.
    let filter = unsafe { highwater_copy_filter(filter) } as usize;
    lock(&ROUTES).push(Arc::new(Route { device, pool, filter }));
}

#[unsafe(no_mangle)]
extern "C" fn highwater_torch_end_pool(device: c_int, pool: PoolId) {
    let mut routes = lock(&ROUTES);
    if let Some(position) = routes.iter().rposition(|route| route.device == device && route.pool == pool)
        && let Some(allocator) = GpuAllocator::if_open(device)
    {
        routes.remove(position);
        allocator.end_pool();
    }
}

#[unsafe(no_mangle)]
extern "C" fn highwater_torch_release_pool(device: c_int, pool: PoolId) {
    if let Some(allocator) = GpuAllocator::if_open(device) {
        allocator.release_pool(pool);
    }
}

/// Calls `visit` for each of a pool's blocks that the program has not freed.
#[unsafe(no_mangle)]
extern "C" fn highwater_torch_list_pool(
    device: c_int,
    pool: PoolId,
    visit: extern "C" fn(address: u64, bytes: u64, stream: u64),
) {
    let Some(allocator) = GpuAllocator::if_open(device) else { return };
    for block in allocator.blocks_of_pool(pool) {
        visit(block.address, block.requested_bytes, block.stream.0);
    }
}

/// Makes a block that `highwater_torch_list_pool` once listed live again. Returns 0, or -1 on failure.
#[unsafe(no_mangle)]
unsafe extern "C" fn highwater_torch_restore_block(
    device: c_int,
    pool: PoolId,
    address: u64,
    bytes: u64,
    stream: *mut c_void,
) -> c_int {
    if catch_failure(|| GpuAllocator::open(device)?.restore(pool, address, bytes, stream)).is_err() {
        return -1;
    }
    super::profiler::report_allocation(address as *mut c_void, bytes as usize, device);
    0
}
