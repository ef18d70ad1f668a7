//! One module for each subcommand.

mod completions;
mod diff;
mod doctor;
mod dry_run;
mod export;
mod fit;
mod memtypes;
mod plan;
mod predict;
#[cfg(unix)]
mod record;
#[cfg(unix)]
mod region;
mod replay;
mod report;
mod run;
mod shared_args;
mod tune;
mod view;

use crate::terminal;
use anyhow::Result;
use highwater_core::facade::Gate;
use shared_args::{Dims, ProcessorArgs};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Find out whether an unmodified PyTorch program fits on a card, without having the card
    DryRun(dry_run::Args),
    /// Find the cheapest change with which a PyTorch program fits on a card, by trying each in a dry run
    Plan(plan::Args),
    /// Run an unmodified PyTorch, TensorFlow or JAX program, and record its memory and time
    #[cfg(unix)]
    Record(record::Args),
    /// Show a recording's problems, its memory peak, what holds that memory, and where the time goes
    Report(report::Args),
    /// Explore recordings in a browser
    View(view::Args),
    /// Find allocator settings, or modules to checkpoint, that would make a recorded run fit
    Fit(fit::Args),
    /// Predict the peak at another batch size, or the largest batch that fits, from small runs
    Predict(predict::Args),
    /// Show what changed between two recordings, by source line, module and op
    Diff(diff::Args),
    /// Convert recordings to another format
    Export(export::Args),
    /// Simulate a recording's allocations with another allocator or other settings
    Replay(replay::Args),
    /// Show which tensors of a TensorFlow graph stay in host memory on a GPU, and the copies they need
    Memtypes(memtypes::Args),
    /// Run an ONNX model on the CPU or a GPU, and record its memory and time
    Run(run::Args),
    /// Find the fastest algorithm for a convolution or a matrix product; show or merge tuning caches
    Tune(tune::Args),
    /// Check this machine's GPU, driver and libraries from end to end
    Doctor(doctor::Args),
    /// Print a tab-completion script for a shell
    Completions(completions::Args),
    #[cfg(unix)]
    #[command(hide = true, subcommand)]
    Region(region::Task),
}

pub(crate) enum CommandOutcome {
    Done,
    LimitBroken,
    /// The exit status of a program that was run.
    ProgramStatus(u8),
}

impl CommandOutcome {
    /// Says how a limit was broken, if it was.
    fn of_gate(gate: Option<&Gate>) -> Self {
        match gate {
            Some(gate) if !gate.passed => {
                for breach in &gate.breaches {
                    terminal::complain(breach);
                }
                Self::LimitBroken
            }
            _ => Self::Done,
        }
    }
}

impl Command {
    pub(crate) fn run(self) -> Result<CommandOutcome> {
        // `record` and `dry-run` pass signals on to their program instead, and `plan` stops its trials.
        #[cfg(unix)]
        if !matches!(self, Self::Record(_) | Self::DryRun(_) | Self::Plan(_)) {
            highwater::whole_file::finish_before_signals()?;
        }
        match self {
            #[cfg(unix)]
            Self::Record(args) => record::run(&args),
            Self::DryRun(args) => dry_run::run(&args),
            Self::Plan(args) => plan::run(&args),
            Self::Report(args) => report::run(&args),
            Self::View(args) => view::run(&args),
            Self::Fit(args) => fit::run(&args),
            Self::Predict(args) => predict::run(&args),
            Self::Diff(args) => diff::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Replay(args) => replay::run(&args),
            Self::Memtypes(args) => memtypes::run(&args),
            Self::Run(args) => run::run(&args),
            Self::Tune(args) => tune::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Completions(args) => completions::run(&args),
            #[cfg(unix)]
            Self::Region(task) => region::run(&task),
        }
    }
}
