//! Finds the recordings in a folder.

use crate::{Observer, paths};
use anyhow::{Result, ensure};
use highwater_core::Format;
use highwater_core::import::{self, Cause, ImportError};
use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use walkdir::{DirEntry, WalkDir};

/// TensorBoard's profiles are at `run/train/plugins/profile/date/host.xplane.pb`.
const MAX_DEPTH: usize = 8;
/// How a file begins that Git LFS has left in place of the real one.
const LFS_POINTER_START: &[u8] = b"version https://git-lfs";

/// Returns `None` for a file that cannot be opened, and for a pipe, which could not be read a second time.
pub fn format_of(path: &Path) -> Option<Result<Format, ImportError>> {
    if !path.is_file() {
        return None;
    }
    let file = File::open(path).ok()?;
    Some(import::format_of(&path.to_string_lossy(), file))
}

/// A shorter form of the error. A folder may hold hundreds of stray files, so the known formats are not listed for each.
pub(crate) fn in_brief(error: &ImportError) -> String {
    match &error.cause {
        Cause::Unsupported(what) => format!("{}: this is {what}", error.file),
        _ => error.to_string(),
    }
}

/// `reason` begins with the file's name.
pub(crate) fn report_skipped(reason: &str, observer: &dyn Observer) {
    observer.warn(&format!("passed over {reason}"));
}

/// Replaces each folder by the recordings in it, in order of rank and name.
pub fn expand(named: &[PathBuf], observer: &dyn Observer) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in named {
        if path.is_dir() && !paths::is_standard(path) {
            found.extend(recordings_in(path, observer)?);
        } else {
            found.push(path.clone());
        }
    }
    Ok(found)
}

fn recordings_in(folder: &Path, observer: &dyn Observer) -> Result<Vec<PathBuf>> {
    let contents = FolderContents::of(folder, observer);
    contents.report_damaged_recordings(observer);
    let mut paths = contents.recordings_without_duplicates();
    paths.sort_by_cached_key(|path| import::rank_in_name(&path.to_string_lossy()));
    ensure!(!paths.is_empty(), "{}: there is no recording in this folder", folder.display());
    Ok(paths)
}

#[derive(Default)]
struct FolderContents {
    recordings: Vec<FoundRecording>,
    other_files: Vec<UnreadableFile>,
}

struct FoundRecording {
    path: PathBuf,
    format: Format,
}

struct UnreadableFile {
    path: PathBuf,
    reason: String,
}

impl FolderContents {
    fn of(folder: &Path, observer: &dyn Observer) -> Self {
        let walk = WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name();
        let mut contents = Self::default();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => contents.add_file(entry.into_path()),
                Err(error) => observer.warn(&format!("passed over: {error}")),
            }
        }
        contents
    }

    fn add_file(&mut self, path: PathBuf) {
        match format_of(&path) {
            Some(Ok(format)) => self.recordings.push(FoundRecording { path, format }),
            Some(Err(error)) => self.other_files.push(UnreadableFile { path, reason: in_brief(&error) }),
            None => {
                let reason = format!("{}: cannot be opened", path.display());
                self.other_files.push(UnreadableFile { path, reason });
            }
        }
    }

    /// Names the files that were meant to be recordings. Logs, checkpoints and the like are skipped in silence.
    fn report_damaged_recordings(&self, observer: &dyn Observer) {
        // A saved model has other .pb files beside it, such as its fingerprint.
        let recordings = self.recordings.iter().filter(|found| found.format != Format::TensorflowSavedModel);
        let patterns: HashSet<String> = recordings.map(|found| name_pattern(&found.path)).collect();
        for file in &self.other_files {
            if patterns.contains(&name_pattern(&file.path)) || is_lfs_pointer(&file.path) {
                report_skipped(&file.reason, observer);
            }
        }
    }

    /// TensorFlow and JAX write each profile a second time, as a Chrome trace with less in it.
    fn recordings_without_duplicates(&self) -> Vec<PathBuf> {
        let xplanes = self.recordings.iter().filter(|found| found.format == Format::Xplane);
        let folders_with_xplane: HashSet<_> = xplanes.map(|found| found.path.parent()).collect();
        let mut paths = Vec::new();
        for FoundRecording { path, format } in &self.recordings {
            let is_duplicate = *format == Format::Chrome && folders_with_xplane.contains(&path.parent());
            if !is_duplicate {
                paths.push(path.clone());
            }
        }
        paths
    }
}

/// The folder that the user named is searched whatever its name.
fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

fn is_lfs_pointer(path: &Path) -> bool {
    let mut start = [0; LFS_POINTER_START.len()];
    // Opening a pipe would wait for a writer.
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == LFS_POINTER_START
}

/// What the files of a job's ranks have in common: their folder and extension, without digits. The rest of a name may
/// hold a host's name, or a time.
fn name_pattern(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let uncompressed_name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let extension = uncompressed_name.rsplit('.').next().unwrap_or_default();
    path.with_file_name(extension).to_string_lossy().replace(|character: char| character.is_ascii_digit(), "")
}
