//! All that is known of one node or scope.

use super::scene::GraphView;
use super::scopes::Item;
use crate::Recording;
use crate::graph::{Graph, NodeId, Port};
use crate::units::{format_bytes, format_count, format_ns};
use serde::{Deserialize, Serialize};

const MAX_LINKS: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Detail {
    pub item: Item,
    pub name: String,
    /// The scopes that must be open for it to show.
    pub ancestors: Vec<u32>,
    pub facts: Vec<(String, String)>,
    pub outputs: Vec<OutputDetail>,
    /// Titled lists of other nodes.
    pub links: Vec<(String, Vec<Link>)>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputDetail {
    /// As in "float32 [4, 64]".
    pub tensor: String,
    pub size: String,
    /// The input whose memory it shares.
    pub alias: Option<Link>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub item: Item,
    pub name: String,
    pub note: String,
}

impl GraphView {
    pub fn detail(&self, recording: &Recording, item: Item) -> Option<Detail> {
        // A weight has no box, but a link leads to it.
        let exists = |graph: &&Graph| {
            if let Item::Node(id) = item { graph.get(NodeId(id)).is_some() } else { self.scopes.contains(item) }
        };
        let graph = recording.graph().filter(exists)?;
        let ancestors = self.scopes.ancestors(item).collect();
        let mut detail = Detail { item, name: String::new(), ancestors, facts: vec![], outputs: vec![], links: vec![] };
        match item {
            Item::Node(id) => self.describe_node(graph, NodeId(id), &mut detail),
            Item::Scope(id) => self.describe_scope(graph, id, &mut detail),
        }
        if !recording.has_every_execution {
            detail.facts.retain(|(name, _)| name != "Runs");
            detail
                .facts
                .iter_mut()
                .filter(|(name, _)| name == "Total time")
                .for_each(|(name, _)| *name = "Time, longest runs".to_owned());
        }
        detail.facts.retain(|(_, value)| !value.is_empty());
        detail.links.retain(|(_, links)| !links.is_empty());
        Some(detail)
    }

    /// The whole graph's costliest nodes, as a place to start.
    pub fn overview(&self, recording: &Recording) -> Option<Detail> {
        let detail = self.detail(recording, Item::Scope(self.scopes.root()))?;
        Some(Detail { name: "Whole graph".to_owned(), ..detail })
    }

    fn describe_scope(&self, graph: &Graph, scope: u32, detail: &mut Detail) {
        let totals = self.totals[&detail.item];
        detail.name.clone_from(&self.scopes.scopes[scope as usize].path);
        if detail.name.is_empty() {
            detail.name = self.scopes.label(detail.item).to_owned();
        }
        detail.facts = facts([
            ("Nodes", format_count(totals.nodes)),
            ("Total time", totals.time_ns.map(format_ns).unwrap_or_default()),
            ("Outputs and scratch", totals.bytes.map(format_bytes).unwrap_or_default()),
        ]);
        let inside =
            graph.ops().map(|(id, _)| id).filter(|id| self.scopes.ancestors(Item::Node(id.0)).any(|s| s == scope));
        let inside: Vec<_> = inside.map(|id| (id, self.totals[&Item::Node(id.0)])).collect();
        let top = |amount: fn(&super::Totals) -> u64, format: fn(u64) -> String| {
            let mut ranked: Vec<_> = inside.iter().filter(|(_, totals)| amount(totals) > 0).collect();
            ranked.sort_by_key(|(_, totals)| std::cmp::Reverse(amount(totals)));
            ranked.iter().take(5).map(|(id, totals)| link(graph, *id, format(amount(totals)))).collect()
        };
        detail.links = vec![
            ("Most time".to_owned(), top(|totals| totals.time_ns.unwrap_or(0), format_ns)),
            ("Most memory".to_owned(), top(|totals| totals.bytes.unwrap_or(0), format_bytes)),
        ];
    }

    fn describe_node(&self, graph: &Graph, id: NodeId, detail: &mut Detail) {
        let node = &graph[id];
        detail.name.clone_from(&node.name);
        let ran = self.costs.node(id).filter(|cost| cost.count() > 0);
        let repeated = ran.filter(|cost| cost.count() > 1);
        let time = |ns: Option<f64>| ns.map(|ns| format_ns(ns as u64)).unwrap_or_default();
        let size = |bytes: Option<u64>| bytes.filter(|bytes| *bytes > 0).map(format_bytes).unwrap_or_default();
        detail.facts = facts([
            ("Op", node.op.clone()),
            ("Device", node.device.rsplit("/device:").next().unwrap_or_default().to_owned()),
            ("Runs", ran.map_or("none recorded".to_owned(), |cost| format_count(cost.count()))),
            ("Total time", ran.map(|cost| format_ns(cost.total_ns())).unwrap_or_default()),
            ("Mean time", time(repeated.and_then(|cost| cost.mean_ns()))),
            ("Spread", time(repeated.and_then(|cost| cost.spread_ns()))),
            ("Longest", time(repeated.map(|cost| cost.max_ns() as f64))),
            ("Scratch", size(ran.map(|cost| cost.temporary_bytes()))),
            ("Persistent", size(ran.map(|cost| cost.persistent_bytes()))),
        ]);

        let output = |slot: u32| {
            let port = Port { node: id, slot };
            let size = match (self.max_bytes(port).map(format_bytes), ran) {
                (Some(bytes), Some(_)) => bytes,
                (Some(bytes), None) => format!("at least {bytes}"),
                (None, _) => "size unknown".to_owned(),
            };
            let alias = self.costs.aliased_input(graph, port);
            let alias = alias.map(|input| link(graph, node.inputs[input].node, format!("input {input}")));
            OutputDetail { tensor: self.tensor(graph, port), size, alias }
        };
        detail.outputs = (0..node.outputs.len().min(MAX_LINKS) as u32).map(output).collect();

        let inputs = node.inputs.iter().map(|port| link(graph, port.node, self.tensor(graph, *port)));
        let waits = node.control_inputs.iter().filter(|source| self.scopes.contains(Item::Node(source.0)));
        let readers = graph.ops().filter(|(_, other)| other.inputs.iter().any(|port| port.node == id));
        detail.links = vec![
            capped("Inputs", inputs),
            capped("Waits for", waits.map(|source| link(graph, *source, String::new()))),
            capped("Read by", readers.map(|(reader, other)| link(graph, reader, other.op.clone()))),
        ];
    }

    fn tensor(&self, graph: &Graph, port: Port) -> String {
        let declared = &graph[port.node].outputs[port.slot as usize];
        let seen = self.costs.node(port.node).and_then(|cost| cost.output(port.slot));
        let dtype = declared.dtype.or(seen.and_then(|seen| seen.dtype)).map(|dtype| dtype.to_string());
        let shape = seen.and_then(|seen| seen.shape.as_ref()).or(declared.shape.as_ref()).map(ToString::to_string);
        dtype.into_iter().chain(shape).collect::<Vec<_>>().join(" ")
    }
}

fn facts<const N: usize>(facts: [(&str, String); N]) -> Vec<(String, String)> {
    facts.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn link(graph: &Graph, node: NodeId, note: String) -> Link {
    Link { item: Item::Node(node.0), name: graph[node].name.clone(), note }
}

fn capped(title: &str, mut links: impl Iterator<Item = Link>) -> (String, Vec<Link>) {
    let shown: Vec<_> = links.by_ref().take(MAX_LINKS).collect();
    match links.count() {
        0 => (title.to_owned(), shown),
        more => (format!("{title} (the first {MAX_LINKS} of {})", MAX_LINKS + more), shown),
    }
}
