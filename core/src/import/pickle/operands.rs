//! The operands of pickle instructions that have no fixed length.

use super::PickleValue;
use crate::import::{Cause, Input};
use crate::units::format_count;

/// A snapshot's strings are names and paths, so none comes near this.
const MAX_STRING_BYTES: u64 = 64 << 20;

/// Reads bytes that follow their own length, which takes `N` bytes.
pub(super) fn length_prefixed<'a, const N: usize>(input: &'a mut Input<'_>) -> Result<&'a [u8], Cause> {
    let mut length_bytes = [0; size_of::<u64>()];
    length_bytes[..N].copy_from_slice(&input.array::<N>()?);
    let length = u64::from_le_bytes(length_bytes);
    if length > MAX_STRING_BYTES {
        return Err(Cause::Limit(format!("it has a string of {} bytes", format_count(length))));
    }
    input.take(length as usize)
}

/// Decodes a little-endian integer of any length. An unsigned 64-bit address keeps its bit pattern. Nothing in a
/// snapshot is wider, so a wider number becomes `None`.
#[inline(always)]
pub(super) fn decode_long<T>(bytes: &[u8]) -> PickleValue<T> {
    // Addresses and times take five to eight bytes, which two overlapping halves cover.
    if bytes.len() <= size_of::<i64>()
        && let Some(low) = bytes.first_chunk()
        && let Some(high) = bytes.last_chunk()
    {
        let high_shift = (bytes.len() - size_of::<i32>()) as u32 * u8::BITS;
        let high = i64::from(i32::from_le_bytes(*high)) << high_shift;
        return PickleValue::Int(high | i64::from(u32::from_le_bytes(*low)));
    }
    let (low_bytes, high_bytes) = bytes.split_at(bytes.len().min(size_of::<i64>()));
    // Python adds a zero byte to a positive number whose top bit is set.
    if !matches!(high_bytes, [] | [0]) {
        return PickleValue::None;
    }
    let is_negative = low_bytes.last().is_some_and(|byte| byte.cast_signed() < 0);
    let mut value: i64 = if is_negative { -1 } else { 0 };
    for byte in low_bytes.iter().rev() {
        value = (value << u8::BITS) | i64::from(*byte);
    }
    PickleValue::Int(value)
}
