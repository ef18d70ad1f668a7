//! Highwater's allocators, over real memory: the host's, and through [`cuda`] a GPU's.
//!
//! The allocation policies and the tuner are in `highwater_core`, and need no device. In this example, the tuner chooses
//! between two kernels that take their scratch memory from one of these allocators:
//!
//! ```
//! use highwater::alloc::{Allocation, CpuAllocator, Request};
//! use highwater_core::tune::{Bench, Failure, FailureKind, Measurement, Problem, Tuner};
//! use std::time::Instant;
//!
//! const SCRATCH_BYTES: [u64; 2] = [0, 1 << 20];
//!
//! struct Kernels {
//!     allocator: CpuAllocator,
//! }
//!
//! impl Bench for Kernels {
//!     fn verify(&mut self, _candidate: usize) -> Result<(), Failure> {
//!         Ok(()) // Compare its output with a reference here.
//!     }
//!
//!     fn time_ns(&mut self, candidate: usize) -> Result<u64, Failure> {
//!         let scratch = Allocation::new(&self.allocator, &Request::new(SCRATCH_BYTES[candidate]))
//!             .map_err(|error| Failure::new(FailureKind::Skipped, error.to_string()))?;
//!         let started = Instant::now();
//!         std::hint::black_box(scratch.as_ptr()); // Run it here.
//!         Ok(started.elapsed().as_nanos() as u64)
//!     }
//! }
//!
//! let candidates = [
//!     Measurement::untried("in place", SCRATCH_BYTES[0]),
//!     Measurement::untried("blocked", SCRATCH_BYTES[1]),
//! ];
//! let problem = Problem::new("this machine", "transpose", "float32");
//! let mut kernels = Kernels { allocator: CpuAllocator::default() };
//! let tuning = Tuner::default().tune(&problem, &candidates, &mut kernels)?;
//! assert_eq!(tuning.measured, 2);
//! assert_eq!(tuning.fastest_without_scratch.as_deref(), Some("in place"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![warn(missing_docs)]

#[doc(inline)]
pub use highwater_device::{alloc, cuda};

#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod exec;
#[doc(hidden)]
pub mod timing;
#[doc(hidden)]
pub mod tune;
#[doc(hidden)]
pub use highwater_files::whole_file;
