//! The words, strings and punctuation of protobuf's text form.

use crate::import::{Cause, Input};

const MAX_WORD_BYTES: usize = 4096;

pub(super) struct Tokens<'a, 'source> {
    input: &'a mut Input<'source>,
    pub(super) line: u64,
    /// The offset after the latest closing quote.
    pub(super) string_end: u64,
}

impl<'a, 'source> Tokens<'a, 'source> {
    pub(super) fn new(input: &'a mut Input<'source>) -> Self {
        Self { input, line: 1, string_end: 0 }
    }

    /// The first byte of the next token, or `None` at the end of the file.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Cause> {
        let mut in_comment = false;
        loop {
            match *self.input.peek(3)? {
                [] => return Ok(None),
                [0xef, 0xbb, 0xbf] => self.input.skip(2)?,
                [b'\n', ..] => (self.line, in_comment) = (self.line + 1, false),
                [b'\r', ..] => in_comment = false,
                [b'#', ..] => in_comment = true,
                [byte, ..] if in_comment || byte.is_ascii_whitespace() => {}
                [byte, ..] => return Ok(Some(byte)),
            }
            self.input.byte()?;
        }
    }

    /// The offset of the next token.
    pub(super) fn start(&mut self) -> Result<u64, Cause> {
        self.peek().map(|_| self.input.offset())
    }

    /// Consumes the next token if it is one of these marks.
    pub(super) fn accept(&mut self, marks: &[u8]) -> Result<bool, Cause> {
        let found = self.peek()?.is_some_and(|byte| marks.contains(&byte));
        self.input.skip(found.into()).map(|()| found)
    }

    pub(super) fn unexpected(&mut self, wanted: &str) -> Cause {
        match self.peek() {
            Ok(Some(byte)) => Cause::malformed(format!("expected {wanted}, found '{}'", byte.escape_ascii())),
            Ok(None) => Cause::Truncated,
            Err(cause) => cause,
        }
    }

    /// A name or a number.
    pub(super) fn word(&mut self, wanted: &str) -> Result<&[u8], Cause> {
        self.peek()?;
        let ahead = self.input.peek(MAX_WORD_BYTES)?;
        match ahead.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"_-+./".contains(byte)).count() {
            0 => Err(self.unexpected(wanted)),
            length => self.input.take(length),
        }
    }

    pub(super) fn at_string(&mut self) -> Result<bool, Cause> {
        Ok(matches!(self.peek()?, Some(b'"' | b'\'')))
    }

    /// Hands over the bytes of a string, or of several in a row.
    pub(super) fn string(&mut self, mut put: impl FnMut(u8)) -> Result<(), Cause> {
        if !self.at_string()? {
            return Err(self.unexpected("a quoted string"));
        }
        while self.at_string()? {
            let quote = self.input.byte()?;
            loop {
                match self.input.byte()? {
                    byte if byte == quote => break,
                    b'\n' => return Err(Cause::malformed("a string has no closing quote")),
                    b'\\' => self.escape(&mut put)?,
                    byte => put(byte),
                }
            }
            self.string_end = self.input.offset();
        }
        Ok(())
    }

    fn escape(&mut self, put: &mut impl FnMut(u8)) -> Result<(), Cause> {
        if matches!(self.input.peek(1)?, [b'0'..=b'7']) {
            return self.digits(8, 3).map(|value| put(value as u8));
        }
        match self.input.byte()? {
            b'x' | b'X' => put(self.digits(16, 2)? as u8),
            letter @ (b'u' | b'U') => {
                let code = self.digits(16, if letter == b'u' { 4 } else { 8 })?;
                char::from_u32(code)
                    .unwrap_or(char::REPLACEMENT_CHARACTER)
                    .encode_utf8(&mut [0; 4])
                    .bytes()
                    .for_each(put);
            }
            letter => put(b"abtnvfr".iter().position(|known| *known == letter).map_or(letter, |at| 7 + at as u8)),
        }
        Ok(())
    }

    fn digits(&mut self, radix: u32, most: usize) -> Result<u32, Cause> {
        let digits = self.input.peek(most)?.iter().map_while(|byte| char::from(*byte).to_digit(radix));
        let (count, value) = digits.fold((0, 0), |(count, value), digit| (count + 1, value * radix + digit));
        self.input.skip(count).map(|()| value)
    }
}
