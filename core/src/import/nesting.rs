//! Finds which span lies within which on one thread, and from that each span's self time.

use crate::recording::{Span, parents_first};
use hashbrown::HashMap;

/// The spans that are open on one thread, outermost first. Each has a context, which its children inherit.
#[derive(Default)]
pub(super) struct OpenSpans<T> {
    stack: Vec<OpenSpan<T>>,
}

struct OpenSpan<T> {
    index: usize,
    context: T,
}

impl<T> OpenSpans<T> {
    pub(super) fn open(&mut self, index: u32, context: T) {
        self.stack.push(OpenSpan { index: index as usize, context });
    }

    /// Closes the spans that do not contain the span at `index`, and takes its time off its parent's self time. Returns
    /// the parent's context. The spans must come in the order of [`parents_first`].
    pub(super) fn attach_to_parent(&mut self, spans: &mut [Span], index: u32) -> Option<&T> {
        let child = spans[index as usize];
        while let Some(innermost) = self.stack.last() {
            let end_ns = spans[innermost.index].end_ns();
            if child.start_ns < end_ns && child.end_ns() <= end_ns {
                break;
            }
            self.stack.pop();
        }
        let parent = self.stack.last()?;
        let parent_span = &mut spans[parent.index];
        parent_span.self_ns = parent_span.self_ns.saturating_sub(child.duration_ns);
        Some(&parent.context)
    }

    /// Closes the spans that end before `time_ns`, and returns the context of the innermost one that is left.
    pub(super) fn context_at(&mut self, spans: &[Span], time_ns: u64) -> Option<&T> {
        while let Some(innermost) = self.stack.last()
            && spans[innermost.index].end_ns() < time_ns
        {
            self.stack.pop();
        }
        Some(&self.stack.last()?.context)
    }
}

/// Takes the time of each span off its parent's self time. Spans for which `is_included` is false are ignored.
pub(super) fn keep_self_time(spans: &mut [Span], is_included: impl Fn(&Span) -> bool) {
    let mut open_by_track = HashMap::<u16, OpenSpans<()>>::new();
    for id in parents_first(spans, is_included, |_| ()) {
        let index = id.index() as u32;
        let open_spans = open_by_track.entry(spans[id.index()].track).or_default();
        open_spans.attach_to_parent(spans, index);
        open_spans.open(index, ());
    }
}
