//! Every candidate for one tuned problem.

use super::Screen;
use highwater_core::tune::Tuning;
use highwater_core::units::{format_bytes, format_ns};
use highwater_core::view::tunings::{self, Shortage};

const NAME_HEADING: &str = "Algorithm";
const MAX_NAME_WIDTH: usize = 32;

pub(crate) fn tuning(tuning: &Tuning) -> String {
    let mut screen = Screen::new();
    screen.paragraph("", &tuning.problem.to_string());
    screen.paragraph("", &tunings::place(tuning));
    screen.line("");

    let candidates = tunings::fastest_first(tuning);
    let longest_name = candidates.iter().map(|candidate| candidate.name.chars().count()).max().unwrap_or(0);
    let name_width = longest_name.clamp(NAME_HEADING.len(), MAX_NAME_WIDTH);
    screen.line(&format!("  {NAME_HEADING:<name_width$} {:>10} {:>10} {:>5}", "Time", "Scratch", "Runs"));
    for candidate in candidates {
        screen.line(&format!(
            "  {:<name_width$} {:>10} {:>10} {:>5}  {}",
            candidate.name,
            candidate.time_ns.map_or("-".to_owned(), format_ns),
            format_bytes(candidate.scratch_bytes),
            candidate.runs,
            tunings::standing(tuning, candidate, Shortage::None)
        ));
        if let Some(failure) = &candidate.failure {
            screen.paragraph("      ", &failure.message);
        }
    }
    if !tuning.votes.is_empty() {
        screen.line("");
        screen.paragraph("Voting: ", &tuning.votes.join("; "));
    }
    screen.finish()
}
