//! How the ranks of a job differ, in words.

use super::{Fact, Unit};
use crate::Basis;
use crate::report::{Job, Rank, Spread};
use crate::units::{format_bytes, format_ns, format_percent, format_plural};
use std::cmp::Reverse;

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
    if let Some(first) = job.ranks.iter().find(|rank| Some(rank.rank) == job.runs_out_first) {
        facts.push(Fact::new("Runs out first", describe_first_to_run_out(job, first)));
    }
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
