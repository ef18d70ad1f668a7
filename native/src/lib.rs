//! Highwater's allocators, over real memory: the host's, and through [`cuda`] a GPU's.
//!
//! The policies themselves are in `highwater_core`, and need no device.
#![warn(missing_docs)]

pub mod alloc;
pub mod cuda;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod exec;
mod owned;
#[doc(hidden)]
pub mod timing;
#[doc(hidden)]
pub mod tune;
