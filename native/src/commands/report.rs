use super::{Dims, Outcome, choose_device, parse_capacity, reasons};
use crate::recordings::Inputs;
use crate::{files, terminal};
use anyhow::{Result, ensure};
use highwater_core::Recording;
use highwater_core::report::{At, Job, Memory, Options, Rank, Report, Reports};
use highwater_core::units::{format_bytes, format_count, format_ns, parse_size};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  highwater report snapshot.pickle\n  highwater report snapshot.pickle --at oom --by module\n  highwater report job/ --rank 3\n  highwater report run.pb --max-peak 24GiB --json"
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
    /// Of a job, show this rank in full, instead of the one that runs out first
    #[arg(long, value_name = "N", conflicts_with = "json")]
    rank: Option<u32>,
    /// Show what is live at this moment: oom, end, backward (the last such pass's end), a number of events, or a time
    #[arg(long, value_name = "MOMENT")]
    at: Option<At>,
    /// What to group live blocks by
    #[arg(long, default_value = "line", value_parser = ["line", "module", "op", "role"], conflicts_with = "json")]
    by: String,
    /// How many rows a list holds [default: what fits a screen; 20 in JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..))]
    rows: Option<u32>,
    /// The device's whole size, from which follows the memory outside the framework when a request failed
    #[arg(long, value_name = "SIZE", value_parser = parse_capacity)]
    device_size: Option<u64>,
}

/// What is kept of a recording.
struct Answer {
    rank: Option<Rank>,
    breaches: Vec<String>,
    report: Option<Report>,
    screen: Result<String>,
}

pub(super) fn run(args: &Args) -> Result<Outcome> {
    let options = args.dims.options();
    let answers = Inputs::find(&args.files, &options)?.map(|recording| answer(args, &recording))?;
    let breaches: Vec<String> = answers.iter().flat_map(|answer| answer.breaches.clone()).collect();
    if args.json {
        files::write_json(&Reports::from_iter(answers.into_iter().filter_map(|answer| answer.report)))?;
    } else {
        files::write_stdout(screens(args, answers)?.join("\n").as_bytes())?;
    }
    breaches.iter().for_each(|breach| terminal::complain(breach));
    Ok(if breaches.is_empty() { Outcome::Done } else { Outcome::LimitBroken })
}

fn answer(args: &Args, recording: &Recording) -> Result<Answer> {
    let (rows, by) = (args.rows.map(|rows| rows as usize), serde_json::from_value(args.by.as_str().into())?);
    let mut asked = Options::default();
    (asked.at, asked.device_bytes, asked.rows) = (args.at, args.device_size, rows.unwrap_or(asked.rows));
    let report = Report::with(recording, &asked);
    let is_checkable = args.max_peak.is_none() || !report.memory.is_empty();
    ensure!(
        is_checkable,
        "{}: this file records no allocations, so --max-peak cannot be checked{}",
        report.file,
        reasons(&report)
    );
    let screen = choose_device(&report, args.device.as_deref()).and_then(|shown| {
        let mut devices = report.memory.iter().enumerate().filter(|(at, _)| args.json || Some(*at) == shown);
        ensure!(
            args.at.is_none() || devices.any(|(_, memory)| memory.at.is_some()),
            "{}: {}",
            report.file,
            no_such_moment(args.at, shown.map(|shown| &report.memory[shown]))
        );
        Ok(if args.json { String::new() } else { terminal::report(recording, &report, shown, by, rows) })
    });
    // A rank that is not shown need not have the device or the moment.
    let screen = if args.json { Ok(screen?) } else { screen };
    let breaches = args.max_peak.iter().flat_map(|limit| breaches(&report, *limit)).collect();
    Ok(Answer { rank: Rank::of(&report), breaches, screen, report: args.json.then_some(report) })
}

/// Of a job, the summary and the rank that matters most.
fn screens(args: &Args, answers: Vec<Answer>) -> Result<Vec<String>> {
    let job = Job::of(answers.iter().filter_map(|answer| answer.rank.clone()));
    let number = |answer: &Answer| answer.rank.as_ref().map(|rank| rank.rank);
    if let Some(rank) = args.rank {
        ensure!(answers.iter().any(|answer| number(answer) == Some(rank)), "no recording is of rank {rank}");
    }
    let chief = |job: &Job| job.runs_out_first.or(job.straggler.map(|it| it.rank)).unwrap_or(job.ranks[0].rank);
    let shown = args.rank.or(job.as_ref().map(chief));
    let wanted =
        answers.into_iter().filter(|answer| number(answer).zip(shown).is_none_or(|(rank, shown)| rank == shown));
    let summary = job.map(|job| Ok(terminal::job(&job, args.rows.map(|rows| rows as usize))));
    summary.into_iter().chain(wanted.map(|answer| answer.screen)).collect()
}

fn no_such_moment(at: Option<At>, memory: Option<&Memory>) -> String {
    match (at, memory.map(|memory| (memory.end.events, memory.end.time_ns))) {
        (_, None) => "it records no allocations, so --at has nothing to show".to_owned(),
        (Some(At::Oom), _) => "no request in it failed".to_owned(),
        (Some(At::BackwardEnd), _) => "no backward pass was found in it".to_owned(),
        (Some(At::TimeNs(_)), Some((_, Some(end_ns)))) => format!("--at is past its end, at {}", format_ns(end_ns)),
        (Some(At::TimeNs(_)), _) => "it has no clock, so give --at a number of events".to_owned(),
        (_, Some((events, _))) => format!("--at is past its end, at event {}", format_count(events)),
    }
}

fn breaches(report: &Report, limit: u64) -> impl Iterator<Item = String> {
    let exact = |bytes| format!("{} ({} bytes)", format_bytes(bytes), format_count(bytes));
    report.memory.iter().filter_map(move |memory| {
        let peak = memory.peak.in_use().filter(|peak| *peak > limit)?;
        Some(format!("{}: {} peaks at {}, over the limit of {}", report.file, memory.device, exact(peak), exact(limit)))
    })
}
