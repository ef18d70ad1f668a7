//! The time of a graph's nodes: how much of it falls to one step, and whether it is the host's or an accelerator's.

use super::steps::step_at;
use crate::Recording;
use crate::analysis::results::TimedOn;
use crate::cost::LocalCostModel;
use crate::graph::{Graph, NodeId};
use crate::recording::{Execution, SpanKind};
use hashbrown::{HashMap, HashSet};

/// Each node's time in one step, on one device.
pub(crate) struct NodeStepTimes {
    pub(crate) own_ns: Vec<u64>,
    /// Where each step has nodes of its own, this marks those of the steps that were not chosen.
    pub(crate) is_of_other_step: Vec<bool>,
}

impl NodeStepTimes {
    pub(crate) fn of(recording: &Recording, graph: &Graph, costs: &LocalCostModel) -> Self {
        let mut times = Self { own_ns: vec![0; graph.node_count()], is_of_other_step: vec![false; graph.node_count()] };
        for (id, _) in graph.iter_ops() {
            times.own_ns[id.index()] = costs.node(id).map_or(0, |cost| cost.total_ns());
        }
        if recording.executions().next().is_some() {
            times.reduce_executions_to_one_step(recording, costs);
        } else if recording.steps.iter().all(|step| step.is_warm_up) {
            times.divide_by_program_runs(graph, costs);
        } else {
            times.divide_by_steps_and_devices(recording, costs.updates());
        }
        times
    }

    /// The graph may cover fewer steps than the profile does, so only the steps in which its nodes ran are counted.
    fn reduce_executions_to_one_step(&mut self, recording: &Recording, costs: &LocalCostModel) {
        let step_of = |execution: &Execution| step_at(&recording.steps, execution.start_ns?);
        let mut time_by_step = HashMap::<usize, u64>::new();
        for (_, execution) in recording.executions() {
            if let Some(step) = step_of(execution) {
                let total_ns = time_by_step.entry(step).or_default();
                *total_ns = total_ns.saturating_add(execution.duration_ns);
            }
        }
        if time_by_step.len() < 2 {
            return;
        }
        if costs.nodes().any(|(_, cost)| cost.count() > 1) {
            for own_ns in &mut self.own_ns {
                *own_ns /= time_by_step.len() as u64;
            }
            return;
        }

        // An Execution Trace has a new node for every call, so the median step stands for them all.
        let mut steps: Vec<usize> = time_by_step.keys().copied().collect();
        steps.sort_by_key(|step| (time_by_step[step], *step));
        let chosen = steps[steps.len() / 2];
        for (node, execution) in recording.executions() {
            if step_of(execution) != Some(chosen) {
                self.own_ns[node.index()] = 0;
                self.is_of_other_step[node.index()] = true;
            }
        }
    }

    /// Without marked steps, a step is one run of a compiled program, whose name leads those of its nodes. The program
    /// ran as often as its rarest node.
    fn divide_by_program_runs(&mut self, graph: &Graph, costs: &LocalCostModel) {
        let program_of = |id: NodeId| graph.node(id).name.split_once('/').map(|(program, _)| program);
        let mut runs_by_program = HashMap::new();
        for (id, cost) in costs.nodes() {
            let runs = runs_by_program.entry(program_of(id)).or_insert(u64::MAX);
            *runs = cost.count().min(*runs);
        }
        for (id, _) in costs.nodes() {
            self.own_ns[id.index()] /= runs_by_program[&program_of(id)].max(1);
        }
    }

    /// Devices that run the same program do so side by side.
    fn divide_by_steps_and_devices(&mut self, recording: &Recording, step_count: u64) {
        let mut seen = HashSet::new();
        let mut device_counts = vec![0u64; self.own_ns.len()];
        for span in &recording.spans {
            if let Some(node) = span.node
                && seen.insert((node.index(), span.device))
            {
                device_counts[node.index()] += 1;
            }
        }
        for (own_ns, device_count) in self.own_ns.iter_mut().zip(device_counts) {
            *own_ns /= (step_count * device_count).max(1);
        }
    }
}

/// Tells where the time of each of some nodes was measured. A node has no entry if the recording does not show it.
///
/// A node that launched kernels costs what they took, and any other node costs its time on the host.
pub(super) fn timed_on(recording: &Recording, nodes: impl Iterator<Item = NodeId>) -> HashMap<NodeId, TimedOn> {
    let mut wanted: HashSet<NodeId> = nodes.collect();
    let mut places = HashMap::new();
    if recording.spans.is_empty() {
        return places;
    }

    let mut longest_runs = HashMap::<NodeId, &Execution>::new();
    for (node, execution) in recording.executions().filter(|(node, _)| wanted.contains(node)) {
        let longest = longest_runs.entry(node).or_insert(execution);
        if execution.duration_ns > longest.duration_ns {
            *longest = execution;
        }
    }
    // A node's last span tells, and a node that runs in every step has one near the end.
    for span in recording.spans.iter().rev() {
        if wanted.is_empty() {
            break;
        }
        if let Some(node) = span.node.map(|number| NodeId(number.index() as u32))
            && wanted.remove(&node)
        {
            places.insert(node, if span.kind.is_on_gpu() { TimedOn::Device } else { TimedOn::Host });
        }
    }
    if longest_runs.is_empty() {
        return places;
    }

    // A run was timed on the host if an op's span has the very same times.
    let has_device_work = recording.spans.iter().any(|span| span.kind.is_on_gpu());
    let times_of = |run: &Execution| (run.start_ns, run.duration_ns);
    let mut is_on_host_by_times: HashMap<_, _> = longest_runs.values().map(|run| (times_of(run), false)).collect();
    for span in &recording.spans {
        if has_device_work
            && span.kind == SpanKind::Op
            && let Some(is_on_host) = is_on_host_by_times.get_mut(&(Some(span.start_ns), span.duration_ns))
        {
            *is_on_host = true;
        }
    }
    for (node, run) in longest_runs {
        let is_on_device = has_device_work && !is_on_host_by_times[&times_of(run)];
        places.insert(node, if is_on_device { TimedOn::Device } else { TimedOn::Host });
    }
    places
}
