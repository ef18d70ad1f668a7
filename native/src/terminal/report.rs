//! A report on one screen.

use super::{Screen, plot};
use highwater_core::report::{Memory, Report};
use highwater_core::units::{format_bytes, format_plural};
use highwater_core::view::tables::{self, Table};
use highwater_core::view::{Axis, Timeline};
use highwater_core::{Basis, Recording};

const HOLDER_ROWS: usize = 7;
const TIME_ROWS: usize = 5;
const OTHER_DEVICES: usize = 8;

/// Shows `device` in full, and the others in a line.
pub(crate) fn report(recording: &Recording, report: &Report, device: Option<usize>) -> String {
    let mut screen = Screen::new();
    let nodes = report.graph.as_ref().map(|graph| format!(", {}", format_plural(graph.nodes, "node")));
    screen.paragraph("", &format!("{} ({}{})", report.file, report.format, nodes.unwrap_or_default()));

    tables::overview(report).for_each(|fact| screen.paragraph("", &fact));
    if let Some(device) = device {
        memory(&mut screen, recording, &report.memory[device], device);
        other_devices(&mut screen, report, device);
    }
    if let Some(mut costliest) = tables::times(report).into_iter().next() {
        costliest.rows.truncate(TIME_ROWS);
        table(&mut screen, &costliest);
    }
    screen.warnings(&report.warnings, device.map(|device| report.memory[device].device.as_str()));
    screen.finish()
}

fn memory(screen: &mut Screen, recording: &Recording, memory: &Memory, device: usize) {
    screen.line("");
    if let Some(oom) = memory.ooms.first() {
        let site = oom.site.as_ref().map(|site| format!(" It came from {}.", tables::short_site(site)));
        let later = (memory.ooms.len() > 1).then(|| format!(" {} more failed later.", memory.ooms.len() - 1));
        screen.paragraph("Out of memory: ", &format!("{oom}{}{}", site.unwrap_or_default(), later.unwrap_or_default()));
        screen.line("");
    }
    screen.paragraph("", &format!("Peak on {}, {}", memory.device, tables::peak_moment(memory)));
    let peaks = tables::peaks(memory).into_iter().map(|peak| match peak.basis {
        Basis::Measured => format!("{} {}", format_bytes(peak.bytes), peak.kind),
        basis => format!("{} {} ({basis})", format_bytes(peak.bytes), peak.kind),
    });
    screen.paragraph("  ", &peaks.collect::<Vec<_>>().join(", "));
    if let Some(timeline) = Timeline::of(recording, device, Axis::Time, screen.width - plot::MARGIN - 1) {
        plot::draw(screen, &timeline);
    }
    table(screen, &tables::holders(memory, HOLDER_ROWS));
}

fn other_devices(screen: &mut Screen, report: &Report, shown: usize) {
    let others = report.memory.iter().enumerate().filter(|(device, _)| *device != shown).map(|(_, memory)| {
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

fn table(screen: &mut Screen, table: &Table) {
    screen.line("");
    screen.line(&table.title);
    let count_width = table.rows.iter().map(|row| row.count.len()).max().unwrap_or(0);
    let noted = table.rows.iter().filter(|row| !row.note.is_empty());
    let name_width = noted.map(|row| row.name.chars().count()).max().unwrap_or(0).min(screen.width / 2);
    for row in &table.rows {
        let share = row.share.map(|share| format!("{:.0}%", share * 100.0)).unwrap_or_default();
        // Padding the singular keeps the numbers in one column.
        let count = if row.count.ends_with('s') { row.count.clone() } else { format!("{} ", row.count) };
        let (amount, name, note, count_width) = (&row.amount, &row.name, &row.note, count_width + 1);
        screen.line(&format!("{amount:>11} {share:>4} {count:>count_width$}  {name:<name_width$}  {note}"));
    }
}
