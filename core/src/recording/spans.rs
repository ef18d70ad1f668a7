//! Stretches of time.

use super::Symbol;
use crate::table::id;

id!(SpanId);
id!(
    /// A node's id, in a form whose `Option` is no larger.
    NodeNumber
);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum SpanKind {
    /// An op, timed on the host.
    Op,
    /// A kernel, timed on the GPU.
    Kernel,
    /// A copy, timed on the GPU.
    Copy,
    /// A call to the GPU's runtime or driver.
    Launch,
    /// A range that the program named.
    Annotation,
    Python,
    Other,
}

impl SpanKind {
    /// In the order of their numbers in a file.
    pub(crate) const ALL: [Self; 7] =
        [Self::Op, Self::Kernel, Self::Copy, Self::Launch, Self::Annotation, Self::Python, Self::Other];
    pub(crate) const NAMES: [&str; 7] = ["op", "kernel", "copy", "launch", "annotation", "Python", "other"];
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Span {
    pub(crate) kind: SpanKind,
    /// The op's type, or the kernel's name.
    pub(crate) name: Symbol,
    pub(crate) start_ns: u64,
    pub(crate) duration_ns: u64,
    /// Without the ops that it calls.
    pub(crate) self_ns: u64,
    /// The thread or stream.
    pub(crate) track: u16,
    /// A kernel's launch, or a backward op's forward one.
    pub(crate) link: Option<SpanId>,
    /// The node of which it is a run, in a source that tells only a run's time and has too many for executions.
    pub(crate) node: Option<NodeNumber>,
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
            track: 0,
            link: None,
            node: None,
            is_warm_up: false,
        }
    }

    pub(crate) fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.duration_ns)
    }
}

/// One pass through the program. Warm-up counts for memory, and for no figure of time.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Step {
    pub(crate) start_ns: u64,
    pub(crate) duration_ns: u64,
    pub(crate) is_warm_up: bool,
}
