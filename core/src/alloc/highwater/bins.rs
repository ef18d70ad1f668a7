//! Free chunks by size, with a best fit in constant time.
//!
//! Each power of two is cut into 32 size classes. A class is a linked list, and two levels of bitmaps find the next
//! class that has a chunk.

use super::{ArenaChunkState, GRANULE_BYTES};
use crate::alloc::chunks::{ChunkId, Chunks};
use std::iter::successors;

/// Each power of two has `1 << CLASS_BITS` classes.
const CLASS_BITS: u32 = 5;
/// There are enough classes for any `u64`. Taking a class modulo this changes nothing, but spares the bounds checks.
const CLASS_COUNT: usize = 2048;
const WORD_BITS: usize = u64::BITS as usize;
const WORD_COUNT: usize = CLASS_COUNT / WORD_BITS;
/// Sizes in one class differ by 3% at most, so a longer search of its list gains little.
const MAX_SEARCH: usize = 8;

pub(super) struct Bins {
    /// The first chunk in the list of each class.
    heads: [Option<ChunkId>; CLASS_COUNT],
    /// A bit for each class, set if its list has a chunk.
    occupied_classes: [u64; WORD_COUNT],
    /// A bit for each word of `occupied_classes`, set if that word is not 0.
    occupied_words: u64,
}

/// The size class of a chunk. Like a float, it is made of the size's exponent and its leading bits.
#[inline]
pub(super) fn class_of(bytes: u64) -> usize {
    let granules = bytes / GRANULE_BYTES;
    // The extra bit gives the smallest sizes an exponent of 0, and so a class each.
    let exponent = (granules | (1 << CLASS_BITS)).ilog2() - CLASS_BITS;
    let leading_bits = (granules >> exponent) as usize;
    (((exponent as usize) << CLASS_BITS) + leading_bits) % CLASS_COUNT
}

/// Keeps only the bits of `word` that are above `position`.
#[inline]
fn bits_above(word: u64, position: usize) -> u64 {
    word & (!1 << position)
}

impl Bins {
    pub(super) fn new() -> Self {
        Self { heads: [None; CLASS_COUNT], occupied_classes: [0; WORD_COUNT], occupied_words: 0 }
    }

    /// Marks a chunk as free, and puts it at the head of its class.
    #[inline(always)]
    pub(super) fn insert(&mut self, chunks: &mut Chunks<ArenaChunkState>, id: ChunkId) {
        let chunk = &mut chunks[id];
        let class = class_of(chunk.bytes);
        let old_head = self.heads[class].replace(id);
        chunk.state.is_free = true;
        chunk.state.class = class as u16;
        chunk.state.previous_in_bin = None;
        chunk.state.next_in_bin = old_head;
        if let Some(old_head) = old_head {
            chunks[old_head].state.previous_in_bin = Some(id);
            return;
        }

        let word = class / WORD_BITS;
        self.occupied_classes[word] |= 1 << (class % WORD_BITS);
        self.occupied_words |= 1 << word;
    }

    /// Marks a chunk as used, and unlinks it.
    #[inline(always)]
    pub(super) fn remove(&mut self, chunks: &mut Chunks<ArenaChunkState>, id: ChunkId) {
        let chunk = &mut chunks[id];
        let class = usize::from(chunk.state.class) % CLASS_COUNT;
        let previous = chunk.state.previous_in_bin;
        let next = chunk.state.next_in_bin;
        chunk.state.is_free = false;
        if let Some(next) = next {
            chunks[next].state.previous_in_bin = previous;
        }
        if let Some(previous) = previous {
            chunks[previous].state.next_in_bin = next;
            return;
        }

        // The chunk was the head of its list, so its class may have become empty.
        self.heads[class] = next;
        if next.is_none() {
            let word = class / WORD_BITS;
            self.occupied_classes[word] &= !(1 << (class % WORD_BITS));
            if self.occupied_classes[word] == 0 {
                self.occupied_words &= !(1 << word);
            }
        }
    }

    /// The smallest chunk that fits among the first few of the request's class, or else one from the next larger class.
    #[inline(always)]
    pub(super) fn best_fit(&self, chunks: &Chunks<ArenaChunkState>, bytes: u64) -> Option<ChunkId> {
        let class = class_of(bytes);
        let mut best = None;
        let mut best_bytes = u64::MAX;
        let mut candidate = self.heads[class];
        for _ in 0..MAX_SEARCH {
            let Some(id) = candidate else { break };
            let chunk = &chunks[id];
            if chunk.bytes == bytes {
                return Some(id);
            }
            if (bytes..best_bytes).contains(&chunk.bytes) {
                best = Some(id);
                best_bytes = chunk.bytes;
            }
            candidate = chunk.state.next_in_bin;
        }
        if best.is_some() {
            return best;
        }
        let larger_class = self.next_occupied_class(class)?;
        self.heads[larger_class]
    }

    /// The first class above `class` that has a chunk.
    #[inline]
    fn next_occupied_class(&self, class: usize) -> Option<usize> {
        let mut word = class / WORD_BITS;
        let mut bits = bits_above(self.occupied_classes[word], class % WORD_BITS);
        if bits == 0 {
            // If no later word is occupied, this gives 64, which is past the last word.
            word = bits_above(self.occupied_words, word).trailing_zeros() as usize;
            bits = *self.occupied_classes.get(word)?;
        }
        Some((word * WORD_BITS + bits.trailing_zeros() as usize) % CLASS_COUNT)
    }

    /// The free chunks from the class of `bytes` up. Within a class, the one that was listed last comes first.
    pub(super) fn iter_from(&self, chunks: &Chunks<ArenaChunkState>, bytes: u64) -> impl Iterator<Item = ChunkId> {
        let classes = successors(Some(class_of(bytes)), |class| self.next_occupied_class(*class));
        classes.flat_map(|class| successors(self.heads[class], |id| chunks[*id].state.next_in_bin))
    }
}
