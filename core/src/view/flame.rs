//! The flame graph of live blocks: a tree of the calls that allocated them.

use super::bands::Bands;
use super::holders::owner_name;
use crate::Recording;
use crate::analysis::Groups;
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::sites::user_and_library_frames;
use crate::recording::{AllocationId, Frame};
use crate::units::short_path;
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The id of the cell that holds every live block.
pub const ROOT_CELL: usize = 0;
/// A narrower cell is left out, until the user chooses one of its callers and so widens it.
const MIN_CELL_WIDTH: f64 = 0.001;
/// The middle of a deeper stack is replaced by one "…".
const MAX_DEPTH: usize = 24;
/// A stack that is too deep keeps this many of its outermost calls, and fills the rest with its innermost ones.
const OUTER_CALLS_KEPT: usize = MAX_DEPTH / 3;
const INNER_CALLS_KEPT: usize = MAX_DEPTH - OUTER_CALLS_KEPT - 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FlameCell {
    /// The id means the same cell for as long as the moment stays the same.
    pub id: usize,
    pub label: String,
    pub depth: usize,
    /// The left edge, as a share of the chosen cell.
    pub left: f64,
    /// The width, as a share of the chosen cell.
    pub width: f64,
    pub bytes: u64,
    pub blocks: u64,
    /// The band of the cell's blocks, if they all have the same one.
    pub band: Option<u8>,
}

/// A call, with all the live blocks that it and its callees allocated.
struct CallTreeNode {
    label: String,
    /// This is `None` for the root.
    caller: Option<usize>,
    callees: Vec<usize>,
    bytes: u64,
    blocks: Vec<AllocationId>,
}

impl CallTreeNode {
    fn new(label: String, caller: Option<usize>) -> Self {
        Self { label, caller, callees: Vec::new(), bytes: 0, blocks: Vec::new() }
    }

    fn add_blocks(&mut self, blocks: &[AllocationId], bytes: u64) {
        self.bytes += bytes;
        self.blocks.extend(blocks);
    }

    fn common_band(&self, bands: &Bands) -> Option<u8> {
        let first = bands.band_of(self.blocks[0]);
        if self.blocks.iter().all(|block| bands.band_of(*block) == first) { Some(first) } else { None }
    }
}

/// A cell's id is its position in `calls`. If nothing is live, the tree does not even have a root.
#[derive(Default)]
pub(super) struct CallTree {
    calls: Vec<CallTreeNode>,
    /// Each call but the root, by its caller and its label.
    callee_ids: HashMap<(usize, String), usize>,
}

impl CallTree {
    /// `live` must be sorted with the largest block first.
    pub(super) fn of(device: DeviceAnalysis, live: &[AllocationId], root_label: &str) -> Self {
        let mut tree = Self::default();
        if live.is_empty() {
            return tree;
        }
        // Blocks with the same origin have the same path, which is then worked out only once.
        let mut by_origin = Groups::<_, Vec<AllocationId>>::default();
        for &block in live {
            let origin = device.attribution.origins.position(block);
            let is_older = device.memory.allocations[block].born.is_none();
            by_origin.entry((origin, is_older)).push(block);
        }

        tree.calls.push(CallTreeNode::new(root_label.to_owned(), None));
        for (_, blocks) in by_origin.rows {
            let bytes = blocks.iter().map(|block| device.memory.allocations[*block].requested).sum();
            let mut call = ROOT_CELL;
            tree.calls[call].add_blocks(&blocks, bytes);
            for label in call_path(device, blocks[0]) {
                call = tree.find_or_add_callee(call, label);
                tree.calls[call].add_blocks(&blocks, bytes);
            }
        }
        tree
    }

    fn find_or_add_callee(&mut self, caller: usize, label: String) -> usize {
        *self.callee_ids.entry((caller, label)).or_insert_with_key(|(_, label)| {
            let callee = self.calls.len();
            self.calls.push(CallTreeNode::new(label.clone(), Some(caller)));
            self.calls[caller].callees.push(callee);
            callee
        })
    }

    /// Returns `None` if there is no such cell.
    pub(super) fn blocks(&self, cell: usize) -> Option<&[AllocationId]> {
        self.calls.get(cell).map(|call| call.blocks.as_slice())
    }

    /// Lays out the chosen cell at full width, with its callers above it and its callees below it.
    pub(super) fn cells(&self, bands: &Bands, chosen: usize) -> Vec<FlameCell> {
        let Some(chosen_call) = self.calls.get(chosen) else { return Vec::new() };
        let path_to_root: Vec<usize> = std::iter::successors(Some(chosen), |call| self.calls[*call].caller).collect();
        let mut cells = Vec::new();
        for (depth, call) in path_to_root.into_iter().rev().enumerate() {
            cells.push(self.full_width_cell(bands, call, depth));
        }

        // From the chosen cell on, `cells` is also the queue of a breadth-first walk.
        let mut next = cells.len() - 1;
        while let Some(caller) = cells.get(next) {
            let depth = caller.depth + 1;
            let mut left = caller.left;
            let mut callees = self.calls[caller.id].callees.clone();
            callees.sort_by_key(|callee| Reverse(self.calls[*callee].bytes));
            for callee in callees {
                let width = self.calls[callee].bytes as f64 / chosen_call.bytes.max(1) as f64;
                if width >= MIN_CELL_WIDTH {
                    cells.push(FlameCell { left, width, ..self.full_width_cell(bands, callee, depth) });
                }
                left += width;
            }
            next += 1;
        }
        cells
    }

    fn full_width_cell(&self, bands: &Bands, id: usize, depth: usize) -> FlameCell {
        let call = &self.calls[id];
        FlameCell {
            id,
            label: call.label.clone(),
            depth,
            left: 0.0,
            width: 1.0,
            bytes: call.bytes,
            blocks: call.blocks.len() as u64,
            band: call.common_band(bands),
        }
    }
}

/// The labels of the calls that led to a block, outermost first.
///
/// They are the block's stack and then its op. A block that has no stack gets the parts of its node's name instead.
fn call_path(device: DeviceAnalysis, id: AllocationId) -> Vec<String> {
    let recording = device.recording;
    let block = &device.memory.allocations[id];
    let mut path = Vec::new();
    if let Some(stack) = block.stack {
        let frames = user_and_library_frames(recording, stack);
        path.extend(frames.iter().rev().map(|frame| frame_label(recording, frame)));
    }
    if path.is_empty()
        && let Some(node) = block.node
        && let Some(graph) = recording.graph()
    {
        let scopes = graph.node(node).name.split('/').filter(|part| !part.is_empty());
        path.extend(scopes.map(str::to_owned));
    } else if let Some(op) = block.op {
        path.push(device.text(op));
    }

    if path.len() > MAX_DEPTH {
        path.splice(OUTER_CALLS_KEPT..path.len() - INNER_CALLS_KEPT, ["…".to_owned()]);
    }
    if path.is_empty() {
        path.push(owner_name(None, None, block.born.is_none()).short);
    }
    path
}

/// An example is "forward model.py:42".
fn frame_label(recording: &Recording, frame: &Frame) -> String {
    let path = short_path(&recording.strings[frame.file]);
    let file_name = path.rsplit(['/', '\\']).next().unwrap_or_default();
    format!("{} {file_name}:{}", &recording.strings[frame.function], frame.line)
}
