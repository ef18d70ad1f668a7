//! One recording's costs by line, module, op and role.

use super::lines::{LineCosts, SourceLine};
use super::names::NamedFigures;
use super::{Figures, Side};
use crate::Recording;
use crate::analysis::origins::DeviceAnalysis;
use crate::analysis::results::{Bytes, CategoryTime};
use crate::analysis::sites::Sites;
use crate::analysis::survival::survived_count;
use crate::analysis::{self, Analysis, AnalysisCache, Groups};
use crate::cost::LocalCostModel;
use crate::graph::{Graph, NodeId, NodeKind};
use crate::recording::{Frame, Role, SpanKind, StackId, levels};
use hashbrown::HashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// All that a comparison needs of one recording, so that two need not be in memory together. Its serialized form is
/// no stable format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub(super) side: Side,
    pub(super) steps: Option<u64>,
    pub(super) module_source: ModuleSource,
    pub(super) lines: LineCosts,
    pub(super) modules: Vec<NamedFigures>,
    pub(super) ops: Vec<NamedFigures>,
    pub(super) roles: Vec<NamedFigures>,
    pub(super) categories: Vec<CategoryTime>,
}

/// What a recording's modules are named after. Names from different sources have little in common.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ModuleSource {
    format: String,
    has_own_names: bool,
    has_stacks: bool,
}

impl Tally {
    /// Takes the time of the whole recording, and the memory of one device, numbered as in the report.
    pub fn of(recording: &Recording, device: Option<usize>) -> Self {
        Self::from_analysis(Analysis::new(recording, &AnalysisCache::new(recording)), device)
    }

    pub(crate) fn from_analysis(analysis: Analysis, device: Option<usize>) -> Self {
        let recording = analysis.recording;
        let device = device.and_then(|device| analysis.device(device));
        let mut sums = CostSums::default();
        if let Some(device) = device {
            sums.add_memory(device);
        }
        sums.add_time(analysis);

        let steps = analysis::time::steps(recording);
        let device_name = device.map(|device| device.memory.device.as_str());
        let mut side = Side {
            file: recording.file.clone(),
            device: device_name.map(str::to_owned),
            basis: Default::default(),
            peak: Bytes::default(),
            ooms: 0,
            survived_ooms: 0,
            total: sums.total,
            step_ns: steps.as_ref().map(|steps| steps.median_ns),
            warnings: recording.warnings().iter().filter(|warning| warning.applies_to(device_name)).cloned().collect(),
        };
        if let Some(DeviceAnalysis { memory, .. }) = device {
            side.basis = memory.allocated_basis.or(memory.requested_basis).unwrap_or_default();
            side.peak = Bytes::known(levels::peak(memory).level, memory);
            side.survived_ooms = survived_count(recording, memory) as u64;
            side.ooms = memory.ooms.len() as u64;
        }
        let roles = sums.roles.rows.into_iter();
        let lines = line_costs(recording, sums.lines);
        Self {
            side,
            steps: steps.map(|steps| steps.count),
            module_source: ModuleSource {
                format: recording.format().to_string(),
                has_own_names: analysis.contexts().has_own_names,
                has_stacks: !lines.lines.is_empty(),
            },
            lines,
            modules: named_figures(sums.modules),
            ops: named_figures(sums.ops),
            roles: roles.map(|(role, figures)| NamedFigures { name: Some(role.to_string()), figures }).collect(),
            categories: analysis::time::categories(analysis),
        }
    }

    /// The name of the device whose memory was taken.
    pub(crate) fn device(&self) -> Option<&str> {
        self.side.device.as_deref()
    }
}

#[derive(Default)]
struct LineSum<'a> {
    figures: Figures,
    ops: BTreeSet<&'a str>,
}

/// The running sums. The key `None` collects the costs whose line, module or op is unknown.
#[derive(Default)]
struct CostSums<'a> {
    total: Figures,
    lines: Groups<Option<Frame>, LineSum<'a>>,
    modules: Groups<Option<&'a str>, Figures>,
    ops: Groups<Option<&'a str>, Figures>,
    roles: Groups<Role, Figures>,
}

/// The time that one node took, in one run or in all of them.
struct NodeRuns {
    node: NodeId,
    stack: Option<StackId>,
    calls: u64,
    time_ns: u64,
}

impl<'a> CostSums<'a> {
    fn add(&mut self, site: Option<Frame>, module: Option<&'a str>, op: Option<&'a str>, figures: Figures) {
        let line = self.lines.entry(site);
        line.figures.add(figures);
        line.ops.extend(op);
        self.modules.entry(module).add(figures);
        self.ops.entry(op).add(figures);
        self.total.add(figures);
    }

    fn add_memory(&mut self, device: DeviceAnalysis<'a>) {
        let origins = &device.attribution.origins;
        let peak_moment = levels::peak(device.memory).moment;
        // Many blocks share an origin, so they are summed by origin before any name is looked up.
        let mut by_origin = vec![Figures::default(); origins.distinct.len()];
        for (id, block) in device.memory.allocations.iter() {
            let is_recorded_allocation = block.born.is_some() && !block.is_aggregate;
            let figures = Figures {
                peak_bytes: if block.is_live_after(peak_moment) { block.requested } else { 0 },
                allocations: u64::from(is_recorded_allocation),
                ..Figures::default()
            };
            by_origin[origins.position(id)].add(figures);
            self.roles.entry(device.clue(id).role()).add(figures);
        }
        for (origin, figures) in origins.distinct.iter().zip(by_origin) {
            let module = origin.module.map(|module| &device.contexts.modules[module]);
            let op = origin.op.map(|op| &device.recording.strings[op]);
            self.add(origin.site, module, op, figures);
        }
    }

    fn add_time(&mut self, analysis: Analysis<'a>) {
        let recording = analysis.recording;
        match recording.graph() {
            Some(graph) if recording.has_run() => self.add_time_of_nodes(analysis, graph),
            _ => self.add_time_of_spans(recording),
        }
    }

    fn add_time_of_spans(&mut self, recording: &'a Recording) {
        for span in recording.spans.iter().filter(|span| span.kind == SpanKind::Op && !span.is_warm_up) {
            let figures = Figures { calls: 1, time_ns: span.self_ns, ..Figures::default() };
            self.add(None, None, Some(&recording.strings[span.name]), figures);
        }
    }

    fn add_time_of_nodes(&mut self, analysis: Analysis<'a>, graph: &'a Graph) {
        let contexts = analysis.contexts();
        let mut sites = Sites::new(analysis.recording);
        for NodeRuns { node, stack, calls, time_ns } in node_runs(analysis.recording, graph) {
            let module = contexts.of_node(Some(node)).module.or(contexts.of_stack(stack).module);
            let module = module.map(|module| &contexts.modules[module]);
            let op = graph.node(node).op;
            let op = if op.is_empty() { None } else { Some(op) };
            self.add(sites.of(stack), module, op, Figures { calls, time_ns, ..Figures::default() });
        }
    }
}

fn node_runs(recording: &Recording, graph: &Graph) -> Vec<NodeRuns> {
    let mut runs = Vec::new();
    if recording.executions().any(|(_, execution)| execution.stack.is_some()) {
        for (node, execution) in recording.executions() {
            if graph.node(node).kind != NodeKind::Boundary {
                runs.push(NodeRuns { node, stack: execution.stack, calls: 1, time_ns: execution.duration_ns });
            }
        }
        return runs;
    }

    // A compiled program gives its nodes' stacks only with their buffers.
    let blocks = recording.memory.iter().flat_map(|memory| memory.allocations.rows());
    let stack_of_node: HashMap<NodeId, StackId> = blocks.filter_map(|block| block.node.zip(block.stack)).collect();
    let costs = LocalCostModel::from_recording(recording);
    for (node, _) in graph.iter_ops() {
        if let Some(cost) = costs.node(node) {
            let stack = stack_of_node.get(&node).copied();
            runs.push(NodeRuns { node, stack, calls: cost.count(), time_ns: cost.total_ns() });
        }
    }
    runs
}

fn line_costs(recording: &Recording, sums: Groups<Option<Frame>, LineSum<'_>>) -> LineCosts {
    let mut costs = LineCosts::default();
    for (site, sum) in sums.rows {
        let Some(site) = site else {
            costs.without_line = sum.figures;
            continue;
        };
        costs.lines.push(SourceLine {
            file: recording.strings[site.file].to_owned(),
            function: recording.strings[site.function].to_owned(),
            number: site.line,
            ops: sum.ops.into_iter().map(str::to_owned).collect(),
            figures: sum.figures,
        });
    }
    costs
}

fn named_figures(sums: Groups<Option<&str>, Figures>) -> Vec<NamedFigures> {
    sums.rows.into_iter().map(|(name, figures)| NamedFigures { name: name.map(str::to_owned), figures }).collect()
}
