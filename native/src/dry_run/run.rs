//! One dry run, from starting the program to the recordings that it leaves.

use super::environment::VirtualGpu;
use crate::record::{self, Hook, Outputs, Parts};
use anyhow::{Result, bail};
use highwater_core::capture::{self, DryRunSetup};
use highwater_core::cards::Card;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

pub(crate) struct DryRunRequest<'a> {
    pub(crate) card: &'static Card,
    /// Replaces the card's size.
    pub(crate) capacity_bytes: Option<u64>,
    pub(crate) gpus: u32,
    /// `None` runs the program to its end.
    pub(crate) max_steps: Option<u32>,
    pub(crate) command: &'a [OsString],
    pub(crate) output: &'a Path,
}

/// Runs the program in the foreground, and returns the path of the recording that matters most. With
/// `redirects_stdout`, the program's standard output goes to standard error, to keep ours for JSON.
pub(crate) fn run(request: &DryRunRequest, redirects_stdout: bool) -> Result<PathBuf> {
    let (prepared, mut command) = PreparedRun::new(request)?;
    if redirects_stdout {
        command.stdout(std::io::stderr());
    }
    prepared.finish(record::run(&mut command, |_| {})?)
}

/// What must stay on disk while the program runs.
pub(crate) struct PreparedRun<'a> {
    request: &'a DryRunRequest<'a>,
    parts: Parts,
    gpu: VirtualGpu,
    _hook: Hook,
    outputs: Outputs,
}

impl<'a> PreparedRun<'a> {
    /// Also returns the command that starts the program.
    pub(crate) fn new(request: &'a DryRunRequest) -> Result<(Self, Command)> {
        let mut outputs = Outputs::prepare(request.output, request.command)?;
        let hook = Hook::unpack()?;
        let gpu = VirtualGpu::unpack()?;
        let parts = Parts::create(&outputs.folder)?;

        let mut command = Command::new(&request.command[0]);
        command.args(&request.command[1..]);
        hook.add_to(&mut command, parts.path())?;
        gpu.add_to(&mut command, request)?;
        outputs.move_earlier_recordings_aside();
        record::prepare_disk_full_mark(&parts)?;
        Ok((Self { request, parts, gpu, _hook: hook, outputs }, command))
    }

    /// Like [`Self::finish`], but does not tell the user which files it writes.
    pub(crate) fn finish_quietly(mut self, status: ExitStatus) -> Result<PathBuf> {
        self.outputs.stop_announcing_files();
        self.finish(status)
    }

    /// Writes the recordings of a program that has ended, and returns the path of the one that matters most.
    fn finish(mut self, status: ExitStatus) -> Result<PathBuf> {
        if let Some(reason) = self.parts.refusal() {
            bail!("{reason}");
        }
        if record::were_deleted(&self.parts) {
            bail!(
                "the disk is full, so the dry run could not be saved. Free some space, or give -o a folder elsewhere"
            );
        }

        let unsupported_calls = self.gpu.unsupported_calls();
        let setup = DryRunSetup {
            card: self.request.card,
            has_custom_size: self.request.capacity_bytes.is_some(),
            has_program_failed: !status.success(),
            unsupported_calls: &unsupported_calls,
        };
        let has_exited = true;
        let written = self.outputs.write_amended(&self.parts, has_exited, |recording, notes| {
            capture::mark_dry_run(recording, notes, &setup);
        })?;
        match record::most_urgent(written) {
            Some(path) => Ok(path),
            None => bail!("{}", why_nothing_was_recorded(&self.parts, status, &unsupported_calls)),
        }
    }
}

fn why_nothing_was_recorded(parts: &Parts, status: ExitStatus, unsupported_calls: &[String]) -> String {
    if !unsupported_calls.is_empty() {
        format!("the program called {}, which the virtual GPU does not support", unsupported_calls.join(", "))
    } else if !status.success() {
        format!("the program failed ({status}) before it put anything on the GPU")
    } else if !parts.has_hook_run() {
        record::HOOK_NEVER_RAN.to_owned()
    } else {
        "the program put nothing on the GPU. A dry run follows PyTorch's tensors on the device \"cuda\"".to_owned()
    }
}
