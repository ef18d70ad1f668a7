//! Loading the driver, and its errors. cudarc panics on a missing library or function, so both are looked for first.

use cudarc::driver::{DriverError, sys};
use highwater_core::alloc::DeviceError;

const REQUIRED: [&str; 23] = [
    "cuInit",
    "cuGetErrorString",
    "cuDeviceGet",
    "cuDeviceGetCount",
    "cuDeviceGetName",
    "cuDeviceGetAttribute",
    "cuDeviceTotalMem_v2",
    "cuDevicePrimaryCtxRetain",
    "cuDevicePrimaryCtxRelease_v2",
    "cuCtxPushCurrent_v2",
    "cuCtxPopCurrent_v2",
    "cuMemAlloc_v2",
    "cuMemFree_v2",
    "cuMemGetInfo_v2",
    "cuMemHostAlloc",
    "cuMemFreeHost",
    "cuStreamCreate",
    "cuStreamDestroy_v2",
    "cuStreamWaitEvent",
    "cuEventCreate",
    "cuEventRecord",
    "cuEventSynchronize",
    "cuEventDestroy_v2",
];

/// Without these, there are still whole regions.
pub(super) const PAGING: [&str; 8] = [
    "cuMemGetAllocationGranularity",
    "cuMemAddressReserve",
    "cuMemAddressFree",
    "cuMemCreate",
    "cuMemRelease",
    "cuMemMap",
    "cuMemUnmap",
    "cuMemSetAccess",
];

/// Why a GPU cannot be used. Each is one line.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CudaError {
    /// There is no driver.
    #[error("no NVIDIA driver was found (libcuda could not be loaded), so no GPU can be used")]
    NoDriver,
    /// The driver lacks this function.
    #[error("the NVIDIA driver is too old: it has no {0}")]
    OldDriver(&'static str),
    /// There is no GPU with this ordinal, among this many.
    #[error("there is no GPU {0}: the driver sees {1}")]
    NoDevice(u32, u32),
    /// A call failed.
    #[error("{call} failed: {description} (CUDA error {code})")]
    #[non_exhaustive]
    Call {
        /// The driver's function.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// What the driver says that means.
        description: String,
    },
}

impl From<CudaError> for DeviceError {
    fn from(error: CudaError) -> Self {
        match error {
            CudaError::Call { code, .. } if code == sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY as u32 => Self::Full,
            error => Self::Fault(error.to_string()),
        }
    }
}

pub(crate) fn failure(call: &'static str, error: DriverError) -> CudaError {
    let description = error.error_string().map_or("unknown error".into(), |text| text.to_string_lossy().into_owned());
    CudaError::Call { call, code: error.0 as u32, description }
}

/// Calls a driver function, and names it in the error. It needs an `unsafe` block, as the function does.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        cudarc::driver::sys::$function($($argument),*)
            .result()
            .map_err(|error| $crate::cuda::driver::failure(stringify!($function), error))
    };
}
pub(crate) use call;

/// The driver must have been loaded.
pub(crate) fn first_missing(functions: &[&'static str]) -> Option<&'static str> {
    // SAFETY: The symbols are only looked up, never called through this type.
    functions.iter().copied().find(|name| unsafe { sys::culib().get::<*const ()>(name.as_bytes()) }.is_err())
}

pub(super) fn load() -> Result<(), CudaError> {
    // SAFETY: Loading the driver runs only its own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Err(CudaError::NoDriver);
    }
    first_missing(&REQUIRED).map_or(Ok(()), |name| Err(CudaError::OldDriver(name)))?;
    // SAFETY: It takes no pointers, and may be called any number of times.
    unsafe { call!(cuInit(0)) }
}
