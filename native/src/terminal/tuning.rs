//! Every candidate for one problem.

use super::Screen;
use highwater_core::tune::{Measurement, Tuning};
use highwater_core::units::{format_bytes, format_ns};

pub(crate) fn tuning(tuning: &Tuning) -> String {
    let (mut screen, problem) = (Screen::new(), &tuning.problem);
    let libraries: Vec<_> = problem.libraries.iter().map(|(name, version)| format!("{name} {version}")).collect();
    screen.paragraph("", &problem.to_string());
    screen.paragraph("", &format!("On {}, with {}", problem.device, libraries.join(", ")));
    screen.line("");

    let mut candidates: Vec<&Measurement> = tuning.candidates.iter().collect();
    candidates.sort_by_key(|candidate| candidate.time_ns.unwrap_or(u64::MAX));
    let width = candidates.iter().map(|candidate| candidate.name.chars().count()).max().unwrap_or(0).clamp(9, 32);
    let row = |name: &str, time: &str, scratch: &str, runs: &str| {
        format!("  {name:<width$} {time:>10} {scratch:>10} {runs:>5}  ")
    };
    screen.line(&row("Algorithm", "Time", "Scratch", "Runs"));
    for Measurement { name, scratch_bytes, time_ns, runs, failure, .. } in candidates {
        let note = match failure {
            Some(failure) => &failure.message,
            None if tuning.fastest.as_ref() == Some(name) => "chosen",
            None if tuning.fastest_without_scratch.as_ref() == Some(name) => "chosen when memory is short",
            None => "",
        };
        let time = time_ns.map_or("-".to_owned(), format_ns);
        screen.line(
            &(row(name, &time, &format_bytes(*scratch_bytes), &runs.to_string())
                + if failure.is_some() { "failed" } else { note }),
        );
        failure.iter().for_each(|_| screen.paragraph("      ", note));
    }
    if !tuning.votes.is_empty() {
        screen.line("");
        screen.paragraph("Voting: ", &tuning.votes.join("; "));
    }
    screen.finish()
}
