use super::{CommandOutcome, Dims};
use crate::{files, recordings, terminal};
use anyhow::Result;
use highwater_core::units::parse_capacity;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
The exit status is 1 if nothing that was tried fits, and 2 if the recording cannot tell.

Example:
  highwater fit snapshot.pickle --capacity 23GiB";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// A recording with allocations; - is standard input
    file: PathBuf,
    /// How much memory the allocator may take: the device's size, less what the driver and other programs use
    /// [default: what it could take when the recording ran out of memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
    #[command(flatten)]
    dims: Dims,
    /// Use this device of the recording, instead of the one that ran out or has the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let recording = recordings::open_one(&args.file, &args.dims.options())?;
    let device = args.device.as_deref();
    let fit = terminal::searching("Trying settings", |watch| recording.fit_watching(device, args.capacity, watch))?;
    if args.json {
        files::write_json(&fit)?;
    } else {
        files::write_stdout(terminal::fit(&fit).as_bytes())?;
    }
    Ok(if fit.fits { CommandOutcome::Done } else { CommandOutcome::LimitBroken })
}
