//! Reads one recording off the page's thread, and answers questions about it.

use crate::questions::{answer, decode, encode};
use highwater_core::diff::Diff;
use highwater_core::fit::Fit;
use highwater_core::import;
use highwater_core::report::Reports;
use highwater_core::units::parse_capacity;
use highwater_core::view::Explorer;
use js_sys::{Function, Uint8Array};
use std::io::{self, BufReader, Read};
use wasm_bindgen::prelude::*;
use web_sys::{File, FileReaderSync};

/// Each read of a file is a round trip to the browser's main process.
const SLICE_BYTES: usize = 8 << 20;

#[derive(Default)]
pub struct Reader(Option<Explorer>);

/// The positions of the files that may have a partner among the others.
pub fn joinable(files: &[File]) -> Vec<u32> {
    let format = |file: &File| import::format_of("", FileSlices { file, position: 0.0, on_read: |_| {} }).ok();
    let formats: Vec<_> = files.iter().map(format).collect();
    (0..).zip(import::may_join(&formats)).filter_map(|(at, may_join)| may_join.then_some(at)).collect()
}

impl Reader {
    /// Gives the names of the recordings that the files make, and keeps the one at `keep`.
    pub fn open(
        &mut self,
        files: &[File],
        dims: JsValue,
        keep: usize,
        on_progress: &Function,
    ) -> Result<Vec<String>, String> {
        let mut options = import::Options::default();
        options.dims = serde_wasm_bindgen::from_value(dims).map_err(|_| "the size of a dimension is a whole number")?;
        if let Some(name) = options.dims.iter().find_map(|(name, size)| (*size > u32::MAX.into()).then_some(name)) {
            return Err(format!("the dimension {name} is too large"));
        }
        let (all, mut done) = (files.iter().map(|file| file.size()).sum::<f64>().max(1.0), 0.0);
        let read = |file: &File| {
            let on_read = |bytes: f64| {
                done += bytes;
                drop(on_progress.call1(&JsValue::NULL, &(done / all).into()));
            };
            let source = BufReader::with_capacity(SLICE_BYTES, FileSlices { file, position: 0.0, on_read });
            import::read_with(&file.name(), source, &options).map_err(|error| error.to_string())
        };
        let recordings = import::join(files.iter().map(read).collect::<Result<_, _>>()?);
        let names = recordings.iter().map(|recording| recording.file().to_owned()).collect();
        self.0 = recordings.into_iter().nth(keep).map(Explorer::new);
        Ok(names)
    }

    fn explorer(&self) -> Result<&Explorer, String> {
        self.0.as_ref().ok_or_else(|| "no recording is open".to_owned())
    }

    pub fn ask(&self, question: &[u8]) -> Result<Vec<u8>, String> {
        Ok(answer(self.explorer()?, question))
    }

    pub fn report(&self) -> Result<String, String> {
        Ok(json(&Reports::from_iter([self.explorer()?.report().clone()])))
    }

    fn device(&self, name: Option<&str>) -> Result<usize, String> {
        Ok(self.explorer()?.report().choose_device(name)?.unwrap_or(0))
    }

    pub fn fit(&self, device: Option<&str>, capacity: Option<&str>) -> Result<String, String> {
        let recording = self.explorer()?.recording();
        let fit = Fit::of(recording, self.device(device)?, capacity.map(parse_capacity).transpose()?);
        fit.map(|fit| json(&fit)).map_err(|error| format!("{}: {error}", recording.file()))
    }

    pub fn tally(&self, device: Option<&str>) -> Result<Vec<u8>, String> {
        Ok(encode(&self.explorer()?.tally(self.device(device)?)))
    }

    pub fn diff(&self, device: Option<&str>, old: &[u8]) -> Result<String, String> {
        Ok(json(&Diff::of(&decode(old), &self.explorer()?.tally(self.device(device)?))))
    }
}

fn json(answer: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(answer).expect("answers are plain data")
}

/// A worker may block, so the importers pull from the file just as they do natively.
struct FileSlices<'a, F> {
    file: &'a File,
    position: f64,
    on_read: F,
}

impl<F: FnMut(f64)> Read for FileSlices<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let slice = self.file.slice_with_f64_and_f64(self.position, self.position + buffer.len() as f64);
        let bytes = slice.and_then(|slice| FileReaderSync::new()?.read_as_array_buffer(&slice));
        let bytes =
            Uint8Array::new(&bytes.map_err(|_| io::Error::other("it is a folder, or it has changed or moved"))?.into());
        let count = bytes.length() as usize;
        bytes.copy_to(&mut buffer[..count]);
        self.position += count as f64;
        (self.on_read)(count as f64);
        Ok(count)
    }
}
