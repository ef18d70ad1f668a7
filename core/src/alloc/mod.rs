//! Allocator policies.

pub(crate) mod pytorch;
