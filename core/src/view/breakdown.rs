//! An amount of memory or time, split into named parts. The terminal and the page each draw one in their own way.

use super::{Cell, Table, Target, Unit};
use crate::units::format_plural;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Breakdown {
    pub title: String,
    pub name_heading: String,
    pub amount_heading: String,
    pub unit: Unit,
    /// Whether the notes give reasons, which a terminal wraps instead of cutting them off.
    pub notes_are_reasons: bool,
    pub parts: Vec<BreakdownPart>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BreakdownPart {
    pub name: String,
    /// The name before it was shortened.
    pub full_name: String,
    /// In the breakdown's unit.
    pub amount: u64,
    /// The amount's share of the whole, from 0 to 1.
    pub share: Option<f64>,
    pub count: PartCount,
    pub note: String,
    /// Where the page shows the evidence.
    pub target: Option<Target>,
}

/// What a part's amount is the sum of.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartCount {
    #[default]
    Unknown,
    Blocks(u64),
    Runs(u64),
    /// The source tells only how long the longest run took.
    LongestRun,
}

impl PartCount {
    pub(super) fn blocks(count: u64) -> Self {
        if count > 0 { Self::Blocks(count) } else { Self::Unknown }
    }

    pub fn number(self) -> Option<u64> {
        match self {
            Self::Blocks(count) | Self::Runs(count) => Some(count),
            Self::Unknown | Self::LongestRun => None,
        }
    }

    pub fn label(self) -> String {
        match self {
            Self::Unknown => String::new(),
            Self::Blocks(count) => format_plural(count, "block"),
            Self::Runs(count) => format_plural(count, "run"),
            Self::LongestRun => "longest run".to_owned(),
        }
    }
}

impl BreakdownPart {
    pub(super) fn new(name: &str, amount: u64) -> Self {
        Self { name: name.to_owned(), full_name: name.to_owned(), amount, ..Self::default() }
    }

    /// Sets the share, unless the whole is 0.
    pub(super) fn out_of(mut self, whole: u64) -> Self {
        if whole > 0 {
            self.share = Some(self.amount as f64 / whole as f64);
        }
        self
    }
}

impl Breakdown {
    pub(super) fn of_bytes(title: String, name_heading: &str, parts: Vec<BreakdownPart>) -> Self {
        Self {
            title,
            name_heading: name_heading.to_owned(),
            amount_heading: "Size".to_owned(),
            unit: Unit::Bytes,
            notes_are_reasons: false,
            parts,
        }
    }

    pub(super) fn of_time(title: String, name_heading: &str, parts: Vec<BreakdownPart>) -> Self {
        Self { amount_heading: "Time".to_owned(), unit: Unit::Ns, ..Self::of_bytes(title, name_heading, parts) }
    }

    /// A part that links to a single holder still does, but in the target's tab and at its moment.
    pub(super) fn link_all_parts_to(&mut self, target: Target) {
        for part in &mut self.parts {
            let holder = part.target.and_then(|own| own.by);
            part.target = Some(Target { by: holder.or(target.by), ..target });
        }
    }

    pub fn to_table(&self) -> Table {
        let count_heading = if self.unit == Unit::Bytes { "Blocks" } else { "Runs" };
        let headings = [&self.name_heading, &self.amount_heading, "Share", count_heading, "Note"];
        let rows = self.parts.iter().map(|part| {
            let cells = [
                Cell::Short(part.name.clone(), part.full_name.clone()),
                Cell::Amount(self.unit, part.amount),
                part.share.map_or(Cell::Empty, Cell::Share),
                Cell::amount(Unit::Count, part.count.number()),
                Cell::text(Some(&part.note)),
            ];
            (cells, part.target)
        });
        Table::new(&self.title, headings, rows)
    }
}
