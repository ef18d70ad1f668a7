//! The summary of a job's ranks.

use super::Screen;
use highwater_core::report::Job;
use highwater_core::units::format_plural;
use highwater_core::view::{self, Unit};

const DEFAULT_ROWS: usize = 8;
const FACT_NAME_WIDTH: usize = 16;

pub(crate) fn job(job: &Job, rows: Option<usize>) -> String {
    let mut screen = Screen::new();
    screen.line(&view::job::title(job));
    for fact in view::job::facts(job) {
        screen.fact(&fact, FACT_NAME_WIDTH);
    }

    let listed = view::job::notable_ranks(job, rows.unwrap_or(DEFAULT_ROWS));
    screen.line("");
    screen.line(&format!("{:>6} {:>11} {:>11} {:>12} {:>11}", "rank", "peak", "step", "collectives", "waiting"));
    for rank in &listed {
        let peak = amount_or_dash(Unit::Bytes, rank.peak_bytes);
        let step = amount_or_dash(Unit::Ns, rank.step_ns);
        let collectives = amount_or_dash(Unit::Ns, rank.communication_ns);
        let waiting = amount_or_dash(Unit::Ns, rank.waiting_ns);
        let note = if rank.ran_out { "ran out" } else { "" };
        screen.line(&format!("{:>6} {peak:>11} {step:>11} {collectives:>12} {waiting:>11}  {note}", rank.rank));
    }
    let unlisted = match job.ranks.len() - listed.len() {
        0 => String::new(),
        count => format!("{} not listed. ", format_plural(count as u64, "rank")),
    };
    screen.line(&format!("{unlisted}One rank follows in full; --rank chooses another."));
    screen.finish()
}

fn amount_or_dash(unit: Unit, amount: Option<u64>) -> String {
    match amount {
        Some(amount) => unit.format(amount),
        None => "-".to_owned(),
    }
}
