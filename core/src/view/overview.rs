//! The overview of one recording. It is composed here once, and both the terminal and the page draw all of it.

use super::op_costs::span_target;
use super::peak::{self, PeakSummary};
use super::statements::{self, Statement};
use super::{Breakdown, Link, Mark, Tab, Target, dry_run, problems, sentences, time_costs, time_sentences};
use super::{Grouping, holders, waits, work};
use crate::Recording;
use crate::analysis::Analysis;
use crate::frameworks::waits as gpu_waits;
use crate::report::{FindingKind, Memory, Report, Role};
use crate::units::format_plural;
use serde::{Deserialize, Serialize};

// A terminal's overview should fit on one screen.
const TERMINAL_FINDINGS: usize = 8;
const TERMINAL_HOLDER_ROWS: usize = 7;
const TERMINAL_OTHER_ROWS: usize = 5;
const PAGE_ROWS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct OverviewOptions {
    /// The device to show in full.
    pub device: Option<usize>,
    pub medium: Medium,
}

#[derive(Debug, Clone, Copy)]
pub enum Medium {
    /// Has room for one table of holders and one of times. `rows` overrides the length of every table.
    Terminal { grouping: Grouping, rows: Option<usize> },
    /// Has room for every table, and links each row to its evidence.
    Page,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    pub title: String,
    /// Whether the program of a dry run fits.
    pub verdict: Option<Statement>,
    pub findings: Vec<Statement>,
    /// The evidence of the last request that failed.
    pub failure: Vec<Breakdown>,
    pub leaks: Option<Breakdown>,
    pub peak: Option<PeakSummary>,
    pub holders: Vec<Breakdown>,
    /// Stands in for a table of roles where there is no room for one.
    pub roles_in_brief: Option<String>,
    /// Stands in for the page's choice of device.
    pub other_peaks: Option<String>,
    /// Stands in for the phases on the page's chart.
    pub phase_peaks: Option<String>,
    /// Sentences about the run as a whole.
    pub facts: Vec<Statement>,
    /// Tables about the run as a whole.
    pub tables: Vec<Breakdown>,
    pub warnings: Vec<Statement>,
    /// What to record for more answers.
    pub missing: Vec<String>,
}

impl Overview {
    pub(crate) fn of(recording: &Recording, report: &Report, options: &OverviewOptions) -> Self {
        let memory = options.device.and_then(|device| report.memory.get(device));
        let device_name = memory.map(|memory| memory.device.as_str());
        let warnings = report.warnings.iter().filter(|warning| warning.applies_to(device_name));
        let mut overview = Self {
            title: title(report),
            verdict: report.dry_run.as_ref().map(dry_run::verdict),
            findings: statements::findings(report),
            facts: facts(recording, report),
            tables: run_tables(recording, report, options.medium),
            warnings: warnings.map(|warning| statements::warning(report, warning)).collect(),
            missing: report.missing.iter().map(|missing| missing.message.clone()).collect(),
            ..Self::default()
        };
        if let (Some(device), Some(memory)) = (options.device, memory) {
            overview.add_problems(memory, device, options.medium);
            if memory.has_peak() {
                overview.peak = Some(PeakSummary::of(memory));
            }
            match options.medium {
                Medium::Terminal { grouping, rows } => {
                    overview.add_one_table_of_holders(memory, grouping, rows.unwrap_or(TERMINAL_HOLDER_ROWS));
                    overview.other_peaks = peak::other_peaks(report, device);
                    overview.phase_peaks = peak::phase_peaks(memory);
                }
                Medium::Page => overview.add_every_table_of_holders(memory, device),
            }
        }
        if let Medium::Terminal { .. } = options.medium {
            overview.findings.truncate(TERMINAL_FINDINGS);
        }
        overview
    }

    /// Makes each link about a leak lead to that leak's own blocks. This reads the blocks, which only the page needs.
    pub(crate) fn link_leaks_to_their_blocks(&mut self, analysis: Analysis, report: &Report, shown_device: usize) {
        for (index, (device, memory)) in analysis.devices().zip(&report.memory).enumerate() {
            if memory.leaks.is_empty() {
                continue;
            }
            let targets = problems::leak_targets(device, index, &memory.leaks);
            let to_all_memory = statements::leak_target(memory, index);
            for link in self.findings.iter_mut().flat_map(|finding| &mut finding.links) {
                if link.target == to_all_memory {
                    link.target = targets[0];
                }
            }
            if index == shown_device
                && let Some(table) = &mut self.leaks
            {
                for (part, target) in table.parts.iter_mut().zip(targets) {
                    part.target = Some(target);
                }
            }
        }
    }

    /// Every table, in the order in which it is shown.
    pub fn breakdowns(&self) -> impl Iterator<Item = &Breakdown> {
        self.failure.iter().chain(&self.leaks).chain(&self.holders).chain(&self.tables)
    }

    fn add_problems(&mut self, memory: &Memory, device: usize, medium: Medium) {
        if let Some(oom) = memory.ooms.last() {
            self.failure.push(problems::memory_at_failure(oom));
            if !oom.pinned.is_empty() {
                self.failure.push(medium.shorten(problems::pinning_blocks(oom)));
            }
            for breakdown in &mut self.failure {
                breakdown.link_all_parts_to(Target::moment(Tab::Addresses, device, oom.events));
            }
        }
        if let Some(leaks) = problems::leaks(memory) {
            self.leaks = Some(medium.shorten(leaks));
        }
    }

    fn add_one_table_of_holders(&mut self, memory: &Memory, grouping: Grouping, rows: usize) {
        let (when, live) = match (memory.at, &memory.live_at) {
            (Some(moment), Some(live)) => (sentences::moment(memory, moment), live),
            _ => (peak::when(memory), &memory.live_at_peak),
        };
        if grouping == Grouping::Module {
            self.holders.extend(holders::module_groups(live, &when, rows));
        }
        if grouping == Grouping::Role {
            self.holders.push(holders::breakdown(live, &when, grouping, usize::MAX));
        } else {
            self.holders.push(holders::breakdown(live, &when, grouping, rows));
            self.roles_in_brief = peak::roles_in_brief(live);
        }
    }

    fn add_every_table_of_holders(&mut self, memory: &Memory, device: usize) {
        let live = &memory.live_at_peak;
        let when = peak::when(memory);
        let mut groupings = vec![Grouping::Line];
        if live.roles.iter().any(|role| role.role != Role::Unknown) {
            groupings.push(Grouping::Role);
        }
        if live.modules.iter().any(|module| module.name.is_some()) {
            groupings.push(Grouping::Module);
        }
        for grouping in groupings {
            let rolled_up = holders::module_groups(live, &when, PAGE_ROWS).filter(|_| grouping == Grouping::Module);
            let mut holders = rolled_up.unwrap_or_else(|| holders::breakdown(live, &when, grouping, PAGE_ROWS));
            let at_peak = Target::moment(Tab::Memory, device, memory.peak_at.events);
            holders.link_all_parts_to(Target { by: Some(grouping), ..at_peak });
            self.holders.push(holders);
        }
    }
}

impl Medium {
    /// The page has no need to shorten a table, since it folds long ones.
    fn shorten(self, mut breakdown: Breakdown) -> Breakdown {
        if let Self::Terminal { rows, .. } = self {
            breakdown.parts.truncate(rows.unwrap_or(TERMINAL_OTHER_ROWS));
        }
        breakdown
    }
}

fn title(report: &Report) -> String {
    match &report.graph {
        Some(graph) => format!("{} ({}, {})", report.file, report.format, format_plural(graph.nodes, "node")),
        None => format!("{} ({})", report.file, report.format),
    }
}

/// A new sentence about the run as a whole is one more line here.
fn facts(recording: &Recording, report: &Report) -> Vec<Statement> {
    let mut facts = Vec::new();
    let mut add = |sentence: Option<String>, link_label: &str, target: Target| {
        if let Some(text) = sentence {
            facts.push(Statement { title: String::new(), text, links: vec![Link::new(link_label, "", target)] });
        }
    };
    let critical_path = Target { mark: Some(Mark::Critical), ..Target::tab(Tab::Graph) };
    add(report.dry_run.as_ref().and_then(dry_run::step_work), "Time", Target::tab(Tab::Time));
    add(report.dry_run.as_ref().map(dry_run::estimates), "Memory", Target::tab(Tab::Memory));
    add(sentences::coverage(report), "Memory", Target::tab(Tab::Memory));
    add(sentences::outside_memory(report), "Memory", Target::tab(Tab::Memory));
    add(sentences::model_costs(report), "Cost graph", Target::tab(Tab::Graph));
    add(sentences::declared_inputs(recording), "Cost graph", Target::tab(Tab::Graph));
    add(time_sentences::step_time(report), "Time", Target::tab(Tab::Time));
    for device in &report.time.devices {
        add(Some(time_sentences::device_time(&report.time, device)), "Time", Target::tab(Tab::Time));
    }
    add(work::utilization(report), "Time", Target::tab(Tab::Time));
    add(work::categories_on_host(&report.time), "Time", Target::tab(Tab::Time));
    add(time_sentences::host_communication(report), "Time", Target::tab(Tab::Time));
    add(time_sentences::critical_path(report), "Show the path", critical_path);
    add(sentences::tuning(report), "Tuning", Target::tab(Tab::Tuning));
    facts
}

/// A new table about the run as a whole is one more line here.
fn run_tables(recording: &Recording, report: &Report, medium: Medium) -> Vec<Breakdown> {
    let mut tables = work_tables(recording, report, medium);
    // The table of ops and shapes says more than that of kernels or ops, and a terminal has room for only one.
    let has_op_shapes = tables.get(1).is_some_and(|op_shapes| !op_shapes.parts.is_empty());
    if !has_op_shapes || !matches!(medium, Medium::Terminal { rows: None, .. }) {
        tables.extend(costliest(recording, report, medium));
    }
    tables.push(runtime_calls(recording, report, medium));
    tables.extend(waits::tables(recording, report, medium));
    tables.retain(|table| !table.parts.is_empty());
    tables.into_iter().map(|table| medium.shorten(table)).collect()
}

/// The time by category, by op and shape, and by module. Of a run on the host, a terminal shows them only if the
/// user asks for more.
fn work_tables(recording: &Recording, report: &Report, medium: Medium) -> Vec<Breakdown> {
    let time = &report.time;
    let mut op_shapes = work::op_shapes(time);
    for (part, op) in op_shapes.parts.iter_mut().zip(&time.top_op_shapes) {
        part.target = Some(span_target(recording, op.span as usize));
    }
    let mut tables = vec![work::categories(time), op_shapes, work::modules(time)];
    match medium {
        Medium::Terminal { rows: None, grouping } if time.kernel_ns.is_none() && grouping != Grouping::Module => {
            tables.clear();
        }
        Medium::Terminal { .. } => {}
        Medium::Page => {
            for table in &mut tables[1..] {
                table.parts.truncate(PAGE_ROWS);
            }
        }
    }
    tables
}

/// The costliest kernels, ops and nodes, in that order. A terminal gets only the first of these that is known.
fn costliest(recording: &Recording, report: &Report, medium: Medium) -> Vec<Breakdown> {
    let kernels = time_costs::kernels(&report.time);
    let ops = time_costs::ops(&report.time);
    let nodes = time_costs::nodes(&report.time);
    match medium {
        Medium::Terminal { .. } => {
            [kernels, ops, nodes].into_iter().filter(|table| !table.parts.is_empty()).take(1).collect()
        }
        Medium::Page => vec![
            link_top_parts(kernels, |name| longest_span_named(recording, name)),
            link_top_parts(ops, |name| longest_span_named(recording, name)),
            link_top_parts(nodes, |name| node_named(recording, name)),
        ],
    }
}

/// A terminal lists only the calls that stand out, unless the user asked for longer tables.
fn runtime_calls(recording: &Recording, report: &Report, medium: Medium) -> Breakdown {
    match medium {
        Medium::Terminal { rows: None, .. } => {
            let mut calls = time_costs::notable_runtime_calls(&report.time);
            if report.findings.iter().any(|finding| finding.kind == FindingKind::HostSync) {
                // The table of syncs has these already.
                calls.parts.retain(|call| gpu_waits::sync_call(&call.name).is_none());
            }
            calls
        }
        Medium::Terminal { .. } => time_costs::runtime_calls(&report.time),
        Medium::Page => {
            link_top_parts(time_costs::runtime_calls(&report.time), |name| longest_span_named(recording, name))
        }
    }
}

/// Keeps only the first parts, since finding each one's target takes a pass over the recording.
fn link_top_parts(mut breakdown: Breakdown, target_of: impl Fn(&str) -> Option<Target>) -> Breakdown {
    breakdown.parts.truncate(PAGE_ROWS);
    for part in &mut breakdown.parts {
        part.target = target_of(&part.full_name);
    }
    breakdown
}

fn longest_span_named(recording: &Recording, name: &str) -> Option<Target> {
    let name = recording.strings.find(name)?;
    let runs = recording.spans.iter().enumerate().filter(|(_, span)| span.name == name && !span.is_warm_up);
    let (longest, _) = runs.max_by_key(|(_, span)| span.duration_ns)?;
    Some(span_target(recording, longest))
}

fn node_named(recording: &Recording, name: &str) -> Option<Target> {
    let (id, _) = recording.graph()?.iter_ops().find(|(_, node)| node.name == name)?;
    Some(Target::node(id))
}
