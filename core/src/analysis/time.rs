//! Where the time went.

use super::TOP_ROWS;
use crate::Recording;
use crate::cost::LocalCostModel;
use crate::recording::{Span, SpanKind};
use crate::report::{NodeTime, OpTime, Steps, Time, TotalTime};
use hashbrown::HashMap;
use std::cmp::Reverse;

pub(crate) fn time(recording: &Recording) -> Time {
    let of_kind = |kind| recording.spans.iter().filter(move |span| span.kind == kind && !span.is_warm_up);
    let ops = by_name(recording, of_kind(SpanKind::Op));
    let sum = |spans: &[TotalTime]| spans.iter().fold(0u64, |sum, row| sum.saturating_add(row.total_ns));
    Time {
        steps: steps(recording),
        op_ns: (!ops.is_empty()).then(|| sum(&ops)),
        gpu_busy_ns: covered_ns(of_kind(SpanKind::Kernel).chain(of_kind(SpanKind::Copy)).collect()),
        top_ops: top(ops)
            .into_iter()
            .map(|op| OpTime { name: op.name, count: op.count, self_ns: op.total_ns })
            .collect(),
        top_kernels: top(by_name(recording, of_kind(SpanKind::Kernel))),
        top_nodes: top(by_node(recording))
            .into_iter()
            .map(|node| NodeTime {
                count: recording.has_every_execution.then_some(node.count),
                name: node.name,
                total_ns: node.total_ns,
            })
            .collect(),
    }
}

fn steps(recording: &Recording) -> Option<Steps> {
    let durations =
        |warm_up| recording.steps.iter().filter(move |step| step.is_warm_up == warm_up).map(|step| step.duration_ns);
    let mut measured: Vec<u64> = durations(false).collect();
    measured.sort_unstable();
    Some(Steps {
        count: measured.len() as u64,
        median_ns: *measured.get(measured.len() / 2)?,
        fastest_ns: *measured.first()?,
        slowest_ns: *measured.last()?,
        warm_up_count: durations(true).count() as u64,
        warm_up_ns: durations(true).fold(0, u64::saturating_add),
    })
}

fn by_name<'a>(recording: &Recording, spans: impl Iterator<Item = &'a Span>) -> Vec<TotalTime> {
    let mut totals = HashMap::<_, (u64, u64)>::new();
    for span in spans {
        let (count, total_ns) = totals.entry(span.name).or_default();
        (*count, *total_ns) = (*count + 1, total_ns.saturating_add(span.self_ns));
    }
    let row = |(name, (count, total_ns))| TotalTime { name: recording.strings[name].to_owned(), count, total_ns };
    totals.into_iter().map(row).collect()
}

fn by_node(recording: &Recording) -> Vec<TotalTime> {
    let costs = LocalCostModel::from_recording(recording);
    let nodes = recording.graph().filter(|_| !recording.is_untimed).into_iter().flat_map(|graph| graph.ops());
    let ran = nodes.filter_map(|(id, node)| Some((node, costs.node(id)?)));
    ran.map(|(node, cost)| TotalTime { name: node.name.clone(), count: cost.count(), total_ns: cost.total_ns() })
        .collect()
}

fn top(mut rows: Vec<TotalTime>) -> Vec<TotalTime> {
    rows.sort_by(|a, b| (Reverse(a.total_ns), &a.name).cmp(&(Reverse(b.total_ns), &b.name)));
    rows.truncate(TOP_ROWS);
    rows
}

/// The length of the spans' union.
fn covered_ns(mut spans: Vec<&Span>) -> Option<u64> {
    spans.sort_by_key(|span| span.start_ns);
    let (covered, _) = spans.iter().fold((0, 0), |(covered, edge): (u64, u64), span| {
        let end = span.end_ns();
        (covered + end.saturating_sub(edge.max(span.start_ns)), edge.max(end))
    });
    (!spans.is_empty()).then_some(covered)
}
