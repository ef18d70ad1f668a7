//! Looks at the start of a binary message, which may be cut off anywhere.
//!
//! Protobuf has no magic bytes and skips what it does not know, so most messages decode as one another. Wire types and
//! required content tell them apart.

use super::{MAX_DEPTH, schema};
use prost::encoding::{WireType, decode_key, decode_varint};
use prost_types::field_descriptor_proto::Type;

#[derive(Clone, Copy)]
pub(in crate::import) struct Probe<'a> {
    bytes: &'a [u8],
    is_cut: bool,
}

/// Bytes that are no protobuf field.
struct Garbage;

impl<'a> Probe<'a> {
    pub(in crate::import) fn of_head(bytes: &'a [u8]) -> Self {
        Self { bytes, is_cut: true }
    }

    /// Whether every field that the named message knows has the right wire type, all the way down.
    pub(in crate::import) fn conforms_to(self, message: &str) -> bool {
        self.conforms(schema::message(message), 0)
    }

    pub(in crate::import) fn has(self, number: u32) -> bool {
        self.fields().flatten().any(|(found, ..)| found == number)
    }

    /// The contents of each field with this number.
    pub(in crate::import) fn all(self, number: u32) -> impl Iterator<Item = Self> {
        self.fields().flatten().filter(move |(found, ..)| *found == number).map(|(.., contents)| contents)
    }

    pub(in crate::import) fn text(self, number: u32) -> Option<&'a str> {
        std::str::from_utf8(self.all(number).next()?.bytes).ok()
    }

    fn conforms(self, message: schema::Message, depth: usize) -> bool {
        let fits = |(number, wire_type, contents): (u32, WireType, Self)| {
            let Some(field) = message.field.iter().find(|field| field.number() as u32 == number) else { return true };
            schema::accepts(field, wire_type)
                && match field.r#type() {
                    Type::Message => contents.conforms(schema::message(field.type_name()), depth + 1),
                    Type::String => contents.is_cut || std::str::from_utf8(contents.bytes).is_ok(),
                    _ => true,
                }
        };
        depth < MAX_DEPTH && self.fields().all(|field| field.is_ok_and(fits))
    }

    fn fields(mut self) -> impl Iterator<Item = Result<(u32, WireType, Self), Garbage>> {
        std::iter::from_fn(move || {
            // A key and a length take at most this much, so only a shorter rest can be a field cut in two.
            let may_be_cut = self.is_cut && self.bytes.len() < 15;
            match (!self.bytes.is_empty()).then(|| self.next_field())? {
                Some(field) => Some(Ok(field)),
                None => {
                    self.bytes = &[];
                    (!may_be_cut).then_some(Err(Garbage))
                }
            }
        })
    }

    fn next_field(&mut self) -> Option<(u32, WireType, Self)> {
        let (number, wire_type) = decode_key(&mut self.bytes).ok()?;
        let length = match wire_type {
            WireType::Varint => decode_varint(&mut self.bytes).ok().map(|_| 0)?,
            WireType::LengthDelimited => decode_varint(&mut self.bytes).ok()?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        let is_cut = length > self.bytes.len() as u64;
        let bytes;
        (bytes, self.bytes) = self.bytes.split_at(if is_cut { self.bytes.len() } else { length as usize });
        (self.is_cut || !is_cut).then_some((number, wire_type, Self { bytes, is_cut }))
    }
}
