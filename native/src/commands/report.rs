use super::{CommandOutcome, Dims};
use crate::recordings::{self, Inputs};
use crate::{files, terminal};
use anyhow::{Result, ensure};
use highwater_core::cards::Card;
use highwater_core::facade::{Gate, OpenRecording, ReportAnswer};
use highwater_core::report::{Job, Options, Rank};
use highwater_core::units::{parse_capacity, parse_size};
use highwater_core::view;
use highwater_core::view::Grouping;
use std::path::PathBuf;

const AFTER_HELP: &str = "\
Examples:
  highwater report snapshot.pickle
  highwater report snapshot.pickle --at oom --by module
  highwater report job/ --rank 3
  highwater report run.pb --max-peak 24GiB --json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(crate) struct Args {
    /// Recordings, or folders of them; - is standard input. Files of the same run are joined
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    dims: Dims,
    /// Print one JSON value, with every device and longer lists
    #[arg(long)]
    json: bool,
    /// Exit with 1 if any device's allocated bytes exceed this size (24GiB, 24GB, 24g, or bytes)
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_peak: Option<u64>,
    /// Show this device in full, instead of the one that ran out of memory or has the highest peak
    #[arg(long, value_name = "NAME", conflicts_with = "json")]
    device: Option<String>,
    /// Show this rank of a job in full, instead of the one that runs out of memory first
    #[arg(long, value_name = "N", conflicts_with = "json")]
    rank: Option<u32>,
    /// Show what is live at this moment: oom, end, backward (the end of the last backward pass), a number of events, a time such as 250ms, or the peak of a phase that highwater.mark has named
    #[arg(long, value_name = "MOMENT")]
    at: Option<String>,
    /// How to group the live memory
    #[arg(long, default_value = "line", conflicts_with = "json")]
    by: GroupBy,
    /// How many rows each table has [default: what fits a screen; 20 in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    rows: Option<u32>,
    /// The device's total memory, used to work out how much was held outside the framework when a request failed
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    device_size: Option<u64>,
    /// Compare the work with this card's rates, such as h100 or mi300x, instead of those of the card that the file names
    #[arg(long, value_name = "NAME", value_parser = Card::named)]
    gpu: Option<&'static Card>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GroupBy {
    Line,
    Module,
    Op,
    Role,
}

impl Args {
    fn grouping(&self) -> Grouping {
        match self.by {
            GroupBy::Line => Grouping::Line,
            GroupBy::Module => Grouping::Module,
            GroupBy::Op => Grouping::Op,
            GroupBy::Role => Grouping::Role,
        }
    }

    fn rows(&self) -> Option<usize> {
        self.rows.map(|rows| rows as usize)
    }

    fn report_options(&self) -> Options {
        let mut options = Options::default();
        options.look_at(self.at.as_deref());
        options.device_bytes = self.device_size;
        options.card = self.gpu;
        options.rows = self.rows().unwrap_or(options.rows);
        options
    }

    fn check_max_peak(&self, recording: &OpenRecording) -> Result<Option<Gate>> {
        match self.max_peak {
            Some(limit_bytes) => Ok(Some(recording.check_peak(limit_bytes)?)),
            None => Ok(None),
        }
    }
}

pub(super) fn run(args: &Args) -> Result<CommandOutcome> {
    let options = args.dims.options();
    let inputs = recordings::find(&args.files, &options)?;
    let gate = if args.json { print_json(args, &inputs)? } else { print_screens(args, &inputs)? };
    Ok(CommandOutcome::of_gate(gate.as_ref()))
}

/// Returns the verdict on `--max-peak`.
fn print_json(args: &Args, inputs: &Inputs) -> Result<Option<Gate>> {
    let checked_reports = inputs.map(|recording| {
        let recording = recording.with_report_options(args.report_options());
        let gate = args.check_max_peak(&recording)?;
        Ok((recording.report_with(&args.report_options())?, gate))
    })?;
    let (reports, gates): (Vec<_>, Vec<_>) = checked_reports.into_iter().unzip();
    let answer = ReportAnswer::new(reports, Gate::combine(gates.into_iter().flatten()));
    files::write_json(&answer)?;
    Ok(answer.gate)
}

/// What is kept of a recording until it is known whether it will be shown.
struct RenderedReport {
    rank: Option<Rank>,
    gate: Option<Gate>,
    /// An error here counts only if the report is shown: a job's other ranks need not have the device or the moment.
    screen: Result<String>,
}

impl RenderedReport {
    fn rank_number(&self) -> Option<u32> {
        self.rank.as_ref().map(|rank| rank.rank)
    }
}

/// Prints each recording's report. Of a job, it prints a summary and one rank. Returns the verdict on `--max-peak`.
fn print_screens(args: &Args, inputs: &Inputs) -> Result<Option<Gate>> {
    let reports = inputs.map(|recording| {
        let recording = recording.with_report_options(args.report_options());
        let gate = args.check_max_peak(&recording)?;
        Ok(RenderedReport { rank: Rank::of(recording.report()), gate, screen: render(args, &recording) })
    })?;
    if let Some(rank) = args.rank {
        ensure!(reports.iter().any(|report| report.rank_number() == Some(rank)), "no recording is of rank {rank}");
    }
    let gate = Gate::combine(reports.iter().filter_map(|report| report.gate.clone()));
    let job = Job::of(reports.iter().filter_map(|report| report.rank.clone()));
    let shown_rank = args.rank.or(job.as_ref().map(view::job::main_rank));

    let mut screens = Vec::new();
    if let Some(job) = &job {
        screens.push(terminal::job(job, args.rows()));
    }
    for report in reports {
        let is_another_rank = report.rank.is_some() && shown_rank.is_some() && report.rank_number() != shown_rank;
        if !is_another_rank {
            screens.push(report.screen?);
        }
    }
    files::write_stdout(screens.join("\n").as_bytes())?;
    Ok(gate)
}

fn render(args: &Args, recording: &OpenRecording) -> Result<String> {
    let device = recording.choose_device(args.device.as_deref())?;
    recording.check_moment(device)?;
    Ok(terminal::report(recording, device, args.grouping(), args.rows()))
}
