//! The stack machine that runs a pickle's instructions.

use super::operands::{decode_long, length_prefixed};
use super::{BATCH_ITEMS, Fold, PickleValue, opcode};
use crate::import::{Cause, Input};
use crate::units::format_count;
use hashbrown::HashMap;

/// Python fills a list in batches, so real files have only a few thousand containers open at once.
const MAX_OPEN_CONTAINERS: usize = 100_000;
/// This bounds the memory that the stack and its marks take.
const MAX_STACK_LENGTH: usize = 1 << 25;

/// What the pickle's memo holds at one index.
#[derive(Clone, Copy)]
pub(super) enum MemoEntry<T> {
    /// A number or `None`. No pickler refers back to those.
    Unusable,
    /// A container that is not folded yet, by its position in [`Unpickler::containers`].
    Open(u32),
    Folded(T),
}

/// A list or dict that is still on the stack, where its place holds `PickleValue::None` until it is folded.
pub(super) struct OpenContainer<T> {
    /// The items of earlier batches.
    items: Vec<PickleValue<T>>,
    pub(super) is_dict: bool,
    /// The container's place on the stack.
    depth: usize,
    /// The memo entry to update once the container is folded.
    memo_index: Option<usize>,
    folded: Option<T>,
}

impl<T> OpenContainer<T> {
    /// Whether nothing has been put into the container, and nothing has referred to it.
    pub(super) fn is_untouched(&self) -> bool {
        self.items.is_empty() && self.folded.is_none()
    }
}

pub(super) struct Unpickler<'a, F: Fold> {
    pub(super) fold: &'a mut F,
    pub(super) stack: Vec<PickleValue<F::Object>>,
    /// The length of the stack at each `MARK` that has not been used yet.
    marks: Vec<usize>,
    pub(super) memo: Vec<MemoEntry<F::Object>>,
    /// The containers on the stack, bottom first.
    containers: Vec<OpenContainer<F::Object>>,
    /// Folded lists of shared objects, by the instructions that made them.
    pub(super) known_lists: HashMap<Box<[u8]>, F::Object>,
}

#[cold]
fn inconsistent() -> Cause {
    Cause::malformed("a pickle instruction refers to a value that is not there")
}

fn refuse_opcode(opcode: u8) -> Cause {
    if opcode::NEEDS_PYTHON.contains(&opcode) {
        let description = "a pickle of Python objects (they are never loaded; a memory snapshot holds only plain data)";
        return Cause::Unsupported(description.into());
    }
    Cause::malformed(format!("the pickle has an unexpected instruction, {opcode:#04x}"))
}

impl<'a, F: Fold> Unpickler<'a, F> {
    pub(super) fn new(fold: &'a mut F) -> Self {
        Self {
            fold,
            stack: Vec::new(),
            marks: Vec::new(),
            memo: Vec::new(),
            containers: Vec::new(),
            known_lists: HashMap::new(),
        }
    }

    pub(super) fn run(mut self, input: &mut Input<'_>) -> Result<PickleValue<F::Object>, Cause> {
        loop {
            if self.stack.len() + self.marks.len() > MAX_STACK_LENGTH {
                let limit = format_count(MAX_STACK_LENGTH as u64);
                return Err(Cause::Limit(format!("the pickle has more than {limit} values on its stack")));
            }
            let opcode = input.byte()?;
            if opcode == opcode::STOP {
                self.close_containers_from(0)?;
                return self.stack.pop().ok_or_else(inconsistent);
            }
            self.execute(opcode, input)?;
        }
    }

    /// Runs one instruction, whose operand comes next in `input`.
    #[inline(always)]
    fn execute(&mut self, instruction: u8, input: &mut Input<'_>) -> Result<(), Cause> {
        use opcode::*;
        match instruction {
            BINGET => self.recall(input.byte()?.into())?,
            LONG_BINGET => self.recall(u32::from_le_bytes(input.array()?) as usize)?,
            MEMOIZE => self.memoize(self.memo.len())?,
            BINPUT => self.memoize(input.byte()?.into())?,
            LONG_BINPUT => self.memoize(u32::from_le_bytes(input.array()?) as usize)?,

            NONE => self.stack.push(PickleValue::None),
            NEWTRUE => self.stack.push(PickleValue::Int(1)),
            NEWFALSE => self.stack.push(PickleValue::Int(0)),
            BININT1 => self.stack.push(PickleValue::Int(input.byte()?.into())),
            BININT2 => self.stack.push(PickleValue::Int(u16::from_le_bytes(input.array()?).into())),
            BININT => self.stack.push(PickleValue::Int(i32::from_le_bytes(input.array()?).into())),
            LONG1 => self.stack.push(decode_long(length_prefixed::<1>(input)?)),
            LONG4 => self.stack.push(decode_long(length_prefixed::<4>(input)?)),
            BINFLOAT => self.stack.push(PickleValue::Float(f64::from_be_bytes(input.array()?))),
            SHORT_BINUNICODE | SHORT_BINSTRING | SHORT_BINBYTES => self.push_text(length_prefixed::<1>(input)?),
            BINUNICODE | BINSTRING | BINBYTES => self.push_text(length_prefixed::<4>(input)?),
            BINUNICODE8 | BINBYTES8 | BYTEARRAY8 => self.push_text(length_prefixed::<8>(input)?),

            MARK => self.push_mark(input)?,
            EMPTY_LIST | EMPTY_SET => self.open_container(false)?,
            EMPTY_DICT => self.open_container(true)?,
            APPEND => self.fill_container(self.depth_of_top(1)?)?,
            SETITEM => self.fill_container(self.depth_of_top(2)?)?,
            APPENDS | SETITEMS | ADDITEMS => self.end_batch(input)?,
            EMPTY_TUPLE => self.make_tuple(self.stack.len())?,
            TUPLE1 => self.make_tuple(self.depth_of_top(1)?)?,
            TUPLE2 => self.make_tuple(self.depth_of_top(2)?)?,
            TUPLE3 => self.make_tuple(self.depth_of_top(3)?)?,
            TUPLE | LIST | FROZENSET => {
                let depth = self.pop_mark()?;
                self.make_tuple(depth)?;
            }

            // The protocol's number and a frame's length are not needed.
            PROTO => input.skip(1)?,
            FRAME => input.skip(size_of::<u64>() as u64)?,
            other => return Err(refuse_opcode(other)),
        }
        Ok(())
    }

    fn push_text(&mut self, utf8: &[u8]) {
        self.stack.push(PickleValue::Object(self.fold.text(utf8)));
    }

    /// Starts a run of items, and takes as many of them as the fast paths can.
    #[inline(always)]
    fn push_mark(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        if !self.try_fill_with_shared_objects(input)? {
            self.marks.push(self.stack.len());
        }
        self.push_simple_values(input)
    }

    /// Puts the values since the last mark into their container. If they are all that it gets, as they nearly always
    /// are, they are folded where they lie.
    #[inline(always)]
    fn end_batch(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        let depth = self.pop_mark()?;
        if let Some(container) = self.container_below(depth)
            && container.is_untouched()
            && let Some(items) = self.stack.get(depth..)
            && items.len() < BATCH_ITEMS
            && input.peek(1)? != [opcode::MARK]
        {
            let object = if container.is_dict { self.fold.dict(items)? } else { self.fold.list(items) };
            self.stack.truncate(depth);
            self.close_innermost_as(object);
            return Ok(());
        }
        self.fill_container(depth)
    }

    fn pop_mark(&mut self) -> Result<usize, Cause> {
        self.marks.pop().ok_or_else(inconsistent)
    }

    /// The depth at which the top `count` values start.
    fn depth_of_top(&self, count: usize) -> Result<usize, Cause> {
        self.stack.len().checked_sub(count).ok_or_else(inconsistent)
    }

    /// The innermost open container, if its place on the stack is just below `depth`.
    #[inline(always)]
    pub(super) fn container_below(&self, depth: usize) -> Option<&OpenContainer<F::Object>> {
        self.containers.last().filter(|container| container.depth + 1 == depth)
    }

    #[inline(always)]
    fn open_container(&mut self, is_dict: bool) -> Result<(), Cause> {
        if self.containers.len() >= MAX_OPEN_CONTAINERS {
            let limit = format_count(MAX_OPEN_CONTAINERS as u64);
            return Err(Cause::Limit(format!("the pickle has more than {limit} unfinished containers")));
        }
        let depth = self.stack.len();
        self.containers.push(OpenContainer { items: Vec::new(), is_dict, depth, memo_index: None, folded: None });
        self.stack.push(PickleValue::None);
        Ok(())
    }

    /// Puts what the innermost container was folded into in its place on the stack, and in the memo.
    #[inline(always)]
    pub(super) fn close_innermost_as(&mut self, object: F::Object) {
        let Some(container) = self.containers.pop() else { return };
        self.stack[container.depth] = PickleValue::Object(object);
        if let Some(index) = container.memo_index {
            self.memo[index] = MemoEntry::Folded(object);
        }
    }

    /// Moves the values from `depth` up into the container below them.
    fn fill_container(&mut self, depth: usize) -> Result<(), Cause> {
        self.close_containers_from(depth)?;
        let container = self.containers.last_mut().filter(|container| container.depth + 1 == depth);
        let container = container.ok_or_else(inconsistent)?;
        // An open container is folded only if something inside it refers back to it.
        if container.folded.is_some() {
            return Err(Cause::Unsupported("a pickle whose data contains itself, so not a memory snapshot".into()));
        }
        container.items.extend_from_slice(&self.stack[depth..]);
        self.stack.truncate(depth);
        Ok(())
    }

    /// Replaces the values from `depth` up with one folded tuple.
    fn make_tuple(&mut self, depth: usize) -> Result<(), Cause> {
        self.close_containers_from(depth)?;
        let tuple = self.fold.list(&self.stack[depth..]);
        self.stack.truncate(depth);
        self.stack.push(PickleValue::Object(tuple));
        Ok(())
    }

    /// Folds the containers from `depth` up, and puts each result in its place on the stack.
    fn close_containers_from(&mut self, depth: usize) -> Result<(), Cause> {
        if depth > self.stack.len() {
            return Err(inconsistent());
        }
        let last_kept = self.containers.iter().rposition(|container| container.depth < depth);
        let kept_count = last_kept.map_or(0, |position| position + 1);
        for position in kept_count..self.containers.len() {
            let object = self.fold_container(position)?;
            self.stack[self.containers[position].depth] = PickleValue::Object(object);
        }
        self.containers.truncate(kept_count);
        Ok(())
    }

    /// Folds a container unless that has been done, and updates its memo entry.
    fn fold_container(&mut self, position: usize) -> Result<F::Object, Cause> {
        let container = &mut self.containers[position];
        let object = match container.folded {
            Some(object) => object,
            None if container.is_dict => self.fold.dict(&container.items)?,
            None => self.fold.list(&container.items),
        };
        container.folded = Some(object);
        if let Some(index) = container.memo_index.take() {
            self.memo[index] = MemoEntry::Folded(object);
        }
        Ok(object)
    }

    /// Stores the top of the stack in the memo.
    #[inline(always)]
    fn memoize(&mut self, index: usize) -> Result<(), Cause> {
        let entry = if let Some(container) = self.containers.last_mut()
            && container.depth + 1 == self.stack.len()
        {
            if container.memo_index.is_some() {
                return Err(inconsistent());
            }
            container.memo_index = Some(index);
            MemoEntry::Open(self.containers.len() as u32 - 1)
        } else {
            match self.stack.last() {
                Some(PickleValue::Object(object)) => MemoEntry::Folded(*object),
                Some(_) => MemoEntry::Unusable,
                None => return Err(inconsistent()),
            }
        };
        // Picklers number the memo in order, from 0 or from 1. Requiring that keeps a false index from costing memory.
        if index == 1 && self.memo.is_empty() {
            self.memo.push(MemoEntry::Unusable);
        }
        if index != self.memo.len() {
            return Err(inconsistent());
        }
        self.memo.push(entry);
        Ok(())
    }

    /// Pushes an object from the memo.
    #[inline]
    fn recall(&mut self, index: usize) -> Result<(), Cause> {
        let object = match self.memo.get(index) {
            Some(MemoEntry::Folded(object)) => *object,
            Some(MemoEntry::Open(position)) => self.fold_container(*position as usize)?,
            Some(MemoEntry::Unusable) | None => return Err(inconsistent()),
        };
        self.stack.push(PickleValue::Object(object));
        Ok(())
    }
}
