//! The rates that single calls and graph nodes reach, for the details panel and the colours of the cost graph.

use super::Detail;
use crate::Recording;
use crate::analysis::Analysis;
use crate::analysis::time::calls::TimedCalls;
use crate::analysis::time::roofline::{describe, recorded_card};
use crate::cards::Card;
use crate::cost::work::needed_flops;
use crate::graph::NodeId;
use crate::recording::{Category, SpanId, SpanKind, Workload};
use crate::units::{
    add_known, format_bandwidth, format_bytes, format_flop_rate, format_flops, format_ns, format_percent, per_second,
};
use hashbrown::HashMap;

/// The panel lists no more of an op's tensors. An optimizer's op may take thousands.
const MAX_LISTED_INPUTS: usize = 12;

/// Some calls whose shapes are known, with the time that their work took.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct TimedWork {
    /// Without what a causal mask skips.
    flops: Option<u64>,
    bytes: Option<u64>,
    duration_ns: u64,
    /// The part of the time that can be held against the card's rates, and what it would be at those rates.
    pub(super) rated_ns: u64,
    pub(super) least_ns: u64,
}

impl TimedWork {
    fn add(&mut self, other: Self) {
        self.flops = add_known(self.flops, other.flops);
        self.bytes = add_known(self.bytes, other.bytes);
        self.duration_ns = self.duration_ns.saturating_add(other.duration_ns);
        self.rated_ns = self.rated_ns.saturating_add(other.rated_ns);
        self.least_ns = self.least_ns.saturating_add(other.least_ns);
    }
}

pub(crate) struct CallRates {
    card: Option<&'static Card>,
    is_on_device: bool,
    by_call: HashMap<SpanId, TimedWork>,
    by_node: HashMap<NodeId, TimedWork>,
}

impl CallRates {
    pub(crate) fn of(analysis: Analysis) -> Self {
        let recording = analysis.recording;
        let card = recorded_card(recording);
        let calls = TimedCalls::of(analysis);
        let least_times = card.map(|card| least_ns_of_one_call(&calls, card)).unwrap_or_default();

        let mut by_call = HashMap::<SpanId, TimedWork>::new();
        for (index, span) in recording.spans.iter().enumerate() {
            let is_timed = if calls.is_on_device { span.kind.is_on_gpu() } else { span.kind == SpanKind::Op };
            if is_timed
                && let Some(work) = analysis.span_work().of_span(SpanId::from_index(index))
                && let Some(workload) = work.workload.map(|id| &recording.workloads[id])
                && (workload.flops.is_some() || workload.bytes.is_some())
            {
                let call = by_call.entry(work.call).or_default();
                call.flops = needed_flops(workload);
                call.bytes = workload.bytes;
                call.duration_ns = call.duration_ns.saturating_add(span.self_ns);
                if let Some(least_ns) = least_times.get(&(workload, work.category)) {
                    call.least_ns = *least_ns;
                    call.rated_ns = call.rated_ns.saturating_add(span.self_ns);
                }
            }
        }

        let mut by_node = HashMap::<NodeId, TimedWork>::new();
        for (call, work) in &by_call {
            if !recording.spans[call.index()].is_warm_up
                && let Some(node) = node_of(analysis, *call)
            {
                by_node.entry(node).or_default().add(*work);
            }
        }
        Self { card, is_on_device: calls.is_on_device, by_call, by_node }
    }

    pub(super) fn of_node(&self, node: NodeId) -> TimedWork {
        self.by_node.get(&node).copied().unwrap_or_default()
    }

    pub(super) fn add_call_facts(&self, detail: &mut Detail, call: SpanId) {
        let Some(work) = self.by_call.get(&call) else { return };
        if self.is_on_device {
            detail.add_fact("Kernel time", format_ns(work.duration_ns));
        }
        self.add_rate_facts(detail, *work);
    }

    pub(super) fn add_rate_facts(&self, detail: &mut Detail, work: TimedWork) {
        let rate = |amount: Option<u64>| per_second(amount.filter(|amount| *amount > 0)?, work.duration_ns);
        detail.add_fact("Arithmetic", rate(work.flops).map(format_flop_rate));
        detail.add_fact("Bandwidth", rate(work.bytes).map(format_bandwidth));
        if let Some(card) = self.card
            && work.rated_ns > 0
        {
            let share = format_percent(work.least_ns as f64 / work.rated_ns as f64);
            detail.add_fact("Efficiency", format!("{share} of the peak of {}", card.title));
        }
    }
}

fn least_ns_of_one_call<'a>(calls: &TimedCalls<'a>, card: &Card) -> HashMap<(&'a Workload, Category), u64> {
    let mut least_times = HashMap::new();
    for group in &calls.groups {
        if let (Some(workload), Some(times)) = (group.workload, group.roofline_times(card)) {
            least_times.insert((workload, group.category), (times.longer_ns() / group.calls as f64).round() as u64);
        }
    }
    least_times
}

fn node_of(analysis: Analysis, span: SpanId) -> Option<NodeId> {
    let recording = analysis.recording;
    if let Some(number) = recording.spans[span.index()].node {
        return Some(NodeId(number.index() as u32));
    }
    let (node, _) = recording.executions[analysis.callers().execution(span)?.index()];
    Some(node)
}

impl Detail {
    pub(super) fn add_inputs(&mut self, name: &str, workload: &Workload) {
        let mut inputs: Vec<String> = workload.inputs.iter().take(MAX_LISTED_INPUTS).map(describe).collect();
        if workload.inputs.len() > MAX_LISTED_INPUTS {
            inputs.push(format!("and {} more", workload.inputs.len() - MAX_LISTED_INPUTS));
        }
        self.add_fact(name, inputs.join(", "));
    }

    pub(super) fn add_amounts(&mut self, flops: Option<u64>, bytes: Option<u64>) {
        self.add_fact("FLOPs", flops.filter(|flops| *flops > 0).map(format_flops));
        self.add_fact("Bytes moved", bytes.filter(|bytes| *bytes > 0).map(format_bytes));
    }
}

/// The workload of a node's longest run, or else the one that the graph itself gives it.
pub(super) fn workload_of_node(recording: &Recording, node: NodeId) -> Option<&Workload> {
    let runs = recording.executions.iter().filter(|(id, run)| *id == node && run.workload.is_some());
    let longest = runs.max_by_key(|(_, run)| run.duration_ns).and_then(|(_, run)| run.workload);
    Some(&recording.workloads[longest.or(recording.workloads.of_node(node))?])
}
