use super::{CommandOutcome, Dims};
use crate::{files, recordings, terminal};
use anyhow::{Result, ensure};
use highwater_core::facade::{DiffQuestion, GrowthLimit};
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  highwater diff main.pickle branch.pickle
  highwater diff main.pickle branch.pickle --max-growth 5% --markdown > comment.md";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// The earlier recording, or a folder that holds its files
    old: PathBuf,
    /// The later recording
    new: PathBuf,
    #[command(flatten)]
    dims: Dims,
    /// Exit with 1 if the peak grows by more than this percentage (5%) or size (200MiB)
    #[arg(long, value_name = "LIMIT")]
    max_growth: Option<GrowthLimit>,
    /// Compare this device, instead of the one with the highest peak in the later recording
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// How many rows each table has
    #[arg(long, value_name = "N", default_value_t = 6, conflicts_with = "json")]
    rows: usize,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print one JSON value, with every change
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let both_are_standard_input = files::is_standard(&args.old) && files::is_standard(&args.new);
    ensure!(!both_are_standard_input, "only one recording can be standard input");
    let options = args.dims.options();
    let question = DiffQuestion { device: args.device.clone(), max_growth: args.max_growth };
    // The new recording is dropped before the old one is read, so only one is in memory at a time.
    let new = recordings::open_one(&args.new, &options)?.tally(&question)?;
    let answer = recordings::open_one(&args.old, &options)?.diff_to(&new, &question)?;

    if args.json {
        files::write_json(&answer)?;
    } else if args.markdown {
        files::write_stdout(terminal::diff_markdown(&answer, args.rows).as_bytes())?;
    } else {
        files::write_stdout(terminal::diff(&answer, args.rows).as_bytes())?;
    }
    Ok(CommandOutcome::of_gate(answer.gate.as_ref()))
}
