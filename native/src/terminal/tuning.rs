//! Every candidate for one problem.

use super::Screen;
use highwater_core::tune::Tuning;
use highwater_core::units::{format_bytes, format_ns};
use highwater_core::view::tunings;

pub(crate) fn tuning(tuning: &Tuning) -> String {
    let (mut screen, candidates) = (Screen::new(), tunings::fastest_first(tuning));
    screen.paragraph("", &tuning.problem.to_string());
    screen.paragraph("", &tunings::place(tuning));
    screen.line("");

    let width = candidates.iter().map(|candidate| candidate.name.chars().count()).max().unwrap_or(0).clamp(9, 32);
    let row = |name: &str, time: &str, scratch: &str, runs: &str| {
        format!("  {name:<width$} {time:>10} {scratch:>10} {runs:>5}  ")
    };
    screen.line(&row("Algorithm", "Time", "Scratch", "Runs"));
    for candidate in candidates {
        let (time, scratch) =
            (candidate.time_ns.map_or("-".to_owned(), format_ns), format_bytes(candidate.scratch_bytes));
        screen.line(
            &(row(&candidate.name, &time, &scratch, &candidate.runs.to_string())
                + tunings::standing(tuning, candidate)),
        );
        candidate.failure.iter().for_each(|failure| screen.paragraph("      ", &failure.message));
    }
    if !tuning.votes.is_empty() {
        screen.line("");
        screen.paragraph("Voting: ", &tuning.votes.join("; "));
    }
    screen.finish()
}
