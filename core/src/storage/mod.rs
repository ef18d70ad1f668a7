//! Highwater's own file format, which `proto/schemas/highwater.proto` describes. `import::highwater` reads it.

mod checksum;
pub(crate) mod dry_run;
mod encode;
pub(crate) mod recorded_run;
pub(crate) mod source;
mod workloads;
mod writer;

pub(crate) use checksum::RunningChecksum;
pub(crate) use writer::ChunkWriter;

use crate::recording::Recording;

pub(crate) const MAGIC: &str = "highwater recording";
pub(crate) const VERSION: u32 = 1;

/// The field numbers of the schema's `File`, which is written and read one field at a time.
pub(crate) const HEADER_FIELD: u32 = 1;
pub(crate) const CHUNK_FIELD: u32 = 2;

/// Encodes a recording so that reading it back gives the same answers.
pub fn highwater(recording: &Recording) -> Vec<u8> {
    ChunkWriter::default().finish(recording)
}
