//! How the ranks of a job differ, in words.

use super::{Cell, Fact, Table, Unit};
use crate::analysis::Groups;
use crate::report::{Job, Rank, Report, Spread};
use crate::units::{format_bytes, format_ns, format_percent, format_plural};
use crate::{Basis, Warning};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// A warning names at most this many of the ranks that have it.
const MAX_NAMED_RANKS: usize = 8;

/// A job as the page shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSummary {
    pub title: String,
    pub facts: Vec<Fact>,
    pub warnings: Vec<String>,
    /// The ranks that the facts single out.
    pub shortcuts: Vec<RankLink>,
    pub table: Table,
    /// For each row of the table, a link to each of that rank's recordings. The one with its peak comes first.
    pub row_links: Vec<Vec<RankLink>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankLink {
    pub label: String,
    /// The recording's position among those that the job was made of.
    pub recording: usize,
}

impl JobSummary {
    /// `reports` are those that the job was made of.
    pub(crate) fn of(job: &Job, reports: &[Report]) -> Self {
        let row_links: Vec<Vec<RankLink>> = job.ranks.iter().map(|rank| links_to(rank, reports)).collect();
        let mut warnings = Vec::new();
        if row_links.iter().any(|links| links.len() > 1) {
            let text = "Some ranks have several recordings, which are taken to be of the same run. If they are of \
                        different runs, close those of all but one.";
            warnings.push(text.to_owned());
        }
        warnings.extend(warnings_of_ranks(reports));

        let mut shortcuts = Vec::new();
        for (rank, links) in job.ranks.iter().zip(&row_links) {
            if job.runs_out_first == Some(rank.rank) {
                let label = format!("See the memory of rank {}", rank.rank);
                shortcuts.push(RankLink { label, recording: links[0].recording });
            }
            if job.straggler.is_some_and(|straggler| straggler.rank == rank.rank) {
                let timed = links.iter().find(|link| reports[link.recording].time.op_ns.is_some());
                let label = format!("See the straggler, rank {}", rank.rank);
                shortcuts.push(RankLink { label, recording: timed.unwrap_or(&links[0]).recording });
            }
        }
        Self { title: title(job), facts: facts(job), warnings, shortcuts, table: ranks_table(job), row_links }
    }
}

/// The first link is labelled with the rank's number, and any others with their formats.
fn links_to(rank: &Rank, reports: &[Report]) -> Vec<RankLink> {
    let mut positions: Vec<usize> = (0..reports.len()).filter(|it| reports[*it].rank == Some(rank.rank)).collect();
    positions.sort_by_key(|position| reports[*position].file != rank.file);
    let mut links = Vec::new();
    for recording in positions {
        let format = reports[recording].format;
        let label = if links.is_empty() { format!("Rank {}", rank.rank) } else { format!("its {format}") };
        links.push(RankLink { label, recording });
    }
    links
}

fn ranks_table(job: &Job) -> Table {
    let mut rows = Vec::new();
    for rank in &job.ranks {
        let mut notes = Vec::new();
        if rank.ran_out {
            notes.push("ran out");
        }
        if job.straggler.is_some_and(|straggler| straggler.rank == rank.rank) {
            notes.push("straggler");
        }
        let cells = [
            Cell::Amount(Unit::Count, rank.rank.into()),
            Cell::amount(Unit::Bytes, rank.peak_bytes),
            Cell::amount(Unit::Ns, rank.step_ns),
            Cell::amount(Unit::Ns, rank.communication_ns),
            Cell::amount(Unit::Ns, rank.waiting_ns),
            Cell::text(Some(notes.join(", "))),
        ];
        rows.push((cells, None));
    }
    Table::new("Ranks", ["Rank", "Peak", "Step", "Collectives", "Waiting", "Note"], rows)
}

struct RankWarning<'a> {
    rank: u32,
    warning: &'a Warning,
}

/// Each kind of warning once, in the words of the lowest rank that has it.
fn warnings_of_ranks(reports: &[Report]) -> Vec<String> {
    let mut by_code = Groups::<&str, Vec<RankWarning>>::default();
    for report in reports {
        let Some(rank) = report.rank else { continue };
        for warning in &report.warnings {
            by_code.entry(&warning.code).push(RankWarning { rank, warning });
        }
    }
    let mut texts = Vec::new();
    for (_, mut occurrences) in by_code.rows {
        occurrences.sort_by_key(|occurrence| occurrence.rank);
        occurrences.dedup_by_key(|occurrence| occurrence.rank);
        let RankWarning { rank, warning } = occurrences[0];
        let others: Vec<String> = occurrences[1..].iter().map(|other| other.rank.to_string()).collect();
        texts.push(match others.len() {
            0 => format!("Rank {rank}: {warning}"),
            1 => format!("Rank {rank}, and likewise rank {}: {warning}", others[0]),
            2..MAX_NAMED_RANKS => format!("Rank {rank}, and likewise ranks {}: {warning}", others.join(", ")),
            count => format!("Rank {rank}, and likewise {}: {warning}", format_plural(count as u64, "other rank")),
        });
    }
    texts
}

pub fn title(job: &Job) -> String {
    let recorded = job.ranks.len() as u64;
    match job.world_size.map(u64::from) {
        Some(all) if all > recorded => format!("A job of {}, of which {recorded} are here", format_plural(all, "rank")),
        _ => format!("A job of {}", format_plural(recorded, "rank")),
    }
}

pub fn facts(job: &Job) -> Vec<Fact> {
    let mut facts = Vec::new();
    if let Some(peaks) = job.peak_bytes {
        facts.push(Fact::new("Peak", describe_spread(peaks, Unit::Bytes, job.ranks.len())));
    }
    if let Some(steps) = job.step_ns {
        facts.push(Fact::new("Step", describe_spread(steps, Unit::Ns, job.ranks.len())));
    }
    let first_to_run_out = match job.ranks.iter().find(|rank| Some(rank.rank) == job.runs_out_first) {
        Some(first) => describe_first_to_run_out(job, first),
        None => "cannot tell, since no rank's memory was recorded".to_owned(),
    };
    facts.push(Fact::new("Runs out first", first_to_run_out));
    if let Some(straggler) = describe_straggler(job) {
        facts.push(Fact::new("Straggler", straggler));
    }
    if let Some(collectives) = describe_collectives(job) {
        facts.push(Fact::new("Collectives", collectives));
    }
    if !job.missing_ranks.is_empty() {
        let numbers: Vec<String> = job.missing_ranks.iter().map(u32::to_string).collect();
        facts.push(Fact::new("No recording", format!("rank {}", numbers.join(", "))));
    }
    facts
}

/// The rank to show in full if the user names none.
pub fn main_rank(job: &Job) -> u32 {
    let straggler = job.straggler.map(|straggler| straggler.rank);
    job.runs_out_first.or(straggler).unwrap_or(job.ranks[0].rank)
}

/// Up to `count` of the ranks that matter most, in order of number.
pub fn notable_ranks(job: &Job, count: usize) -> Vec<&Rank> {
    let named_in_facts = [job.runs_out_first, job.straggler.map(|straggler| straggler.rank)];
    let mut ranks: Vec<&Rank> = job.ranks.iter().collect();
    ranks.sort_by_key(|rank| {
        let is_named = named_in_facts.contains(&Some(rank.rank));
        Reverse((is_named, rank.ran_out, rank.peak_bytes, rank.step_ns))
    });
    ranks.truncate(count);
    ranks.sort_by_key(|rank| rank.rank);
    ranks
}

fn describe_spread(spread: Spread, unit: Unit, rank_count: usize) -> String {
    let most = unit.format(spread.most);
    if spread.least == spread.most {
        return format!("{most} on each rank");
    }
    let least = unit.format(spread.least);
    let range = format!("{least} (rank {}) to {most} (rank {})", spread.least_rank, spread.most_rank);
    if rank_count > 2 { format!("{range}, median {}", unit.format(spread.median)) } else { range }
}

fn describe_first_to_run_out(job: &Job, first: &Rank) -> String {
    let number = first.rank;
    match job.ranks.iter().filter(|rank| rank.ran_out).count() {
        0 => match (first.device_bytes, first.peak_bytes) {
            (Some(device_bytes), Some(peak_bytes)) => {
                let spare = format_bytes(device_bytes.saturating_sub(peak_bytes));
                format!("none ran out; rank {number} is closest, with {spare} to spare")
            }
            _ => format!("none ran out; rank {number} has the highest peak"),
        },
        1 => format!("only rank {number} ran out"),
        failed if first.ran_out_unix_ns.is_some() => format!("rank {number} was the first of {failed} that ran out"),
        failed => format!("rank {number} is one of {failed} that ran out; without timestamps their order is unknown"),
    }
}

/// Returns `None` if there are no times by which to tell.
fn describe_straggler(job: &Job) -> Option<String> {
    let Some(straggler) = job.straggler else {
        return if job.step_ns.is_some() { Some("no rank stands out".to_owned()) } else { None };
    };
    let rank = straggler.rank;
    let lag = format_ns(straggler.lag_ns);
    Some(match straggler.basis {
        Basis::Measured => format!("rank {rank}, whose step takes {lag} longer"),
        basis => format!("rank {rank}: the median rank waits {lag} longer in collectives ({basis})"),
    })
}

/// Returns `None` if no rank has collectives.
fn describe_collectives(job: &Job) -> Option<String> {
    job.ranks.iter().find_map(|rank| rank.communication_ns)?;
    let Some(wait) = job.collective_wait else {
        return Some("cannot tell how much is waiting, since the ranks' collectives do not match".to_owned());
    };
    Some(format!(
        "{} of a rank's {}{} ({}) is waiting for the last of these ranks to arrive ({})",
        format_ns(wait.waiting_ns),
        format_ns(wait.total_ns),
        if job.step_ns.is_some() { " in a step" } else { "" },
        format_percent(wait.waiting_ns as f64 / wait.total_ns.max(1) as f64),
        wait.basis
    ))
}
