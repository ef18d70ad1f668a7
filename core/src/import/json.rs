//! A JSON reader for traces: it holds one event at a time, and borrows its text from the input's window.
//!
//! Profilers write raw control characters and invalid UTF-8 into names, which the usual parsers refuse. What is skipped
//! is checked only for its brackets.

use super::{Cause, Input};
use std::borrow::Cow;

const MAX_DEPTH: u32 = 200;
const MAX_VALUE_BYTES: usize = 256 << 20;

/// Why a value could not be read from the bytes at hand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    NeedsMore,
    Unexpected,
    TooDeep,
}

pub(super) type Scan<T> = Result<T, Stop>;

/// Runs `read` on the input's next bytes, and again on more of them for as long as it needs more.
#[inline]
pub(super) fn scan<T>(input: &mut Input<'_>, mut read: impl FnMut(&mut Scanner) -> Scan<T>) -> Result<T, Cause> {
    let mut wanted = 1;
    loop {
        let mut scanner = Scanner::new(input.at_least(wanted)?);
        let (result, used, available) = (read(&mut scanner), scanner.at, scanner.bytes.len());
        let cause = match result {
            Ok(value) => return input.take(used).map(|_| value),
            Err(Stop::NeedsMore) if available < wanted => Cause::Truncated,
            Err(Stop::NeedsMore) if available < MAX_VALUE_BYTES => {
                wanted = available * 2 + 1;
                continue;
            }
            Err(Stop::NeedsMore) => Cause::Limit("one JSON value of more than 256 MiB".into()),
            Err(Stop::TooDeep) => Cause::Limit(format!("JSON nested more than {MAX_DEPTH} deep")),
            Err(Stop::Unexpected) => Cause::malformed("this is not the JSON that a trace has here"),
        };
        input.take(used.min(available))?;
        return Err(cause);
    }
}

/// Calls `read` for each element of the array that comes next. `read` must change nothing until it has read all of one.
pub(super) fn each_element(input: &mut Input<'_>, mut read: impl FnMut(&mut Scanner) -> Scan<()>) -> Result<(), Cause> {
    scan(input, |json| json.expect(b'['))?;
    while scan(input, |json| if json.has_next(b']')? { read(json).map(|()| true) } else { Ok(false) })? {}
    Ok(())
}

/// The text of a string's contents.
#[inline]
pub(super) fn text(raw: &[u8]) -> Cow<'_, str> {
    let plain = str::from_utf8(raw).map_or_else(|_| String::from_utf8_lossy(raw), Cow::Borrowed);
    if !raw.contains(&b'\\') {
        return plain;
    }
    let escaped =
        |character: char| if character < ' ' { format!("\\u{:04x}", character as u32) } else { character.to_string() };
    serde_json::from_str::<String>(&format!("\"{}\"", String::from_iter(plain.chars().map(escaped))))
        .map_or(plain, Cow::Owned)
}

pub(super) struct Scanner<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Scanner<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    /// The first byte of the next token.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Scan<u8> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::NeedsMore)? {
                ..=b' ' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline(always)]
    pub(super) fn expect(&mut self, byte: u8) -> Scan<()> {
        if self.peek()? != byte {
            return Err(Stop::Unexpected);
        }
        self.at += 1;
        Ok(())
    }

    /// Steps over commas, of which writers leave one too many, and then over `end` if that is next.
    #[inline(always)]
    pub(super) fn has_next(&mut self, end: u8) -> Scan<bool> {
        loop {
            let byte = self.peek()?;
            self.at += usize::from(byte == b',' || byte == end);
            if byte != b',' {
                return Ok(byte != end);
            }
        }
    }

    /// The current object's next key, or `None` at its end.
    #[inline(always)]
    pub(super) fn key(&mut self) -> Scan<Option<&'a [u8]>> {
        if !self.has_next(b'}')? {
            return Ok(None);
        }
        let key = self.string()?;
        self.expect(b':').map(|()| Some(key))
    }

    /// A string's contents, with their escapes.
    #[inline(always)]
    fn string(&mut self) -> Scan<&'a [u8]> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
        self.expect(b'"')?;
        let (start, mut at) = (self.at, self.at);
        loop {
            // Eight bytes at a time, up to a quote or a backslash.
            while let Some(word) =
                self.bytes.get(at..).and_then(<[u8]>::first_chunk).map(|word| u64::from_le_bytes(*word))
            {
                let found = zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
                at += found.trailing_zeros() as usize / 8;
                if found != 0 {
                    break;
                }
            }
            match self.bytes.get(at).ok_or(Stop::NeedsMore)? {
                b'"' => break,
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
        self.at = at + 1;
        Ok(&self.bytes[start..at])
    }

    /// The next value: a string's contents, or else all its bytes.
    #[inline(always)]
    pub(super) fn value(&mut self) -> Scan<&'a [u8]> {
        let (first, start) = (self.peek()?, self.at);
        match first {
            b'"' => return self.string(),
            b'[' | b'{' => self.skip_container()?,
            b']' | b'}' | b',' | b':' => return Err(Stop::Unexpected),
            _ => {
                let ends = |byte: &u8| matches!(byte, 0..=b' ' | b',' | b']' | b'}' | b'"');
                self.at += self.bytes[start..].iter().position(ends).ok_or(Stop::NeedsMore)?;
            }
        }
        Ok(&self.bytes[start..self.at])
    }

    fn skip_container(&mut self) -> Scan<()> {
        let mut depth = 0;
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::NeedsMore)? {
                b'"' => self.string().map(|_| self.at -= 1)?,
                b'[' | b'{' if depth == MAX_DEPTH => return Err(Stop::TooDeep),
                b'[' | b'{' => depth += 1,
                b']' | b'}' => depth -= 1,
                _ => {}
            }
            self.at += 1;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// Calls `read` for each field of the next value, if that is an object.
    #[inline(always)]
    pub(super) fn fields(&mut self, mut read: impl FnMut(&'a [u8], &mut Self) -> Scan<()>) -> Scan<()> {
        if self.peek()? != b'{' {
            return self.value().map(drop);
        }
        self.at += 1;
        while let Some(key) = self.key()? {
            read(key, self)?;
        }
        Ok(())
    }
}

/// The elements of a value that has been read whole; none if it is no array.
pub(super) fn elements(array: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut json = Scanner::new(array);
    let is_array = json.expect(b'[').is_ok();
    std::iter::from_fn(move || (is_array && json.has_next(b']').ok()?).then(|| json.value().ok())?).fuse()
}

/// A whole number. One above 2^63, such as an address, keeps its bits.
#[inline]
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let (digits, sign) = text.strip_prefix(b"-").map_or((text, 1), |digits| (digits, -1));
    let add =
        |sum: u64, digit: &u8| digit.is_ascii_digit().then(|| sum.wrapping_mul(10).wrapping_add((digit - b'0').into()));
    (1..=20).contains(&digits.len()).then(|| Some((digits.iter().try_fold(0, add)? as i64).wrapping_mul(sign)))?
}

/// A thousand times a number. A float would lose the nanoseconds of a time in microseconds since 1970.
#[inline]
pub(super) fn thousandths(text: &[u8]) -> Option<i64> {
    let (whole, fraction) =
        text.iter().position(|byte| *byte == b'.').map_or((text, &b"0"[..]), |at| (&text[..at], &text[at + 1..]));
    let exact = || {
        let scale = [100, 10, 1]
            .get(fraction.len().checked_sub(1)?)
            .filter(|_| !whole.starts_with(b"-") && whole.len() < 19)?;
        integer(whole)?.checked_mul(1000)?.checked_add(integer(fraction)? * scale)
    };
    exact().or_else(|| {
        str::from_utf8(text).ok()?.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| (it * 1e3).round() as i64)
    })
}
