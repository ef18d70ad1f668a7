//! Names and writes the recordings of a program's processes.

use super::parts::{Parts, Recorded};
use crate::{files, terminal};
use anyhow::{Context, Result, ensure};
use highwater_core::export;
use highwater_core::report::Report;
use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub(crate) struct Outputs {
    pub(crate) folder: PathBuf,
    /// The file's name, unless the user named only the folder.
    name: Option<PathBuf>,
    /// The command's own arguments, so that `-o train.py` costs nobody their script.
    inputs: Vec<PathBuf>,
}

pub(crate) struct Written {
    pub(crate) path: PathBuf,
    /// Whether it ran out, and its peak.
    pub(crate) urgency: Option<(bool, Option<u64>)>,
}

impl Outputs {
    pub(crate) fn prepare(output: &Path, command: &[OsString]) -> Result<Self> {
        ensure!(!files::is_standard(output), "standard output is the program's, so -o needs a file or a folder");
        let inputs: Vec<_> = command.iter().map(PathBuf::from).collect();
        files::check_not_input(output, &inputs)?;
        let is_folder = output.is_dir() || output.as_os_str().as_encoded_bytes().ends_with(b"/");
        let name = output.file_name().filter(|_| !is_folder).map(PathBuf::from);
        let folder = if name.is_some() { output.with_file_name("") } else { output.to_owned() };
        std::fs::create_dir_all(&folder).with_context(|| files::unwritable(&folder))?;
        Ok(Self { folder, name, inputs })
    }

    /// The marks go before the name's ending.
    fn path(&self, marks: &[String]) -> PathBuf {
        let ending = self.name.as_ref().map_or(Some("highwater".as_ref()), |name| name.extension());
        let stem = self.name.as_ref().and_then(|name| name.file_stem());
        let stem = stem.or((!marks.iter().any(|mark| mark.starts_with("rank"))).then_some("recording".as_ref()));
        let pieces: Vec<_> = stem.into_iter().chain(marks.iter().map(AsRef::as_ref)).chain(ending).collect();
        self.folder.join(pieces.join(".".as_ref()))
    }

    pub(crate) fn write(&self, parts: &Parts, has_exited: bool) -> Result<Vec<Written>> {
        let (mut written, mut seen) = (Vec::new(), HashMap::<_, u32>::new());
        for process in parts.processes()? {
            let Some(Recorded { last, at_failure }) = process.recorded(has_exited) else { continue };
            let count = *seen.entry(process.rank()).and_modify(|count| *count += 1).or_insert(1);
            let rank = process.rank().map(|rank| format!("rank{rank}"));
            let marks: Vec<_> = rank.into_iter().chain((count > 1).then(|| format!("process{count}"))).collect();
            let at_failure = at_failure.map(|recording| (recording, [&marks[..], &["oom".to_owned()]].concat()));
            for (recording, marks) in [(last, marks)].into_iter().chain(at_failure) {
                let (path, report) = (self.path(&marks), Report::of(&recording));
                files::write_output(&path, &export::highwater(&recording), &self.inputs)?;
                terminal::complain(&format!("wrote {}", path.display()));
                let memory = report.main_device().map(|device| &report.memory[device]);
                written.push(Written { path, urgency: memory.map(|it| (!it.ooms.is_empty(), it.peak.in_use())) });
            }
        }
        Ok(written)
    }
}
