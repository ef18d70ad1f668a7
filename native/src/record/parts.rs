//! The folder in which each process leaves its notes, its profiles and its allocator's history.
//!
//! The command and the hook also signal to each other through files in this folder.

use crate::{files, folders, terminal};
use anyhow::{Context, Result};
use highwater_core::capture::{self, Notes, SavedMemory};
use highwater_core::{Format, Recording, facade, import};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// The hook creates this file when Python starts.
const STARTED_FILE: &str = "started";
/// The command makes this file a byte longer to ask for the present state.
const REQUESTS_FILE: &str = "requests";
/// The hook creates this file when it has saved the state that was asked for.
const ANSWERED_FILE: &str = "answered";
/// The hook writes into this file why it would not let the program run.
const REFUSAL_FILE: &str = "refusal";

/// The folder lies beside the output and not among temporary files, so that the user finds it if the command is killed.
pub(crate) struct Parts {
    folder: tempfile::TempDir,
}

/// One process in which the hook has saved something.
pub(crate) struct RecordedProcess {
    folder: PathBuf,
    pub(super) notes: Notes,
}

pub(crate) struct ProcessRecordings {
    pub(crate) latest: Recording,
    /// The state at an out-of-memory error that `latest` does not reach back to.
    pub(crate) earlier_failure: Option<Recording>,
    /// The last part of the run, if `latest` stops soon after an early peak.
    pub(crate) end: Option<Recording>,
}

/// The hook keeps three states of a process, each as a file of notes and files of its memory.
#[derive(Clone, Copy)]
enum SavedState {
    Last,
    OutOfMemory,
    /// Soon after a GPU's peak, if its history was about to drop that.
    Peak,
}

impl SavedState {
    fn file_stem(self) -> &'static str {
        match self {
            Self::Last => "last",
            Self::OutOfMemory => "oom",
            Self::Peak => "peak",
        }
    }

    fn path(self, folder: &Path, extension: &str) -> PathBuf {
        folder.join(self.file_stem()).with_extension(extension)
    }

    fn read_notes(self, folder: &Path) -> Option<Notes> {
        serde_json::from_slice(&fs::read(self.path(folder, "json")).ok()?).ok()
    }

    fn read_memory(self, folder: &Path) -> SavedMemory {
        let blocks = fs::read(self.path(folder, "blocks")).ok().and_then(|json| serde_json::from_slice(&json).ok());
        SavedMemory { history: read_part(&self.path(folder, "history")), blocks }
    }
}

impl Parts {
    pub(crate) fn create(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("highwater-parts-")
            .tempdir_in(parent)
            .with_context(|| files::unwritable(parent))?;
        Ok(Self { folder })
    }

    pub(crate) fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Leaves the folder on disk, and returns its path.
    pub(crate) fn keep(self) -> PathBuf {
        self.folder.keep()
    }

    pub(crate) fn has_hook_run(&self) -> bool {
        self.path().join(STARTED_FILE).exists()
    }

    pub(crate) fn refusal(&self) -> Option<String> {
        fs::read_to_string(self.path().join(REFUSAL_FILE)).ok()
    }

    /// Asks every process to save its present state.
    pub(crate) fn ask(&self) -> Result<()> {
        let mut requests = File::options().create(true).append(true).open(self.path().join(REQUESTS_FILE))?;
        requests.write_all(b".")?;
        Ok(())
    }

    /// Whether a process has saved its state on request since the last call.
    pub(crate) fn take_answer(&self) -> bool {
        fs::remove_file(self.path().join(ANSWERED_FILE)).is_ok()
    }

    /// The processes in order of rank, and then of process id.
    pub(crate) fn processes(&self) -> Result<Vec<RecordedProcess>> {
        let entries = fs::read_dir(self.path())?.flatten();
        let mut processes: Vec<_> = entries.filter_map(|entry| RecordedProcess::open(entry.path())).collect();
        // A job's launcher imports the framework too. It is left out, as the one without a rank.
        if processes.iter().any(|process| process.rank().is_some()) {
            processes.retain(|process| process.rank().is_some());
        }
        // Each folder is named after a process id, so the shorter name is the lower number.
        processes.sort_by_key(|process| (process.rank(), process.folder.as_os_str().len(), process.folder.clone()));
        Ok(processes)
    }
}

impl RecordedProcess {
    fn open(folder: PathBuf) -> Option<Self> {
        let notes = SavedState::Last.read_notes(&folder).or_else(|| SavedState::OutOfMemory.read_notes(&folder))?;
        Some(Self { folder, notes })
    }

    pub(crate) fn rank(&self) -> Option<u32> {
        self.notes.rank
    }

    pub(crate) fn warnings(&self) -> impl Iterator<Item = &String> {
        self.notes.warnings.values()
    }

    /// `None` if the process did no work. `has_exited` says whether the program has ended.
    pub(crate) fn recordings(&self, has_exited: bool) -> Option<ProcessRecordings> {
        let mut latest = self.latest_recording()?;
        if has_exited && !self.notes.has_ended {
            capture::mark_unfinished(&mut latest);
        }
        let earlier_failure = if capture::has_failure(&latest) { None } else { self.failure_recording() };
        if !capture::has_whole_peak(&latest)
            && !facade::has_fatal_failure(&latest)
            && let Some(around_peak) = self.peak_recording()
        {
            return Some(ProcessRecordings { latest: around_peak, earlier_failure, end: Some(latest) });
        }
        Some(ProcessRecordings { latest, earlier_failure, end: None })
    }

    fn peak_recording(&self) -> Option<Recording> {
        let notes = SavedState::Peak.read_notes(&self.folder)?;
        let mut recording = self.assemble(SavedState::Peak, &notes).filter(capture::has_whole_peak)?;
        capture::mark_around_peak(&mut recording, &self.notes);
        Some(recording)
    }

    fn latest_recording(&self) -> Option<Recording> {
        // A process that was killed soon after it ran out of memory has saved nothing since.
        if self.saved_at(SavedState::OutOfMemory) > self.saved_at(SavedState::Last)
            && let Some(recording) = self.failure_recording()
        {
            return Some(recording);
        }
        self.assemble(SavedState::Last, &self.notes)
    }

    fn failure_recording(&self) -> Option<Recording> {
        let notes = SavedState::OutOfMemory.read_notes(&self.folder)?;
        self.assemble(SavedState::OutOfMemory, &notes).filter(capture::has_failure)
    }

    fn saved_at(&self, state: SavedState) -> Option<SystemTime> {
        state.path(&self.folder, "json").metadata().ok()?.modified().ok()
    }

    fn assemble(&self, state: SavedState, notes: &Notes) -> Option<Recording> {
        // A window may have been opened, closed or deleted since the state was saved.
        let profiles = self.notes.windows.iter().filter_map(|window| {
            let profile = read_profile(self.folder.join(&window.folder))?;
            Some((window, profile))
        });
        capture::assemble(notes, state.read_memory(&self.folder), profiles)
    }
}

/// The recording of a region, of the files that the hook has left in this folder.
pub(crate) fn region_recording(folder: &Path) -> Result<Recording> {
    let process = RecordedProcess::open(folder.to_owned()).context("the region's temporary files cannot be read")?;
    let has_exited = true;
    Ok(match process.recordings(has_exited) {
        Some(recordings) => recordings.latest,
        None => capture::empty_region(&process.notes),
    })
}

/// Joins the files of one profiler window. An Execution Trace that joins no profile is of no use.
fn read_profile(window_folder: PathBuf) -> Option<Recording> {
    let paths = folders::expand(&[window_folder]).ok()?;
    let recordings = paths.iter().filter_map(|path| read_part(path)).collect();
    import::join(recordings).into_iter().find(|recording| recording.format() != Format::ExecutionTrace)
}

/// A missing or empty file is no error: it belongs to a window that is still open, or to a process that did no work.
fn read_part(path: &Path) -> Option<Recording> {
    let file = File::open(path).ok()?;
    match import::read(&path.to_string_lossy(), file) {
        Ok(recording) => Some(recording),
        Err(error) if matches!(error.cause, import::Cause::NoContent(_)) => None,
        Err(error) => {
            terminal::complain(&format!("passed over {error}"));
            None
        }
    }
}
