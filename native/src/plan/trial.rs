//! One trial: a dry run whose hook makes some changes to the program, and whose output is kept out of sight.

use super::CommandTemplate;
use crate::dry_run::{DryRunRequest, PreparedRun};
use crate::recordings;
use anyhow::{Context, Result, bail};
use highwater_core::cards::Card;
use highwater_core::plan::{Change, ProgramFacts, Trial, TrialResult};
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// Newer versions of PyTorch read the second variable, and older ones the first.
const ALLOCATOR_VARIABLES: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];

/// What all of a plan's trials share.
pub(crate) struct TrialSetup {
    pub(crate) card: &'static Card,
    pub(crate) capacity_bytes: Option<u64>,
    pub(crate) gpus: u32,
    pub(crate) max_steps: Option<u32>,
    pub(crate) command: CommandTemplate,
}

pub(super) struct FinishedTrial {
    pub(super) result: TrialResult,
    /// What the program printed.
    pub(super) output: String,
}

impl TrialSetup {
    pub(super) fn run(&self, trial: &Trial, recording_path: &Path, is_stopped: &AtomicBool) -> FinishedTrial {
        let log_path = recording_path.with_extension("log");
        let result = self.measure(trial, recording_path, &log_path, is_stopped);
        let output = String::from_utf8_lossy(&fs::read(log_path).unwrap_or_default()).into_owned();
        let result = match result {
            Ok(result) => result,
            Err(error) => TrialResult::Failed(last_error(&output).unwrap_or_else(|| format!("{error:#}."))),
        };
        FinishedTrial { result, output }
    }

    fn measure(
        &self,
        trial: &Trial,
        recording_path: &Path,
        log_path: &Path,
        is_stopped: &AtomicBool,
    ) -> Result<TrialResult> {
        let words = self.command.fill(trial.value);
        let request = DryRunRequest {
            card: self.card,
            capacity_bytes: self.capacity_bytes,
            gpus: trial.gpus(self.gpus),
            max_steps: self.max_steps,
            command: &words,
            output: recording_path,
        };
        let (prepared, mut command) = PreparedRun::new(&request)?;
        let facts_path = recording_path.with_extension("json");
        ask_for_changes(&mut command, trial, &facts_path)?;
        // Trials run side by side and compute next to nothing, so threads that spin would only take each other's cores.
        if std::env::var_os(THREADS_VARIABLE).is_none() {
            command.env(THREADS_VARIABLE, "1");
        }
        let log = File::create(log_path)?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);

        let child = command.spawn().with_context(|| format!("{} cannot be run", words[0].display()))?;
        let Some(status) = wait(child, is_stopped)? else { return Ok(TrialResult::Interrupted) };
        let path = prepared.finish_quietly(status)?;
        let facts: ProgramFacts = serde_json::from_slice(&fs::read(facts_path).unwrap_or_default()).unwrap_or_default();
        if let Some(obstacle) = trial.changes.iter().find_map(|change| facts.obstacles.get(change.name())) {
            return Ok(TrialResult::Failed(obstacle.clone()));
        }
        match recordings::open_one(&path, &Default::default())?.measure_trial(facts) {
            Some(measurement) => Ok(TrialResult::Measured(Box::new(measurement))),
            None => bail!("the program ended early ({status})"),
        }
    }
}

fn ask_for_changes(command: &mut Command, trial: &Trial, facts_path: &Path) -> Result<()> {
    command.env("HIGHWATER_PLAN_CHANGES", serde_json::to_string(&trial.changes)?);
    command.env("HIGHWATER_PLAN_FACTS", facts_path);
    for change in &trial.changes {
        if let Change::Allocator { conf } = change {
            command.envs(ALLOCATOR_VARIABLES.map(|name| (name, conf)));
        }
    }
    Ok(())
}

/// Returns `None` if the user stopped the plan. The program is then killed, since it could answer a gentler signal by
/// going on or by saving.
fn wait(mut child: Child, is_stopped: &AtomicBool) -> Result<Option<ExitStatus>> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if is_stopped.load(Ordering::Relaxed) {
            // SAFETY: `killpg` takes no pointers, and the group's id is still the child's, which has not been waited for.
            unsafe { libc::killpg(child.id() as libc::pid_t, libc::SIGKILL) };
            child.wait()?;
            return Ok(None);
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// The exception with which Python's last traceback ends. In a job, each of its lines begins with the rank.
fn last_error(output: &str) -> Option<String> {
    let (_, traceback) = output.rsplit_once("Traceback (most recent call last):")?;
    let lines = traceback.lines().map(|line| line.strip_prefix("[rank0]: ").unwrap_or(line));
    let mut unindented = lines.filter(|line| line.starts_with(|first: char| !first.is_whitespace()));
    unindented.next().map(str::to_owned)
}
