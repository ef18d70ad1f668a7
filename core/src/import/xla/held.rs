//! A plane's events come before the names that give them meaning, so they wait here, compressed if there are many.

use crate::import::Cause;
use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};
use prost::encoding::{decode_varint, encode_varint};
use std::io::Read;

const BLOCK_BYTES: usize = 1 << 20;

/// One line's events, each after its length.
#[derive(Default)]
pub(super) struct Held {
    compressed: Vec<Box<[u8]>>,
    latest: Vec<u8>,
}

impl Held {
    pub(super) fn push(&mut self, event: &[u8]) -> Result<(), Cause> {
        encode_varint(event.len() as u64, &mut self.latest);
        self.latest.extend_from_slice(event);
        if self.latest.len() >= BLOCK_BYTES { self.compress() } else { Ok(()) }
    }

    /// For when the line has ended.
    pub(super) fn compress(&mut self) -> Result<(), Cause> {
        let mut block = Vec::new();
        DeflateEncoder::new(std::mem::take(&mut self.latest).as_slice(), Compression::new(2))
            .read_to_end(&mut block)?;
        self.compressed.push(block.into());
        Ok(())
    }

    /// Each block is freed as soon as it is read.
    pub(super) fn each(self, mut visit: impl FnMut(&[u8]) -> Result<(), Cause>) -> Result<(), Cause> {
        let mut events = Vec::new();
        for block in self.compressed {
            events.clear();
            DeflateDecoder::new(&*block).read_to_end(&mut events)?;
            let mut rest = events.as_slice();
            while let Some(event) = decode_varint(&mut rest).ok().and_then(|length| rest.split_off(..length as usize)) {
                visit(event)?;
            }
        }
        Ok(())
    }
}
