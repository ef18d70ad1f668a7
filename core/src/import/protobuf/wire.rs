//! The binary form.

use super::Fields;
use crate::import::{Cause, Input, Place};
use prost::encoding::{decode_varint, encode_varint};

/// Protobuf's own limit.
const MAX_FIELD_BYTES: u64 = i32::MAX as u64;

pub(in crate::import) struct Wire<'a, 'source> {
    input: &'a mut Input<'source>,
    /// Where each entered message ends.
    ends: Vec<u64>,
    field_start: u64,
    field_bytes: u64,
}

impl<'a, 'source> Wire<'a, 'source> {
    pub(in crate::import) fn new(input: &'a mut Input<'source>) -> Self {
        Self { input, ends: Vec::new(), field_start: 0, field_bytes: 0 }
    }

    /// The message that `next` gave, without those of its fields that are longer than `limit`, which are not read.
    pub(in crate::import) fn short_fields(&mut self, limit: u64) -> Result<Vec<u8>, Cause> {
        let (end, mut kept) = (self.input.offset() + self.field_bytes, Vec::new());
        while self.input.offset() < end {
            let (key, value) = self.header(Some(end))?;
            if self.field_bytes > limit {
                self.skip()?;
                continue;
            }
            [Some(key), value].into_iter().flatten().for_each(|number| encode_varint(number, &mut kept));
            kept.extend_from_slice(self.payload()?);
        }
        Ok(kept)
    }

    /// Like `next`, but it also stops at an integer field, and gives its value.
    pub(in crate::import) fn next_or_integer(&mut self) -> Result<Option<(u32, Option<u64>)>, Cause> {
        loop {
            let end = self.ends.last().copied();
            if end == Some(self.input.offset()) || (end.is_none() && self.input.peek(1)?.is_empty()) {
                self.ends.pop();
                return Ok(None);
            }
            match self.header(end)? {
                (key, Some(value)) => return Ok(Some(((key >> 3) as u32, (key & 7 == 0).then_some(value)))),
                (_, None) => self.skip()?,
            }
        }
    }

    /// Reads a field up to its payload, and gives its key and the integer or length that follows, if one does.
    fn header(&mut self, end: Option<u64>) -> Result<(u64, Option<u64>), Cause> {
        let key = self.varint()?;
        self.field_start = self.input.offset();
        let value;
        (value, self.field_bytes) = match (u32::try_from(key >> 3).unwrap_or(0), key & 7) {
            (1.., 0) => (Some(self.varint()?), 0),
            (1.., 1) => (None, 8),
            (1.., 2) => self.varint().map(|length| (Some(length), length))?,
            (1.., 5) => (None, 4),
            _ => return Err(Cause::malformed("these bytes are no protobuf field")),
        };
        if self.field_bytes > MAX_FIELD_BYTES || end.is_some_and(|end| self.input.offset() + self.field_bytes > end) {
            return Err(Cause::malformed("a field is longer than the message around it"));
        }
        Ok((key, value))
    }

    fn varint(&mut self) -> Result<u64, Cause> {
        let mut ahead = self.input.peek(10)?;
        let available = ahead.len();
        let value = decode_varint(&mut ahead)
            .map_err(|error| if available < 10 { Cause::Truncated } else { Cause::malformed(error.to_string()) })?;
        let used = available - ahead.len();
        self.input.take(used).map(|_| value)
    }
}

impl Fields for Wire<'_, '_> {
    fn next(&mut self) -> Result<Option<u32>, Cause> {
        loop {
            if let field @ (None | Some((_, None))) = self.next_or_integer()? {
                return Ok(field.map(|(number, _)| number));
            }
        }
    }

    fn enter(&mut self) -> Result<(), Cause> {
        self.ends.push(self.input.offset() + self.field_bytes);
        Ok(())
    }

    fn payload(&mut self) -> Result<&[u8], Cause> {
        self.input.take(self.field_bytes as usize)
    }

    fn skip(&mut self) -> Result<(), Cause> {
        self.input.skip(self.field_bytes)
    }

    fn value_start(&mut self) -> Result<u64, Cause> {
        Ok(self.field_start)
    }

    fn value_end(&self) -> u64 {
        self.input.offset()
    }

    fn place(&self) -> Place {
        Place::Byte(self.input.offset())
    }
}
