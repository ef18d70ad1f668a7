//! A report's facts in sentences, so that the terminal and the page say the same.

use crate::report::{Memory, Moment, Report};
use crate::tune::Tuning;
use crate::units::{format_bytes, format_count, format_ns, format_plural};

/// What a sentence of the overview is about.
#[derive(Clone, Copy)]
pub enum Topic {
    Memory,
    Graph,
    Time,
    CriticalPath,
    Tuning,
}

/// What one run of a model costs, as far as that is known.
fn model_costs(report: &Report) -> Option<String> {
    let graph = report.graph.as_ref()?;
    let costs = [
        graph.macs.map(|macs| format_plural(macs, "multiply-add")),
        graph.parameter_bytes.map(|bytes| format!("{} of parameters", format_bytes(bytes))),
    ];
    let lead = if graph.macs.is_some() { "One run takes" } else { "The model has" };
    costs
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first} and {second}"))
        .map(|costs| format!("{lead} {costs}."))
}

fn device_use(report: &Report) -> Option<String> {
    let memory = &report.memory[report.main_device()?];
    let [size, outside] = [memory.device_bytes?, memory.outside_bytes?].map(format_bytes);
    Some(format!("Of the {size} of {}, {outside} was held outside the framework.", memory.device))
}

fn tensors(report: &Report) -> Option<String> {
    let graph = report.graph.as_ref()?;
    let (tensors, storages) = (format_plural(graph.tensors?, "tensor"), format_plural(graph.storages?, "storage"));
    Some(format!("It names {tensors} and {storages}, which hold {} in all.", format_bytes(graph.storage_bytes?)))
}

fn steps(report: &Report) -> Option<String> {
    let steps = report.time.steps.as_ref()?;
    let [median, fastest, slowest] = [steps.median_ns, steps.fastest_ns, steps.slowest_ns].map(format_ns);
    let spread = if steps.count > 1 {
        format!(" (the median of {}, from {fastest} to {slowest})", steps.count)
    } else {
        String::new()
    };
    let warm_up = (steps.warm_up_count > 0)
        .then(|| format!(" Warm-up took {}, and counts for memory only.", format_ns(steps.warm_up_ns)));
    Some(format!("A step takes {median}{spread}.{}", warm_up.unwrap_or_default()))
}

fn tuning(report: &Report) -> Option<String> {
    let count =
        |is_counted: fn(&Tuning) -> bool| report.tuning.iter().filter(|tuning| is_counted(tuning)).count() as u64;
    let (now, untuned) = (count(|it| it.measured > 0), count(|it| it.candidates.iter().all(|it| it.time_ns.is_none())));
    let counts = [
        (now, "tuned in this run"),
        (count(|_| true).saturating_sub(now + untuned), "from the cache"),
        (untuned, "not tuned"),
    ];
    let parts: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, how)| format!("{count} {how}")).collect();
    (!parts.is_empty()).then(|| format!("Shapes of convolutions and products: {}.", parts.join(", ")))
}

fn gpu(report: &Report) -> Option<String> {
    let gpu = report.time.gpu.as_ref()?;
    let [busy, idle, all, exposed] =
        [gpu.busy_ns, gpu.idle_ns, gpu.communication_ns, gpu.exposed_communication_ns].map(format_ns);
    let communication = (gpu.communication_ns > 0)
        .then(|| format!(" It communicates for {all}, and for {exposed} of that computes nothing."));
    Some(format!("The GPU is busy for {busy} and idle for {idle}.{}", communication.unwrap_or_default()))
}

fn critical_path(report: &Report) -> Option<String> {
    let path = report.time.critical_path.as_ref()?;
    let (nodes, [length, all]) =
        (format_plural(path.nodes.len() as u64, "node"), [path.length_ns, path.all_nodes_ns].map(format_ns));
    Some(format!("The critical path has {nodes} and takes {length}, of the {all} of all nodes ({}).", path.basis))
}

/// What is known of a run as a whole, a sentence or two each.
pub fn overview(report: &Report) -> impl Iterator<Item = (Topic, String)> {
    let sentences = [
        (Topic::Memory, device_use(report)),
        (Topic::Graph, model_costs(report)),
        (Topic::Graph, tensors(report)),
        (Topic::Time, steps(report)),
        (Topic::Time, gpu(report)),
        (Topic::CriticalPath, critical_path(report)),
        (Topic::Tuning, tuning(report)),
    ];
    sentences.into_iter().filter_map(|(topic, text)| Some((topic, text?)))
}

pub fn moment(memory: &Memory, at: Moment) -> String {
    match (memory.end.events, at.events, at.time_ns.zip(memory.end.time_ns)) {
        (0, ..) => "at the moment of the snapshot".to_owned(),
        (_, 0, _) => "at the start of the recording".to_owned(),
        (.., Some((at, end @ 1..))) => format!("at {} of {}", format_ns(at), format_ns(end)),
        (end, at, _) => format!("at event {} of {}", format_count(at), format_count(end)),
    }
}
