//! The evidence behind a report's findings, as tables.

use super::tables::{Row, Table, share, who};
use crate::report::{GpuTime, LeakKind, Memory, Oom, StepSource};
use crate::units::{format_bytes, format_ns};

/// Where the device's bytes were when the request failed.
pub fn ledger(oom: &Oom) -> Table {
    let hole = oom.largest_hole_bytes.map(|bytes| format!("the largest hole is {}", format_bytes(bytes)));
    let parts = [
        (Some(oom.allocated_bytes), "in use", None),
        (Some(oom.cached_bytes), "cached", hole),
        (oom.device_free_bytes, "free on the device", None),
        (oom.outside_bytes, "outside the framework", Some("the driver, libraries and other programs".to_owned())),
    ];
    let whole = parts.iter().filter_map(|(bytes, ..)| *bytes).fold(0, u64::saturating_add);
    let row = |(bytes, name, note): (Option<u64>, &str, Option<String>)| {
        Some(Row { share: share(bytes?, whole), note: note.unwrap_or_default(), ..Row::bytes(bytes?, 0, name) })
    };
    let title = format!("When the request for {} failed ({})", format_bytes(oom.requested_bytes), oom.basis);
    Table { title, rows: parts.into_iter().filter_map(row).collect() }
}

pub fn pins(oom: &Oom) -> Option<Table> {
    let rows = oom.pinned.iter().flat_map(|segment| {
        let [unused, whole] = [segment.unused_bytes, segment.bytes].map(format_bytes);
        segment.holders.iter().take(2).enumerate().map(move |(index, holder)| {
            let (name, full_name) = who(holder.site.as_ref(), holder.op.as_ref(), holder.older_bytes == holder.bytes);
            let note =
                if index == 0 { format!("in a segment of {whole}, {unused} unused") } else { "in the same".to_owned() };
            Row { full_name, note, ..Row::bytes(holder.bytes, holder.count, &name) }
        })
    });
    (!oom.pinned.is_empty()).then(|| Table { title: "Blocks that pin segments".to_owned(), rows: rows.collect() })
}

pub fn leaks(memory: &Memory) -> Option<Table> {
    let (steps, first) = (memory.steps.as_ref()?, memory.leaks.first()?);
    let total = memory.leaks.iter().map(|leak| leak.bytes_per_step).sum();
    let rows = memory.leaks.iter().map(|leak| {
        let how = if leak.kind == LeakKind::Swells { "one buffer, now" } else { "holds" };
        Row {
            share: share(leak.bytes_per_step, total),
            full_name: leak.site.clone().unwrap_or_default(),
            note: format!("{how} {}", format_bytes(leak.held_bytes)),
            ..Row::bytes(leak.bytes_per_step, 0, &leak.place())
        }
    });
    let source = match steps.source {
        StepSource::Marks => "marked steps",
        StepSource::BackwardPasses => "backward passes",
        StepSource::Repetition => "repetitions",
    };
    Some(Table { title: format!("Growth in each of {} {source} ({})", steps.count, first.basis), rows: rows.collect() })
}

pub fn gaps(gpu: &GpuTime) -> Option<Table> {
    let rows = gpu.gaps.iter().map(|gap| Row {
        share: share(gap.duration_ns, gpu.idle_ns),
        note: format!("at {}", format_ns(gap.start_ns)),
        ..Row::time(gap.duration_ns, gap.host.as_deref().unwrap_or("(nothing recorded)"))
    });
    let title = "The GPU's longest gaps, and what the host was in".to_owned();
    (!gpu.gaps.is_empty()).then(|| Table { title, rows: rows.collect() })
}
