//! A recording's requests, sent through another allocator.
//!
//! ```
//! use highwater_core::alloc::Policy;
//! use highwater_core::import;
//! use highwater_core::replay::{Setup, Trace};
//!
//! let recording = import::read("trace", "a 0 3000000\nf 0\n".as_bytes())?;
//! let trace = Trace::of(&recording, 0).unwrap();
//! let outcome = trace.replay(&Setup::new(Policy::parse("pytorch", "")?));
//! assert_eq!(outcome.peak.reserved_bytes, Some(20 << 20));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod builder;
mod capacity;
mod fidelity;
#[cfg(test)]
mod growth_tests;
mod outcome;
mod progress;
mod replayer;
mod setup;
mod size_trials;
mod trace;

pub use fidelity::Fidelity;
pub use outcome::{Failure, Outcome};
pub(crate) use progress::ReplayCounter;
pub use progress::SearchProgress;
pub use setup::Setup;
pub(crate) use trace::weights_left_out;
pub use trace::{Step, Trace};
