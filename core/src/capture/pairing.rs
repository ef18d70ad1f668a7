//! Finds the same blocks in two sources' histories of one device.

use crate::recording::{AllocationId, MemoryHistory};
use hashbrown::HashMap;

/// How far apart two sources may put the time of one event.
pub(super) const MAX_CLOCK_SKEW_NS: u64 = 5_000_000;

/// One block, by its ids in the two histories.
pub(super) struct BlockPair {
    pub(super) own: AllocationId,
    pub(super) other: AllocationId,
}

/// When and where a block was allocated.
#[derive(Clone, Copy)]
struct BlockBirth {
    id: AllocationId,
    address: u64,
    bytes: u64,
    time_ns: u64,
}

/// In order of time. Leaves out the blocks that have no address or are older than the history.
fn births(memory: &MemoryHistory) -> Vec<BlockBirth> {
    let mut births = Vec::new();
    for (id, block) in memory.allocations.iter() {
        if block.born.is_some()
            && let Some(address) = block.address
            && let Some(time_ns) = memory.time_ns(block.born)
        {
            births.push(BlockBirth { id, address, bytes: block.allocated, time_ns });
        }
    }
    births.sort_by_key(|birth| memory.allocations[birth.id].born);
    births
}

impl BlockBirth {
    fn may_be(self, other: Self) -> bool {
        self.address == other.address && self.time_ns.abs_diff(other.time_ns) <= MAX_CLOCK_SKEW_NS
    }
}

/// Pairs each block of `own` that `other` has too. Both histories must be on one clock.
///
/// An address may be reused sooner than the two clocks agree. So the blocks are paired in order for as long as their
/// addresses agree, and the times only serve to find the place again.
pub(super) fn pair_blocks(own: &MemoryHistory, other: &MemoryHistory) -> Vec<BlockPair> {
    let others = births(other);
    let mut positions_by_address = HashMap::<u64, Vec<usize>>::new();
    for (position, birth) in others.iter().enumerate() {
        positions_by_address.entry(birth.address).or_default().push(position);
    }

    let mut pairs = Vec::new();
    let mut expected: Option<usize> = None;
    let mut first_position = None;
    for birth in births(own) {
        let in_order = expected.filter(|next| others.get(*next).is_some_and(|next| birth.may_be(*next)));
        let candidates = positions_by_address.get(&birth.address).map_or(&[][..], Vec::as_slice);
        let Some(position) = in_order.or_else(|| best_candidate(birth, candidates, &others)) else { continue };
        pairs.push(BlockPair { own: birth.id, other: others[position].id });
        expected = Some(position + 1);
        first_position.get_or_insert(position);
    }

    // A block that is older than its own history is the last one that was allocated at its address before that began.
    let start = first_position.unwrap_or(others.len());
    let mut latest_before: HashMap<u64, AllocationId> = older_blocks(other).collect();
    latest_before.extend(others[..start].iter().map(|birth| (birth.address, birth.id)));
    for (address, id) in older_blocks(own) {
        if let Some(other_id) = latest_before.get(&address) {
            pairs.push(BlockPair { own: id, other: *other_id });
        }
    }
    pairs
}

/// The blocks that are older than the history, with their addresses.
fn older_blocks(memory: &MemoryHistory) -> impl Iterator<Item = (u64, AllocationId)> {
    let older = memory.allocations.iter().filter(|(_, block)| block.born.is_none());
    older.filter_map(|(id, block)| Some((block.address?, id)))
}

/// Of the two births at the same address that are nearest in time, one of the same size, and else the nearer one.
fn best_candidate(birth: BlockBirth, candidates: &[usize], others: &[BlockBirth]) -> Option<usize> {
    let last_before =
        candidates.partition_point(|position| others[*position].time_ns < birth.time_ns).saturating_sub(1);
    let neighbours = candidates[last_before..].iter().copied().take(2);
    neighbours.filter(|position| birth.may_be(others[*position])).min_by_key(|position| {
        let other = others[*position];
        (other.bytes != birth.bytes, other.time_ns.abs_diff(birth.time_ns))
    })
}
