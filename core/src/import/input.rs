//! A buffer over a stream of bytes, so that parsers never see where the stream's chunks were cut.

use super::Cause;
use std::io::{self, BufRead, Read};

/// The least that is asked of the source at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// How much of a file's start the importers see when they decide whether it is theirs.
const HEAD_BYTES: usize = 64 << 10;

pub(super) struct Input<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// The position in `buffer` of the first byte that has not been consumed.
    position: usize,
    /// The offset in the stream of the buffer's first byte.
    buffer_offset: u64,
    /// Whether the source ended too early. The bytes before that point are still given out.
    is_truncated: bool,
    /// A second reader of the same bytes, which is still at their start.
    twin: Option<Box<dyn Read + 'a>>,
}

impl<'a> Input<'a> {
    pub(super) fn new(source: impl Read + 'a) -> Self {
        Self {
            source: Box::new(source),
            buffer: Vec::new(),
            position: 0,
            buffer_offset: 0,
            is_truncated: false,
            twin: None,
        }
    }

    pub(super) fn with_twin(source: impl Read + 'a, twin: impl Read + 'a) -> Self {
        Self { twin: Some(Box::new(twin)), ..Self::new(source) }
    }

    /// A second input of the same bytes, from their start. A pipe or a compressed file has none.
    pub(super) fn take_twin(&mut self) -> Option<Self> {
        self.twin.take().map(Self::new)
    }

    /// The bytes that can be had without reading any.
    #[inline(always)]
    pub(super) fn buffered(&self) -> &[u8] {
        &self.buffer[self.position..]
    }

    /// The number of bytes that have been consumed.
    pub(super) fn offset(&self) -> u64 {
        self.buffer_offset + self.position as u64
    }

    /// The bytes by which a format is recognised, without consuming them.
    pub(super) fn head(&mut self) -> io::Result<&[u8]> {
        self.peek(HEAD_BYTES)
    }

    /// The next `count` bytes, or fewer at the end, without consuming them.
    #[inline(always)]
    pub(super) fn peek(&mut self, count: usize) -> io::Result<&[u8]> {
        let buffered = self.at_least(count)?;
        Ok(&buffered[..count.min(buffered.len())])
    }

    /// All the buffered bytes, without consuming them. There are at least `count` unless the stream ends sooner.
    #[inline(always)]
    pub(super) fn at_least(&mut self, count: usize) -> io::Result<&[u8]> {
        if self.buffer.len() - self.position < count {
            self.refill(count)?;
        }
        Ok(&self.buffer[self.position..])
    }

    /// Consumes exactly `count` bytes.
    #[inline(always)]
    pub(super) fn take(&mut self, count: usize) -> Result<&[u8], Cause> {
        if self.at_least(count)?.len() < count {
            return Err(Cause::Truncated);
        }
        let start = self.position;
        self.position += count;
        Ok(&self.buffer[start..self.position])
    }

    #[inline(always)]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        Ok(self.take(N)?.try_into().expect("take gives N bytes"))
    }

    #[inline(always)]
    pub(super) fn byte(&mut self) -> Result<u8, Cause> {
        let [byte] = self.array()?;
        Ok(byte)
    }

    /// Consumes `count` bytes a chunk at a time, so that they are never all in memory.
    pub(super) fn skip(&mut self, count: u64) -> Result<(), Cause> {
        let mut remaining = count;
        while remaining > 0 {
            let chunk_bytes = remaining.min(CHUNK_BYTES as u64);
            self.take(chunk_bytes as usize)?;
            remaining -= chunk_bytes;
        }
        Ok(())
    }

    /// Drops the consumed bytes, and reads until `count` are buffered. The buffer grows only as bytes arrive, so a
    /// false length in a file costs no memory.
    #[cold]
    fn refill(&mut self, count: usize) -> io::Result<()> {
        self.buffer.drain(..self.position);
        self.buffer_offset += self.position as u64;
        self.position = 0;

        if !self.is_truncated {
            let wanted = (count - self.buffer.len()).max(CHUNK_BYTES);
            match self.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => self.is_truncated = true,
                Err(error) => return Err(error),
            }
        }
        if self.is_truncated && self.buffer.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.at_least(1)
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Input<'_> {
    fn read(&mut self, destination: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(destination)?;
        self.consume(count);
        Ok(count)
    }
}
