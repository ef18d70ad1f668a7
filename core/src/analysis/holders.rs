//! What is live at a moment, summed by source line, module, op and role.

use super::origins::{DeviceAnalysis, Owner};
use super::results::{Block, Clue, Evidence, Holder, Live, RoleShare, Share};
use super::{Groups, module_paths, sites};
use crate::Basis;
use crate::recording::{Allocation, AllocationId, EventIndex, Role, Symbol};
use std::cmp::Reverse;
use std::hash::Hash;

/// What is live after an event, or at the start for `None`. Each list has at most `rows` entries.
pub(crate) fn live_after(device: DeviceAnalysis, moment: Option<EventIndex>, rows: usize) -> Live {
    summarize(device, device.live_after(moment).collect(), rows)
}

/// Sums up some blocks that are live together. Each list has at most `rows` entries.
pub(crate) fn summarize(device: DeviceAnalysis, mut live: Vec<AllocationId>, rows: usize) -> Live {
    let blocks = &device.memory.allocations;
    live.sort_by_key(|id| (Reverse(blocks[*id].requested), blocks[*id].address, blocks[*id].born));
    let single_blocks = live.iter().copied().filter(|id| !blocks[*id].is_aggregate);
    Live {
        count: single_blocks.clone().count() as u64,
        bytes: live.iter().map(|id| blocks[*id].requested).sum(),
        largest: single_blocks.take(rows).map(|id| block(device, id)).collect(),
        holders: holders(device, &live, rows),
        modules: shares(device, &live, rows, |id| device.module(id)),
        module_groups: module_groups(device, &live, rows),
        ops: shares(device, &live, rows, |id| device.op(id)),
        roles: roles(device, &live),
    }
}

/// All that is known about one block.
pub(crate) fn block(device: DeviceAnalysis, id: AllocationId) -> Block {
    let recording = device.recording;
    let block = &device.memory.allocations[id];
    let annotation = block.annotation.map(|id| &recording.annotations[id]);
    let region = annotation.and_then(|annotation| annotation.region.as_deref());
    let dtype = annotation.and_then(|annotation| annotation.dtype);
    let shape = annotation.and_then(|annotation| annotation.shape.as_ref());
    Block {
        bytes: block.requested,
        site: device.site(id),
        op: device.op(id).map(str::to_owned),
        node: block.node.zip(recording.graph()).map(|(node, graph)| graph.node(node).name.to_owned()),
        module: device.module(id).map(str::to_owned),
        role: device.clue(id).role(),
        step: annotation.and_then(|annotation| annotation.step),
        region: region.map(str::to_owned),
        dtype: dtype.map(|dtype| dtype.to_string()),
        shape: shape.map(|shape| shape.dims().collect()),
        stream: block.stream,
        older: block.born.is_none(),
    }
}

/// Whether one op made all of a group's blocks.
#[derive(Clone, Copy, Default, PartialEq)]
enum OpsSeen {
    #[default]
    NoBlocks,
    Only(Symbol),
    SeveralOrUnknown,
}

/// The totals of one group of blocks.
#[derive(Default)]
struct BlockTotals {
    bytes: u64,
    count: u64,
    older_bytes: u64,
    ops: OpsSeen,
}

impl BlockTotals {
    fn add(&mut self, block: &Allocation, op: Option<Symbol>) {
        self.bytes += block.requested;
        if !block.is_aggregate {
            self.count += 1;
        }
        if block.born.is_none() {
            self.older_bytes += block.requested;
        }
        self.ops = match op {
            Some(op) if self.ops == OpsSeen::NoBlocks || self.ops == OpsSeen::Only(op) => OpsSeen::Only(op),
            _ => OpsSeen::SeveralOrUnknown,
        };
    }
}

/// Groups blocks by a key, and returns the groups with the most bytes first.
fn totals_by<K: Clone + Eq + Hash>(
    device: DeviceAnalysis,
    ids: &[AllocationId],
    key_of: impl Fn(AllocationId) -> K,
) -> Vec<(K, BlockTotals)> {
    let mut groups = Groups::<K, BlockTotals>::default();
    for id in ids {
        groups.entry(key_of(*id)).add(&device.memory.allocations[*id], device.origin(*id).op_of_stack);
    }
    groups.largest_first(|totals| totals.bytes)
}

/// The `rows` source lines or ops that hold the most of these blocks' bytes.
pub(crate) fn holders(device: DeviceAnalysis, ids: &[AllocationId], rows: usize) -> Vec<Holder> {
    let by_owner = totals_by(device, ids, |id| device.owner(id));
    by_owner.into_iter().take(rows).map(|(owner, totals)| holder(device, owner, totals)).collect()
}

fn holder(device: DeviceAnalysis, owner: Owner, totals: BlockTotals) -> Holder {
    let frame = match owner {
        Owner::Site(frame) => Some(frame),
        Owner::Op(_) | Owner::Unknown { .. } => None,
    };
    let op = match totals.ops {
        OpsSeen::Only(op) => Some(device.text(op)),
        OpsSeen::NoBlocks | OpsSeen::SeveralOrUnknown => None,
    };
    Holder {
        bytes: totals.bytes,
        count: totals.count,
        older_bytes: totals.older_bytes,
        site: frame.map(|frame| sites::describe(device.recording, frame)),
        function: frame.map(|frame| device.text(frame.function)),
        op,
    }
}

/// The `rows` names that hold the most of these blocks' bytes.
fn shares<Name: Clone + Eq + Hash + Into<String>>(
    device: DeviceAnalysis,
    ids: &[AllocationId],
    rows: usize,
    name_of: impl Fn(AllocationId) -> Option<Name>,
) -> Vec<Share> {
    let mut shares = Vec::new();
    for (name, totals) in totals_by(device, ids, name_of).into_iter().take(rows) {
        shares.push(Share { name: name.map(Into::into), bytes: totals.bytes, count: totals.count });
    }
    shares
}

fn module_groups(device: DeviceAnalysis, ids: &[AllocationId], rows: usize) -> Vec<Share> {
    if !device.contexts.has_own_names {
        return Vec::new();
    }
    shares(device, ids, rows, |id| device.module(id).map(module_paths::rolled_up))
}

/// These blocks' bytes by role, the largest role first.
pub(crate) fn roles(device: DeviceAnalysis, ids: &[AllocationId]) -> Vec<RoleShare> {
    let mut by_role = Groups::<Role, Vec<(Clue, BlockTotals)>>::default();
    for (clue, totals) in totals_by(device, ids, |id| device.clue(id)) {
        by_role.entry(clue.role()).push((clue, totals));
    }
    let mut shares: Vec<RoleShare> = by_role.rows.iter().map(|(role, by_clue)| role_share(*role, by_clue)).collect();
    shares.sort_by_key(|share| Reverse(share.bytes));
    shares
}

fn role_share(role: Role, by_clue: &[(Clue, BlockTotals)]) -> RoleShare {
    let mut share = RoleShare { role, bytes: 0, count: 0, basis: Basis::Measured, evidence: Vec::new() };
    for (clue, totals) in by_clue {
        share.bytes += totals.bytes;
        share.count += totals.count;
        share.evidence.push(Evidence { reason: clue.reason().to_owned(), bytes: totals.bytes });
        if !clue.is_measured() {
            share.basis = Basis::Estimated;
        }
    }
    share
}
