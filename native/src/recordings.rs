//! From the names on the command line to recordings: folders are opened, and files that belong together are joined.

use crate::{files, terminal};
use anyhow::{Context, Result, ensure};
use highwater_core::{Format, Recording, import};
use std::fs::File;
use std::path::{Path, PathBuf};

/// TensorBoard's profiles are at `run/train/plugins/profile/date/host.xplane.pb`.
const MAX_DEPTH: usize = 8;

pub(crate) fn read(path: &Path, options: &import::Options) -> Result<Recording> {
    let (name, bytes) = (path.to_string_lossy(), path.metadata().ok().filter(|it| it.is_file()).map(|it| it.len()));
    Ok(import::read_with(&name, terminal::reading(&name, files::reader(path)?, bytes), options)?)
}

/// A file, or a folder that holds one recording or the files that join into one.
pub(crate) fn read_one(path: &Path, options: &import::Options) -> Result<Recording> {
    let named = [path.to_owned()];
    let paths = expand(&named)?;
    let mut all = read_all(&paths, &named, options);
    let first = all.next().with_context(|| format!("{}: nothing in the folder could be read", path.display()))??;
    ensure!(all.next().is_none(), "{}: this folder holds several recordings; name one", path.display());
    Ok(first)
}

/// `None` for a pipe, which could not be read again.
fn format_of(path: &Path) -> Option<Result<Format, import::ImportError>> {
    Some(import::format_of(&path.to_string_lossy(), File::open(Some(path).filter(|path| path.is_file())?).ok()?))
}

/// Puts the recordings in each folder in its place, by name. Whatever else is there is passed over.
pub(crate) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() || files::is_standard(path) {
            found.push(path.clone());
            continue;
        }
        let walk = walkdir::WalkDir::new(path).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
        let entries =
            walk.filter_entry(|entry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b"."));
        let mut known = Vec::new();
        for entry in entries {
            let path = entry?.into_path();
            match format_of(&path) {
                Some(Ok(format)) => known.push((path, format)),
                // It stands for a file that may well be a recording.
                Some(Err(error)) if error.cause.to_string().contains("Git LFS") => {
                    terminal::complain(&format!("passed over {error}"))
                }
                _ => {}
            }
        }
        // TensorFlow and JAX write each profile a second time, as a Chrome trace with less in it.
        let is_repeat = |path: &Path| {
            known.iter().any(|(other, format)| *format == Format::Xplane && other.parent() == path.parent())
        };
        let before = found.len();
        found.extend(
            known
                .iter()
                .filter(|(path, format)| *format != Format::Chrome || !is_repeat(path))
                .map(|(path, _)| path.clone()),
        );
        ensure!(found.len() > before, "{}: there is no recording in this folder", path.display());
    }
    Ok(found)
}

/// Those that may have a partner among the others, and the rest.
pub(crate) fn split_joinable(paths: &[PathBuf]) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let formats: Vec<_> = paths.iter().map(|path| (paths.len() > 1).then(|| format_of(path)?.ok()).flatten()).collect();
    let may_join = import::may_join(&formats);
    let part =
        |wanted| paths.iter().zip(&may_join).filter(|(_, it)| **it == wanted).map(|(path, _)| path.clone()).collect();
    (part(true), part(false))
}

/// In order. Only files that may join are in memory together, and those come where the first of them is named.
///
/// A file that was not `named`, but found in a folder, is passed over with a complaint if it cannot be read.
pub(crate) fn read_all<'a>(
    paths: &'a [PathBuf],
    named: &'a [PathBuf],
    options: &'a import::Options,
) -> impl Iterator<Item = Result<Recording>> + 'a {
    let read = |path: &PathBuf| match read(path, options) {
        Err(error) if !named.contains(path) => {
            terminal::complain(&format!("passed over {error:#}"));
            None
        }
        result => Some(result),
    };
    let ((joinable, _), mut is_pending) = (split_joinable(paths), true);
    paths.iter().flat_map(move |path| match joinable.contains(path) {
        false => Vec::from_iter(read(path)),
        true if !std::mem::take(&mut is_pending) => Vec::new(),
        true => match joinable.iter().filter_map(read).collect() {
            Ok(recordings) => import::join(recordings).into_iter().map(Ok).collect(),
            Err(error) => vec![Err(error)],
        },
    })
}
