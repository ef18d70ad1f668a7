//! What each collective is, and the time and bandwidth of each kind and size.

use super::steps::step_at;
use crate::Recording;
use crate::analysis::results::{CollectiveSeries, CollectiveTime, SeriesKey};
use crate::analysis::{Analysis, Groups};
use crate::frameworks::gpu_libraries;
use crate::frameworks::waits::{self, CollectiveKind};
use crate::graph::NodeId;
use crate::recording::{Collective, Span, SpanId, Symbol};
use crate::units::per_second;
use hashbrown::HashMap;

/// One run of a collective.
pub(super) struct CollectiveRun<'a> {
    pub(super) span: &'a Span,
    /// The span on the host that asked for it, which is the run itself if the host carries it out.
    pub(super) request: Option<SpanId>,
    /// When the host asked for it, which tells its step.
    pub(super) issued_ns: u64,
}

/// A run with what the recording tells about it.
pub(super) struct DescribedRun<'a> {
    run: &'a CollectiveRun<'a>,
    kind: Option<CollectiveKind>,
    arguments: Option<Collective>,
}

pub(super) fn describe<'a>(analysis: Analysis, runs: &'a [CollectiveRun<'a>]) -> Vec<DescribedRun<'a>> {
    let recording = analysis.recording;
    let mut kinds_by_name = HashMap::<Symbol, Option<CollectiveKind>>::new();
    let mut kind_of = |name| *kinds_by_name.entry(name).or_insert_with(|| CollectiveKind::of(&recording.strings[name]));
    let mut described = Vec::new();
    for run in runs {
        let callers = || {
            let ids =
                run.request.into_iter().flat_map(|id| std::iter::once(id).chain(analysis.callers().enclosing(id)));
            ids.map(|id| &recording.spans[id.index()])
        };
        let arguments = std::iter::once(run.span).chain(callers()).find_map(|span| arguments_of(recording, span));
        // NCCL runs an all-to-all as sends and receives, so the kernel's own name comes last.
        let request = callers().find(|span| waits::enqueues_collective(&recording.strings[span.name]));
        let names = [arguments.map(|arguments| arguments.name), request.map(|span| span.name), Some(run.span.name)];
        let kind = names.into_iter().flatten().find_map(&mut kind_of).or_else(|| kind_of_node(recording, run.span));
        described.push(DescribedRun { run, kind, arguments });
    }
    described
}

fn node_of(span: &Span) -> Option<NodeId> {
    Some(NodeId(span.node?.index() as u32))
}

fn arguments_of(recording: &Recording, span: &Span) -> Option<Collective> {
    let workload = span.workload.or_else(|| recording.workloads.of_node(node_of(span)?))?;
    recording.workloads[workload].collective
}

fn kind_of_node(recording: &Recording, span: &Span) -> Option<CollectiveKind> {
    CollectiveKind::of(recording.graph()?.node(node_of(span)?).op)
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct SizeKey<'a> {
    name: &'a str,
    kind: Option<CollectiveKind>,
    bytes: Option<u64>,
    ranks: Option<u32>,
}

#[derive(Default)]
struct RunTotals {
    count: u64,
    total_ns: u64,
    fastest_ns: Option<u64>,
}

/// The `rows` costliest kinds and sizes.
pub(super) fn by_size(recording: &Recording, runs: &[DescribedRun], rows: usize) -> Vec<CollectiveTime> {
    let mut groups = Groups::<SizeKey, RunTotals>::default();
    for DescribedRun { run, kind, arguments } in runs {
        let source_name = &recording.strings[arguments.map_or(run.span.name, |arguments| arguments.name)];
        let totals = groups.entry(SizeKey {
            name: kind.map_or(source_name, |kind| kind.name()),
            kind: *kind,
            bytes: arguments.and_then(|arguments| arguments.bytes),
            ranks: arguments.and_then(|arguments| arguments.ranks),
        });
        let duration_ns = run.span.duration_ns;
        totals.count += 1;
        totals.total_ns = totals.total_ns.saturating_add(duration_ns);
        totals.fastest_ns = Some(duration_ns.min(totals.fastest_ns.unwrap_or(u64::MAX)));
    }

    let mut collectives = Vec::new();
    for (key, totals) in groups.largest_first(|totals| totals.total_ns).into_iter().take(rows) {
        let rate = key.bytes.and_then(|bytes| per_second(bytes.saturating_mul(totals.count), totals.total_ns));
        let factor = key.kind.and_then(|kind| kind.traffic_factor(key.ranks));
        collectives.push(CollectiveTime {
            name: gpu_libraries::own_name(key.name).trim_start_matches("void ").to_owned(),
            bytes: key.bytes,
            ranks: key.ranks,
            count: totals.count,
            total_ns: totals.total_ns,
            fastest_ns: totals.fastest_ns.unwrap_or(0),
            bytes_per_second: rate,
            bus_bytes_per_second: rate.zip(factor).map(|(rate, factor)| (rate as f64 * factor) as u64),
        });
    }
    collectives
}

/// The runs that every rank of their group takes part in. Sends and receives have only two ranks, which are unknown.
pub(super) fn series(recording: &Recording, runs: &[DescribedRun]) -> Vec<CollectiveSeries> {
    let warm_up_count = recording.steps.iter().take_while(|step| step.is_warm_up).count();
    // The ranks ask for their collectives in the same order, though several streams may start them in another.
    let mut runs: Vec<&DescribedRun> = runs.iter().collect();
    runs.sort_by_key(|described| described.run.issued_ns);

    let mut groups = Groups::<SeriesKey, Vec<u64>>::default();
    for DescribedRun { run, kind, arguments } in runs {
        let step = if recording.steps.is_empty() { Some(0) } else { step_at(&recording.steps, run.issued_ns) };
        if let Some(step) = step.and_then(|step| step.checked_sub(warm_up_count))
            && let Some(kind) = kind
            && *kind != CollectiveKind::PointToPoint
        {
            let group = arguments.and_then(|arguments| arguments.group).map(|name| recording.strings[name].to_owned());
            groups.entry(SeriesKey { step, group, name: kind.name() }).push(run.span.duration_ns);
        }
    }
    groups.rows.into_iter().map(|(key, durations_ns)| CollectiveSeries { key, durations_ns }).collect()
}
