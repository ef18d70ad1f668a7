//! Findings and warnings as statements, each with links to where the page shows its evidence.

use super::Grouping;
use super::time_costs::gap_target;
use super::{Link, Tab, Target};
use crate::analysis::Groups;
use crate::report::{Finding, FindingKind, GpuTime, Memory, OomCause, Report};
use crate::units::format_ns;
use crate::{Warning, WarningKind};
use serde::{Deserialize, Serialize};

/// Up to this many devices with the same problem each get a statement of their own.
const MAX_SEPARATE_DEVICES: usize = 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    /// A few words that lead the text, or nothing.
    pub title: String,
    pub text: String,
    pub links: Vec<Link>,
}

/// The findings that give a cause for a device's idle time.
const CAUSES_OF_IDLENESS: [FindingKind; 3] =
    [FindingKind::DataLoading, FindingKind::HostSync, FindingKind::LaunchBound];

/// One statement for each finding, except that a problem with time that many devices share is stated only once, and an
/// idle device not at all where other findings explain most of that.
pub(super) fn findings(report: &Report) -> Vec<Statement> {
    let mut by_kind = Groups::<FindingKind, Vec<&Finding>>::default();
    for finding in report.findings.iter().filter(|finding| !is_explained(report, finding)) {
        by_kind.entry(finding.kind).push(finding);
    }
    let mut statements = Vec::new();
    for (kind, same_kind) in by_kind.rows {
        let is_about_time = matches!(kind, FindingKind::IdleGpu | FindingKind::ExposedCommunication);
        if is_about_time && same_kind.len() > MAX_SEPARATE_DEVICES {
            let mut worst = finding(report, same_kind[0]);
            let others: Vec<&str> = same_kind[1..].iter().filter_map(|other| other.device.as_deref()).collect();
            worst.text += &format!(" These devices have the same problem: {}.", others.join(", "));
            statements.push(worst);
        } else {
            statements.extend(same_kind.iter().map(|one| finding(report, one)));
        }
    }
    statements
}

fn is_explained(report: &Report, idle: &Finding) -> bool {
    let causes =
        report.findings.iter().filter(|other| CAUSES_OF_IDLENESS.contains(&other.kind) && other.device == idle.device);
    let explained_ns = causes.filter_map(|cause| cause.cost_ns).fold(0, u64::saturating_add);
    idle.kind == FindingKind::IdleGpu && idle.cost_ns.is_some_and(|idle_ns| explained_ns > idle_ns / 2)
}

/// The times of the device that a finding is about.
pub(super) fn accelerator_of<'a>(report: &'a Report, finding: &Finding) -> Option<&'a GpuTime> {
    report.time.devices.iter().find(|device| device.device == finding.device)
}

fn finding(report: &Report, finding: &Finding) -> Statement {
    let mut title = match accelerator_of(report, finding) {
        Some(device) if finding.kind == FindingKind::IdleGpu => format!("Idle {}", device.noun()),
        _ => finding.kind.to_string(),
    };
    // The message of any other finding names its device.
    if finding.kind == FindingKind::OutOfMemory
        && report.memory.len() > 1
        && let Some(device) = &finding.device
    {
        title += &format!(" on {device}");
    }
    Statement { title, text: with_remedy(report, finding), links: finding_links(report, finding) }
}

/// A finding's message, followed by what to do about it and what that could save.
fn with_remedy(report: &Report, finding: &Finding) -> String {
    let mut text = finding.message.clone();
    if let Some(remedy) = &finding.remedy {
        text += &format!(" {remedy}");
    }
    if let Some(cost_ns) = finding.cost_ns {
        let extent = if report.time.steps.is_some() { " a step" } else { "" };
        text += &format!(" That could save up to {}{extent}.", format_ns(cost_ns));
    }
    text
}

fn finding_links(report: &Report, finding: &Finding) -> Vec<Link> {
    let device = report.memory.iter().position(|memory| Some(&memory.device) == finding.device.as_ref());
    match (finding.kind, device) {
        (FindingKind::OutOfMemory, Some(device)) => failure_links(&report.memory[device], device),
        (FindingKind::Leak, Some(device)) => {
            vec![Link::new("See it grow", "", leak_target(&report.memory[device], device))]
        }
        (FindingKind::IdleGpu | FindingKind::DataLoading | FindingKind::HostSync, _) => {
            match accelerator_of(report, finding).and_then(|device| device.gaps.first()) {
                Some(longest) => vec![Link::new("See the longest gap", "", gap_target(longest))],
                None => Vec::new(),
            }
        }
        (FindingKind::ExposedCommunication, _) => vec![Link::new("See the streams", "", Target::tab(Tab::Time))],
        (
            FindingKind::ElementwiseBound
            | FindingKind::UnfusedAttention
            | FindingKind::UnalignedMatmul
            | FindingKind::FullPrecisionMatmul,
            _,
        ) => vec![Link::new("See the ops", "", Target::tab(Tab::Roofline))],
        _ => vec![Link::new("See where the time goes", "", Target::tab(Tab::Time))],
    }
}

fn failure_links(memory: &Memory, device: usize) -> Vec<Link> {
    let Some(oom) = memory.ooms.last() else {
        return Vec::new();
    };
    let link = |label: &str, tab: Tab| Link::new(label, "", Target::moment(tab, device, oom.events));
    let mut links = Vec::new();
    if oom.cause == OomCause::Fragmentation {
        links.push(link("See the holes", Tab::Addresses));
    }
    links.push(link("See what was live", Tab::Memory));
    links.push(link("Find what would fit", Tab::WhatIf));
    links
}

/// A leak shows best at the end of the recording, by source line.
pub(super) fn leak_target(memory: &Memory, device: usize) -> Target {
    Target { by: Some(Grouping::Line), ..Target::moment(Tab::Memory, device, memory.end.events) }
}

pub(super) fn warning(report: &Report, warning: &Warning) -> Statement {
    let links = warning_link(report, warning).into_iter().collect();
    Statement { title: String::new(), text: warning.to_string(), links }
}

/// A link to the view that the warning bears on, if the recording has that view.
fn warning_link(report: &Report, warning: &Warning) -> Option<Link> {
    use WarningKind::*;
    let link = |label: &str, tab: Tab| Some(Link::new(label, "", Target::tab(tab)));
    let has_memory = !report.memory.is_empty();
    match warning.kind()? {
        MissingDim | UnusedDim => link("Give the sizes", Tab::WhatIf),
        UnmodelledSetting | InactiveSetting => link("What if", Tab::WhatIf),
        _ if has_memory && warning.device.is_some() => link("Memory", Tab::Memory),
        NoHistory
        | HistoryStartsLate
        | HistoryEndsEarly
        | OwnHistory
        | OlderMemoryUnseen
        | MissingFree
        | RepeatedFree
        | UnmatchedFree
        | SegmentsDisagree
        | UnrecordedAllocations
            if has_memory =>
        {
            link("Memory", Tab::Memory)
        }
        UnknownOp | UnknownShape | MissingNode | NodeNotInGraph | NotJoined | PartlyJoined
            if report.graph.is_some() =>
        {
            link("Cost graph", Tab::Graph)
        }
        NoLaunch | UntimedEvent | TooManyThreads => link("Time", Tab::Time),
        _ => None,
    }
}
