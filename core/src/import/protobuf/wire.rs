//! Reads protobuf's binary form from a stream.

use super::{Fields, MAX_VARINT_BYTES};
use crate::import::{Cause, Input, Place};
use prost::encoding::{decode_varint, encode_varint};

/// Protobuf's own limit.
const MAX_FIELD_BYTES: u64 = i32::MAX as u64;
const MAX_ONE_BYTE_VARINT: u8 = 0x7f;
/// A key and a length of one byte each.
const SHORT_HEADER_BYTES: usize = 2;

/// A field's key has the wire type in its low bits, and the field's number above them.
const WIRE_TYPE_BITS: u32 = 3;
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

pub(in crate::import) struct Wire<'a, 'source> {
    input: &'a mut Input<'source>,
    /// The offset at which each entered message ends, outermost first.
    message_ends: Vec<u64>,
    /// The offset after the current field's key.
    field_start: u64,
    /// The length of what follows the current field's header.
    payload_bytes: u64,
}

pub(in crate::import) struct WireField {
    pub(in crate::import) number: u32,
    /// The value of an integer field. It is `None` for a message or a string, which the caller must read or skip.
    pub(in crate::import) integer: Option<u64>,
}

/// What comes before a field's payload.
struct FieldHeader {
    key: u64,
    /// The value of an integer or the length of a payload. A field of fixed size has neither.
    varint: Option<u64>,
}

fn field_number(key: u64) -> Option<u32> {
    u32::try_from(key >> WIRE_TYPE_BITS).ok().filter(|number| *number != 0)
}

fn wire_type(key: u64) -> u64 {
    key & ((1 << WIRE_TYPE_BITS) - 1)
}

fn invalid_field() -> Cause {
    Cause::malformed("the bytes here are not a valid protobuf field")
}

impl<'a, 'source> Wire<'a, 'source> {
    pub(in crate::import) fn new(input: &'a mut Input<'source>) -> Self {
        Self { input, message_ends: Vec::new(), field_start: 0, payload_bytes: 0 }
    }

    /// Reads the message that `next` returned, and skips those of its fields that are longer than `max_bytes`.
    pub(in crate::import) fn short_fields(&mut self, max_bytes: u64) -> Result<Vec<u8>, Cause> {
        let message_end = self.payload_end();
        let mut kept = Vec::new();
        while self.input.offset() < message_end {
            let header = self.read_header(Some(message_end))?;
            if self.payload_bytes > max_bytes {
                self.skip()?;
                continue;
            }
            encode_varint(header.key, &mut kept);
            if let Some(varint) = header.varint {
                encode_varint(varint, &mut kept);
            }
            kept.extend_from_slice(self.payload()?);
        }
        Ok(kept)
    }

    /// Like `next`, but it also stops at an integer field, and gives its value.
    #[inline(always)]
    pub(in crate::import) fn next_or_integer(&mut self) -> Result<Option<WireField>, Cause> {
        while !self.is_at_message_end()? {
            let header = self.read_header(self.message_ends.last().copied())?;
            let number = (header.key >> WIRE_TYPE_BITS) as u32;
            match wire_type(header.key) {
                VARINT => return Ok(Some(WireField { number, integer: header.varint })),
                LENGTH_DELIMITED => return Ok(Some(WireField { number, integer: None })),
                _ => self.skip()?,
            }
        }
        self.message_ends.pop();
        Ok(None)
    }

    /// The length of the next field's payload, if that field has this small number, is short and is wholly buffered.
    /// [`Self::take_short_field`] then reads it, in a fraction of the usual time.
    #[inline(always)]
    pub(in crate::import) fn peek_short_field(&self, number: u32) -> Option<usize> {
        let [key @ ..=MAX_ONE_BYTE_VARINT, length @ ..=MAX_ONE_BYTE_VARINT, rest @ ..] = self.input.buffered() else {
            return None;
        };
        let length = usize::from(*length);
        let is_wanted = u64::from(*key) == u64::from(number) << WIRE_TYPE_BITS | LENGTH_DELIMITED;
        let field_end = self.input.offset() + (SHORT_HEADER_BYTES + length) as u64;
        if is_wanted && length <= rest.len() && field_end <= *self.message_ends.last()? { Some(length) } else { None }
    }

    #[inline(always)]
    pub(in crate::import) fn take_short_field(&mut self, payload_bytes: usize) -> Result<&[u8], Cause> {
        Ok(&self.input.take(SHORT_HEADER_BYTES + payload_bytes)?[SHORT_HEADER_BYTES..])
    }

    /// The outermost message has no length, and ends with the file.
    #[inline(always)]
    fn is_at_message_end(&mut self) -> Result<bool, Cause> {
        match self.message_ends.last() {
            Some(end) => Ok(self.input.offset() == *end),
            None => Ok(self.input.peek(1)?.is_empty()),
        }
    }

    /// The offset after the current field, if none of its payload has been read.
    fn payload_end(&self) -> u64 {
        self.input.offset() + self.payload_bytes
    }

    /// Reads a field up to its payload, and checks that the field ends within its message.
    #[inline(always)]
    fn read_header(&mut self, message_end: Option<u64>) -> Result<FieldHeader, Cause> {
        let key = self.read_varint()?;
        self.field_start = self.input.offset();
        if field_number(key).is_none() {
            return Err(invalid_field());
        }
        let mut varint = None;
        match wire_type(key) {
            VARINT => {
                varint = Some(self.read_varint()?);
                self.payload_bytes = 0;
            }
            LENGTH_DELIMITED => {
                self.payload_bytes = self.read_varint()?;
                varint = Some(self.payload_bytes);
            }
            FIXED_64 => self.payload_bytes = size_of::<u64>() as u64,
            FIXED_32 => self.payload_bytes = size_of::<u32>() as u64,
            _ => return Err(invalid_field()),
        }
        if self.payload_bytes > MAX_FIELD_BYTES || message_end.is_some_and(|end| self.payload_end() > end) {
            return Err(Cause::malformed("a protobuf field is longer than the message around it"));
        }
        Ok(FieldHeader { key, varint })
    }

    /// Nearly every key and length takes one byte.
    #[inline(always)]
    fn read_varint(&mut self) -> Result<u64, Cause> {
        if let [..=MAX_ONE_BYTE_VARINT] = self.input.peek(1)? {
            return Ok(self.input.byte()?.into());
        }
        self.read_long_varint()
    }

    fn read_long_varint(&mut self) -> Result<u64, Cause> {
        let mut ahead = self.input.peek(MAX_VARINT_BYTES)?;
        let available = ahead.len();
        let value = match decode_varint(&mut ahead) {
            Ok(value) => value,
            Err(_) if available < MAX_VARINT_BYTES => return Err(Cause::Truncated),
            Err(error) => return Err(Cause::malformed(error.to_string())),
        };
        let used = available - ahead.len();
        self.input.take(used)?;
        Ok(value)
    }
}

impl Fields for Wire<'_, '_> {
    fn next(&mut self) -> Result<Option<u32>, Cause> {
        while let Some(field) = self.next_or_integer()? {
            if field.integer.is_none() {
                return Ok(Some(field.number));
            }
        }
        Ok(None)
    }

    fn enter(&mut self) -> Result<(), Cause> {
        self.message_ends.push(self.payload_end());
        Ok(())
    }

    #[inline]
    fn payload(&mut self) -> Result<&[u8], Cause> {
        self.input.take(self.payload_bytes as usize)
    }

    fn skip(&mut self) -> Result<(), Cause> {
        self.input.skip(self.payload_bytes)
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
