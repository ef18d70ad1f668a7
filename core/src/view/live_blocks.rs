//! The blocks that are live at one moment, as a flame graph and two tables.

use super::bands::Bands;
use super::flame::{CallTree, FlameCell, ROOT_CELL};
use super::holders::{Grouping, MADE_BY, breakdown, owner_name};
use super::window::last_event;
use super::{Cell, Selection, Table, Target, Unit};
use crate::analysis::holders;
use crate::analysis::origins::DeviceAnalysis;
use crate::recording::{AllocationId, MemoryHistory};
use crate::units::format_plural;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The page shortens long tables itself, so it gets every row.
const ALL_ROWS: usize = usize::MAX;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LiveBlocks {
    pub flame_cells: Vec<FlameCell>,
    /// The live bytes, summed by the chosen grouping.
    pub holders: Table,
    /// Every block under the chosen cell of the flame graph.
    pub blocks: Table,
}

impl LiveBlocks {
    /// Describes the moment after `events` events. `when` is that moment in words, such as "at the peak".
    ///
    /// If the flame graph has no cell with the id `chosen_cell`, its root is chosen.
    pub(crate) fn of(
        device: DeviceAnalysis,
        device_index: usize,
        events: u64,
        when: &str,
        grouping: Grouping,
        bands: &Bands,
        chosen_cell: usize,
    ) -> Self {
        let moment = last_event(device.memory, events);
        let live = largest_first(device.memory, device.live_after(moment).filter(|id| bands.shows(*id)).collect());
        let holder_name = bands.single_holder.as_ref().map(|holder| holder.name.as_str());
        let tree = CallTree::of(device, &live, holder_name.unwrap_or("all live memory"));
        let chosen_cell = if tree.blocks(chosen_cell).is_some() { chosen_cell } else { ROOT_CELL };
        let flame_cells = tree.cells(bands, chosen_cell);

        let blocks = largest_first(device.memory, tree.blocks(chosen_cell).unwrap_or_default().to_vec());
        let mut title = format_plural(blocks.len() as u64, "live block");
        if chosen_cell != ROOT_CELL
            && let Some(cell) = flame_cells.iter().find(|cell| cell.id == chosen_cell)
        {
            title += &format!(" under {}", cell.label);
        } else if let Some(name) = holder_name {
            title += &format!(" of {name}");
        }

        let when = match holder_name {
            Some(name) => format!("{when}, of {name}"),
            None => when.to_owned(),
        };
        let mut holders = breakdown(&holders::summarize(device, live, ALL_ROWS), &when, grouping, ALL_ROWS);
        if holder_name.is_some() {
            // A line's own view would also have its blocks outside this holder, and so not the row's figure.
            for part in &mut holders.parts {
                part.target = None;
            }
        }
        Self { flame_cells, holders: holders.to_table(), blocks: block_sheet(device, device_index, title, &blocks) }
    }
}

fn largest_first(memory: &MemoryHistory, mut blocks: Vec<AllocationId>) -> Vec<AllocationId> {
    blocks.sort_by_key(|id| (Reverse(memory.allocations[*id].requested), *id));
    blocks
}

fn block_sheet(device: DeviceAnalysis, device_index: usize, title: String, blocks: &[AllocationId]) -> Table {
    let mut rows = Vec::with_capacity(blocks.len());
    for &id in blocks {
        let block = holders::block(device, id);
        let node_or_op = block.node.as_ref().or(block.op.as_ref());
        let name = owner_name(block.site.as_ref(), node_or_op, block.older);
        let cells = [
            Cell::Short(name.short, name.full),
            Cell::Amount(Unit::Bytes, block.bytes),
            Cell::Text(block.role.to_string()),
            Cell::text(block.op),
        ];
        rows.push((cells, Some(Target::selection(Selection::block(device_index, id)))));
    }
    Table::new(title, [MADE_BY, "Size", "Role", "Op"], rows)
}
