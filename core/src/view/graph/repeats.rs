//! Finds blocks of ops that run again and again. Where no modules were recorded, these are what shows a model's layers.

use std::cmp::Reverse;
use std::ops::Range;

const MIN_REPEATS: usize = 3;
/// A shorter block is no layer, and a box around it would hide as much as it tells.
const MIN_BLOCK_LENGTH: usize = 4;
/// This bounds the search, whose time grows with it and with the number of ops.
const MAX_BLOCK_LENGTH: usize = 256;

/// Equal blocks that follow one another.
pub(super) struct RepeatedBlocks {
    /// The positions of all of their ops.
    pub(super) positions: Range<usize>,
    pub(super) block_length: usize,
}

/// `ops` has a hash of each op, in the order in which they ran. The results are in that order, and do not overlap.
pub(super) fn find_repeated_blocks(ops: &[u64]) -> Vec<RepeatedBlocks> {
    let mut candidates = Vec::new();
    for block_length in 1..=MAX_BLOCK_LENGTH.min(ops.len() / MIN_REPEATS) {
        add_repeats_of_length(&mut candidates, ops, block_length);
    }
    // Two blocks together also repeat, but never cover more than the single blocks do.
    candidates.sort_by_key(|blocks| (Reverse(blocks.positions.len()), blocks.block_length));

    let mut is_taken = vec![false; ops.len()];
    let mut found = Vec::new();
    for blocks in candidates {
        if is_taken[blocks.positions.clone()].contains(&true) {
            continue;
        }
        // Short blocks take their ops too, or several of them together would pass for a layer.
        is_taken[blocks.positions.clone()].fill(true);
        if blocks.block_length >= MIN_BLOCK_LENGTH {
            found.push(blocks);
        }
    }
    found.sort_by_key(|blocks| blocks.positions.start);
    found
}

fn add_repeats_of_length(candidates: &mut Vec<RepeatedBlocks>, ops: &[u64], block_length: usize) {
    let mut start = 0;
    for end in block_length..=ops.len() {
        if end < ops.len() && ops[end] == ops[end - block_length] {
            continue;
        }
        let repeats = (end - start) / block_length;
        if repeats >= MIN_REPEATS {
            candidates.push(RepeatedBlocks { positions: start..start + repeats * block_length, block_length });
        }
        start = end + 1 - block_length;
    }
}
