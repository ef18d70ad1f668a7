//! A report's lists in words, so that the terminal and the page say the same.

use crate::Basis;
use crate::report::{Holder, Live, Memory, Report, RoleShare};
use crate::units::{format_bytes, format_ns, format_plural, short_path};
use serde::{Deserialize, Serialize};

pub struct Table {
    pub title: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    /// In bytes or nanoseconds.
    pub value: u64,
    pub amount: String,
    /// The amount's part of the whole, from 0 to 1.
    pub share: Option<f64>,
    pub count: String,
    /// That count of blocks or runs.
    pub number: Option<u64>,
    pub name: String,
    /// The name before it was shortened.
    pub full_name: String,
    pub note: String,
}

impl Row {
    pub(super) fn bytes(bytes: u64, blocks: u64, name: &str) -> Self {
        let count = if blocks > 0 { format_plural(blocks, "block") } else { String::new() };
        Self { amount: format_bytes(bytes), count, number: (blocks > 0).then_some(blocks), ..Self::time(bytes, name) }
    }

    pub(super) fn time(ns: u64, name: &str) -> Self {
        let (name, full_name) = (name.to_owned(), name.to_owned());
        Self {
            value: ns,
            amount: format_ns(ns),
            share: None,
            count: String::new(),
            number: None,
            name,
            full_name,
            note: String::new(),
        }
    }
}

/// What live blocks are grouped by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Grouping {
    #[default]
    Role,
    Module,
    Line,
    Op,
}

impl Grouping {
    pub fn heading(self) -> &'static str {
        ["Role", "Module", "Line", "Op"][self as usize]
    }

    /// Blocks that have no line go by their op.
    pub(super) fn column(self) -> &'static str {
        if self == Self::Line { "Made by" } else { self.heading() }
    }
}

pub struct Peak {
    pub kind: &'static str,
    pub meaning: &'static str,
    pub bytes: u64,
    pub basis: Basis,
}

pub fn peaks(memory: &Memory) -> Vec<Peak> {
    let kinds = [
        ("requested", "what the program asked for", memory.peak.requested_bytes, Some(memory.basis)),
        ("allocated", "the whole blocks it was given", memory.peak.allocated_bytes, memory.allocated_basis),
        ("reserved", "taken from the device, cache included", memory.peak.reserved_bytes, memory.reserved_basis),
    ];
    let known = |(kind, meaning, bytes, basis)| Some(Peak { kind, meaning, bytes: bytes?, basis: basis? });
    kinds.into_iter().filter_map(known).collect()
}

pub(super) fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub(super) fn who(site: Option<&String>, op: Option<&String>, is_older: bool) -> (String, String) {
    let unknown = if is_older { "(older than the recording)" } else { "(no stack recorded)" };
    let full_name = site.or(op).map_or(unknown, String::as_str);
    (if site.is_some() { short_path(full_name) } else { full_name }.to_owned(), full_name.to_owned())
}

fn notes<'a>(parts: impl IntoIterator<Item = Option<&'a str>>) -> String {
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

pub fn roles(roles: &[RoleShare]) -> Vec<Row> {
    let whole = roles.iter().map(|role| role.bytes).sum();
    let row = |role: &RoleShare| {
        let reasons = role.evidence.iter().map(|it| match role.evidence.len() {
            1 => it.reason.clone(),
            _ => format!("{} {}", format_bytes(it.bytes), it.reason),
        });
        let note = reasons.collect::<Vec<_>>().join("; ");
        Row { share: share(role.bytes, whole), note, ..Row::bytes(role.bytes, role.count, &role.role.to_string()) }
    };
    roles.iter().map(row).collect()
}

/// At most `limit` rows, the last of which sums up the rest. `when` is as in "at the peak".
pub fn holders(live: &Live, when: &str, by: Grouping, limit: usize) -> Table {
    let holder = |holder: &Holder| {
        let (site, op, is_older) = (holder.site.as_ref(), holder.op.as_ref(), holder.older_bytes == holder.bytes);
        if holder.count == 0 && !is_older {
            return (0, Row::bytes(holder.bytes, 0, "(recorded by no op)"));
        }
        let age = (is_older && site.or(op).is_some()).then_some("older than the recording");
        let (note, (name, full_name)) =
            (notes([holder.function.as_deref(), site.and(op).map(String::as_str), age]), who(site, op, is_older));
        (holder.count, Row { full_name, note, ..Row::bytes(holder.bytes, holder.count, &name) })
    };
    let named = |shares: &[crate::report::Share], none: &str| -> Vec<_> {
        shares.iter().map(|it| (it.count, Row::bytes(it.bytes, it.count, it.name.as_deref().unwrap_or(none)))).collect()
    };
    let (mut rows, how) = match by {
        Grouping::Role => {
            let basis =
                live.roles.iter().map(|role| role.basis).find(|basis| *basis != Basis::Measured).unwrap_or_default();
            (live.roles.iter().map(|role| role.count).zip(roles(&live.roles)).collect(), format!(", by role ({basis})"))
        }
        Grouping::Module => (named(&live.modules, "(in no module)"), ", by module".to_owned()),
        Grouping::Line => (live.holders.iter().map(holder).collect(), String::new()),
        Grouping::Op => (named(&live.ops, "(no op recorded)"), ", by op".to_owned()),
    };
    if rows.len() > limit || rows.iter().map(|(_, row)| row.value).sum::<u64>() < live.bytes {
        rows.truncate(limit.saturating_sub(1));
        let (bytes, count) =
            rows.iter().fold((live.bytes, live.count), |(b, c), (count, row)| (b - row.value, c - count));
        rows.push((count, Row::bytes(bytes, count, "(all others)")));
    }
    let rows = rows.into_iter().map(|(_, row)| Row { share: share(row.value, live.bytes), ..row });
    Table { title: format!("Live {when}: {}{how}", format_bytes(live.bytes)), rows: rows.collect() }
}

/// Those of kernels, op types and nodes that have rows, the most telling first.
pub fn times(report: &Report) -> Vec<Table> {
    let time = &report.time;
    let row = |name: &str, count: Option<u64>, ns, whole: Option<u64>| Row {
        share: whole.and_then(|whole| share(ns, whole)),
        count: count.map_or("longest run".to_owned(), |count| format_plural(count, "run")),
        number: count,
        ..Row::time(ns, name)
    };
    let kernels =
        time.top_kernels.iter().map(|each| row(&each.name, Some(each.count), each.total_ns, time.gpu_busy_ns));
    let titled = |what: &str, whole: Option<u64>, of: &str| {
        whole.map_or_else(|| format!("Costliest {what}"), |ns| format!("Costliest {what}, of {} {of}", format_ns(ns)))
    };
    // With kernels, a node's time is theirs, and so is no part of the ops' time on the host.
    let node_whole = time.op_ns.filter(|_| time.top_kernels.is_empty());
    let ops = time.top_ops.iter().map(|op| row(&op.name, Some(op.count), op.self_ns, time.op_ns));
    let nodes = time.top_nodes.iter().map(|node| {
        let slack =
            |ns| if ns == 0 { "on the critical path".to_owned() } else { format!("{} of slack", format_ns(ns)) };
        Row {
            note: node.slack_ns.map(slack).unwrap_or_default(),
            ..row(&node.name, node.count, node.total_ns, node_whole)
        }
    });
    let tables = [
        Table { title: titled("kernels", time.gpu_busy_ns, "busy"), rows: kernels.collect() },
        Table { title: titled("ops", time.op_ns, "in all"), rows: ops.collect() },
        Table { title: titled("nodes", None, ""), rows: nodes.collect() },
    ];
    tables.into_iter().filter(|table| !table.rows.is_empty()).collect()
}
