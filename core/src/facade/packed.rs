//! A recording as the offline page holds it: a line that marks it, a line of JSON, and then a file to import.
//!
//! The page and its recordings are written together, so this is no stable format.

use super::OpenRecording;
use crate::import::{self, ImportError};
use crate::{Format, Recording, export};
use prost::Message;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::{BufRead, Read};

const FIRST_LINE: &[u8] = b"highwater packed recording\n";
/// The importer recognises a model by this field, but reads no meaning into it.
const ANY_IR_VERSION: i64 = 1;

#[derive(Serialize, Deserialize)]
struct PackedHeader {
    /// The format of the file that the recording was first read from.
    format: Format,
    /// The sizes that a model's dimensions have until the user gives others.
    dims: BTreeMap<String, u64>,
}

impl OpenRecording {
    /// Packs the recording in our own format, which leaves out a model's weights and a profile's environment.
    pub fn pack(&self) -> Vec<u8> {
        self.with_header(&export::highwater(self.recording()))
    }

    /// Whether this is a model whose shapes follow from sizes that the user gives. [`Self::pack_model`] keeps that so.
    pub fn is_resizable_model(&self) -> bool {
        self.recording().format() == Format::Onnx && !self.recording().dims.is_empty()
    }

    /// Packs the model itself, without its weights. `source` is the file that it was read from.
    pub fn pack_model(&self, source: impl Read) -> Result<Vec<u8>, ImportError> {
        let mut model = import::onnx::read_with_weights(self.recording().file(), source)?;
        model.ir_version = ANY_IR_VERSION;
        import::onnx::strip_weights(model.graph.get_or_insert_default());
        Ok(self.with_header(&model.encode_to_vec()))
    }

    fn with_header(&self, file: &[u8]) -> Vec<u8> {
        let recording = self.recording();
        let dims = recording.dims.iter().filter_map(|(name, size)| Some((name.clone(), (*size)?))).collect();
        let header = serde_json::to_vec(&PackedHeader { format: recording.format(), dims }).expect("plain data");
        [FIRST_LINE, &header, b"\n", file].concat()
    }
}

/// Reads a packed recording, or any file that [`import::read_with`] reads.
pub fn read_maybe_packed(
    file: &str,
    mut source: impl BufRead,
    options: &import::Options,
) -> Result<Recording, ImportError> {
    let Some(header) = take_header(&mut source) else {
        return import::read_with(file, source, options);
    };
    let mut dims = header.dims;
    dims.extend(options.dims.clone());
    let mut recording = import::read_with(file, source, &import::Options { dims })?;
    recording.format = header.format;
    Ok(recording)
}

/// A source that cannot be read has no header. The importer then meets the same error, and reports it.
fn take_header(source: &mut impl BufRead) -> Option<PackedHeader> {
    if !source.fill_buf().ok()?.starts_with(FIRST_LINE) {
        return None;
    }
    source.consume(FIRST_LINE.len());
    let mut line = String::new();
    source.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}
