//! A plan: its verdict, the table of options, the lines to paste, and what was not tried.

use super::{Screen, printable};
use highwater_core::plan::Plan;
use highwater_core::view::plan::{self, HEADINGS};

const COLUMN_GAP: &str = "  ";

pub(crate) fn plan(plan: &Plan, wants_all_lines: bool) -> String {
    let mut screen = Screen::new();
    let verdict = plan::verdict(plan);
    screen.titled_paragraph(&verdict.title, &verdict.text);
    screen.line("");
    table(&mut screen, plan);
    screen.paragraphs("", plan::notes(plan).into_iter());

    for option in plan::recipes(plan, wants_all_lines) {
        screen.line("");
        screen.paragraph("", &format!("For {}:", option.change));
        for line in option.lines.lines() {
            screen.verbatim(format!("    {}", printable(line)).trim_end());
        }
    }
    if !plan.skipped.is_empty() {
        screen.line("");
        screen.line("Left out");
        for skipped in &plan.skipped {
            screen.titled_paragraph(&format!("  {}", skipped.change), &skipped.reason);
        }
    }
    screen.warnings(&plan.warnings, None);
    screen.line("");
    screen.paragraph("", &plan::fitting_cards(plan));
    screen.finish()
}

/// A change that is too long for its column gets a line of its own.
fn table(screen: &mut Screen, plan: &Plan) {
    let mut rows = vec![HEADINGS.map(str::to_owned)];
    rows.extend(plan.options.iter().chain([&plan.current]).map(plan::cells));
    let widths: [usize; 5] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let [_, peak_width, room_width, cost_width, _] = widths;
    let figures_width: usize = widths[1..].iter().map(|width| width + COLUMN_GAP.len()).sum();
    let change_room = screen.width.saturating_sub(figures_width);
    let fitting_widths = rows.iter().map(|row| row[0].chars().count()).filter(|width| *width <= change_room);
    let change_width = fitting_widths.max().unwrap_or(0);

    for [mut change, peak, room, cost, numerics] in rows {
        if change.chars().count() > change_width {
            screen.paragraph("", &std::mem::take(&mut change));
        }
        let cells = [
            format!("{change:<change_width$}"),
            format!("{peak:>peak_width$}"),
            format!("{room:>room_width$}"),
            format!("{cost:<cost_width$}"),
            numerics,
        ];
        screen.line(&cells.join(COLUMN_GAP));
    }
}

/// Writes the last lines that a program printed to standard error.
pub(crate) fn show_end_of_output(output: &str, line_count: usize) {
    let lines: Vec<&str> = output.lines().collect();
    let mut screen = Screen::new();
    for line in &lines[lines.len().saturating_sub(line_count)..] {
        screen.verbatim(&printable(line));
    }
    super::tell(&screen.finish());
}
