//! Highwater's allocators, over real memory: the host's, and through [`cuda`] a GPU's.
//!
//! The policies themselves are in `highwater_core`, and need no device.
#![warn(missing_docs)]

pub mod alloc;
pub mod cuda;
mod owned;
#[doc(hidden)]
pub mod timing;
