use super::{Dims, Outcome, choose_device};
use crate::{files, recordings, terminal};
use anyhow::{Context, Result, ensure};
use highwater_core::diff::{Diff, Tally};
use highwater_core::report::Report;
use highwater_core::units::{format_bytes, format_count, parse_size};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  highwater diff main.pickle branch.pickle\n  \
    highwater diff main.pickle branch.pickle --max-growth 5% --markdown > comment.md")]
pub(crate) struct Args {
    /// The earlier recording, or a folder with the files that make it
    old: PathBuf,
    /// The later one
    new: PathBuf,
    #[command(flatten)]
    dims: Dims,
    /// Exit with 1 if the peak grows by more than this share (5%) or size (200MiB)
    #[arg(long, value_name = "LIMIT", value_parser = parse_growth)]
    max_growth: Option<Growth>,
    /// Compare this device, instead of the one with the highest peak in the later recording
    #[arg(long, value_name = "NAME")]
    device: Option<String>,
    /// How many rows a table holds
    #[arg(long, value_name = "N", default_value_t = 6, conflicts_with = "json")]
    rows: usize,
    /// Print Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
    /// Print one JSON value, with every change
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy)]
enum Growth {
    Percent(f64),
    Bytes(u64),
}

fn parse_growth(text: &str) -> Result<Growth, &'static str> {
    let growth = match text.trim().strip_suffix('%') {
        Some(number) => number
            .trim()
            .parse()
            .ok()
            .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
            .map(Growth::Percent),
        // A bare number was more likely meant as a share than as bytes.
        None => {
            parse_size(text).ok().filter(|bytes| *bytes == 0 || text.contains(char::is_alphabetic)).map(Growth::Bytes)
        }
    };
    growth.ok_or("write a share such as 5%, or a size such as 200MiB")
}

impl Growth {
    fn breach(self, (old, new): (u64, u64)) -> Option<String> {
        let (allowed, limit) = match self {
            Self::Percent(percent) => ((old as f64 * percent / 100.0) as u64, format!("{percent}%")),
            Self::Bytes(bytes) => (bytes, format_bytes(bytes)),
        };
        let growth = new.checked_sub(old).filter(|growth| *growth > allowed)?;
        Some(format!(
            "peak grew by {} ({} bytes), over the limit of {limit}",
            format_bytes(growth),
            format_count(growth)
        ))
    }
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    ensure!(
        !(files::is_standard(&args.old) && files::is_standard(&args.new)),
        "only one recording can be standard input"
    );
    let tally = |path: &Path, preferred: Option<&str>| -> Result<_> {
        let recording = recordings::read_one(path, &args.dims.options())?;
        let report = Report::of(&recording);
        let device = choose_device(&report, preferred).or_else(|_| choose_device(&report, args.device.as_deref()))?;
        Ok((Tally::of(&recording, device), device.map(|device| report.memory[device].device.clone())))
    };
    let (new, device) = tally(&args.new, args.device.as_deref())?;
    let diff = Diff::of(&tally(&args.old, device.as_deref())?.0, &new);

    let is_timed = diff.old.total.time_ns > 0 && diff.new.total.time_ns > 0;
    ensure!(
        diff.peaks().is_some() || is_timed,
        "the two recordings share neither memory nor times, so there is nothing to compare"
    );
    let peaks = || diff.peaks().context("--max-growth cannot be checked unless both files record allocations");
    let breach = args.max_growth.map(|limit| peaks().map(|peaks| limit.breach(peaks))).transpose()?.flatten();
    let newly_fails = args.max_growth.is_some() && diff.new.ooms > 0 && diff.old.ooms == 0;
    let breach = breach.or(newly_fails.then(|| "new run ran out of memory, and the old one did not".to_owned()));
    if args.json {
        files::write_json(&diff)?;
    } else if args.markdown {
        files::write_stdout(terminal::diff_markdown(&diff, args.rows, breach.as_deref()).as_bytes())?;
    } else {
        files::write_stdout(terminal::diff(&diff, args.rows).as_bytes())?;
    }
    breach.iter().for_each(|breach| terminal::complain(&format!("the {breach}")));
    Ok(if breach.is_some() { Outcome::LimitBroken } else { Outcome::Done })
}
