//! A report on one screen.

use super::{Screen, plot};
use highwater_core::report::{FindingKind, Memory, Report, Role};
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::sentences;
use highwater_core::view::tables::{self, Grouping, Table};
use highwater_core::view::{Axis, Timeline, problems};
use highwater_core::{Basis, Recording};

const HOLDER_ROWS: usize = 7;
const OTHER_ROWS: usize = 5;
const OTHER_DEVICES: usize = 8;

/// Shows `device` in full, and the others in a line.
pub(crate) fn report(
    recording: &Recording,
    report: &Report,
    device: Option<usize>,
    by: Grouping,
    rows: Option<usize>,
) -> String {
    let mut screen = Screen::new();
    let nodes = report.graph.as_ref().map(|graph| format!(", {}", format_plural(graph.nodes, "node")));
    screen.paragraph("", &format!("{} ({}{})", report.file, report.format, nodes.unwrap_or_default()));
    for finding in report.findings.iter().take(OTHER_DEVICES) {
        let is_ambiguous = finding.kind == FindingKind::OutOfMemory && report.memory.len() > 1;
        let place =
            finding.device.as_ref().filter(|_| is_ambiguous).map(|device| format!("On {device}. ")).unwrap_or_default();
        screen.line("");
        screen.paragraph(&format!("{}: ", finding.kind), &(place + &finding.message));
    }
    let list = |screen: &mut Screen, table: Option<Table>| {
        if let Some(mut table) = table {
            table.rows.truncate(rows.unwrap_or(OTHER_ROWS));
            screen.table(&table);
        }
    };

    if let Some(device) = device {
        let memory = &report.memory[device];
        if let Some(oom) = memory.ooms.last() {
            screen.table(&problems::ledger(oom));
            list(&mut screen, problems::pins(oom));
            screen.line("`highwater fit` replays it to find what would help.");
        }
        list(&mut screen, problems::leaks(memory));
        peak(&mut screen, recording, memory, device);
        holders(&mut screen, memory, by, rows.unwrap_or(HOLDER_ROWS));
        other_devices(&mut screen, report, device);
    }
    for (index, (_, fact)) in sentences::overview(report).enumerate() {
        if index == 0 {
            screen.line("");
        }
        screen.paragraph("", &fact);
    }
    list(&mut screen, tables::times(report).into_iter().next());
    let is_idle = report.findings.iter().any(|finding| finding.kind == FindingKind::IdleGpu);
    list(&mut screen, report.time.gpu.as_ref().filter(|_| is_idle || rows.is_some()).and_then(problems::gaps));

    screen.warnings(&report.warnings, device.map(|device| report.memory[device].device.as_str()));
    if let Some(advice) =
        report.missing.iter().map(|missing| missing.message.clone()).reduce(|all, next| all + " " + &next)
    {
        screen.line("");
        screen.paragraph("Not recorded: ", &advice);
    }
    screen.finish()
}

fn peak(screen: &mut Screen, recording: &Recording, memory: &Memory, device: usize) {
    screen.line("");
    screen.paragraph("", &format!("Peak on {}, {}", memory.device, sentences::moment(memory, memory.peak_at)));
    let peaks = tables::peaks(memory).into_iter().map(|peak| match peak.basis {
        Basis::Measured => format!("{} {}", format_bytes(peak.bytes), peak.kind),
        basis => format!("{} {} ({basis})", format_bytes(peak.bytes), peak.kind),
    });
    screen.paragraph("  ", &peaks.collect::<Vec<_>>().join(", "));
    if let Some(timeline) = Timeline::of(recording, device, Axis::Time, screen.width - plot::MARGIN - 1) {
        plot::draw(screen, &timeline);
    }
}

fn holders(screen: &mut Screen, memory: &Memory, by: Grouping, rows: usize) {
    let chosen = memory.at.zip(memory.live_at.as_ref()).map(|(at, live)| (sentences::moment(memory, at), live));
    let (when, live) = chosen.unwrap_or(("at the peak".to_owned(), &memory.live_at_peak));
    if by == Grouping::Role {
        return screen.roles(&tables::holders(live, &when, by, usize::MAX));
    }
    screen.table(&tables::holders(live, &when, by, rows));
    if live.roles.iter().any(|role| !matches!(role.role, Role::Unknown | Role::Temporaries)) {
        let is_exact = live.roles.iter().any(|role| role.basis == Basis::Measured);
        let basis = if is_exact { "partly estimated" } else { "estimated" };
        let roles = live.roles.iter().filter(|role| role.bytes >= live.bytes / 1000);
        let roles: Vec<_> = roles.map(|role| format!("{} {}", format_bytes(role.bytes), role.role)).collect();
        screen.paragraph("  By role: ", &format!("{} ({basis}; --by role says how).", roles.join(", ")));
    }
}

fn other_devices(screen: &mut Screen, report: &Report, shown: usize) {
    let mut others: Vec<_> = report.memory.iter().enumerate().filter(|(device, _)| *device != shown).collect();
    others.sort_by_key(|(_, memory)| std::cmp::Reverse((!memory.ooms.is_empty(), memory.peak.in_use())));
    let others = others.into_iter().map(|(_, memory)| {
        let failed = if memory.ooms.is_empty() { "" } else { " (ran out)" };
        format!("{} {}{failed}", memory.device, format_bytes(memory.peak.in_use().unwrap_or(0)))
    });
    let mut others: Vec<String> = others.collect();
    if others.len() > OTHER_DEVICES {
        let hidden = others.split_off(OTHER_DEVICES).len();
        others.push(format!("{hidden} more"));
    }
    if !others.is_empty() {
        screen.line("");
        screen.paragraph("Other peaks: ", &format!("{}. --device shows one in full.", others.join(", ")));
    }
}
