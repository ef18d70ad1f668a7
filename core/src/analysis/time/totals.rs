//! The time of ops, kernels and runtime calls, summed by name.

use super::work::DeviceWork;
use crate::Recording;
use crate::analysis::Analysis;
use crate::analysis::results::TotalTime;
use crate::frameworks::kernel_names;
use crate::recording::{Span, SpanId, SpanKind, Symbol};
use hashbrown::HashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The self time of each name.
pub(super) struct TimeByName<'a> {
    recording: &'a Recording,
    totals: HashMap<Symbol, TotalTime>,
}

impl<'a> TimeByName<'a> {
    /// Sums the host's spans of one kind, without warm-up.
    pub(super) fn on_host(recording: &'a Recording, kind: SpanKind) -> Self {
        let mut by_name = Self { recording, totals: HashMap::new() };
        for span in recording.spans.iter().filter(|span| span.kind == kind && !span.is_warm_up) {
            by_name.add(span, false);
        }
        by_name
    }

    /// Sums the kernels of all the devices.
    pub(super) fn of_kernels(recording: &'a Recording, devices: &[DeviceWork]) -> Self {
        let mut by_name = Self { recording, totals: HashMap::new() };
        for work in devices.iter().flat_map(DeviceWork::iter).filter(|work| work.span.kind == SpanKind::Kernel) {
            by_name.add(work.span, work.is_left_over);
        }
        by_name
    }

    fn add(&mut self, span: &Span, is_left_over: bool) {
        let total = self.totals.entry(span.name).or_insert_with(|| TotalTime {
            name: self.recording.strings[span.name].to_owned(),
            count: 0,
            total_ns: 0,
            left_over_count: 0,
            left_over_ns: 0,
            short_name: None,
            op: None,
        });
        total.count += 1;
        total.total_ns = total.total_ns.saturating_add(span.self_ns);
        if is_left_over {
            total.left_over_count += 1;
            total.left_over_ns = total.left_over_ns.saturating_add(span.self_ns);
        }
    }

    /// The time of all names together, without left-over work. Returns `None` if there are no names.
    pub(super) fn own_ns(&self) -> Option<u64> {
        self.totals.values().map(TotalTime::own_ns).reduce(u64::saturating_add)
    }

    /// The `rows` costliest names, with any more that are among the costliest once left-over work is set aside.
    pub(super) fn costliest(self, rows: usize) -> Vec<TotalTime> {
        let mut totals: Vec<TotalTime> = self.totals.into_values().collect();
        totals.sort_by(|a, b| b.total_ns.cmp(&a.total_ns).then_with(|| a.name.cmp(&b.name)));

        let mut by_own_time: Vec<usize> = (0..totals.len()).collect();
        by_own_time.sort_by_key(|position| Reverse(totals[*position].own_ns()));
        let last_needed = by_own_time.into_iter().take(rows).max();
        totals.truncate(last_needed.map_or(0, |position| position + 1));
        totals
    }
}

/// Gives each kernel its short name, and the op for which it runs the longest.
pub(super) fn describe_kernels(analysis: Analysis, mut kernels: Vec<TotalTime>) -> Vec<TotalTime> {
    if kernels.is_empty() {
        return kernels;
    }
    let recording = analysis.recording;
    let mut op_times_by_kernel = HashMap::<Symbol, BTreeMap<Symbol, u64>>::new();
    for (index, span) in recording.spans.iter().enumerate().filter(|(_, span)| span.kind == SpanKind::Kernel) {
        if let Some(op) = analysis.span_work().of_span(SpanId::from_index(index)).and_then(|work| work.innermost_op) {
            let op_times = op_times_by_kernel.entry(span.name).or_default();
            let total_ns = op_times.entry(recording.spans[op.index()].name).or_default();
            *total_ns = total_ns.saturating_add(span.self_ns);
        }
    }

    let names: Vec<&str> = kernels.iter().map(|kernel| kernel.name.as_str()).collect();
    let short_names = kernel_names::distinct_short_names(&names);
    for (kernel, short_name) in kernels.iter_mut().zip(short_names) {
        let op_times = recording.strings.find(&kernel.name).and_then(|name| op_times_by_kernel.get(&name));
        let costliest = op_times.into_iter().flatten().max_by_key(|(_, total_ns)| **total_ns);
        kernel.op = costliest.map(|(op, _)| recording.strings[*op].to_owned());
        kernel.short_name = Some(short_name);
    }
    kernels
}
