//! Ops that run a function, whose time includes that of the ops inside it.

use crate::recording::{Span, SpanKind, Strings};

const CALLS: [&str; 8] = [
    "PartitionedCall",
    "StatefulPartitionedCall",
    "If",
    "StatelessIf",
    "Case",
    "StatelessCase",
    "While",
    "StatelessWhile",
];

/// Step stats do not say which ops a call ran, so a call keeps only the time during which no other op was running.
pub(super) fn keep_self_time(spans: &mut [Span], strings: &Strings) {
    let ops = spans.iter_mut().filter(|span| span.kind == SpanKind::Op);
    let (calls, mut others): (Vec<_>, Vec<_>) = ops.partition(|span| CALLS.contains(&&strings[span.name]));
    others.sort_by_key(|span| span.start_ns);

    // Stretches in which some op runs: the start, the end, and the busy time before the start.
    let mut busy: Vec<(u64, u64, u64)> = Vec::new();
    for span in others {
        match busy.last_mut() {
            Some((_, end, _)) if span.start_ns <= *end => *end = span.end_ns().max(*end),
            last => {
                let before = last.map_or(0, |(start, end, before)| *before + (*end - *start));
                busy.push((span.start_ns, span.end_ns(), before));
            }
        }
    }
    let busy_until = |time: u64| {
        let begun = &busy[..busy.partition_point(|(start, ..)| *start <= time)];
        begun.last().map_or(0, |(start, end, before)| before + (time.min(*end) - start))
    };
    for call in calls {
        call.self_ns -= busy_until(call.end_ns()) - busy_until(call.start_ns);
    }
}
