//! Finds modules and nodes by name, each with its cost.

use super::describe::node_link;
use super::modules::Module;
use super::{BoxTotals, GraphView};
use crate::Recording;
use crate::graph::Graph;
use crate::units::{format_bytes, format_ns};
use crate::view::detail::MAX_LINKS;
use crate::view::{Link, Target};
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;

/// The modules are listed above the nodes, and must leave room for them.
const MAX_MODULE_LINKS: usize = 8;

/// Each list has an exact name first, and then the costliest. A link's note is its cost.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SearchResults {
    /// What was searched for, as it was typed.
    pub text: String,
    /// How many modules match. It may be more than the number of links.
    pub module_count: usize,
    pub modules: Vec<Link>,
    /// How many nodes match.
    pub count: usize,
    pub links: Vec<Link>,
    /// The node that has exactly this name, or else the first module, or else the first node.
    pub best: Option<Target>,
}

impl GraphView {
    /// Finds the modules whose own name contains the text, and the nodes whose name or op does, in any case.
    pub(crate) fn search(&self, recording: &Recording, graph: &Graph, typed: &str) -> SearchResults {
        let text = typed.trim().to_lowercase();
        let contains_text = |name: &str| name.to_lowercase().contains(&text);
        let is_text = |name: &str| name.to_lowercase() == text;

        let is_match = |module: &&Module| contains_text(&module.name) || module.path.to_lowercase().ends_with(&text);
        let mut modules: Vec<&Module> = self.modules(recording, graph).iter().filter(is_match).collect();
        modules.sort_by_cached_key(|module| {
            let is_exact = is_text(&module.name) || is_text(&module.path);
            Reverse((is_exact, module.totals.time_ns, module.totals.bytes))
        });

        let mut nodes: Vec<_> =
            graph.iter_ops().filter(|(_, node)| contains_text(node.name) || contains_text(node.op)).collect();
        nodes.sort_by_cached_key(|(id, node)| {
            let totals = self.node_totals[id.index()];
            Reverse((is_text(node.name), totals.time_ns, totals.bytes))
        });

        let mut links = Vec::new();
        for (id, node) in nodes.iter().take(MAX_LINKS) {
            let mut notes = Vec::new();
            if !node.name.contains(node.op) {
                notes.push(node.op.to_owned());
            }
            notes.extend(main_cost(self.node_totals[id.index()]));
            links.push(node_link(graph, *id, &notes.join(", ")));
        }
        let best = match (links.first(), modules.first()) {
            (Some(node), _) if is_text(&node.label) => Some(node.target),
            (_, Some(module)) => Some(module.target()),
            (node, None) => node.map(|node| node.target),
        };
        SearchResults {
            text: typed.to_owned(),
            module_count: modules.len(),
            modules: modules.into_iter().take(MAX_MODULE_LINKS).map(module_link).collect(),
            count: nodes.len(),
            links,
            best,
        }
    }
}

fn main_cost(totals: BoxTotals) -> Option<String> {
    totals.time_ns.map(format_ns).or(totals.bytes.map(format_bytes))
}

fn module_link(module: &Module) -> Link {
    let mut cost = main_cost(module.totals).unwrap_or_default();
    if let Some(times) = module.pass_times() {
        cost += &format!(" ({} forward, {} backward)", format_ns(times.forward_ns), format_ns(times.backward_ns));
    }
    Link::new(&module.path, cost, module.target())
}
