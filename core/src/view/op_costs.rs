//! The table of the time that each op, kernel, copy and runtime call takes, summed by name.

use super::lanes::SPAN_KINDS;
use super::{Cell, Selection, Tab, Table, Target, Unit};
use crate::Recording;
use crate::analysis::Groups;
use crate::frameworks::kernel_names::distinct_short_names;
use crate::recording::{Span, SpanKind, Symbol};
use hashbrown::HashMap;

/// Spans that have the same name, kind and device share a row.
#[derive(Clone, PartialEq, Eq, Hash)]
struct OpCostKey {
    name: Symbol,
    /// A position in [`SPAN_KINDS`].
    kind: usize,
    device: Option<Symbol>,
}

#[derive(Default)]
struct OpCost {
    runs: u64,
    self_ns: u64,
    total_ns: u64,
    longest_ns: u64,
    longest_span: usize,
}

impl OpCost {
    fn add(&mut self, span_id: usize, span: &Span) {
        self.runs += 1;
        self.self_ns = self.self_ns.saturating_add(span.self_ns);
        self.total_ns = self.total_ns.saturating_add(span.duration_ns);
        if span.duration_ns >= self.longest_ns {
            self.longest_ns = span.duration_ns;
            self.longest_span = span_id;
        }
    }
}

/// Each row links to its longest run. A recording that has no ops, kernels or copies gets a table of its other spans.
pub(crate) fn table(recording: &Recording) -> Table {
    let has_work = recording.spans.iter().any(is_work);
    let mut costs = Groups::<OpCostKey, OpCost>::default();
    for (id, span) in recording.spans.iter().enumerate() {
        if !span.is_warm_up && (is_work(span) || span.kind == SpanKind::Launch || !has_work) {
            costs.entry(OpCostKey { name: span.name, kind: span.kind as usize, device: span.device }).add(id, span);
        }
    }

    let short_names = short_kernel_names(recording, costs.rows.iter().map(|(key, _)| key));
    let mut rows = Vec::new();
    for (key, cost) in costs.largest_first(|cost| cost.self_ns) {
        let kind = match key.device {
            Some(device) => format!("{} on {}", SPAN_KINDS[key.kind], &recording.strings[device]),
            None if key.kind == SpanKind::Launch as usize => "runtime call".to_owned(),
            None => SPAN_KINDS[key.kind].to_owned(),
        };
        let full_name = recording.strings[key.name].to_owned();
        let cells = [
            match short_names.get(&key.name) {
                Some(short_name) => Cell::Short(short_name.clone(), full_name),
                None => Cell::Text(full_name),
            },
            Cell::Text(kind),
            Cell::Amount(Unit::Ns, cost.self_ns),
            Cell::Amount(Unit::Ns, cost.total_ns),
            Cell::Amount(Unit::Count, cost.runs),
            Cell::Amount(Unit::Ns, cost.total_ns / cost.runs),
            Cell::Amount(Unit::Ns, cost.longest_ns),
        ];
        rows.push((cells, Some(span_target(recording, cost.longest_span))));
    }
    let headings = ["Name", "Kind", "Self time", "With callees", "Runs", "Mean", "Longest"];
    Table::new("Ops and kernels, over the whole recording", headings, rows)
}

fn short_kernel_names<'a>(recording: &Recording, keys: impl Iterator<Item = &'a OpCostKey>) -> HashMap<Symbol, String> {
    let mut kernels: Vec<Symbol> =
        keys.filter(|key| key.kind == SpanKind::Kernel as usize).map(|key| key.name).collect();
    kernels.sort_unstable_by_key(|name| name.index());
    kernels.dedup();
    let names: Vec<&str> = kernels.iter().map(|name| &recording.strings[*name]).collect();
    kernels.into_iter().zip(distinct_short_names(&names)).collect()
}

fn is_work(span: &Span) -> bool {
    matches!(span.kind, SpanKind::Op | SpanKind::Kernel | SpanKind::Copy)
}

/// Selects a span, and zooms the Time tab to it.
pub(super) fn span_target(recording: &Recording, span_id: usize) -> Target {
    let span = &recording.spans[span_id];
    Target {
        selection: Some(Selection::Span(span_id as u32)),
        around_ns: Some([span.start_ns, span.end_ns()]),
        ..Target::tab(Tab::Time)
    }
}
