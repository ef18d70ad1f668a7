//! Holds freed blocks back until work that may still use them is known to be done.
//!
//! Each free is stamped with a rising count. A request may name the latest stamp that it can tolerate, and the owner
//! of the pool raises a frontier below which every stamp is safe for all.

use super::chunks::ChunkId;
use super::{Region, Stream};
use std::collections::VecDeque;

/// How far back a request looks for a held block of its size.
const MAX_SEARCH: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) chunk: ChunkId,
    pub(super) region: Region,
    pub(super) stream: Stream,
}

#[derive(Default)]
pub(super) struct Frontier {
    /// The latest stamp.
    pub(super) count: u64,
    /// Stamps below this are safe.
    safe_below: u64,
    /// Oldest first.
    held: VecDeque<(u64, Held)>,
    /// The latest stamp that was released before it was safe. Once merged, it could be in any free memory.
    released_early: u64,
}

impl Frontier {
    pub(super) fn hold(&mut self, block: Held) {
        self.count += 1;
        self.held.push_back((self.count, block));
    }

    pub(super) fn raise(&mut self, count: u64) {
        // A frontier ahead of the count would make frees safe that have not happened yet.
        self.safe_below = self.safe_below.max(count.min(self.count + 1));
    }

    /// The oldest block that is safe for all, or, with a `limit`, for a request with that limit.
    pub(super) fn release(&mut self, limit: Option<u64>) -> Option<Held> {
        let (stamp, block) = self.held.pop_front_if(|(stamp, _)| *stamp < self.safe_below || Some(*stamp) <= limit)?;
        self.released_early = self.released_early.max(stamp);
        Some(block)
    }

    /// A held block that suits the request as it is.
    pub(super) fn reuse(&mut self, bytes: u64, stream: Stream, limit: u64) -> Option<Held> {
        let fits = |block: &Held| block.stream == stream && (bytes..=bytes.max(256) * 2).contains(&block.region.bytes);
        let at = self.held.iter().take(MAX_SEARCH).position(|(stamp, block)| *stamp <= limit && fits(block))?;
        self.held.remove(at).map(|(_, block)| block)
    }

    /// Whether the policy's free memory is all safe for a request with this limit.
    pub(super) fn permits(&self, limit: u64) -> bool {
        self.released_early <= limit || self.released_early < self.safe_below
    }
}
