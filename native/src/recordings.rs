//! From the names on the command line to recordings: files that belong together are joined, and many are read at once.

use crate::{files, folders, terminal};
use anyhow::{Result, ensure};
use highwater_core::{Recording, import};
use rayon::prelude::*;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Each holds a recording in memory.
const MAX_THREADS: usize = 8;
/// A folder with more files is not read just to find that it holds more than one recording.
const MAX_STRAYS: usize = 16;

pub(crate) struct Inputs<'a> {
    /// With each folder's recordings in its place.
    pub(crate) paths: Vec<PathBuf>,
    named: &'a [PathBuf],
    options: &'a import::Options,
}

/// A file, or a folder that holds one recording or the files that join into one.
pub(crate) fn read_one(path: &Path, options: &import::Options) -> Result<Recording> {
    let named = [path.to_owned()];
    let (inputs, several) = (Inputs::find(&named, options)?, "this folder holds several recordings; name one");
    ensure!(inputs.paths.len() <= MAX_STRAYS, "{}: {several}", path.display());
    let mut all = inputs.map(Ok)?;
    ensure!(all.len() == 1, "{}: {several}", path.display());
    Ok(all.remove(0))
}

impl<'a> Inputs<'a> {
    pub(crate) fn find(named: &'a [PathBuf], options: &'a import::Options) -> Result<Self> {
        Ok(Self { paths: folders::expand(named)?, named, options })
    }

    /// Files that may join come together, where the first of them is: rank by rank, if all their names tell one.
    pub(crate) fn groups(&self) -> Vec<Vec<&Path>> {
        let format = |path: &PathBuf| (self.paths.len() > 1).then(|| folders::format_of(path)?.ok()).flatten();
        let may_join = import::may_join(&Vec::from_iter(self.paths.iter().map(format)));
        let paths = || self.paths.iter().map(PathBuf::as_path).zip(&may_join);
        let are_ranked = paths().all(|(path, may_join)| !may_join || folders::rank_of(path).is_some());
        let (mut groups, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
        for (path, may_join) in paths() {
            let rank = folders::rank_of(path).filter(|_| are_ranked);
            let place = if *may_join { *places.entry(rank).or_insert(groups.len()) } else { groups.len() };
            groups.resize_with(groups.len().max(place + 1), Vec::new);
            groups[place].push(path);
        }
        groups
    }

    /// What `work` makes of each recording, in order. Only a few are in memory at once, and there is at least one.
    pub(crate) fn map<T: Send>(&self, work: impl Fn(Recording) -> Result<T> + Sync) -> Result<Vec<T>> {
        let groups = self.groups();
        let of_group = |group: &[&Path]| -> Result<Vec<T>> {
            let read = group.iter().filter_map(|path| self.read(path, groups.len() == 1).transpose());
            import::join(read.collect::<Result<_>>()?).into_iter().map(&work).collect()
        };
        let results: Vec<_> = if let [only] = &groups[..] {
            vec![of_group(only)]
        } else {
            let (progress, threads) =
                (terminal::progress("Reading", groups.len() as u64), rayon::current_num_threads());
            let pool =
                rayon::ThreadPoolBuilder::new().num_threads(threads.min(MAX_THREADS)).stack_size(8 << 20).build()?;
            pool.install(|| {
                groups.par_iter().with_max_len(1).map(|it| of_group(it)).inspect(|_| progress.inc(1)).collect()
            })
        };
        let all: Vec<T> = results.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().collect();
        ensure!(!all.is_empty(), "{}: nothing in the folder could be read", self.named[0].display());
        Ok(all)
    }

    /// A file that was not named, but found in a folder, is passed over with a complaint if it cannot be read.
    fn read(&self, path: &Path, shows_progress: bool) -> Result<Option<Recording>> {
        let (name, bytes) = (path.to_string_lossy(), path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()));
        let read = files::reader(path).and_then(|reader| {
            let reader = if shows_progress { Box::new(terminal::reading(&name, reader, bytes)) } else { reader };
            Ok(import::read_with(&name, reader, self.options)?)
        });
        match read {
            Err(error) if !self.named.iter().any(|named| named == path) => {
                let why = error.downcast_ref().map_or_else(|| format!("{error:#}"), folders::in_brief);
                terminal::complain(&format!("passed over {why}"));
                Ok(None)
            }
            read => read.map(Some),
        }
    }
}
