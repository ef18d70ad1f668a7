//! Allocator policies, as deterministic state machines over addresses.
//!
//! A [`Pool`] places blocks by a [`Policy`] in memory from a [`SubAllocator`]. It never touches that memory, so the
//! code that serves a GPU is the code that replays a trace. The `highwater` crate adds real memory and thread safety.
//!
//! ```
//! use highwater_core::alloc::{Policy, Pool, Request, SimulatedDevice};
//!
//! let mut pool = Pool::new(&Policy::Highwater, SimulatedDevice::new(1 << 30));
//! let block = pool.allocate(&Request::new(1000), None)?;
//! assert_eq!((block.requested_bytes(), block.allocated_bytes()), (1000, 1024));
//! pool.free(block);
//! assert_eq!(pool.stats().allocated_bytes, 0);
//! # Ok::<(), highwater_core::alloc::AllocError>(())
//! ```

mod attributes;
pub(crate) mod bfc;
mod chunks;
mod conf;
mod device;
mod error;
mod free_regions;
mod frontier;
mod highwater;
mod log;
mod metered;
mod placer;
mod policy;
mod pool;
pub(crate) mod pytorch;
mod request;
mod simulated;
mod stats;

pub use crate::recording::Annotation;
pub use attributes::{AllocatorAttributes, ScopeConflict};
#[cfg(test)]
pub(crate) use chunks::chunk_look_ups;
pub use conf::ConfError;
pub use device::{DeviceError, Region, Stream, SubAllocator, Visited};
pub use error::{AllocError, Holder, OutOfMemory};
#[doc(hidden)]
pub use free_regions::FreeRegions;
pub use log::AllocationLog;
pub use policy::Policy;
pub use pool::Pool;
pub(crate) use pool::ResumedPool;
pub use pytorch::PytorchSettings;
pub use request::{Block, DEFAULT_ALIGNMENT, Request};
pub use simulated::SimulatedDevice;
pub use stats::Stats;
