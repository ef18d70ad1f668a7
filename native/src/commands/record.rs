use super::Outcome;
use crate::record::{self, Hook, Outputs, Parts, Settings, Written};
use crate::{files, terminal};
use anyhow::{Result, ensure};
use highwater_core::import;
use highwater_core::report::Report;
use highwater_core::view::tables::Grouping;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater record -- python train.py\n  highwater record -o job/ -- torchrun --nproc-per-node 8 train.py\n\nSend SIGUSR2 to this command to have the present state written out. The report goes to standard error, and the exit status is the program's."
)]
pub(crate) struct Args {
    /// Where to write. With several ranks, each gets NAME.rankN.highwater, or rankN.highwater in a folder
    #[arg(short, long, value_name = "OUT", default_value = "recording.highwater")]
    output: PathBuf,
    /// How many of PyTorch's optimizer steps to profile, after the first
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    steps: u32,
    /// How long to profile where there are no such steps; those may take 12 times as long
    #[arg(long, value_name = "N", default_value_t = 5.0, value_parser = parse_seconds)]
    seconds: f64,
    /// About how many of a GPU's latest allocations and frees to keep
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = clap::value_parser!(u32).range(1..))]
    events: u32,
    /// The allocator that serves PyTorch's GPU tensors
    #[arg(long, value_name = "NAME", default_value = "pytorch", value_parser = ["pytorch", "highwater"])]
    allocator: String,
    /// A Python program, or anything that starts one
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn parse_seconds(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|seconds| (0.001..=1e6).contains(seconds))
        .ok_or("write a number of seconds, as in 5 or 0.5")
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let outputs = Outputs::prepare(&args.output, &args.command)?;
    let (hook, parts) = (Hook::unpack()?, Parts::create(&outputs.folder)?);
    let &Args { steps, seconds, events, .. } = args;
    let mut command = Command::new(&args.command[0]);
    let settings = Settings { steps, seconds, events, replaces_allocator: args.allocator == "highwater" };
    hook.add_to(command.args(&args.command[1..]), parts.path(), &settings)?;

    let status = record::run(&mut command, |is_asked| {
        let asked = if is_asked { parts.ask() } else { Ok(()) };
        let written = if parts.take_answer() { outputs.write(&parts, false).map(drop) } else { Ok(()) };
        asked.and(written).unwrap_or_else(|error| terminal::complain(&format!("{error:#}")));
    })?;
    drop(hook);
    match outputs.write(&parts, true).and_then(|written| conclude(&parts, &written)) {
        Ok(()) => drop(parts),
        Err(error) => {
            terminal::complain(&format!("{error:#}. The frameworks' own files are in {}", parts.keep().display()));
            ensure!(!status.success(), "the program succeeded, but has no recording");
        }
    }
    Ok(Outcome::Like(record::end_like(status)))
}

/// Shows the report of the recording that matters most.
fn conclude(parts: &Parts, written: &[Written]) -> Result<()> {
    match written.iter().rev().max_by_key(|written| written.urgency) {
        Some(Written { path, .. }) => {
            let recording = import::read(&path.to_string_lossy(), files::open(path)?)?;
            let report = Report::of(&recording);
            terminal::tell(&terminal::report(&recording, &report, report.main_device(), Grouping::Line, None));
        }
        None if parts.has_hook_run() => {
            let processes = parts.processes()?;
            let warnings: BTreeSet<_> = processes.iter().flat_map(|process| process.warnings()).collect();
            warnings.into_iter().for_each(|warning| terminal::complain(warning));
            terminal::complain(
                "nothing was recorded: no work of PyTorch, TensorFlow or JAX was seen before the program ended",
            );
        }
        None => terminal::complain(
            "nothing was recorded: the start-up hook never ran. It needs a Python that reads PYTHONPATH, so not -I, -E or -S, nor a container",
        ),
    }
    Ok(())
}
