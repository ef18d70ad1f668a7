//! One module for each subcommand.

mod export;
mod report;
mod view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show the memory peak, what holds it, and where the time goes
    Report(report::Args),
    /// Explore recordings in a browser
    View(view::Args),
    /// Write recordings in another format
    Export(export::Args),
}

pub(crate) enum Outcome {
    Done,
    LimitBroken,
}

impl Command {
    pub(crate) fn run(self) -> anyhow::Result<Outcome> {
        match self {
            Self::Report(args) => report::run(&args),
            Self::View(args) => view::run(&args),
            Self::Export(args) => export::run(&args),
        }
    }
}
