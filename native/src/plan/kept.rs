//! The folder in which a plan's trials are recorded, and from which `-o` keeps them.

use crate::{files, recordings};
use anyhow::{Context, Result, ensure};
use highwater_core::export;
use highwater_core::plan::Plan;
use std::fs;
use std::path::{Path, PathBuf};

/// The name of the recording that holds the plan itself.
const PLAN_FILE: &str = "plan.highwater";

/// The trials are recorded among temporary files, so that a plan that fails leaves nothing behind.
pub(crate) struct TrialFolder {
    scratch: tempfile::TempDir,
    output: Option<PathBuf>,
}

impl TrialFolder {
    pub(crate) fn create(output: Option<&Path>) -> Result<Self> {
        if let Some(output) = output {
            ensure!(!files::is_standard(output), "the trials cannot go to standard output. Give -o a folder");
            fs::create_dir_all(output).with_context(|| files::unwritable(output))?;
            tempfile::tempfile_in(output).with_context(|| files::unwritable(output))?;
        }
        let scratch = tempfile::Builder::new().prefix("highwater-plan-").tempdir();
        let scratch = scratch.with_context(|| files::unwritable(&std::env::temp_dir()))?;
        Ok(Self { scratch, output: output.map(Path::to_owned) })
    }

    /// The path for a trial's recording. Its name is made of the trial's label, as in `checkpoint-all-24-blocks`.
    pub(super) fn path_for(&self, label: &str) -> PathBuf {
        let words = label.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        self.scratch.path().join(words.collect::<Vec<_>>().join("-").to_lowercase() + ".highwater")
    }

    /// Copies the options' recordings to the output, and has the plan name them there. Without an output it names none.
    /// Returns the path of the recording that holds the plan.
    pub(crate) fn keep(&self, plan: &mut Plan) -> Result<Option<PathBuf>> {
        let current = plan.current.file.clone();
        for option in plan.options.iter_mut().chain([&mut plan.current]) {
            let (Some(output), Some(file)) = (&self.output, option.file.take()) else { continue };
            if Some(&file) == current.as_ref() {
                option.file = Some(PLAN_FILE.to_owned());
            } else if let Some(name) = Path::new(&file).file_name() {
                files::write_output(&output.join(name), &files::read_bytes(Path::new(&file))?, &[])?;
                option.file = Some(name.to_string_lossy().into_owned());
            }
        }

        let (Some(output), Some(current)) = (&self.output, current) else { return Ok(None) };
        let mut recording = recordings::open_one(Path::new(&current), &Default::default())?.into_recording();
        plan.attach_to(&mut recording);
        let path = output.join(PLAN_FILE);
        files::write_output(&path, &export::highwater(&recording), &[])?;
        Ok(Some(path))
    }
}
