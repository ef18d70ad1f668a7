//! Reads any supported file, as a stream, into a [`Recording`].
//!
//! The format is recognised by the file's content, and gzip and zstd are decompressed on the way. Each format has a
//! module that implements `Importer`, and a line in `IMPORTERS`.

mod alloc_trace;
mod compression;
mod error;
mod highwater;
mod importer;
mod input;
mod jax_memory;
mod join;
mod joined_workloads;
mod json;
mod limits;
mod memory_changes;
mod nesting;
#[doc(hidden)]
pub mod onnx;
mod pickle;
mod protobuf;
mod pytorch;
mod rank;
mod skipped;
mod snapshot_page;
mod tensorflow;
mod traces;
mod unsupported;
mod xla;

pub use error::{Cause, ImportError, Place};
pub use join::{PAIRS, join, may_join};
#[doc(hidden)]
pub use rank::rank_in_name;
pub(crate) use tensorflow::GraphFile;

use crate::{Format, Recording};
use error::Fault;
use importer::Importer;
use input::Input;
use std::collections::BTreeMap;
use std::io::Read;

/// Every importer, in the order in which they are asked. The first that recognises a file reads it, so those that look
/// for a signature come before those that judge by structure, and binary formats come before text.
const IMPORTERS: &[&dyn Importer] = &[
    &pytorch::SnapshotImporter,
    &highwater::HighwaterImporter,
    &snapshot_page::SnapshotPageImporter,
    &jax_memory::JaxMemoryImporter,
    &xla::XplaneImporter,
    &xla::HloImporter,
    &tensorflow::BinaryImporter,
    &onnx::OnnxImporter,
    &traces::JsonImporter,
    &tensorflow::TextImporter,
    &alloc_trace::AllocTraceImporter,
];

/// Settings for what a file does not say itself.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// The sizes of an ONNX model's named input dimensions. A dimension that has no name is known by its input and
    /// position, as in `image[0]`.
    pub dims: BTreeMap<String, u64>,
}

/// Reads a recording from `source`. `file` names it in reports and errors.
pub fn read(file: &str, source: impl Read) -> Result<Recording, ImportError> {
    read_with(file, source, &Options::default())
}

/// Like [`read`], but with options.
pub fn read_with(file: &str, source: impl Read, options: &Options) -> Result<Recording, ImportError> {
    read_opened(file, open(file, source)?, options)
}

/// Like [`read_with`], for a file that has been opened twice. An XPlane, whose names follow its events, is then read
/// faster and in less memory.
#[doc(hidden)]
pub fn read_with_twin(
    file: &str,
    source: impl Read,
    twin: impl Read,
    options: &Options,
) -> Result<Recording, ImportError> {
    read_opened(file, open_input(file, Input::with_twin(source, twin))?, options)
}

fn read_opened(file: &str, opened: OpenedFile<'_>, options: &Options) -> Result<Recording, ImportError> {
    let mut recording = opened.read(options).map_err(|fault| fault.in_file(file))?;
    if recording.rank.is_none() {
        recording.rank = rank_in_name(file);
    }
    recording.file = file.to_owned();
    Ok(recording)
}

/// Tells the format from the start of `source`. The rest is read only for JSON whose start does not tell its dialect.
pub fn format_of(file: &str, source: impl Read) -> Result<Format, ImportError> {
    open(file, source)?.exact_format().map_err(|fault| fault.in_file(file))
}

/// A decompressed file that an importer has recognised. None of it has been consumed.
struct OpenedFile<'a> {
    input: Input<'a>,
    importer: &'static dyn Importer,
    /// What [`Importer::detect`] returned.
    format: Format,
}

fn open<'a>(file: &str, source: impl Read + 'a) -> Result<OpenedFile<'a>, ImportError> {
    open_input(file, Input::new(source))
}

fn open_input<'a>(file: &str, input: Input<'a>) -> Result<OpenedFile<'a>, ImportError> {
    OpenedFile::detect(input).map_err(|cause| Fault::from(cause).in_file(file))
}

impl<'a> OpenedFile<'a> {
    fn detect(raw: Input<'a>) -> Result<Self, Cause> {
        let mut input = compression::decompress(raw)?;
        let head = input.head()?;
        if head.is_empty() {
            return Err(Cause::Empty);
        }
        if let Some(description) = unsupported::describe_lookalike(head) {
            return Err(Cause::Unsupported(description.to_owned()));
        }
        for &importer in IMPORTERS {
            if let Some(format) = importer.detect(head) {
                return Ok(Self { input, importer, format });
            }
        }
        Err(Cause::Unsupported(unsupported::describe(head).to_owned()))
    }

    fn exact_format(mut self) -> Result<Format, Fault> {
        self.importer.exact_format(&mut self.input, self.format)
    }

    /// Reads the file, and makes the checks that hold for every format.
    fn read(mut self, options: &Options) -> Result<Recording, Fault> {
        let recording = self.importer.read(&mut self.input, self.format, options)?;
        let is_empty_region =
            recording.warnings().iter().any(|warning| warning.is(crate::recording::WarningKind::EmptyRegion));
        if recording.is_empty() && !is_empty_region {
            return Err(Cause::NoContent(recording.format).into());
        }
        if let Some(graph) = recording.graph() {
            limits::check_nodes(graph.node_count())?;
        }
        Ok(recording)
    }
}
