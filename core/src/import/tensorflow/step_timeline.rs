//! Turns step stats into a recording's spans and executions.

use super::step_stats::{OpRun, StepStats, TracedGpuSpan};
use super::{NS_PER_US, function_calls};
use crate::import::skipped;
use crate::recording::{Recording, Span, SpanId, SpanKind};
use crate::strings::Symbol;
use hashbrown::HashMap;
use std::collections::BTreeMap;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LaunchKey {
    node_name: Symbol,
    start_ns: u64,
}

/// Adds the GPU's spans, and after them a span and an execution for each run.
pub(super) fn add(mut step: StepStats, recording: &mut Recording) {
    drop_impossible_durations(&mut step, recording);
    let origin_ns = step.origin_ns();
    let kernel_totals = kernel_totals_by_node(&step.gpu_spans, &step.runs);
    let first_gpu_span = recording.spans.len();
    for traced in &step.gpu_spans {
        recording.spans.push(Span { start_ns: traced.span.start_ns.saturating_sub(origin_ns), ..traced.span });
    }

    let mut launches = BTreeMap::new();
    for run in step.runs {
        let start_ns = run.start_ns - origin_ns;
        let mut execution = run.execution;
        execution.start_ns = Some(start_ns);
        if let Some(op) = run.op {
            if !step.gpu_spans.is_empty() {
                let span = SpanId::from_index(recording.spans.len());
                launches.insert(LaunchKey { node_name: run.node_name, start_ns }, span);
            }
            let span = Span::new(SpanKind::Op, op, start_ns, execution.duration_ns);
            recording.spans.push(Span { workload: execution.workload, ..span });
        }
        // On a GPU the host only launches the work, so a node costs what its kernels took.
        if let Some(total) = kernel_totals.get(&run.node_name) {
            execution.duration_ns = total.duration_ns / total.run_count;
            execution.tensorflow_cost_us = Some(total.duration_ns / NS_PER_US);
        }
        if let Some(node) = run.node {
            recording.executions.push((node, execution));
        }
    }

    for (span, traced) in recording.spans[first_gpu_span..].iter_mut().zip(&step.gpu_spans) {
        span.link = latest_launch(&launches, traced.node_name, span.start_ns);
    }
    function_calls::keep_self_time(&mut recording.spans, &recording.strings);
}

/// A run with such a duration stays, with no time, since it may have made tensors.
fn drop_impossible_durations(step: &mut StepStats, recording: &mut Recording) {
    for run in &mut step.runs {
        if skipped::is_impossible_duration(run.execution.duration_ns) {
            skipped::impossible_duration(&mut recording.warnings, &recording.strings[run.node_name]);
            run.execution.duration_ns = 0;
        }
    }
    step.gpu_spans.retain(|traced| {
        let is_impossible = skipped::is_impossible_duration(traced.span.duration_ns);
        if is_impossible {
            skipped::impossible_duration(&mut recording.warnings, &recording.strings[traced.span.name]);
        }
        !is_impossible
    });
}

#[derive(Default)]
struct KernelTotal {
    duration_ns: u64,
    /// How many runs of the node share that time.
    run_count: u64,
}

/// Has an entry only for the names of nodes that launched a kernel.
fn kernel_totals_by_node(gpu_spans: &[TracedGpuSpan], runs: &[OpRun]) -> HashMap<Symbol, KernelTotal> {
    let mut totals = HashMap::<Symbol, KernelTotal>::new();
    for traced in gpu_spans {
        if traced.span.kind == SpanKind::Kernel {
            let total = totals.entry(traced.node_name).or_default();
            total.duration_ns = total.duration_ns.saturating_add(traced.span.duration_ns);
        }
    }
    for run in runs {
        if let Some(total) = totals.get_mut(&run.node_name) {
            total.run_count += 1;
        }
    }
    totals
}

/// The span of the node's last run that started by `time_ns`.
fn latest_launch(launches: &BTreeMap<LaunchKey, SpanId>, node_name: Symbol, time_ns: u64) -> Option<SpanId> {
    let earliest = LaunchKey { node_name, start_ns: 0 };
    let latest = LaunchKey { node_name, start_ns: time_ns };
    let (_, span) = launches.range(earliest..=latest).next_back()?;
    Some(*span)
}
