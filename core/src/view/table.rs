//! A table whose cells keep their values, so that it can be sorted and copied.

use super::Target;
use super::selection::stable_hash;
use crate::units::{format_bandwidth, format_bytes, format_count, format_flop_rate, format_flops, format_ns};
use serde::{Deserialize, Serialize};
use std::cmp::Ordering;
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Bytes,
    Ns,
    Count,
    Flops,
    FlopRate,
    Bandwidth,
}

impl Unit {
    pub fn format(self, amount: u64) -> String {
        match self {
            Self::Bytes => format_bytes(amount),
            Self::Ns => format_ns(amount),
            Self::Count => format_count(amount),
            Self::Flops => format_flops(amount),
            Self::FlopRate => format_flop_rate(amount),
            Self::Bandwidth => format_bandwidth(amount),
        }
    }

    /// The difference with its sign, or nothing if the amounts are equal.
    pub fn format_difference(self, old: u64, new: u64) -> String {
        match new.cmp(&old) {
            Ordering::Equal => String::new(),
            Ordering::Greater => format!("+{}", self.format(new - old)),
            Ordering::Less => format!("-{}", self.format(old - new)),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Cell {
    Empty,
    Text(String),
    /// What is shown, and what it is short for.
    Short(String, String),
    Amount(Unit, u64),
    /// From the old amount to the new one.
    Change(Unit, u64, u64),
    /// From 0 to 1.
    Share(f64),
}

impl Cell {
    pub(super) fn text(text: Option<impl Into<String>>) -> Self {
        match text.map(Into::into) {
            Some(text) if !text.is_empty() => Self::Text(text),
            _ => Self::Empty,
        }
    }

    pub(super) fn amount(unit: Unit, amount: impl Into<Option<u64>>) -> Self {
        amount.into().map_or(Self::Empty, |amount| Self::Amount(unit, amount))
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Amount(_, amount) => Some(amount as f64),
            Self::Change(_, old, new) => Some(new as f64 - old as f64),
            Self::Share(share) => Some(share),
            _ => None,
        }
    }

    pub fn full_text(&self) -> &str {
        if let Self::Text(text) | Self::Short(_, text) = self { text } else { "" }
    }

    fn compare(&self, other: &Self) -> Ordering {
        let number = |cell: &Self| cell.number().unwrap_or(f64::NEG_INFINITY);
        number(self).total_cmp(&number(other)).then_with(|| self.full_text().cmp(other.full_text()))
    }

    fn csv_field(&self) -> String {
        match *self {
            Self::Amount(_, amount) => amount.to_string(),
            Self::Change(_, old, new) => (i128::from(new) - i128::from(old)).to_string(),
            Self::Share(share) => format!("{share:.4}"),
            _ => as_plain_text(self.full_text()),
        }
    }
}

/// A spreadsheet may cut a pasted line at a tab, a comma or a semicolon, whatever the quotes. So no part may begin as
/// a formula does.
fn as_plain_text(text: &str) -> String {
    const FORMULA_STARTS: &str = "=+-@＝＋－＠";
    let mut plain = String::new();
    let mut is_at_start = true;
    for character in text.chars() {
        if is_at_start && FORMULA_STARTS.contains(character) {
            plain.push('\'');
        }
        plain.push(if character.is_control() { ' ' } else { character });
        let is_blank = character.is_whitespace() || character.is_control() || character == '"';
        is_at_start = ",;".contains(character) || (is_at_start && is_blank);
    }
    plain
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Empty => Ok(()),
            Self::Text(ref text) | Self::Short(ref text, _) => f.write_str(text),
            Self::Amount(unit, amount) => f.write_str(&unit.format(amount)),
            Self::Change(unit, old, new) => f.write_str(&unit.format_difference(old, new)),
            Self::Share(share) => write!(f, "{:.0}%", share * 100.0),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableRow {
    pub cells: Vec<Cell>,
    pub target: Option<Target>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub title: String,
    /// The first column names the rows.
    pub headings: Vec<String>,
    pub rows: Vec<TableRow>,
}

/// The column by which a table is sorted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SortColumn {
    pub column: usize,
    pub is_descending: bool,
}

impl Table {
    /// Takes each row's cells and the target of its link. Leaves out the columns that have nothing in them.
    pub(super) fn new<const N: usize>(
        title: impl Into<String>,
        headings: [&str; N],
        rows: impl IntoIterator<Item = ([Cell; N], Option<Target>)>,
    ) -> Self {
        let rows: Vec<_> = rows.into_iter().collect();
        let is_used: [bool; N] =
            std::array::from_fn(|column| rows.iter().any(|(cells, _)| cells[column] != Cell::Empty));
        let rows = rows.into_iter().map(|(cells, target)| TableRow { cells: used_columns(cells, &is_used), target });
        Self {
            title: title.into(),
            headings: used_columns(headings.map(str::to_owned), &is_used),
            rows: rows.collect(),
        }
    }

    /// A short name that tells the table apart from the others of a recording, for the page's URL.
    pub fn key(&self) -> String {
        format!("{:x}", stable_hash(&self.title) as u32)
    }

    pub fn is_numeric(&self, column: usize) -> bool {
        self.rows.iter().any(|row| row.cells[column].number().is_some())
    }

    /// The rows' positions, sorted by a column if one is given.
    pub fn order(&self, by: Option<SortColumn>) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rows.len()).collect();
        if let Some(SortColumn { column, is_descending }) = by
            && column < self.headings.len()
        {
            order.sort_by(|first, second| {
                let ascending = self.rows[*first].cells[column].compare(&self.rows[*second].cells[column]);
                if is_descending { ascending.reverse() } else { ascending }
            });
        }
        order
    }

    /// The rows in this order. Amounts are whole bytes or nanoseconds, and their headings say which.
    pub fn csv(&self, order: &[usize]) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let headings = (0..self.headings.len()).map(|column| self.csv_heading(column));
        writer.write_record(headings).expect("a vector takes any bytes");
        for position in order {
            let fields = self.rows[*position].cells.iter().map(Cell::csv_field);
            writer.write_record(fields).expect("the rows are of one length");
        }
        let bytes = writer.into_inner().expect("a vector takes any bytes");
        String::from_utf8(bytes).expect("the fields are text")
    }

    fn csv_heading(&self, column: usize) -> String {
        let unit = self.rows.iter().find_map(|row| match row.cells[column] {
            Cell::Amount(Unit::Bytes, _) | Cell::Change(Unit::Bytes, ..) => Some(" (bytes)"),
            Cell::Amount(Unit::Ns, _) | Cell::Change(Unit::Ns, ..) => Some(" (ns)"),
            Cell::Amount(Unit::FlopRate, _) => Some(" (FLOP/s)"),
            Cell::Amount(Unit::Bandwidth, _) => Some(" (bytes/s)"),
            _ => None,
        });
        format!("{}{}", self.headings[column], unit.unwrap_or_default())
    }
}

fn used_columns<T, const N: usize>(row: [T; N], is_used: &[bool; N]) -> Vec<T> {
    row.into_iter().zip(is_used).filter(|(_, is_used)| **is_used).map(|(value, _)| value).collect()
}
