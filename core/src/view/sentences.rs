//! A report's facts in sentences. Each function returns `None` if the recording does not tell its fact.

use crate::Recording;
use crate::frameworks::tensorflow;
use crate::graph::Output;
use crate::report::{Memory, MemoryCoverage, Moment, Report};
use crate::tune::Tuning;
use crate::units::{format_bytes, format_count, format_ns, format_plural};

const MAX_INPUTS: usize = 4;

pub(super) fn coverage(report: &Report) -> Option<String> {
    let coverage = report.coverage.as_ref()?;
    let memory = match coverage.memory {
        MemoryCoverage::WholeRun => "the whole run",
        MemoryCoverage::PeakAndLatest => "the whole run's peak, and the latest events",
        MemoryCoverage::AroundPeak => {
            "the events around the whole run's peak (the command puts the latest in a .end file)"
        }
        MemoryCoverage::BetweenSteps => "the whole run, with the arrays listed between steps",
        MemoryCoverage::Latest => "only the latest events",
        MemoryCoverage::WhileProfiled => "only while the profiler ran",
    };
    let steps = format_count(coverage.steps);
    let time = match (coverage.first_timed_step, coverage.last_timed_step) {
        (Some(first), Some(last)) if first == last => format!("step {first} of {steps}"),
        (Some(first), Some(last)) => format!("steps {first} to {last} of {steps}"),
        _ if coverage.has_time && coverage.steps > 0 => "less than one step".to_owned(),
        _ if coverage.has_time => "the first part of the run".to_owned(),
        _ => "not profiled".to_owned(),
    };
    Some(format!("Coverage of memory: {memory}; time: {time}."))
}

pub(super) fn outside_memory(report: &Report) -> Option<String> {
    // A dry run only allows for such memory, and says so in a sentence of its own.
    if report.dry_run.is_some() {
        return None;
    }
    let memory = &report.memory[report.main_device()?];
    let size = format_bytes(memory.device_bytes?);
    let outside = format_bytes(memory.outside_bytes?);
    Some(format!("Of the {size} of {}, {outside} was held outside the framework.", memory.device))
}

pub(super) fn model_costs(report: &Report) -> Option<String> {
    let graph = report.graph.as_ref()?;
    let mut sentences = Vec::new();
    // A recording of an earlier release has only the parameters.
    if let Some(bytes) = graph.weight_bytes.or(graph.parameter_bytes) {
        sentences.push(format!("The model has {} of weights.", format_bytes(bytes)));
    }
    if let Some(macs) = graph.macs {
        sentences.push(format!("One run takes {}.", format_plural(macs, "multiply-add")));
    }
    if let Some(macs) = graph.macs_at_least {
        sentences.push(format!("One run takes at least {}.", format_plural(macs, "multiply-add")));
    }
    if let Some(bytes) = graph.peak_activation_bytes_at_least {
        sentences.push(format!("Its activations need at least {}.", format_bytes(bytes)));
    }
    if sentences.is_empty() { None } else { Some(sentences.join(" ")) }
}

/// The inputs of a saved or frozen TensorFlow model.
pub(super) fn declared_inputs(recording: &Recording) -> Option<String> {
    recording.model_costs?;
    let mut inputs = Vec::new();
    for (_, node) in recording.graph()?.iter_ops().filter(|(_, node)| node.op == tensorflow::INPUT_OP) {
        inputs.push(match node.outputs {
            [Output { dtype: Some(dtype), shape: Some(shape) }] => format!("{} ({dtype} {shape})", node.name),
            _ => node.name.to_owned(),
        });
    }
    if inputs.len() > MAX_INPUTS {
        let others = inputs.split_off(MAX_INPUTS);
        inputs.push(format!("{} more", others.len()));
    }
    match &inputs[..] {
        [] => None,
        [only] => Some(format!("Its input is {only}.")),
        [others @ .., last] => Some(format!("Its inputs are {} and {last}.", others.join(", "))),
    }
}

pub(super) fn tuning(report: &Report) -> Option<String> {
    let has_no_times = |tuning: &&Tuning| tuning.candidates.iter().all(|candidate| candidate.time_ns.is_none());
    let tuned_now = report.tuning.iter().filter(|tuning| tuning.measured > 0).count();
    let untuned = report.tuning.iter().filter(has_no_times).count();
    let cached = report.tuning.len().saturating_sub(tuned_now + untuned);

    let mut counts = Vec::new();
    for (count, how) in [(tuned_now, "tuned in this run"), (cached, "from the cache"), (untuned, "not tuned")] {
        if count > 0 {
            counts.push(format!("{count} {how}"));
        }
    }
    if counts.is_empty() {
        return None;
    }
    Some(format!("Algorithms for convolutions and matrix products: {}.", counts.join(", ")))
}

/// A phrase that says when a moment is, as in "at 1.5 s of 4 s".
pub(crate) fn moment(memory: &Memory, moment: Moment) -> String {
    if memory.end.events == 0 {
        return "at the moment of the snapshot".to_owned();
    }
    if moment.events == 0 {
        return "at the start of the recording".to_owned();
    }
    match (moment.time_ns, memory.end.time_ns) {
        (Some(time_ns), Some(end_ns)) if end_ns > 0 => format!("at {} of {}", format_ns(time_ns), format_ns(end_ns)),
        _ => format!("at event {} of {}", format_count(moment.events), format_count(memory.end.events)),
    }
}
