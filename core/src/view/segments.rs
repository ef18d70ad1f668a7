//! The address map: where the live blocks lie in the allocator's segments, and the holes between them.

use super::bands::Bands;
use super::holders::{MADE_BY, OwnerName, owner_name};
use super::window::last_event;
use super::{Cell, Selection, Table, Target, Unit};
use crate::analysis::Groups;
use crate::analysis::address_map::{AddressMap, OccupiedSegment};
use crate::analysis::origins::{DeviceAnalysis, Owner};
use crate::recording::{AllocationId, MemoryHistory};
use crate::units::{format_bytes, format_plural};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// Neighbouring blocks are drawn as one if together they fit into a segment this many times.
const SEGMENT_RESOLUTION: u64 = 600;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AddressPicture {
    pub summary: String,
    /// The largest segment comes first.
    pub rows: Vec<SegmentRow>,
    /// If a single holder is shown, this is the first pinned row that has a block of its own, or else the first of any.
    pub first_row_of_holder: Option<usize>,
    /// The lines and the ops that allocated the blocks. Many ranges share each.
    pub names: Vec<String>,
    /// The blocks of the pinned segments.
    pub pins: Table,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SegmentRow {
    pub address: u64,
    pub bytes: u64,
    pub used_bytes: u64,
    pub stream: u32,
    /// Whether the segment's live blocks keep far more memory from the device than they use.
    pub is_pinned: bool,
    /// Everything between these is a hole.
    pub used_ranges: Vec<UsedRange>,
}

/// One block of a segment, or several small neighbours that are drawn as one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UsedRange {
    /// The distance from the start of the segment.
    pub offset: u64,
    pub bytes: u64,
    pub blocks: Vec<u32>,
    /// The band of the first block.
    pub band: u8,
    /// What allocated the first block, as a position in [`AddressPicture::names`].
    pub name: usize,
}

impl AddressPicture {
    /// Draws the moment after `events` events.
    pub(crate) fn of(device: DeviceAnalysis, device_index: usize, events: u64, bands: &Bands) -> Self {
        let map = AddressMap::at(device.memory, last_event(device.memory, events));
        let recorded = recorded_segments(&map, device.memory);
        let has_segments = recorded.is_some();
        let mut segments = recorded.unwrap_or_else(|| map.clusters());
        segments.sort_by_key(|occupied| (Reverse(occupied.segment.bytes), occupied.segment.address));

        let mut rows = Vec::with_capacity(segments.len());
        let mut pinned = Vec::new();
        let mut names = Groups::default();
        for occupied in &segments {
            let is_pinned = has_segments && occupied.is_pinned();
            if is_pinned {
                pinned.push(occupied);
            }
            rows.push(SegmentRow {
                address: occupied.segment.address,
                bytes: occupied.segment.bytes,
                used_bytes: occupied.used_bytes,
                stream: occupied.segment.stream,
                is_pinned,
                used_ranges: used_ranges(device, occupied, bands, &mut names),
            });
        }
        pinned.sort_by_key(|occupied| Reverse(occupied.pinned_bytes));

        let summary = if has_segments { summarize_segments(&segments, &pinned) } else { summarize_clusters(&segments) };
        let names = names.rows.into_iter().map(|(_, name)| name).collect();
        let first_row_of_holder = first_row_of_holder(&segments, &rows, bands);
        Self { summary, rows, first_row_of_holder, names, pins: pinning_blocks(device, device_index, &pinned) }
    }
}

fn first_row_of_holder(segments: &[OccupiedSegment], rows: &[SegmentRow], bands: &Bands) -> Option<usize> {
    bands.single_holder.as_ref()?;
    let has_holder = |index: &usize| segments[*index].blocks.iter().any(|block| bands.shows(*block));
    (0..segments.len()).filter(has_holder).min_by_key(|index| !rows[*index].is_pinned)
}

/// Returns `None` if the recording does not say what the allocator's segments are.
fn recorded_segments(map: &AddressMap, memory: &MemoryHistory) -> Option<Vec<OccupiedSegment>> {
    if let Some(segments) = map.segments() {
        return Some(segments);
    }
    let has_segments_at_other_moments = map.entry_count() == 0 && memory.segments.len() > 0;
    if has_segments_at_other_moments { Some(Vec::new()) } else { None }
}

fn used_ranges(
    device: DeviceAnalysis,
    occupied: &OccupiedSegment,
    bands: &Bands,
    names: &mut Groups<Owner, String>,
) -> Vec<UsedRange> {
    let max_merged_bytes = occupied.segment.bytes / SEGMENT_RESOLUTION;
    let mut ranges: Vec<UsedRange> = Vec::new();
    for &id in &occupied.blocks {
        let block = &device.memory.allocations[id];
        let offset = block.address.unwrap_or(0).saturating_sub(occupied.segment.address);
        if let Some(last) = ranges.last_mut() {
            let merged_bytes = (offset + block.allocated).saturating_sub(last.offset).max(last.bytes);
            // A single holder's blocks must not vanish among their grey neighbours.
            let is_shown_alike = bands.shows(id) == bands.shows(AllocationId::from_index(last.blocks[0] as usize));
            if merged_bytes <= max_merged_bytes && is_shown_alike {
                last.bytes = merged_bytes;
                last.blocks.push(id.index() as u32);
                continue;
            }
        }
        let name = names.entry(device.owner(id));
        if name.is_empty() {
            *name = block_name(device, id).short;
        }
        ranges.push(UsedRange {
            offset,
            bytes: block.allocated,
            blocks: vec![id.index() as u32],
            band: bands.band_of(id),
            name: names.position(device.owner(id)),
        });
    }
    ranges
}

/// Names the line or the op that allocated a block.
fn block_name(device: DeviceAnalysis, id: AllocationId) -> OwnerName {
    let block = &device.memory.allocations[id];
    let op = block.op.map(|op| device.text(op));
    owner_name(device.site(id).as_ref(), op.as_ref(), block.born.is_none())
}

fn pinning_blocks(device: DeviceAnalysis, device_index: usize, pinned: &[&OccupiedSegment]) -> Table {
    let mut rows = Vec::new();
    for occupied in pinned {
        for &id in &occupied.pinning_blocks {
            let name = block_name(device, id);
            let cells = [
                Cell::Short(name.short, name.full),
                Cell::Amount(Unit::Bytes, device.memory.allocations[id].allocated),
                Cell::Amount(Unit::Bytes, occupied.segment.bytes),
                Cell::Amount(Unit::Bytes, occupied.pinned_bytes),
            ];
            rows.push((cells, Some(Target::selection(Selection::block(device_index, id)))));
        }
    }
    Table::new("Blocks that pin segments", [MADE_BY, "Size", "Segment size", "Pinned in segment"], rows)
}

fn summarize_segments(segments: &[OccupiedSegment], pinned: &[&OccupiedSegment]) -> String {
    if segments.is_empty() {
        return "The allocator holds nothing at this moment.".to_owned();
    }
    let reserved_bytes = segments.iter().map(|occupied| occupied.segment.bytes).fold(0, u64::saturating_add);
    let largest_hole_bytes = segments.iter().map(|occupied| occupied.largest_hole_bytes).max().unwrap_or(0);
    let mut summary = format!(
        "{} in {}, with {} in use. The largest hole is {}.",
        format_bytes(reserved_bytes),
        format_plural(segments.len() as u64, "segment"),
        format_bytes(total_used_bytes(segments)),
        format_bytes(largest_hole_bytes),
    );
    if !pinned.is_empty() {
        let pinned_bytes = pinned.iter().map(|occupied| occupied.pinned_bytes).sum();
        summary += &format!(
            " Live blocks pin {}, in which {} of holes cannot go back to the device.",
            format_plural(pinned.len() as u64, "segment"),
            format_bytes(pinned_bytes),
        );
    }
    let expandable = segments.iter().filter(|occupied| occupied.segment.expandable);
    let free_page_bytes = expandable.map(|occupied| occupied.unused_bytes().saturating_sub(occupied.pinned_bytes));
    let free_page_bytes = free_page_bytes.fold(0, u64::saturating_add);
    if free_page_bytes > 0 {
        summary += &format!(
            " Expandable segments have {} in free pages, which the allocator gives back when memory is short.",
            format_bytes(free_page_bytes)
        );
    }
    summary
}

/// Without segments, each row is a cluster of blocks that lie near one another.
fn summarize_clusters(clusters: &[OccupiedSegment]) -> String {
    if clusters.is_empty() {
        return "No block that is live at this moment has a recorded address. To see addresses, open a PyTorch memory \
                snapshot or a recording made by highwater run."
            .to_owned();
    }
    format!(
        "The recording has no segments, so each row shows blocks that lie near one another, {} in all. \
         A gap may be free, or may hold memory that was not recorded.",
        format_bytes(total_used_bytes(clusters))
    )
}

fn total_used_bytes(segments: &[OccupiedSegment]) -> u64 {
    segments.iter().map(|occupied| occupied.used_bytes).fold(0, u64::saturating_add)
}
