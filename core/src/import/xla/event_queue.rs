//! Keeps the events of a file that can be read only once, compressed.

use lz4_flex::block::{compress_prepend_size, decompress_size_prepended};
use prost::encoding::{decode_varint, encode_varint};
use std::collections::VecDeque;

/// Events are compressed in blocks of about this size, so a small file is not compressed at all.
const BLOCK_BYTES: usize = 1 << 20;

/// A queue of encoded events, each stored after its length. All of a plane's are pushed before any is popped.
#[derive(Default)]
pub(super) struct EventQueue {
    compressed_blocks: VecDeque<Box<[u8]>>,
    /// The events that follow the compressed blocks.
    newest_block: Vec<u8>,
    /// The block that events are being popped from.
    oldest_block: Vec<u8>,
    /// How many bytes of the oldest block have been popped.
    popped_bytes: usize,
}

impl EventQueue {
    #[inline]
    pub(super) fn push(&mut self, event: &[u8]) {
        encode_varint(event.len() as u64, &mut self.newest_block);
        self.newest_block.extend_from_slice(event);
        if self.newest_block.len() >= BLOCK_BYTES {
            // Each block is unpacked again soon, so speed matters more than size.
            let compressed = compress_prepend_size(&self.newest_block);
            self.compressed_blocks.push_back(compressed.as_slice().into());
            self.newest_block.clear();
        }
    }

    #[inline]
    pub(super) fn pop(&mut self) -> &[u8] {
        if self.popped_bytes == self.oldest_block.len() {
            self.load_next_block();
        }
        let mut rest = &self.oldest_block[self.popped_bytes..];
        let length = decode_varint(&mut rest).expect("no more events are popped than were pushed") as usize;
        let (event, later_events) = rest.split_at(length);
        self.popped_bytes = self.oldest_block.len() - later_events.len();
        event
    }

    fn load_next_block(&mut self) {
        self.popped_bytes = 0;
        self.oldest_block = match self.compressed_blocks.pop_front() {
            Some(compressed) => decompress_size_prepended(&compressed).expect("`push` compressed the block"),
            None => std::mem::take(&mut self.newest_block),
        };
    }
}
