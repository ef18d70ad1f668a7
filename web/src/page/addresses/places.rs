//! Finds blocks in the address map, and the block that an arrow key leads to.

use crate::page::gestures::Arrow;
use highwater_core::view::{SegmentRow, UsedRange};
use std::collections::HashSet;

/// A used range, by the position of its segment and its own position in that.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct RangePlace {
    pub(super) segment: usize,
    pub(super) range: usize,
}

/// The ranges that hold any of these blocks, from the top of the map down.
pub(super) fn places_of(segments: &[SegmentRow], blocks: &[u32]) -> Vec<RangePlace> {
    let mut places = Vec::new();
    if blocks.is_empty() {
        return places;
    }
    let blocks: HashSet<u32> = blocks.iter().copied().collect();
    for (segment, row) in segments.iter().enumerate() {
        for (range, used) in row.used_ranges.iter().enumerate() {
            if used.blocks.iter().any(|block| blocks.contains(block)) {
                places.push(RangePlace { segment, range });
            }
        }
    }
    places
}

/// The range that holds this offset, or else the nearest.
pub(super) fn nearest_range(segment: &SegmentRow, offset: u64) -> Option<&UsedRange> {
    segment.used_ranges.iter().min_by_key(|range| distance(range, offset))
}

pub(super) fn distance(range: &UsedRange, offset: u64) -> u64 {
    let last_offset = range.offset.saturating_add(range.bytes.saturating_sub(1));
    range.offset.saturating_sub(offset).max(offset.saturating_sub(last_offset))
}

/// Left and right go through the blocks one by one, and up and down go to the next segment that has any. With no block
/// to start from, every arrow leads to the first.
pub(super) fn next_block(segments: &[SegmentRow], current: Option<u32>, arrow: Arrow) -> Option<u32> {
    let mut blocks = segments.iter().flat_map(|row| &row.used_ranges).flat_map(|range| &range.blocks).copied();
    let Some(place) = places_of(segments, current.as_slice()).pop() else { return blocks.next() };
    let offset = segments[place.segment].used_ranges[place.range].offset;
    let block_near = |segment: &SegmentRow| Some(nearest_range(segment, offset)?.blocks[0]);
    match arrow {
        Arrow::Left => blocks.take_while(|block| Some(*block) != current).last(),
        Arrow::Right => blocks.skip_while(|block| Some(*block) != current).nth(1),
        Arrow::Up => segments[..place.segment].iter().rev().find_map(block_near),
        Arrow::Down => segments[place.segment + 1..].iter().find_map(block_near),
    }
}
