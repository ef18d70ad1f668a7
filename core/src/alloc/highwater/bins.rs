//! Free chunks by size, with a best fit in constant time.
//!
//! Each power of two is cut into 32 classes. A class is a linked list, and two levels of bitmaps find the next class
//! that has a chunk.

use super::{GRANULE, State};
use crate::alloc::chunks::{ChunkId, Chunks};

const CLASS_BITS: u32 = 5;
const CLASSES: usize = 2048;
/// Sizes in one class differ by 3% at most, so a longer search gains little.
const MAX_SEARCH: usize = 8;

pub(super) struct Bins {
    heads: [Option<ChunkId>; CLASSES],
    occupied: [u64; CLASSES / 64],
    occupied_words: u64,
}

#[inline]
pub(super) fn class_of(bytes: u64) -> usize {
    let granules = bytes / GRANULE;
    let shift = (granules | 1 << CLASS_BITS).ilog2() - CLASS_BITS;
    (((shift as usize) << CLASS_BITS) + (granules >> shift) as usize) % CLASSES
}

impl Bins {
    pub(super) fn new() -> Self {
        Self { heads: [None; CLASSES], occupied: [0; CLASSES / 64], occupied_words: 0 }
    }

    #[inline]
    pub(super) fn insert(&mut self, chunks: &mut Chunks<State>, id: ChunkId) {
        let chunk = &mut chunks[id];
        let class = class_of(chunk.bytes);
        let next = self.heads[class].replace(id);
        (chunk.state.is_free, chunk.state.previous, chunk.state.next) = (true, None, next);
        if let Some(next) = next {
            chunks[next].state.previous = Some(id);
        }
        self.occupied[class / 64] |= 1 << (class % 64);
        self.occupied_words |= 1 << (class / 64);
    }

    /// The chunk must still have the size that it was inserted with.
    #[inline]
    pub(super) fn remove(&mut self, chunks: &mut Chunks<State>, id: ChunkId) {
        let chunk = &mut chunks[id];
        let (class, State { previous, next, .. }) = (class_of(chunk.bytes), chunk.state);
        chunk.state.is_free = false;
        if let Some(next) = next {
            chunks[next].state.previous = previous;
        }
        if let Some(previous) = previous {
            chunks[previous].state.next = next;
        } else {
            self.heads[class] = next;
            let word = &mut self.occupied[class / 64];
            *word &= !(u64::from(next.is_none()) << (class % 64));
            self.occupied_words &= !(u64::from(*word == 0) << (class / 64));
        }
    }

    #[inline]
    pub(super) fn best_fit(&self, chunks: &Chunks<State>, bytes: u64) -> Option<ChunkId> {
        let class = class_of(bytes);
        let (mut best, mut best_bytes, mut candidate) = (None, u64::MAX, self.heads[class]);
        for _ in 0..MAX_SEARCH {
            let Some(id) = candidate else { break };
            let chunk = &chunks[id];
            if chunk.bytes == bytes {
                return candidate;
            } else if (bytes..best_bytes).contains(&chunk.bytes) {
                (best, best_bytes) = (candidate, chunk.bytes);
            }
            candidate = chunk.state.next;
        }
        best.or_else(|| self.heads[self.class_above(class)?])
    }

    #[inline]
    fn class_above(&self, class: usize) -> Option<usize> {
        let (word, bits) = match self.occupied[class / 64] & (!1 << (class % 64)) {
            0 => {
                let word = (self.occupied_words & (!1 << (class / 64))).trailing_zeros() as usize;
                (word, *self.occupied.get(word)?)
            }
            bits => (class / 64, bits),
        };
        Some((word * 64 + bits.trailing_zeros() as usize) % CLASSES)
    }

    /// Every free chunk, the larger classes first.
    pub(super) fn iter<'a>(&'a self, chunks: &'a Chunks<State>) -> impl Iterator<Item = ChunkId> + 'a {
        let words = (0..self.occupied.len()).rev().filter(|word| self.occupied[*word] != 0);
        let heads = words.flat_map(|word| self.heads[word * 64..][..64].iter().rev());
        heads.flat_map(|head| std::iter::successors(*head, |id| chunks[*id].state.next))
    }
}
