//! The text form, turned into the binary one field by field.
//!
//! Library parsers need the whole file and refuse unknown fields, of which our trimmed schemas meet many.

use super::schema::{self, Field, Message};
use super::tokens::Tokens;
use super::{Fields, MAX_DEPTH};
use crate::import::{Cause, Input, Place};
use prost::encoding::{WireType, encode_key, encode_varint};
use prost_types::field_descriptor_proto::Type;

pub(in crate::import) struct Text<'a, 'source> {
    tokens: Tokens<'a, 'source>,
    /// The messages that are open, outermost first.
    levels: Vec<Level>,
    /// The field whose value comes next; `None` if the schema lacks it.
    field: Option<Field>,
    payload: Vec<u8>,
}

struct Level {
    /// `None` inside a field that the schema lacks.
    message: Option<Message>,
    /// The field whose `[a, b]` list is being read.
    list: Option<Option<Field>>,
}

impl<'a, 'source> Text<'a, 'source> {
    pub(in crate::import) fn new(input: &'a mut Input<'source>, message: &str) -> Self {
        let levels = vec![Level { message: Some(schema::message(message)), list: None }];
        Self { tokens: Tokens::new(input), levels, field: None, payload: Vec::new() }
    }

    /// The name of the file's first field, if the text starts like a message.
    pub(in crate::import) fn first_name(head: &[u8]) -> Option<Vec<u8>> {
        let mut input = Input::new(head);
        let mut tokens = Tokens::new(&mut input);
        let name = tokens.word("a name").ok()?.to_vec();
        tokens.accept(b":").ok()?;
        tokens.accept(b"{<[").ok()?.then_some(name)
    }

    /// Moves to the next value of the current message, or leaves the message and returns false.
    fn advance(&mut self) -> Result<bool, Cause> {
        let is_outermost = self.levels.len() == 1;
        let Some(level) = self.levels.last_mut() else { return Ok(false) };
        loop {
            self.tokens.accept(b",;")?;
            if let Some(field) = level.list {
                if self.tokens.accept(b"]")? {
                    level.list = None;
                    continue;
                }
                self.field = field;
                return Ok(true);
            }
            if if is_outermost { self.tokens.peek()?.is_none() } else { self.tokens.accept(b"}>")? } {
                self.levels.pop();
                return Ok(false);
            }
            // An extension's name stands in brackets.
            let is_extension = self.tokens.accept(b"[")?;
            let name = self.tokens.word("a field's name")?;
            self.field = level.message.and_then(|message| message.field.iter().find(|f| f.name().as_bytes() == name));
            if is_extension && !self.tokens.accept(b"]")? {
                return Err(self.tokens.unexpected("']'"));
            }
            self.tokens.accept(b":")?;
            if !self.tokens.accept(b"[")? {
                return Ok(true);
            }
            level.list = Some(self.field);
        }
    }

    /// Appends the contents of the message or string that comes next.
    fn contents(&mut self, field: Field, out: &mut Vec<u8>) -> Result<(), Cause> {
        if field.r#type() != Type::Message {
            return self.tokens.string(|byte| out.push(byte));
        }
        self.enter()?;
        while self.advance()? {
            let Some(field) = self.field else {
                self.skip()?;
                continue;
            };
            let wire_type = schema::wire_type(field);
            encode_key(field.number() as u32, wire_type, out);
            if wire_type == WireType::LengthDelimited {
                let mut inner = Vec::new();
                self.contents(field, &mut inner)?;
                encode_varint(inner.len() as u64, out);
                out.append(&mut inner);
            } else {
                encode_varint(self.integer(field)?, out);
            }
        }
        Ok(())
    }

    /// The schemas that are read as text have no floating-point fields.
    fn integer(&mut self, field: Field) -> Result<u64, Cause> {
        let word = self.tokens.word("a value")?;
        let value = match (field.r#type(), word) {
            (Type::Bool, b"true" | b"True" | b"t") => Some(1),
            (Type::Bool, b"false" | b"False" | b"f") => Some(0),
            // A name newer than our schema reads as the enum's "unknown".
            (Type::Enum, [b'A'..=b'Z', ..]) => Some(schema::enum_number(field, word).unwrap_or(0) as u64),
            _ => std::str::from_utf8(word).ok().and_then(parse_integer),
        };
        value.ok_or_else(|| Cause::malformed(format!("\"{}\" is no value for {}", word.escape_ascii(), field.name())))
    }
}

fn parse_integer(text: &str) -> Option<u64> {
    match text.as_bytes() {
        [b'-', b'0'..=b'9', ..] => parse_integer(&text[1..]).map(u64::wrapping_neg),
        [b'0', b'x' | b'X', ..] => u64::from_str_radix(&text[2..], 16).ok(),
        [b'0', ..] => u64::from_str_radix(text, 8).ok(),
        _ => text.parse().ok(),
    }
}

impl Fields for Text<'_, '_> {
    fn next(&mut self) -> Result<Option<u32>, Cause> {
        while self.advance()? {
            match self.field.filter(|field| schema::wire_type(field) == WireType::LengthDelimited) {
                Some(field) => return Ok(Some(field.number() as u32)),
                None => self.skip()?,
            }
        }
        Ok(None)
    }

    fn enter(&mut self) -> Result<(), Cause> {
        if !self.tokens.accept(b"{<")? {
            return Err(self.tokens.unexpected("'{'"));
        }
        if self.levels.len() > MAX_DEPTH {
            return Err(Cause::Limit(format!("messages nested more than {MAX_DEPTH} deep")));
        }
        let known = self.field.filter(|field| field.r#type() == Type::Message);
        self.levels.push(Level { message: known.map(|field| schema::message(field.type_name())), list: None });
        Ok(())
    }

    fn payload(&mut self) -> Result<&[u8], Cause> {
        let mut payload = Vec::new();
        self.contents(self.field.expect("next gave a known field"), &mut payload)?;
        self.payload = payload;
        Ok(&self.payload)
    }

    fn skip(&mut self) -> Result<(), Cause> {
        if self.tokens.at_string()? {
            return self.tokens.string(drop);
        }
        if !matches!(self.tokens.peek()?, Some(b'{' | b'<')) {
            return self.tokens.word("a value").map(drop);
        }
        self.enter()?;
        while self.advance()? {
            self.skip()?;
        }
        Ok(())
    }

    fn value_start(&mut self) -> Result<u64, Cause> {
        self.tokens.start()
    }

    fn value_end(&self) -> u64 {
        self.tokens.string_end
    }

    fn place(&self) -> Place {
        Place::Line(self.tokens.line)
    }
}
