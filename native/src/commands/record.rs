use super::CommandOutcome;
use crate::record::{self, DiskWatch, Hook, Outputs, Parts, Reserve, SaveRequest, Settings};
use crate::{files, terminal};
use anyhow::{Result, ensure};
use highwater_core::facade::OpenRecording;
use highwater_core::import;
use highwater_core::view::Grouping;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

/// The values that `--seconds` accepts.
const WINDOW_SECONDS_RANGE: RangeInclusive<f64> = 0.001..=1e6;
/// This file among the parts tells the hook that the latest request's signal has reached the program as well.
const SIGNALLED_FILE: &str = "signalled";

const AFTER_HELP: &str = "\
Examples:
  highwater record -- python train.py
  highwater record -o job/ -- torchrun --nproc-per-node 8 train.py

The report goes to standard error, and the exit status is the program's. To save a recording while the program keeps \
running, send SIGUSR2 to this command.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// The file or folder to write. With several ranks, each gets NAME.rankN.highwater, or rankN.highwater in a folder
    #[arg(short, long, value_name = "OUT", default_value = "recording.highwater")]
    output: PathBuf,
    /// How many steps to let pass before the profiler starts
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "memory_only")]
    skip: u32,
    /// How many steps to profile
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How many seconds to profile a program that has no steps. With steps, profiling stops after 12 times this (60
    /// seconds by default), even if they have not finished
    #[arg(long, value_name = "N", default_value_t = 5.0, value_parser = parse_seconds)]
    seconds: f64,
    /// Never start a profiler. No times are recorded, and only following the memory slows the program
    #[arg(long)]
    memory_only: bool,
    /// Also record which PyTorch op reads which one's output, for the critical path. This uses PyTorch's Execution
    /// Trace observer, which can crash a program that has sparse or nested tensors
    #[arg(long, conflicts_with = "memory_only")]
    dataflow: bool,
    /// About how many of a device's latest allocations and frees to keep
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..))]
    events: u32,
    /// The allocator that serves PyTorch's GPU tensors
    #[arg(long, value_name = "NAME", default_value = "pytorch", value_parser = ["pytorch", "highwater"])]
    allocator: String,
    /// A Python program, or any command that starts one
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Args {
    fn hook_settings(&self) -> Settings {
        Settings {
            skipped_steps: self.skip,
            steps: self.steps,
            seconds: self.seconds,
            events: self.events,
            replaces_allocator: self.allocator == "highwater",
            is_memory_only: self.memory_only,
            wants_dataflow: self.dataflow,
        }
    }
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(seconds) if WINDOW_SECONDS_RANGE.contains(&seconds) => Ok(seconds),
        _ => Err("write a number of seconds, as in 5 or 0.5"),
    }
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    // Everything is cleaned up before `end_like`, which may end this process without running destructors.
    let status = run_and_record(args)?;
    Ok(CommandOutcome::ProgramStatus(record::end_like(status)))
}

fn run_and_record(args: &Args) -> Result<ExitStatus> {
    let reserve = Reserve::from_environment()?;
    let mut outputs = Outputs::prepare(&args.output, &args.command)?;
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);

    let Some(parts_parent) = reserve.folder_for_parts(&outputs.folder) else {
        outputs.move_earlier_recordings_aside();
        terminal::complain("the disk is nearly full, so the program runs without being recorded");
        let status = record::run(&mut command, |_| {})?;
        terminal::complain(&format!("nothing was recorded, because the disk was nearly full. {}", reserve.advice()));
        return Ok(status);
    };

    let hook = Hook::unpack()?;
    let parts = Parts::create(&parts_parent)?;
    hook.add_to(&mut command, parts.path())?;
    args.hook_settings().add_to(&mut command)?;
    reserve.add_to(&mut command);
    outputs.move_earlier_recordings_aside();
    let status = run_with_hook(&mut command, hook, &parts, &mut outputs, reserve)?;

    if record::were_deleted(&parts) {
        drop(parts);
        terminal::complain(&format!(
            "the recording was given up, because the disk was nearly full. {}",
            reserve.advice()
        ));
    } else if let Err(error) = write_and_report(&parts, &mut outputs) {
        if record::were_deleted(&parts) {
            terminal::complain(&format!("{error:#}. The temporary files have been deleted"));
        } else {
            terminal::complain(&format!("{error:#}. The frameworks' own files are in {}", parts.keep().display()));
        }
        ensure!(!status.success(), "the program succeeded, but its recording could not be written");
    }
    Ok(status)
}

/// Runs the program, and meanwhile watches the disk and serves the user's requests.
fn run_with_hook(
    command: &mut Command,
    hook: Hook,
    parts: &Parts,
    outputs: &mut Outputs,
    reserve: Reserve,
) -> Result<ExitStatus> {
    let mut disk = DiskWatch::start(parts, reserve)?;
    let mut hook = Some(hook);
    record::run(command, |request| {
        // The hook's own files go too, so that no further process is recorded.
        if disk.poll() && hook.take().is_some() {
            terminal::complain("the disk is nearly full, so recording has stopped and its temporary files are deleted");
        }
        if let Err(error) = serve_save_requests(parts, outputs, reserve, request) {
            terminal::complain(&format!("{error:#}"));
        }
    })
}

/// Passes a user's request for the present state on to the program, and writes out any state that it has since saved.
fn serve_save_requests(
    parts: &Parts,
    outputs: &mut Outputs,
    reserve: Reserve,
    request: Option<SaveRequest>,
) -> Result<()> {
    if let Some(request) = request {
        let signalled_path = parts.path().join(SIGNALLED_FILE);
        if request.has_reached_program {
            fs::write(signalled_path, b"")?;
        } else {
            let _ = fs::remove_file(signalled_path);
        }
        parts.ask()?;
    }
    if parts.take_answer() {
        let has_room = reserve.spare_bytes(&outputs.folder).is_some();
        ensure!(has_room, "the present state is not written, because the disk is nearly full. {}", reserve.advice());
        let has_exited = false;
        outputs.write(parts, has_exited)?;
    }
    Ok(())
}

/// Writes the recordings of a program that has ended, and shows the report of the one that matters most.
fn write_and_report(parts: &Parts, outputs: &mut Outputs) -> Result<()> {
    let has_exited = true;
    let written = outputs.write(parts, has_exited)?;
    match record::most_urgent(written) {
        Some(path) => show_report(&path),
        None => explain_why_nothing_was_recorded(parts),
    }
}

fn show_report(path: &Path) -> Result<()> {
    let recording = import::read(&path.to_string_lossy(), files::open(path)?)?;
    let recording = OpenRecording::new(recording);
    terminal::tell(&terminal::report(&recording, recording.report().main_device(), Grouping::Line, None));
    Ok(())
}

fn explain_why_nothing_was_recorded(parts: &Parts) -> Result<()> {
    if !parts.has_hook_run() {
        terminal::complain(record::HOOK_NEVER_RAN);
        return Ok(());
    }

    let processes = parts.processes()?;
    let warnings: BTreeSet<_> = processes.iter().flat_map(|process| process.warnings()).collect();
    for warning in warnings {
        terminal::complain(warning);
    }
    terminal::complain("nothing was recorded: no work of PyTorch, TensorFlow or JAX was seen before the program ended");
    Ok(())
}
