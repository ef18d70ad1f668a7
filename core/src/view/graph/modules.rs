//! A model's modules. The graph has a box for each pass through a module, and here their costs are taken together.

use super::describe::time_label;
use super::{BoxTotals, GraphItem, GraphView};
use crate::Recording;
use crate::analysis::Groups;
use crate::analysis::contexts::{NodeScopes, node_scopes};
use crate::frameworks::Phase;
use crate::graph::{Graph, NodeId};
use crate::units::{format_count, format_ns};
use crate::view::{Detail, Link, Selection, Tab, Target};

/// Deeper scopes count as the module around them, so that a name without end makes no modules without end.
const MAX_MODULE_DEPTH: usize = 16;

#[derive(Default)]
pub(super) struct Module {
    /// The scopes around the module in its first node's name, and then its own.
    pub(super) path: String,
    /// The module's own scope.
    pub(super) name: String,
    /// How many scopes `path` has.
    depth: u32,
    /// In order of id.
    nodes: Vec<NodeId>,
    backward_nodes: Vec<NodeId>,
    pub(super) totals: BoxTotals,
    backward_ns: Option<u64>,
}

impl Module {
    pub(super) fn target(&self) -> Target {
        let selection = Selection::Module { node: self.nodes[0].0, depth: self.depth };
        Target { selection: Some(selection), ..Target::tab(Tab::Graph) }
    }

    /// The time of each pass. Returns `None` unless the module has a backward pass that was timed.
    pub(super) fn pass_times(&self) -> Option<PassTimes> {
        let backward_ns = self.backward_ns?;
        Some(PassTimes { forward_ns: self.totals.time_ns?.saturating_sub(backward_ns), backward_ns })
    }
}

#[derive(Clone, Copy)]
pub(super) struct PassTimes {
    pub(super) forward_ns: u64,
    pub(super) backward_ns: u64,
}

pub(super) type Modules = Vec<Module>;

impl GraphView {
    pub(super) fn modules(&self, recording: &Recording, graph: &Graph) -> &[Module] {
        self.modules.get_or_init(|| self.find_modules(recording, graph))
    }

    fn find_modules(&self, recording: &Recording, graph: &Graph) -> Modules {
        let mut modules = Groups::<String, Module>::default();
        for (id, node) in graph.iter_ops() {
            let NodeScopes { phase, path } = node_scopes(node);
            let totals = self.node_totals[id.index()];
            for depth in 1..=path.len().min(MAX_MODULE_DEPTH) {
                let name = path[depth - 1];
                // PyTorch gives each module a name of its own. Its backward pass runs on another thread, and so outside
                // any annotations that lie around the forward pass.
                let key = if recording.is_from_pytorch() { name.to_owned() } else { path[..depth].join("/") };
                let module = modules.entry(key);
                match module.nodes.last() {
                    // A forward pass that is recomputed has its module's name twice.
                    Some(last) if *last == id => continue,
                    Some(_) => {}
                    None => {
                        module.path = path[..depth].join("/");
                        module.name = name.to_owned();
                        module.depth = depth as u32;
                    }
                }
                module.nodes.push(id);
                module.totals.add(totals);
                if phase == Phase::Backward {
                    module.backward_nodes.push(id);
                    module.backward_ns = super::add_known(module.backward_ns, totals.time_ns);
                }
            }
        }
        modules.rows.into_iter().map(|(_, module)| module).collect()
    }

    /// Returns `None` unless a module at this depth has this node as its first.
    pub(crate) fn describe_module(&self, recording: &Recording, first_node: u32, depth: u32) -> Option<Detail> {
        let graph = recording.graph()?;
        let modules = self.modules(recording, graph);
        let module = modules.iter().find(|module| module.nodes[0].0 == first_node && module.depth == depth)?;
        let mut detail = Detail::new("Module", &module.path);
        detail.add_fact("Nodes", format_count(module.totals.nodes));
        detail.add_fact(time_label(recording), module.totals.time_ns.map(format_ns));
        if let Some(times) = module.pass_times() {
            detail.add_fact("Forward", format_ns(times.forward_ns));
            detail.add_fact("Backward", format_ns(times.backward_ns));
        }

        let is_forward = |node: &NodeId| module.backward_nodes.binary_search(node).is_err();
        let forward_nodes: Vec<NodeId> = module.nodes.iter().copied().filter(is_forward).collect();
        let forward_box = self.scopes.smallest_box_around(&forward_nodes);
        let backward_box = self.scopes.smallest_box_around(&module.backward_nodes);
        detail.focus.item = forward_box.or(backward_box);
        if let (Some(forward), Some(backward)) = (forward_box, backward_box) {
            detail.add_list("Show", [box_link("Its forward pass", forward), box_link("Its backward pass", backward)]);
        }
        self.add_summed_costs(&mut detail, graph, module.totals, &module.nodes);
        Some(detail)
    }
}

fn box_link(label: &str, item: GraphItem) -> Link {
    Link::new(label, "", Target { selection: Some(Selection::Box(item)), ..Target::tab(Tab::Graph) })
}
