//! gzip and zstd.

use super::{Cause, Input, limits};
use flate2::bufread::MultiGzDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io::{self, Read};

/// A `.gz` file that a server compressed again has two layers; more than a few is a file that unpacks to itself.
const MAX_LAYERS: usize = 4;

pub(super) fn undo(mut input: Input<'_>) -> Result<Input<'_>, Cause> {
    if method(&mut input)?.is_some() { limits::bound_expansion(input, undo_layers) } else { Ok(input) }
}

enum Method {
    Gzip,
    Zstd,
}

fn method(input: &mut Input<'_>) -> io::Result<Option<Method>> {
    Ok(match input.peek(4)? {
        [0x1f, 0x8b, ..] => Some(Method::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => Some(Method::Zstd),
        _ => None,
    })
}

fn undo_layers(mut input: Input<'_>) -> Result<Input<'_>, Cause> {
    for _ in 0..=MAX_LAYERS {
        input = match method(&mut input)? {
            Some(Method::Gzip) => Input::new(MultiGzDecoder::new(input)),
            Some(Method::Zstd) => Input::new(ZstdFrames { input, decoder: FrameDecoder::new(), is_cut: false }),
            None => return Ok(input),
        };
    }
    Err(Cause::Limit(format!("compressed more than {MAX_LAYERS} times over")))
}

/// ruzstd stops after one frame, and parallel compressors write many.
struct ZstdFrames<'a> {
    input: Input<'a>,
    decoder: FrameDecoder,
    is_cut: bool,
}

impl ZstdFrames<'_> {
    fn advance(&mut self) -> Result<(), FrameDecoderError> {
        if self.decoder.is_finished() {
            self.decoder.reset(&mut self.input)
        } else {
            self.decoder.decode_blocks(&mut self.input, BlockDecodingStrategy::UptoBlocks(1)).map(drop)
        }
    }
}

impl Read for ZstdFrames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.decoder.can_collect() == 0 {
            if self.is_cut {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if self.decoder.is_finished() && self.input.peek(1)?.is_empty() {
                return Ok(0);
            }
            match self.advance() {
                Ok(()) => {}
                Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame { length, .. })) => {
                    self.input.skip(length.into()).map_err(io::Error::other)?;
                }
                Err(_) if self.input.peek(1)?.is_empty() => {
                    // The decoder holds back its window until a frame ends, so it is given an end.
                    let empty_last_block: &[u8] = &[1, 0, 0, 0, 0, 0, 0];
                    let _ = self.decoder.decode_blocks(empty_last_block, BlockDecodingStrategy::All);
                    self.is_cut = true;
                }
                Err(error) => return Err(io::Error::other(format!("damaged zstd data ({error})"))),
            }
        }
        self.decoder.read(buffer)
    }
}
