//! Stretches of time: spans of work, and steps.

use super::{Symbol, WorkloadId};
use crate::id_vec::id;
use std::cmp::Reverse;

id!(SpanId);
id!(
    /// A node's id, in a form whose `Option` takes no extra room.
    NodeNumber
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SpanKind {
    /// An op, timed on the host.
    Op,
    /// A kernel, timed on the GPU or another accelerator.
    Kernel,
    /// A copy, timed on the GPU.
    Copy,
    /// A call to the GPU's runtime or driver.
    Launch,
    /// A range that the program named.
    Annotation,
    /// A call of a Python function.
    Python,
    Other,
}

impl SpanKind {
    /// The kinds in the order of their numbers in a stored file.
    pub(crate) const ALL: [Self; 7] =
        [Self::Op, Self::Kernel, Self::Copy, Self::Launch, Self::Annotation, Self::Python, Self::Other];
    pub(crate) const NAMES: [&str; 7] = ["op", "kernel", "copy", "launch", "annotation", "Python", "other"];

    pub(crate) fn is_on_gpu(self) -> bool {
        matches!(self, Self::Kernel | Self::Copy)
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) kind: SpanKind,
    /// The op's type, or the kernel's name.
    pub(crate) name: Symbol,
    pub(crate) start_ns: u64,
    pub(crate) duration_ns: u64,
    /// The duration without that of the ops which this one calls. On a TPU, a loop's kernel contains its body's kernels.
    pub(crate) self_ns: u64,
    /// The accelerator that ran the span, by the source's name for it, such as `cuda:0`. `None` for work on the host,
    /// and where the source does not tell.
    pub(crate) device: Option<Symbol>,
    /// The thread or stream, as a position in [`Recording::tracks`](super::Recording::tracks).
    pub(crate) track: u16,
    /// A kernel's launch, or a backward op's forward op.
    pub(crate) link: Option<SpanId>,
    /// The graph node that ran. Only sources that have too many runs to keep an execution for each set this.
    pub(crate) node: Option<NodeNumber>,
    /// What the op or the kernel computes. A kernel that has none does a part of the work of the op that launched it.
    pub(crate) workload: Option<WorkloadId>,
    pub(crate) is_warm_up: bool,
}

impl Span {
    pub(crate) fn new(kind: SpanKind, name: Symbol, start_ns: u64, duration_ns: u64) -> Self {
        Self {
            kind,
            name,
            start_ns,
            duration_ns,
            self_ns: duration_ns,
            device: None,
            track: 0,
            link: None,
            node: None,
            workload: None,
            is_warm_up: false,
        }
    }

    pub(crate) fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

/// The spans that `is_included` accepts, in order of time and each parent before its children. `depth` orders those
/// that have the very same times.
pub(crate) fn parents_first<D: Ord>(
    spans: &[Span],
    is_included: impl Fn(&Span) -> bool,
    depth: impl Fn(SpanId) -> D,
) -> Vec<SpanId> {
    // Sorting copies of the starts is much faster than looking up two spans for each comparison.
    let mut starts = Vec::new();
    for (index, span) in spans.iter().enumerate() {
        if is_included(span) {
            starts.push((span.start_ns, SpanId::from_index(index)));
        }
    }
    starts.sort_by_key(|(start_ns, _)| *start_ns);
    for simultaneous in starts.chunk_by_mut(|(first_ns, _), (second_ns, _)| first_ns == second_ns) {
        // Of two spans that start together, the longer one is the parent.
        simultaneous.sort_unstable_by_key(|&(_, id)| (Reverse(spans[id.index()].duration_ns), depth(id), id));
    }
    starts.into_iter().map(|(_, id)| id).collect()
}

/// One pass through the program. A step of warm-up counts for memory, but for no figure of time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct RecordedStep {
    pub(crate) start_ns: u64,
    pub(crate) duration_ns: u64,
    pub(crate) is_warm_up: bool,
}
