//! Finds the recordings in a folder, and tells the terminal what is passed over.

use crate::recordings::Terminal;
use anyhow::Result;
use std::path::PathBuf;

pub(crate) use highwater_files::folders::format_of;

/// Replaces each folder by the recordings in it, in order of rank and name.
pub(crate) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    highwater_files::folders::expand(paths, &Terminal)
}
