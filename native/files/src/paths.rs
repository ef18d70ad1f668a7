//! Opens the files that a user names, where `-` is standard input.

use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn open(path: &Path) -> Result<File> {
    ensure!(!path.is_dir(), "{}: this is a folder; name a recording in it", path.display());
    File::open(path).with_context(|| format!("{}: cannot be opened", path.display()))
}

pub fn reader(path: &Path) -> Result<Box<dyn Read>> {
    Ok(if is_standard(path) { Box::new(io::stdin().lock()) } else { Box::new(open(path)?) })
}

/// On macOS, the names under `/dev` share one position with the descriptor that they stand for.
pub fn can_be_read_twice(path: &Path) -> bool {
    !is_standard(path) && !path.starts_with("/dev") && path.is_file()
}

pub fn check_not_input(path: &Path, inputs: &[PathBuf]) -> Result<()> {
    let is_input = path.is_file() && inputs.iter().any(|input| same_file::is_same_file(input, path).unwrap_or(false));
    ensure!(!is_input, "{}: this is one of the inputs; choose another name for what is written", path.display());
    Ok(())
}

pub fn is_same_file(first: &File, second: &File) -> io::Result<bool> {
    Ok(same_file::Handle::from_file(first.try_clone()?)? == same_file::Handle::from_file(second.try_clone()?)?)
}

pub fn unwritable(path: &Path) -> String {
    format!("{}: cannot be written", path.display())
}
