//! Which span lies within which, on one thread.

use crate::recording::Span;
use std::cmp::Reverse;

/// The spans' positions, each parent before its children. `depth` orders those with the very same times.
pub(super) fn in_order<D: Ord>(spans: &[Span], depth: impl Fn(usize) -> D) -> Vec<u32> {
    let mut order: Vec<u32> = (0..spans.len() as u32).collect();
    let times = |at: usize| (spans[at].start_ns, Reverse(spans[at].duration_ns));
    order.sort_by(|a, b| {
        let [a, b] = [*a as usize, *b as usize];
        times(a).cmp(&times(b)).then_with(|| depth(a).cmp(&depth(b)))
    });
    order
}

/// The spans that are open on one thread, outermost first, each with something that its children inherit.
pub(super) struct Nest<T>(pub(super) Vec<(u32, T)>);

impl<T> Default for Nest<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Nest<T> {
    /// Finds the next span's parent, and takes the span's time off that one's own.
    pub(super) fn parent(&mut self, spans: &mut [Span], at: u32) -> Option<&T> {
        let span = spans[at as usize];
        let is_outside = |open: &mut (u32, T)| {
            let end_ns = spans[open.0 as usize].end_ns();
            span.start_ns >= end_ns || span.end_ns() > end_ns
        };
        while self.0.pop_if(is_outside).is_some() {}
        let (parent, inherited) = self.0.last()?;
        spans[*parent as usize].self_ns = spans[*parent as usize].self_ns.saturating_sub(span.duration_ns);
        Some(inherited)
    }
}

/// Leaves each of the spans that `counts` only the time outside the others within it.
pub(super) fn keep_self_time(spans: &mut [Span], counts: impl Fn(&Span) -> bool) {
    let mut nests = hashbrown::HashMap::<u16, Nest<()>>::new();
    for at in in_order(spans, |_| ()) {
        if counts(&spans[at as usize]) {
            let nest = nests.entry(spans[at as usize].track).or_default();
            nest.parent(spans, at);
            nest.0.push((at, ()));
        }
    }
}
