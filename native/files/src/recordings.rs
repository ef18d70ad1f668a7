//! From the names of files and folders to open recordings. Many files are read at once.

use crate::{Observer, folders, paths};
use anyhow::{Result, anyhow, ensure};
use highwater_core::facade::{self, OpenRecording};
use highwater_core::{Recording, import};
use rayon::prelude::*;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

/// Each thread holds a recording in memory, so their number is limited.
const MAX_THREADS: usize = 8;
/// Reading threads get as much stack as the main thread has.
pub const THREAD_STACK_BYTES: usize = 8 << 20;
/// A folder with more files than this is not read just to find that it holds several recordings.
const MAX_FILES_OF_ONE_RECORDING: usize = 16;

/// The files that are to be read.
pub struct Inputs<'a> {
    /// The named files, with each folder replaced by the recordings in it.
    pub paths: Vec<PathBuf>,
    named: &'a [PathBuf],
    options: &'a import::Options,
    observer: &'a dyn Observer,
}

/// Opens a file, or a folder that holds one recording or the files that join into one.
pub fn open_one(path: &Path, options: &import::Options, observer: &dyn Observer) -> Result<OpenRecording> {
    let named = [path.to_owned()];
    let inputs = Inputs::find(&named, options, observer)?;
    if inputs.paths.len() <= MAX_FILES_OF_ONE_RECORDING {
        let mut recordings = inputs.map(Ok)?;
        if recordings.len() == 1 {
            return Ok(recordings.remove(0));
        }
    }
    Err(several_recordings(path))
}

/// The error for a question about one recording that was asked of a folder with more.
pub fn several_recordings(folder: &Path) -> anyhow::Error {
    anyhow!("{}: this folder holds several recordings; name one", folder.display())
}

impl<'a> Inputs<'a> {
    pub fn find(named: &'a [PathBuf], options: &'a import::Options, observer: &'a dyn Observer) -> Result<Self> {
        Ok(Self { paths: folders::expand(named, observer)?, named, options, observer })
    }

    /// The files, in groups that must be read together because they may join.
    pub fn groups(&self) -> Vec<Vec<&Path>> {
        if let [only] = &self.paths[..] {
            return vec![vec![only]];
        }
        let names: Vec<String> = self.paths.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let formats: Vec<_> = self.paths.iter().map(|path| folders::format_of(path)?.ok()).collect();
        let paths_at = |positions: Vec<usize>| positions.iter().map(|position| &*self.paths[*position]).collect();
        facade::group_files(&names, &formats).into_iter().map(paths_at).collect()
    }

    /// Calls `work` on each recording, and returns the results in order. There is at least one.
    ///
    /// Only a few recordings are in memory at once, so a job of any number of ranks can be read.
    pub fn map<T: Send>(&self, work: impl Fn(OpenRecording) -> Result<T> + Sync) -> Result<Vec<T>> {
        let groups = self.groups();
        let is_only_group = groups.len() == 1;
        let work_on_group = |group: &[&Path]| -> Result<Vec<T>> {
            self.open_group(group, is_only_group)?.into_iter().map(&work).collect()
        };

        let mut results = Vec::new();
        if let [only] = &groups[..] {
            results = work_on_group(only)?;
        } else {
            for group_results in in_parallel(&groups, self.observer, work_on_group)? {
                results.extend(group_results?);
            }
        }
        ensure!(!results.is_empty(), "{}: nothing in the folder could be read", self.named[0].display());
        Ok(results)
    }

    /// A file that cannot be read is an error if it was named, and is skipped if it was only found in a folder.
    fn open_group(&self, group: &[&Path], is_only_group: bool) -> Result<Vec<OpenRecording>> {
        let mut recordings = Vec::new();
        for path in group {
            match self.read(path, is_only_group) {
                Ok(recording) => recordings.push(recording),
                Err(error) if self.named.iter().any(|named| named == path) => return Err(error),
                Err(error) => match error.downcast_ref() {
                    Some(import_error) => folders::report_skipped(&folders::in_brief(import_error), self.observer),
                    None => folders::report_skipped(&format!("{error:#}"), self.observer),
                },
            }
        }
        Ok(facade::join(recordings))
    }

    fn read(&self, path: &Path, is_only_group: bool) -> Result<Recording> {
        let reader = self.observer.watch_file(path, paths::reader(path)?, is_only_group);
        let name = path.to_string_lossy();
        if paths::can_be_read_twice(path) {
            return Ok(import::read_with_twin(&name, reader, paths::open(path)?, self.options)?);
        }
        Ok(import::read_with(&name, reader, self.options)?)
    }
}

/// Calls `work` on each group, on several threads.
fn in_parallel<T: Send>(
    groups: &[Vec<&Path>],
    observer: &dyn Observer,
    work: impl Fn(&[&Path]) -> T + Sync,
) -> Result<Vec<T>> {
    let count_one = observer.count_groups(groups.len());
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(wanted_threads().min(MAX_THREADS))
        .stack_size(THREAD_STACK_BYTES)
        .build()?;
    let work_and_count = |group: &Vec<&Path>| {
        let result = work(group);
        count_one();
        result
    };
    Ok(pool.install(|| groups.par_iter().with_max_len(1).map(work_and_count).collect()))
}

/// The size of rayon's global pool. Asking rayon would start that pool, whose threads would stay in a Python program.
fn wanted_threads() -> usize {
    let chosen = std::env::var("RAYON_NUM_THREADS").ok().and_then(|text| text.parse().ok());
    chosen.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
}
