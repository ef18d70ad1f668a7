use super::{CommandOutcome, Dims};
use crate::{files, recordings, terminal};
use anyhow::Result;
use highwater::timing;
use highwater_core::alloc::Policy;
use highwater_core::facade::ReplayQuestion;
use highwater_core::units::parse_capacity;
use highwater_core::view::replays;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  highwater replay snapshot.pickle --allocator pytorch --conf expandable_segments:True --capacity 24GiB
  highwater replay snapshot.pickle --allocator highwater --find-capacity";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// A recording with allocations, or a text trace; - is standard input
    file: PathBuf,
    #[command(flatten)]
    dims: Dims,
    /// The allocator to simulate
    #[arg(long, default_value = "highwater", value_parser = ["highwater", "pytorch", "bfc"])]
    allocator: String,
    /// The allocator's settings, in the syntax of PYTORCH_CUDA_ALLOC_CONF; bfc takes allow_growth:True [default: the
    /// recorded settings]
    #[arg(long, value_name = "TEXT")]
    conf: Option<String>,
    /// The size of the device [default: 1TiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// The share of the device that the allocator may use, above 0 and up to 1
    #[arg(long, value_name = "F", value_parser = parse_fraction)]
    memory_fraction: Option<f64>,
    /// Also find the smallest device on which the replay completes
    #[arg(long)]
    find_capacity: bool,
    /// Also measure the allocator's CPU time per event, in the fastest of this many passes
    #[arg(long, value_name = "PASSES", value_parser = clap::value_parser!(u32).range(1..))]
    time: Option<u32>,
    /// Replay this device of the recording, instead of the one with the highest peak
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// Print one JSON value
    #[arg(long)]
    json: bool,
}

fn parse_fraction(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(fraction) if 0.0 < fraction && fraction <= 1.0 => Ok(fraction),
        _ => Err("write a number above 0 and up to 1"),
    }
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let question = ReplayQuestion {
        device: args.device.clone(),
        policy: Policy::parse(&args.allocator, replays::settings_in(args.conf.as_deref().unwrap_or("")))?,
        prefers_recorded_settings: args.conf.is_none(),
        capacity_bytes: args.capacity,
        memory_fraction: args.memory_fraction,
        finds_smallest_capacity: args.find_capacity,
    };
    let recording = recordings::open_one(&args.file, &args.dims.options())?;
    let mut answer = terminal::searching("Replaying", |watch| recording.replay_watching(&question, watch))?;
    if let Some(passes) = args.time {
        let ns_per_event =
            terminal::searching("Timing", |_| timing::ns_per_event(&answer.trace, &answer.setup, passes));
        answer.ns_per_op = ns_per_event.map(|ns| ns.round() as u64);
    }
    if args.json {
        files::write_json(&answer)?;
    } else {
        files::write_stdout(terminal::replay(&answer, args.find_capacity, args.time.is_some()).as_bytes())?;
    }
    Ok(CommandOutcome::Done)
}
