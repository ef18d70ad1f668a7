//! What is live at a moment, and whose it is.

use super::TOP_ROWS;
use super::sites::Sites;
use crate::Recording;
use crate::recording::{Allocation, DeviceMemory, EventIndex, Frame, Symbol};
use crate::report::{Block, Holder, Live};
use hashbrown::HashMap;
use std::cmp::Reverse;

/// The best that is known of who made a block.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Site(Frame),
    Op(Symbol),
    Unknown { is_older: bool },
}

#[derive(Default)]
struct Share {
    bytes: u64,
    count: u64,
    older_bytes: u64,
    by_op: HashMap<Symbol, u64>,
}

pub(crate) fn live_after(recording: &Recording, memory: &DeviceMemory, moment: Option<EventIndex>) -> Live {
    let mut live: Vec<&Allocation> =
        memory.allocations.iter().map(|(_, block)| block).filter(|block| block.is_live_after(moment)).collect();
    live.sort_by_key(|block| (Reverse(block.requested), block.address, block.born));
    let mut sites = Sites::new(recording);
    let text = |symbol: Symbol| recording.strings[symbol].to_owned();

    // In order of first sight, so that ties do not depend on hashing.
    let mut shares: Vec<(Owner, Share)> = Vec::new();
    let mut positions = HashMap::new();
    for block in &live {
        let is_older = block.born.is_none();
        let owner =
            sites.of(block.stack).map(Owner::Site).or(block.op.map(Owner::Op)).unwrap_or(Owner::Unknown { is_older });
        let position = *positions.entry(owner).or_insert_with(|| {
            shares.push((owner, Share::default()));
            shares.len() - 1
        });
        let share = &mut shares[position].1;
        share.bytes += block.requested;
        share.count += u64::from(!block.is_lump);
        share.older_bytes += if is_older { block.requested } else { 0 };
        if let Some(op) = block.op {
            *share.by_op.entry(op).or_default() += block.requested;
        }
    }
    shares.sort_by_key(|(_, share)| Reverse(share.bytes));

    let holders = shares.iter().take(TOP_ROWS).map(|(owner, share)| {
        let frame = if let Owner::Site(frame) = owner { Some(*frame) } else { None };
        Holder {
            bytes: share.bytes,
            count: share.count,
            older_bytes: share.older_bytes,
            site: frame.map(|frame| sites.describe(frame)),
            function: frame.map(|frame| text(frame.function)),
            op: share.by_op.iter().max_by_key(|(op, bytes)| (**bytes, Reverse(**op))).map(|(op, _)| text(*op)),
        }
    });
    let holders = holders.collect();
    let blocks = live.iter().filter(|block| !block.is_lump);
    let count = blocks.clone().count() as u64;
    let largest = blocks
        .take(TOP_ROWS)
        .map(|block| (block, block.annotation.map(|id| &recording.annotations[id])))
        .map(|(block, annotation)| Block {
            bytes: block.requested,
            site: sites.of(block.stack).map(|frame| sites.describe(frame)),
            op: block.op.map(text),
            node: block.node.zip(recording.graph()).map(|(node, graph)| graph[node].name.clone()),
            step: annotation.and_then(|annotation| annotation.step),
            region: annotation.and_then(|annotation| Some(annotation.region.as_deref()?.to_owned())),
            dtype: annotation.and_then(|annotation| Some(annotation.dtype?.to_string())),
            shape: annotation.and_then(|annotation| Some(annotation.shape.as_ref()?.dims().collect())),
            stream: block.stream,
            older: block.born.is_none(),
        });
    let bytes = live.iter().map(|block| block.requested).sum();
    Live { count, bytes, largest: largest.collect(), holders }
}
