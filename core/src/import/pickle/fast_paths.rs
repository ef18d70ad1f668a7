//! Shortcuts for the two patterns that make up most of a snapshot. Both start just after a `MARK`, look only at the
//! bytes that are already buffered, and leave whatever they cannot handle to the ordinary instruction loop.

use super::machine::{MemoEntry, Unpickler};
use super::opcode::{APPENDS, BINGET, BININT, BININT1, BININT2, LONG_BINGET, LONG1};
use super::operands::decode_long;
use super::{BATCH_ITEMS, Fold, PickleValue};
use crate::import::{Cause, Input};

/// The lengths of the two instructions that recall an object from the memo, with their operands.
const BINGET_BYTES: usize = 2;
const LONG_BINGET_BYTES: usize = 5;
const MAX_BATCH_BYTES: usize = BATCH_ITEMS * LONG_BINGET_BYTES;

/// A whole list of objects from the memo.
struct SharedList<T> {
    folded: T,
    /// The length of its instructions, without the `APPENDS` that ends them.
    length: usize,
}

impl<F: Fold> Unpickler<'_, F> {
    /// Reads a whole list of objects from the memo, if one comes next, and says whether it did.
    ///
    /// Call stacks are such lists of frames. The same few recur, so one that was seen before is known by its bytes.
    #[inline]
    pub(super) fn try_fill_with_shared_objects(&mut self, input: &mut Input<'_>) -> Result<bool, Cause> {
        let Some(container) = self.container_below(self.stack.len()) else { return Ok(false) };
        if container.is_dict || !container.is_untouched() {
            return Ok(false);
        }
        let buffered = input.at_least(1)?;
        let Some(list) = self.guess_known_list(buffered).or_else(|| self.parse_shared_list(buffered)) else {
            return Ok(false);
        };
        self.close_innermost_as(list.folded);
        input.take(list.length + 1)?;
        Ok(true)
    }

    /// Looks up the bytes before the first that could be `APPENDS`. That byte may be part of an operand, but it nearly
    /// always ends the list, and searching for it is much faster than stepping through the instructions.
    #[inline]
    fn guess_known_list(&self, buffered: &[u8]) -> Option<SharedList<F::Object>> {
        let length = memchr::memchr(APPENDS, &buffered[..buffered.len().min(MAX_BATCH_BYTES)])?;
        let folded = *self.known_lists.get(&buffered[..length])?;
        Some(SharedList { folded, length })
    }

    fn parse_shared_list(&mut self, buffered: &[u8]) -> Option<SharedList<F::Object>> {
        let length = shared_list_length(buffered)?;
        let instructions = &buffered[..length];
        if let Some(&folded) = self.known_lists.get(instructions) {
            return Some(SharedList { folded, length });
        }

        let mut items = Vec::new();
        let mut rest = instructions;
        while !rest.is_empty() {
            items.push(PickleValue::Object(take_shared_object(&self.memo, &mut rest)?));
        }
        let folded = self.fold.list(&items);
        if F::can_be_shared(folded) {
            self.known_lists.insert(instructions.into(), folded);
        }
        Some(SharedList { folded, length })
    }

    /// Pushes the integers and the objects from the memo that come next. A dict's items are mostly those.
    #[inline]
    pub(super) fn push_simple_values(&mut self, input: &mut Input<'_>) -> Result<(), Cause> {
        let buffered = input.at_least(1)?;
        let memo = self.memo.as_slice();
        let mut rest = buffered;
        while let Some(value) = take_simple_value(memo, &mut rest) {
            self.stack.push(value);
        }
        let used = buffered.len() - rest.len();
        input.take(used)?;
        Ok(())
    }
}

/// The length of the recalls that `bytes` starts with, if they are followed by `APPENDS` and so make a whole list.
fn shared_list_length(bytes: &[u8]) -> Option<usize> {
    let mut length = 0;
    let mut item_count = 0;
    loop {
        match *bytes.get(length)? {
            BINGET => length += BINGET_BYTES,
            LONG_BINGET => length += LONG_BINGET_BYTES,
            // A list that fills a batch may go on in the next one.
            APPENDS if item_count < BATCH_ITEMS => return Some(length),
            _ => return None,
        }
        item_count += 1;
    }
}

/// Takes one instruction off `rest`, if it pushes an integer or an object that is already folded.
#[inline(always)]
fn take_simple_value<T: Copy>(memo: &[MemoEntry<T>], rest: &mut &[u8]) -> Option<PickleValue<T>> {
    match *rest {
        [BININT1, number, after @ ..] => {
            *rest = after;
            Some(PickleValue::Int((*number).into()))
        }
        [BININT2, operand @ ..] => {
            let (number, after) = operand.split_first_chunk()?;
            *rest = after;
            Some(PickleValue::Int(u16::from_le_bytes(*number).into()))
        }
        [BININT, operand @ ..] => {
            let (number, after) = operand.split_first_chunk()?;
            *rest = after;
            Some(PickleValue::Int(i32::from_le_bytes(*number).into()))
        }
        [LONG1, length, operand @ ..] => {
            let (number, after) = operand.split_at_checked(usize::from(*length))?;
            *rest = after;
            Some(decode_long(number))
        }
        _ => take_shared_object(memo, rest).map(PickleValue::Object),
    }
}

/// Takes one instruction off `rest`, if it recalls an object that is already folded.
#[inline(always)]
fn take_shared_object<T: Copy>(memo: &[MemoEntry<T>], rest: &mut &[u8]) -> Option<T> {
    let (index, after) = match *rest {
        [BINGET, index, after @ ..] => (usize::from(*index), after),
        [LONG_BINGET, operand @ ..] => {
            let (index, after) = operand.split_first_chunk()?;
            (u32::from_le_bytes(*index) as usize, after)
        }
        _ => return None,
    };
    let MemoEntry::Folded(object) = memo.get(index)? else { return None };
    *rest = after;
    Some(*object)
}
