//! A job's ranks on part of a screen.

use super::Screen;
use highwater_core::Basis;
use highwater_core::report::{Job, Rank, Spread};
use highwater_core::units::{format_bytes, format_ns, format_plural};

const ROWS: usize = 8;

pub(crate) fn job(job: &Job, rows: Option<usize>) -> String {
    let mut screen = Screen::new();
    screen.line(&format!("A job of {}", format_plural(job.ranks.len() as u64, "rank")));
    let missing: Vec<_> = job.missing_ranks.iter().map(u32::to_string).collect();
    let facts = [
        ("Peak", job.peak_bytes.map(|it| spread(it, format_bytes))),
        ("Step", job.step_ns.map(|it| spread(it, format_ns))),
        ("Runs out first", first_out(job)),
        ("Straggler", straggler(job)),
        ("No recording", (!missing.is_empty()).then(|| format!("rank {}", missing.join(", ")))),
    ];
    for (name, fact) in facts {
        fact.into_iter().for_each(|fact| screen.paragraph(&format!("  {name:<16}"), &fact));
    }

    let mut ranks: Vec<&Rank> = job.ranks.iter().collect();
    let named = [job.runs_out_first, job.straggler.map(|it| it.rank)];
    ranks.sort_by_key(|it| std::cmp::Reverse((named.contains(&Some(it.rank)), it.ran_out, it.peak_bytes, it.step_ns)));
    let hidden = ranks.split_off(rows.unwrap_or(ROWS).min(ranks.len())).len();
    ranks.sort_by_key(|it| it.rank);
    screen.line("");
    screen.line(&format!("{:>6} {:>11} {:>11} {:>12}", "rank", "peak", "step", "collectives"));
    for rank in ranks {
        let [step, collectives] = [rank.step_ns, rank.communication_ns].map(|ns| ns.map_or("-".to_owned(), format_ns));
        let (peak, note) =
            (rank.peak_bytes.map_or("-".to_owned(), format_bytes), if rank.ran_out { "ran out" } else { "" });
        screen.line(&format!("{:>6} {peak:>11} {step:>11} {collectives:>12}  {note}", rank.rank));
    }
    let more =
        if hidden > 0 { format!("{} not listed. ", format_plural(hidden as u64, "rank")) } else { String::new() };
    screen.line(&format!("{more}One rank follows in full; --rank chooses another."));
    screen.finish()
}

fn spread(spread: Spread, format: fn(u64) -> String) -> String {
    let [least, median, most] = [spread.least, spread.median, spread.most].map(format);
    if spread.least == spread.most {
        return format!("{most} on each");
    }
    format!("{least} (rank {}) to {most} (rank {}), median {median}", spread.least_rank, spread.most_rank)
}

fn first_out(job: &Job) -> Option<String> {
    let rank = job.ranks.iter().find(|rank| Some(rank.rank) == job.runs_out_first)?;
    let failed = job.ranks.iter().filter(|rank| rank.ran_out).count();
    let why = match (failed, rank.device_bytes.zip(rank.peak_bytes)) {
        (0, Some((size, peak))) => format!("would, with {} to spare", format_bytes(size.saturating_sub(peak))),
        (0, None) => "would, with the highest peak".to_owned(),
        (1, _) => "did, and no other".to_owned(),
        _ if rank.ran_out_unix_ns.is_some() => format!("did, the earliest of {failed}"),
        _ => format!("did, as one of {failed}; they have no clock"),
    };
    Some(format!("rank {} {why}", rank.rank))
}

fn straggler(job: &Job) -> Option<String> {
    let Some(straggler) = job.straggler else { return job.step_ns.map(|_| "none stands out".to_owned()) };
    let (rank, lag) = (straggler.rank, format_ns(straggler.lag_ns));
    Some(match straggler.basis {
        Basis::Measured => format!("rank {rank}, whose step takes {lag} longer"),
        basis => format!("rank {rank}: the middle rank waits {lag} longer in collectives ({basis})"),
    })
}
