//! Puts a run's files into their folder, so that no earlier recording passes as one of them and no other file is lost.
//!
//! Several commands may use the folder at once, as the nodes of a job do, and not every shared file system has locks.
//! So a command replaces only a file that it found at its start, or that it wrote itself.

use super::file_names::{FileNameTags, FileNames};
use crate::{files, folders, terminal};
use anyhow::{Context, Result};
use highwater::whole_file;
use highwater_core::Format;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// Earlier recordings are moved into this folder. It is hidden, so that `report FOLDER` passes over it.
const EARLIER_FOLDER: &str = ".highwater-earlier";
/// A message names at most this many files.
const MAX_NAMED_FILES: usize = 4;

/// When this is dropped, it tells the user of the earlier recordings that the run has not replaced.
pub(super) struct OutputFolder {
    path: PathBuf,
    names: FileNames,
    /// The program's command line, which is never overwritten, so that `-o train.py` costs nobody their script.
    inputs: Vec<PathBuf>,
    /// Where the earlier recordings that were moved aside are now.
    moved: Vec<PathBuf>,
    /// The earlier recordings and empty files that are still in their places.
    left_in_place: BTreeMap<PathBuf, FileVersion>,
    written: BTreeMap<PathBuf, FileVersion>,
    /// Whether the user is told of each file that is written.
    pub(super) announces_files: bool,
}

/// Changes whenever a file is written or replaced.
#[derive(PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    modified: SystemTime,
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self { inode: metadata.ino(), modified: metadata.modified().ok()? })
    }

    fn is_at(&self, path: &Path) -> bool {
        Self::of(path).as_ref() == Some(self)
    }
}

impl OutputFolder {
    pub(super) fn create(path: PathBuf, names: FileNames, inputs: Vec<PathBuf>) -> Result<Self> {
        let main_path = path.join(names.name(FileNameTags::NONE));
        files::check_not_input(&main_path, &inputs)?;
        fs::create_dir_all(&path).with_context(|| files::unwritable(&path))?;
        Ok(Self {
            path,
            names,
            inputs,
            moved: Vec::new(),
            left_in_place: BTreeMap::new(),
            written: BTreeMap::new(),
            announces_files: true,
        })
    }

    /// This is done before the program starts, so that nothing old is left even if this command is killed.
    pub(super) fn move_earlier_recordings_aside(&mut self) {
        let Ok(entries) = fs::read_dir(self.path.join(".")) else { return };
        for entry in entries.flatten() {
            let Some(tags) = self.names.tags_of(&entry.file_name()) else { continue };
            let path = self.path.join(entry.file_name());
            let Some(version) = FileVersion::of(&path) else { continue };
            // The user has asked for the file of the main name to be replaced, whatever it holds.
            let has_main_name = path == self.path.join(self.names.name(FileNameTags::NONE));
            let is_earlier_output = is_recording(&path) || (has_main_name && path.is_file() && !is_empty(&path));
            if !(is_earlier_output || is_empty(&path)) || files::check_not_input(&path, &self.inputs).is_err() {
                continue;
            }

            // A link stays, because the user wants the file that it points to written.
            let should_move = is_earlier_output && !path.is_symlink() && !belongs_to_another_command(tags.rank);
            if should_move && self.move_aside(&path).is_ok() {
                self.moved.push(self.earlier_path(&path));
            } else {
                self.left_in_place.insert(path, version);
            }
        }
        self.moved.sort();
    }

    fn move_aside(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(self.path.join(EARLIER_FOLDER))?;
        fs::rename(path, self.earlier_path(path))
    }

    fn earlier_path(&self, path: &Path) -> PathBuf {
        self.path.join(EARLIER_FOLDER).join(path.file_name().unwrap_or_default())
    }

    /// Writes a recording, under another name if its own is taken. Returns the path.
    pub(super) fn write(&mut self, mut tags: FileNameTags, bytes: &[u8]) -> Result<PathBuf> {
        let usual_path = self.path.join(self.names.name(tags));
        let mut path = usual_path.clone();
        while !self.write_unless_taken(&path, bytes).with_context(|| files::unwritable(&path))? {
            tags.command_number += 1;
            path = self.path.join(self.names.name(tags));
        }
        if let Some(version) = FileVersion::of(&path) {
            self.written.insert(path.clone(), version);
        }
        // The new recording replaces the earlier one of its name, whichever command moved that aside.
        let _ = fs::remove_file(self.earlier_path(&path));

        if path != usual_path {
            terminal::complain(&format!("{} is not from this command, so it was left alone", usual_path.display()));
        }
        if self.announces_files {
            terminal::complain(&format!("wrote {}", path.display()));
        }
        Ok(path)
    }

    fn write_unless_taken(&self, path: &Path, bytes: &[u8]) -> io::Result<bool> {
        let known_version = self.written.get(path).or(self.left_in_place.get(path));
        let is_known = known_version.is_some_and(|version| version.is_at(path));
        let is_device_or_loose_link = !path.is_file() && path.symlink_metadata().is_ok();
        if is_known || is_device_or_loose_link {
            whole_file::replace(path, bytes)?;
            return Ok(true);
        }
        if path.exists() {
            return Ok(false);
        }

        let draft = tempfile::Builder::new().make_in(&self.path, |path| File::create_new(path))?.into_temp_path();
        whole_file::replace(&draft, bytes)?;
        match draft.persist_noclobber(path) {
            Ok(()) => Ok(true),
            Err(failure) if failure.error.kind() == ErrorKind::AlreadyExists => Ok(false),
            // Some file systems can only rename over whatever is there.
            Err(failure) => Ok(failure.path.persist(path).map(|()| true)?),
        }
    }

    /// Deletes what this command wrote on an earlier request, and has not just written again.
    pub(super) fn delete_written_except(&mut self, latest: &[&Path]) {
        for (path, version) in &self.written {
            if !latest.contains(&path.as_path()) && version.is_at(path) && path.is_file() {
                let _ = fs::remove_file(path);
            }
        }
    }
}

impl Drop for OutputFolder {
    fn drop(&mut self) {
        let earlier_folder = self.path.join(EARLIER_FOLDER);
        // This fails unless the folder is empty.
        let _ = fs::remove_dir(&earlier_folder);

        let moved: Vec<_> = self.moved.iter().filter(|path| path.exists()).collect();
        if !moved.is_empty() {
            let names = list_names(&moved);
            terminal::complain(&format!("moved an earlier run's {names} to {}", earlier_folder.display()));
        }
        let unchanged = self.left_in_place.iter().filter(|(path, version)| version.is_at(path) && !is_empty(path));
        let left: Vec<_> = unchanged.map(|(path, _)| path).collect();
        if !left.is_empty() {
            terminal::complain(&format!("an earlier command wrote {}, not this one", list_names(&left)));
        }
    }
}

/// A launcher that starts one command for each rank says so in the environment, and those commands start at any time.
fn belongs_to_another_command(rank: Option<u32>) -> bool {
    let number_in = |variable| std::env::var(variable).ok()?.parse::<u32>().ok();
    let (Some(rank), Some(own_rank)) = (rank, number_in("RANK")) else { return false };
    rank != own_rank && number_in("WORLD_SIZE").is_none_or(|world_size| rank < world_size)
}

fn is_recording(path: &Path) -> bool {
    matches!(folders::format_of(path), Some(Ok(Format::Highwater)))
}

fn is_empty(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
}

fn list_names(paths: &[&PathBuf]) -> String {
    let named = paths.iter().take(MAX_NAMED_FILES).map(|path| path.file_name().unwrap_or_default().to_string_lossy());
    let names = named.collect::<Vec<_>>().join(", ");
    match paths.len().saturating_sub(MAX_NAMED_FILES) {
        0 => names,
        others => format!("{names} and {others} more"),
    }
}
