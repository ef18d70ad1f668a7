//! Decompresses gzip and zstd while a file is read.

use super::{Cause, Input, limits};
use flate2::bufread::GzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io::{self, BufRead, Read};

/// A `.gz` file that a server compressed again has two layers; more than a few is a file that unpacks to itself.
const MAX_LAYERS: usize = 4;
/// The length of the longest magic number, which is zstd's.
const MAGIC_BYTES: usize = 4;
/// A zstd block that is empty and ends its frame, followed by room for the frame's checksum.
const EMPTY_LAST_BLOCK: &[u8] = &[1, 0, 0, 0, 0, 0, 0];

/// Removes every layer of compression. An input that has none is returned as it is.
pub(super) fn decompress(mut input: Input<'_>) -> Result<Input<'_>, Cause> {
    if detect_codec(&mut input)?.is_none() {
        return Ok(input);
    }
    limits::bound_expansion(input, remove_layers)
}

enum Codec {
    Gzip,
    Zstd,
}

fn detect_codec(input: &mut Input<'_>) -> io::Result<Option<Codec>> {
    let codec = match input.peek(MAGIC_BYTES)? {
        [0x1f, 0x8b, ..] => Some(Codec::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd] => Some(Codec::Zstd),
        // A zstd file may also start with a skippable frame.
        [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Codec::Zstd),
        _ => None,
    };
    Ok(codec)
}

fn remove_layers(mut input: Input<'_>) -> Result<Input<'_>, Cause> {
    for _ in 0..=MAX_LAYERS {
        input = match detect_codec(&mut input)? {
            Some(Codec::Gzip) => Input::new(GzipMembers { member: Some(GzDecoder::new(input)) }),
            Some(Codec::Zstd) => Input::new(ZstdFrames { input, decoder: FrameDecoder::new(), is_truncated: false }),
            None => return Ok(input),
        };
    }
    Err(Cause::Limit(format!("it has more than {MAX_LAYERS} layers of compression")))
}

/// Decodes any number of gzip members. Unlike flate2's reader of many members, it accepts the zeros with which `dd`
/// and some stores pad a file to whole blocks.
struct GzipMembers<'a> {
    /// This is `None` after the last member.
    member: Option<GzDecoder<Input<'a>>>,
}

impl Read for GzipMembers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.member {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            skip_zeros(member.get_mut())?;
            let is_last = member.get_mut().peek(1)?.is_empty();
            if let Some(finished) = self.member.take()
                && !is_last
            {
                self.member = Some(GzDecoder::new(finished.into_inner()));
            }
        }
        Ok(0)
    }
}

fn skip_zeros(input: &mut Input<'_>) -> io::Result<()> {
    loop {
        let zeros = input.fill_buf()?.iter().take_while(|byte| **byte == 0).count();
        if zeros == 0 {
            return Ok(());
        }
        input.consume(zeros);
    }
}

/// Decodes any number of zstd frames. ruzstd stops after one, and parallel compressors write many.
struct ZstdFrames<'a> {
    input: Input<'a>,
    decoder: FrameDecoder,
    is_truncated: bool,
}

impl ZstdFrames<'_> {
    /// Decodes the next block, or the next frame's header if the current frame has ended.
    fn decode_next(&mut self) -> Result<(), FrameDecoderError> {
        if self.decoder.is_finished() {
            return self.decoder.reset(&mut self.input);
        }
        self.decoder.decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1))?;
        Ok(())
    }

    fn is_input_used_up(&mut self) -> io::Result<bool> {
        Ok(self.input.peek(1)?.is_empty())
    }

    /// The decoder holds back its latest output until a frame ends, so a truncated frame is given an end.
    fn end_truncated_frame(&mut self) {
        // If even this fails, there is nothing more to recover.
        let _ = self.decoder.decode_blocks(EMPTY_LAST_BLOCK, BlockDecodingStrategy::All);
        self.is_truncated = true;
    }
}

impl Read for ZstdFrames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if self.is_truncated {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if self.decoder.is_finished() && self.is_input_used_up()? {
                return Ok(0);
            }
            match self.decode_next() {
                Ok(()) => {}
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    self.input.skip(length.into()).map_err(io::Error::other)?;
                }
                Err(_) if self.is_input_used_up()? => self.end_truncated_frame(),
                Err(error) => return Err(io::Error::other(format!("its zstd data is damaged ({error})"))),
            }
        }
        self.decoder.read(buffer)
    }
}
