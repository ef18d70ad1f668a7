//! Finds the recordings in a folder.

use crate::{files, terminal};
use anyhow::{Result, ensure};
use highwater_core::Format;
use highwater_core::import::{self, Cause, ImportError};
use std::collections::HashSet;
use std::fs::File;
use std::path::{Path, PathBuf};

/// TensorBoard's profiles are at `run/train/plugins/profile/date/host.xplane.pb`.
const MAX_DEPTH: usize = 8;

/// `None` for a pipe, which could not be read again.
pub(crate) fn format_of(path: &Path) -> Option<Result<Format, ImportError>> {
    Some(import::format_of(&path.to_string_lossy(), File::open(Some(path).filter(|path| path.is_file())?).ok()?))
}

pub(crate) fn rank_of(path: &Path) -> Option<u32> {
    import::rank_in_name(&path.to_string_lossy())
}

/// A folder may hold hundreds of stray files, so the formats that we do read are not listed for each.
pub(crate) fn in_brief(error: &ImportError) -> String {
    match &error.cause {
        Cause::Unsupported(what) => format!("{}: this is {what}", error.file),
        _ => error.to_string(),
    }
}

/// Puts the recordings in each folder in its place, by rank and name. Whatever else is there is passed over.
pub(crate) fn expand(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for path in paths {
        if path.is_dir() && !files::is_standard(path) {
            found.extend(recordings_in(path)?);
        } else {
            found.push(path.clone());
        }
    }
    Ok(found)
}

fn recordings_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let walk = walkdir::WalkDir::new(folder).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    let visible = walk.filter_entry(|it| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b"."));
    let (mut known, mut others) = (Vec::new(), Vec::new());
    for entry in visible {
        let Ok(entry) = entry.inspect_err(|error| terminal::complain(&format!("passed over: {error}"))) else {
            continue;
        };
        match format_of(entry.path()) {
            Some(Ok(format)) => known.push((entry.into_path(), format)),
            Some(Err(error)) => others.push((entry.into_path(), in_brief(&error))),
            None if entry.file_type().is_dir() => {}
            None => others.push((entry.path().to_owned(), format!("{}: cannot be opened", entry.path().display()))),
        }
    }
    // One that is named like the recordings beside it, or stands for a file in Git LFS, was meant to be one too.
    let patterns: HashSet<_> = known.iter().map(|(path, _)| pattern_of(path)).collect();
    for (_, error) in
        others.iter().filter(|(path, error)| patterns.contains(&pattern_of(path)) || error.contains("Git LFS"))
    {
        terminal::complain(&format!("passed over {error}"));
    }
    // TensorFlow and JAX write each profile a second time, as a Chrome trace with less in it.
    let xplanes = known.iter().filter(|(_, format)| *format == Format::Xplane);
    let with_xplane: HashSet<_> = xplanes.map(|(path, _)| path.parent()).collect();
    let unique =
        known.iter().filter(|(path, format)| *format != Format::Chrome || !with_xplane.contains(&path.parent()));
    let mut paths: Vec<_> = unique.map(|(path, _)| path.clone()).collect();
    paths.sort_by_cached_key(|path| rank_of(path));
    ensure!(!paths.is_empty(), "{}: there is no recording in this folder", folder.display());
    Ok(paths)
}

/// What the files of a job's ranks have in common. The rest of a name may hold a host's name, or a time.
fn pattern_of(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next().unwrap_or_default();
    let pattern = path.with_file_name(ending);
    pattern.to_string_lossy().replace(|character: char| character.is_ascii_digit(), "")
}
