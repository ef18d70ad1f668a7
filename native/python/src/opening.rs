//! Opens files and folders as the command does.

use crate::arguments::{number_from, parse};
use crate::recordings::Recordings;
use crate::work::{Cancellation, interruptibly};
use anyhow::ensure;
use highwater_core::import;
use highwater_files::recordings::Inputs;
use highwater_files::{Observer, printable};
use pyo3::prelude::*;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Sender};

/// Calls `warn` with a message for each file that was passed over, even if nothing could be read.
#[pyfunction]
pub(crate) fn open(
    py: Python<'_>,
    named: Vec<PathBuf>,
    dims: Vec<(String, String)>,
    warn: &Bound<'_, PyAny>,
) -> PyResult<Recordings> {
    let mut options = import::Options::default();
    for (name, size) in dims {
        options.dims.insert(name, parse("dims", &size, number_from(0))?.into());
    }

    let (warnings, received_warnings) = mpsc::channel();
    let opened = interruptibly(py, move |cancellation| {
        ensure!(!named.is_empty(), "name at least one file or folder");
        let observer = PythonObserver { warnings, cancellation: cancellation.clone() };
        let inputs = Inputs::find(&named, &options, &observer)?;
        Ok(Recordings::new(inputs.map(Ok)?, &named, &inputs.paths))
    });
    for message in received_warnings.try_iter() {
        warn.call1((message,))?;
    }
    opened
}

struct PythonObserver {
    warnings: Sender<String>,
    cancellation: Cancellation,
}

impl Observer for PythonObserver {
    fn warn(&self, message: &str) {
        if self.cancellation.check().is_ok() {
            let _ = self.warnings.send(printable(message));
        }
    }

    fn watch_file(&self, _path: &Path, reader: Box<dyn Read>, _is_alone: bool) -> Box<dyn Read> {
        Box::new(CancellableReader { reader, cancellation: self.cancellation.clone() })
    }
}

struct CancellableReader {
    reader: Box<dyn Read>,
    cancellation: Cancellation,
}

impl Read for CancellableReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancellation.check()?;
        self.reader.read(buffer)
    }
}
