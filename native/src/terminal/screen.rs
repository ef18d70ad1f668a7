//! Lines, paragraphs and tables, laid out for the terminal's width.

use super::printable;
use highwater_core::Warning;
use highwater_core::view::{Breakdown, BreakdownPart, Fact, Unit};
use unicode_truncate::UnicodeTruncateStr;

/// The width of output that goes to a file or a pipe.
const DEFAULT_WIDTH: usize = 100;
const MIN_WIDTH: usize = 60;
const MAX_WIDTH: usize = 120;

/// Text that is being put together for the terminal.
pub(crate) struct Screen {
    text: String,
    pub(super) width: usize,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let width = match terminal_size::terminal_size_of(std::io::stdout()) {
            Some((terminal_size::Width(columns), _)) => usize::from(columns).clamp(MIN_WIDTH, MAX_WIDTH),
            None => DEFAULT_WIDTH,
        };
        Self { text: String::new(), width }
    }

    /// Adds a line, and cuts off what does not fit.
    pub(crate) fn line(&mut self, line: &str) {
        let line = printable(line.trim_end());
        let (visible, _) = line.unicode_truncate(self.width);
        if visible.len() == line.len() {
            self.text += &line;
        } else {
            let (start, _) = line.unicode_truncate(self.width - 1);
            self.text += start;
            self.text.push('…');
        }
        self.text.push('\n');
    }

    /// Adds text of our own that is meant to be pasted, and so is neither cut nor wrapped.
    pub(crate) fn verbatim(&mut self, lines: &str) {
        self.text += lines;
        self.text.push('\n');
    }

    /// Adds `lead` and then `text`. What does not fit is wrapped, and indented to the end of `lead`.
    pub(crate) fn paragraph(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(self.width).initial_indent(lead).subsequent_indent(&indent);
        self.verbatim(&textwrap::fill(&printable(text), options));
    }

    /// Like [`Self::paragraph`], for a title that may hold a name from a file, and so may be unsafe or very long.
    pub(super) fn titled_paragraph(&mut self, title: &str, text: &str) {
        let lead = format!("{}: ", printable(title));
        if lead.chars().count() <= self.width / 2 {
            self.paragraph(&lead, text);
        } else {
            self.paragraph("", &format!("{title}: {text}"));
        }
    }

    pub(super) fn fact(&mut self, fact: &Fact, name_width: usize) {
        self.paragraph(&format!("  {:<name_width$}", fact.name), &fact.value);
    }

    pub(super) fn breakdown(&mut self, breakdown: &Breakdown) {
        self.line("");
        self.line(&breakdown.title);
        if breakdown.notes_are_reasons {
            self.parts_with_wrapped_notes(breakdown);
        } else {
            self.parts_in_columns(breakdown);
        }
    }

    fn parts_in_columns(&mut self, breakdown: &Breakdown) {
        let parts = &breakdown.parts;
        let count_width = parts.iter().map(|part| part.count.label().len()).max().unwrap_or(0) + 1;
        // Only a name that a note follows needs a column of its own.
        let noted_names = parts.iter().filter(|part| !part.note.is_empty()).map(|part| part.name.chars().count());
        let longest_name = noted_names.max().unwrap_or(0);
        let name_width = longest_name.min(self.width / 2);
        let longest_note = parts.iter().map(|part| part.note.chars().count()).max().unwrap_or(0);
        for part in parts {
            let amount = breakdown.unit.format(part.amount);
            let share = part.share.map(percentage).unwrap_or_default();
            let figures = format!("{amount:>11} {share:>4} {:>count_width$}  ", aligned_count(part));
            let whole_room = self.width.saturating_sub(figures.chars().count());
            if breakdown.unit == Unit::Ns && longest_name + 2 + longest_note > whole_room {
                self.line(&format!("{figures}{}", shorten_path(&part.name, whole_room)));
                if !part.note.is_empty() {
                    self.paragraph(&" ".repeat(figures.chars().count() + 2), &part.note);
                }
                continue;
            }
            let room = if part.note.is_empty() { self.width.saturating_sub(figures.len()) } else { name_width };
            self.line(&format!("{figures}{:<name_width$}  {}", shorten_path(&part.name, room), part.note));
        }
    }

    fn parts_with_wrapped_notes(&mut self, breakdown: &Breakdown) {
        for part in &breakdown.parts {
            let amount = breakdown.unit.format(part.amount);
            let share = percentage(part.share.unwrap_or(0.0));
            self.paragraph(&format!("{amount:>11} {share:>4}  {:<16} ", part.name), &part.note);
        }
    }

    /// Adds the warnings, apart from those about devices other than the one shown.
    pub(crate) fn warnings(&mut self, warnings: &[Warning], device: Option<&str>) {
        let relevant = warnings.iter().filter(|warning| warning.applies_to(device));
        self.paragraphs("Warning: ", relevant.map(ToString::to_string));
    }

    /// Adds a blank line and then each text as a paragraph, or nothing if there is no text.
    pub(super) fn paragraphs(&mut self, lead: &str, texts: impl Iterator<Item = String>) {
        for (index, text) in texts.enumerate() {
            if index == 0 {
                self.line("");
            }
            self.paragraph(lead, &text);
        }
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}

fn percentage(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// A space in place of the plural's "s" keeps the numbers in one column.
fn aligned_count(part: &BreakdownPart) -> String {
    let is_plural = part.count.number().is_some_and(|number| number != 1);
    if is_plural { part.count.label() } else { part.count.label() + " " }
}

/// Cuts off the start of a path that is too long, since a path says most at its end. Other names stay as they are.
pub(super) fn shorten_path(name: &str, room: usize) -> String {
    let is_path = name.contains('/') && !name.contains('<');
    if !is_path || name.chars().count() <= room {
        return name.to_owned();
    }
    let (end, _) = name.unicode_truncate_start(room.saturating_sub(1));
    format!("…{end}")
}
