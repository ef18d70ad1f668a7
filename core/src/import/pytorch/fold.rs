//! Folds a snapshot's bulk (frames, stacks and trace entries) into compact rows while the pickle is read.

use crate::import::Cause;
use crate::import::pickle::{self, Fold};
use crate::recording::{Frame, FrameId, StackId, Stacks, Strings, Symbol};
use hashbrown::HashMap;
use std::num::NonZeroU64;

pub(super) type Value = pickle::Value<Object>;

#[derive(Debug, Clone, Copy)]
pub(super) enum Object {
    Text(Symbol),
    Frame(FrameId),
    Stack(StackId),
    /// An index into `entries`.
    Entry(u32),
    /// An index into `traces`.
    Trace(u32),
    EmptyList,
    /// An index into `containers`.
    List(u32),
    Dict(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    Alloc,
    FreeCompleted,
    SegmentAlloc,
    SegmentFree,
    SegmentMap,
    SegmentUnmap,
    Oom,
    /// Changes no memory.
    Neutral,
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Entry {
    pub(super) action: Action,
    /// For an OOM, which has no address, the device's free bytes.
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) stream: u64,
    pub(super) time_us: Option<NonZeroU64>,
    pub(super) stack: Option<StackId>,
}

/// These are interned first, so that a key's symbol is its position here and needs no comparing of text.
const KEYS: [&str; 10] =
    ["action", "addr", "size", "stream", "time_us", "frames", "device_free", "filename", "line", "name"];
const ACTIONS: [(&str, Action); 9] = [
    ("alloc", Action::Alloc),
    ("free_requested", Action::Neutral),
    ("free_completed", Action::FreeCompleted),
    ("segment_alloc", Action::SegmentAlloc),
    ("segment_free", Action::SegmentFree),
    ("segment_map", Action::SegmentMap),
    ("segment_unmap", Action::SegmentUnmap),
    ("oom", Action::Oom),
    ("snapshot", Action::Neutral),
];

#[derive(Default)]
pub(super) struct Folded {
    pub(super) strings: Strings,
    pub(super) stacks: Stacks,
    pub(super) entries: Vec<Entry>,
    /// The time of the earliest entry.
    pub(super) origin_us: Option<NonZeroU64>,
    neutral: Option<u32>,
    pub(super) traces: Vec<Option<Vec<u32>>>,
    /// Everything that is not bulk, as it was.
    pub(super) containers: Vec<Option<Box<[Value]>>>,
    /// One look-up for a whole stack is much faster than one for each frame.
    known_stacks: HashMap<Box<[FrameId]>, StackId>,
    frames: Vec<FrameId>,
}

impl Folded {
    pub(super) fn new() -> Self {
        let mut folded = Self::default();
        for word in KEYS.into_iter().chain(ACTIONS.map(|(name, _)| name)) {
            folded.strings.intern(word);
        }
        folded
    }

    fn keep(&mut self, items: &[Value]) -> u32 {
        self.containers.push(Some(items.into()));
        self.containers.len() as u32 - 1
    }

    fn stack(&mut self, items: &[Value]) -> Option<StackId> {
        self.frames.clear();
        for item in items {
            let Value::Object(Object::Frame(frame)) = item else { return None };
            self.frames.push(*frame);
        }
        if let Some(stack) = self.known_stacks.get(self.frames.as_slice()) {
            return Some(*stack);
        }
        let stack = self.stacks.intern(self.frames.iter().rev().copied())?;
        self.known_stacks.insert(self.frames.as_slice().into(), stack);
        Some(stack)
    }
}

impl Fold for Folded {
    type Object = Object;

    fn text(&mut self, utf8: &[u8]) -> Object {
        Object::Text(self.strings.intern(&String::from_utf8_lossy(utf8)))
    }

    fn list(&mut self, items: &[Value]) -> Object {
        let entry = |item: &Value| if let Value::Object(Object::Entry(entry)) = item { Some(*entry) } else { None };
        if items.is_empty() {
            Object::EmptyList
        } else if let Some(stack) = self.stack(items) {
            Object::Stack(stack)
        } else if let Some(trace) = items.iter().map(entry).collect() {
            self.traces.push(Some(trace));
            Object::Trace(self.traces.len() as u32 - 1)
        } else {
            Object::List(self.keep(items))
        }
    }

    fn can_be_shared(list: Object) -> bool {
        matches!(list, Object::Stack(_))
    }

    fn dict(&mut self, pairs: &[Value]) -> Result<Object, Cause> {
        let mut fields = [Value::None; KEYS.len()];
        for [key, value] in pairs.as_chunks().0 {
            if let Some(field) = symbol(*key).and_then(|key| fields.get_mut(key.index())) {
                *field = *value;
            }
        }
        let [action, address, bytes, stream, time_us, frames, device_free, file, line, function] = fields;

        if let (Some(action), Some(bytes)) = (symbol(action), bits(bytes)) {
            let known = action.index().checked_sub(KEYS.len()).and_then(|index| ACTIONS.get(index));
            let action = known.map_or(Action::Unknown, |(_, action)| *action);
            let address = match (action, bits(address)) {
                (Action::Oom, _) => bits(device_free).unwrap_or(0),
                (_, Some(address)) => address,
                (Action::Neutral | Action::Unknown, None) => 0,
                (_, None) => return Err(Cause::malformed("a trace entry has no \"addr\"")),
            };
            let (stream, time_us) = (bits(stream).unwrap_or(0), bits(time_us).and_then(NonZeroU64::new));
            self.origin_us = self.origin_us.into_iter().chain(time_us).min();
            // A third of a trace changes nothing, and one row does for all of that.
            if let Some(row) = self.neutral.filter(|_| action == Action::Neutral) {
                return Ok(Object::Entry(row));
            }
            let row = self.entries.len() as u32;
            let entry = Entry { action, address, bytes, stream, time_us, stack: stack(frames) };
            self.entries.push(entry);
            self.neutral = self.neutral.or((action == Action::Neutral).then_some(row));
            Ok(Object::Entry(row))
        } else if let (Some(file), Some(function)) = (symbol(file), symbol(function)) {
            let line = bits(line).and_then(|line| line.try_into().ok()).unwrap_or(0);
            Ok(Object::Frame(self.stacks.intern_frame(Frame { file, line, function })))
        } else {
            Ok(Object::Dict(self.keep(pairs)))
        }
    }
}

pub(super) fn symbol(value: Value) -> Option<Symbol> {
    if let Value::Object(Object::Text(symbol)) = value { Some(symbol) } else { None }
}

/// An integer's bit pattern. A negative size comes out huge, and is refused as such later.
pub(super) fn bits(value: Value) -> Option<u64> {
    if let Value::Int(value) = value { Some(value as u64) } else { None }
}

pub(super) fn stack(value: Value) -> Option<StackId> {
    if let Value::Object(Object::Stack(stack)) = value { Some(stack) } else { None }
}
