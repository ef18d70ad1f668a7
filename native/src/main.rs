//! The `highwater` command.

mod commands;
#[cfg(target_os = "linux")]
mod dry_run;
mod files;
#[cfg(unix)]
mod folders;
mod parquet;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(unix)]
mod record;
mod recordings;
mod terminal;
mod viewer;

use clap::Parser;
use commands::{Command, CommandOutcome};
use std::process::ExitCode;

const EXIT_LIMIT_BROKEN: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;

const AFTER_HELP: &str = "\
Examples:
  highwater dry-run --gpu rtx4090 -- python train.py
  highwater plan --gpu rtx4090 -- python train.py --batch-size {batch}
  highwater record -- python train.py
  highwater report recording.highwater
  highwater view recording.highwater

The exit status is 0 on success, 1 if a limit or a check fails or nothing fits, and 2 for bad input or usage.";

/// Find out where a tensor program's memory and time went, and what would make it fit.
///
/// Highwater reads profiles, memory snapshots and graphs from PyTorch, TensorFlow, JAX, XLA and ONNX Runtime. It also
/// reads Chrome traces, ONNX models, allocation traces and its own recordings. It recognises a file by its content, and
/// reads gzip and zstd files directly.
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(CommandOutcome::Done) => ExitCode::SUCCESS,
        Ok(CommandOutcome::LimitBroken) => ExitCode::from(EXIT_LIMIT_BROKEN),
        Ok(CommandOutcome::ProgramStatus(code)) => ExitCode::from(code),
        Err(error) => {
            terminal::complain(&format!("{error:#}"));
            ExitCode::from(EXIT_BAD_INPUT)
        }
    }
}

#[test]
fn no_two_flags_clash() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
