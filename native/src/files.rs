//! Inputs and outputs named on the command line, where `-` is standard input or output.

use anyhow::{Context, Result};
use highwater::exec::RecordingSink;
use highwater::whole_file;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

pub(crate) use highwater_files::paths::{check_not_input, is_standard, open, reader, unwritable};

pub(crate) fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader(path)?.read_to_end(&mut bytes).with_context(|| format!("{}: cannot be read", path.display()))?;
    Ok(bytes)
}

/// It is no error if the reader closes the pipe early, as `head` does.
pub(crate) fn write_stdout(bytes: &[u8]) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("standard output cannot be written"),
    }
}

pub(crate) fn write_json(value: &impl serde::Serialize) -> Result<()> {
    write_stdout((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

/// Writes the whole file or none of it, and never over one of `inputs`.
pub(crate) fn write_output(path: &Path, bytes: &[u8], inputs: &[PathBuf]) -> Result<()> {
    if is_standard(path) {
        return write_stdout(bytes);
    }
    check_not_input(path, inputs)?;
    whole_file::replace(path, bytes).with_context(|| unwritable(path))
}

/// An output that is written as it grows, so that it is readable even if the program is killed. It replaces an older
/// file only when the first bytes come.
pub(crate) fn growing_output(path: &Path, inputs: &[PathBuf]) -> Result<RecordingSink> {
    if is_standard(path) {
        return Ok(Box::new(write_stdout));
    }
    check_not_input(path, inputs)?;
    let path = path.to_owned();
    let mut created: Option<File> = None;
    Ok(Box::new(move |bytes| {
        let file = match &mut created {
            Some(file) => file,
            None => created.insert(File::create(&path).with_context(|| unwritable(&path))?),
        };
        file.write_all(bytes).with_context(|| unwritable(&path))
    }))
}
