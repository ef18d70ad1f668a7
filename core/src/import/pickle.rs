//! A reader for pickles that hold only data. Nothing in a pickle is ever called.
//!
//! A memory snapshot has millions of small dicts and lists, so no tree is built: as soon as a container is put into
//! another, a [`Fold`] turns it into one small value. A shared object is folded once, however often it is referred to.

use super::{Cause, Input};
use hashbrown::HashMap;

/// Python fills a list this many items at a time, so real files have a few thousand containers open at once.
const BATCH: usize = 1_000;
const MAX_OPEN_CONTAINERS: usize = 100_000;
const MAX_STACK: usize = 1 << 25;
const MAX_STRING_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy)]
pub(super) enum Value<T> {
    None,
    /// Booleans are 0 and 1, as in Python.
    Int(i64),
    Float(f64),
    Object(T),
}

pub(super) trait Fold {
    type Object: Copy;

    fn text(&mut self, utf8: &[u8]) -> Self::Object;
    /// Tuples and sets are lists too.
    fn list(&mut self, items: &[Value<Self::Object>]) -> Self::Object;
    /// Whether it may stand for every equal list.
    fn can_be_shared(list: Self::Object) -> bool;
    /// Keys and values alternate.
    fn dict(&mut self, pairs: &[Value<Self::Object>]) -> Result<Self::Object, Cause>;
}

pub(super) fn read<F: Fold>(input: &mut Input<'_>, fold: &mut F) -> Result<Value<F::Object>, Cause> {
    Machine {
        fold,
        stack: vec![],
        marks: vec![],
        memo: vec![],
        containers: vec![],
        spare: vec![],
        open: vec![],
        known_lists: HashMap::new(),
    }
    .run(input)
}

#[derive(Clone, Copy)]
enum Memo<T> {
    Unusable,
    Open(u32),
    Folded(T),
}

/// A list or dict that is still on the stack, where its place holds `Value::None` until it is folded.
struct Container<T> {
    items: Vec<Value<T>>,
    is_dict: bool,
    depth: usize,
    memo: Option<usize>,
    folded: Option<T>,
}

struct Machine<'a, F: Fold> {
    fold: &'a mut F,
    stack: Vec<Value<F::Object>>,
    marks: Vec<usize>,
    memo: Vec<Memo<F::Object>>,
    /// Reused, with their buffers, through `spare`.
    containers: Vec<Container<F::Object>>,
    spare: Vec<u32>,
    /// The containers on the stack, bottom first.
    open: Vec<u32>,
    known_lists: HashMap<Box<[u8]>, F::Object>,
}

fn bad_structure() -> Cause {
    Cause::malformed("the pickle's instructions do not fit together")
}

impl<F: Fold> Machine<'_, F> {
    fn run(mut self, input: &mut Input<'_>) -> Result<Value<F::Object>, Cause> {
        loop {
            if self.stack.len() + self.marks.len() > MAX_STACK {
                return Err(Cause::Limit(format!("a pickle with more than {MAX_STACK} values pending")));
            }
            match input.byte()? {
                b'h' => self.recall(input.byte()?.into())?,
                b'j' => self.recall(u32::from_le_bytes(input.array()?) as usize)?,
                0x94 => self.remember(self.memo.len())?,
                b'q' => self.remember(input.byte()?.into())?,
                b'r' => self.remember(u32::from_le_bytes(input.array()?) as usize)?,

                b'N' => self.stack.push(Value::None),
                0x88 => self.stack.push(Value::Int(1)),
                0x89 => self.stack.push(Value::Int(0)),
                b'K' => self.stack.push(Value::Int(input.byte()?.into())),
                b'M' => self.stack.push(Value::Int(u16::from_le_bytes(input.array()?).into())),
                b'J' => self.stack.push(Value::Int(i32::from_le_bytes(input.array()?).into())),
                0x8a => self.stack.push(long(sized::<1>(input)?)),
                0x8b => self.stack.push(long(sized::<4>(input)?)),
                b'G' => self.stack.push(Value::Float(f64::from_be_bytes(input.array()?))),
                0x8c | b'U' | b'C' => self.text(sized::<1>(input)?),
                b'X' | b'T' | b'B' => self.text(sized::<4>(input)?),
                0x8d | 0x8e | 0x96 => self.text(sized::<8>(input)?),

                b'(' if self.fill_with_shared(input)? => {}
                b'(' => {
                    self.marks.push(self.stack.len());
                    self.run_common(input)?;
                }
                b']' | 0x8f => self.begin(false)?,
                b'}' => self.begin(true)?,
                b'a' => self.fill(self.last(1)?)?,
                b's' => self.fill(self.last(2)?)?,
                b'e' | b'u' | 0x90 => self.marks.pop().ok_or_else(bad_structure).and_then(|mark| self.fill(mark))?,
                b')' => self.tuple(self.stack.len())?,
                opcode @ 0x85..=0x87 => self.tuple(self.last(usize::from(opcode - 0x84))?)?,
                b't' | b'l' | 0x91 => self.marks.pop().ok_or_else(bad_structure).and_then(|mark| self.tuple(mark))?,

                0x80 => input.skip(1)?,
                0x95 => input.skip(8)?,
                b'.' => {
                    self.close_from(0)?;
                    return self.stack.pop().ok_or_else(bad_structure);
                }
                b'c' | b'i' | b'o' | b'R' | b'b' | b'P' | b'Q' | 0x81..=0x84 | 0x92 | 0x93 => {
                    let what = "a pickle of Python objects, which are never loaded; a snapshot holds only plain data";
                    return Err(Cause::Unsupported(what.into()));
                }
                opcode => return Err(Cause::malformed(format!("unexpected pickle instruction {opcode:#04x}"))),
            }
        }
    }

    /// Most of a snapshot is stacks: lists of shared frames, of which there are few kinds. If the mark that was just read
    /// opens a whole list of shared objects, this takes it, and knows one that it has seen by its very bytes.
    #[inline]
    fn fill_with_shared(&mut self, input: &mut Input<'_>) -> Result<bool, Cause> {
        let is_new_list = |id: &usize| matches!(&self.containers[*id], Container { is_dict: false, folded: None, items, .. } if items.is_empty());
        let Some(id) = self.container_below(self.stack.len()).filter(is_new_list) else { return Ok(false) };
        let window = input.at_least(1)?;
        // Stepping through the instructions is slow, and the first byte that could end the list nearly always does.
        let guess = memchr::memchr(b'e', &window[..window.len().min(5 * BATCH)]);
        if let Some((length, list)) = guess.and_then(|length| Some((length, *self.known_lists.get(&window[..length])?)))
        {
            self.containers[id].folded = Some(list);
            return input.take(length + 1).map(|_| true);
        }
        let (mut length, mut count) = (0, 0);
        while let Some(opcode @ (b'h' | b'j')) = window.get(length) {
            (length, count) = (length + if *opcode == b'h' { 2 } else { 5 }, count + 1);
        }
        // A longer list may go on in another batch.
        if window.get(length) != Some(&b'e') || count >= BATCH {
            return Ok(false);
        }
        let bytes = &window[..length];
        let list = match self.known_lists.get(bytes) {
            Some(known) => *known,
            None => {
                let mut rest = bytes;
                let items = Vec::from_iter(std::iter::from_fn(|| shared(&self.memo, &mut rest)).map(Value::Object));
                if !rest.is_empty() {
                    return Ok(false);
                }
                let list = self.fold.list(&items);
                self.known_lists.extend(F::can_be_shared(list).then(|| (bytes.into(), list)));
                list
            }
        };
        self.containers[id].folded = Some(list);
        input.take(length + 1).map(|_| true)
    }

    /// A dict's items are mostly shared keys and small numbers. Those are run straight from the window.
    #[inline]
    fn run_common(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        let window = input.at_least(1)?;
        let (mut rest, memo) = (window, self.memo.as_slice());
        loop {
            let (value, after) = match rest {
                [b'K', number, after @ ..] => (Value::Int((*number).into()), after),
                [b'J', a, b, c, d, after @ ..] => (Value::Int(i32::from_le_bytes([*a, *b, *c, *d]).into()), after),
                [0x8a, length, after @ ..] if after.len() >= usize::from(*length) => {
                    let (bytes, after) = after.split_at(usize::from(*length));
                    (long(bytes), after)
                }
                _ => match shared(memo, &mut rest) {
                    Some(object) => (Value::Object(object), rest),
                    None => break,
                },
            };
            self.stack.push(value);
            rest = after;
        }
        let used = window.len() - rest.len();
        input.take(used).map(drop)
    }

    fn text(&mut self, utf8: &[u8]) {
        self.stack.push(Value::Object(self.fold.text(utf8)));
    }

    /// The depth of the first of the top `count` values.
    fn last(&self, count: usize) -> Result<usize, Cause> {
        self.stack.len().checked_sub(count).ok_or_else(bad_structure)
    }

    /// The container whose place on the stack is just below `depth`.
    fn container_below(&self, depth: usize) -> Option<usize> {
        self.open.last().map(|id| *id as usize).filter(|id| self.containers[*id].depth + 1 == depth)
    }

    fn begin(&mut self, is_dict: bool) -> Result<(), Cause> {
        if self.open.len() >= MAX_OPEN_CONTAINERS {
            return Err(Cause::Limit(format!("a pickle with more than {MAX_OPEN_CONTAINERS} unfinished containers")));
        }
        let id = self.spare.pop().unwrap_or_else(|| {
            self.containers.push(Container { items: Vec::new(), is_dict, depth: 0, memo: None, folded: None });
            self.containers.len() as u32 - 1
        });
        let container = &mut self.containers[id as usize];
        (container.is_dict, container.depth, container.memo, container.folded) =
            (is_dict, self.stack.len(), None, None);
        container.items.clear();
        self.open.push(id);
        self.stack.push(Value::None);
        Ok(())
    }

    /// Moves the values from `depth` up into the container below them.
    fn fill(&mut self, depth: usize) -> Result<(), Cause> {
        self.close_from(depth)?;
        let id = self.container_below(depth).ok_or_else(bad_structure)?;
        let container = &mut self.containers[id];
        if container.folded.is_some() {
            return Err(Cause::Unsupported("a pickle whose data contains itself, which no snapshot does".into()));
        }
        container.items.extend_from_slice(&self.stack[depth..]);
        self.stack.truncate(depth);
        Ok(())
    }

    fn tuple(&mut self, depth: usize) -> Result<(), Cause> {
        self.close_from(depth)?;
        let tuple = self.fold.list(&self.stack[depth..]);
        self.stack.truncate(depth);
        self.stack.push(Value::Object(tuple));
        Ok(())
    }

    /// Folds the containers from `depth` up, and puts each result in its place on the stack.
    fn close_from(&mut self, depth: usize) -> Result<(), Cause> {
        if depth > self.stack.len() {
            return Err(bad_structure());
        }
        let kept = self.open.iter().rposition(|id| self.containers[*id as usize].depth < depth).map_or(0, |at| at + 1);
        for at in kept..self.open.len() {
            let id = self.open[at];
            self.stack[self.containers[id as usize].depth] = Value::Object(self.folded(id)?);
        }
        self.spare.extend(self.open.drain(kept..));
        Ok(())
    }

    fn folded(&mut self, id: u32) -> Result<F::Object, Cause> {
        let container = &mut self.containers[id as usize];
        let object = match container.folded {
            Some(object) => object,
            None if container.is_dict => self.fold.dict(&container.items)?,
            None => self.fold.list(&container.items),
        };
        container.folded = Some(object);
        if let Some(index) = container.memo.take() {
            self.memo[index] = Memo::Folded(object);
        }
        Ok(object)
    }

    fn remember(&mut self, index: usize) -> Result<(), Cause> {
        let entry = match (self.container_below(self.stack.len()), self.stack.last()) {
            (Some(id), _) if self.containers[id].memo.replace(index).is_none() => Memo::Open(id as u32),
            (None, Some(Value::Object(object))) => Memo::Folded(*object),
            (None, Some(_)) => Memo::Unusable,
            _ => return Err(bad_structure()),
        };
        // Picklers number the memo in order, from 0 or 1, so an index cannot make it jump in size.
        if index == 1 && self.memo.is_empty() {
            self.memo.push(Memo::Unusable);
        }
        if index != self.memo.len() {
            return Err(bad_structure());
        }
        self.memo.push(entry);
        Ok(())
    }

    #[inline]
    fn recall(&mut self, index: usize) -> Result<(), Cause> {
        let object = match self.memo.get(index) {
            Some(Memo::Folded(object)) => *object,
            Some(Memo::Open(id)) => self.folded(*id)?,
            Some(Memo::Unusable) | None => return Err(bad_structure()),
        };
        self.stack.push(Value::Object(object));
        Ok(())
    }
}

/// Takes an instruction that recalls an object which is already folded, if `rest` starts with one.
#[inline(always)]
fn shared<T: Copy>(memo: &[Memo<T>], rest: &mut &[u8]) -> Option<T> {
    let (index, after) = match *rest {
        [b'h', index, after @ ..] => (usize::from(*index), after),
        [b'j', a, b, c, d, after @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]) as usize, after),
        _ => return None,
    };
    let Memo::Folded(object) = memo.get(index)? else { return None };
    *rest = after;
    Some(*object)
}

/// Bytes that follow their own length, which takes `N` bytes.
fn sized<'a, const N: usize>(input: &'a mut Input<'_>) -> Result<&'a [u8], Cause> {
    let mut length = [0; 8];
    length[..N].copy_from_slice(&input.array::<N>()?);
    match u64::from_le_bytes(length) {
        length @ ..=MAX_STRING_BYTES => input.take(length as usize),
        length => Err(Cause::Limit(format!("a string of {length} bytes"))),
    }
}

/// Keeps an unsigned 64-bit address as its bit pattern. Nothing in a snapshot is wider.
fn long<T>(bytes: &[u8]) -> Value<T> {
    let (low, high) = bytes.split_at(bytes.len().min(8));
    if !matches!(high, [] | [0]) {
        return Value::None;
    }
    let sign = if low.last().is_some_and(|byte| *byte >= 0x80) { -1 } else { 0 };
    Value::Int(low.iter().rfold(sign, |value, byte| value << 8 | i64::from(*byte)))
}
