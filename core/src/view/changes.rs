//! A comparison in words, so that the terminal, Markdown and the page say the same.

use super::{Cell, Sheet, Unit};
use crate::diff::{Change, Diff, Figures, Side};
use crate::units::{format_bytes, format_count, format_ns, short_path};

pub struct Changes {
    /// The last is that of the names.
    pub headings: Vec<&'static str>,
    pub rows: Vec<Vec<String>>,
    /// How many more changed.
    pub hidden: usize,
}

pub fn signed(old: u64, new: u64, format: impl Fn(u64) -> String) -> String {
    match new.cmp(&old) {
        std::cmp::Ordering::Equal => String::new(),
        order => format!("{}{}", if order.is_gt() { '+' } else { '-' }, format(old.abs_diff(new))),
    }
}

fn sentence(what: &str, (old, new): (u64, u64), format: fn(u64) -> String, note: &str) -> String {
    let share = if old > 0 { format!(", {:+.1}%", (new as f64 / old as f64 - 1.0) * 100.0) } else { String::new() };
    match old == new {
        true => format!("{what}: {}, unchanged{note}", format(new)),
        false => format!("{what}: {} to {} ({}{share}){note}", format(old), format(new), signed(old, new, format)),
    }
}

pub fn summary(diff: &Diff) -> Vec<String> {
    let (old, new, unit) = (&diff.old, &diff.new, if diff.per_step { " in a step" } else { "" });
    let both = |figure: fn(&Figures) -> u64| {
        Some((figure(&old.total), figure(&new.total))).filter(|(old, new)| *old > 0 && *new > 0)
    };
    let basis =
        if old.basis == new.basis { format!(", {}", new.basis) } else { format!(", {} and {}", old.basis, new.basis) };
    let peak = format!("Peak on {}", new.device.as_deref().unwrap_or_default());
    let failure = |side: &Side, age: &str| {
        (side.ooms > 0).then(|| format!("The {age} run ran out of memory, so it needs more than its peak"))
    };
    let facts = [
        failure(new, "new"),
        failure(old, "old"),
        diff.peaks().map(|peaks| sentence(&peak, peaks, format_bytes, &basis)),
        old.peak.reserved_bytes.zip(new.peak.reserved_bytes).map(|bytes| sentence("Reserved", bytes, format_bytes, "")),
        both(|total| total.allocations).map(|counts| sentence(&format!("Allocations{unit}"), counts, format_count, "")),
        old.step_ns.zip(new.step_ns).map(|times| sentence("A step", times, format_ns, "")),
        both(|total| total.time_ns).map(|times| sentence(&format!("Time of the ops{unit}"), times, format_ns, "")),
    ];
    facts.into_iter().flatten().collect()
}

/// Those that have a change, each with at most `limit` rows.
pub fn tables(diff: &Diff, limit: usize) -> Vec<Changes> {
    type Column = (&'static str, fn(&Figures) -> u64, fn(u64) -> String);
    let columns: [Column; 4] = [
        ("At the peak", |it| it.peak_bytes, format_bytes),
        ("Allocations", |it| it.allocations, format_count),
        ("Time", |it| it.time_ns, format_ns),
        ("Calls", |it| it.calls, format_count),
    ];
    let table = |(heading, changes): (&'static str, &Vec<Change>)| {
        let shown = &changes[..changes.len().min(limit)];
        let differs = |(_, figure, _): &&Column| shown.iter().any(|change| figure(&change.old) != figure(&change.new));
        let columns: Vec<_> = columns.iter().filter(differs).collect();
        let row = |change: &Change| {
            let figures =
                columns.iter().map(|(_, figure, format)| signed(figure(&change.old), figure(&change.new), *format));
            figures.chain([name(heading, change).to_owned()]).collect()
        };
        let headings = columns.iter().map(|(heading, ..)| *heading).chain([heading]).collect();
        Changes { headings, rows: shown.iter().map(row).collect(), hidden: changes.len() - shown.len() }
    };
    groups(diff).map(table).collect()
}

fn groups(diff: &Diff) -> impl Iterator<Item = (&'static str, &Vec<Change>)> {
    let all = [("Role", &diff.roles), ("Line", &diff.lines), ("Module", &diff.modules), ("Op", &diff.ops)];
    all.into_iter().filter(|(.., changes)| !changes.is_empty())
}

fn name<'a>(heading: &str, change: &'a Change) -> &'a str {
    change.name.as_deref().map_or("(none)", |name| if heading == "Line" { short_path(name) } else { name })
}

/// The same as [`tables`], with every row.
pub(super) fn sheets(diff: &Diff) -> Vec<Sheet> {
    let sheet = |(heading, changes): (&str, &Vec<Change>)| {
        let row = |change: &Change| {
            let cell = |unit, figure: fn(&Figures) -> u64| match (figure(&change.old), figure(&change.new)) {
                (old, new) if old == new => Cell::Empty,
                (old, new) => Cell::Change(unit, old, new),
            };
            let cells = [
                Cell::Short(name(heading, change).to_owned(), change.name.clone().unwrap_or_default()),
                cell(Unit::Bytes, |it| it.peak_bytes),
                cell(Unit::Count, |it| it.allocations),
                cell(Unit::Ns, |it| it.time_ns),
                cell(Unit::Count, |it| it.calls),
            ];
            (cells, None)
        };
        let headings = [heading, "At the peak", "Allocations", "Time", "Calls"];
        Sheet::new(format!("Changes by {}", heading.to_lowercase()), headings, changes.iter().map(row))
    };
    groups(diff).map(sheet).collect()
}
