//! Functions of a recording. None of them knows a file format.

pub(crate) mod holders;
pub(crate) mod levels;
pub(crate) mod ooms;
pub(crate) mod sites;
pub(crate) mod time;

/// How many rows a list of the largest holds.
const TOP_ROWS: usize = 20;
