//! The details of a node, a scope or the critical path.

use super::{BoxTotals, GraphItem, GraphView, Mark};
use crate::Recording;
use crate::analysis::time::node_timed_on;
use crate::cost::NodeCost;
use crate::graph::{Graph, NodeId, Port};
use crate::units::{format_bytes, format_count, format_ns, format_plural};
use crate::view::call_rates::{CallRates, workload_of_node};
use crate::view::detail::MAX_LINKS;
use crate::view::time_costs::time_kind;
use crate::view::{Detail, Link, Target, Unit};
use std::cmp::Reverse;

/// How many of a scope's costliest nodes are listed for each kind of cost.
const COSTLIEST_NODES: usize = 5;

impl GraphView {
    /// Describes an item, or the whole graph if `item` is `None`. Returns `None` if there is no such item.
    pub(crate) fn describe(
        &self,
        recording: &Recording,
        rates: &CallRates,
        device: usize,
        item: Option<GraphItem>,
    ) -> Option<Detail> {
        let graph = recording.graph()?;
        let mut detail = match item {
            // The graph is asked instead of the scopes, because a link may lead to a weight, which has no box.
            Some(GraphItem::Node(id)) if graph.try_node(NodeId(id)).is_some() => {
                self.describe_node(recording, graph, rates, device, NodeId(id))
            }
            Some(scope @ GraphItem::Scope(id)) if self.scopes.contains(scope) => {
                self.describe_scope(recording, graph, id)
            }
            Some(_) => return None,
            None => self.describe_scope(recording, graph, self.scopes.root()),
        };
        detail.focus.item = item;
        Some(detail)
    }

    /// Lists the critical path. The list is empty if the recording cannot tell the path, and the name then says why.
    pub(crate) fn describe_critical_path(&self, recording: &Recording) -> Option<Detail> {
        let graph = recording.graph()?;
        let kind = Mark::Critical.title();
        let Some(schedule) = &self.marks.schedule else {
            return Some(Detail::new(kind, "The critical path cannot be told without both edges and times."));
        };
        let nodes = format_plural(schedule.path.len() as u64, "node");
        let mut detail = Detail::new(kind, format!("{nodes}, {} in a step (estimated)", format_ns(schedule.length_ns)));
        for &node in &schedule.path {
            detail.path.push(node_link(graph, node, &format_ns(schedule.step_ns(node))));
        }
        Some(detail)
    }

    fn describe_scope(&self, recording: &Recording, graph: &Graph, id: u32) -> Detail {
        let scope = self.scopes.scope(id);
        let label = self.scopes.label(GraphItem::Scope(id));
        let mut detail = if id == self.scopes.root() {
            Detail::new("", "Whole graph")
        } else if scope.is_named {
            Detail::new("Scope", &scope.path)
        } else {
            // This box stands for a range of neighbours, and has the path of the scope around them.
            Detail::new("Scopes", format!("{}/{label}", scope.path).trim_start_matches('/'))
        };

        let totals = self.scope_totals[id as usize];
        detail.add_fact("Nodes", format_count(totals.nodes));
        if scope.repeats > 1 {
            detail.add_fact("Repeated layers", scope.repeats.to_string());
        }
        detail.add_fact(time_label(recording), totals.time_ns.map(format_ns));
        self.add_summed_costs(&mut detail, graph, totals, &self.scopes.nodes_in(id));
        detail
    }

    /// Adds the work and the memory of some nodes, and lists the costliest of them.
    pub(super) fn add_summed_costs(&self, detail: &mut Detail, graph: &Graph, totals: BoxTotals, nodes: &[NodeId]) {
        detail.add_amounts(totals.flops, None);
        detail.add_fact("Efficiency", totals.efficiency_percent().map(|percent| format!("{percent}%")));
        detail.add_fact("Outputs and scratch", totals.bytes.map(format_bytes));
        detail.add_fact("Live at the peak", totals.peak_bytes.map(format_bytes));

        detail.add_list("Most time", self.costliest(graph, nodes, Unit::Ns, |totals| totals.time_ns));
        detail.add_list("Most FLOPs", self.costliest(graph, nodes, Unit::Flops, |totals| totals.flops));
        detail.add_list("Most memory", self.costliest(graph, nodes, Unit::Bytes, |totals| totals.bytes));
        detail.add_list("Most at the peak", self.costliest(graph, nodes, Unit::Bytes, |totals| totals.peak_bytes));
    }

    /// Links to the nodes that have the most of one cost.
    fn costliest(&self, graph: &Graph, nodes: &[NodeId], unit: Unit, cost: fn(&BoxTotals) -> Option<u64>) -> Vec<Link> {
        let amount = |node: NodeId| cost(&self.node_totals[node.index()]).unwrap_or(0);
        let mut ranked: Vec<NodeId> = nodes.iter().copied().filter(|node| amount(*node) > 0).collect();
        ranked.sort_unstable_by_key(|node| (Reverse(amount(*node)), *node));
        ranked.truncate(COSTLIEST_NODES);

        // The scopes that all the nodes share would only crowd out the parts of the names that differ.
        let shared_length = shared_scopes_length(nodes.iter().map(|node| graph.node(*node).name));
        let link =
            |node| Link::new(&graph.node(node).name[shared_length..], unit.format(amount(node)), Target::node(node));
        ranked.into_iter().map(link).collect()
    }

    fn describe_node(
        &self,
        recording: &Recording,
        graph: &Graph,
        rates: &CallRates,
        device: usize,
        id: NodeId,
    ) -> Detail {
        let node = graph.node(id);
        let mut detail = Detail::new("Node", node.name);
        detail.add_fact("Op", node.op.to_owned());
        // TensorFlow's names of devices are long, as in "/job:localhost/replica:0/task:0/device:GPU:0".
        detail.add_fact("Device", node.device.rsplit("/device:").next().map(str::to_owned));
        self.add_time_facts(&mut detail, recording, id);
        self.add_work_facts(&mut detail, recording, rates, id);
        self.add_memory_facts(&mut detail, graph, id);

        let copy_count = self.marks.copies.count_by_node.get(&id);
        detail.add_fact(Mark::Copy.title(), copy_count.map(|count| format_count(*count)));

        let mark_counts = self.node_totals[id.index()].marks;
        let marks = Mark::ALL.into_iter().filter(|mark| mark_counts.count(*mark) > 0);
        let meanings: Vec<&str> = marks.map(Mark::meaning).collect();
        detail.add_fact("This node", meanings.join("; "));

        self.add_neighbour_lists(&mut detail, graph, id);
        detail.add_node_activity(recording, device, id);
        detail
    }

    /// Returns `None` if the node never ran.
    pub(super) fn measured_cost(&self, node: NodeId) -> Option<&NodeCost> {
        self.costs.node(node).filter(|cost| cost.count() > 0)
    }

    fn add_time_facts(&self, detail: &mut Detail, recording: &Recording, id: NodeId) {
        let cost = self.measured_cost(id);
        if recording.has_every_execution && recording.has_run() && !recording.is_untimed {
            let runs = match cost {
                Some(cost) => format_count(cost.count()),
                None => "none recorded".to_owned(),
            };
            detail.add_fact("Runs", runs);
        }
        detail.add_fact(time_label(recording), self.node_totals[id.index()].time_ns.map(format_ns));
        if self.node_totals[id.index()].time_ns.is_some() {
            detail.add_fact("Measured as", node_timed_on(recording, id).map(|place| time_kind(place).to_owned()));
        }
        if let Some(cost) = cost
            && cost.count() > 1
        {
            detail.add_fact("Mean time", cost.mean_ns().map(|ns| format_ns(ns as u64)));
            detail.add_fact("Spread", cost.spread_ns().map(|ns| format_ns(ns as u64)));
            detail.add_fact("Longest", format_ns(cost.max_ns()));
        }
        if let Some(schedule) = &self.marks.schedule
            && let Some(slack_ns @ 1..) = schedule.slack_ns(id)
        {
            detail.add_fact("Slack in a step", format_ns(slack_ns));
        }
    }

    fn add_work_facts(&self, detail: &mut Detail, recording: &Recording, rates: &CallRates, id: NodeId) {
        if let Some(workload) = workload_of_node(recording, id) {
            let has_several_runs = self.measured_cost(id).is_some_and(|cost| cost.count() > 1);
            detail.add_inputs(if has_several_runs { "Longest run's inputs" } else { "Input shapes" }, workload);
        }
        detail.add_amounts(self.flops(recording, id), self.bytes_moved(recording, id));
        rates.add_rate_facts(detail, rates.of_node(id));
    }

    fn add_memory_facts(&self, detail: &mut Detail, graph: &Graph, id: NodeId) {
        let cost = self.measured_cost(id);
        if let Some(cost) = cost {
            detail.add_fact("Scratch", format_nonzero_bytes(cost.temporary_bytes()));
            detail.add_fact("Persistent", format_nonzero_bytes(cost.persistent_bytes()));
        }
        if let Some(peak_bytes) = self.node_totals[id.index()].peak_bytes {
            detail.add_fact("Live at the peak", format_nonzero_bytes(peak_bytes));
        }
        for output in listed_outputs(graph, id) {
            let size = self.describe_size(graph, output);
            let tensor = self.describe_tensor(graph, output);
            let description = if tensor.is_empty() { size } else { format!("{tensor}, {size}") };
            detail.add_fact(&format!("Output {}", output.slot), description);
        }
    }

    fn add_neighbour_lists(&self, detail: &mut Detail, graph: &Graph, id: NodeId) {
        let node = graph.node(id);
        let mut aliased = Vec::new();
        for output in listed_outputs(graph, id) {
            if let Some(input) = self.costs.aliased_input(graph, output) {
                let note = format!("output {} is input {input}", output.slot);
                aliased.push(node_link(graph, node.inputs[input].node, &note));
            }
        }
        detail.add_list("Shares the memory of", aliased);

        let inputs = node.inputs.iter().map(|input| node_link(graph, input.node, &self.describe_tensor(graph, *input)));
        detail.add_list("Inputs", inputs);

        let awaited = node.control_inputs.iter().filter(|source| self.scopes.contains(GraphItem::Node(source.0)));
        detail.add_list("Waits for", awaited.map(|source| node_link(graph, *source, "")));

        let readers = graph.iter_ops().filter(|(_, reader)| reader.inputs.iter().any(|input| input.node == id));
        detail.add_list("Read by", readers.map(|(reader_id, reader)| node_link(graph, reader_id, reader.op)));
    }
}

/// A recording that keeps only the longest run of each node has no total time to show.
pub(super) fn time_label(recording: &Recording) -> &'static str {
    if recording.has_every_execution { "Total time" } else { "Time, longest runs" }
}

/// As many of a node's outputs as the panel lists.
fn listed_outputs(graph: &Graph, node: NodeId) -> impl Iterator<Item = Port> {
    let count = graph.node(node).outputs.len().min(MAX_LINKS) as u32;
    (0..count).map(move |slot| Port { node, slot })
}

/// The length of the leading scopes that these names have in common, with the slash after them.
fn shared_scopes_length<'a>(mut names: impl Iterator<Item = &'a str>) -> usize {
    let scopes_of = |name: &'a str| &name[..name.rfind('/').map_or(0, |slash| slash + 1)];
    let mut shared = scopes_of(names.next().unwrap_or_default());
    for name in names {
        while !name.starts_with(shared) {
            shared = scopes_of(&shared[..shared.len() - 1]);
        }
    }
    shared.len()
}

fn format_nonzero_bytes(bytes: u64) -> Option<String> {
    if bytes > 0 { Some(format_bytes(bytes)) } else { None }
}

pub(super) fn node_link(graph: &Graph, node: NodeId, note: &str) -> Link {
    Link::new(graph.node(node).name, note, Target::node(node))
}
