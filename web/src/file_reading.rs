//! Reads a browser's file as a stream. A worker may block, so the importers pull from it just as they do natively.

use crate::js_values::from_js;
use highwater_core::facade::{self, OpenRecording};
use highwater_core::import;
use js_sys::{Function, Uint8Array};
use std::io::{self, BufReader, Read};
use wasm_bindgen::JsValue;
use web_sys::{File, FileReaderSync};

/// Each read of a file is a round trip to the browser's main process, so reads are large.
const READ_BYTES: usize = 8 << 20;

/// Reads the files and joins them. `on_progress` is told the share that has been read.
pub(crate) fn open(files: &[File], dims: JsValue, on_progress: &Function) -> Result<Vec<OpenRecording>, String> {
    let options = import_options(dims)?;
    let total_bytes = files.iter().map(|file| file.size()).sum::<f64>().max(1.0);
    let mut read_bytes = 0.0;
    let mut recordings = Vec::new();
    for file in files {
        let stream = FileStream::new(file, |bytes| {
            read_bytes += bytes;
            // A listener that fails is no reason to stop reading.
            let _ = on_progress.call1(&JsValue::NULL, &(read_bytes / total_bytes).into());
        });
        let source = BufReader::with_capacity(READ_BYTES, stream);
        recordings.push(facade::read_maybe_packed(&file.name(), source, &options).map_err(|error| error.to_string())?);
    }
    Ok(facade::join(recordings))
}

pub(crate) fn names_of(recordings: &[OpenRecording]) -> Vec<String> {
    recordings.iter().map(|open| open.recording().file().to_owned()).collect()
}

fn import_options(dims: JsValue) -> Result<import::Options, String> {
    let mut options = import::Options::default();
    options.dims = from_js(dims).map_err(|_| "the size of a dimension must be a whole number")?;
    for (name, size) in &options.dims {
        if *size > u32::MAX.into() {
            return Err(format!("the dimension {name} is too large"));
        }
    }
    Ok(options)
}

pub(crate) struct FileStream<'a, F> {
    file: &'a File,
    /// JavaScript counts bytes in floats, which reach further than wasm's `usize`.
    position: f64,
    /// It is told how many bytes each read has given.
    on_read: F,
}

impl<'a, F: FnMut(f64)> FileStream<'a, F> {
    pub(crate) fn new(file: &'a File, on_read: F) -> Self {
        Self { file, position: 0.0, on_read }
    }

    fn next_bytes(&self, at_most: usize) -> Result<Uint8Array, JsValue> {
        let slice = self.file.slice_with_f64_and_f64(self.position, self.position + at_most as f64)?;
        Ok(Uint8Array::new(&FileReaderSync::new()?.read_as_array_buffer(&slice)?.into()))
    }
}

impl<F: FnMut(f64)> Read for FileStream<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self
            .next_bytes(buffer.len())
            .map_err(|_| io::Error::other("it is a folder, or it has changed or moved"))?;
        let count = bytes.length() as usize;
        bytes.copy_to(&mut buffer[..count]);
        self.position += count as f64;
        (self.on_read)(count as f64);
        Ok(count)
    }
}
