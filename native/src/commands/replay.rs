use super::{Dims, Outcome, device_trace, parse_capacity};
use crate::{files, terminal};
use anyhow::Result;
use highwater::timing;
use highwater_core::Warning;
use highwater_core::alloc::Policy;
use highwater_core::replay::{self, Fidelity, Setup};

use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    highwater replay snapshot.pickle --allocator pytorch --conf expandable_segments:True --capacity 24GiB\n  \
    highwater replay snapshot.pickle --allocator highwater --find-capacity")]
pub(crate) struct Args {
    /// A recording with allocations, or a text trace; - is standard input
    file: PathBuf,
    #[command(flatten)]
    dims: Dims,
    /// The allocator to send the requests through
    #[arg(long, default_value = "highwater", value_parser = ["highwater", "pytorch", "bfc"])]
    allocator: String,
    /// Its settings, written as PYTORCH_CUDA_ALLOC_CONF is; bfc takes allow_growth:True [default: those recorded]
    #[arg(long, value_name = "TEXT")]
    conf: Option<String>,
    /// The size of the device [default: 1TiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// The share of the device that the allocator may use, above 0 and up to 1
    #[arg(long, value_name = "F", value_parser = parse_fraction)]
    memory_fraction: Option<f64>,
    /// Also find the smallest device on which it completes
    #[arg(long)]
    find_capacity: bool,
    /// Also time an event, in the fastest of this many passes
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
    text.parse().ok().filter(|share| 0.0 < *share && *share <= 1.0).ok_or("write a number above 0 and up to 1")
}

#[derive(Serialize)]
pub(crate) struct Replayed {
    pub(crate) file: String,
    pub(crate) device: String,
    allocator: &'static str,
    conf: String,
    capacity_bytes: u64,
    pub(crate) events: u64,
    pub(crate) fidelity: Option<Fidelity>,
    #[serde(flatten)]
    pub(crate) outcome: replay::Outcome,
    pub(crate) smallest_capacity_bytes: Option<u64>,
    pub(crate) ns_per_op: Option<u64>,
    pub(crate) warnings: Vec<Warning>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let asked = Policy::parse(&args.allocator, args.conf.as_deref().unwrap_or(""))?;
    let recording = crate::recordings::read_one(&args.file, &args.dims.options())?;
    let (device, trace) = device_trace(&recording, args.device.as_deref())?;
    let recorded = trace.recorded_policy().filter(|recorded| args.conf.is_none() && recorded.name() == asked.name());
    let mut setup = Setup::new(recorded.unwrap_or(asked));
    setup.capacity_bytes = args.capacity.unwrap_or(setup.capacity_bytes);
    setup.memory_fraction = args.memory_fraction;

    let smallest_capacity_bytes = args.find_capacity.then(|| trace.smallest_capacity(&setup)).flatten();
    let start_warning = trace.start_warning(&setup).or_else(|| {
        let mut smallest = setup.clone();
        smallest.capacity_bytes = smallest_capacity_bytes?;
        trace.start_warning(&smallest)
    });
    let replayed = Replayed {
        file: recording.file().to_owned(),
        device,
        allocator: setup.policy.name(),
        conf: setup.policy.conf(),
        capacity_bytes: setup.capacity_bytes,
        events: trace.steps().len() as u64,
        fidelity: trace.fidelity(),
        outcome: trace.replay(&setup),
        smallest_capacity_bytes,
        ns_per_op: args
            .time
            .and_then(|passes| timing::ns_per_event(&trace, &setup, passes))
            .map(|ns| ns.round() as u64),
        warnings: recording.warnings().iter().cloned().chain(setup.warning()).chain(start_warning).collect(),
    };
    if args.json {
        files::write_json(&replayed)?;
    } else {
        files::write_stdout(terminal::replay(&replayed, &setup, args.find_capacity, args.time.is_some()).as_bytes())?;
    }
    Ok(Outcome::Done)
}
