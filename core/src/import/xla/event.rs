//! Decodes an `XEvent` where it lies. A profile has millions, and prost would allocate for each of their texts.

use super::fields::{event, stat};
use super::stats::{EventStats, StatValue};
use crate::import::protobuf::MAX_VARINT_BYTES;

/// A field's key has the wire type in its low bits, and the field's number above them.
const WIRE_TYPE_BITS: u32 = 3;
const VARINT: u32 = 0;
const FIXED_64: u32 = 1;
const LENGTH_DELIMITED: u32 = 2;
const FIXED_32: u32 = 5;
const STAT_KEY: u8 = (event::STATS << WIRE_TYPE_BITS | LENGTH_DELIMITED) as u8;

/// Each byte of a varint has seven bits of the number, and a top bit that says whether more follow.
const VARINT_BITS_PER_BYTE: u32 = 7;
const VARINT_CONTINUES: u8 = 0x80;

#[derive(Default)]
pub(super) struct Event {
    pub(super) metadata_id: i64,
    pub(super) offset_ps: i64,
    pub(super) duration_ps: i64,
}

impl Event {
    /// Decodes an event, and puts its stats into `stats`. Returns `None` if the bytes are no valid event.
    #[inline]
    pub(super) fn decode<'a>(mut bytes: &'a [u8], stats: &mut EventStats<'a>) -> Option<Self> {
        let mut decoded = Self::default();
        // Profilers write the fields in this order, so the loop is left with little but the stats.
        if let Some(id) = take_varint_field(&mut bytes, event::METADATA_ID) {
            decoded.metadata_id = id as i64;
        }
        if let Some(offset_ps) = take_varint_field(&mut bytes, event::OFFSET_PS) {
            decoded.offset_ps = offset_ps as i64;
        }
        if let Some(duration_ps) = take_varint_field(&mut bytes, event::DURATION_PS) {
            decoded.duration_ps = duration_ps as i64;
        }
        while !bytes.is_empty() {
            if let [STAT_KEY, length @ ..VARINT_CONTINUES, rest @ ..] = bytes {
                let (stat, later_fields) = rest.split_at_checked(usize::from(*length))?;
                decode_stat(stat, stats)?;
                bytes = later_fields;
                continue;
            }
            match take_field(&mut bytes)? {
                (event::METADATA_ID, FieldValue::Varint(id)) => decoded.metadata_id = id as i64,
                (event::OFFSET_PS, FieldValue::Varint(offset_ps)) => decoded.offset_ps = offset_ps as i64,
                (event::DURATION_PS, FieldValue::Varint(duration_ps)) => decoded.duration_ps = duration_ps as i64,
                (event::STATS, FieldValue::Bytes(stat)) => decode_stat(stat, stats)?,
                (..=event::STATS, _) => return None,
                _ => {}
            }
        }
        Some(decoded)
    }
}

#[inline(always)]
fn decode_stat<'a>(mut bytes: &'a [u8], stats: &mut EventStats<'a>) -> Option<()> {
    let mut metadata_id = 0;
    if let Some(id) = take_varint_field(&mut bytes, stat::METADATA_ID) {
        metadata_id = id as i64;
        if stats.kind_of(metadata_id).is_none() {
            return Some(());
        }
    }
    let mut value = StatValue::Missing;
    while !bytes.is_empty() {
        match take_field(&mut bytes)? {
            (stat::METADATA_ID, FieldValue::Varint(id)) => metadata_id = id as i64,
            (stat::DOUBLE, FieldValue::Fixed64(bits)) => value = StatValue::Double(f64::from_bits(bits)),
            (stat::UINT64 | stat::INT64, FieldValue::Varint(number)) => value = StatValue::Integer(number as i64),
            (stat::STRING | stat::BYTES, FieldValue::Bytes(text)) => value = StatValue::Bytes(text),
            (stat::REFERENCE, FieldValue::Varint(id)) => value = StatValue::Reference(id as i64),
            (..=stat::REFERENCE, _) => return None,
            _ => {}
        }
    }
    stats.set(metadata_id, value);
    Some(())
}

enum FieldValue<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32,
}

/// Takes a field off the front of `bytes`, and returns its number and its value.
#[inline(always)]
fn take_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, FieldValue<'a>)> {
    let key = u32::try_from(take_varint(bytes)?).ok()?;
    let value = match key & ((1 << WIRE_TYPE_BITS) - 1) {
        VARINT => FieldValue::Varint(take_varint(bytes)?),
        LENGTH_DELIMITED => {
            let length = usize::try_from(take_varint(bytes)?).ok()?;
            FieldValue::Bytes(bytes.split_off(..length)?)
        }
        FIXED_64 => FieldValue::Fixed64(u64::from_le_bytes(bytes.split_off(..size_of::<u64>())?.try_into().ok()?)),
        FIXED_32 => {
            bytes.split_off(..size_of::<u32>())?;
            FieldValue::Fixed32
        }
        _ => return None,
    };
    Some((key >> WIRE_TYPE_BITS, value))
}

/// Takes an integer field with a small number off the front of `bytes`, if it is there and valid.
#[inline(always)]
fn take_varint_field(bytes: &mut &[u8], number: u32) -> Option<u64> {
    let mut rest = bytes.strip_prefix(&[(number << WIRE_TYPE_BITS | VARINT) as u8])?;
    let value = take_varint(&mut rest)?;
    *bytes = rest;
    Some(value)
}

/// prost's `decode_varint` is slow near the end of a slice, which is where all of a short message lies.
#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut byte = *bytes.split_off_first()?;
    let mut number = u64::from(byte & !VARINT_CONTINUES);
    // The loop has a fixed length, so that it is unrolled.
    for position in 1..MAX_VARINT_BYTES as u32 {
        if byte < VARINT_CONTINUES {
            return Some(number);
        }
        byte = *bytes.split_off_first()?;
        number |= u64::from(byte & !VARINT_CONTINUES) << (position * VARINT_BITS_PER_BYTE);
    }
    if byte < VARINT_CONTINUES { Some(number) } else { None }
}
