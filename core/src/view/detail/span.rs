//! The details of a selected span.

use super::Detail;
use super::runs::{SpanNode, find_node};
use crate::Recording;
use crate::analysis::Analysis;
use crate::recording::{Category, Span, SpanId, SpanKind};
use crate::units::format_ns;
use crate::view::Link;
use crate::view::call_rates::CallRates;
use crate::view::lanes::{Lanes, SPAN_KINDS, launch_of, launched_by, shown_name, track_name};
use crate::view::op_costs::span_target;

impl Detail {
    /// Returns `None` if there is no such span.
    pub(crate) fn of_span(
        analysis: Analysis,
        lanes: &Lanes,
        rates: &CallRates,
        device: usize,
        span_id: usize,
    ) -> Option<Self> {
        let recording = analysis.recording;
        let spans = &recording.spans;
        let span = spans.get(span_id)?;
        let mut detail = Self::new(SPAN_KINDS[span.kind as usize], shown_name(recording, span));
        detail.add_span_facts(recording, span);
        detail.add_span_work(analysis, rates, SpanId::from_index(span_id));
        let full_name = &recording.strings[span.name];
        if detail.name != full_name {
            detail.add_fact("Full name", full_name.to_owned());
        }

        let launch = launch_of(span);
        // Without tracks, spans of different threads share a lane, so an op around this span need not be its caller.
        let outer_op =
            if recording.tracks.is_empty() { None } else { lanes.outermost_op(spans, launch.unwrap_or(span_id)) };
        if let Some(linked) = span.link {
            let title = if launch.is_some() { "Launched by" } else { "Its forward op" };
            detail.add_list(title, [span_link(recording, linked.index())]);
        }
        detail.add_list("Launches", launched_by(spans, span_id).map(|kernel| span_link(recording, kernel)));
        if let Some(outer_op) = outer_op {
            detail.add_list("Part of", [span_link(recording, outer_op)]);
        }

        detail.focus_on_span(recording, device, span_id);
        if let Some(run) = find_related_node(recording, span_id, outer_op) {
            detail.add_node_link(recording, run.node);
            detail.add_stack(recording, run.stack);
            detail.add_node_blocks(recording, device, run.node);
        }
        Some(detail)
    }

    /// The figures are those of the whole call, which may have several kernels or inner ops.
    fn add_span_work(&mut self, analysis: Analysis, rates: &CallRates, id: SpanId) {
        let recording = analysis.recording;
        let Some(work) = analysis.span_work().of_span(id) else { return };
        let workload = work.workload.map(|workload| &recording.workloads[workload]);
        // An op that only calls others does no work of any category itself.
        if work.category != Category::Other || recording.spans[id.index()].kind != SpanKind::Op {
            self.add_fact("Category", work.category.to_string());
        }
        if let Some(workload) = workload {
            if work.call != id {
                self.add_fact("In a call of", recording.strings[workload.op].to_owned());
            }
            self.add_inputs("Input shapes", workload);
            self.add_amounts(workload.flops, workload.bytes);
        }
        rates.add_call_facts(self, work.call);

        self.add_list("Its op", work.innermost_op.map(|op| span_link(recording, op.index())));
        self.add_list("Its kernels", kernels_of(analysis, id).map(|kernel| span_link(recording, kernel)));
    }

    fn add_span_facts(&mut self, recording: &Recording, span: &Span) {
        self.add_fact("Duration", format_ns(span.duration_ns));
        if span.self_ns != span.duration_ns {
            self.add_fact("Self time", format_ns(span.self_ns));
        }
        self.add_fact("Start", format_ns(span.start_ns));
        self.add_fact("Ran on", track_name(recording, span));
        if span.is_warm_up {
            self.add_fact("Step", "warm-up".to_owned());
        }
        if let Some(launch) = launch_of(span) {
            let delay_ns = span.start_ns.saturating_sub(recording.spans[launch].start_ns);
            self.add_fact("Delay after launch", format_ns(delay_ns));
        }
    }
}

/// Finds the graph node that a span belongs to. It tries the op around the span, the span's launch, the span itself
/// and the first kernel that it launched, in that order.
fn find_related_node(recording: &Recording, span_id: usize, outer_op: Option<usize>) -> Option<SpanNode> {
    let node_of = |id: usize| find_node(recording, id);
    outer_op
        .and_then(node_of)
        .or_else(|| node_of(launch_of(&recording.spans[span_id])?))
        .or_else(|| node_of(span_id))
        .or_else(|| node_of(launched_by(&recording.spans, span_id).next()?))
}

/// The kernels and copies that an op launched, itself or through the ops that it called.
fn kernels_of(analysis: Analysis<'_>, op: SpanId) -> impl Iterator<Item = usize> {
    let spans = &analysis.recording.spans;
    (0..spans.len()).filter(move |id| {
        spans[*id].kind.is_on_gpu() && analysis.callers().enclosing(SpanId::from_index(*id)).any(|outer| outer == op)
    })
}

pub(super) fn span_link(recording: &Recording, span_id: usize) -> Link {
    let span = &recording.spans[span_id];
    Link::new(shown_name(recording, span), format_ns(span.duration_ns), span_target(recording, span_id))
}
