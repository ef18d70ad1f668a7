//! Text for people. Names come from files, so nothing is printed before its control characters are escaped.

mod diff;
mod fit;
mod job;
mod placement;
mod plot;
mod predict;
mod replay;
mod report;
mod tuning;

pub(crate) use diff::{diff, diff_markdown};
pub(crate) use fit::fit;
pub(crate) use job::job;
pub(crate) use placement::placement;
pub(crate) use predict::predict;
pub(crate) use replay::replay;
pub(crate) use report::report;
pub(crate) use tuning::tuning;

use highwater_core::Warning;
use highwater_core::view::tables::Table;
use indicatif::{ProgressBar, ProgressBarIter, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use std::io::{Read, Write};
use unicode_truncate::UnicodeTruncateStr;

/// Writes a line to standard error.
pub(crate) fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "highwater: {}", printable(message));
}

/// Writes a screen to standard error, for when standard output is another program's.
pub(crate) fn tell(screen: &str) {
    let _ = write!(std::io::stderr(), "\n{screen}");
}

/// A bar on standard error, if that is a terminal. It goes when it is dropped.
pub(crate) fn progress(what: &'static str, length: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} {wide_msg}").expect("the template is sound");
    ProgressBar::new(length).with_style(style).with_prefix(what).with_finish(ProgressFinish::AndClear)
}

/// Shows how much of `source` has been read, once that has taken long enough to notice.
pub(crate) fn reading<S: Read>(name: &str, source: S, bytes: Option<u64>) -> impl Read + use<S> {
    struct Watched<R>(ProgressBarIter<R>);
    impl<R: Read> Read for Watched<R> {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            if self.0.progress.is_hidden() && self.0.progress.elapsed().as_millis() > 500 {
                self.0.progress.set_draw_target(ProgressDrawTarget::stderr());
            }
            self.0.read(buffer)
        }
    }
    let template = if bytes.is_some() {
        "Reading {bar:30} {bytes}/{total_bytes} {wide_msg}"
    } else {
        "Reading {bytes} {wide_msg}"
    };
    let bar = ProgressBar::with_draw_target(bytes, ProgressDrawTarget::hidden()).with_finish(ProgressFinish::AndClear);
    let bar = bar.with_style(ProgressStyle::with_template(template).expect("the template is sound"));
    Watched(bar.with_message(printable(name)).wrap_read(source))
}

/// Like [`progress`], for work of unknown length.
pub(crate) fn spinner(what: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(what).with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(std::time::Duration::from_millis(250));
    spinner
}

fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        let reorders_text = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if character.is_control() || reorders_text {
            safe.extend(character.escape_default())
        } else {
            safe.push(character)
        }
    }
    safe
}

/// A path says most at its end, and any other name at its start.
fn ending(name: &str, room: usize) -> String {
    let is_path = name.contains('/') && !name.contains('<');
    match name.unicode_truncate_start(room.saturating_sub(1)) {
        (end, _) if is_path && name.chars().count() > room => format!("…{end}"),
        _ => name.to_owned(),
    }
}

/// Lines of text for a terminal of known width.
pub(crate) struct Screen {
    text: String,
    width: usize,
}

impl Screen {
    pub(crate) fn new() -> Self {
        let columns = terminal_size::terminal_size_of(std::io::stdout()).map_or(100, |(width, _)| width.0.into());
        Self { text: String::new(), width: columns.clamp(60, 120) }
    }

    /// Cuts what does not fit.
    pub(crate) fn line(&mut self, line: &str) {
        let line = printable(line.trim_end());
        match line.unicode_truncate(self.width) {
            (whole, _) if whole.len() == line.len() => self.text.push_str(whole),
            _ => self.text.extend([line.unicode_truncate(self.width - 1).0, "…"]),
        }
        self.text.push('\n');
    }

    /// Our own text that is there to be pasted, and so is neither cut nor wrapped.
    pub(crate) fn verbatim(&mut self, lines: &str) {
        self.text.extend([lines, "\n"]);
    }

    /// Wraps what does not fit, under the end of `lead`.
    pub(crate) fn paragraph(&mut self, lead: &str, text: &str) {
        let indent = " ".repeat(lead.chars().count());
        let options = textwrap::Options::new(self.width).initial_indent(lead).subsequent_indent(&indent);
        self.text.extend([&textwrap::fill(&printable(text), options), "\n"]);
    }

    pub(crate) fn table(&mut self, table: &Table) {
        self.line("");
        self.line(&table.title);
        let count_width = table.rows.iter().map(|row| row.count.len()).max().unwrap_or(0);
        let noted = table.rows.iter().filter(|row| !row.note.is_empty());
        let name_width = noted.map(|row| row.name.chars().count()).max().unwrap_or(0).min(self.width / 2);
        for row in &table.rows {
            let share = row.share.map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default();
            // Padding the singular keeps the numbers in one column.
            let count = if row.count.ends_with('s') { row.count.clone() } else { format!("{} ", row.count) };
            let figures = format!("{:>11} {share:>4} {count:>width$}  ", row.amount, width = count_width + 1);
            let room = if row.note.is_empty() { self.width.saturating_sub(figures.len()) } else { name_width };
            self.line(&format!("{figures}{:<name_width$}  {}", ending(&row.name, room), row.note));
        }
    }

    /// A table whose notes are reasons, which wrap instead of being cut.
    pub(crate) fn roles(&mut self, table: &Table) {
        self.line("");
        self.line(&table.title);
        for row in &table.rows {
            let share = row.share.unwrap_or(0.0) * 100.0;
            self.paragraph(&format!("{:>11} {share:>3.0}%  {:<16} ", row.amount, row.name), &row.note);
        }
    }

    /// Leaves out those about devices other than the one shown.
    pub(crate) fn warnings(&mut self, warnings: &[Warning], device: Option<&str>) {
        let warnings: Vec<_> = warnings.iter().filter(|warning| warning.applies_to(device)).collect();
        if !warnings.is_empty() {
            self.line("");
        }
        warnings.iter().for_each(|warning| self.paragraph("Warning: ", &warning.to_string()));
    }

    pub(crate) fn finish(self) -> String {
        self.text
    }
}
