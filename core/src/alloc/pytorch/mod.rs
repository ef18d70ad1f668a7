//! PyTorch's caching allocator.

mod settings;

pub(crate) use settings::{SMALL_BLOCK, Settings};
