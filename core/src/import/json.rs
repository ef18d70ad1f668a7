//! A JSON reader for traces. It holds one event at a time, and borrows its text from the input's buffer.
//!
//! Profilers write raw control characters and invalid UTF-8 into names, which the usual parsers refuse. A value that is
//! skipped is checked only for its brackets.

use super::{Cause, Input};
use crate::strings::{Strings, Symbol};
use std::borrow::Cow;

/// Real traces nest only a few levels deep.
const MAX_DEPTH: u32 = 200;
/// A value is buffered whole, so this bounds the memory that one takes. Unit tests pass a smaller limit sooner.
const MAX_VALUE_MIB: usize = if cfg!(test) { 1 } else { 256 };
const MAX_VALUE_BYTES: usize = MAX_VALUE_MIB << 20;
/// The number of digits in `u64::MAX`.
const MAX_INTEGER_DIGITS: usize = 20;
/// Every number of this many digits fits in an `i64`.
const MAX_EXACT_DIGITS: usize = 18;

/// For each byte, whether it ends a number or a word such as `true`.
const ENDS_BARE_VALUE: [bool; 256] = {
    let mut ends = [false; 256];
    let mut byte = 0;
    while byte < ends.len() {
        ends[byte] = matches!(byte as u8, 0..=b' ' | b',' | b']' | b'}' | b'"');
        byte += 1;
    }
    ends
};

/// Why a value could not be read from the buffered bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ScanError {
    NeedsMore,
    Unexpected,
    TooDeep,
}

pub(super) type ScanResult<T> = Result<T, ScanError>;

/// Runs `read` on the input's next bytes, and again on more of them for as long as it needs more.
#[inline]
pub(super) fn scan<T>(input: &mut Input<'_>, mut read: impl FnMut(&mut Scanner) -> ScanResult<T>) -> Result<T, Cause> {
    let mut wanted = 1;
    loop {
        // The scanner sees no more than the limit, however much happens to be buffered.
        let buffered = input.at_least(wanted)?;
        let mut scanner = Scanner::new(&buffered[..buffered.len().min(MAX_VALUE_BYTES)]);
        let result = read(&mut scanner);
        let used = scanner.position;
        let available = scanner.bytes.len();
        let cause = match result {
            Ok(value) => {
                input.take(used)?;
                return Ok(value);
            }
            Err(ScanError::NeedsMore) if available < wanted => Cause::Truncated,
            Err(ScanError::NeedsMore) if available < MAX_VALUE_BYTES => {
                // Doubling keeps the total work in proportion to the value's length.
                wanted = (available * 2 + 1).min(MAX_VALUE_BYTES);
                continue;
            }
            Err(ScanError::NeedsMore) => Cause::Limit(format!("it has a JSON value of more than {MAX_VALUE_MIB} MiB")),
            Err(ScanError::TooDeep) => Cause::Limit(format!("its JSON is nested more than {MAX_DEPTH} deep")),
            Err(ScanError::Unexpected) => Cause::malformed("the JSON here is invalid, or is not laid out like a trace"),
        };
        // The input moves up to the fault, so that the error names the right byte.
        input.take(used.min(available))?;
        return Err(cause);
    }
}

/// Calls `read` for each element of the array that comes next.
///
/// `read` is called again for an element that was only partly buffered, so it must change nothing until it has read
/// the whole element.
pub(super) fn each_element(
    input: &mut Input<'_>,
    mut read: impl FnMut(&mut Scanner) -> ScanResult<()>,
) -> Result<(), Cause> {
    scan(input, |json| json.expect(b'['))?;
    loop {
        let found_element = scan(input, |json| {
            let has_element = json.has_next(b']')?;
            if has_element {
                read(json)?;
            }
            Ok(has_element)
        })?;
        if !found_element {
            return Ok(());
        }
    }
}

/// Decodes a string's contents. Invalid UTF-8 is replaced, and a string with an invalid escape is left as it is.
#[inline]
pub(super) fn text(raw: &[u8]) -> Cow<'_, str> {
    // `from_utf8` is the faster of the two on valid text.
    let escaped = match str::from_utf8(raw) {
        Ok(valid) => Cow::Borrowed(valid),
        Err(_) => String::from_utf8_lossy(raw),
    };
    if !raw.contains(&b'\\') {
        return escaped;
    }
    match unescape(&escaped) {
        Some(unescaped) => Cow::Owned(unescaped),
        None => escaped,
    }
}

/// Interns a string's decoded contents.
#[inline]
pub(super) fn symbol(raw: &[u8], strings: &mut Strings) -> Symbol {
    let has_escapes = memchr::memchr(b'\\', raw).is_some();
    if has_escapes { strings.intern(&text(raw)) } else { strings.intern_utf8(raw) }
}

fn unescape(contents: &str) -> Option<String> {
    let mut literal = String::from('"');
    for character in contents.chars() {
        // serde_json refuses raw control characters.
        if character < ' ' {
            literal += &format!("\\u{:04x}", character as u32);
        } else {
            literal.push(character);
        }
    }
    literal.push('"');
    serde_json::from_str(&literal).ok()
}

/// A cursor over buffered JSON, which may end in the middle of a value.
#[derive(Clone)]
pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    #[inline(always)]
    fn byte_at(&self, position: usize) -> ScanResult<u8> {
        self.bytes.get(position).copied().ok_or(ScanError::NeedsMore)
    }

    /// Skips white space, and returns the first byte of the next token.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> ScanResult<u8> {
        loop {
            let byte = self.byte_at(self.position)?;
            if byte > b' ' {
                return Ok(byte);
            }
            self.position += 1;
        }
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, byte: u8) -> ScanResult<()> {
        if self.peek()? != byte {
            return Err(ScanError::Unexpected);
        }
        self.position += 1;
        Ok(())
    }

    /// Whether the current array or object has another item. If it has none, this consumes its closing bracket, `end`.
    /// Any number of commas is skipped, because some writers leave one too many.
    #[inline(always)]
    pub(super) fn has_next(&mut self, end: u8) -> ScanResult<bool> {
        while self.peek()? == b',' {
            self.position += 1;
        }
        if self.bytes[self.position] == end {
            self.position += 1;
            return Ok(false);
        }
        Ok(true)
    }

    /// Reads the current object's next key, or returns `None` at its end.
    #[inline(always)]
    pub(super) fn key(&mut self) -> ScanResult<Option<&'a [u8]>> {
        if !self.skip(b", \"") {
            if !self.has_next(b'}')? {
                return Ok(None);
            }
            self.expect(b'"')?;
        }
        let key = self.rest_of_string()?;
        if !self.skip(b": ") {
            self.expect(b':')?;
        }
        Ok(Some(key))
    }

    /// Reads a string, and returns its contents with their escapes.
    #[inline(always)]
    fn string(&mut self) -> ScanResult<&'a [u8]> {
        self.expect(b'"')?;
        self.rest_of_string()
    }

    /// Steps over the text, if it comes next. Most traces have the same separators throughout.
    #[inline(always)]
    fn skip<const LENGTH: usize>(&mut self, text: &[u8; LENGTH]) -> bool {
        let is_next = self.bytes.get(self.position..).and_then(<[u8]>::first_chunk) == Some(text);
        if is_next {
            self.position += LENGTH;
        }
        is_next
    }

    /// Reads a string whose opening quote has been read.
    #[inline(always)]
    fn rest_of_string(&mut self) -> ScanResult<&'a [u8]> {
        let start = self.position;
        let end = closing_quote(self.bytes, start)?;
        self.position = end + 1;
        Ok(&self.bytes[start..end])
    }

    /// Reads the next value. It returns a string's contents, or all the bytes of any other value.
    #[inline(always)]
    pub(super) fn value(&mut self) -> ScanResult<&'a [u8]> {
        let first_byte = self.peek()?;
        let start = self.position;
        match first_byte {
            b'"' => return self.string(),
            b'[' | b'{' => self.skip_container()?,
            b']' | b'}' | b',' | b':' => return Err(ScanError::Unexpected),
            _ => self.position = end_of_bare_value(self.bytes, start)?,
        }
        Ok(&self.bytes[start..self.position])
    }

    /// Skips the array or object whose opening bracket is the next byte.
    #[inline(always)]
    fn skip_container(&mut self) -> ScanResult<()> {
        // The position is a local variable, so that it stays in a register.
        let mut position = self.position;
        let mut depth = 0;
        loop {
            match self.byte_at(position)? {
                b'"' => position = closing_quote(self.bytes, position + 1)?,
                b'[' | b'{' if depth == MAX_DEPTH => {
                    self.position = position;
                    return Err(ScanError::TooDeep);
                }
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            position += 1;
            if depth == 0 {
                self.position = position;
                return Ok(());
            }
        }
    }

    /// Calls `read` with the key of each field of the next value, and `read` must consume the field's value. A value
    /// that is not an object is skipped.
    #[inline(always)]
    pub(super) fn fields(&mut self, mut read: impl FnMut(&'a [u8], &mut Self) -> ScanResult<()>) -> ScanResult<()> {
        if self.peek()? != b'{' {
            self.value()?;
            return Ok(());
        }
        self.position += 1;
        while let Some(key) = self.key()? {
            read(key, self)?;
        }
        Ok(())
    }
}

/// The position of the quote that ends the string whose contents begin at `start`.
#[inline(always)]
fn closing_quote(bytes: &[u8], start: usize) -> ScanResult<usize> {
    let mut position = start;
    loop {
        position = find_byte(bytes, position, flag_quotes)?;
        let backslashes = bytes[..position].iter().rev().take_while(|byte| **byte == b'\\').count();
        if backslashes % 2 == 0 {
            return Ok(position);
        }
        position += 1;
    }
}

/// The position after the number, or the word such as `true`, that begins at `start`.
#[inline(always)]
fn end_of_bare_value(bytes: &[u8], start: usize) -> ScanResult<usize> {
    let mut position = start;
    loop {
        position = find_byte(bytes, position, flag_non_digits)?;
        if ENDS_BARE_VALUE[usize::from(bytes[position])] {
            return Ok(position);
        }
        position += 1;
    }
}

/// Finds the next byte in which `flag` sets a bit, eight bytes at a time. Most values are too short for `memchr`.
#[inline(always)]
fn find_byte(bytes: &[u8], mut position: usize, flag: impl Fn(u64) -> u64) -> ScanResult<usize> {
    while let Some(chunk) = bytes.get(position..position + size_of::<u64>()) {
        let flags = flag(u64::from_le_bytes(chunk.try_into().expect("the chunk has eight bytes")));
        if flags != 0 {
            return Ok(position + (flags.trailing_zeros() / u8::BITS) as usize);
        }
        position += chunk.len();
    }
    let found = bytes[position..].iter().position(|byte| flag(u64::from(*byte)) as u8 != 0);
    Ok(position + found.ok_or(ScanError::NeedsMore)?)
}

const fn in_every_byte(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// Sets the top bit of the lowest byte of `word` that is a quote, and no bit below it. It returns 0 if none is.
#[inline(always)]
fn flag_quotes(word: u64) -> u64 {
    // Quotes become 0. Subtracting 1 turns on a top bit that was off only in a byte that is 0.
    let differences = word ^ in_every_byte(b'"');
    differences.wrapping_sub(in_every_byte(1)) & !differences & in_every_byte(0x80)
}

/// Sets bits in each byte outside 0x30 to 0x3f. Those are the digits, and six signs that end no value.
#[inline(always)]
fn flag_non_digits(word: u64) -> u64 {
    (word ^ in_every_byte(b'0')) & in_every_byte(0xf0)
}

/// The elements of a value that has been read whole. A value that is not an array has none.
pub(super) fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut json = Scanner::new(array);
    let is_array = json.expect(b'[').is_ok();
    let next_element = move || if is_array && json.has_next(b']') == Ok(true) { json.value().ok() } else { None };
    std::iter::from_fn(next_element).fuse()
}

/// Parses a whole number, however it is written. One above 2^63, such as an address, keeps its bit pattern.
#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    if text.is_empty() {
        return None;
    }
    plain_integer(text).or_else(|| rewritten_integer(text))
}

/// Tools that rewrite a trace turn 4096 into `4096.0`, `4.096e3` or `"0x1000"`.
#[cold]
fn rewritten_integer(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?.trim();
    if let Some(digits) = text.strip_prefix("0x") {
        return Some(u64::from_str_radix(digits, 16).ok()? as i64);
    }
    // A float would lose the last digits of a large address.
    if let Some((whole, decimals)) = text.split_once('.')
        && decimals.bytes().all(|digit| digit == b'0')
    {
        return plain_integer(whole.as_bytes());
    }
    let number: f64 = text.parse().ok()?;
    if number.abs() < u64::MAX as f64 { Some(number.round() as i128 as i64) } else { None }
}

#[inline]
fn plain_integer(text: &[u8]) -> Option<i64> {
    let is_negative = text.starts_with(b"-");
    let digits = if is_negative { &text[1..] } else { text };
    if digits.is_empty() || digits.len() > MAX_INTEGER_DIGITS {
        return None;
    }
    let (magnitude, []) = leading_digits(digits) else { return None };
    Some(if is_negative { magnitude.wrapping_neg() } else { magnitude })
}

/// Parses a number and multiplies it by a thousand, which turns microseconds into nanoseconds.
#[inline]
pub(super) fn thousandths(text: &[u8]) -> Option<i64> {
    if let Some(exact) = exact_thousandths(text) {
        return Some(exact);
    }
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    if number.is_finite() { Some((number * 1000.0).round() as i64) } else { None }
}

/// Handles a plain positive number with at most three decimals. It uses integers, because a float would lose the
/// nanoseconds of a time in microseconds since 1970.
#[inline]
fn exact_thousandths(text: &[u8]) -> Option<i64> {
    let (whole, rest) = leading_digits(text);
    if rest.len() == text.len() || text.len() - rest.len() > MAX_EXACT_DIGITS {
        return None;
    }
    let decimals = match rest {
        [] => b"0",
        [b'.', decimals @ ..] => decimals,
        _ => return None,
    };
    let scale = match decimals.len() {
        1 => 100,
        2 => 10,
        3 => 1,
        _ => return None,
    };
    whole.checked_mul(1000)?.checked_add(plain_integer(decimals)? * scale)
}

/// The number that `text` starts with, which wraps around if it is too large, and the rest of the text.
#[inline(always)]
fn leading_digits(text: &[u8]) -> (i64, &[u8]) {
    let mut number: i64 = 0;
    let mut rest = text;
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        number = number.wrapping_mul(10).wrapping_add((digit - b'0').into());
        rest = after;
    }
    (number, rest)
}

#[cfg(test)]
mod tests {
    use super::MAX_VALUE_BYTES;
    use crate::import::{self, Cause};
    use wasm_bindgen_test::wasm_bindgen_test;

    /// The ways in which an event can be large. Each is what comes before a piece that repeats, the piece, and the rest.
    const LARGE_PARTS: [[&str; 3]; 8] = [
        [r#""name": ""#, "a", r#"""#],
        [r#""name": ""#, r"\n", r#"""#],
        [r#"""#, "k", r#"": 1"#],
        [r#""id": "#, "1", ""],
        [r#""id": "#, " ", "1"],
        ["", r#""id": 1, "#, r#""id": 1"#],
        [r#""args": {"#, r#""id": 1, "#, "}"],
        [r#""args": {"list": ["#, "[1], ", "]}"],
    ];

    /// A trace whose only event has exactly this many bytes.
    fn trace_with_event_of(bytes: usize, [before, piece, after]: [&str; 3]) -> String {
        let start = format!(r#"{{"ph": "X", "ts": 1, "dur": 1, {before}"#);
        let room = bytes - start.len() - after.len() - "}".len();
        let padding = " ".repeat(room % piece.len());
        format!(r#"{{"traceEvents": [{start}{}{after}{padding}}}]}}"#, piece.repeat(room / piece.len()))
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn a_value_ends_in_the_same_place_wherever_it_lies_in_a_word() {
        for length in 0..20 {
            let digits = "7".repeat(length);
            for ending in ["", r#"\""#, r"\\", r#"\\\"]"#] {
                let text = format!("{digits}{ending}");
                let number = format!("-{digits}.5e+3");
                let list = format!(r#"["{text}"]"#);
                let array = format!(r#"["{text}",{list},{number}]"#);
                let elements: Vec<_> = super::elements(array.as_bytes()).collect();
                assert_eq!(elements, [text.as_bytes(), list.as_bytes(), number.as_bytes()], "{array}");
            }
        }
    }

    #[wasm_bindgen_test(unsupported = test)]
    fn an_event_may_reach_the_limit_but_not_pass_it() {
        for part in LARGE_PARTS {
            let largest = trace_with_event_of(MAX_VALUE_BYTES, part);
            assert_eq!(import::read("trace", largest.as_bytes()).unwrap().spans.len(), 1, "{part:?}");

            let too_large = trace_with_event_of(MAX_VALUE_BYTES + 1, part);
            let cause = import::read("trace", too_large.as_bytes()).err().map(|error| error.cause);
            assert!(matches!(cause, Some(Cause::Limit(_))), "{part:?}: {cause:?}");
        }
    }
}
