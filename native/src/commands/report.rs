use super::{Dims, Outcome, choose_device, reasons};
use crate::{files, recordings, terminal};
use anyhow::{Result, ensure};
use highwater_core::report::{Report, Reports};
use highwater_core::units::{format_bytes, format_count, parse_size};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater report snapshot.pickle\n  highwater report run.pb --max-peak 24GiB --json"
)]
pub(crate) struct Args {
    /// Recordings, or folders of them; - is standard input. Files that complement each other are joined
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// Print one JSON value, with every device and longer lists
    #[arg(long)]
    json: bool,
    /// Exit with 1 if any device's allocated bytes pass this size (24GiB, 24GB, 24g, or bytes)
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_peak: Option<u64>,
    /// Show this device in full, instead of the one with the highest peak
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    device: Option<String>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let (mut reports, mut screens) = (Vec::new(), Vec::new());
    let (paths, options) = (recordings::expand(&args.files)?, args.dims.options());
    for recording in recordings::read_all(&paths, &args.files, &options) {
        let recording = recording?;
        let report = Report::of(&recording);
        let is_checkable = args.max_peak.is_none() || !report.memory.is_empty();
        ensure!(
            is_checkable,
            "{}: this file records no allocations, so --max-peak cannot be checked{}",
            report.file,
            reasons(&report)
        );
        if !args.json {
            screens.push(terminal::report(&recording, &report, choose_device(&report, args.device.as_deref())?));
        }
        reports.push(report);
    }

    ensure!(!reports.is_empty(), "nothing in the folder could be read");
    let breaches: Vec<String> = args.max_peak.iter().flat_map(|limit| breaches(&reports, *limit)).collect();
    if args.json {
        files::write_json(&Reports::from_iter(reports))?;
    } else {
        files::write_stdout(screens.join("\n").as_bytes())?;
    }
    breaches.iter().for_each(|breach| terminal::complain(breach));
    Ok(if breaches.is_empty() { Outcome::Done } else { Outcome::LimitBroken })
}

fn breaches(reports: &[Report], limit: u64) -> impl Iterator<Item = String> {
    let exact = |bytes| format!("{} ({} bytes)", format_bytes(bytes), format_count(bytes));
    reports.iter().flat_map(move |report| {
        report.memory.iter().filter_map(move |memory| {
            let peak = memory.peak.in_use().filter(|peak| *peak > limit)?;
            Some(format!(
                "{}: {} peaks at {}, over the limit of {}",
                report.file,
                memory.device,
                exact(peak),
                exact(limit)
            ))
        })
    })
}
