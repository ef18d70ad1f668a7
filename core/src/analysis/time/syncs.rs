//! The host's waits for a device, by the op and the line that ask for them.

use super::host::{HostWaits, SyncWait};
use crate::Recording;
use crate::analysis::results::HostSync;
use crate::analysis::sites::{self, Sites};
use crate::analysis::{Analysis, Groups};
use crate::frameworks::python::{self, CodeAuthor};
use crate::frameworks::{author_of_frame, pytorch};
use crate::recording::{Span, SpanId, SpanKind};
use hashbrown::HashMap;
use std::cmp::Reverse;

#[derive(Default)]
struct SyncTotals {
    count: u64,
    total_ns: u64,
    idle_ns: u64,
    longest_ns: u64,
    longest: usize,
    latest_call: Option<SpanId>,
}

/// The `rows` longest, and also the one that causes the most idle time.
pub(super) fn by_line(analysis: Analysis, host: &HostWaits, rows: usize) -> Vec<HostSync> {
    if host.syncs.is_empty() {
        return Vec::new();
    }
    let recording = analysis.recording;
    let mut sites = Sites::new(recording);
    let mut groups = Groups::<_, SyncTotals>::default();
    for (sync, python_caller) in host.syncs.iter().zip(python_callers(recording, &host.syncs)) {
        let call = outermost_op(analysis, sync.id).unwrap_or(sync.id);
        let execution = analysis.callers().execution(sync.id).map(|id| &recording.executions[id.index()]);
        let frame = sites.of(execution.and_then(|(_, execution)| execution.stack));
        let site = match frame {
            Some(frame) => Some(sites::describe(recording, frame)),
            None => python_caller.map(|caller| format!("{}:{}", caller.file, caller.line)),
        };

        let totals = groups.entry((recording.spans[call.index()].name, site));
        // One call of an op may wait twice: for its copy, and then for the stream.
        if totals.latest_call.replace(call) != Some(call) {
            totals.count += 1;
        }
        totals.total_ns = totals.total_ns.saturating_add(sync.span.duration_ns);
        totals.idle_ns = totals.idle_ns.saturating_add(sync.idle_ns);
        if sync.span.duration_ns >= totals.longest_ns {
            totals.longest_ns = sync.span.duration_ns;
            totals.longest = sync.id.index();
        }
    }

    let most_idle_ns = groups.rows.iter().map(|(_, totals)| totals.idle_ns).max().unwrap_or(0);
    let mut syncs = Vec::new();
    for ((op, site), totals) in groups.largest_first(|totals| totals.total_ns) {
        let SyncTotals { count, total_ns, idle_ns, longest, .. } = totals;
        if syncs.len() < rows || (idle_ns > 0 && idle_ns == most_idle_ns) {
            let op = python::function_of_call(&recording.strings[op]).to_owned();
            syncs.push(HostSync { op, site, count, total_ns, idle_ns, span: longest as u32 });
        }
    }
    syncs
}

/// The op that the program itself called: `aten::item`, and not the `aten::_local_scalar_dense` within it.
fn outermost_op(analysis: Analysis, sync: SpanId) -> Option<SpanId> {
    let recording = analysis.recording;
    let outermost = |is_wanted: fn(&str) -> bool| {
        let is_wanted_op = |id: &SpanId| {
            let span = &recording.spans[id.index()];
            span.kind == SpanKind::Op && is_wanted(&recording.strings[span.name])
        };
        analysis.callers().enclosing(sync).filter(is_wanted_op).last()
    };
    outermost(pytorch::is_aten_op).or_else(|| outermost(pytorch::is_operator))
}

#[derive(Clone, Copy)]
struct PythonCall<'a> {
    span: &'a Span,
    file: &'a str,
    line: u32,
}

/// For each sync, the innermost Python call around it that is not the framework's. A sync outside any op, such as
/// `torch.cuda.synchronize()`, has no other stack.
fn python_callers<'a>(recording: &'a Recording, syncs: &[SyncWait]) -> Vec<Option<PythonCall<'a>>> {
    let mut calls = calls_around_syncs(recording, syncs).into_iter().peekable();
    let mut open_by_thread = HashMap::<u16, Vec<PythonCall>>::new();
    let mut callers = Vec::new();
    for sync in syncs {
        while let Some(call) = calls.next_if(|call| call.span.start_ns <= sync.span.start_ns) {
            open_by_thread.entry(call.span.track).or_default().push(call);
        }
        let open = open_by_thread.entry(sync.span.track).or_default();
        while open.pop_if(|call| call.span.end_ns() <= sync.span.start_ns).is_some() {}
        callers.push(open.last().copied());
    }
    callers
}

/// The calls outside the framework during which a sync begins, each before those that it makes.
fn calls_around_syncs<'a>(recording: &'a Recording, syncs: &[SyncWait]) -> Vec<PythonCall<'a>> {
    let mut locations_by_name = HashMap::new();
    let mut calls = Vec::new();
    for span in recording.spans.iter().filter(|span| span.kind == SpanKind::Python) {
        let next = syncs.partition_point(|sync| sync.span.start_ns < span.start_ns);
        if syncs.get(next).is_some_and(|sync| sync.span.start_ns < span.end_ns())
            && let Some((file, line)) = *locations_by_name
                .entry(span.name)
                .or_insert_with(|| location_outside_framework(&recording.strings[span.name]))
        {
            calls.push(PythonCall { span, file, line });
        }
    }
    calls.sort_by_key(|call| (call.span.start_ns, Reverse(call.span.duration_ns)));
    calls
}

fn location_outside_framework(call: &str) -> Option<(&str, u32)> {
    let (file, line) = python::location_of_call(call)?;
    if author_of_frame(file, line)? == CodeAuthor::Runtime { None } else { Some((file, line)) }
}
