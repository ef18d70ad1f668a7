//! A plane's events come before the names that give them meaning, so they wait here, compressed.

use crate::import::Cause;
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use prost::encoding::{decode_varint, encode_varint};
use std::collections::VecDeque;
use std::io::Read;

const BLOCK_BYTES: usize = 4 << 20;

/// A queue of events, each after its length. All are pushed before any is popped.
#[derive(Default)]
pub(super) struct Held {
    compressed: VecDeque<Box<[u8]>>,
    /// The events after those, which in a small file are all.
    newest: Vec<u8>,
    /// The block that is being popped, and how far.
    oldest: Vec<u8>,
    position: usize,
}

impl Held {
    pub(super) fn push(&mut self, event: &[u8]) -> Result<(), Cause> {
        encode_varint(event.len() as u64, &mut self.newest);
        self.newest.extend_from_slice(event);
        if self.newest.len() >= BLOCK_BYTES {
            let mut block = Vec::new();
            DeflateEncoder::new(self.newest.as_slice(), Compression::new(2)).read_to_end(&mut block)?;
            self.compressed.push_back(block.into());
            self.newest.clear();
        }
        Ok(())
    }

    pub(super) fn pop(&mut self) -> Result<&[u8], Cause> {
        if self.position == self.oldest.len() {
            self.oldest.clear();
            self.position = 0;
            match self.compressed.pop_front() {
                Some(block) => DeflateDecoder::new(&*block).read_to_end(&mut self.oldest).map(drop)?,
                None => std::mem::swap(&mut self.oldest, &mut self.newest),
            }
        }
        let mut rest = &self.oldest[self.position..];
        let length = decode_varint(&mut rest).expect("no more are popped than were pushed") as usize;
        self.position = self.oldest.len() - rest.len() + length;
        Ok(&rest[..length])
    }
}
