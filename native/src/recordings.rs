//! From the names on the command line to open recordings, with progress on the terminal.

use crate::terminal;
use anyhow::Result;
use highwater_core::facade::OpenRecording;
use highwater_core::import;
use highwater_files::{Observer, recordings};
use std::io::Read;
use std::path::{Path, PathBuf};

pub(crate) use recordings::Inputs;

/// Finds the files that a command is to read.
pub(crate) fn find<'a>(named: &'a [PathBuf], options: &'a import::Options) -> Result<Inputs<'a>> {
    Inputs::find(named, options, &Terminal)
}

/// Opens a file, or a folder that holds one recording or the files that join into one.
pub(crate) fn open_one(path: &Path, options: &import::Options) -> Result<OpenRecording> {
    recordings::open_one(path, options, &Terminal)
}

pub(crate) struct Terminal;

impl Observer for Terminal {
    fn warn(&self, message: &str) {
        terminal::complain(message);
    }

    fn watch_file(&self, path: &Path, reader: Box<dyn Read>, is_alone: bool) -> Box<dyn Read> {
        if !is_alone {
            return reader;
        }
        let size = path.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
        Box::new(terminal::reading(&path.to_string_lossy(), reader, size))
    }

    fn count_groups(&self, total: usize) -> Box<dyn Fn() + Sync> {
        let progress = terminal::progress("Reading", total as u64);
        Box::new(move || progress.inc(1))
    }
}
