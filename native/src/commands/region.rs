//! The command's part in `highwater.record()`. Only the Python package of the same release calls it.

use super::CommandOutcome;
use crate::files;
use crate::record::{self, Hook};
use anyhow::{Context, Result};
use highwater_core::export;
use std::fs;
use std::path::PathBuf;

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    /// Write the hook into a folder
    Unpack { folder: PathBuf },
    /// Make a recording of the files that the hook has left in a folder
    Assemble { folder: PathBuf, output: PathBuf },
}

pub(super) fn run(task: &Task) -> Result<CommandOutcome> {
    match task {
        Task::Unpack { folder } => Hook::write_into(folder).with_context(|| files::unwritable(folder))?,
        Task::Assemble { folder, output } => {
            let bytes = export::highwater(&record::region_recording(folder)?);
            fs::write(output, bytes).with_context(|| files::unwritable(output))?;
        }
    }
    Ok(CommandOutcome::Done)
}
