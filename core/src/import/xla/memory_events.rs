//! The allocations and frees in an XPlane, from TensorFlow's BFC allocator or from a TPU's runtime.

use super::profile_nodes::{NodeMention, ProfileNodes, ResolvedNode};
use super::stats::{EventStats, StatKind};
use crate::import::memory_changes::{self, MemoryAction, MemoryChange, OptionalBytes};
use crate::import::{Cause, json, skipped};
use crate::recording::{Annotation, AnnotationId, Recording};
use crate::strings::{Strings, Symbol};
use crate::tensor::{DataType, Shape};
use hashbrown::HashMap;
use std::collections::BTreeMap;

/// The changes have the file's own times and provisional node ids.
#[derive(Default)]
pub(super) struct MemoryEvents {
    changes_by_allocator: BTreeMap<Symbol, Vec<MemoryChange>>,
    annotations: HashMap<BufferDescription, AnnotationId>,
}

/// What a memory event says of its buffer. Many events say the same, and share one annotation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BufferDescription {
    region: Option<Symbol>,
    dtype: Option<i64>,
    shape: Option<Symbol>,
}

impl BufferDescription {
    fn to_annotation(self, strings: &Strings) -> Annotation {
        Annotation {
            region: self.region.map(|region| strings[region].into()),
            dtype: self.dtype.and_then(|number| DataType::from_tensorflow(number as i32)),
            shape: self.shape.and_then(|shape| parse_shape(&strings[shape])),
            ..Annotation::default()
        }
    }
}

/// Parses "[32,128]", or a TPU's "f32[32,128]{1,0}". A tuple has no one shape.
fn parse_shape(text: &str) -> Option<Shape> {
    if text.starts_with('(') {
        return None;
    }
    let dims = &text.as_bytes()[text.find('[')?..];
    Some(Shape::new(json::elements(dims).filter_map(json::integer)))
}

impl MemoryEvents {
    pub(super) fn add(
        &mut self,
        action: MemoryAction,
        time_ns: u64,
        stats: &EventStats,
        nodes: &mut ProfileNodes,
        recording: &mut Recording,
    ) {
        let allocator = allocator_of(stats, &mut recording.strings);
        let Some((allocator, bytes)) = allocator.zip(bytes_of(action, stats)) else {
            return skipped::unusable_memory_event(&mut recording.warnings);
        };
        let mut change = MemoryChange {
            action,
            time_ns,
            address: stats.integer(StatKind::Address).unwrap_or(0) as u64,
            bytes: bytes as u64,
            requested: OptionalBytes::new(stats.integer(StatKind::RequestedBytes)),
            total: OptionalBytes::new(stats.integer(StatKind::TotalBytes)),
            reserved: OptionalBytes::new(tpu_reserved_bytes(stats)),
            annotation: Some(self.annotation_of(stats, recording)),
            ..MemoryChange::default()
        };
        if let Some(name) = stats.symbol(StatKind::FrameworkOp, &mut recording.strings)
            && action == MemoryAction::Allocate
        {
            change.node = Some(nodes.provisional_id(NodeMention::Tensorflow { name }, None));
        }
        self.changes_by_allocator.entry(allocator).or_default().push(change);
    }

    fn annotation_of(&mut self, stats: &EventStats, recording: &mut Recording) -> AnnotationId {
        let Recording { strings, annotations, .. } = recording;
        let description = BufferDescription {
            region: stats.symbol(StatKind::Region, strings),
            dtype: stats.integer(StatKind::DataType),
            shape: stats.symbol(StatKind::Shape, strings),
        };
        *self.annotations.entry(description).or_insert_with(|| annotations.push(description.to_annotation(strings)))
    }

    pub(super) fn earliest_time_ns(&self) -> Option<u64> {
        self.changes_by_allocator.values().flatten().map(|change| change.time_ns).min()
    }

    /// Adds a history for each allocator, with times that count from `origin_ns`.
    pub(super) fn add_histories(
        self,
        recording: &mut Recording,
        origin_ns: u64,
        resolved: &[ResolvedNode],
    ) -> Result<(), Cause> {
        for (allocator, mut changes) in self.changes_by_allocator {
            prepare_changes(&mut changes, origin_ns, resolved);
            let name = recording.strings[allocator].to_owned();
            recording.memory.push(memory_changes::build_history(name, &changes, &mut recording.warnings)?);
        }
        Ok(())
    }
}

/// A TPU's events name no allocator, and give the chip's number.
fn allocator_of(stats: &EventStats, strings: &mut Strings) -> Option<Symbol> {
    if let Some(name) = stats.symbol(StatKind::AllocatorName, strings) {
        return Some(name);
    }
    let index = stats.integer(StatKind::DeviceIndex)?;
    Some(strings.intern(&format!("TPU:{index}")))
}

/// A TPU's frees give only an address, and have 0 bytes until [`prepare_changes`].
fn bytes_of(action: MemoryAction, stats: &EventStats) -> Option<i64> {
    let bytes = stats.integer(StatKind::AllocatedBytes).or_else(|| stats.integer(StatKind::RequestedBytes));
    if bytes.is_none() && action == MemoryAction::Free && stats.has(StatKind::Address) { Some(0) } else { bytes }
}

/// All that a TPU has taken of its memory: the arrays, and the room for its programs' temporaries.
fn tpu_reserved_bytes(stats: &EventStats) -> Option<i64> {
    if !stats.has(StatKind::DeviceIndex) {
        return None;
    }
    stats.integer(StatKind::ProgramBytes)?.checked_add(stats.integer(StatKind::TotalBytes)?)
}

/// Puts one allocator's changes in order, and gives them their final times, sizes and nodes.
fn prepare_changes(changes: &mut [MemoryChange], origin_ns: u64, resolved: &[ResolvedNode]) {
    // Within one nanosecond the frees come first. Each thread's changes are in order, and this sort merges such runs.
    changes.sort_by_key(|change| (change.time_ns, change.action == MemoryAction::Allocate, change.address));
    let mut previous_total = None;
    for change in changes {
        change.time_ns -= origin_ns;
        if change.action == MemoryAction::Free
            && change.bytes == 0
            && let Some(after) = change.total.get()
        {
            change.bytes = previous_total.unwrap_or(after).saturating_sub(after);
        }
        previous_total = change.total.get();
        if let Some(provisional_id) = change.node {
            let node = resolved[provisional_id.index()];
            change.node = Some(node.id);
            change.op = Some(node.op);
        }
    }
}
