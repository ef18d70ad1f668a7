//! Which span on the host lies within which, and so which ops are behind a kernel or a runtime call.

use crate::Recording;
use crate::recording::{ExecutionId, Span, SpanId, SpanKind, parents_first};
use std::cmp::Reverse;

pub(crate) struct Callers {
    /// For each span, the innermost op, runtime call or annotation around it. For a kernel it is its launch.
    parents: Vec<Option<SpanId>>,
    /// For each span, the execution that it is a part of.
    executions: Vec<Option<ExecutionId>>,
}

impl Callers {
    pub(crate) fn of(recording: &Recording) -> Self {
        let spans = &recording.spans;
        let mut callers = Self { parents: vec![None; spans.len()], executions: vec![None; spans.len()] };
        let mut starts = ExecutionStarts::of(recording);
        let mut open_by_track: Vec<Vec<SpanId>> = Vec::new();
        for id in host_spans_in_order(spans) {
            let span = &spans[id.index()];
            let track = usize::from(span.track);
            if track >= open_by_track.len() {
                open_by_track.resize(track + 1, Vec::new());
            }
            let open = &mut open_by_track[track];
            while open.pop_if(|outer| !contains(&spans[outer.index()], span)).is_some() {}

            let parent = open.last().copied();
            let inherited = parent.and_then(|parent| callers.executions[parent.index()]);
            callers.parents[id.index()] = parent;
            callers.executions[id.index()] = inherited.or_else(|| starts.take(recording, span));
            open.push(id);
        }

        for (index, span) in spans.iter().enumerate() {
            if span.kind.is_on_gpu()
                && let Some(launch) = span.link
                && !spans[launch.index()].kind.is_on_gpu()
            {
                callers.parents[index] = Some(launch);
                callers.executions[index] = callers.executions[launch.index()];
            }
        }
        callers
    }

    pub(crate) fn parent(&self, span: SpanId) -> Option<SpanId> {
        self.parents[span.index()]
    }

    /// The spans around a span, innermost first. Python's calls are not among them.
    pub(crate) fn enclosing(&self, span: SpanId) -> impl Iterator<Item = SpanId> {
        std::iter::successors(self.parent(span), |outer| self.parent(*outer)).take(MAX_DEPTH)
    }

    /// The run of a graph's node that a span is a part of. It has the span's scopes and its Python stack.
    pub(crate) fn execution(&self, span: SpanId) -> Option<ExecutionId> {
        self.executions[span.index()]
    }
}

/// No more spans around a span are looked at, so that a file of nothing but nested spans is still read quickly.
const MAX_DEPTH: usize = 64;

fn contains(outer: &Span, inner: &Span) -> bool {
    inner.start_ns < outer.end_ns() && inner.end_ns() <= outer.end_ns()
}

/// The ops, runtime calls and annotations in order of time, each before those that it calls.
fn host_spans_in_order(spans: &[Span]) -> Vec<SpanId> {
    let is_included = |span: &Span| matches!(span.kind, SpanKind::Op | SpanKind::Launch | SpanKind::Annotation);
    // Old traces have whole microseconds, so a caller and what it calls may have the same times. The caller then has
    // no time of its own.
    parents_first(spans, is_included, |id| (spans[id.index()].kind == SpanKind::Launch, spans[id.index()].self_ns))
}

/// An execution does not name its span, but begins with it. These are the executions that no span has yet, by time.
struct ExecutionStarts {
    latest_first: Vec<(u64, ExecutionId)>,
}

impl ExecutionStarts {
    fn of(recording: &Recording) -> Self {
        let mut latest_first = Vec::new();
        for (index, (_, execution)) in recording.executions.iter().enumerate().rev() {
            if let Some(start_ns) = execution.start_ns {
                latest_first.push((start_ns, ExecutionId::from_index(index)));
            }
        }
        latest_first.sort_by_key(|(start_ns, _)| Reverse(*start_ns));
        Self { latest_first }
    }

    /// The spans must come in order of time.
    fn take(&mut self, recording: &Recording, span: &Span) -> Option<ExecutionId> {
        while self.latest_first.pop_if(|(start_ns, _)| *start_ns < span.start_ns).is_some() {}
        let graph = recording.graph()?;
        let simultaneous = self.latest_first.iter().rev().take_while(|(start_ns, _)| *start_ns == span.start_ns);
        let is_of_span = |(_, id): &(u64, ExecutionId)| {
            let (node, _) = &recording.executions[id.index()];
            span.kind == SpanKind::Launch || graph.node(*node).op == &recording.strings[span.name]
        };
        let from_end = simultaneous.take(MAX_DEPTH).position(is_of_span)?;
        let (_, id) = self.latest_first.remove(self.latest_first.len() - 1 - from_end);
        Some(id)
    }
}
