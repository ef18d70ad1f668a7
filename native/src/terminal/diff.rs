//! A comparison, for a terminal or a pull request.

use super::{Screen, ending, printable};
use highwater_core::Warning;
use highwater_core::diff::Diff;
use highwater_core::view::changes::{self, Changes};

const FIGURE_WIDTH: usize = 12;

fn warnings(diff: &Diff) -> Vec<Warning> {
    let only_old = diff.old.warnings.iter().filter(|old| diff.new.warnings.iter().all(|new| new.code != old.code));
    diff.new.warnings.iter().chain(only_old).cloned().collect()
}

pub(crate) fn diff(diff: &Diff, rows: usize) -> String {
    let mut screen = Screen::new();
    screen.paragraph("", &format!("From {} to {}", diff.old.file, diff.new.file));
    screen.line("");
    changes::summary(diff).iter().for_each(|fact| screen.paragraph("", fact));
    for Changes { headings, rows, hidden } in changes::tables(diff, rows) {
        screen.line("");
        for cells in [headings.into_iter().map(str::to_owned).collect()].iter().chain(&rows) {
            let Some((name, figures)) = Vec::as_slice(cells).split_last() else { continue };
            let figures: String = figures.iter().map(|figure: &String| format!("{figure:>FIGURE_WIDTH$}")).collect();
            screen.line(&format!(
                "{figures}  {}",
                ending(name, screen.width.saturating_sub(figures.chars().count() + 2))
            ));
        }
        if hidden > 0 {
            screen.line(&format!("  and {hidden} more"));
        }
    }
    screen.warnings(&warnings(diff), diff.new.device.as_deref());
    screen.finish()
}

/// Nothing in a code span is markup, a link or a mention. Only a bar would still end the cell.
fn code(text: &str) -> String {
    let text = printable(text);
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or(0) + 1);
    format!("{fence} {} {fence}", text.replace("\\|", "\\\u{200b}|").replace('|', "\\|"))
}

pub(crate) fn diff_markdown(diff: &Diff, rows: usize, breach: Option<&str>) -> String {
    let mut lines = vec![format!("### Highwater: {} to {}", code(&diff.old.file), code(&diff.new.file)), String::new()];
    lines.extend(breach.map(|breach| format!("**The {breach}.**\n")));
    let device = diff.new.device.as_deref().unwrap_or_default();
    let fact = |fact: String| match fact.strip_prefix(&format!("Peak on {device}")) {
        Some(rest) => format!("- Peak on {}{rest}", code(device)),
        None => format!("- {fact}"),
    };
    lines.extend(changes::summary(diff).into_iter().map(fact));
    for Changes { headings, rows, hidden } in changes::tables(diff, rows) {
        lines.push(format!("\n| {} |\n|{} --- |", headings.join(" | "), " ---: |".repeat(headings.len() - 1)));
        for mut cells in rows {
            cells.last_mut().into_iter().for_each(|name| *name = code(name));
            lines.push(format!("| {} |", cells.join(" | ")));
        }
        lines.extend((hidden > 0).then(|| format!("\nAnd {hidden} more.")));
    }
    lines.extend(warnings(diff).iter().map(|warning| format!("\nWarning: {}", code(&warning.to_string()))));
    lines.join("\n") + "\n"
}
