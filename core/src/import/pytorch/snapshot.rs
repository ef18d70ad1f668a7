//! The layout of a snapshot. No version is recorded, so every field that some release lacks is optional.

use super::fold::{FoldedSnapshot, SnapshotObject, SnapshotValue};
use super::settings::read_settings;
use super::unfold::SnapshotDict;
use crate::import::Cause;
use crate::recording::{PytorchSettings, StackId, Warnings};
use std::collections::BTreeMap;

pub(super) struct Snapshot {
    /// The devices, by their CUDA index.
    pub(super) devices: BTreeMap<u64, SnapshotDevice>,
    pub(super) settings: PytorchSettings,
}

#[derive(Default)]
pub(super) struct SnapshotDevice {
    pub(super) segments: Vec<FinalSegment>,
    /// Indices into [`FoldedSnapshot::entries`].
    pub(super) trace: Vec<u32>,
}

/// A segment that the allocator held at the moment of the snapshot.
pub(super) struct FinalSegment {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) stream: u64,
    pub(super) expandable: bool,
    pub(super) small: Option<bool>,
    pub(super) private: bool,
    /// These include the freed blocks that wait for a stream before they can be reused.
    pub(super) live_blocks: Vec<FinalBlock>,
}

/// A block that was live at the moment of the snapshot.
pub(super) struct FinalBlock {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) requested: u64,
    pub(super) stack: Option<StackId>,
}

/// The outermost values of a snapshot. One that the file lacks is `SnapshotValue::None`.
struct SnapshotSections {
    segments: SnapshotValue,
    device_traces: SnapshotValue,
    settings: SnapshotValue,
}

impl Snapshot {
    /// `root` is the pickle's outermost value.
    pub(super) fn extract(
        folded: &mut FoldedSnapshot,
        root: SnapshotValue,
        warnings: &mut Warnings,
    ) -> Result<Self, Cause> {
        let sections = read_sections(folded, root)?;

        let mut devices = BTreeMap::<u64, SnapshotDevice>::new();
        for segment in folded.take_list(sections.segments, "\"segments\"")? {
            let segment = folded.take_dict(segment, "a segment")?;
            if !matches!(folded.get(&segment, "segments"), SnapshotValue::None) {
                return Err(Cause::Unsupported("a list of memory snapshots (pickle each in a file of its own)".into()));
            }
            let index = folded.get_u64(&segment, "device").unwrap_or(0);
            devices.entry(index).or_default().segments.push(read_segment(folded, &segment)?);
        }
        let traces = folded.take_list(sections.device_traces, "\"device_traces\"")?;
        for (index, trace) in traces.into_iter().enumerate() {
            if !matches!(trace, SnapshotValue::Object(SnapshotObject::EmptyList)) {
                devices.entry(index as u64).or_default().trace = folded.take_trace(trace)?;
            }
        }

        let settings = read_settings(folded, sections.settings, warnings)?;
        Ok(Self { devices, settings })
    }
}

fn read_sections(folded: &mut FoldedSnapshot, root: SnapshotValue) -> Result<SnapshotSections, Cause> {
    // `torch.cuda.memory_snapshot()` returns only the list of segments.
    if matches!(root, SnapshotValue::Object(SnapshotObject::List(_))) {
        return Ok(SnapshotSections {
            segments: root,
            device_traces: SnapshotValue::None,
            settings: SnapshotValue::None,
        });
    }
    if !matches!(root, SnapshotValue::Object(SnapshotObject::Dict(_))) {
        return Err(not_a_snapshot());
    }
    let root = folded.take_dict(root, "the snapshot")?;
    let segments = folded.get(&root, "segments");
    let device_traces = folded.get(&root, "device_traces");
    if matches!(segments, SnapshotValue::None) && matches!(device_traces, SnapshotValue::None) {
        return Err(not_a_snapshot());
    }
    Ok(SnapshotSections { segments, device_traces, settings: folded.get(&root, "allocator_settings") })
}

fn not_a_snapshot() -> Cause {
    Cause::Unsupported("a pickle, but not a memory snapshot: it has no \"segments\"".into())
}

fn read_segment(folded: &mut FoldedSnapshot, segment: &SnapshotDict) -> Result<FinalSegment, Cause> {
    let address = folded.require_u64(segment, "address", "a segment")?;
    let live_blocks = read_live_blocks(folded, folded.get(segment, "blocks"), address)?;
    // The ordinary pool's id is (0, 0).
    let pool_id = folded.peek_list(folded.get(segment, "segment_pool_id"));
    let private = pool_id.iter().take(2).any(|part| part.as_u64() != Some(0));
    Ok(FinalSegment {
        address,
        bytes: folded.require_u64(segment, "total_size", "a segment")?,
        stream: folded.get_u64(segment, "stream").unwrap_or(0),
        expandable: folded.get(segment, "is_expandable").is_true(),
        small: folded.get_text(segment, "segment_type").map(|pool| pool == "small"),
        private,
        live_blocks,
    })
}

fn read_live_blocks(
    folded: &mut FoldedSnapshot,
    blocks: SnapshotValue,
    segment_address: u64,
) -> Result<Vec<FinalBlock>, Cause> {
    let mut live_blocks = Vec::new();
    // A block that records no address starts where the one before it ends.
    let mut next_address = segment_address;
    for block in folded.take_list(blocks, "\"blocks\"")? {
        let block = folded.take_dict(block, "a block")?;
        let address = folded.get_u64(&block, "address").unwrap_or(next_address);
        let bytes = folded.require_u64(&block, "size", "a block")?;
        next_address = address.wrapping_add(bytes);
        if folded.get_text(&block, "state") == Some("inactive") {
            continue;
        }
        // The oldest layout keeps the request and the stack in the block's history.
        let history = latest_history(folded, &block)?;
        let requested = folded.get_u64(&block, "requested_size").or(folded.get_u64(&history, "real_size"));
        let stack = folded.get(&block, "frames").as_stack().or(folded.get(&history, "frames").as_stack());
        live_blocks.push(FinalBlock { address, bytes, requested: requested.unwrap_or(bytes), stack });
    }
    Ok(live_blocks)
}

/// The latest item of a block's history, or an empty dict if it has none.
fn latest_history(folded: &mut FoldedSnapshot, block: &SnapshotDict) -> Result<SnapshotDict, Cause> {
    let history = folded.take_list(folded.get(block, "history"), "\"history\"")?;
    match history.first() {
        Some(latest) => folded.take_dict(*latest, "a block's history"),
        None => Ok(SnapshotDict::default()),
    }
}
