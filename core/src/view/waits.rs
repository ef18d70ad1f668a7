//! Tables of where the host and its devices wait: idle gaps, host syncs and collectives.

use super::op_costs::span_target;
use super::time_costs::gap_target;
use super::{Breakdown, BreakdownPart, Medium, PartCount, Tab, Target, statements};
use crate::Recording;
use crate::report::{CollectiveTime, FindingKind, Report};
use crate::units::{format_bandwidth, format_bytes, format_ns, short_path};

/// A terminal shows this many rows of each table, unless the user asks for more.
const BRIEF_ROWS: usize = 3;

/// By default, a terminal lists the syncs only if they are a finding.
pub(super) fn tables(recording: &Recording, report: &Report, medium: Medium) -> Vec<Breakdown> {
    let is_brief = matches!(medium, Medium::Terminal { rows: None, .. });
    let mut tables = Vec::from_iter(gaps(report));
    if !is_brief || report.findings.iter().any(|finding| finding.kind == FindingKind::HostSync) {
        tables.push(syncs(recording, report));
    }
    tables.extend(collectives(report));
    if is_brief {
        for table in &mut tables {
            table.parts.truncate(BRIEF_ROWS);
        }
    }
    tables
}

/// The gaps of the idlest device if that is a finding, and else those of the busiest.
fn gaps(report: &Report) -> Option<Breakdown> {
    let device = match report.findings.iter().find(|finding| finding.kind == FindingKind::IdleGpu) {
        Some(finding) => statements::accelerator_of(report, finding)?,
        None => report.time.gpu.as_ref()?,
    };
    let mut parts = Vec::new();
    for gap in &device.gaps {
        let host_activity = gap.host.as_deref().unwrap_or("(no single op or call)");
        let cause = gap.cause.map(|cause| format!("{cause}, ")).unwrap_or_default();
        parts.push(BreakdownPart {
            note: format!("{cause}at {}", format_ns(gap.start_ns)),
            target: Some(gap_target(gap)),
            ..BreakdownPart::new(host_activity, gap.duration_ns).out_of(device.idle_ns)
        });
    }
    let title = format!("{}'s longest idle gaps, and what the host was doing", report.time.subject_for(device));
    Some(Breakdown { amount_heading: "Gap".to_owned(), ..Breakdown::of_time(title, "Host activity", parts) })
}

fn syncs(recording: &Recording, report: &Report) -> Breakdown {
    let mut parts = Vec::new();
    for sync in &report.time.syncs {
        let name = match &sync.site {
            Some(site) => format!("{} at {}", sync.op, short_path(site)),
            None => sync.op.clone(),
        };
        let note = match sync.idle_ns {
            0 => "causes no idle time".to_owned(),
            idle_ns => format!("causes {} of idle time", format_ns(idle_ns)),
        };
        parts.push(BreakdownPart {
            count: PartCount::Runs(sync.count),
            note,
            target: Some(span_target(recording, sync.span as usize)),
            ..BreakdownPart::new(&name, sync.total_ns)
        });
    }
    Breakdown::of_time("Host syncs, by how long the host waits".to_owned(), "Op", parts)
}

fn collectives(report: &Report) -> Option<Breakdown> {
    let communication = report.time.communication.as_ref()?;
    let mut parts = Vec::new();
    for collective in &communication.collectives {
        let name = match collective.bytes {
            Some(bytes) => format!("{} of {}", collective.name, format_bytes(bytes)),
            None => collective.name.clone(),
        };
        parts.push(BreakdownPart {
            count: PartCount::Runs(collective.count),
            note: bandwidths(collective),
            target: Some(Target::tab(Tab::Time)),
            ..BreakdownPart::new(&name, collective.total_ns)
        });
    }
    let title = "Collectives (one rank's file cannot tell how much is waiting for other ranks)".to_owned();
    Some(Breakdown::of_time(title, "Collective", parts))
}

fn bandwidths(collective: &CollectiveTime) -> String {
    match (collective.bytes_per_second, collective.bus_bytes_per_second) {
        (Some(rate), Some(bus_rate)) => format!("{}, bus {}", format_bandwidth(rate), format_bandwidth(bus_rate)),
        (Some(rate), None) => format_bandwidth(rate),
        (None, _) => "size unknown".to_owned(),
    }
}
