//! Turns what a program's processes have saved into recordings, and decides which process comes first.

use super::disk;
use super::file_names::{FileNameTags, FileNames, RunPart};
use super::output_folder::OutputFolder;
use super::parts::Parts;
use crate::files;
use anyhow::{Result, ensure};
use highwater_core::capture::Notes;
use highwater_core::report::{Report, StepSource};
use highwater_core::{Recording, export};
use std::cmp::Reverse;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(crate) struct Outputs {
    pub(crate) folder: PathBuf,
    files: OutputFolder,
}

pub(crate) struct Written {
    path: PathBuf,
    urgency: Urgency,
}

/// Orders recordings by how much the user needs to see them. The fields are compared in order.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Urgency {
    ran_out_of_memory: bool,
    /// A parent that only loads the data may hold more memory than the child that trains on it.
    has_steps: bool,
    peak_bytes: Option<u64>,
}

/// One process's recordings, ready to be written. They are far smaller in this form than as a [`Recording`].
struct EncodedProcess {
    rank: Option<u32>,
    recordings: Vec<EncodedRecording>,
}

struct EncodedRecording {
    part: RunPart,
    bytes: Vec<u8>,
    urgency: Urgency,
}

impl Outputs {
    /// Checks the value of `-o`, and creates its folder.
    pub(crate) fn prepare(output: &Path, command: &[OsString]) -> Result<Self> {
        ensure!(
            !files::is_standard(output),
            "the recording cannot go to standard output, which the program uses. Give -o a file or a folder"
        );
        let is_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        let given_name = if is_folder { None } else { output.file_name().map(PathBuf::from) };
        let folder = if given_name.is_some() { output.with_file_name("") } else { output.to_owned() };
        let inputs = command.iter().map(PathBuf::from).collect();
        let files = OutputFolder::create(folder.clone(), FileNames { given_name }, inputs)?;
        Ok(Self { folder, files })
    }

    /// For files that are of no interest to the user.
    pub(crate) fn stop_announcing_files(&mut self) {
        self.files.announces_files = false;
    }

    /// Clears the way for this run. The user is told of what it has not replaced when this is dropped.
    pub(crate) fn move_earlier_recordings_aside(&mut self) {
        self.files.move_earlier_recordings_aside();
    }

    /// Writes what each process has saved so far. `has_exited` says whether the program has ended.
    pub(crate) fn write(&mut self, parts: &Parts, has_exited: bool) -> Result<Vec<Written>> {
        self.write_amended(parts, has_exited, |_, _| {})
    }

    /// Like [`Self::write`], but `amend` first gets each recording, with the notes of its process.
    pub(crate) fn write_amended(
        &mut self,
        parts: &Parts,
        has_exited: bool,
        amend: impl Fn(&mut Recording, &Notes),
    ) -> Result<Vec<Written>> {
        let mut processes = encode(parts, has_exited, amend)?;
        // The process that did the work gets its rank's plain name, whichever was started first.
        processes.sort_by_key(|process| (process.rank, Reverse(process.urgency())));

        let mut written = Vec::new();
        let mut process_counts: HashMap<Option<u32>, u32> = HashMap::new();
        for process in processes {
            let count = process_counts.entry(process.rank).or_default();
            *count += 1;
            let process_tags = FileNameTags { rank: process.rank, process_number: *count, ..FileNameTags::NONE };
            for recording in process.recordings {
                let tags = FileNameTags { part: recording.part, ..process_tags };
                let path = self.write_making_room(parts, tags, &recording.bytes)?;
                written.push(Written { path, urgency: recording.urgency });
            }
        }
        if !written.is_empty() {
            let paths: Vec<_> = written.iter().map(|written| written.path.as_path()).collect();
            self.files.delete_written_except(&paths);
        }
        Ok(written)
    }

    /// The parts have all been read by now, so on a full disk they can give way to the recording.
    fn write_making_room(&mut self, parts: &Parts, tags: FileNameTags, bytes: &[u8]) -> Result<PathBuf> {
        match self.files.write(tags, bytes) {
            Err(error) if disk::is_full_error(&error) && disk::is_same_disk(parts.path(), &self.folder) => {
                disk::empty_saved_files(parts);
                self.files.write(tags, bytes)
            }
            result => result,
        }
    }
}

fn encode(parts: &Parts, has_exited: bool, amend: impl Fn(&mut Recording, &Notes)) -> Result<Vec<EncodedProcess>> {
    let mut processes = Vec::new();
    for process in parts.processes()? {
        let Some(found) = process.recordings(has_exited) else { continue };
        let candidates = [
            (RunPart::Main, Some(found.latest)),
            (RunPart::EarlierFailure, found.earlier_failure),
            (RunPart::End, found.end),
        ];
        let mut recordings = Vec::new();
        for (part, recording) in candidates {
            let Some(mut recording) = recording else { continue };
            amend(&mut recording, &process.notes);
            let urgency = Urgency::of(&recording);
            recordings.push(EncodedRecording { part, bytes: export::highwater(&recording), urgency });
        }
        // A recording that stops early may show no steps, although its process took some.
        let has_steps = recordings.iter().any(|recording| recording.urgency.has_steps);
        for recording in &mut recordings {
            recording.urgency.has_steps = has_steps;
        }
        processes.push(EncodedProcess { rank: process.rank(), recordings });
    }
    Ok(processes)
}

/// The path of the recording that the user most needs to see.
pub(crate) fn most_urgent(written: Vec<Written>) -> Option<PathBuf> {
    // Among equals `max_by_key` takes the last, so the list is reversed for the lowest rank to win.
    written.into_iter().rev().max_by_key(|written| written.urgency).map(|written| written.path)
}

impl EncodedProcess {
    fn urgency(&self) -> Option<Urgency> {
        self.recordings.iter().map(|recording| recording.urgency).max()
    }
}

impl Urgency {
    fn of(recording: &Recording) -> Self {
        let report = Report::of(recording);
        let Some(device) = report.main_device() else { return Self::default() };
        let memory = &report.memory[device];
        // Allocations that merely repeat are no sign of work, since loading data repeats too.
        let step_source = memory.steps.as_ref().map(|steps| steps.source);
        Self {
            ran_out_of_memory: !memory.ooms.is_empty(),
            has_steps: matches!(step_source, Some(StepSource::Marks | StepSource::BackwardPasses)),
            peak_bytes: memory.peak.in_use(),
        }
    }
}
