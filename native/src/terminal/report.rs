//! The overview of one recording, on one screen.

use super::{Screen, plot};
use highwater_core::Basis;
use highwater_core::facade::OpenRecording;
use highwater_core::units::format_bytes;
use highwater_core::view::Grouping;
use highwater_core::view::{Axis, Medium, OverviewOptions, PeakSummary, Timeline};

/// Shows `device` in full, and the other devices in one line.
pub(crate) fn report(
    recording: &OpenRecording,
    device: Option<usize>,
    grouping: Grouping,
    rows: Option<usize>,
) -> String {
    let overview = recording.overview(&OverviewOptions { device, medium: Medium::Terminal { grouping, rows } });
    let mut screen = Screen::new();
    screen.paragraph("", &overview.title);
    for finding in overview.verdict.iter().chain(&overview.findings) {
        screen.line("");
        screen.titled_paragraph(&finding.title, &finding.text);
    }

    for evidence in &overview.failure {
        screen.breakdown(evidence);
    }
    let ran_out = recording.report().memory.iter().flat_map(|memory| &memory.ooms).any(|oom| !oom.survived);
    if ran_out && !overview.failure.is_empty() {
        screen.line("Run `highwater fit` on this file to find what would make it fit.");
    }
    if let Some(leaks) = &overview.leaks {
        screen.breakdown(leaks);
    }
    if let (Some(summary), Some(device)) = (&overview.peak, device) {
        peak(&mut screen, summary);
        if let Some(timeline) = Timeline::of(recording.recording(), device, Axis::Time, plot::columns(&screen)) {
            plot::draw(&mut screen, &timeline);
        }
    }
    for holders in &overview.holders {
        screen.breakdown(holders);
    }
    if let Some(roles) = &overview.roles_in_brief {
        screen.paragraph("  By role: ", &format!("{roles}. --by role gives the reasons."));
    }
    if let Some(peaks) = &overview.phase_peaks {
        screen.line("");
        screen.paragraph("Peaks of the phases: ", &format!("{peaks}. --at NAME shows what is live at one."));
    }
    if let Some(peaks) = &overview.other_peaks {
        screen.line("");
        let label = if overview.peak.is_some() { "Other peaks: " } else { "Other devices: " };
        screen.paragraph(label, &format!("{peaks}. --device shows one in full."));
    }

    screen.paragraphs("", overview.facts.into_iter().map(|fact| fact.text));
    for table in &overview.tables {
        screen.breakdown(table);
    }
    screen.paragraphs("Warning: ", overview.warnings.into_iter().map(|warning| warning.text));
    if !overview.missing.is_empty() {
        screen.line("");
        screen.paragraph("Not recorded: ", &overview.missing.join(" "));
    }
    screen.finish()
}

fn peak(screen: &mut Screen, summary: &PeakSummary) {
    let is_dry_run = summary.figures.iter().all(|figure| figure.basis == Basis::DryRun);
    let mut figures = Vec::new();
    for figure in &summary.figures {
        let amount = format!("{} {}", format_bytes(figure.bytes), figure.kind);
        let needs_own_label = figure.basis != Basis::Measured && !is_dry_run;
        figures.push(if needs_own_label { format!("{amount} ({})", figure.basis) } else { amount });
    }
    let shared_label = if is_dry_run { format!(" ({})", Basis::DryRun) } else { String::new() };
    screen.line("");
    screen.paragraph("", &summary.title);
    screen.paragraph("  ", &(figures.join(", ") + &shared_label));
}
