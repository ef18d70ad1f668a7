use super::{Dims, Outcome, parse_capacity, require_device};
use crate::{files, recordings, terminal};
use anyhow::{Context, Result};
use highwater_core::fit::Fit;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if nothing that was tried fits.\n\nExample:\n  \
    highwater fit snapshot.pickle --capacity 23GiB")]
pub(crate) struct Args {
    /// A recording with allocations; - is standard input
    file: PathBuf,
    /// What the allocator may take: the device's size, less what the driver and other programs use [default: the room
    /// that it had when it ran out]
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

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let recording = recordings::read_one(&args.file, &args.dims.options())?;
    let (device, _) = require_device(&recording, args.device.as_deref())?;
    let fit = Fit::of(&recording, device, args.capacity).with_context(|| recording.file().to_owned())?;
    if args.json {
        files::write_json(&fit)?;
    } else {
        files::write_stdout(terminal::fit(&fit).as_bytes())?;
    }
    Ok(if fit.fits { Outcome::Done } else { Outcome::LimitBroken })
}
