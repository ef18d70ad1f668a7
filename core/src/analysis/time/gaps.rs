//! An accelerator's longest idle stretches, and what the host was doing in each.

use crate::Recording;
use crate::analysis::results::{Gap, IdleCause};
use crate::frameworks::{self, python};
use crate::recording::{Span, SpanKind};
use std::cmp::Reverse;

const REPORTED_GAPS: usize = 10;

/// A span that fills less than one part in this many of a gap does not explain it.
const LEAST_EXPLAINED_PARTS: u64 = 10;

/// A stretch in which an accelerator has nothing to do.
pub(super) struct IdleStretch<'a> {
    pub(super) start_ns: u64,
    /// The kernel or copy that ends the stretch.
    pub(super) next_work: &'a Span,
    pub(super) cause: Option<IdleCause>,
}

/// How well a span on the host explains an idle stretch. A greater value is a better explanation.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum HostRelevance {
    CoversLessThanHalf {
        overlap_ns: u64,
    },
    /// Of these spans, the shortest is the innermost, and so the most specific.
    CoversHalf {
        is_on_launching_thread: bool,
        says_more_than_caller: bool,
        duration_ns: Reverse<u64>,
    },
}

#[derive(Clone, Copy)]
struct Explanation<'a> {
    host_span: &'a Span,
    relevance: HostRelevance,
}

/// Describes the longest of one device's idle stretches, longest first.
pub(super) fn longest(recording: &Recording, mut stretches: Vec<IdleStretch>) -> Vec<Gap> {
    if stretches.len() > REPORTED_GAPS {
        stretches.select_nth_unstable_by_key(REPORTED_GAPS, |gap| (Reverse(gap.duration_ns()), gap.start_ns));
        stretches.truncate(REPORTED_GAPS);
    }
    stretches.sort_by_key(|stretch| stretch.start_ns);

    let mut gaps = Vec::new();
    for (stretch, explanation) in stretches.iter().zip(explain(recording, &stretches)) {
        gaps.push(Gap {
            start_ns: stretch.start_ns,
            duration_ns: stretch.duration_ns(),
            host: explanation.map(|explanation| recording.strings[explanation.host_span.name].to_owned()),
            next_kernel: recording.strings[stretch.next_work.name].to_owned(),
            cause: stretch.cause,
        });
    }
    gaps.sort_by_key(|gap| Reverse(gap.duration_ns));
    gaps
}

/// For each of the stretches, which are in order of time, the span that best tells what the host was doing.
fn explain<'a>(recording: &'a Recording, stretches: &[IdleStretch]) -> Vec<Option<Explanation<'a>>> {
    let mut explanations: Vec<Option<Explanation>> = vec![None; stretches.len()];
    for host_span in recording.spans.iter().filter(|span| can_explain_gap(span)) {
        let first = stretches.partition_point(|stretch| stretch.end_ns() <= host_span.start_ns);
        for (stretch, best) in stretches[first..].iter().zip(&mut explanations[first..]) {
            let overlap_ns = stretch.overlap_ns(host_span);
            if overlap_ns == 0 {
                break;
            }
            if overlap_ns < stretch.duration_ns() / LEAST_EXPLAINED_PARTS {
                continue;
            }
            let relevance = stretch.relevance(recording, host_span);
            let is_better = best.is_none_or(|best| relevance >= best.relevance);
            if is_better && !frameworks::is_uninformative_span(&recording.strings[host_span.name]) {
                *best = Some(Explanation { host_span, relevance });
            }
        }
    }
    explanations
}

fn can_explain_gap(span: &Span) -> bool {
    matches!(span.kind, SpanKind::Op | SpanKind::Launch | SpanKind::Annotation | SpanKind::Python)
}

impl IdleStretch<'_> {
    pub(super) fn end_ns(&self) -> u64 {
        self.next_work.start_ns
    }

    pub(super) fn duration_ns(&self) -> u64 {
        self.end_ns() - self.start_ns
    }

    fn overlap_ns(&self, span: &Span) -> u64 {
        span.end_ns().min(self.end_ns()).saturating_sub(span.start_ns.max(self.start_ns))
    }

    fn relevance(&self, recording: &Recording, span: &Span) -> HostRelevance {
        let overlap_ns = self.overlap_ns(span);
        if overlap_ns < self.duration_ns() / 2 {
            return HostRelevance::CoversLessThanHalf { overlap_ns };
        }
        let launching_thread = self.next_work.link.map(|launch| recording.spans[launch.index()].track);
        HostRelevance::CoversHalf {
            is_on_launching_thread: Some(span.track) == launching_thread,
            says_more_than_caller: span.kind != SpanKind::Python
                || !python::is_generic_call(&recording.strings[span.name]),
            duration_ns: Reverse(span.duration_ns),
        }
    }
}
