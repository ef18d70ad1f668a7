//! A comparison, for a terminal or a pull request.

use super::screen::shorten_path;
use super::{Screen, printable};
use highwater_core::facade::DiffAnswer;
use highwater_core::view::changes::{self, ChangeTable};

/// A column of figures is this wide, unless it needs more to keep a gap before its longest.
const MIN_FIGURE_WIDTH: usize = 12;
const FIGURE_GAP: usize = 2;
const ZERO_WIDTH_SPACE: char = '\u{200b}';

/// A line of a table as text. The name comes last, where it can be long without moving the figures.
struct TextRow {
    figures: Vec<String>,
    name: String,
}

impl TextRow {
    /// `cells` has the name first, as a table does.
    fn new(mut cells: impl Iterator<Item = String>) -> Self {
        let name = cells.next().unwrap_or_default();
        Self { figures: cells.collect(), name }
    }

    fn headings(changes: &ChangeTable) -> Self {
        Self::new(changes.table.headings.iter().cloned())
    }

    fn body(changes: &ChangeTable) -> impl Iterator<Item = Self> {
        changes.table.rows.iter().map(|row| Self::new(row.cells.iter().map(ToString::to_string)))
    }
}

pub(crate) fn diff(answer: &DiffAnswer, max_rows: usize) -> String {
    let diff = &answer.diff;
    let mut screen = Screen::new();
    screen.paragraph("", &format!("From {} to {}", diff.old.file, diff.new.file));
    screen.paragraphs("", changes::summary(diff, str::to_owned).into_iter().chain(answer.why_no_changes.clone()));
    for table in changes::tables(diff, max_rows) {
        screen.line("");
        let widths = figure_widths(&table);
        print_row(&mut screen, &TextRow::headings(&table), &widths);
        for row in TextRow::body(&table) {
            print_row(&mut screen, &row, &widths);
        }
        if table.hidden_rows > 0 {
            screen.line(&format!("  and {} more", table.hidden_rows));
        }
    }
    screen.paragraphs("Warning: ", changes::warnings(diff).into_iter());
    screen.finish()
}

fn figure_widths(table: &ChangeTable) -> Vec<usize> {
    let mut widths = vec![MIN_FIGURE_WIDTH; TextRow::headings(table).figures.len()];
    for row in TextRow::body(table) {
        for (width, figure) in widths.iter_mut().zip(&row.figures) {
            *width = (*width).max(figure.chars().count() + FIGURE_GAP);
        }
    }
    widths
}

fn print_row(screen: &mut Screen, row: &TextRow, widths: &[usize]) {
    let mut line: String = row.figures.iter().zip(widths).map(|(figure, width)| format!("{figure:>width$}")).collect();
    line += "  ";
    line += &shorten_path(&row.name, screen.width.saturating_sub(line.chars().count()));
    screen.line(&line);
}

pub(crate) fn diff_markdown(answer: &DiffAnswer, max_rows: usize) -> String {
    let diff = &answer.diff;
    let mut text = format!("### Highwater: {} to {}\n\n", code_span(&diff.old.file), code_span(&diff.new.file));
    if let Some(gate) = &answer.gate {
        for breach in &gate.breaches {
            text += &format!("**{breach}**\n\n");
        }
    }
    for sentence in changes::summary(diff, code_span).iter().chain(&answer.why_no_changes) {
        text += &format!("- {sentence}\n");
    }
    for table in changes::tables(diff, max_rows) {
        text += &markdown_table(&table);
    }
    for warning in changes::warnings(diff) {
        text += &format!("\nWarning: {}\n", code_span(&warning));
    }
    text
}

fn markdown_table(table: &ChangeTable) -> String {
    let line = |figures: &[String], name: &str| {
        let figures: String = figures.iter().map(|figure| format!(" {figure} |")).collect();
        format!("|{figures} {name} |\n")
    };
    let headings = TextRow::headings(table);
    let mut text = format!("\n{}", line(&headings.figures, &headings.name));
    text += &format!("|{} --- |\n", " ---: |".repeat(headings.figures.len()));
    for row in TextRow::body(table) {
        text += &line(&row.figures, &code_span(&row.name));
    }
    if table.hidden_rows > 0 {
        text += &format!("\nAnd {} more.\n", table.hidden_rows);
    }
    text
}

/// Keeps users' text from being read as markup, a link or a mention.
fn code_span(text: &str) -> String {
    let text = printable(text);
    let longest_backtick_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_backtick_run + 1);
    // A bar ends a table's cell even in a code span. It is escaped, and a backslash before it must not undo that.
    let text = text.replace("\\|", &format!("\\{ZERO_WIDTH_SPACE}|")).replace('|', "\\|");
    format!("{fence} {text} {fence}")
}
