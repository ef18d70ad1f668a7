//! The page that `torch.cuda._memory_viz` writes. It is a few lines of HTML around a snapshot in base64.

use super::error::Fault;
use super::pytorch::SnapshotImporter;
use super::{Cause, Importer, Input, Options, pickle};
use crate::{Format, Recording};
use base64::engine::general_purpose::STANDARD;
use base64::read::DecoderReader;
use memchr::{memchr, memmem};
use std::io::{self, BufRead, Read};

const VIEWER_SCRIPT: &[u8] = b"MemoryViz.js";
const BEFORE_SNAPSHOT: &[u8] = b"\"base64\": \"";

pub(super) struct SnapshotPageImporter;

impl Importer for SnapshotPageImporter {
    fn detect(&self, head: &[u8]) -> Option<Format> {
        snapshot_offset(head)?;
        Some(Format::PytorchSnapshot)
    }

    fn read(&self, input: &mut Input<'_>, format: Format, options: &Options) -> Result<Recording, Fault> {
        let offset = snapshot_offset(input.head()?).expect("detect found it in the same bytes");
        input.take(offset)?;
        let mut snapshot = Input::new(DecoderReader::new(RestOfString { input }, &STANDARD));

        let head = snapshot.head()?;
        if !pickle::has_header(head) {
            return Err(Cause::malformed("the page does not hold a pickled snapshot").into());
        }
        if is_made_from_profile(head) {
            let description = "a page from profile_plot, whose devices and segments are made up (save the same \
                               profile with export_chrome_trace instead)";
            return Err(Cause::Unsupported(description.into()).into());
        }
        SnapshotImporter.read(&mut snapshot, format, options)
    }
}

/// Where the base64 begins, if this is such a page.
fn snapshot_offset(head: &[u8]) -> Option<usize> {
    if !head.trim_ascii_start().starts_with(b"<") {
        return None;
    }
    let offset = memmem::find(head, BEFORE_SNAPSHOT)?;
    memmem::find(&head[..offset], VIEWER_SCRIPT)?;
    Some(offset + BEFORE_SNAPSHOT.len())
}

/// `profile_plot` dresses a profile up as a snapshot. Its pickle starts with the traces, whose entries have a category,
/// whereas the allocator's own starts with the segments.
fn is_made_from_profile(pickle_head: &[u8]) -> bool {
    let Some(traces_offset) = memmem::find(pickle_head, b"device_traces") else { return false };
    let (before_traces, traces) = pickle_head.split_at(traces_offset);
    memmem::find(before_traces, b"segments").is_none() && memmem::find(traces, b"category").is_some()
}

/// Reads up to the quotation mark that ends a string.
struct RestOfString<'a, 'source> {
    input: &'a mut Input<'source>,
}

impl Read for RestOfString<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ahead = self.input.fill_buf()?;
        if ahead.is_empty() {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let ahead = &ahead[..ahead.len().min(buffer.len())];
        let count = memchr(b'"', ahead).unwrap_or(ahead.len());
        buffer[..count].copy_from_slice(&ahead[..count]);
        self.input.consume(count);
        Ok(count)
    }
}
