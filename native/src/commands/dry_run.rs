use super::CommandOutcome;
use anyhow::Result;
use highwater_core::cards::Card;
use highwater_core::units::parse_capacity;
use std::ffi::OsString;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  highwater dry-run --gpu rtx4090 -- python train.py
  highwater dry-run --gpu h100 --gpus 8 -- torchrun --nproc-per-node 8 train.py

It needs Linux and a CUDA build of PyTorch, but no GPU. The exit status is 1 if the program does not fit, and 2 if it \
fails for another reason.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    #[command(flatten)]
    card: CardArgs,
    /// Where to write the recording
    #[arg(short, long, value_name = "OUT", default_value = "dry-run.highwater")]
    output: PathBuf,
    /// Print the report as JSON. The program's own output then goes to standard error
    #[arg(long)]
    json: bool,
    /// A Python program, or any command that starts one
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The flags that `dry-run` and `plan` share.
#[derive(clap::Args)]
pub(super) struct CardArgs {
    /// The card to imitate, such as t4, rtx4090, a100-80gb or h100. An unknown name lists them all
    #[arg(long, value_name = "NAME", value_parser = Card::named_for_dry_run)]
    pub(super) gpu: &'static Card,
    /// How many such cards there are. In a distributed job, one process runs as rank 0 of this many
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    pub(super) gpus: u32,
    /// Give the card this much memory in all, instead of its own size
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    pub(super) capacity: Option<u64>,
    /// Stop the program after this many optimizer steps; all runs it to its end
    #[arg(long, value_name = "N", default_value = "3", value_parser = parse_steps)]
    pub(super) steps: StepLimit,
}

#[derive(Clone, Copy)]
pub(super) struct StepLimit {
    pub(super) max_steps: Option<u32>,
}

fn parse_steps(text: &str) -> Result<StepLimit, &'static str> {
    match text.parse() {
        Ok(steps @ 1..) => Ok(StepLimit { max_steps: Some(steps) }),
        _ if text == "all" => Ok(StepLimit { max_steps: None }),
        _ => Err("write a number of steps from 1 up, or all"),
    }
}

#[cfg(target_os = "linux")]
pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    use crate::dry_run::{self, DryRunRequest};
    use crate::{files, recordings, terminal};
    use highwater_core::facade::ReportAnswer;
    use highwater_core::view::Grouping;

    let request = DryRunRequest {
        card: args.card.gpu,
        capacity_bytes: args.card.capacity,
        gpus: args.card.gpus,
        max_steps: args.card.steps.max_steps,
        command: &args.command,
        output: &args.output,
    };
    let path = dry_run::run(&request, args.json)?;
    let recording = recordings::open_one(&path, &Default::default())?;
    let report = recording.report();
    if args.json {
        files::write_json(&ReportAnswer::new([report.clone()], None))?;
    } else {
        files::write_stdout(terminal::report(&recording, report.main_device(), Grouping::Line, None).as_bytes())?;
    }
    match report.dry_run.as_ref().and_then(|verdict| verdict.fits) {
        Some(true) => Ok(CommandOutcome::Done),
        Some(false) => Ok(CommandOutcome::LimitBroken),
        None => anyhow::bail!("the program ended early, so whether it fits cannot be told. The cause is shown above"),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) const NEEDS_LINUX: &str = "\
    a dry run needs Linux, the only system on which PyTorch's CUDA build can run without a GPU. On Windows, use WSL 2. On \
    macOS, use a Linux container, as with `docker run --platform linux/amd64 -it python`";

#[cfg(not(target_os = "linux"))]
pub(super) fn run(_args: &Args) -> Result<CommandOutcome> {
    anyhow::bail!(NEEDS_LINUX)
}
