//! Thread-safe allocators, and handles that free their memory when dropped.
//!
//! ```
//! # use highwater_device as highwater;
//! use highwater::alloc::{Allocation, Allocator, HostMemory, Policy, Pool, PoolAllocator, Request};
//!
//! let allocator = PoolAllocator::new("host", Pool::new(&Policy::Highwater, HostMemory::new(1 << 30)));
//! let tensor = Allocation::new(&allocator, &Request::new(4096))?;
//! assert_eq!(tensor.address() % 64, 0);
//! drop(tensor);
//! assert_eq!(allocator.stats().unwrap().allocated_bytes, 0);
//! # Ok::<(), highwater::alloc::AllocError>(())
//! ```

mod allocator;
mod annotation;
mod backoff_lock;
mod cpu;
mod device_allocators;
#[cfg(unix)]
mod host;
mod numa;
mod pooled;
mod shared;
mod tracking;

pub use allocator::{Allocation, Allocator, AllocatorRef, Wrapper};
pub use annotation::{annotated, current_annotation};
pub use cpu::CpuAllocator;
pub use device_allocators::DeviceAllocators;
pub use highwater_core::alloc::*;
#[cfg(unix)]
pub use host::HostMemory;
pub use pooled::PoolAllocator;
pub use tracking::TrackingAllocator;

// `shared` imports these types from here, so that the loom test can build it over loom's versions of them.
use backoff_lock::{BackoffGuard, BackoffLock};
use std::sync::{Condvar, Mutex};
