//! Folds a snapshot's bulk (frames, stacks and trace entries) into compact rows while the pickle is read.

use crate::import::Cause;
use crate::import::pickle::{Fold, PickleValue};
use crate::recording::{Frame, FrameId, StackId, Stacks, Strings, Symbol};
use hashbrown::HashMap;
use std::num::NonZeroU64;

pub(super) type SnapshotValue = PickleValue<SnapshotObject>;

/// What a string, list or dict of the pickle has been folded into.
#[derive(Debug, Clone, Copy)]
pub(super) enum SnapshotObject {
    Text(Symbol),
    Frame(FrameId),
    /// A list of frames.
    Stack(StackId),
    /// An index into [`FoldedSnapshot::entries`].
    Entry(u32),
    /// A list of entries, as an index into [`FoldedSnapshot::traces`].
    Trace(u32),
    EmptyList,
    /// Any other list, as an index into [`FoldedSnapshot::containers`].
    List(u32),
    /// Any other dict, as an index into [`FoldedSnapshot::containers`].
    Dict(u32),
}

impl SnapshotValue {
    pub(super) fn as_symbol(self) -> Option<Symbol> {
        if let Self::Object(SnapshotObject::Text(symbol)) = self { Some(symbol) } else { None }
    }

    /// An integer's bit pattern. A negative size comes out huge, and is refused as such later.
    pub(super) fn as_u64(self) -> Option<u64> {
        if let Self::Int(value) = self { Some(value as u64) } else { None }
    }

    pub(super) fn is_true(self) -> bool {
        matches!(self, Self::Int(1))
    }

    pub(super) fn as_stack(self) -> Option<StackId> {
        if let Self::Object(SnapshotObject::Stack(stack)) = self { Some(stack) } else { None }
    }

    fn as_entry(self) -> Option<u32> {
        if let Self::Object(SnapshotObject::Entry(entry)) = self { Some(entry) } else { None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum TraceAction {
    Alloc,
    FreeCompleted,
    SegmentAlloc,
    SegmentFree,
    SegmentMap,
    SegmentUnmap,
    Oom,
    /// A known action that changes no memory.
    NoEffect,
    Unknown,
}

/// One event of a device's trace.
#[derive(Debug, Clone, Copy)]
pub(super) struct TraceEntry {
    pub(super) action: TraceAction,
    /// An OOM has no address, and keeps the device's free bytes here.
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) stream: u64,
    pub(super) time_us: Option<NonZeroU64>,
    pub(super) stack: Option<StackId>,
}

/// The keys of trace entries and of frames. They are interned first, so that a key's symbol is its position here and
/// no text needs to be compared.
const KEYS: [&str; 10] =
    ["action", "addr", "size", "stream", "time_us", "frames", "device_free", "filename", "line", "name"];

/// The names of the actions, which are interned right after the keys for the same reason.
const ACTIONS: [(&str, TraceAction); 9] = [
    ("alloc", TraceAction::Alloc),
    ("free_requested", TraceAction::NoEffect),
    ("free_completed", TraceAction::FreeCompleted),
    ("segment_alloc", TraceAction::SegmentAlloc),
    ("segment_free", TraceAction::SegmentFree),
    ("segment_map", TraceAction::SegmentMap),
    ("segment_unmap", TraceAction::SegmentUnmap),
    ("oom", TraceAction::Oom),
    ("snapshot", TraceAction::NoEffect),
];

impl TraceAction {
    fn from_name(name: Symbol) -> Self {
        let position = name.index().checked_sub(KEYS.len());
        match position.and_then(|position| ACTIONS.get(position)) {
            Some((_, action)) => *action,
            None => Self::Unknown,
        }
    }
}

/// The values that a dict has for [`KEYS`], in that order. A key that it lacks has `None`.
#[inline]
fn values_of_known_keys(pairs: &[SnapshotValue]) -> [SnapshotValue; KEYS.len()] {
    let mut values = [SnapshotValue::None; KEYS.len()];
    let (pairs, _) = pairs.as_chunks();
    for [key, value] in pairs {
        if let Some(key) = key.as_symbol()
            && key.index() < KEYS.len()
        {
            values[key.index()] = *value;
        }
    }
    values
}

/// The tables that a snapshot's objects are folded into.
#[derive(Default)]
pub(super) struct FoldedSnapshot {
    pub(super) strings: Strings,
    pub(super) stacks: Stacks,
    pub(super) entries: Vec<TraceEntry>,
    /// The time of the earliest entry.
    pub(super) origin_us: Option<NonZeroU64>,
    /// A third of a trace's entries change no memory, and this one row of `entries` stands for them all.
    no_effect_entry: Option<u32>,
    /// Lists of indices into `entries`. Each becomes `None` when it is taken.
    pub(super) traces: Vec<Option<Vec<u32>>>,
    /// The items of every other list and dict. Each becomes `None` when it is taken.
    pub(super) containers: Vec<Option<Box<[SnapshotValue]>>>,
    /// One look-up for a whole stack is much faster than one for each frame.
    known_stacks: HashMap<Box<[FrameId]>, StackId>,
    /// The frames of the list that is being folded, kept here so that the buffer is reused.
    frame_buffer: Vec<FrameId>,
}

impl FoldedSnapshot {
    pub(super) fn new() -> Self {
        let mut folded = Self::default();
        for key in KEYS {
            folded.strings.intern(key);
        }
        for (name, _) in ACTIONS {
            folded.strings.intern(name);
        }
        folded
    }

    fn add_container(&mut self, items: &[SnapshotValue]) -> u32 {
        self.containers.push(Some(items.into()));
        self.containers.len() as u32 - 1
    }

    /// Returns `None` unless every item is a frame. A snapshot lists the innermost frame first.
    fn intern_stack(&mut self, items: &[SnapshotValue]) -> Option<StackId> {
        self.frame_buffer.clear();
        for item in items {
            let SnapshotValue::Object(SnapshotObject::Frame(frame)) = item else { return None };
            self.frame_buffer.push(*frame);
        }
        let frames = self.frame_buffer.as_slice();
        if let Some(stack) = self.known_stacks.get(frames) {
            return Some(*stack);
        }
        let stack = self.stacks.intern(frames.iter().rev().copied())?;
        self.known_stacks.insert(frames.into(), stack);
        Some(stack)
    }

    /// Returns the entry's index.
    #[inline]
    fn add_entry(&mut self, entry: TraceEntry) -> u32 {
        if let Some(time_us) = entry.time_us
            && self.origin_us.is_none_or(|origin_us| time_us < origin_us)
        {
            self.origin_us = Some(time_us);
        }
        let index = self.entries.len() as u32;
        if entry.action == TraceAction::NoEffect {
            if let Some(shared_index) = self.no_effect_entry {
                return shared_index;
            }
            self.no_effect_entry = Some(index);
        }
        self.entries.push(entry);
        index
    }
}

impl Fold for FoldedSnapshot {
    type Object = SnapshotObject;

    fn text(&mut self, utf8: &[u8]) -> SnapshotObject {
        SnapshotObject::Text(self.strings.intern_utf8(utf8))
    }

    fn list(&mut self, items: &[SnapshotValue]) -> SnapshotObject {
        if items.is_empty() {
            return SnapshotObject::EmptyList;
        }
        if let Some(stack) = self.intern_stack(items) {
            return SnapshotObject::Stack(stack);
        }
        let entries: Option<Vec<u32>> = items.iter().map(|item| item.as_entry()).collect();
        if let Some(entries) = entries {
            self.traces.push(Some(entries));
            return SnapshotObject::Trace(self.traces.len() as u32 - 1);
        }
        SnapshotObject::List(self.add_container(items))
    }

    fn can_be_shared(list: SnapshotObject) -> bool {
        matches!(list, SnapshotObject::Stack(_))
    }

    /// A dict with an action and a size is a trace entry, and one with a file and a function is a frame.
    fn dict(&mut self, pairs: &[SnapshotValue]) -> Result<SnapshotObject, Cause> {
        let [action, address, bytes, stream, time_us, frames, device_free, file, line, function] =
            values_of_known_keys(pairs);

        if let Some(action) = action.as_symbol()
            && let Some(bytes) = bytes.as_u64()
        {
            let action = TraceAction::from_name(action);
            let address = match action {
                TraceAction::Oom => device_free.as_u64().unwrap_or(0),
                TraceAction::NoEffect | TraceAction::Unknown => address.as_u64().unwrap_or(0),
                _ => address.as_u64().ok_or_else(|| Cause::malformed("a trace entry has no \"addr\""))?,
            };
            let entry = TraceEntry {
                action,
                address,
                bytes,
                stream: stream.as_u64().unwrap_or(0),
                time_us: time_us.as_u64().and_then(NonZeroU64::new),
                stack: frames.as_stack(),
            };
            return Ok(SnapshotObject::Entry(self.add_entry(entry)));
        }

        if let Some(file) = file.as_symbol()
            && let Some(function) = function.as_symbol()
        {
            let line = line.as_u64().and_then(|line| line.try_into().ok()).unwrap_or(0);
            return Ok(SnapshotObject::Frame(self.stacks.intern_frame(Frame { file, line, function })));
        }

        Ok(SnapshotObject::Dict(self.add_container(pairs)))
    }
}
