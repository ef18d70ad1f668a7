//! Why a request failed.

use super::Stats;
use crate::units::{format_bytes, format_plural};
use std::fmt;
use std::sync::Arc;

/// Why a request failed. The allocator stays usable.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum AllocError {
    /// There is no room.
    #[error(transparent)]
    OutOfMemory(Box<OutOfMemory>),
    /// The alignment is no power of two.
    #[error("an alignment of {0} is no power of two")]
    BadAlignment(u64),
    /// The device failed for another reason, given here.
    #[error("{0}")]
    Device(String),
}

/// A request for which there was no room, and who had the memory.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The size of the request.
    pub requested_bytes: u64,
    /// The allocator's totals and its largest free block, after it gave back what it could.
    pub stats: Stats,
    /// The ops that hold the most, largest first.
    pub holders: Vec<Holder>,
}

/// The live blocks of one op.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The op of their [`Annotation`](super::Annotation), if they have one.
    pub op: Option<Arc<str>>,
    /// What they occupy.
    pub bytes: u64,
    /// Their number.
    pub count: u64,
}

impl AllocError {
    /// For allocators that do not know their holders.
    pub fn out_of_memory(requested_bytes: u64, stats: Stats) -> Self {
        Self::OutOfMemory(Box::new(OutOfMemory { requested_bytes, stats, holders: Vec::new() }))
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "out of memory for {}: {}", format_bytes(self.requested_bytes), self.stats)?;
        for (position, holder) in self.holders.iter().enumerate() {
            let (bytes, blocks) = (format_bytes(holder.bytes), format_plural(holder.count, "block"));
            let lead = if position == 0 { "; held by" } else { "," };
            write!(f, "{lead} {} ({bytes} in {blocks})", holder.op.as_deref().unwrap_or("no named op"))?;
        }
        Ok(())
    }
}
