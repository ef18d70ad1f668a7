//! The `highwater` command.

mod commands;
mod files;
mod folders;
mod parquet;
#[cfg(unix)]
mod record;
mod recordings;
mod terminal;
mod viewer;

use clap::Parser;
use commands::{Command, Outcome};
use std::process::ExitCode;

/// Where a tensor program's memory and time went.
///
/// Reads profiles, snapshots and graphs from PyTorch, TensorFlow, JAX, XLA and ONNX Runtime, Chrome traces, ONNX models,
/// allocation traces, and its own recordings. Formats are told by content; gzip and zstd are read directly.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  highwater record -- python train.py\n  highwater report recording.highwater\n  highwater view recording.highwater\n\nExit status: 0 done; 1 a limit that you set was broken; 2 bad input or usage."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    match Cli::parse().command.run() {
        Ok(Outcome::Done) => ExitCode::SUCCESS,
        Ok(Outcome::LimitBroken) => ExitCode::from(1),
        Ok(Outcome::Like(code)) => ExitCode::from(code),
        Err(error) => {
            terminal::complain(&format!("{error:#}"));
            ExitCode::from(2)
        }
    }
}

#[test]
fn no_two_flags_clash() {
    <Cli as clap::CommandFactory>::command().debug_assert();
}
