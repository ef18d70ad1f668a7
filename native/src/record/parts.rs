//! The folder in which each process leaves its notes, its profiles and its allocator's history.

use crate::{files, folders, terminal};
use anyhow::{Context, Result};
use highwater_core::capture::{self, Notes};
use highwater_core::{Recording, import};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// It lies beside the output and not among temporary files, so that it is found if we are killed too.
pub(crate) struct Parts(tempfile::TempDir);

pub(crate) struct Process {
    folder: PathBuf,
    notes: Notes,
}

pub(crate) struct Recorded {
    pub(crate) last: Recording,
    /// The state at a failure that the last one no longer reaches back to.
    pub(crate) at_failure: Option<Recording>,
}

impl Parts {
    pub(crate) fn create(folder: &Path) -> Result<Self> {
        let made = tempfile::Builder::new().prefix("highwater-parts-").tempdir_in(folder);
        made.map(Self).with_context(|| files::unwritable(folder))
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    pub(crate) fn keep(self) -> PathBuf {
        self.0.keep()
    }

    pub(crate) fn has_hook_run(&self) -> bool {
        self.path().join("started").exists()
    }

    /// Asks every process for its present state.
    pub(crate) fn ask(&self) -> Result<()> {
        Ok(File::options().create(true).append(true).open(self.path().join("requests"))?.write_all(b".")?)
    }

    /// Whether one has written it since the last call.
    pub(crate) fn take_answer(&self) -> bool {
        fs::remove_file(self.path().join("answered")).is_ok()
    }

    /// In order of rank, then of starting. A job's launcher imports the framework too, and is left out.
    pub(crate) fn processes(&self) -> Result<Vec<Process>> {
        let folders = fs::read_dir(self.path())?.filter_map(|entry| Some(entry.ok()?.path()));
        let mut all: Vec<_> = folders
            .filter_map(|folder| {
                Some(Process { notes: notes(&folder, "last").or_else(|| notes(&folder, "oom"))?, folder })
            })
            .collect();
        if all.iter().any(|process| process.rank().is_some()) {
            all.retain(|process| process.rank().is_some());
        }
        all.sort_by_key(|process| (process.rank(), process.folder.as_os_str().len(), process.folder.clone()));
        Ok(all)
    }
}

fn notes(folder: &Path, state: &str) -> Option<Notes> {
    serde_json::from_slice(&fs::read(folder.join(state).with_extension("json")).ok()?).ok()
}

/// What is missing or empty belongs to a window that is still open, or to a process that did no work.
fn read(path: &Path) -> Option<Recording> {
    match import::read(&path.to_string_lossy(), File::open(path).ok()?) {
        Err(error) if matches!(error.cause, import::Cause::NoContent(_)) => None,
        read => read.inspect_err(|error| terminal::complain(&format!("passed over {error}"))).ok(),
    }
}

impl Process {
    pub(crate) fn rank(&self) -> Option<u32> {
        self.notes.rank
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.notes.warnings.values()
    }

    pub(crate) fn recorded(&self, has_exited: bool) -> Option<Recorded> {
        let at_failure = || self.assemble("oom", &notes(&self.folder, "oom")?).filter(capture::has_failure);
        let saved_at = |state| self.history(state).metadata().and_then(|it| it.modified()).ok();
        let latest = if saved_at("oom") > saved_at("last") { at_failure() } else { None };
        let mut last = latest.or_else(|| self.assemble("last", &self.notes))?;
        if has_exited && !self.notes.has_ended {
            capture::mark_unfinished(&mut last);
        }
        Some(Recorded { at_failure: (!capture::has_failure(&last)).then(at_failure).flatten(), last })
    }

    fn history(&self, state: &str) -> PathBuf {
        self.folder.join(state).with_extension("history")
    }

    fn assemble(&self, state: &str, notes: &Notes) -> Option<Recording> {
        let profiles = notes.windows.iter().filter_map(|window| {
            let paths = folders::expand(&[self.folder.join(&window.folder)]).ok()?;
            let joined = import::join(paths.iter().filter_map(|path| read(path)).collect());
            Some((window, joined.into_iter().find(|it| it.format() != highwater_core::Format::ExecutionTrace)?))
        });
        capture::assemble(notes, read(&self.history(state)), profiles)
    }
}
