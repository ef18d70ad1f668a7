//! A comparison in words and tables, for the terminal, for Markdown and for the page.

use super::{Cell, Table, Unit};
use crate::diff::{CategoryChange, Change, Diff, Figures};
use crate::units::{format_plural, short_path};
use crate::{Warning, WarningKind};
use serde::{Deserialize, Serialize};

/// A comparison as the page shows it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    pub old_device: Option<String>,
    pub new_device: Option<String>,
    pub warnings: Vec<String>,
    pub sentences: Vec<String>,
    pub tables: Vec<Table>,
}

impl Comparison {
    pub(crate) fn of(diff: &Diff, why_no_changes: Option<String>) -> Self {
        let tables: Vec<Table> = tables(diff, usize::MAX).into_iter().map(|changes| changes.table).collect();
        let mut sentences = summary(diff, str::to_owned);
        sentences.extend(why_no_changes);
        Self {
            old_device: diff.old.device.clone(),
            new_device: diff.new.device.clone(),
            warnings: warnings(diff),
            sentences,
            tables,
        }
    }
}

/// Tells lists in which nothing changed from lists that could not be compared. Returns `None` if any has a change.
pub(crate) fn why_no_changes(diff: &Diff, compared_lists: &[&str]) -> Option<String> {
    if [&diff.roles, &diff.lines, &diff.modules, &diff.ops].iter().any(|changes| !changes.is_empty()) {
        return None;
    }
    Some(match compared_lists {
        [] => "Cannot tell which source lines, modules, ops or roles changed, since none could be compared".to_owned(),
        [only] => format!("Nothing changed among the {only}"),
        [others @ .., last] => format!("Nothing changed among the {} and {last}", others.join(", ")),
    })
}

/// A sentence for each total that both recordings have. `format_device` writes a device's name, which is users' text.
pub fn summary(diff: &Diff, format_device: impl Fn(&str) -> String) -> Vec<String> {
    let Diff { old, new, .. } = diff;
    let mut sentences = Vec::new();
    for (age, side) in [("new", new), ("old", old)] {
        if side.is_cut_short() {
            sentences.push(format!("The {age} recording is cut short, so a difference may be only what it lacks"));
        }
        if side.ran_out() {
            sentences.push(format!("The {age} run ran out of memory, so it needs more than its peak"));
        } else if side.survived_ooms > 0 {
            let errors = format_plural(side.survived_ooms, "out-of-memory error");
            sentences.push(format!("The {age} run caught {errors} and went on"));
        }
    }

    if let Some((old_bytes, new_bytes)) = diff.peaks() {
        let device = format_device(new.device.as_deref().unwrap_or_default());
        let change = describe_change(Unit::Bytes, old_bytes, new_bytes);
        let basis =
            if old.basis == new.basis { new.basis.to_string() } else { format!("{} and {}", old.basis, new.basis) };
        let figure = match (old.is_one_moment(), new.is_one_moment()) {
            (false, false) => "Peak",
            (true, true) => "Live",
            (true, false) => "Old moment against new peak",
            (false, true) => "Old peak against new moment",
        };
        sentences.push(format!("{figure} on {device}: {change}, {basis}"));
    }
    if let (Some(old_bytes), Some(new_bytes)) = (old.peak.reserved_bytes, new.peak.reserved_bytes) {
        sentences.push(format!("Reserved: {}", describe_change(Unit::Bytes, old_bytes, new_bytes)));
    }

    let period = if diff.per_step { " in a step" } else { "" };
    if old.total.allocations > 0 && new.total.allocations > 0 {
        let change = describe_change(Unit::Count, old.total.allocations, new.total.allocations);
        sentences.push(format!("Allocations{period}: {change}"));
    }
    if let (Some(old_ns), Some(new_ns)) = (old.step_ns, new.step_ns) {
        sentences.push(format!("Step time: {}", describe_change(Unit::Ns, old_ns, new_ns)));
    }
    if old.total.time_ns > 0 && new.total.time_ns > 0 {
        let change = describe_change(Unit::Ns, old.total.time_ns, new.total.time_ns);
        sentences.push(format!("Time of the ops{period}: {change}"));
    }
    sentences
}

/// As in "2 MiB to 3 MiB (+1 MiB, +50.0%)".
fn describe_change(unit: Unit, old: u64, new: u64) -> String {
    if old == new {
        return format!("{}, unchanged", unit.format(new));
    }
    let mut difference = unit.format_difference(old, new);
    if old > 0 {
        difference += &format!(", {:+.1}%", (new as f64 / old as f64 - 1.0) * 100.0);
    }
    format!("{} to {} ({difference})", unit.format(old), unit.format(new))
}

/// Both recordings' warnings. One that only one of them has says which that is.
pub fn warnings(diff: &Diff) -> Vec<String> {
    let mut texts = Vec::new();
    for warning in &diff.new.warnings {
        if diff.old.warnings.contains(warning) {
            texts.push(warning.to_string());
        } else {
            texts.push(attributed(warning, "New"));
        }
    }
    for warning in &diff.old.warnings {
        if !diff.new.warnings.contains(warning) {
            texts.push(attributed(warning, "Old"));
        }
    }
    texts
}

fn attributed(warning: &Warning, age: &str) -> String {
    let is_about_both = warning.is(WarningKind::NamesMissing) || warning.is(WarningKind::OtherDevice);
    if is_about_both { warning.to_string() } else { format!("{age} recording: {warning}") }
}

/// The largest changes by role, category, line, module or op.
pub struct ChangeTable {
    /// Its first column has the names, and the others the differences.
    pub table: Table,
    /// How many smaller changes were left out.
    pub hidden_rows: usize,
}

/// The tables that have a change, each with at most `max_rows` rows.
pub fn tables(diff: &Diff, max_rows: usize) -> Vec<ChangeTable> {
    let bytes_heading = if diff.old.is_one_moment() || diff.new.is_one_moment() { "Live" } else { "At the peak" };
    let table =
        |name_heading, changes, shorten| change_table([name_heading, bytes_heading], changes, max_rows, shorten);
    let mut tables = vec![
        table("Role", &diff.roles, |name| name),
        category_table(&diff.categories),
        table("Line", &diff.lines, short_path),
        table("Module", &diff.modules, |name| name),
        table("Op", &diff.ops, |name| name),
    ];
    tables.retain(|changes| changes.table.rows.len() + changes.hidden_rows > 0);
    tables
}

fn change_table(headings: [&str; 2], changes: &[Change], max_rows: usize, shorten: fn(&str) -> &str) -> ChangeTable {
    let [name_heading, bytes_heading] = headings;
    let rows = changes.iter().take(max_rows).map(|change| {
        let short_name = change.name.as_deref().map_or("(none)", shorten);
        let cells = [
            Cell::Short(short_name.to_owned(), change.name.clone().unwrap_or_default()),
            difference(change, Unit::Bytes, |figures| figures.peak_bytes),
            difference(change, Unit::Count, |figures| figures.allocations),
            difference(change, Unit::Ns, |figures| figures.time_ns),
            difference(change, Unit::Count, |figures| figures.calls),
        ];
        (cells, None)
    });
    let title = format!("Changes by {}", name_heading.to_lowercase());
    ChangeTable {
        table: Table::new(title, [name_heading, bytes_heading, "Allocations", "Time", "Calls"], rows),
        hidden_rows: changes.len().saturating_sub(max_rows),
    }
}

/// There are few categories, so none is left out.
fn category_table(changes: &[CategoryChange]) -> ChangeTable {
    let has_flops = changes.iter().any(|change| change.new.flops.is_some());
    let rows = changes.iter().map(|CategoryChange { name, old, new }| {
        // An empty cell means that nothing changed.
        let flops = match (old.flops, new.flops) {
            (Some(old_flops), Some(new_flops)) => change_cell(Unit::Flops, old_flops, new_flops),
            _ if has_flops => Cell::Text("unknown".to_owned()),
            _ => Cell::Empty,
        };
        let cells = [
            Cell::Text(name.to_string()),
            Cell::Amount(Unit::Ns, old.time_ns),
            Cell::Amount(Unit::Ns, new.time_ns),
            change_cell(Unit::Ns, old.time_ns, new.time_ns),
            flops,
        ];
        (cells, None)
    });
    let headings = ["Category", "Old time", "New time", "Time", "FLOPs"];
    ChangeTable { table: Table::new("Changes by category", headings, rows), hidden_rows: 0 }
}

fn difference(change: &Change, unit: Unit, figure: fn(&Figures) -> u64) -> Cell {
    change_cell(unit, figure(&change.old), figure(&change.new))
}

fn change_cell(unit: Unit, old: u64, new: u64) -> Cell {
    if old == new { Cell::Empty } else { Cell::Change(unit, old, new) }
}
